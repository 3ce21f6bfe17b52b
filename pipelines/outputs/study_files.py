"""A result's pictures, DICOM objects and markups, made in memory so that one process can do all the writing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dicom_tools import Volume
from dicom_tools.export import Algorithm, Group, can_reference, encode, key_image, measurement_report, slicer_markups
from pipelines.outputs.pictures import draw_finding
from pipelines.results import StudyResult
from pipelines.results.record import VERSION


def make_files(
    result: StudyResult, volumes: Sequence[Volume], *, key_images: bool = True
) -> tuple[StudyResult, dict[str, bytes]]:
    """Return the result with its pictures, and its files by their path in the result folder.

    Args:
        volumes: The volume of each entry.
    """
    key = result.study.key
    files: dict[str, bytes] = {}
    entries, groups = [], []
    for number, (entry, volume) in enumerate(zip(result.entries, volumes, strict=True), 1):
        picture, pictures = draw_finding(volume, entry.finding, entry.measurements, stem=f"pictures/{key}/{number}")
        files |= pictures
        entries.append(replace(entry, picture=picture))
        if entry.measurements and entry.finding.kind and entry.finding.status != "declined":  # Free text has no kind.
            groups.append((Group(volume, entry.finding, entry.measurements), picture))
    if groups:
        files[f"markups/{key}/calipers.mrk.json"] = slicer_markups([group for group, _ in groups])
    if groups := [(group, picture) for group, picture in groups if can_reference(group.volume)]:
        report = measurement_report([group for group, _ in groups], Algorithm(VERSION, result.model_hash))
        files[f"dicom/{key}/SR.{report.SOPInstanceUID}.dcm"] = encode(report)
        for number, (group, picture) in enumerate(groups, 1):
            if picture and key_images:
                image = key_image(files[picture.file], group, report, number=number)
                files[f"dicom/{key}/SC.{image.SOPInstanceUID}.dcm"] = encode(image)
    return replace(result, entries=tuple(entries), files=tuple(files)), files
