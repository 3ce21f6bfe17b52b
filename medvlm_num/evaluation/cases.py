"""Measure what each record labels, as a user would ask for it, and again on a blank scan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dicom_tools import InputError, Measurement, Volume
from dicom_tools.annotations import Region
from dicom_tools.mask_geometry import MaskGeometry, measure_mask
from medvlm_num.evaluation.conversations import answer_to_score
from medvlm_num.evaluation.statistics import box_iou, dice
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.questions import Intent
from medvlm_num.records import Record
from medvlm_num.tasks.lesions import search as outlining
from medvlm_num.tasks.lesions.judging import judge, trace_points
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.measuring import Measurer
from medvlm_num.tasks.measuring.calipers import Calipers
from medvlm_num.tasks.measuring.looks import whole_view
from medvlm_num.tasks.measuring.search import glance, run_together
from medvlm_num.tasks.measuring.view_answers import look
from medvlm_num.tasks.organs import quantities_of, reference_anatomy, survey_of
from medvlm_num.tasks.organs.structures import RATIO, UNITS
from medvlm_num.text import find_measurements

BLANK_HU = 40
MAX_SLICES = 5
ABSENT = "absent"
_ON_A_SLICE = ("width", "depth", "area")


@dataclass(frozen=True)
class Case:
    """One quantity of one labelled thing.

    Attributes:
        quantity: A measurement's name, or "absent" on a slice without the structure, where declining is right.
        value, low, high: None if the status is "declined".
        blank: What the model says when it is forced to measure the same scan with nothing in it.
        size_mm: The true long axis, where there is one.
        slice_mm: The distance between slices, or None for a single slice.
        k: The slice asked about, for a structure or a vessel.
        offset: Where the thing lies in the image, which spans -1 to 1.
        attention, strides: Of the first look at a point: its `Reading.attention`, and each slice's MODIX stride.
        box_iou, dice, reader_mm: On a long axis: its box and its outline against the mask, and each reader's length.
    """

    case: str
    patient: str = field(repr=False)
    kind: str
    name: str
    quantity: str = ""
    unit: str = ""
    status: str = ""
    reason: str = ""
    truth: float | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    blank: float | None = None
    size_mm: float | None = None
    slice_mm: float | None = None
    k: int | None = None
    offset: tuple[float, ...] = ()
    attention: float | None = None
    strides: tuple[float, ...] = ()
    box_iou: float | None = None
    reader_mm: tuple[float, ...] = ()
    dice: float | None = None


def evaluate_records(measurer: Measurer, records: Iterable[Record], *, max_slices: int = MAX_SLICES) -> list[Case]:
    """Measure every record, and return a case for each quantity with its truth.

    Args:
        max_slices: The most slices, evenly spaced, on which a structure or a vessel is measured.
    """
    return [case for record in records for case in evaluate_record(measurer, record, max_slices=max_slices)]


def evaluate_record(measurer: Measurer, record: Record, *, max_slices: int = MAX_SLICES) -> list[Case]:
    """Return a record's cases. A "scan" has none, nor has a conversation whose answer holds no measurement.

    Args:
        max_slices: The most slices, evenly spaced, on which a structure or a vessel is measured.
    """
    if max_slices < 1:
        raise InputError("max_slices must be at least 1")
    if record.kind == "scan":
        return []
    try:
        scan = record.read_scan()
        slice_mm = round(float(scan.spacing_mm[2]), 2) if scan.shape[2] > 1 else None
        base = Case(record.case, record.patient, record.kind, record.name, slice_mm=slice_mm)
        if record.kind == "conversation":
            return list(_conversation(measurer, record, scan, base))
        mask = record.read_mask(scan) if record.mask or record.kind != "lesion" else None
        if mask is None or record.kind == "lesion":
            return list(_at_point(measurer, record, scan, mask, base))
        known = set(range(scan.shape[2]) if record.slices is None else record.slices)
        filled = known & set(np.flatnonzero(mask.hu.any((0, 1))).tolist())
        cases: list[Case] = []
        if record.kind == "structure" and len(known) == scan.shape[2] > 1 and _has_outlines(measurer):
            cases += _whole_structure(measurer, scan, mask, base)
        if record.kind == "structure" and not {*_ON_A_SLICE} <= {*quantities_of(record.name)}:
            return cases
        for k in _evenly(sorted(filled), max_slices):
            if record.kind == "vessel":
                cases += _at_point(measurer, record, scan, _one_slice(mask, k), replace(base, k=k))
            else:
                cases += _structure(measurer, scan, _one_slice(mask, k), replace(base, k=k), k)
        for k in _evenly(sorted(known - filled), max_slices // 2) if record.kind == "structure" else []:
            answer = measurer.answer(scan, Intent((record.name,), _ON_A_SLICE), k)
            cases.append(replace(base, quantity=ABSENT, status=answer.status, reason=answer.reason, k=k))
        return cases
    except InputError as error:
        raise InputError(f"case {record.case}: {error}") from None


def _at_point(measurer: Measurer, record: Record, scan: Volume, mask: Volume | None, base: Case) -> Iterator[Case]:
    drawn = measure_mask(mask.hu, mask.affine) if mask else None
    if record.point_lps and record.kind == "lesion":
        point_lps = np.array(record.point_lps)
    elif mask:
        point_lps = Region(mask, mask.hu, (0, 0, 0), clipped=False, number=1).point_lps
    else:
        raise InputError("it has neither a point nor a mask")
    truths = {
        "long axis": record.long_mm or (drawn.long_mm if drawn else None),
        "short axis": record.short_mm or (drawn.short_mm if drawn else None),
        "area": drawn.area_mm2 if drawn else None,
        "volume": mask.hu.sum() * scan.spacing_mm.prod()
        if mask and mask.shape[2] > 1 and _has_outlines(measurer)
        else None,
    }
    finding, (forced,) = measurer.measure(scan, lps=point_lps), measurer.screen(_blank(scan), [point_lps])
    base = replace(base, status=finding.status, reason=finding.reason, size_mm=truths["long axis"])
    base = replace(base, offset=_offset(scan, point_lps))
    if measurer.model.settings.measures_points and isinstance(backbone := measurer.model.backbone, OutlineBackbone):
        (judged,) = judge(measurer.model, trace_points(backbone, scan, [Marks(point_lps)], outlining.glance))
        base = replace(base, strides=tuple(np.ravel(judged.reply.strides["slices"]).round(3).tolist()))
    elif measurer.model.settings.measures_points:
        (first,) = run_together(measurer.model, [glance(scan, point_lps, measurer.model.settings.views)])
        strides = np.ravel(first.reading.strides["slices"]).round(3).tolist()
        base = replace(base, attention=first.reading.attention, strides=tuple(strides))
    for case in _compared(base, truths, finding.measurements, forced.measurements):
        if case.quantity == "long axis":
            case = replace(case, reader_mm=tuple(record.reader_long_mm or ()))
            if drawn and finding.box:
                found, true = [*finding.box.min_lps, *finding.box.max_lps], [*drawn.min_lps, *drawn.max_lps]
                case = replace(case, box_iou=float(box_iou(found, true)))
            if mask and finding.outline and record.kind == "lesion":
                case = replace(case, dice=dice(finding.mask(scan), mask.hu > 0))
        yield case


def _has_outlines(measurer: Measurer) -> bool:
    return isinstance(measurer.model.backbone, OutlineBackbone)


def _whole_structure(measurer: Measurer, scan: Volume, mask: Volume, base: Case) -> Iterator[Case]:
    """Compare what a survey gives, apart from the sizes that are compared slice by slice."""
    names = tuple(name for name in survey_of(base.name) if name not in (*_ON_A_SLICE, RATIO))
    reference = reference_anatomy(scan, {base.name: mask.hu})
    truths = {name: draft.value for name in names if not (draft := reference.draft(base.name, name)).declined}
    if truths:
        answer = measurer.answer(scan, Intent((base.name,), tuple(truths)))
        yield from _compared(replace(base, status=answer.status, reason=answer.reason), truths, answer.measurements, ())


def _structure(measurer: Measurer, scan: Volume, mask: Volume, base: Case, k: int) -> Iterator[Case]:
    drawn = measure_mask(mask.hu, mask.affine)
    truths = dict(zip(("width", "depth", "area"), (*_sides_mm(drawn, mask), drawn.area_mm2), strict=True))
    intent = Intent((base.name,), _ON_A_SLICE)
    answer, forced = measurer.answer(scan, intent, k), []
    if _has_outlines(measurer):  # Where it outlines nothing, every size is zero.
        found = measurer.answer(_blank(scan), intent, k).measurements
        forced = [*found, *(Measurement(name, 0, 0, 0, "") for name in truths)]
    elif base.name in measurer.model.settings.structures:
        (seen,) = look(measurer.model, [(whole_view(_blank(scan), k, measurer.model.settings.views), base.name, 1)])
        forced = [Calipers(seen, {}).measurement(name) for name in truths if seen.numbers]
    offset = _offset(scan, (drawn.min_lps + drawn.max_lps) / 2)
    base = replace(base, status=answer.status, reason=answer.reason, size_mm=drawn.long_mm, offset=offset)
    return _compared(base, truths, answer.measurements, forced)


def _conversation(measurer: Measurer, record: Record, scan: Volume, base: Case) -> Iterator[Case]:
    """Pair the numbers in order. An answer with other numbers than the record's counts as declined."""
    stated = [(value, mention.unit) for mention in find_measurements(record.answer) for value in mention.values]
    if not stated:
        return
    answer, forced = (answer_to_score(measurer, volume, record.question) for volume in (scan, _blank(scan)))
    units = [unit for _, unit in stated]
    said, guessed = (a.measurements if [m.unit for m in a.measurements] == units else () for a in (answer, forced))
    base = replace(base, status=answer.status, reason=answer.reason)
    if not said and answer.status != "declined":
        base = replace(base, status="declined", reason="the answer does not hold the same numbers as the record's")
    for n, (truth, unit) in enumerate(stated):
        name = f"stated {unit}"
        pair = ([replace(m, name=name) for m in given[n : n + 1]] for given in (said, guessed))
        yield from _compared(replace(base, unit=unit), {name: truth}, *pair)


