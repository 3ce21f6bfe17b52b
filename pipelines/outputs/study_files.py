"""A study's pictures, DICOM objects, masks and markups, made in memory so that a worker needs no result folder."""

from __future__ import annotations

from collections.abc import Sequence

from dicom_tools import Volume, export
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
    pictures, contents = _pictures(shown, f"pictures/{key}", verified=bool(result.signature))
    # Free text has no kind.
    counted = [(e, v) for e, v in shown if e.measurements and e.finding.kind and e.finding.status != "declined"]
    if counted:
        contents[f"markups/{key}/calipers.mrk.json"] = export.slicer_markups([_group(*pair) for pair in counted])
    # A survey's outlines cover most slices, so their SEG would be larger than all else together.
    is_wanted = result.settings.get("survey_outlines")
    outlined = [_group(e, v) for e, v in counted if is_wanted or e.reading.by_hand or e.reading.source != "survey"]
    layers = export.layers(outlined)
    for number, layer in enumerate((layer for layer in layers if not layer.volume.series), 1):
        stem = f"masks/{key}/labels{'' if number == 1 else f'_{number}'}"
        contents[f"{stem}.nii.gz"], contents[f"{stem}.json"] = export.label_map(layer)
    if counted := [(entry, volume) for entry, volume in counted if export.can_reference(volume)]:
        hashes = dict.fromkeys(entry.reading.model_hash for entry, _ in counted if entry.reading.model_hash)
        algorithm, signed = export.Algorithm(VERSION, " ".join(hashes)), result.signature
        on_dicom = (layer for layer in layers if export.can_reference(layer.volume))
        segmentations = [export.segmentation(layer, algorithm, number=n) for n, layer in enumerate(on_dicom, 1)]
        report = export.measurement_report(
            [_group(*pair) for pair in counted],
            algorithm,
            segmentations=segmentations,
            signature=export.Signature(signed.author, signed.time) if signed else None,
        )
        objects = [*(("SEG", seg) for seg in segmentations), ("SR", report)]  # A PACS gets what is cited first.
        drawn = {pictures[e.look].file: _group(e, v) for e, v in counted if key_images and e.look in pictures}
        for number, (name, group) in enumerate(drawn.items(), 1):
            objects.append(("SC", export.key_image(contents[name], group, report, number=number)))
        contents |= {f"dicom/{key}/{kind}.{made.SOPInstanceUID}.dcm": export.encode(made) for kind, made in objects}
    return Files(result.look, tuple(contents), pictures, key_images), contents


def _group(entry: Entry, volume: Volume) -> export.Group:
    reading = entry.reading
    return export.Group(volume, entry.finding, entry.measurements, None if reading.maker == "model" else reading.author)


def _pictures(shown: Shown, folder: str, *, verified: bool) -> tuple[dict[str, Picture], dict[str, bytes]]:
    """Draw each finding, and all the structures of a survey in one overview. Pictures are by their entry's `look`."""
    pictures: dict[str, Picture] = {}
    contents: dict[str, bytes] = {}
    surveyed = [(entry, volume) for entry, volume in shown if entry.reading.source == "survey"]
    if surveyed:
        name = f"{folder}/overview.jpg"
        contents[name] = draw_overview(surveyed[-1][1], [entry.finding for entry, _ in surveyed], verified=verified)
        pictures = {entry.look: Picture(name) for entry, _ in surveyed}
    for number, (entry, volume) in enumerate(shown, 1):
        if entry.reading.source != "survey":
            picture, drawn = draw_finding(
                volume, entry.finding, entry.measurements, stem=f"{folder}/{number}", verified=verified
            )
            pictures |= {entry.look: picture} if picture else {}
            contents |= drawn
    return pictures, contents
