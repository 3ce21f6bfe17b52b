"""What the page is told: the list of all findings and studies, and everything about one patient."""

from __future__ import annotations

from dataclasses import asdict
from itertools import product
from typing import Any

from dicom_tools import Finding
from pipelines.outputs.tables import Row, entry_row, study_row, table_rows
from pipelines.response import patient_response
from pipelines.results import Decision, Entry, Reading, Store, StudyId, StudyResult
from pipelines.results.record import digest
from pipelines.view.desk import further_points
from pipelines.view.library import Library
from pipelines.view.report import patient_name

_LISTED = (
    *("key", "entry", "patient", "date", "accession", "lesion", "label", "kind", "site", "status", "reason"),
    *("needs_review", "decision", "risk", "outcome", "change_mm", "reported_long_mm", "disagreement"),
    *("long_mm", "long_low_mm", "long_high_mm", "short_mm", "width_mm", "depth_mm", "volume_mm3", "diameter_mm"),
)
_MAKERS = {"model": "Measured by the model", "outline": "Outline drawn", "calipers": "Calipers drawn"}
_DECISIONS = {"accept": "Accepted", "reject": "Rejected", "comment": "Comment", "link": "Joined to another lesion"}


def worklist(store: Store, library: Library) -> dict[str, Any]:
    """Return a short row for each finding, and a row for each study, also for those that nobody has measured yet."""
    state = {"version": store.version(), "listed": library.is_listed}
    studies, findings = [], list[Row]()
    for study, rows in table_rows(store):
        studies.append(study)
        listed = _LISTED if study["patient"] else (*_LISTED, "study")
        findings += ({name: row[name] for name in listed if name in row} for row in rows)
    known = {study["key"] for study in studies}
    for key, entry in library.entries().items():
        if key not in known and (not entry.kinds or "CT" in entry.kinds):
            said = entry.identity
            unread = StudyId(key, entry.path, said.study_uid, said.accession_number, said.patient_id, said.study_date)
            row = study_row(StudyResult(unread, "failed", entry.problem))
            studies.append(row if entry.problem else row | {"status": "unread"})
    return state | {"studies": studies, "findings": findings}


def patient(store: Store, key: str) -> dict[str, Any]:
    """Return the patient of a study as of one moment: the studies, the earliest first, their findings and response."""
    with store.db.transaction(write=False):
        own = store.study(key).study
        results = store.patient(own.patient_key)
        visits = patient_response(results)
        roles = {name: role for visit in visits for name, role in visit.roles.items() if role != "left out"}
        return {
            "key": own.patient_key,
            "id": own.patient,
            "name": patient_name(store, key),
            "version": store.version(own.patient_key),
            "stamp": digest([(r.study.key, r.version, r.status, store.delivery(r)) for r in results]),
            "studies": [
                study_row(result, store.delivery(result))
                | {"visit": result.visit, "baseline": result.baseline, "unlinked": store.unlinked(result.study.key)}
                | {"has_sr": bool(result.dicom_files)}
                for result in results
            ],
            "findings": [
                entry_row(result, entry) | _details(entry) | {"role": roles.get(entry.finding.tracking_id)}
                for result in results
                for entry in result.entries
            ],
            "visits": [asdict(visit) for visit in visits],
        }


def outlined(entry: Entry) -> Finding | None:
    """Return the finding whose outline is shown: the current one, or the model's beneath a reader's calipers."""
    findings = entry.finding, entry.check and entry.check.finding
    return next((f for f in findings if f and f.outline and entry.finding.status != "declined"), None)


def _details(entry: Entry) -> Row:
    """Return what is drawn on the scan, in LPS, and the entry's history."""
    finding, reading, shown = entry.finding, entry.reading, outlined(entry)
    corners = []
    if shown and shown.outline:
        corners = shown.outline.grid.to_lps(list(product(*((-1, size) for size in shown.outline.shape)))).tolist()
    return {
        "reading": reading.id,
        "home": reading.series,
        "lines": _lines(finding),
        "model_lines": _lines(entry.check.finding) if entry.check and finding.measurements else [],
        "corners": corners,
        **further_points(reading),
        "history": [
            {"id": event.id, "time": event.time, "author": event.author, "undone": event.id in entry.undone}
            | _in_words(event)
            for event in entry.history
            if isinstance(event, Reading) or event.action != "undo"
        ],
    }


def _lines(finding: Finding) -> list[Row]:
    return [{"name": m.name, "mm": m.value, "ends": m.endpoints_lps} for m in finding.measurements if m.endpoints_lps]


def _in_words(event: Reading | Decision) -> dict[str, str]:
    if isinstance(event, Reading):
        axes = [f"{axis.value:.1f}" for axis in (event.finding.long_axis, event.finding.short_axis) if axis]
        text = _MAKERS[event.maker] if event.finding.measurements else "Not measured"
        return {"kind": event.maker, "text": text + (f": {' × '.join(axes)} mm" if axes else "")}
    values = {True: "yes", False: "no", None: "not set", "": "not set"}
    fields = ", ".join(f"{name}: {values.get(value, value)}" for name, value in event.fields.items())
    return {"kind": event.action, "text": _DECISIONS.get(event.action, f"Set {fields}"), "comment": event.comment}
