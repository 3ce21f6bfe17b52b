"""DICOM studies with SEG, RTSTRUCT or SR measurements."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dicom_tools import InputError, Volume
from dicom_tools.annotations import (
    MeasurementGroup,
    Region,
    SrMeasurement,
    WrongVolume,
    read_rtstruct,
    read_seg,
    read_sr_groups,
)
from dicom_tools.annotations.document import open_document
from dicom_tools.candidate import Candidate
from dicom_tools.discovery import index_studies
from dicom_tools.files import File
from dicom_tools.study import Study
from pipelines.data.collection import Collection, Scan
from pipelines.data.splits import drawn_split, pseudonym

_READERS = {"SEG": read_seg, "RTSTRUCT": read_rtstruct}
_CITATIONS = ("ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence")


def add_dicom(into: Collection, root: Path) -> None:
    """Add the regions and calipers of every study under `root`."""
    entries = [entry for entry in index_studies(root) if entry.kinds & {"SR", *_READERS}]
    if not entries:
        raise InputError(
            "the source holds no SEG, RTSTRUCT or SR, no lesions.csv or DL_info.csv, and no images and labels folders"
        )
    for entry in tqdm(entries, unit="study", disable=None):
        _add_study(into, entry.load())


def _add_study(into: Collection, study: Study) -> None:
    who = study.identity
    patient = pseudonym(who.patient_id or who.patient_name + who.patient_birth_date or who.study_uid or study.path)

    @cache
    def scan_of(candidate: Candidate) -> Scan:
        series_uid = candidate.series.series_uid if candidate.series else ""
        return Scan(candidate.read(), pseudonym(series_uid or study.path), patient, drawn_split(patient))

    lesions: list[Region] = []
    for kind, files in (("SEG", study.segmentations), ("RTSTRUCT", study.structure_sets)):
        for file in files:
            fits = []
            for scan in map(scan_of, _cited(file, kind, study.usable) or study.usable):
                with suppress(WrongVolume):
                    fits += [(scan, regions)] if (regions := _READERS[kind](file, scan.volume)) else []
            if len(fits) == 1:
                lesions += into.add_regions(*fits[0])
            else:
                into.left_out[f"{kind} files that fit {'several' if fits else 'no usable'} CT series"] += 1

    for group in (group for file in study.reports for group in read_sr_groups(file)):
        if not (axes := _axes(group)):
            into.left_out["SR findings without long-axis calipers"] += not group.segment
            continue
        placed = []
        for scan in map(scan_of, study.usable):
            with suppress(WrongVolume):
                ends_lps = np.array([axis.graphics[0].points_lps(scan.volume) for axis in axes])
                placed += [(scan, ends_lps)] if scan.volume.contains(ends_lps[0].mean(0)) else []
        if len(placed) != 1:
            into.left_out[f"SR findings that fit {'several' if placed else 'no usable'} CT series"] += 1
        elif any(_holds(lesion, placed[0][0].volume, placed[0][1][-1].mean(0)) for lesion in lesions):
            into.left_out["SR findings that a mask already gives"] += 1
        else:
            into.add_calipers(placed[0][0], group.finding, placed[0][1], [axis.value for axis in axes])


def _cited(file: File, kind: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the volumes whose images a file cites. Phases share coordinates, but not their anatomy."""
    with open_document(file, kind) as document:
        items = (item for keyword in _CITATIONS for item in document.get(keyword, []))
        uids = {str(tag.value) for item in items for tag in item.iterall() if tag.keyword == "ReferencedSOPInstanceUID"}
    return [candidate for candidate in candidates if any(image.sop_instance_uid in uids for image in candidate.images)]


def _axes(group: MeasurementGroup) -> list[SrMeasurement]:
    """Return the long axis and any short axis. A length of another name may be either, so it is no label."""
    lines = {m.name: m for m in group.measurements if m.unit == "mm" and [len(g.points) for g in m.graphics] == [2]}
    answers_question = not group.finding and group.tracking_id.endswith("?")
    if "long axis" not in lines or answers_question:
        return []
    return [lines[name] for name in ("long axis", "short axis") if name in lines]


def _holds(region: Region, volume: Volume, point_lps: np.ndarray) -> bool:
    voxel = np.rint(volume.to_voxel(point_lps)).astype(int) - region.corner
    return region.volume is volume and bool(((voxel >= 0) & (voxel < region.crop.shape)).all() and region.crop[*voxel])
