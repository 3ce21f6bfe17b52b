"""A cross-check for a core taken for the whole: necrosis in a mass, a lumen in its thrombus, a nodule's solid part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from medvlm_num.views import UNITS, View

_TURNS = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_WAYS = np.column_stack([np.cos(_TURNS), np.sin(_TURNS)])
_SIZE = 80
_GROUND_GLASS_HU, _TISSUE_FROM_HU, _ENHANCED_FROM_HU = (-740, -250), -10, 100


class Layer(NamedTuple):
    """An even, round layer about an outline.

    Attributes:
        width_mm: The width of its outer border.
        point_lps: A point in it.
        may_be_organ: It is enhanced and lies in fat, as a kidney round a cyst does.
    """

    width_mm: float
    point_lps: np.ndarray
    may_be_organ: bool


def outer_layer(view: View, k: int, outline: Sequence[np.ndarray]) -> Layer | None:
    """Return the layer about an outline, in view units on slice k, if there is one."""
    rim = np.concatenate(outline)
    middle = (rim.min(0) + rim.max(0)) / 2
    x, y = (rim - middle).T * view.field_mm / UNITS
    inner_mm = np.interp(_TURNS, np.arctan2(y, x), np.hypot(x, y), period=2 * np.pi)
    radii_mm, hu, core_hu = _rays(replace(view, centre_lps=view.to_lps(middle, k), ks=(k,)), inner_mm)
    if np.isnan(hu[:, 3]).mean() > 0.2:
        return None
    layer_hu, grain_hu = np.nanmedian(hu[:, 0]), np.nanmedian(np.abs(hu[:, 3:] - hu[:, :-3]))
    ground_glass = _GROUND_GLASS_HU[0] < layer_hu < _GROUND_GLASS_HU[1]
    if not (ground_glass or layer_hu > _TISSUE_FROM_HU):  # Lung and fat are what a lesion lies in, not part of it.
        return None

    steps = (hu - layer_hu) / max(80 if ground_glass else 20, 0.08 * abs(core_hu - layer_hu), 2 * grain_hu)
    leaves = np.minimum(np.abs(steps[:, :-1]), np.abs(steps[:, 1:])) > 1
    ends, end = leaves.any(1), (np.arange(len(hu)), leaves.argmax(1))
    outer_mm = np.where(ends, radii_mm[end], np.nan)
    if ends.mean() < 0.8 or np.nanmedian(outer_mm - radii_mm[:, 0]) < 1.2:
        return None
    if ground_glass and (steps[end] < -1).mean() < 0.4:  # Hazy lung between vessels and walls is no nodule.
        return None
    narrow_mm, wide_mm = np.nanpercentile(outer_mm.reshape(2, -1).sum(0), [15, 85])
    if not 1.25 * inner_mm.reshape(2, -1).sum(0).max() < wide_mm < 1.6 * narrow_mm:
        return None

    # A thick part, but not where the layer leaks. Counting steps keeps rounding from choosing among equal rays.
    ray = np.argsort(np.where(ends, end[1], np.inf), kind="stable")[ends.sum() * 2 // 3]
    point_xy = middle + _WAYS[ray] * (inner_mm + outer_mm)[ray] / 2 * UNITS / view.field_mm
    in_fat = (np.fmin.reduce(hu, axis=1) < _TISSUE_FROM_HU).mean() > 0.6
    return Layer(float(wide_mm), view.to_lps(point_xy, k), bool(in_fat and layer_hu > _ENHANCED_FROM_HU))


def _rays(view: View, inner_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return radii and HU [ray, step] from just beyond `inner_mm`, NaN outside the scan, and the HU at the middle."""
    start_mm = inner_mm + 1.5 + view.volume.spacing_mm[:2].mean()  # Clear of the blur of its own border.
    reach_mm = 16 + inner_mm.max()
    pixel_mm = 2 * (start_mm.max() + reach_mm + 1) / _SIZE
    wide = replace(view.warped(np.eye(2) * pixel_mm * _SIZE / view.field_mm), size=_SIZE)
    image = cv2.GaussianBlur(wide.sample()[0], (0, 0), 0.9 / pixel_mm)
    radii_mm = start_mm[:, None] + np.arange(0, reach_mm, pixel_mm)
    pixels = _SIZE / 2 + radii_mm[..., None] / pixel_mm * _WAYS[:, None]
    hu = cv2.remap(image, (pixels - 0.5).astype(np.float32), None, cv2.INTER_LINEAR)
    voxels = view.volume.to_voxel(wide.to_lps(pixels * UNITS / _SIZE, view.ks[0]))[..., :2]
    margin = 2 * max(pixel_mm, 1) / view.volume.spacing_mm[:2]  # The scan's edge is no border of anything.
    inside = ((voxels > margin) & (voxels < view.volume.shape[:2] - margin - 1)).all(-1)
    return radii_mm, np.where(inside, hu, np.nan), float(image[_SIZE // 2, _SIZE // 2])
