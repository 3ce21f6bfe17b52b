"""Find each lesion of an earlier scan in a later one, and measure it afresh."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import ndimage

from dicom_tools import Change, Finding, InputError, Objection, Series, Volume
from medvlm_num.placing.agreement import MATCH, NOT_PLACED, carried_doubt, doubted, is_same_lesion
from medvlm_num.study.identity import difference
from pipelines.followup.registration import Match, Registration, cube
from pipelines.results.change import with_sizes

if TYPE_CHECKING:
    from medvlm_num import Measurer

# All of these were set by hand. `benchmarks.followup` tries them on simulated pairs.
# Correlations of detail. Below the first of each pair nothing is trusted; below the second, a person must check.
_BODY_LIKENESS = (0.25, 0.5)
_LOCAL_LIKENESS = (0.2, 0.45)
_TRACE = 0.25  # Of a lesion's contrast; small vessels at its place show as much.
_MAX_RATIO = 2  # A greater change of size needs review.
_SAME_RATIO = 1.2  # A lesion at the very place, and within this factor of its size, needs no search for a better one.
_SEARCHED = 2  # The finder's candidates that are measured.
_SURE_LIKENESS = 0.7
_SLACK_MM = (2, 8)  # A match may be off by the first, and by the second for each unit of likeness that it lacks.
_OFF_CENTRE = 0.35  # How far a lesion's middle may move besides, in its sizes.
_UNSIZED_MM = 8.0  # Stands in for a lesion that had gone.
_FAINT_HU = 25  # A lesion with less contrast cannot be said to have gone.
_OTHER_PHASE_HU = 20  # Surroundings that differ by more are in another phase of contrast, where a lesion can hide.


def follow_up(
    volume: Volume, prior_volume: Volume, prior_findings: Sequence[Finding], measurer: Measurer
) -> list[Finding]:
    """Return for each earlier finding the same lesion in `volume`, with its identifiers and its `change`.

    The earlier size only bounds the search: each lesion is measured from a point alone. One that is "gone",
    "outside this scan" or "not found" is declined. A report's finding that was never placed is left out.

    Raises:
        InputError: The scans are of two patients, or the earlier one has the later date.
    """
    then, now = prior_volume.series or Series(), volume.series or Series()
    if what := difference(then, now):
        raise InputError(f"the two studies are of different patients: their {what} differ")
    if now.study_date and then.study_date > now.study_date:
        raise InputError("the earlier study is dated after this one: swap them")
    prior_findings = [prior for prior in prior_findings if not prior.has(NOT_PLACED)]
    if not prior_findings:
        return []
    earlier, later = prior_volume.axial(), volume.axial()
    registration = Registration(earlier, later)
    findings = []
    for prior in prior_findings:
        finding = _find_again(prior, earlier, later, registration, measurer)
        long_mm, short_mm = (axis.value if axis else None for axis in (prior.long_axis, prior.short_axis))
        change = Change(finding.change.outcome if finding.change else "found", then.study_date, long_mm, short_mm)
        change = with_sizes(change, prior.long_axis, finding, now.study_date)
        names = {"label": prior.label, "tracking_id": prior.tracking_id, "tracking_uid": prior.tracking_uid}
        finding = finding.objected(*carried_doubt(prior, then.study_date))
        findings.append(replace(finding, change=change, site=prior.site or finding.site, **names))  # type: ignore[arg-type]
    return [
        doubted(finding, MATCH, "another earlier lesion leads here too: if they have merged, count this size once")
        if finding.box
        and any(other.box and is_same_lesion(finding, other) for other in findings if other is not finding)
        else finding
        for finding in findings
    ]


def _missing(
    outcome: Literal["gone", "outside this scan", "not found"], why: str, match: Match | None = None
) -> Finding:
    point = tuple(match.point_lps.tolist()) if match else None
    finding = Finding("declined", point_lps=point, change=Change(outcome))
    return finding.objected(Objection("declined", outcome, f"{outcome}: {why}"))


def _centre(finding: Finding) -> np.ndarray:
    return np.mean([finding.box.min_lps, finding.box.max_lps], axis=0) if finding.box else np.array(finding.point_lps)


def _find_again(
    prior: Finding, earlier: Volume, later: Volume, registration: Registration, measurer: Measurer
) -> Finding:
    was_gone = bool(prior.change and prior.change.outcome == "gone")
    annotated = prior.reported.values_mm if prior.reported else ()
    if prior.point_lps is None or not (prior.long_axis or annotated or was_gone):
        return _missing("not found", "it was not measured in the earlier study; give a point in it")
    if registration.likeness < _BODY_LIKENESS[0]:
        return _missing("not found", "the scans cannot be aligned; check that they show the same part of one patient")
    size_mm = prior.long_axis.value if prior.long_axis else max(annotated, default=_UNSIZED_MM)
    match = registration.match(_centre(prior), size_mm)
    aligned = registration.likeness >= _BODY_LIKENESS[1]
    if not later.contains(match.point_lps):
        if aligned:
            return _missing("outside this scan", "this scan does not cover its place")
        return _missing("not found", "the scans align poorly, and this one may not cover its place")
    sure = aligned and match.likeness >= _LOCAL_LIKENESS[1]
    if not aligned and match.likeness < _LOCAL_LIKENESS[1]:
        return _missing("not found", "the scans align poorly round it; give a point in it")

    left = 0 if was_gone else _share_left(earlier, later, prior, match)
    found = _search(later, match, prior, size_mm, measurer)
    if found and sure and left < _TRACE:
        if found.status == "measured":
            return doubted(found, MATCH, "little or nothing of it was left: check that this is the same lesion")
    elif found and not sure:
        return doubted(found, MATCH, "the anatomy round it has changed: check that it is the same lesion")
    elif found and found.long_axis and not 1 / _MAX_RATIO < found.long_axis.value / size_mm < _MAX_RATIO:
        return doubted(found, MATCH, "its size has changed over twofold: check that it is the same lesion")
    elif found:
        return found
    if sure and left < _TRACE:
        return _missing("gone", "its place is in this scan and shows no lesion; confirm that on the images", match)
    return _missing("not found", "the model measures no lesion at its place; give a point in it", match)


def _search(later: Volume, match: Match, prior: Finding, size_mm: float, measurer: Measurer) -> Finding | None:
    """Return the likeliest lesion that covers the matched place or lies within its error."""
    slack_mm = _SLACK_MM[0] + _SLACK_MM[1] * max(_SURE_LIKENESS - match.likeness, 0) + later.spacing_mm[2] / 2

    def worth(finding: Finding) -> float:
        if (finding.kind == "vessel") != (prior.kind == "vessel") or not finding.long_axis:
            return 0
        off = np.linalg.norm(_centre(finding) - match.point_lps)
        off /= slack_mm + _OFF_CENTRE * float(np.clip(finding.long_axis.value, size_mm, 3 * size_mm))
        return (finding.confidence or 0) * (1 - (finding.risk or 0)) * math.exp(-(off**2)) if off < 1 else 0

    # The earlier point comes first, so that a scan that has not changed gives the answer that it gave then.
    clicked = match.point_lps + prior.point_lps - _centre(prior)
    findings = measurer.measure_many(later, [clicked] * later.contains(clicked))
    axis = findings[0].long_axis if findings and worth(findings[0]) else None
    if axis and 1 / _SAME_RATIO < axis.value / size_mm < _SAME_RATIO:
        return findings[0]
    near = measurer.lesions_near(later, match.point_lps, size_mm=size_mm, reach_mm=slack_mm + _OFF_CENTRE * size_mm)
    findings = [*filter(worth, findings + measurer.measure_many(later, [match.point_lps, *near[:_SEARCHED]]))]
    if not findings:
        return None
    # Several points may lie in one lesion. The middle one of their results is safe from one stray border.
    best = max(findings, key=worth)
    same = [finding for finding in findings if finding is best or is_same_lesion(finding, best)]
    same = [finding for finding in same if finding.status == "measured"] or same
    sizes = [finding.long_axis.value if finding.long_axis else 0 for finding in same]
    return same[sizes.index(statistics.median_low(sizes))]


def _share_left(earlier: Volume, later: Volume, prior: Finding, match: Match) -> float:
    """Return how much of the lesion's contrast still shows near its place, or 1 if the scans cannot tell."""
    size_mm = prior.short_axis.value if prior.short_axis else 0
    if size_mm < later.spacing_mm[2]:
        return 1
    step_mm = max(size_mm / 8, 0.75)
    radius = round((0.7 * size_mm + 4) / step_mm)
    distance_mm = step_mm * np.linalg.norm(np.indices([2 * radius + 1] * 3) - radius, axis=0)
    core, shell = distance_mm <= 0.25 * size_mm + 1, distance_mm >= radius * step_mm
    cubes = cube(earlier, _centre(prior), radius, step_mm), cube(later, match.point_lps, radius, step_mm)
    if not all(np.isfinite(hu[distance_mm <= 0.5 * size_mm]).all() for hu in cubes):
        return 1
    around = [np.nanpercentile(hu[shell], 30 if match.in_lung else 50) for hu in cubes]
    before, after = (
        ndimage.gaussian_filter(np.nan_to_num(hu - level), 1) for hu, level in zip(cubes, around, strict=True)
    )
    contrast = np.median(before[core])
    if abs(contrast) < _FAINT_HU or (not match.in_lung and abs(around[0] - around[1]) > _OTHER_PHASE_HU):
        return 1
    return float(np.percentile(after[core] / contrast, 95))
