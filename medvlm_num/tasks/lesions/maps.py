"""An outline as the encoder gives it: logits on the slices of a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage

from dicom_tools import Outline
from dicom_tools.mask_geometry import length, long_axis, outlines, widest_chord
from medvlm_num.views import UNITS, View

SURE = 4.0  # Logits are cut off here, so that blending two slices puts the border midway between them.
_PEAK = 1.0  # A map that is nowhere this sure near the point is raised until it is, so that something is outlined.
_NEAR_PX = 3  # Set by hand, as is the above: how far beside an outline a point may lie and still mean it.
_CORE_DEPTH = 0.6  # Its core is what lies at least this share of its greatest depth inside.
_EXACT_SLICES = 3  # So many of the slices that look widest are traced to a fraction of a pixel.


@dataclass(frozen=True)
class Axes:
    """An outline's widest slice, in view units. `long` and `short` hold their two ends."""

    index: int
    contours: list[np.ndarray]
    long: np.ndarray
    short: np.ndarray
    area: float


@dataclass(frozen=True)
class Map:
    """Logits [slices, y, x] on a view. The object is where they are positive."""

    view: View
    logits: np.ndarray

    def index_of(self, point_lps: np.ndarray) -> tuple[int, int, int]:
        """Return the nearest (slice, y, x)."""
        view = self.view
        x, y = np.clip(view.xy_of(point_lps) * view.size / UNITS, 0, view.size - 1).astype(int)
        return int(np.abs(np.array(view.ks) - view.volume.to_voxel(point_lps)[2]).argmin()), int(y), int(x)

    def part_at(self, points_lps: Sequence[np.ndarray]) -> Map:
        """Return the connected parts at or beside some points, with their holes filled."""
        logits, seeds = self.logits.clip(-3 * SURE, SURE), []
        for z, y, x in map(self.index_of, points_lps):
            top, left = max(y - _NEAR_PX, 0), max(x - _NEAR_PX, 0)
            near = logits[z, top : y + _NEAR_PX + 1, left : x + _NEAR_PX + 1]
            dy, dx = np.unravel_index(near.argmax(), near.shape)
            seeds.append((z, y, x) if logits[z, y, x] > _PEAK else (z, top + int(dy), left + int(dx)))
        logits = (logits + max(_PEAK - logits[seeds[0]], 0)).clip(-SURE, SURE)
        parts = ndimage.label(logits > 0)[0]
        inside = np.isin(parts, [parts[seed] for seed in seeds if parts[seed]])
        for image, kept in zip(logits, inside.view(np.uint8), strict=True):
            borders = cv2.findContours(kept, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
            whole = cv2.drawContours(np.zeros_like(kept), borders, -1, (1,), cv2.FILLED)
            image[(cv2.dilate(whole, np.ones((9, 9), np.uint8)) == 0) | ((image > 0) & (whole == 0))] = -SURE
            image[whole > kept] = SURE
        return Map(self.view, logits)

    def on(self, view: View) -> np.ndarray:
        """Return the logits on another view of the same scan."""
        own, order = self.view, np.argsort(self.view.ks)
        corners = own.xy_of(view.to_lps(np.array([[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]]) * UNITS / view.size, own.ks[0]))
        origin, *steps = corners * own.size / UNITS - 0.5
        matrix, flags = np.column_stack([*(steps - origin), origin]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        size = (view.size, view.size)
        warped = [cv2.warpAffine(self.logits[n], matrix, size, flags=flags, borderValue=(-SURE,)) for n in order]
        ks, stride = np.array(own.ks)[order], abs(own.step)
        # Between the last slice shown and the scan's end, that slice holds.
        last = own.volume.shape[2] - 1
        wanted = np.clip(view.ks, ks[0] if ks[0] < stride else 0, ks[-1] if ks[-1] + stride > last else last)
        weights = np.clip(1 - np.abs(wanted[:, None] - ks) / stride, 0, 1).astype(np.float32)
        return np.tensordot(weights, np.array(warped) + SURE, 1) - SURE

    @cached_property
    def inside(self) -> np.ndarray:
        """The mask [slices, y, x]."""
        return self.logits > 0

    @cached_property
    def areas(self) -> np.ndarray:
        """Each slice's pixel count."""
        return self.inside.sum((1, 2))

    @cached_property
    def ks(self) -> list[int]:
        """The slices that hold some of it, in the view's order."""
        return [k for k, area in zip(self.view.ks, self.areas, strict=True) if area]

    @cached_property
    def box(self) -> np.ndarray:
        """The corners [[x0, y0], [x1, y1]] in view units."""
        filled = [np.flatnonzero(self.inside.any(others)) for others in ((0, 1), (0, 2))]
        return np.array([(at[0], at[-1] + 1) for at in filled]).T * UNITS / self.view.size

    @property
    def width_mm(self) -> float:
        """The box's longer side."""
        return float(np.ptp(self.box, axis=0).max()) * self.view.field_mm / UNITS

    @property
    def overflows(self) -> bool:
        """Whether it reaches the view's edge."""
        return bool(self.box.min() < 2 or self.box.max() > UNITS - 2)

    @property
    def softness(self) -> float:
        """How much of it is in doubt: sum p(1 - p) over sum p, beyond what the logits' cut-off leaves."""
        chance = 0.5 + 0.5 * np.tanh(self.logits / 2) / np.tanh(SURE / 2)
        return float((chance * (1 - chance)).sum() / chance.sum())

    @cached_property
    def core_lps(self) -> np.ndarray:
        """A point deep inside, near its middle."""
        weights = self.areas.astype(float) ** 2
        middle = weights @ np.arange(len(weights)) / weights.sum()
        z = int(
            np.where(self.areas >= 0.5 * self.areas.max(), np.abs(np.arange(len(weights)) - middle), np.inf).argmin()
        )
        depth = cv2.distanceTransform(np.pad(self.inside[z], 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
        pixels, deep = np.argwhere(depth), np.argwhere(depth >= _CORE_DEPTH * depth.max())
        centre = pixels.mean(0)
        distances = np.linalg.norm(deep - centre, axis=1)
        y, x = centre if distances.min() < 1 else deep[distances.argmin()]
        return self.view.to_lps(np.array([x + 0.5, y + 0.5]) * UNITS / self.view.size, self.view.ks[z])

    @cached_property
    def rough_lengths(self) -> np.ndarray:
        """Each slice's longest diameter, to a pixel."""
        lengths = np.zeros(len(self.areas))
        for z in np.flatnonzero(self.areas):
            hull = cv2.convexHull(cv2.findNonZero(self.inside[z].view(np.uint8)))[:, 0]
            lengths[z] = np.sqrt(((hull[:, None] - hull) ** 2).sum(-1).max()) + 1
        return lengths

    @property
    def rough_size(self) -> float:
        """Its longest diameter, in a unit that views of any width share."""
        return float(self.rough_lengths.max() * self.view.field_mm)

    @cached_property
    def axes(self) -> Axes:
        """The axes and the area on the slice where it is longest."""
        widest = [z for z in np.lexsort((-self.areas, -self.rough_lengths))[:_EXACT_SLICES] if self.areas[z]]
        traced = {
            int(z): [(c + 0.5) * UNITS / self.view.size for c in outlines(0.5 + self.logits[z].T / (2 * SURE))]
            for z in widest
        }
        longs = {z: long_axis(contours) for z, contours in traced.items()}
        key = max(longs, key=lambda z: length(longs[z]))
        contours, long = traced[key], longs[key]
        area = abs(sum(cv2.contourArea(contour.astype(np.float32), oriented=True) for contour in contours))
        return Axes(key, contours, long, widest_chord(contours, long[1] - long[0]), area)

    def only(self, index: int) -> Map:
        """Return the slice `index` of it, or the nearest that is not empty."""
        index = min(np.flatnonzero(self.areas).tolist(), key=lambda filled: abs(filled - index))
        return Map(replace(self.view, ks=(self.view.ks[index],)), self.logits[index : index + 1])

    def on_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits [i, j, k] on the scan's own voxels, and the first of those. Every slice must be shown."""
        view, volume, (first, last) = self.view, self.view.volume, (min(self.ks), max(self.ks))
        (x0, y0), (x1, y1) = self.box + [[-8], [8]]
        corners = np.array([view.to_lps([(x0, y0), (x0, y1), (x1, y0), (x1, y1)], k) for k in (first, last)])
        voxels = volume.to_voxel(corners).reshape(-1, 3)[:, :2]
        low = np.clip(np.floor(voxels.min(0)), 0, np.array(volume.shape[:2]) - 1).astype(int)
        size = np.clip(np.ceil(voxels.max(0)) + 1, low + 1, volume.shape[:2]).astype(int) - low
        logits = np.empty((*size, last - first + 1), np.float32, order="F")
        for k in range(first, last + 1):
            marks = volume.to_lps([(*low, k), (low[0] + 1, low[1], k), (low[0], low[1] + 1, k)])
            origin, *steps = view.xy_of(marks) * view.size / UNITS - 0.5
            matrix, flags = np.column_stack([*(steps - origin), origin]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            image = self.logits[view.ks.index(k)]
            logits[:, :, k - first] = cv2.warpAffine(image, matrix, tuple(size), flags=flags, borderValue=(-SURE,)).T
        return logits, np.append(low, first)


def outline_of(logits: np.ndarray, affine: np.ndarray) -> Outline:
    """Return the outline of logits on a scan's grid. One that falls between the voxels keeps the nearest."""
    return Outline.of(logits >= min(logits.max(), 1e-6), affine)
