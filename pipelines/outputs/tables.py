"""The rows of measurements.csv and studies.csv."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from dicom_tools import Measurement
from medvlm_num.text import NODE, site_and_side
from pipelines.results.record import Entry, StudyId, StudyResult

# A measurement's name, and how its columns start and end.
_QUANTITIES = {
    "long axis": ("long", "mm"),
    "short axis": ("short", "mm"),
    "area": ("area", "mm2"),
    "width": ("width", "mm"),
    "depth": ("depth", "mm"),
}


def _columns(stem: str, unit: str) -> list[str]:
    return [f"{stem}_{unit}", f"{stem}_low_{unit}", f"{stem}_high_{unit}"]


MEASUREMENT_COLUMNS = [
    *["patient", "date", "study", "accession", "lesion", "label", "node", "kind", "source", "status", "reason"],
    *(column for stem, unit in _QUANTITIES.values() for column in _columns(stem, unit)),
    *["series", "image", "x", "y", "z", "reported_long_mm", "reported_short_mm", "disagreement"],
    *["outcome", "prior_date", "prior_long_mm", "prior_short_mm", *_columns("change", "mm"), "doubling_days"],
    *["answer", "tracking_uid", "sop_instance_uid", "picture", "model_hash"],
]
STUDY_COLUMNS = [
    *["study", "accession", "patient", "date", "path", "status", "reason"],
    *["measured", "review", "declined", "notes", "delivery", "key", "model_hash"],
]


def _study_cells(study: StudyId) -> dict[str, object]:
    return {
        "study": study.uid or study.path,
        "accession": study.accession,
        "patient": study.patient,
        "date": study.date,
    }


def _interval_cells(measurement: Measurement, stem: str, unit: str) -> dict[str, float]:
    return dict(zip(_columns(stem, unit), (measurement.value, measurement.low, measurement.high), strict=True))


def _entry_cells(entry: Entry) -> dict[str, object]:
    finding = entry.finding
    cells: dict[str, object] = {
        "lesion": finding.tracking_id,
        "label": finding.label,
        "kind": finding.kind,
        "source": " + ".join(entry.sources),
        "status": finding.status,
        "reason": finding.reason,
        "answer": entry.answer and entry.answer.text,
        "tracking_uid": finding.tracking_uid,
        "picture": entry.picture and entry.picture.file,
    }
    if finding.tracking_id:
        words = re.findall("[a-z]+", f"{finding.tracking_id} {finding.label}".lower())
        sites = site_and_side(words)[0], finding.reported and finding.reported.site
        cells["node"] = "yes" if NODE in sites else "no"
    for measurement in entry.measurements:
        if measurement.name in _QUANTITIES:  # The numbers of a free-text answer stand in its text.
            cells |= _interval_cells(measurement, *_QUANTITIES[measurement.name])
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


def entry_row(result: StudyResult, entry: Entry) -> dict[str, object]:
    """Return an entry's row, with its numbers as they were measured."""
    return {**_study_cells(result.study), **_entry_cells(entry), "model_hash": result.model_hash}


def measurement_rows(result: StudyResult) -> Iterator[dict[str, object]]:
    """Yield the rows of measurements.csv, where numbers are rounded to 0.01."""
    for entry in result.entries:
        cells = entry_row(result, entry)
        yield {column: round(cell, 2) if isinstance(cell, float) else cell for column, cell in cells.items()}


def study_row(result: StudyResult, delivery: str = "") -> dict[str, object]:
    """Return a study's row, which counts its entries by status."""
    counts = Counter(entry.finding.status for entry in result.entries)
    return {
        **_study_cells(result.study),
        **{status: counts[status] for status in ("measured", "review", "declined")},
        "path": result.study.path,
        "status": result.status,
        "reason": result.reason,
        "notes": "; ".join(result.notes),
        "delivery": delivery,
        "key": result.study.key,
        "model_hash": result.model_hash,
    }
