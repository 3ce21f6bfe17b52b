"""Evenly spaced slices of a scan, upright and cut to the body."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from dicom_tools import InputError
from medvlm_num.model.backbones.anatomy_encoder import FEATURE_STRIDE, MULTIPLE
from medvlm_num.tasks.organs.geometry import Solid, bounds
from medvlm_num.tasks.organs.looks import AIR_HU, FINE_MM, WHOLE_SHAPE, Upright, cut_out

CLIPPED_SHARE = 0.02  # Of the pixels, at the very least HU, in a scan that was exported through a window.
TISSUE_HU = -930  # Above the noise of air, and below most lung.
MAX_LOOKS = 1000
_MARGIN_PX, _TABLE_PX, _RIM_PX = 6, 5, 2
_ABOVE_FLOOR_HU = 40


class Slab:
    """The slices `ks`, which step by the grid's stride, with their neighbours.

    Attributes:
        hu: The slices `ks` as [n, y, x]. Both sides suit the encoder after halving.
        corner: Where (y, x) = 0 lies on the grid.
        affine_lps: 4x4 map from (x, y, n) to LPS millimetres.
        floor_hu: The least HU, if the scan was clipped above that of air, or else None.
    """

    def __init__(self, grid: Upright, ks: range, *, alone: bool = False) -> None:
        if len(ks) > MAX_LOOKS:
            raise InputError(
                f"the scan is longer than any patient, at {len(ks)} slices to look at: check their spacing"
            )
        self.grid, self.ks = grid, ks
        looks = np.array([[k] * 3 if alone else grid.neighbours(k) for k in ks])
        read, places = np.unique(looks, return_inverse=True)
        whole = np.stack([grid.sample(grid.volume.slice(k)) for k in read.tolist()])
        some = whole[:: max(1, len(whole) // 24)]
        least = float(some.min())
        clipped = least > AIR_HU / 2 and (some < least + 0.5).mean() > CLIPPED_SHARE
        self.floor_hu = least if clipped else None
        self.corner, shape = _window(some, self.floor_hu)
        self._read = cut_out(whole, self.corner, shape, least if clipped else AIR_HU)
        self._looks = places.reshape(looks.shape)
        self.hu = self._read[self._looks[0, 1] : self._looks[-1, 1] + 1]
        to_grid = np.diag([1.0, 1, ks.step, 1])
        to_grid[:3, 3] = *self.corner[::-1], ks[0]
        self.affine_lps = grid.volume.affine_lps @ grid.to_voxel @ to_grid
        self._round = _is_round(some.max(0), max(least, AIR_HU))

    def whole_looks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the slices that were read, at half their size, and which three make each look, as [n, 3]."""
        count, height, width = self._read.shape
        small = cv2.resize(self._read.reshape(-1, width), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return small.reshape(count, height // 2, width // 2), self._looks

    def tight(self, places: slice) -> tuple[slice, ...]:
        """Return the part (y, x) of the whole looks that holds the body on some slices, in whole feature cells."""
        corner, size = _window(self.hu[places][::3], self.floor_hu)
        cell, whole = 2 * FEATURE_STRIDE, np.array(self.hu.shape[1:])
        sizes = np.minimum(size, whole)
        start = np.clip((corner + cell // 2) // cell * cell, 0, whole - sizes)
        return tuple(map(slice, start // 2, (start + sizes) // 2))

    def close_look(self, n: int, corner: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Return the look [3, y, x] at part of one slice."""
        return np.stack([cut_out(self._read[place], corner, shape, AIR_HU) for place in self._looks[n]])

    def under(self, shape: Solid) -> np.ndarray:
        """Return the HU in a shape's box."""
        return self.hu[*map(slice, shape.corner, np.add(shape.corner, shape.shares.shape))]

    @cached_property
    def _rim(self) -> np.ndarray:
        """The pixels (y, x) just within the edge of the scanned field, as [count, 2]."""
        field = np.ones(self.grid.shape, np.uint8)
        if self._round:
            field &= _from_centre(self.grid.shape) < self.grid.shape[0] / 2
        depth = cv2.distanceTransform(np.pad(field, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
        return np.argwhere(depth.round() == _RIM_PX) - self.corner

    def contact_mm(self, shape: Solid) -> np.ndarray:
        """Return how far each slice of a shape runs along the field's edge, as [n, 2]: at the sides, and not."""
        size = np.array(shape.shares.shape[1:])
        rim = self._rim - shape.corner[1:]
        rim = rim[((rim >= 0) & (rim < size)).all(1)]
        touching = shape.inside[:, *rim.T] & (self.under(shape)[:, *rim.T] > TISSUE_HU)
        outward = np.abs(rim + shape.corner[1:] + self.corner - np.divide(self.grid.shape, 2)) / self.grid.shape
        at_side = outward[:, 1] > outward[:, 0]
        return np.column_stack([touching[:, at_side].sum(1), touching[:, ~at_side].sum(1)]) * FINE_MM


def _from_centre(shape: tuple[int, ...]) -> np.ndarray:
    y, x = np.ogrid[: shape[0], : shape[1]]
    return np.hypot(y - (shape[0] - 1) / 2, x - (shape[1] - 1) / 2)


def _is_round(hu: np.ndarray, blank_hu: float) -> bool:
    """Tell whether a square image is blank outside its circle, as most scanners leave it."""
    if hu.shape[0] != hu.shape[1]:
        return False
    return bool((hu[_from_centre(hu.shape) > hu.shape[0] / 2 + _RIM_PX] <= blank_hu + 1).all())


def _window(hu: np.ndarray, floor_hu: float | None) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the corner and size of the part of slices [n, y, x] that holds the body, without a thin table."""
    if floor_hu is None:
        solid: np.ndarray = (hu > AIR_HU / 2).view(np.uint8).reshape(-1, hu.shape[2])
        solid = cv2.morphologyEx(solid, cv2.MORPH_OPEN, np.ones((_TABLE_PX,) * 2, np.uint8)).reshape(hu.shape)
    else:  # Fat may be lost, and then only the thin skin shows where the body ends.
        solid = hu > floor_hu + _ABOVE_FLOOR_HU
    box = bounds(solid, (0, 0, 0))[1:] or tuple(slice(0, size) for size in hu.shape[1:])
    low, high = np.array([(side.start, side.stop) for side in box]).T
    size = np.maximum(-((low - high - 2 * _MARGIN_PX) // (2 * MULTIPLE)) * MULTIPLE, WHOLE_SHAPE) * 2
    return (low + high - size) // 2, tuple(size.tolist())
