"""`medvlm pacs`: list or fetch a PACS's studies, or send it results."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.cli.output import print_json

if TYPE_CHECKING:
    from pydicom import Dataset

    from dicom_tools import Series
    from dicom_tools.pacs import Archive


def _date(text: str) -> str:
    from datetime import date

    try:
        return date.fromisoformat(text).strftime("%Y%m%d")
    except ValueError:
        raise argparse.ArgumentTypeError("write the date as YYYY-MM-DD") from None


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("expected a whole number above 0")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    query = actions.add_parser("query", help="list CT studies")
    fetch = actions.add_parser("fetch", help="save CT studies, with their reports and annotations, for a batch")
    send = actions.add_parser("send", help="send the DICOM objects of a result folder that have not yet arrived")
    for action in (query, fetch):
        action.add_argument("url", metavar="URL", help="https://HOST/dicom-web, or dicom://TITLE@HOST:PORT")
        action.add_argument("--since", type=_date, metavar="DATE", help="the first study date, as YYYY-MM-DD")
        action.add_argument("--until", type=_date, metavar="DATE", help="the last study date")
        action.add_argument("--study", action="append", default=[], help="a UID or accession number; may be repeated")
        action.add_argument("--worklist", type=Path, metavar="CSV", help="the studies that this worklist names")
    query.add_argument("--json", action="store_true", help="print the list as JSON")
    fetch.add_argument("--out", type=Path, metavar="ROOT", required=True, help="the same folder again resumes")
    earlier = "also each patient's earlier CTs: the latest N, or all"
    fetch.add_argument("--earlier", type=_count, nargs="?", const=sys.maxsize, default=0, metavar="N", help=earlier)
    fetch.add_argument("--move", type=_count, metavar="PORT", help="use C-MOVE to this port of ours, and not C-GET")
    send.add_argument("results", type=Path, metavar="DIR", help="the folder that `batch` or `measure --out` wrote")
    send.add_argument("url", metavar="URL", help="https://HOST/dicom-web, or dicom://TITLE@HOST:PORT for C-STORE")
    for action in (query, fetch, send):
        action.add_argument("--settings", type=Path, metavar="TOML", help="the site's settings")


def run(args: argparse.Namespace) -> int:
    from dicom_tools.pacs import destination
    from pipelines.batch import SiteSettings, read_settings

    timeout_s = (read_settings(args.settings) if args.settings else SiteSettings()).pacs_timeout_s
    if args.action == "send":
        return _send(args, timeout_s)
    pacs, problems = destination(args.url, timeout_s=timeout_s, move_port=getattr(args, "move", None)), list[str]()
    studies = {str(study.get("StudyInstanceUID")): study for study in _matches(pacs, args, problems)}
    if args.action == "fetch":
        if args.earlier:
            studies |= _earlier(pacs, studies, args.earlier, problems)
        _fetch(pacs, studies, args.out, problems)
    else:
        rows = [
            {
                "study": uid,
                "date": re.sub(r"^(\d{4})(\d\d)", r"\1-\2-", str(study.get("StudyDate") or "")),
                "images": study.get("NumberOfStudyRelatedInstances"),
            }
            for uid, study in studies.items()
        ]
        if args.json:
            print_json(rows)
        else:
            lines = (f"{row['date']:10}  {row['images'] or '?':>5} images  {row['study']}" for row in rows)
            print("\n".join(lines) or "No studies.")
    for problem in problems:
        print(f"medvlm: {problem}", file=sys.stderr)
    return int(bool(problems))


def _matches(pacs: Archive, args: argparse.Namespace, problems: list[str]) -> Iterator[Dataset]:
    from dicom_tools import InputError
    from pipelines.batch.worklist import read_worklist

    names = {name: f"--study number {n}" for n, name in enumerate(args.study, 1)}
    for line in read_worklist(args.worklist) if args.worklist else ():
        names.setdefault(line.study, f"worklist line {line.number}")
    dates = {"StudyDate": f"{args.since or ''}-{args.until or ''}"} if args.since or args.until else {}
    if not (names or dates) and (args.action == "fetch" or args.worklist):
        raise InputError("say which studies: --since, --until, --study, or a --worklist with rows")
    if not names:
        yield from filter(_may_hold_ct, pacs.search({"ModalitiesInStudy": "CT", **dates}))
    for name, where in names.items():
        keyword = "StudyInstanceUID" if re.fullmatch(r"[0-2](\.\d+){3,}", name) else "AccessionNumber"
        # A server takes * and ? as wildcards, and may ignore a filter, so each match is checked.
        found = [s for s in pacs.search({keyword: name, **dates}) if str(s.get(keyword)).casefold() == name.casefold()]
        problems += [] if found else [f"{where}: the PACS has no such study"]
        yield from found


def _identity(study: Dataset) -> Series:
    from dicom_tools import Series

    said = (
        str(study.get(k) or "")
        for k in ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "IssuerOfPatientID")
    )
    names = "patient_id", "patient_name", "patient_birth_date", "patient_sex", "patient_issuer"
    return Series(study_date=str(study.get("StudyDate") or ""), **dict(zip(names, said, strict=True)))  # type: ignore[arg-type]


def _earlier(pacs: Archive, studies: dict[str, Dataset], count: int, problems: list[str]) -> dict[str, Dataset]:
    """Return each study's latest earlier CTs. They have its patient ID, and nothing that contradicts its patient."""
    from medvlm_num.study.identity import difference

    found, by_patient = dict[str, Any](), dict[str, list[Any]]()
    for uid, study in studies.items():
        own = _identity(study)
        if not (own.patient_id and own.study_date):
            problems.append(f"study {uid}: it has no patient ID or no date, so its earlier studies cannot be found")
            continue
        if own.patient_id not in by_patient:
            by_patient[own.patient_id] = list(pacs.search({"PatientID": own.patient_id, "ModalitiesInStudy": "CT"}))
        others = ((_identity(other), other) for other in by_patient[own.patient_id] if _may_hold_ct(other))
        same = (
            (said, other) for said, other in others if said.patient_id == own.patient_id and not difference(said, own)
        )
        before = [other for said, other in same if "" < said.study_date < own.study_date]
        before.sort(key=lambda other: str(other.StudyDate), reverse=True)
        found |= {str(other.get("StudyInstanceUID")): other for other in before[:count]}
    return found


