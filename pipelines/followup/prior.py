"""Read an earlier study and its lesions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dicom_tools import Finding, InputError, Series, Volume, read_volume
from dicom_tools.discovery import find_studies
from dicom_tools.files import as_file
from dicom_tools.header import read_header
from dicom_tools.study import Study
from medvlm_num.text import read_table
from pipelines.placing.annotations import annotated_findings
from pipelines.results import StudyResult, is_result_folder, read_results
from pipelines.results.locating import open_scans

if TYPE_CHECKING:
    from medvlm_num import Measurer


def read_prior(path: str | Path, measurer: Measurer, *, before: Series | None = None) -> tuple[Volume, list[Finding]]:
    """Return an earlier study's volume and its lesions.

    Args:
        path: A folder of our results; a study that holds an SR, SEG or RTSTRUCT, or one such file in it; or a CSV
            of points with columns study (its path, from the CSV's folder), x, y, z (LPS) and, if wanted, label.
        before: The later study. From results of several studies it picks that patient's latest earlier one.
    """
    path = Path(path)
    if path.is_file() and path.name in ("measurements.csv", "studies.csv") and is_result_folder(path.parent):
        path = path.parent
    if is_result_folder(path):
        return _from_results([result for result in read_results(path) if result.lesions], before)
    if path.suffix.lower() in (".csv", ".tsv"):
        return _from_points(path, measurer)
    header = read_header(as_file(path), identity_only=True) if path.is_file() else None
    if header and header.kind in ("SR", "SEG", "RTSTRUCT"):
        uid = header.code("StudyInstanceUID")
        study = _one_study([study for study in find_studies(path.parent) if study.identity.study_uid == uid])
        files = [as_file(path)]
    else:
        study = _one_study(find_studies(path))
        files = [*study.reports, *study.segmentations, *study.structure_sets]

    best: tuple[int, Volume, list[Finding]] | None = None
    for candidate in study.usable:
        findings = annotated_findings(volume := candidate.read(), files, measurer)
        placed = sum(finding.point_lps is not None for finding in findings)
        best = best if best and best[0] >= placed else (placed, volume, findings)
        if placed == len(findings):
            break
    if not best or not best[0]:
        raise InputError(
            "no SR, SEG or RTSTRUCT marks a lesion in the earlier study: measure it with --out DIR, and give that DIR"
        )
    return best[1:]


def _one_study(studies: Sequence[Study]) -> Study:
    usable = [study for study in studies if study.usable]
    if len(usable) > 1:
        raise InputError(f"the earlier study's folder holds {len(usable)} studies: name the folder of one")
    if not usable:
        raise InputError(
            f"the earlier study's images are missing: {studies[0].problem if studies else 'no scan there'}"
        )
    return usable[0]


def _from_results(results: Sequence[StudyResult], before: Series | None) -> tuple[Volume, list[Finding]]:
    if len(results) > 1 and before and before.patient_id:
        results = [r for r in results if r.study.patient == before.patient_id and "" < r.study.date < before.study_date]
        latest = max((result.study.date for result in results), default="")
        results = [result for result in results if result.study.date == latest]
    if len(results) != 1:
        raise InputError(
            f"the earlier results hold {len(results) or 'no'} studies with lesions to follow: one is needed"
        )
    (result,) = results
    placed = next((finding for finding in result.lesions if finding.image), result.lesions[0])
    return open_scans(result).holding(placed), result.lesions


def _from_points(path: Path, measurer: Measurer) -> tuple[Volume, list[Finding]]:
    table = read_table(path, required=["study", "x", "y", "z"], what="the table of earlier points")
    studies = {(row.text("study"), row["series"]) for row in table}
    if len(studies) != 1:
        raise InputError("the table of earlier points must hold points, all in one study and series")
    ((folder, series),) = studies
    volume = read_volume(path.parent / folder, series=series or None)
    findings = []
    for row in table:
        point = [mm for axis in "xyz" if (mm := row.number(axis, unit="mm")) is not None]
        if len(point) < 3 or not volume.contains(point):
            raise row.error("x, y or z", "it is empty, or the point is outside the scan")
        finding = measurer.measure(volume, lps=point, label=row["label"])
        findings.append(replace(finding, tracking_id=row["label"]))
    return volume, findings
