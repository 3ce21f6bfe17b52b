"""Find the lesions that a report quotes, and measure them without the quoted size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from dicom_tools import Finding, InputError, Objection, Volume
from medvlm_num.placing.agreement import NOT_PLACED, PLACING, doubted, is_same_lesion, size_mismatch, with_reported
from medvlm_num.placing.blob_shape import Shape, describe
from medvlm_num.placing.blobs import TISSUES, Blob, Tissue, find_blobs
from medvlm_num.text import Mention, find_measurements
from medvlm_num.views import View

if TYPE_CHECKING:
    from medvlm_num import Measurer

MAX_FINDINGS = 200

_TISSUES_OF: dict[str, tuple[Tissue, ...]] = {
    "lung": ("lung",),
    **dict.fromkeys(("liver", "spleen", "brain"), ("organ",)),
    **dict.fromkeys(("kidney", "pancreas", "adrenal", "aorta", "peritoneum", "retroperitoneum"), ("fat", "organ")),
    **dict.fromkeys(("axilla", "breast", "thyroid", "ovary", "soft tissue"), ("fat", "organ")),
}
# Their left and right parts do not keep to the body's.
_UNSIDED = frozenset({"liver", "heart", "pancreas", "bowel", "stomach", "bile duct", "prostate", "uterus", "bladder"})
_MIDLINE_MM = 20
_SCALES = (0.4, 0.55, 0.8, 1.15, 1.7)  # Of the quoted size, which may be wrong.
_DESCRIBED, _SCREENED = 160, 10
_WRONG_SIDE = -2.5  # In log odds.
_CLEAR_SHARE = 0.85  # Of all the odds, those of "none of these" included.
_FAR_OFF = 1.5  # Size tolerances. Only a clear winner may contradict the report by more.
_PLAIN_LESION = 10  # Odds at which an object is a lesion in its own right.


class _Rival(NamedTuple):
    """An object that a finding may mean: its odds against "none of these", and the model's first look at it."""

    odds: float
    seen: Finding
    tissue: Tissue


def measure_report(volumes: Sequence[Volume], text: str, measurer: Measurer) -> list[tuple[Volume, Finding]]:
    """Return a finding for each current size in a report, with the volume that it is on.

    A finding that cannot be placed is "declined", and says why. One that differs from the report needs "review".

    Args:
        volumes: The study's CT series, the default one first.
    """
    mentions = _sizes_to_check(text)
    named = {mention.series for mention in mentions} - {None}
    results: list[tuple[Volume, Finding]] = []
    for mention in mentions:
        series = next(iter(named)) if mention.series is None and len(named) == 1 else mention.series
        volume, finding = _place(volumes, series, mention, measurer)
        twins = [n for n, (on, other) in enumerate(results) if on is volume and is_same_lesion(finding, other)]
        results.append((volume, finding))
        if twins:  # Of two findings that land on one lesion, the one that fits it worse is something else.
            worse = max(twins[0], len(results) - 1, key=lambda n: size_mismatch(mentions[n], results[n][1]))
            if size_mismatch(mentions[worse], results[worse][1]) > 1:
                results[worse] = volume, _unplaced(mentions[worse], "the lesion there fits another finding better")
    return results


def _sizes_to_check(text: str) -> list[Mention]:
    """Return the current sizes, less those that only repeat another, as an impression does."""
    sizes = [m for m in find_measurements(text) if m.kind in ("size", "range") and not m.prior and max(m.values) > 0]
    if len(sizes) > MAX_FINDINGS:
        raise InputError(f"the report quotes more than {MAX_FINDINGS} sizes: give one study's report")

    def repeats(mention: Mention, other: Mention) -> bool:
        fields = ("site", "side", "series", "image")
        fits = all(getattr(mention, name) in ("", None, getattr(other, name)) for name in fields)
        return fits and max(mention.values) == max(other.values)

    kept: list[Mention] = []
    for mention in sorted(sizes, key=lambda mention: mention.image is None):
        if not (mention.negated and mention.image is None) and not any(repeats(mention, other) for other in kept):
            kept.append(mention)
    return sorted(kept, key=lambda mention: mention.span)


def _label(mention: Mention) -> str:
    return f"{mention.side if mention.side != 'both' else ''} {mention.site or 'finding'}".strip()


def _unplaced(mention: Mention, why: str) -> Finding:
    reason = f"{NOT_PLACED}: {why}; give a point in the lesion to measure it"
    finding = Finding("declined", label=_label(mention)).objected(Objection("declined", NOT_PLACED, reason))
    return with_reported(finding, mention)


