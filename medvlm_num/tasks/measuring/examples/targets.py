"""A real object's mask in its scan, and the numbers that describe an object in a view."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import cv2
import numpy as np

from dicom_tools import Volume
from dicom_tools.mask_geometry import length, long_axis, outlines, widest_chord
from medvlm_num.tasks.measuring.looks import Extent
from medvlm_num.views import SLICE_UNITS, UNITS, View

Contours = list[np.ndarray]


class Outlined:
    """An object's mask on its scan. Both volumes are axial and share a grid."""

    def __init__(self, scan: Volume, mask: Volume, kind: str) -> None:
        self.scan, self.mask, self.kind = scan, mask, kind
        self.filled: list[int] = np.flatnonzero(mask.hu.any((0, 1))).tolist()
        self._contours: dict[int, Contours] = {}

    def contours_lps(self, k: int) -> Contours:
        """Return slice k's closed outlines, each [points, 3], with few enough points to measure quickly."""
        if k not in self._contours:
            self._contours[k] = []
            for contour in outlines(self.mask.slice(k)):
                points = cv2.approxPolyDP(contour.astype(np.float32), 0.02 + len(contour) / 1200, closed=True)[:, 0]
                closed = np.vstack([points, points[:1]])
                self._contours[k].append(self.scan.to_lps(np.c_[closed, np.full(len(closed), k)]))
        return self._contours[k]

    def extent(self, ks: Sequence[int]) -> Extent:
        """Return the extent of the object's part on the slices `ks`."""
        points = np.concatenate([contour for k in ks for contour in self.contours_lps(k)])
        low, high = points.min(0), points.max(0)
        key = max(ks, key=lambda k: np.ptp(np.concatenate(self.contours_lps(k)), axis=0).sum())
        return Extent((low + high) / 2, float((high - low)[:2].max()), min(ks), max(ks), key)

    @cached_property
    def _voxels(self) -> tuple[np.ndarray, np.ndarray]:
        voxels = np.argwhere(self.mask.hu)
        return voxels, voxels.mean(0)

    def click(self, rng: np.random.Generator) -> np.ndarray:
        """Return a point anywhere inside, more often near the middle, as people click."""
        voxels, centre = self._voxels
        tries = voxels[rng.integers(len(voxels), size=rng.choice([1, 2, 6]))]
        best = tries[np.linalg.norm((tries - centre) * self.scan.spacing_mm, axis=1).argmin()]
        return self.scan.to_lps(best + np.append(rng.uniform(-0.4, 0.4, 2), 0))

    def trimmed(self, margin_mm: float = 90) -> Outlined:
        """Return the object with only its surroundings, so that many whole scans' lesions fit in memory."""
        voxels = np.argwhere(self.mask.hu)
        margin = np.ceil(margin_mm * np.r_[1, 1, 0.3] / self.scan.spacing_mm).astype(int)
        low, high = np.maximum(voxels.min(0) - margin, 0), np.minimum(voxels.max(0) + margin + 1, self.scan.shape)
        affine = self.scan.affine_from(low)
        parts = (v.slices(range(low[2], high[2]))[low[0] : high[0], low[1] : high[1]] for v in (self.scan, self.mask))
        scan, mask = (Volume(np.array(part, order="F"), affine) for part in parts)
        return Outlined(scan, mask, self.kind)

    def thickened(self, factor: int, phase: int) -> Outlined:
        """Return the object as a scan with `factor` times thicker slices shows it, each with its widest outline."""
        starts = range(-phase, self.scan.shape[2], factor)
        groups = [range(max(start, 0), min(start + factor, self.scan.shape[2])) for start in starts]
        areas = self.mask.hu.sum((0, 1))
        widest = [max(group, key=lambda k: areas[k]) for group in groups]
        kept = [2 * areas[group].sum() >= min(len(group) * areas[group].max(), areas.sum()) for group in groups]
        hu = np.stack([self.scan.slices(group).mean(2, dtype=np.float32) for group in groups], -1)
        affine = self.scan.affine @ np.diag([1, 1, factor, 1])
        return Outlined(Volume(hu, affine), Volume(self.mask.slices(widest) * np.array(kept), affine), self.kind)


def covered(view: View, ks: Sequence[int]) -> list[int]:
    """Return those of `ks` that lie within the view's slab."""
    return [k for k in ks if SLICE_UNITS / 2 <= view.z_of(k) <= (len(view.ks) + 0.5) * SLICE_UNITS]


def describe(view: View, contours_lps: Mapping[int, Contours]) -> tuple[float, ...]:
    """Return the answer's numbers (`form.FIELDS`) for an object's outlines, by slice.

    An object that overflows the view is reported as reaching just past its edge.
    """
    contours = {k: [view.xy_of(contour) for contour in parts] for k, parts in contours_lps.items()}
    axes = {k: long_axis(parts) for k, parts in contours.items()}
    key = max(axes, key=lambda k: length(axes[k]))
    shown = max((k for k in axes if k in view.ks), key=lambda k: length(axes[k]), default=key)
    along = axes[key][1] - axes[key][0]
    area = abs(sum(cv2.contourArea(contour.astype(np.float32), oriented=True) for contour in contours[key]))
    sizes = np.minimum([length(axes[key]), length(widest_chord(contours[key], along)), area**0.5], 1.3 * UNITS)
    points = np.concatenate([contour for parts in contours.values() for contour in parts])
    box = np.clip([*points.min(0), *points.max(0)], -0.05 * UNITS, 1.05 * UNITS)
    faces = sorted([view.z_of(min(axes) - 0.5), view.z_of(max(axes) + 0.5)])
    depth = np.clip(faces, SLICE_UNITS / 2, (len(view.ks) + 0.5) * SLICE_UNITS)
    return (*sizes, *box, *depth, view.z_of(shown), np.degrees(np.arctan2(along[1], along[0])) % 180)
