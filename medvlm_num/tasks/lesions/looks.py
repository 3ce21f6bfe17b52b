"""What the lesion encoder is shown. Training and measuring both make their looks here."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

import cv2
import numpy as np

from dicom_tools import Volume
from medvlm_num.model.backbones.lesion_encoder import MARKS, WINDOWS, Look
from medvlm_num.views import UNITS, View

SIZE = 64
START_FIELDS_MM = (80.0, 32.0, 190.0)  # Of the looks that know nothing of the size. The first suits most lesions.
FIELDS_MM = (18.0, 400.0)
MARGIN = 1.8  # A fitted view's width over the lesion's.
STEPS_PER_FIELD = 18  # The slices shown lie about this fraction of the view's width apart.
_WIDE_WINDOW = ((-1000, -500, -150, 0, 255, 1000), (-2.0, -1.1, -0.5, 0, 0.6, 1.6))
_WIDE_TABLE = np.interp(np.arange(-1000, 1001), *_WIDE_WINDOW).astype(np.float32)


@dataclass(frozen=True)
class Marks:
    """What the user said of a lesion, in LPS: a point in it, further points in it and not in it, and a rough box."""

    point: np.ndarray
    include: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    exclude: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    box: np.ndarray | None = None


def fitted_field_mm(width_mm: float) -> float:
    """Return the width of the view that suits a lesion."""
    return float(np.clip(MARGIN * width_mm, *FIELDS_MM))


def stride_for(volume: Volume, field_mm: float) -> int:
    """Return how many stored slices lie from one slice shown to the next."""
    return max(1, round(field_mm / STEPS_PER_FIELD / volume.spacing_mm[2]))


def windows(hu: np.ndarray, level_hu: float, out: np.ndarray | None = None) -> np.ndarray:
    """Turn HU [..., y, x] into [..., WINDOWS, y, x]: all densities, soft tissue, and those near `level_hu`.

    Only the first sees below 0 HU in soft tissue, so that a scan whose values were clipped looks much the same.
    """
    out = np.empty((*hu.shape[:-2], WINDOWS, *hu.shape[-2:]), np.float32) if out is None else out
    out[..., 0, :, :] = _WIDE_TABLE[(hu + 1000.5).clip(0, 2000).astype(np.int16)]
    out[..., 1, :, :] = hu.clip(0, 255) / 80 - 1
    out[..., 2, :, :] = 1.6 * np.tanh(
        (np.maximum(hu, min(0, 2 * level_hu)) - level_hu) / (50 + 0.3 * max(-level_hu, 0))
    )
    return out


@lru_cache(maxsize=4)
def _centres(size: int) -> np.ndarray:
    return (np.arange(size, dtype=np.float32) + 0.5) * np.float32(UNITS / size)


def squared_distances(view: View, point_lps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's squared distance from a point in its plane [y, x], and each slice's height, in view units."""
    x, y = view.xy_of(point_lps).astype(np.float32)
    heights = (np.array(view.ks) - view.volume.to_voxel(point_lps)[2]) * view.volume.spacing_mm[2]
    along = _centres(view.size)
    return (along - x) ** 2 + (along[:, None] - y) ** 2, (heights * UNITS / view.field_mm).astype(np.float32)


def _draw_marks(out: np.ndarray, view: View, marks: Marks) -> None:
    """Fill [slices, MARKS, y, x]: the point, the distance from it, points to include and to exclude, and the box."""
    across, heights = squared_distances(view, marks.point)
    out[:, 0] = 1 / (1 + across / 25) ** 2 / (1 + np.abs(heights) / 6)[:, None, None]
    out[:, 1] = np.sqrt(across + heights[:, None, None] ** 2) / 50 - 1
    for channel, points in ((2, marks.include), (3, marks.exclude)):
        for point in points:
            across, heights = squared_distances(view, point)
            np.maximum(out[:, channel], 2 / (1 + (across + heights[:, None, None] ** 2) / 80) ** 2, out=out[:, channel])
    if marks.box is not None:
        low, high = marks.box.min(0), marks.box.max(0)
        corners = [(x, y, low[2]) for x, y in (low[:2], (high[0], low[1]), high[:2], (low[0], high[1]))]
        inside = np.full((view.size, view.size), -0.5, np.float32)
        cv2.fillConvexPoly(inside, np.rint(view.xy_of(corners) * view.size / UNITS - 0.5).astype(np.int32), (1,))
        out[:, 4] = inside


def look_at(view: View, hu: np.ndarray, marks: Marks, *, zoom: float = 1.0) -> Look:
    """Make the encoder's input from a view and its HU. `zoom` says that the patient is that much larger."""
    across, heights = squared_distances(view, marks.point)
    clicked, weight = int(np.abs(heights).argmin()), 1 / (1 + across / 12) ** 3
    images = np.zeros((len(hu), WINDOWS + MARKS, view.size, view.size), np.float32)
    windows(hu, float((weight * hu[clicked]).sum() / weight.sum()), images[:, :WINDOWS])
    _draw_marks(images[:, WINDOWS:], view, marks)
    return Look(images, clicked, zoom * view.field_mm / view.size, zoom * view.step_mm)
