"""List the studies under a folder, and match the worklist and report files to them."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dicom_tools import InputError
from dicom_tools.discovery import StudyEntry, index_studies
from medvlm_num.study import Request
from medvlm_num.study.request import Fields
from medvlm_num.text import report_key
from pipelines.batch.worklist import Line
from pipelines.results import StudyId, StudyResult
from pipelines.results.enrolment import companions
from pipelines.results.record import digest

_NOT_A_REPORT = re.compile(r"read_?me|licen[cs]e|copying|notice|^\.|(^|[\W_])log([\W_]|$)", re.IGNORECASE)


@dataclass(eq=False)
class Planned:
    """One study and the work that is known before its files are read.

    Attributes:
        study: Its keys are empty until it has been enrolled in a store.
        listed: Whether the worklist names it.
        fields: The `visit` and `baseline` that the worklist gives it.
        problems: Why a report that lies beside it was not used.
    """

    study: StudyId
    entry: StudyEntry = field(repr=False)
    listed: bool = False
    requests: list[Request] = field(default_factory=list)
    fields: Fields = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, entry: StudyEntry) -> Planned:
        """Return a study without work."""
        said = entry.identity
        return cls(
            StudyId("", entry.path, said.study_uid, said.accession_number, said.patient_id, said.study_date), entry
        )

    def add(self, requests: Iterable[Request]) -> None:
        """Add work, less what it has already."""
        for request in requests:
            if request not in self.requests:
                self.requests.append(request)

    def fingerprint(self) -> str:
        """Digest the work, and the path, size and time of each file that it reads."""
        paths = {file.path for file in self.entry.files}
        paths |= {str(request.report) for request in self.requests if isinstance(request.report, Path)}
        paths |= set() if self.entry.kinds else set(map(str, companions(Path(self.study.path))))
        work = self.listed, self.requests, self.fields, self.problems
        return digest(self.study, work, [(path, *_stamp(path)) for path in sorted(paths)])


@dataclass(frozen=True)
class Plan:
    """The studies in order of folder, and a result for each worklist line and report file that fits no single one."""

    studies: list[Planned]
    unmatched: list[StudyResult]


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path per slice is a measurable cost)
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns


def make_plan(root: Path, worklist: Sequence[Line] = ()) -> Plan:
    """Plan a batch, from the first few tags of each file."""
    root = root.absolute()
    if not (planned := [Planned.of(entry) for entry in index_studies(root)]):
        raise InputError("there is no DICOM, NIfTI, NRRD or MHA scan in that folder")
    _add_report_files(planned, root)
    unmatched = list(_add_worklist(planned, worklist, root)) if worklist else []
    return Plan(planned, [*unmatched, *_stray_reports(planned, root)])


def _up_to(path: Path, root: Path) -> list[Path]:
    """Return a path and the folders above it, as far as `root`."""
    return [path, *path.parents[: max(0, len(path.parts) - len(root.parts))]]


def _may_be_report(name: str) -> bool:
    return name.lower().endswith(".txt") and not _NOT_A_REPORT.search(name)


def _stray_reports(studies: Sequence[Planned], root: Path) -> Iterator[StudyResult]:
    """Give a row to each text file that lies above several studies and went to none."""
    used = {request.report for planned in studies for request in planned.requests}
    for folder, count in Counter(f for planned in studies for f in _up_to(Path(planned.study.path), root)).items():
        for file in sorted(folder.glob("*")) if count > 1 else ():
            if _may_be_report(file.name) and file not in used:
                why = f"this text file was not used, since it lies above {count} studies and names no single one"
                advice = "if it is a report, name it after its study's UID, or give it in the worklist"
                yield StudyResult(StudyId(digest("report", file), str(file)), "skipped", f"{why}: {advice}")


def _add_report_files(studies: Sequence[Planned], root: Path) -> None:
    """Give a study the text files in a folder that holds no other study, and those named after it alone."""
    holds = Counter(folder for planned in studies for folder in _up_to(Path(planned.study.path), root))
    claims: dict[Path, list[Planned]] = defaultdict(list)
    for planned in studies:
        chain = _up_to(Path(planned.study.path), root)
        own = [folder for folder in chain if holds[folder] == 1 and os.path.isdir(folder)]  # noqa: PTH112
        files = {
            Path(folder, name)
            for top in own[-1:]
            for folder, _, names in os.walk(top)
            for name in names
            if _may_be_report(name)
        }
        for name in filter(None, (planned.study.accession, planned.study.uid)):
            # No file's name can hold a slash, so people put another sign in its place.
            files.update(folder / (re.sub(r"[/\\]", sign, name) + ".txt") for folder in chain for sign in "-_")
        if not planned.entry.kinds:
            files.add(chain[0].with_name(f"{report_key(planned.study.path)}.txt"))
        for file in sorted(filter(os.path.isfile, files)):
            claims[file].append(planned)
    for file, claimants in claims.items():
        patients = {(p.study.patient, p.entry.identity.patient_name) if p.study.patient else p for p in claimants}
        birth_dates = {planned.entry.identity.patient_birth_date for planned in claimants}
        dates = {planned.study.date for planned in claimants}
        for planned in claimants:
            if len(patients) == len(birth_dates) == len(dates) == 1:
                planned.add([Request(report=file)])
            else:
                planned.problems.append(
                    f"a report was not used, since {len(claimants)} studies fit its file's name: "
                    "name it after the study's UID, or give it in the worklist"
                )


def _add_worklist(studies: Sequence[Planned], worklist: Sequence[Line], root: Path) -> Iterator[StudyResult]:
    # For each name, the studies that have it, and the folder that it stands for.
    exact: dict[str, dict[Planned, str]] = defaultdict(dict)
    loose: dict[str, dict[Planned, str]] = defaultdict(dict)
    for planned in studies:
        places = {file.folder for file in planned.entry.files} if planned.entry.kinds else {planned.study.path}
        names = [(planned.study.uid, ""), (planned.study.accession, "")]
        for folder in sorted({folder for place in places for folder in _up_to(Path(place), root)}):
            names.append((Path(os.path.relpath(folder, root)).as_posix(), str(folder)))
            for short in {folder.name, report_key(folder.name)}:
                loose[short.casefold()].setdefault(planned, str(folder))
        for name, folder_name in names:
            exact[name].setdefault(planned, folder_name)
            loose[name.casefold()].setdefault(planned, folder_name)

    for line in worklist:
        as_path = Path(os.path.relpath(root / line.study.replace("\\", "/"), root)).as_posix()
        from_here = Path(os.path.relpath(line.study.replace("\\", "/"), root)).as_posix()
        found = exact.get(line.study) or exact.get(as_path) or exact.get(from_here) or loose.get(as_path.casefold(), {})
        named = len(found)
        found = {
            p: folder for p, folder in found.items() if not p.study.patient or line.patient in ("", p.study.patient)
        }
        if len(found) != 1:
            study = StudyId(digest("worklist", line.number, line.study), uid=line.study)
            why = "its study has another patient ID" if named and not found else _why_unmatched(line.study, len(found))
            yield StudyResult(study, "failed", f"worklist line {line.number}: {why}")
            continue
        ((planned, folder_name),) = found.items()
        planned.listed = True
        part = folder_name if not Path(planned.study.path).is_relative_to(folder_name or os.sep) else ""
        planned.add(request if request.report else replace(request, folder=part) for request in line.requests)
        planned.fields |= line.fields


def _why_unmatched(name: str, count: int) -> str:
    if count:
        return f"{count} studies have this name: give the study's UID"
    if re.fullmatch(r"\d[.,]\d+E\+\d+", name, re.IGNORECASE):
        return "a spreadsheet has rounded this number: format the column as text, and enter it again"
    hint = "; a spreadsheet may have dropped its leading zeros" if name.isdecimal() else ""
    return f"no study has this UID, accession number or folder{hint}"