def _compared(
    base: Case, truths: Mapping[str, float | None], found: Sequence[Measurement], forced: Sequence[Measurement]
) -> Iterator[Case]:
    for name, truth in truths.items():
        if truth is not None:
            numbers = next(({"value": m.value, "low": m.low, "high": m.high} for m in found if m.name == name), {})
            blank = next((m.value for m in forced if m.name == name), None)
            unit = base.unit or UNITS.get(name, "mm")
            case = replace(base, quantity=name, unit=unit, truth=float(truth), blank=blank)
            yield replace(case, **numbers) if numbers else replace(case, status="declined")  # type: ignore[arg-type]


def _sides_mm(drawn: MaskGeometry, mask: Volume) -> list[float]:
    """Return a one-slice mask's width and depth. A tilted slice's thickness is no part of them."""
    return (drawn.max_lps - drawn.min_lps - np.abs(mask.affine[:3, 2]))[:2].tolist()


def _blank(scan: Volume) -> Volume:
    """Keep the scan's shape and edges, and fill it with one tissue."""
    pixels = np.broadcast_to(np.int16(BLANK_HU), scan.shape)
    return Volume(pixels, scan.affine, series=scan.series, sources=scan.sources, source_ks=scan.source_ks)


def _one_slice(mask: Volume, k: int) -> Volume:
    return Volume(mask.slices([k]), mask.affine_from((0, 0, k)))


def _evenly(ks: list[int], most: int) -> list[int]:
    count = min(most, len(ks))
    return [ks[int((n + 0.5) * len(ks) / count)] for n in range(count)]


def _offset(scan: Volume, point_lps: np.ndarray) -> tuple[float, ...]:
    return tuple(((scan.to_voxel(point_lps)[:2] + 0.5) / scan.shape[:2] * 2 - 1).round(3).tolist())