def _may_hold_ct(study: Dataset) -> bool:
    """A PACS may ignore the filter on modality."""
    return "CT" in (study.get("ModalitiesInStudy") or "CT")


def _fetch(pacs: Archive, studies: dict[str, Dataset], root: Path, problems: list[str]) -> None:
    from dicom_tools.pacs import PacsError, PacsUnavailable
    from pipelines.batch.progress import progress_bar

    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = 0
    for uid, study in progress_bar("fetching", len(studies), studies.items()):
        try:
            files += pacs.fetch(study, root)
        except PacsUnavailable:
            raise
        except PacsError as error:
            problems.append(f"study {uid}: {error}")
    print(f"Studies matched: {len(studies)}. Files fetched: {files}. Next: medvlm batch {root} --out DIR")


def _send(args: argparse.Namespace, timeout_s: float) -> int:
    from dicom_tools import InputError
    from pipelines.batch.delivery import Delivery
    from pipelines.results import ResultFolder, is_result_folder

    delivery = Delivery(args.url, timeout_s=timeout_s)
    if not is_result_folder(args.results):
        raise InputError("that folder holds no results: name the one given to --out")
    with ResultFolder(args.results) as folder:
        sent, failures = delivery.send(folder, progress=sys.stderr.isatty())
        ready = sum(bool(result.dicom_files) for result in folder.results())
    if not ready:
        raise InputError("these results hold no DICOM objects: only findings measured on DICOM studies have them")
    print(f"Studies: {sent} sent, {ready - sent - len(failures)} sent before, {len(failures)} not sent")
    for reason in dict.fromkeys(failures.values()):
        print(f"medvlm: {reason}", file=sys.stderr)
    return int(bool(failures))
