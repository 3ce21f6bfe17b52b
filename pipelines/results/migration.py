"""Bring a folder of format 1, which kept one JSON record for each study, into the store."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dicom_tools import Answer, Finding, InputError, Objection, Series
from dicom_tools.files import as_file
from dicom_tools.header import read_header
from dicom_tools.study import series_of
from medvlm_num.placing.agreement import MATCH, NOT_PLACED, SIDE_DIFFERS
from medvlm_num.study.identity import of_patient
from medvlm_num.study.job import UNUSABLE, Observation
from pipelines.results import enrolment
from pipelines.results.decisions import import_decisions
from pipelines.results.folder import MANIFEST, ORIGINALS, STUDY_FOLDERS, TABLES
from pipelines.results.ledger import parse
from pipelines.results.record import FORMAT_VERSION, Files, Picture, Run, StudyId, StudyResult, digest

if TYPE_CHECKING:
    from pipelines.results.folder import ResultFolder
    from pipelines.results.store import Store

# Format 1 kept its objections as sentences alone, and these words are how that release wrote them.
_CODES = {
    "not placed:": NOT_PLACED,
    "side: ": SIDE_DIFFERS,
    "the same lesion": MATCH,
    "label alone ties it": MATCH,
    "leads here too": MATCH,
}
# The attributes that a finding and a measurement had. The page's ids are digests of these.
_FINDING = (
    "status reason kind label confidence point_lps key_slice image long_axis short_axis area box tracking_id "
    "tracking_uid reported change"
)
_MEASUREMENT = "name value low high unit endpoints_lps"


def upgrade(folder: ResultFolder, version: int) -> None:
    """Give an open folder the present format. After a kill at any step, the next call goes on from there.

    Args:
        version: Its format so far; 0 for a new one.
    """
    path, originals = folder.path, folder.path / ORIGINALS
    if version == 1:
        with folder.sole_batch():
            if not folder.store.version():
                copy_in(path, folder.store)
            originals.mkdir(mode=0o700, exist_ok=True)
            for name in (name for name in (MANIFEST, "decisions.csv", *TABLES) if (path / name).exists()):
                shutil.copy2(path / name, originals / name)
            for name in (name for name in ("results", *STUDY_FOLDERS) if (path / name).exists()):
                shutil.copytree(path / name, originals / name, dirs_exist_ok=True)
    if version < FORMAT_VERSION:
        folder.write(MANIFEST, json.dumps({"format_version": FORMAT_VERSION}).encode())
    for record in (path / "results").glob("*.json"):
        if (originals / "results" / record.name).exists():
            record.unlink()
    if (originals / "results").is_dir() and (path / "results").is_dir() and not any((path / "results").iterdir()):
        (path / "results").rmdir()


def copy_in(path: Path, store: Store) -> None:
    """Add every record of a format-1 folder to a store, those that its tables no longer showed included."""
    records = {file.stem: file for file in sorted((path / "results").glob("*.json"))}
    listed = json.loads((path / MANIFEST).read_bytes()).get("studies", [])
    unmatched = []
    with store.db.transaction():
        for key in dict.fromkeys([*listed, *records]):
            try:
                record = json.loads(records[key].read_bytes())
                study = StudyId(**record["study"])
                if study.path:
                    _copy_study(path, study, record, records[key].stat().st_mtime, store)
                elif key in listed:
                    unmatched.append(StudyResult(study, "failed", record["reason"]))
            except (KeyError, TypeError, ValueError):
                raise InputError(
                    f"results/{key}.json is missing or damaged: restore it, or delete it and its key in {MANIFEST}"
                ) from None
        store.set_unmatched(unmatched)
        if (path / "decisions.csv").is_file():
            import_decisions(store, path / "decisions.csv", author="the review page")


def _copy_study(path: Path, study: StudyId, record: dict[str, Any], written: float, store: Store) -> None:
    identity = Series(study.uid, study_date=study.date, accession_number=study.accession, patient_id=study.patient)
    for name in [name for name in record["files"] if name.startswith("dicom/")][:1]:
        said = series_of(
            read_header(as_file(path / name), identity_only=True)
        )  # Only our SR kept the name and the rest.
        identity = replace(identity, **of_patient(said) | {"patient_id": study.patient})  # type: ignore[arg-type]
    # Format 1 could list one volume file twice: under its path from the batch's root, and under its whole path.
    key = store.identify(identity, study.path)
    key = key if store.has(key) else study.key
    content = "" if study.uid else enrolment.content_of(study.path)
    patient = enrolment.enrol(store.db, key, identity, study.path, content, record.get("supplied") or None).patient_key
    time = datetime.fromtimestamp(written, UTC).isoformat(timespec="seconds")
    model = {"model_name": record["model_name"], "model_hash": record["model_hash"]}
    run = Run(**model, notes=tuple(record["notes"]), settings=record["settings"], release="0.1.0")
    if record["status"] in ("failed", "skipped"):
        run = replace(run, status=record["status"], reason=record["reason"])
    run_id = store.add_run(patient, key, run, time)
    pictures = {}
    for place, entry in enumerate(record["entries"]):
        finding = parse(Finding, json.dumps(entry["finding"]))
        observation, *others = _observations(entry, finding)
        uid = finding.tracking_uid if observation.source == "point" or not observation.finding.has(UNUSABLE) else ""
        subject = uid or digest(observation.source, observation.asked or finding.reason, finding.kind, "1")
        store.db.rows(
            "INSERT OR IGNORE INTO lesions SELECT ?1, ?2, ?3 WHERE ?2 != ''", patient, uid, finding.tracking_id
        )
        details = {**model, "run": run_id, "time": time, "by_hand": entry.get("added", False)}
        details |= {"linked": "earlier study" not in entry["sources"] and not observation.finding.has(MATCH)}
        numbers = [_as_before(asdict(m)) for m in observation.finding.measurements]
        mark = f"f{digest(study.key, place, _as_before(asdict(finding)), numbers)}"
        for other in others:
            store.add_stored_reading(patient, key, subject, other, bool(uid), **details)
        store.add_stored_reading(patient, key, subject, observation, bool(uid), **details, mark=mark)
        if entry["picture"]:
            pictures[subject] = parse(Picture, json.dumps(entry["picture"]))
    result = store.study(key)
    if key == study.key and not result.made.names:
        by_look = {entry.look: pictures[entry.id] for entry in result.entries if entry.id in pictures}
        store.set_files(
            key, Files(result.look, tuple(record["files"]), by_look, record["settings"].get("key_images", True))
        )
        objects = digest(store.study(key).dicom_files)
        for receipt in (path / ".medvlm" / "sent" / objects).glob("*"):
            store.db.insert("deliveries", store.db.next_id(patient, key)[0], patient, key, objects, receipt.name, "")


def _observations(entry: dict[str, Any], finding: Finding) -> Iterator[Observation]:
    """Yield an observation for each source that named the entry. Format 1 kept the first one's numbers for all."""
    answer = parse(Answer, json.dumps(entry["answer"])) if entry["answer"] else None
    if answer:  # Where it spoke of several structures, each measurement's name began with its own.
        start = "" if answer.kind == finding.kind else f"{finding.kind} "
        own = (m for m in answer.measurements if m.name.startswith(start))
        finding = replace(finding, others=tuple(replace(m, name=m.name.removeprefix(start)) for m in own))
    if finding.status != "measured":
        codes = dict.fromkeys(code for words, code in _CODES.items() if words in finding.reason)
        codes = codes or {"other" if finding.kind or answer else UNUSABLE: None}
        finding = replace(finding, objections=tuple(Objection(finding.status, code, finding.reason) for code in codes))
    for source in entry["sources"]:
        asked = finding.label.removeprefix(f"{finding.kind}: ") if source == "question" else ""
        yield Observation(source, finding, asked, answer=answer)


def _as_before(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    names = _FINDING.split() if "objections" in value else _MEASUREMENT.split() if "unit" in value else value
    return {name: _as_before(value[name]) for name in names}
