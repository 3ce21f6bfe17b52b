"""Turn a reading's numbers into measurements in patient space.

The numbers are RND's. The outline of the attention map only says where to lay calipers of that length.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from dicom_tools import Box, Measurement
from dicom_tools.finding import Point
from dicom_tools.mask_geometry import length, long_axis, widest_chord
from medvlm_num.tasks.measuring.view_answers import ViewAnswer
from medvlm_num.views import SLICE_UNITS, UNITS, shows_lung

# Each side of an interval is at least this share of the value, times the calibration factor.
MIN_MARGIN = 0.01


def as_point(array: np.ndarray) -> Point:
    """Return three coordinates as plain floats."""
    x, y, z = array.tolist()
    return x, y, z


def laid_along(name: str, estimate_mm: np.ndarray, ends_lps: np.ndarray) -> Measurement:
    """Return a length (value, low, high) with calipers that long, and with the middle and the way of `ends_lps`."""
    value, low, high = estimate_mm.tolist()
    middle, half = ends_lps.mean(0), (ends_lps[1] - ends_lps[0]) * value / max(length(ends_lps), 1e-9) / 2
    return Measurement(name, value, low, high, "mm", (as_point(middle - half), as_point(middle + half)))


class Calipers:
    """The measurements of one reading. `calibration` scales the intervals, by measurement name."""

    def __init__(self, reading: ViewAnswer, calibration: Mapping[str, float]) -> None:
        self.reading, self.view, self.calibration = reading, reading.view, calibration

    @property
    def key(self) -> int:
        """The k of the key slice."""
        return self.reading.extent.key

    @cached_property
    def shape(self) -> list[np.ndarray]:
        """The outline, or without one the ellipse that the answer's axes, angle and box describe."""
        if self.reading.outline:
            return self.reading.outline
        numbers, turn = self.reading.numbers, np.linspace(0, 2 * np.pi, 65)
        long = max(numbers["long"][0], 1.0)
        rim = long * np.cos(turn) + 1j * np.clip(numbers["short"][0], 0.1, 0.99 * long) * np.sin(turn)
        rim = rim / 2 * np.exp(1j * np.radians(numbers["angle"][0]))
        return [self.reading.box.mean(0) + np.c_[rim.real, rim.imag]]

    @cached_property
    def _long_ends(self) -> np.ndarray:
        return long_axis(self.shape)

    @cached_property
    def _short_ends(self) -> np.ndarray:
        return widest_chord(self.shape, self._long_ends[1] - self._long_ends[0])

    def outline_mm(self, name: str) -> float:
        """Return the outline's own length of that name, or its area's square root, to check the answer against."""
        width, depth = np.ptp(np.concatenate(self.shape), axis=0)
        area = abs(sum(cv2.contourArea(contour.astype(np.float32), oriented=True) for contour in self.shape))
        axes = {"long axis": length(self._long_ends), "short axis": length(self._short_ends)}
        units = (axes | {"width": width, "depth": depth, "area": area**0.5})[name]
        return units * self.view.field_mm / UNITS if self.reading.outline else np.inf

    @cached_property
    def _border_doubt_mm(self) -> float:
        """What a calibrated interval gains on each side, away from the lung.

        There the model learnt mostly from drawn lesions, whose borders are exact, while readers differ by a pixel.
        """
        if not self.calibration:
            return 0.0
        in_lung = shows_lung(replace(self.view, ks=(self.key,)).sample())
        return 0.0 if in_lung else float(self.view.volume.spacing_mm[:2].mean())

    def _interval(self, name: str, quantiles_mm: np.ndarray) -> np.ndarray:
        value = max(quantiles_mm[0], 0.1)
        margins = self.calibration.get(name, 1.0) * (np.abs(quantiles_mm[1:] - quantiles_mm[0]) + MIN_MARGIN * value)
        margins = margins + self._border_doubt_mm
        return np.array([value, max(value - margins[0], 0), value + margins[1]])

    def _length(self, name: str, quantiles_mm: np.ndarray, ends_xy: np.ndarray) -> Measurement:
        return laid_along(name, self._interval(name, quantiles_mm), self.view.to_lps(ends_xy, self.key))

    def measurement(self, name: str) -> Measurement:
        """Return the "long axis", "short axis", "area", "width" (left to right) or "depth" (front to back)."""
        mm = self.reading.mm
        if name == "long axis":
            return self._length(name, mm("long"), self._long_ends)
        if name == "short axis":
            return self._length(name, mm("short") - max(mm("short")[0] - mm("long")[0], 0), self._short_ends)
        if name == "area":
            value, low, high = (self._interval(name, mm("root_area")) ** 2).tolist()
            return Measurement(name, value, low, high, "mm2")
        axis = ("width", "depth").index(name)
        near, far = mm("xy"[axis] + "0"), mm("xy"[axis] + "1")
        margins = np.hypot(far[1:] - far[0], (near[1:] - near[0])[::-1]) * (-1, 1)
        ends = widest_chord(self.shape, np.eye(2)[1 - axis])
        ends[:, axis] = self.reading.box.mean(0)[axis] + np.r_[-1, 1]
        return self._length(name, far[0] - near[0] + np.r_[0, margins], ends)

    def box(self, *, one_slice: bool = False) -> Box:
        """Return the 3D box, or with `one_slice` the key slice's share of it."""
        extent, numbers = self.reading.extent, self.reading.numbers
        faces = (self.key - 0.5, self.key + 0.5) if one_slice else (extent.k_low - 0.5, extent.k_high + 0.5)
        corners = np.concatenate([self.view.to_lps(list(product(*self.reading.box.T)), k) for k in faces])
        spread = [np.mean([numbers[axis + end][2] - numbers[axis + end][1] for end in "01"]) / 2 for axis in "xyz"]
        units_mm = np.array([self.view.field_mm / UNITS] * 2 + [self.view.step_mm / SLICE_UNITS])
        margin = self.calibration.get("box", 1.0) * (np.array(spread) * units_mm + MIN_MARGIN * extent.width_mm)
        return Box(as_point(corners.min(0)), as_point(corners.max(0)), as_point(margin))
