"""Which view to take: first round the point or the whole slice, then fitted to what was seen.

Training draws its views from these same functions, with jitter.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dicom_tools import Volume
from medvlm_num.settings import ViewSettings
from medvlm_num.views import View, headward

WIDER = 3.0  # How much each look widens when the last one held nothing, or not all of the lesion.
MAX_FIELD_MM = 520.0
FIRST_SLICES = 5


@dataclass(frozen=True)
class Extent:
    """Roughly where an object is: its centre, its greatest width, and its lowest, highest and widest slice."""

    centre_lps: np.ndarray
    width_mm: float
    k_low: int
    k_high: int
    key: int


def point_view(volume: Volume, point_lps: np.ndarray, settings: ViewSettings, *, field_mm: float) -> View:
    """Look round a point, knowing nothing of the size of what is there."""
    stride = max(1, round(min(field_mm / 24 / volume.spacing_mm[2], volume.shape[2] / 4)))
    slices = min(FIRST_SLICES, settings.max_slices)
    return View.around(volume, point_lps, field_mm=field_mm, size=settings.lesion_px, slices=slices, stride=stride)


def lesion_view(volume: Volume, extent: Extent, settings: ViewSettings) -> View:
    """Fit a view to a lesion: twice its width, through its key slice, and a slice beyond each end."""
    field_mm = float(np.clip(2 * extent.width_mm, settings.min_field_mm, MAX_FIELD_MM))
    stride = math.ceil((extent.k_high - extent.k_low + 1) / max(settings.max_slices - 2, 1))
    below, above = (extent.key - extent.k_low) // stride + 1, (extent.k_high - extent.key) // stride + 1
    ks = [k for n in range(-below, above + 1) if 0 <= (k := extent.key + n * stride) < volume.shape[2]]
    ks = sorted(sorted(ks, key=lambda k: abs(k - extent.key))[: settings.max_slices])
    view = View.around(volume, extent.centre_lps, field_mm=field_mm, size=settings.lesion_px, stride=stride)
    return replace(view, ks=tuple(ks[:: headward(volume)]))


def whole_view(volume: Volume, k: int | None, settings: ViewSettings) -> View:
    """Show all of slice `k`, or without it of evenly spaced slices through the scan."""
    middle = (np.array(volume.shape) - 1) / 2
    slices = settings.max_slices if k is None else 1
    return View.around(
        volume,
        volume.to_lps(middle if k is None else [*middle[:2], k]),
        field_mm=1.1 * volume.field_mm,
        size=settings.structure_px,
        slices=slices,
        stride=max(1, volume.shape[2] // slices) if k is None else 1,
    )


def structure_view(volume: Volume, extent: Extent, settings: ViewSettings) -> View:
    """Fit a view to a structure on its slice, with enough round it to tell what it is."""
    view = View.around(volume, extent.centre_lps, field_mm=1.1 * extent.width_mm + 80, size=settings.structure_px)
    return replace(view, ks=(extent.key,))
