"""Measure the lesions that SR, SEG and RTSTRUCT files mark."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from dicom_tools import Finding, Objection, Volume
from dicom_tools.files import AnyFile
from medvlm_num.placing.agreement import is_same_lesion, with_reported
from medvlm_num.text import Mention, site_and_side
from pipelines.placing.lesion_names import says_lesion
from pipelines.placing.marks import AnnotationReader, Mark

if TYPE_CHECKING:
    from medvlm_num import Measurer

_UNNAMED = "nothing names it a lesion, and the model sees normal anatomy there: reject it if it is none"


def mark_findings(mark: Mark, measurer: Measurer) -> tuple[Finding | None, Finding]:
    """Return a placed mark as a person drew it, if one did, and as the model measures it from a point inside."""
    names = {"label": mark.label, "tracking_id": mark.tracking_id or mark.label, "tracking_uid": mark.tracking_uid}
    measured = measurer.measure(mark.volume, lps=mark.point_lps)  # type: ignore[arg-type]
    measured = replace(measured, **names).objected(*mark.doubts)  # type: ignore[arg-type]
    site, side = site_and_side(re.findall("[a-z]+", f"{mark.label} {mark.said}".lower()))
    if mark.sizes_mm:
        said = Mention(mark.sizes_mm, "mm", (0, 0), site=site, side=side)
        measured = with_reported(measured, said, source="the annotation")
    if not mark.drawn or mark.maker == "model":
        return None, measured
    drawn = replace(mark.drawn, site=site, **names).objected(*mark.doubts)  # type: ignore[arg-type]
    if measured.kind != "lesion" and not says_lesion(mark.label, mark.said):
        drawn = drawn.objected(Objection("review", "unnamed", _UNNAMED))
    return drawn, measured


def annotated_findings(volume: Volume, files: Iterable[AnyFile], measurer: Measurer) -> list[Finding]:
    """Return each marked lesion once, as the newest mark has it. One on another scan gives a declined finding."""
    marks = AnnotationReader([volume]).read(files).lesions
    placed = {mark.tracking_uid for mark in marks if not mark.problem} - {""}
    findings: list[Finding] = []
    marks.reverse()
    for mark in sorted(marks, key=lambda mark: ("calipers", "outline", "model").index(mark.maker)):
        if not mark.problem:
            finding = next(filter(None, mark_findings(mark, measurer)))
        elif mark.tracking_uid in placed:
            continue
        else:
            finding = Finding("declined", mark.problem, label=mark.label, tracking_id=mark.tracking_id or mark.label)
        if not any(_is_repeat(finding, other) for other in findings):
            findings.append(finding)
    return findings[::-1]


def _is_repeat(finding: Finding, other: Finding) -> bool:
    return (finding.tracking_uid != "" and finding.tracking_uid == other.tracking_uid) or is_same_lesion(finding, other)
