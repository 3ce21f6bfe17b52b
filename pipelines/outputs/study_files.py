"""A study's pictures, DICOM objects and markups, made in memory so that a worker need not see the result folder."""

from __future__ import annotations

from collections.abc import Sequence

from dicom_tools import Volume
from dicom_tools.export import Algorithm, Group, can_reference, encode, key_image, measurement_report, slicer_markups
from medvlm_num.study import Scans
from medvlm_num.study.job import UNUSABLE
from pipelines.outputs.overview import draw_overview
from pipelines.outputs.pictures import draw_finding
from pipelines.results import Entry, Files, Picture, StudyResult
from pipelines.results.record import VERSION

Shown = Sequence[tuple[Entry, Volume]]


def make_files(result: StudyResult, scans: Scans, *, key_images: bool = True) -> tuple[Files, dict[str, bytes]]:
    """Return the list of a study's files, and their contents by their path in the result folder.

    Raises:
        InputError: A series on which something was measured is missing or damaged.
    """
    key = result.study.key
    entries = [entry for entry in result.entries if not entry.reading.finding.has(UNUSABLE)]
    volumes = [scans.holding(entry.finding, entry.reading.series) for entry in entries]
    axial = {volume: volume.axial() for volume in dict.fromkeys(volumes)}
    shown = [(entry, axial[volume]) for entry, volume in zip(entries, volumes, strict=True)]
    pictures, contents = _pictures(shown, f"pictures/{key}")
    # Free text has no kind.
    counted = [(e, v) for e, v in shown if e.measurements and e.finding.kind and e.finding.status != "declined"]
    if counted:
        contents[f"markups/{key}/calipers.mrk.json"] = slicer_markups([_group(*pair) for pair in counted])
    if counted := [(entry, volume) for entry, volume in counted if can_reference(volume)]:
        hashes = dict.fromkeys(entry.reading.model_hash for entry, _ in counted if entry.reading.model_hash)
        report = measurement_report([_group(*pair) for pair in counted], Algorithm(VERSION, " ".join(hashes)))
        contents[f"dicom/{key}/SR.{report.SOPInstanceUID}.dcm"] = encode(report)
        drawn = {pictures[e.look].file: _group(e, v) for e, v in counted if key_images and e.look in pictures}
        for number, (name, group) in enumerate(drawn.items(), 1):
            image = key_image(contents[name], group, report, number=number)
            contents[f"dicom/{key}/SC.{image.SOPInstanceUID}.dcm"] = encode(image)
    return Files(result.look, tuple(contents), pictures, key_images), contents


def _group(entry: Entry, volume: Volume) -> Group:
    return Group(volume, entry.finding, entry.measurements)


def _pictures(shown: Shown, folder: str) -> tuple[dict[str, Picture], dict[str, bytes]]:
    """Draw each finding, and all the structures of a survey in one overview. Pictures are by their entry's `look`."""
    pictures: dict[str, Picture] = {}
    contents: dict[str, bytes] = {}
    surveyed = [(entry, volume) for entry, volume in shown if entry.reading.source == "survey"]
    if surveyed:
        name = f"{folder}/overview.jpg"
        contents[name] = draw_overview(surveyed[-1][1], [entry.finding for entry, _ in surveyed])
        pictures = {entry.look: Picture(name) for entry, _ in surveyed}
    for number, (entry, volume) in enumerate(shown, 1):
        if entry.reading.source != "survey":
            picture, drawn = draw_finding(volume, entry.finding, entry.measurements, stem=f"{folder}/{number}")
            pictures |= {entry.look: picture} if picture else {}
            contents |= drawn
    return pictures, contents
