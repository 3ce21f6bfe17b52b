"""A volume turned as radiologists read it, and what the page draws from it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from dicom_tools import InputError, Outline, Volume
from pipelines.outputs.pictures import edges
from pipelines.results.record import digest

# The coronal and sagittal views are only for bearings, so they are cut from a smaller copy.
BEARINGS_PX, BEARINGS_SLICES = 256, 300


class _Turned:
    """The slices of an axial volume with i towards the patient's left, j to the back and k to the feet."""

    def __init__(self, axial: Volume) -> None:
        steps = axial.affine_lps[:3, :3]
        swapped = abs(steps[0, 1]) / axial.spacing_mm[1] > abs(steps[0, 0]) / axial.spacing_mm[0]
        self._axial, self._order = axial, [1, 0, 2] if swapped else [0, 1, 2]
        towards = (steps[0, self._order[0]], steps[1, self._order[1]], -axial.normal_lps[2])
        self._signs = [1 if step > 0 else -1 for step in towards]
        self.shape = tuple(axial.shape[axis] for axis in self._order)
        self.ks = range(self.shape[2])[:: self._signs[2]]
        to_axial = np.diag([0.0, 0.0, 0.0, 1.0])
        for own, (axis, sign) in enumerate(zip(self._order, self._signs, strict=True)):
            to_axial[axis, own], to_axial[axis, 3] = sign, (axial.shape[axis] - 1) * (sign < 0)
        self.affine = axial.affine @ to_axial

    def read(self, ks: Sequence[int]) -> np.ndarray:
        slices = self._axial.slices([self.ks[k] for k in ks])
        return slices.transpose(self._order)[:: self._signs[0], :: self._signs[1]]


class PageSeries:
    """One series for the page. Slice n counts from the head, and a slice's pixels are the stored ones, unresampled."""

    def __init__(self, volume: Volume) -> None:
        self.volume, self.axial = volume, volume.axial()
        turned = _Turned(self.axial)
        self.shown = Volume(turned, turned.affine, sources=[self.axial.sources[k] for k in turned.ks])
        self.stamp = digest(turned.shape, turned.affine)  # Images that arrive late change what slice n is.
        self._small: np.ndarray | None = None
        self._shrinking = threading.Lock()

    def geometry(self) -> dict[str, Any]:
        """Return what the page needs to turn its pixels into patient coordinates, and back."""
        shown = self.shown
        return {
            "stamp": self.stamp,
            "shape": shown.shape,
            "spacing_mm": shown.spacing_mm,
            "to_lps": shown.affine_lps[:3],
            "to_voxel": shown.lps_to_voxel[:3],
            "images": [source.number for source in shown.sources],
        }

    def image(self, n: int) -> np.ndarray:
        """Return a slice in whole HU, as [row, column]."""
        return _whole_hu(self.shown.slice(self._checked(n, 2)).T)

    def contours(self, outline: Outline, n: int) -> list[np.ndarray]:
        """Return the closed lines, in (column, row), in which a slice cuts an outline."""
        return [edge.round(1) for edge in edges(outline.slice(self.shown, self._checked(n, 2)))]

    def section(self, axis: int, index: int) -> np.ndarray:
        """Return the sagittal plane through a column (axis 0) or the coronal one through a row, the head at the top."""
        share = (self._checked(index, axis) + 0.5) / self.shown.shape[axis]
        with self._shrinking:
            if self._small is None:
                columns, rows, count = self.shown.shape
                kept = min(count, BEARINGS_SLICES)
                size = min(columns, BEARINGS_PX), min(rows, BEARINGS_PX)
                ns = ((np.arange(kept) + 0.5) * count / kept).astype(int).tolist()
                self._small = np.stack([cv2.resize(self.image(n), size, interpolation=cv2.INTER_AREA) for n in ns])
        return self._small.take(int(share * self._small.shape[2 - axis]), axis=2 - axis)

    def _checked(self, index: int, axis: int) -> int:
        if not 0 <= index < self.shown.shape[axis]:
            raise InputError("the series has no such slice")
        return index


def _whole_hu(hu: np.ndarray) -> np.ndarray:
    if hu.dtype != np.int16:
        hu = np.clip(np.rint(np.nan_to_num(hu, nan=-1024)), -32768, 32767)
    return np.ascontiguousarray(hu, "<i2")
