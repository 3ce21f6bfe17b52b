"""The work that a study's own SRs, SEGs and RTSTRUCTs give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dicom_tools import Finding, InputError
from dicom_tools.annotations import read_sr_groups, read_sr_text
from dicom_tools.export.identity import MANUFACTURER
from dicom_tools.files import File
from dicom_tools.header import read_dataset
from medvlm_num.study import Job, Observation
from medvlm_num.study.reports import report_text
from medvlm_num.study.request import Fields
from medvlm_num.text import name_key
from pipelines.results import Entry, Reading
from pipelines.results.matching import same_place

if TYPE_CHECKING:
    from pipelines.placing.marks import Mark

UNMOVED_MM = 0.05
MAX_MOVE_MM = 30.0  # Calipers that keep a lesion's name, and lie further from it, are of another lesion.


def add_attachments(job: Job, stored: Sequence[Entry] = (), *, by_model: bool = False) -> list[str]:
    """Measure what the study's SRs, SEGs and RTSTRUCTs mark or quote, and return notes on what they mark besides.

    Our own objects, back from a PACS, are no work.

    Args:
        stored: The study's entries so far, whose calipers may come back from a viewer.
        by_model: Take the model's size where a person has drawn one.
    """
    study, notes = job.scans.study, []
    marked = [file for file in (*study.segmentations, *study.structure_sets) if not _is_ours(file)]
    texts: list[File] = []
    for file in study.reports:
        with job.attempt("report"):
            if not _is_ours(file):
                (marked if any(g.graphics or g.segment for g in read_sr_groups(file)) else texts).append(file)
    if marked:
        from pipelines.placing.marks import AnnotationReader  # SciPy is slow to import.

        with job.attempt("annotation"):
            marks = AnnotationReader(job.scans.volumes).read(marked)
            notes = marks.notes
            _add_marks(job, marks.lesions, [entry for entry in stored if entry.lesion], by_model)
    for file in texts:
        with job.attempt("report"):
            job.add_report(report_text(read_sr_text(file), study))
    return notes


def _is_ours(file: File) -> bool:
    with suppress(InputError):  # Its reader will say what is wrong.
        return read_dataset(file, pixels=False).get("Manufacturer") == MANUFACTURER
    return False


def _add_marks(job: Job, marks: Sequence[Mark], lesions: Sequence[Entry], by_model: bool) -> None:
    from pipelines.placing.annotations import mark_findings

    labels = Counter((mark.asked.partition(" ")[0], name_key(mark.label)) for mark in marks)
    for mark in marks:
        if mark.problem or not (volume := mark.volume):
            job.decline("annotation", f"{mark.label}: {mark.problem}" if mark.label else mark.problem, label=mark.label)
            continue
        fields: Fields = {}
        is_unique = mark.is_label_typed and labels[mark.asked.partition(" ")[0], name_key(mark.label)] == 1
        entry = _returned(mark, lesions, by_name=is_unique)
        if entry:
            is_taken = any(name_key(e.finding.tracking_id) == name_key(mark.label) for e in lesions if e is not entry)
            fields = {"name": mark.label} if is_unique and not is_taken and _was_sent(entry, mark) else {}
            mark = replace(mark, tracking_uid=entry.id)
        with job.attempt("annotation"):
            drawn, measured = mark_findings(mark, job.measurer)
            # A viewer saves every pair of calipers that it shows. Those that nobody moved are still the model's.
            if drawn and not by_model and not (entry and _is_unmoved(drawn, entry, mark)):
                job.add(
                    "annotation",
                    volume,
                    drawn,
                    asked=mark.asked,
                    maker=mark.maker,
                    author=mark.author,
                    fields=fields,
                )
                job.add("annotation", volume, measured, asked=mark.asked)
            elif drawn and not by_model and entry:
                if fields and name_key(mark.label) != name_key(entry.finding.tracking_id):
                    job.add("annotation", volume, measured, asked=mark.asked, fields=fields)
            else:
                job.add("annotation", volume, measured, asked=mark.asked, fields=fields)


def _readings(entry: Entry) -> list[Reading]:
    return [event for event in entry.history if isinstance(event, Reading)]


def _was_sent(entry: Entry, mark: Mark) -> bool:
    """Tell whether a lesion was known before this mark. Otherwise the mark has given it its name already."""
    return _readings(entry)[0].asked != mark.asked


def _returned(mark: Mark, lesions: Sequence[Entry], *, by_name: bool) -> Entry | None:
    """Return the stored lesion of which a mark is the calipers. OHIF keeps their label, but not their UID."""
    if not mark.drawn or mark.maker != "calipers" or any(entry.id == mark.tracking_uid for entry in lesions):
        return None
    named = [e for e in lesions if by_name and name_key(e.finding.tracking_id) == name_key(mark.label)]
    points = ((entry, entry.reading.finding.point_lps) for entry in named)
    at = np.asarray(mark.point_lps)
    near = [e for e, point in points if point and np.linalg.norm(at - point) < MAX_MOVE_MM]
    here = Observation("annotation", mark.drawn, frame=mark.volume.series.frame_of_reference_uid)  # type: ignore[union-attr]
    placed = [entry for entry in lesions if any(same_place(reading, here) for reading in _readings(entry))]
    return next(iter([entry for entry in near if entry in placed] or placed or near), None)


def _is_unmoved(drawn: Finding, entry: Entry, mark: Mark) -> bool:
    def ends(finding: Finding) -> np.ndarray:
        axes = (axis for axis in (finding.long_axis, finding.short_axis) if axis)
        return np.array([end for axis in axes for end in axis.endpoints_lps or ()]).reshape(-1, 3)

    others = (ends(r.finding) for r in _readings(entry) if r.asked != mark.asked)
    gaps = (np.linalg.norm(ends(drawn)[:, None] - other, axis=-1) for other in others if len(other))
    return any(gap.min(axis=1).max() < UNMOVED_MM for gap in gaps)
