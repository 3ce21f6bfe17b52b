"""Whether a result is measured, needs review or is declined, and why. Declining beats guessing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dicom_tools import Measurement, Objection, Volume
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring.calipers import Calipers
from medvlm_num.tasks.measuring.scan_edge import edge_contact_mm
from medvlm_num.tasks.measuring.search import SearchEnd
from medvlm_num.views import UNITS, View

SIZES_MM, MAX_SLICE_MM = (3.0, 200.0), 8.0  # What the training examples span.
CUT_SHARE = 0.2  # Set by hand: an outline that runs along the scan's edge for this share of its width is cut by it.
# A backbone that draws no outline has no fitted risk. These were set by hand for it, with the models of release 0.1.
DECLINE_BELOW, REVIEW_BELOW = 0.5, 0.85  # The model's confidence that there is something to measure.
_DIFFERS_MM = 2.5  # The least by which an answer must differ from its attention map for that to count.
_WIDE_MM, _WIDE_SHARE = 6.0, 0.6  # An interval is wide if it is over both.
_BESIDE_MM, _BESIDE_SHARE = 1.5, 0.05  # Together, how far outside its box the point may lie.


def objections_to_any(
    outcome: SearchEnd, calipers: Calipers, measurements: Sequence[Measurement], settings: Settings, *, tolerance: float
) -> Iterator[Objection]:
    """Yield what speaks against measurements of any kind of object."""
    reading, codec = outcome.reading, settings.codec
    sizes = np.array([reading.numbers[name][0] for name in ("long", "short", "root_area")])
    if reading.overflows or sizes.min() <= max(codec.low + codec.step, 0) or sizes.max() >= codec.high - codec.step:
        yield Objection("declined", "out of range", "its size is at the end of the model's range: measure it by hand")
    names = {measurement.name for measurement in measurements}
    sides = names != {"depth"}, names != {"width"}
    yield from objections_to_edge(reading.view, calipers.key, calipers.shape, sides=sides)
    if reading.confidence < REVIEW_BELOW:
        yield Objection("review", "unsure", "the model is unsure that this is there: check the calipers")
    if not outcome.settled:
        yield Objection("review", "unsettled", "closer looks did not agree on its extent: check the calipers")
    lengths_mm = {m.name: m.value if m.unit == "mm" else m.value**0.5 for m in measurements}
    if reading.focus is not None and any(
        abs(calipers.outline_mm(name) - mm) > max(_DIFFERS_MM, tolerance * mm) for name, mm in lengths_mm.items()
    ):
        yield Objection(
            "review",
            "outline differs",
            "the answer and the outline that the model attended to disagree: check the calipers",
        )
    if any(m.unit == "mm" and m.high - m.low > max(_WIDE_MM, _WIDE_SHARE * m.value) for m in measurements):
        yield Objection("review", "wide interval", "its border is unclear, so the interval is wide: check the calipers")
    if not np.ptp(reading.numbers["long"]) and not settings.calibration:
        yield Objection(
            "review", "uncalibrated", "this model's intervals are not calibrated: train it with a calibration split"
        )


def objections_to_lesion(outcome: SearchEnd, point_lps: np.ndarray) -> Iterator[Objection]:
    """Yield what speaks against measurements of the lesion at a point."""
    reading, view = outcome.reading, outcome.reading.view
    extent = reading.extent
    xy, k = view.xy_of(point_lps), view.volume.to_voxel(point_lps)[2]
    beside_mm = np.max([reading.box[0] - xy, xy - reading.box[1]]) * view.field_mm / UNITS
    if (
        beside_mm > _BESIDE_MM + _BESIDE_SHARE * extent.width_mm
        or max(extent.k_low - k, k - extent.k_high) > abs(view.step) + 0.5
    ):
        yield Objection(
            "review", "beside point", "what was measured lies beside the point: check that it is the lesion meant"
        )
    yield from objections_to_scan(view.volume, extent.key, reading.mm("long")[0], has_ends=not reading.is_vessel)


def objections_to_edge(
    view: View, k: int, shape: Sequence[np.ndarray], *, sides: tuple[bool, bool] = (True, True)
) -> Iterator[Objection]:
    """Yield an objection if an outline meets the scan's edge. `sides` counts left and right, and front and back."""
    contact_mm = (edge_contact_mm(view, k, shape) * sides).max()
    width_mm = np.ptp(np.concatenate(shape), axis=0).max() * view.field_mm / UNITS
    if contact_mm > CUT_SHARE * width_mm:
        yield Objection("declined", "cut", "it is cut by the edge of the scan: use a series with a wider field of view")
    elif contact_mm > CUT_SHARE / 2 * width_mm:
        yield Objection("review", "touches edge", "it touches the edge of the scan: check that all of it is there")


def objections_to_scan(volume: Volume, key: int, long_mm: float, *, has_ends: bool) -> Iterator[Objection]:
    """Yield what no model can make up for: a size out of range, thick slices, or a scan that ends too soon."""
    if not SIZES_MM[0] <= long_mm <= SIZES_MM[1]:
        text = f"its size is outside the {SIZES_MM[0]:g} to {SIZES_MM[1]:g} mm that the model was trained for"
        yield Objection("review", "out of range", text)
    if volume.shape[2] > 1 and volume.spacing_mm[2] > MAX_SLICE_MM + 0.01:
        yield Objection(
            "review", "thick slices", f"the slices are over {MAX_SLICE_MM:g} mm apart: use a thinner series"
        )
    if volume.shape[2] > 1 and has_ends and key in (0, volume.shape[2] - 1):
        yield Objection("review", "end slice", "it is widest on the scan's end slice, and may be wider beyond")