def _place(
    volumes: Sequence[Volume], series: int | None, mention: Mention, measurer: Measurer
) -> tuple[Volume, Finding]:
    if mention.image is None and volumes[0].shape[2] > 1:
        return volumes[0], _unplaced(mention, "the report names no image for it")
    fitting = [v for v in volumes if series is None or v.series is None or v.series.number in (series, None)]
    if not fitting:
        return volumes[0], _unplaced(mention, f"the study has no usable CT series {series}")
    fitting = [v for v in fitting if any(source.number == mention.image for source in v.sources)] or fitting[:1]
    volume = fitting[0]
    try:
        k = 0 if mention.image is None else volume.slice_of_image(mention.image)
    except InputError as error:
        return volume, _unplaced(mention, str(error))
    if volume.axial() is not volume:
        return volume, _unplaced(mention, "the image that it names is not axial")

    middle_lps = volume.to_lps([(volume.shape[0] - 1) / 2, (volume.shape[1] - 1) / 2, k])
    field_mm = float(max(volume.shape[:2] * volume.spacing_mm[:2]))
    midline = None if mention.site in _UNSIDED else _midline_x(volume, middle_lps, field_mm)
    diameters = np.unique(np.clip(max(mention.values) * np.array(_SCALES), 3, 200))
    blobs = find_blobs(volume, middle_lps, field_mm, diameters, tissues=_TISSUES_OF.get(mention.site, TISSUES))
    ranked = _rank(volume, blobs, mention, midline, measurer)
    best, second, *rest = *(rival.odds for rival in ranked), 0, 0
    others = second + sum(rest)
    if best <= max(1, 2 * others) or (second > _PLAIN_LESION and best < 20 * second):
        several = second > 1
        why = "several things on that image fit it" if several else "nothing on that image clearly fits it"
        return volume, _unplaced(mention, why)
    winner = measurer.measure(volume, lps=ranked[0].seen.point_lps, label=_label(mention))
    if winner.status == "declined":
        return volume, _unplaced(mention, f"the best fit on that image cannot be measured ({winner.reason})")
    finding = with_reported(winner, mention, side=_side(winner.point_lps, midline))
    if best < _CLEAR_SHARE * (1 + best + others) or second > _PLAIN_LESION:
        if size_mismatch(mention, winner) > _FAR_OFF:
            return volume, _unplaced(mention, "nothing on that image clearly fits it")
        finding = doubted(
            finding, PLACING, "it is the best fit on that image, but not by far: check that it is the one meant"
        )
    elif ranked[0].tissue != "lung" and mention.site not in ("liver", "spleen", "aorta"):
        finding = doubted(
            finding, PLACING, "here bowel, vessels and muscle can look alike: check that it is the one meant"
        )
    if len(fitting) > 1:
        finding = doubted(finding, PLACING, "several volumes have that image number: check that this is the one meant")
    return volume, finding


def _rank(
    volume: Volume, blobs: Sequence[Blob], mention: Mention, midline: float | None, measurer: Measurer
) -> list[_Rival]:
    """Return the likeliest objects, the best first."""
    is_vessel = mention.site in ("aorta", "vessel")
    quoted_mm = float(np.mean(sorted(mention.values)[-2:]))

    def on_wrong_side(point_lps: Sequence[float] | np.ndarray | None) -> bool:
        return {_side(point_lps, midline), mention.side} == {"left", "right"}

    def odds(shape: Shape, seen: Finding | None = None) -> float:
        confidence = 0.5 if seen is None else (seen.confidence or 0) * ((seen.kind == "vessel") == is_vessel)
        side = _WRONG_SIDE * on_wrong_side(shape.centre_lps)
        return math.exp(shape.log_odds(quoted_mm, confidence, may_be_tube=is_vessel) + side)

    shortlist: list[Shape] = []
    for shape in sorted(describe(volume, blobs[:_DESCRIBED]), key=odds, reverse=True):
        apart = all(np.linalg.norm(shape.centre_lps - other.centre_lps) > other.width_mm / 2 for other in shortlist)
        if len(shortlist) < _SCREENED and apart and volume.contains(shape.centre_lps):
            shortlist.append(shape)
    looks = measurer.screen(volume, [shape.centre_lps for shape in shortlist]) if shortlist else []
    rivals = [_Rival(odds(shape, seen), seen, shape.blob.tissue) for shape, seen in zip(shortlist, looks, strict=True)]
    ranked: list[_Rival] = []
    for rival in sorted(rivals, key=lambda rival: -rival.odds):
        if not any(is_same_lesion(rival.seen, other.seen) for other in ranked):
            ranked.append(rival)
    # The report is taken to be wrong only where no plain lesion agrees with it.
    agreeing = [r for r in ranked if not on_wrong_side(r.seen.point_lps) and size_mismatch(mention, r.seen) <= 1]
    return agreeing if agreeing and agreeing[0].odds > _PLAIN_LESION else ranked


def _midline_x(volume: Volume, middle_lps: np.ndarray, field_mm: float) -> float | None:
    """Return the x of the body's middle, or None if the image does not show the body from side to side."""
    view = View.around(volume, middle_lps, field_mm=field_mm, size=96)
    body = ndimage.binary_opening(ndimage.binary_fill_holes(view.sample()[0] > -500))
    if body.any(axis=0).mean() * field_mm < 100 or (field_mm < 280 and body[:, [1, -2]].any()):
        return None
    return float(view.to_lps((np.argwhere(body).mean(axis=0)[::-1] + 0.5) * 100 / view.size, view.ks[0])[0])


def _side(point_lps: Sequence[float] | np.ndarray | None, midline: float | None) -> str:
    if point_lps is None or midline is None or abs(point_lps[0] - midline) < _MIDLINE_MM:
        return ""
    return "left" if point_lps[0] > midline else "right"
