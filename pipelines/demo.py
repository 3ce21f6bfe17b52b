"""The demo's phantom studies, and their true sizes beside a batch's results."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicom_tools import Finding, InputError, Measurement
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.finding import Point
from medvlm_num.text import write_table
from pipelines.phantoms import BODY_DEPTH_MM, BODY_WIDTH_MM, Lesion, make_phantom
from pipelines.results import Entry, read_results

_MARK = ".demo"
_SERIES = 2


@dataclass(frozen=True)
class DemoStudy:
    """One phantom study. Its lesions are named in the worklist, in its report, or nowhere.

    Attributes:
        report: Its text, with a place for each lesion's image number.
        clicks: Labelled points for the worklist.
    """

    patient: str
    date: str
    lesions: tuple[Lesion, ...] = ()
    clicks: tuple[tuple[str, Point], ...] = ()
    report: str = ""
    slice_mm: float = 2.5
    z_range_mm: tuple[float, float] = (-140, 70)
    shift_mm: Point = (0, 0, 0)


_NODULES = (Lesion((-92, -20, 40), 7, 6, 10), Lesion((88, 40, 20), 12, 9, 60), Lesion((-78, 42, 10), 22, 16, -35))
_RIGHT, _LEFT, _LIVER = (-84, 28, 20), (92, 30, -10), (-88, -14, -100)

STUDIES = (
    DemoStudy(
        "DEMO-1",
        "2024-03-04",
        _NODULES,
        clicks=(
            *zip(("small nodule", "middle nodule", "large nodule"), (n.centre_lps for n in _NODULES), strict=True),
            ("plain lung", (100, -10, 30)),
        ),
        slice_mm=1.25,
        z_range_mm=(-80, 60),
    ),
    DemoStudy(
        "DEMO-2",
        "2024-01-15",
        (Lesion(_RIGHT, 14, 11, 25), Lesion(_LEFT, 18, 15, 100), Lesion(_LIVER, 32, 25, -40, hu=45)),
        report=(
            "CT of the chest and upper abdomen, with contrast.\n\n"
            "There is a 14 x 11 mm solid nodule in the right lung (series 2, image {0}).\n"
            "A nodule in the left lung measures 1.8 x 1.5 cm (series 2, image {1}).\n"
            "A hypodense lesion in the liver measures 32 x 25 mm (series 2, image {2}).\n"
        ),
    ),
    DemoStudy(
        "DEMO-2",
        "2024-04-22",
        (Lesion(_RIGHT, 23, 18, 25), Lesion(_LEFT, 18, 15, 100), Lesion(_LIVER, 44, 35, -40, hu=45)),
        shift_mm=(6, -4, 7.5),
    ),
    DemoStudy("DEMO-3", "2024-02-12", z_range_mm=(-140, -60)),
)


@dataclass(frozen=True)
class Comparison:
    """One number beside its truth. A point with no lesion has no truth, and a declined finding no measurement."""

    patient: str
    date: str
    finding: str
    source: str
    status: str
    truth_mm: float | None
    measured: Measurement | None


def write_studies(folder: Path) -> tuple[Path, Path]:
    """Write the studies and the worklist under `folder`, and return where each is."""
    root, worklist = folder / "studies", folder / "worklist.csv"
    if not (folder / _MARK).exists() and (root.exists() or worklist.exists()):
        raise InputError("that folder holds studies or a worklist that the demo did not write: choose another")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    rows = []
    for number, study in enumerate(STUDIES, 1):
        options = {"z_range_mm": study.z_range_mm, "slice_mm": study.slice_mm, "shift_mm": study.shift_mm}
        volume = make_phantom(study.lesions, seed=number, **options)  # type: ignore[arg-type]
        place, accession = root / study.patient / study.date, f"{number:06d}"
        write_ct_series(
            volume,
            place,
            patient_id=study.patient,
            patient_name=f"Phantom^{study.patient}",
            study_date=study.date,
            accession_number=accession,
            series_number=_SERIES,
            description="Phantom chest and upper abdomen",
        )
        if study.report:
            images = [round(volume.to_voxel(lesion.centre_lps)[2]) + 1 for lesion in study.lesions]
            (place / "report.txt").write_text(study.report.format(*images), encoding="utf-8")
        rows += [
            {"study": accession, **dict(zip("xyz", at, strict=True)), "label": label} for label, at in study.clicks
        ]
    with worklist.open("w", newline="", encoding="utf-8-sig") as file:
        write_table(file, ["study", "x", "y", "z", "label"], rows)
    return root, worklist


def compare(folder: Path) -> Iterator[Comparison]:
    """Yield each length that a batch measured on the demo's studies, with its true value."""
    studies = {(study.patient, study.date): study for study in STUDIES}
    for result in read_results(folder):
        if study := studies.get((result.study.patient, result.study.date)):
            for entry in result.entries:
                for name, truth_mm, measured in _lengths(entry, study):
                    source = " + ".join(entry.sources)
                    yield Comparison(study.patient, study.date, name, source, entry.finding.status, truth_mm, measured)


def _lengths(entry: Entry, study: DemoStudy) -> Iterator[tuple[str, float | None, Measurement | None]]:
    finding, measured = entry.finding, {m.name: m for m in entry.measurements}
    if not entry.lesion:
        if finding.kind == "body":  # The phantoms' organs have no true size on record.
            yield "body width", BODY_WIDTH_MM, measured.get("width")
            yield "body depth", BODY_DEPTH_MM, measured.get("depth")
        return
    lesion = next((lesion for lesion in study.lesions if _is_of(finding, lesion, study)), None)
    yield f"{finding.tracking_id}, long axis", lesion.long_mm if lesion else None, measured.get("long axis")
    if lesion:
        yield f"{finding.tracking_id}, short axis", lesion.short_mm, measured.get("short axis")


def _is_of(finding: Finding, lesion: Lesion, study: DemoStudy) -> bool:
    """Match by place; or, for a report's finding that was not placed, by the size that the report gives."""
    if finding.point_lps is None:
        return bool(finding.reported and finding.reported.values_mm[0] == lesion.long_mm)
    return math.dist(np.subtract(finding.point_lps, study.shift_mm), lesion.centre_lps) <= lesion.long_mm / 2
