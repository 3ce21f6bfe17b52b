"""The rows of measurements.csv and studies.csv."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from dicom_tools import Measurement
from pipelines.results import Entry, Store, StudyId, StudyResult
from pipelines.results.record import VERSION, to_json
from pipelines.results.restating import REJECTED

Row = dict[str, Any]

STUDIES_AT_ONCE = 100  # In one transaction, for which a reader may have to wait.

# A measurement's name and unit, and how its columns start and end. Any other goes into `other_measurements`.
_QUANTITIES = {
    ("long axis", "mm"): ("long", "mm"),
    ("short axis", "mm"): ("short", "mm"),
    ("area", "mm2"): ("area", "mm2"),
    ("width", "mm"): ("width", "mm"),
    ("depth", "mm"): ("depth", "mm"),
    ("volume", "mm3"): ("volume", "mm3"),
    ("mean density", "HU"): ("mean", "hu"),
    ("length", "mm"): ("length", "mm"),
    ("diameter", "mm"): ("diameter", "mm"),
}


def _columns(stem: str, unit: str) -> list[str]:
    return [f"{stem}_{unit}", f"{stem}_low_{unit}", f"{stem}_high_{unit}"]


_NUMBERS = [column for stem, unit in _QUANTITIES.values() for column in _columns(stem, unit)]
_FIRST_NUMBERS = 15  # Later columns are added at the end, so that none moves.
MEASUREMENT_COLUMNS = [
    *["patient", "date", "study", "accession", "lesion", "label", "node", "kind", "source", "status", "reason"],
    *_NUMBERS[:_FIRST_NUMBERS],
    *["series", "image", "x", "y", "z", "reported_long_mm", "reported_short_mm", "disagreement"],
    *["outcome", "prior_date", "prior_long_mm", "prior_short_mm", *_columns("change", "mm"), "doubling_days"],
    *["answer", "tracking_uid", "sop_instance_uid", "picture", "model_hash", "site"],
    *_NUMBERS[_FIRST_NUMBERS:],
    *["other_measurements", "method", "risk", "target", "new", "state", "visit", "baseline"],
    *["made_by", "reader", "model_long_mm", "model_short_mm", "decision", "decided_by", "comment", "counts"],
    "patient_key",
]
STUDY_COLUMNS = [
    *["study", "accession", "patient", "date", "path", "status", "reason"],
    *["measured", "review", "declined", "notes", "delivery", "key", "model_hash", "signed_by", "signed_at"],
    "patient_key",
]


def _study_cells(study: StudyId) -> Row:
    return {
        "study": study.uid or study.path,
        "accession": study.accession,
        "patient": study.patient,
        "date": study.date,
        "patient_key": study.patient_key,
        "key": study.key,
    }


def _interval_cells(measurement: Measurement, stem: str, unit: str) -> dict[str, float]:
    return dict(zip(_columns(stem, unit), (measurement.value, measurement.low, measurement.high), strict=True))


def _flag(value: bool | None) -> str:
    return "" if value is None else "yes" if value else "no"


def _measurement_cells(entry: Entry) -> Row:
    cells: Row = {}
    others = []
    for m in entry.measurements:
        columns = _QUANTITIES.get((m.name, m.unit))
        if columns and _columns(*columns)[0] not in cells:
            cells |= _interval_cells(m, *columns)
        else:
            others.append(f"{m.name} {m.value:.2f}{f' {m.unit}' * (m.unit != '1')} ({m.low:.2f} to {m.high:.2f})")
    cells["other_measurements"] = "; ".join(others)
    cells["method"] = "; ".join(f"{m.name}: {m.method}" for m in entry.measurements if m.method)
    if check := entry.check:
        axes = {"model_long_mm": check.finding.long_axis, "model_short_mm": check.finding.short_axis}
        cells |= {column: axis.value for column, axis in axes.items() if axis}
    return cells


def _entry_cells(entry: Entry) -> Row:
    finding, reading = entry.finding, entry.reading
    cells: Row = {
        "lesion": finding.tracking_id,
        "label": finding.label,
        "kind": finding.kind,
        "site": finding.site,
        "source": " + ".join(entry.sources),
        "status": finding.status,
        "reason": finding.reason,
        "risk": finding.risk,
        "answer": entry.answer.text if entry.answer and entry.decision != "rejected" else "",
        "tracking_uid": finding.tracking_uid,
        "picture": entry.picture and entry.picture.file,
        "model_hash": reading.model_hash,
        "made_by": reading.maker,
        "reader": reading.author,
        "state": entry.state,
        "decision": entry.decision,
        "counts": _flag(not finding.has(REJECTED)),
        "decided_by": entry.verdict and entry.verdict.author,
        "comment": "; ".join(decision.comment for decision in entry.comments),
        **_measurement_cells(entry),
    }
    if lesion := entry.lesion:
        cells |= {"node": _flag(lesion.node), "target": _flag(lesion.target), "new": _flag(lesion.new)}
    if image := finding.image:
        cells |= {"series": image.series_number, "image": image.number, "sop_instance_uid": image.sop_instance_uid}
    cells |= dict(zip("xyz", finding.point_lps or (), strict=False))
    if reported := finding.reported:
        cells |= dict(zip(("reported_long_mm", "reported_short_mm"), reported.values_mm, strict=False))
        cells["disagreement"] = reported.disagreement
    if change := finding.change:
        cells |= {"outcome": change.outcome, "prior_date": change.prior_date, "doubling_days": change.doubling_days}
        cells |= {"prior_long_mm": change.prior_long_mm, "prior_short_mm": change.prior_short_mm}
        if change.long_axis:
            cells |= _interval_cells(change.long_axis, "change", "mm")
    return cells


def entry_row(result: StudyResult, entry: Entry) -> Row:
    """Return an entry's row without its empty cells, and with its numbers as they were measured.

    Beside the columns it has what the pages need: the study's `key` and `notes`, the `entry` id and its `version`,
    `needs_review`, the reading's `id` in decisions.csv, and the `view` of its pictures.
    """
    row = {**_study_cells(result.study), **_entry_cells(entry), "visit": result.visit}
    row |= {"baseline": "yes" * result.baseline, "notes": "; ".join(result.notes), "id": entry.reading.mark}
    row |= {"entry": entry.id, "version": entry.version, "needs_review": entry.needs_review}
    row["view"] = asdict(entry.picture) if entry.picture and entry.picture.stack else None
    return {name: value for name, value in row.items() if value is not None and value != ""}


def rounded(row: Row) -> Row:
    """Return the cells of measurements.csv, where numbers are rounded to 0.01."""
    return {name: round(v, 2) if isinstance(v := row.get(name), float) else v for name in MEASUREMENT_COLUMNS}


def study_row(result: StudyResult, delivery: str = "") -> Row:
    """Return a study's row, which counts its entries by status."""
    counts, signature = Counter(entry.finding.status for entry in result.entries), result.signature
    return {
        **_study_cells(result.study),
        **{status: counts[status] for status in ("measured", "review", "declined")},
        "path": result.study.path,
        "status": result.status,
        "reason": result.reason,
        "notes": "; ".join(result.notes),
        "delivery": delivery,
        "model_hash": result.model_hash,
        "signed_by": signature.author if signature else "",
        "signed_at": signature.time if signature else "",
    }


def table_rows(store: Store) -> Iterator[tuple[Row, list[Row]]]:
    """Yield each study's row with the rows of its entries. They are kept in the store until the patient changes."""
    db, keys = store.db, store.keys()
    for start in range(0, len(keys), STUDIES_AT_ONCE):
        with db.transaction():
            bodies = [body for key in keys[start : start + STUDIES_AT_ONCE] if (body := _rows_of(store, key))]
        yield from map(json.loads, bodies)
    yield from ((study_row(result), []) for result in store.unmatched())


def _rows_of(store: Store, key: str) -> str:
    sql = "SELECT s.patient, version, body FROM studies s LEFT JOIN table_rows USING (study) WHERE study = ?"
    for patient, kept, body in store.db.rows(sql, key):
        if kept != (version := f"{VERSION} {store.version(patient)}"):
            result = store.study(key)
            body = to_json([study_row(result, store.delivery(result)), [entry_row(result, e) for e in result.entries]])
            store.db.rows("REPLACE INTO table_rows VALUES (?, ?, ?, ?)", key, patient, version, body)
        return body
    return ""
