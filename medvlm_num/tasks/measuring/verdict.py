"""Whether a result is measured, needs review or is declined, and why. Declining beats guessing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dicom_tools import Measurement, Objection
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring.calipers import Calipers
from medvlm_num.tasks.measuring.scan_edge import edge_contact_mm
from medvlm_num.tasks.measuring.search import SPECK_MM, SURE, Outcome, in_tissue

DECLINE_BELOW, REVIEW_BELOW = 0.5, 0.85  # The model's confidence that there is something to measure.
NOISE_BELOW = 0.99  # The same for a speck in soft tissue.
SIZES_MM = (3.0, 200.0)
ORGAN_MM = 100.0
MAX_SLICE_MM = 8.0
CUT_SHARE = 0.2  # An outline that runs along the scan's edge for this share of its width is cut by it.


def objections_to_any(
    outcome: Outcome, calipers: Calipers, measurements: Sequence[Measurement], settings: Settings, *, tolerance: float
) -> Iterator[Objection]:
    """Yield what speaks against measurements of any kind of object."""
    reading, codec = outcome.reading, settings.codec
    sizes = np.array([reading.numbers[name][0] for name in ("long", "short", "root_area")])
    if reading.overflows or sizes.min() <= max(codec.low + codec.step, 0) or sizes.max() >= codec.high - codec.step:
        yield Objection("declined", "out of range", "its size is at the end of the model's range: measure it by hand")
    names = {measurement.name for measurement in measurements}
    contact_mm = edge_contact_mm(reading.view, calipers.key, calipers.shape) * [names != {"depth"}, names != {"width"}]
    if contact_mm.max() > CUT_SHARE * reading.extent.width_mm:
        yield Objection("declined", "cut", "it is cut by the edge of the scan: use a series with a wider field of view")
    elif contact_mm.max() > CUT_SHARE / 2 * reading.extent.width_mm:
        yield Objection("review", "touches edge", "it touches the edge of the scan: check that all of it is there")
    if reading.confidence < REVIEW_BELOW:
        yield Objection("review", "unsure", "the model is unsure that this is there: check the calipers")
    if not outcome.settled:
        yield Objection("review", "unsettled", "closer looks did not agree on its extent: check the calipers")
    lengths_mm = {m.name: m.value if m.unit == "mm" else m.value**0.5 for m in measurements}
    if reading.focus is not None and any(
        abs(calipers.outline_mm(name) - mm) > max(2.5, tolerance * mm) for name, mm in lengths_mm.items()
    ):
        yield Objection(
            "review",
            "outline differs",
            "the answer and the outline that the model attended to disagree: check the calipers",
        )
    if any(m.unit == "mm" and m.high - m.low > max(6.0, 0.6 * m.value) for m in measurements):
        yield Objection("review", "wide interval", "its border is unclear, so the interval is wide: check the calipers")
    if not np.ptp(reading.numbers["long"]) and not settings.calibration:
        yield Objection(
            "review", "uncalibrated", "this model's intervals are not calibrated: train it with a calibration split"
        )


def objections_to_lesion(outcome: Outcome, point_lps: np.ndarray) -> Iterator[Objection]:
    """Yield what speaks against measurements of the lesion at a point."""
    reading, view = outcome.reading, outcome.reading.view
    extent, depth = reading.extent, view.volume.shape[2]
    xy, k = view.xy_of(point_lps), view.volume.to_voxel(point_lps)[2]
    beside_mm = np.max([reading.box[0] - xy, xy - reading.box[1]]) * view.field_mm / 100
    if beside_mm > 1.5 + 0.05 * extent.width_mm or max(extent.k_low - k, k - extent.k_high) > abs(view.step) + 0.5:
        yield Objection(
            "review", "beside point", "what was measured lies beside the point: check that it is the lesion meant"
        )
    if (other_mm := outcome.other_mm) > reading.mm("long")[0]:
        yield Objection(
            "review", "core", f"it may be only the core of something {other_mm:.0f} mm wide: check the calipers"
        )
    elif other_mm:
        yield Objection(
            "review", "core", f"it has a core {other_mm:.0f} mm wide: check that the layer round that belongs to it"
        )
    if extent.width_mm <= SPECK_MM and reading.confidence < NOISE_BELOW and in_tissue(view.volume, point_lps):
        yield Objection(
            "review" if reading.confidence > SURE else "declined",
            "noise",
            "so small and faint a spot may be the scan's noise",
        )
    if not SIZES_MM[0] <= reading.mm("long")[0] <= SIZES_MM[1]:
        yield Objection(
            "review",
            "out of range",
            f"its size is outside the {SIZES_MM[0]:g} to {SIZES_MM[1]:g} mm that the model was trained for",
        )
    if depth > 1 and view.volume.spacing_mm[2] > MAX_SLICE_MM + 0.01:
        yield Objection(
            "review", "thick slices", f"the slices are over {MAX_SLICE_MM:g} mm apart: use a thinner series"
        )
    if reading.mm("long")[0] > ORGAN_MM:
        yield Objection("review", "large", "at this size an organ can pass for a mass: check what was measured")
    if depth > 1 and not reading.is_vessel and min(extent.key, depth - 1 - extent.key) < abs(view.step):
        # A slab little deeper than the lesion was cut out on purpose; a whole scan has simply stopped too soon.
        if depth > max(2 * (extent.k_high - extent.k_low + 1), 5):
            yield Objection(
                "declined", "cut", "what lies here is cut by the end of the scan: if a lesion, use a longer series"
            )
        else:
            yield Objection("review", "end slice", "it is widest on the scan's end slice, and may be wider beyond")
