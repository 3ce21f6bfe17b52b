"""Measure the lesions that SR, SEG and RTSTRUCT files mark."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dicom_tools import Finding, InputError, Volume
from dicom_tools.annotations import Region, WrongVolume, read_rtstruct, read_seg, read_sr_groups
from dicom_tools.files import AnyFile, as_file
from dicom_tools.header import read_header
from dicom_tools.mask_geometry import measure_mask
from medvlm_num.placing.agreement import is_same_lesion, with_reported
from medvlm_num.text import Mention, site_and_side

if TYPE_CHECKING:
    from medvlm_num import Measurer

_LESION = re.compile(
    r"gtv|tumou?r|lesion|nodul|neoplas|metast|carcinom|sarcom|cancer|adenopath|morphologically"
    r"|(?<![a-z])(?:mass|mets?|nodes?|ln|cysts?|target)(?![a-z])|^(?:segment|roi|label|region)[ _-]?\d*\b"
)
# Margins and dose levels are drawn round a lesion, and often named after it.
_NOT_THE_LESION = re.compile(r"[pci]tv|prv|dose|margin|(?<![a-z])ring|\+ ?\d|- ?gtv")


@dataclass(frozen=True)
class _Mark:
    """A marked lesion: a point in it, or the reason why it has none on this volume."""

    label: str
    point_lps: np.ndarray | None = None
    problem: str = ""
    tracking_id: str = ""
    tracking_uid: str = ""
    sizes_mm: tuple[float, ...] = ()
    description: str = ""


def annotated_findings(volume: Volume, files: Iterable[AnyFile], measurer: Measurer) -> list[Finding]:
    """Measure each marked lesion from a point inside it, keeping its identifiers.

    The annotation's own size is only set beside the result. Organs and treatment margins are left out, and a lesion
    that several files mark is measured once. A mark on another scan gives a declined finding.
    """
    marks = [mark for file in files for mark in _marks(file, volume)]
    placed = {mark.tracking_uid for mark in marks if mark.point_lps is not None} - {""}
    findings: list[Finding] = []
    for mark in sorted(marks, key=lambda mark: not mark.tracking_uid):
        if mark.point_lps is not None:
            finding = measurer.measure(volume, lps=mark.point_lps, label=mark.label)
        elif mark.tracking_uid in placed:
            continue
        else:
            finding = Finding("declined", mark.problem, label=mark.label)
        finding = replace(finding, tracking_id=mark.tracking_id or mark.label, tracking_uid=mark.tracking_uid)
        site, side = site_and_side(re.findall("[a-z]+", f"{mark.label} {mark.description}".lower()))
        if mark.sizes_mm:
            said = Mention(mark.sizes_mm, "mm", (0, 0), site=site, side=side)
            finding = with_reported(finding, said, source="the annotation")
        if not any(_is_repeat(finding, other) for other in findings):
            findings.append(finding)
    return findings


def _is_repeat(finding: Finding, other: Finding) -> bool:
    return finding.tracking_uid == other.tracking_uid if finding.tracking_uid else is_same_lesion(finding, other)


def _marks(file: AnyFile, volume: Volume) -> Iterator[_Mark]:
    kind = read_header(as_file(file), identity_only=True).kind
    if kind == "SR":
        yield from _sr_marks(file, volume)
    elif kind in ("SEG", "RTSTRUCT"):
        try:
            regions = (read_seg if kind == "SEG" else read_rtstruct)(file, volume)
        except WrongVolume as error:
            yield _Mark(kind, problem=str(error))
        else:
            yield from map(_region_mark, filter(names_a_lesion, regions))
    else:
        raise InputError(f"{as_file(file).name} is not an SR, SEG or RTSTRUCT")


def names_a_lesion(region: Region) -> bool:
    words = f"{region.label} {region.kind} {region.category}".lower()
    return bool(_LESION.search(words)) and not _NOT_THE_LESION.search(words) and region.kind != "ORGAN"


def _region_mark(region: Region) -> _Mark:
    drawn = measure_mask(region.crop, region.affine) if region.crop.size > 1 else None
    return _Mark(
        region.label or f"region {region.number}",
        region.point_lps,
        tracking_id=region.tracking_id,
        tracking_uid=region.tracking_uid,
        sizes_mm=(drawn.long_mm, drawn.short_mm) if drawn else (),
        description=region.kind,
    )


def _sr_marks(file: AnyFile, volume: Volume) -> Iterator[_Mark]:
    for group in read_sr_groups(file):
        lengths = {number.name.lower(): number.value for number in group.measurements if number.unit == "mm"}
        if not group.graphics or (not group.finding and group.tracking_id.endswith("?")) or "depth" in lengths:
            continue  # Nothing is marked, or it is a structure's size.
        try:
            point = group.point_lps(volume)
            problem = "" if point is not None and volume.contains(point) else "the SR marks a place outside this scan"
        except WrongVolume as error:
            problem = str(error)
        axes = tuple(lengths[name] for name in ("long axis", "short axis") if name in lengths)
        yield _Mark(
            group.tracking_id or group.finding or "SR measurement",
            None if problem else point,
            problem,
            group.tracking_id,
            group.tracking_uid,
            axes or tuple(n.value for n in group.measurements if n.unit == "mm" and n.graphics)[:2],
            f"{group.finding} {group.site}",
        )
