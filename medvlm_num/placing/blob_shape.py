"""Tell a ball from a piece of vessel, by rays cast from a blob's middle.

The weights are logistic fits that set training nodules, pasted into training scans, against the other blobs on
their slices: 220 in lung, and 40 in liver.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dicom_tools import Volume
from medvlm_num.placing.blobs import WINDOWS, Blob

_MASS_MM = 35
_TURNS = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_FLAT_RAYS = np.column_stack([np.cos(_TURNS), np.sin(_TURNS), np.zeros(16)])
# 48 directions spread evenly over the sphere.
_HEIGHTS, _SPIRAL = 1 - (np.arange(48) + 0.5) / 24, (np.arange(48) + 0.5) * np.pi * (3 - np.sqrt(5))
_RAYS = np.column_stack([*np.sqrt(1 - _HEIGHTS**2) * [np.cos(_SPIRAL), np.sin(_SPIRAL)], _HEIGHTS])
_OPPOSITE = _RAYS @ _RAYS.T < -0.5


@dataclass(frozen=True)
class Shape:
    """A blob seen closely.

    Attributes:
        width_mm: Its typical width in the slice, at half its contrast.
        roundness: A score for being distinct and round in the slice.
        isolation: A score for ending on all sides, where a vessel goes on.
    """

    blob: Blob
    centre_lps: np.ndarray
    width_mm: float
    roundness: float
    isolation: float

    def log_odds(self, quoted_mm: float, confidence: float = 0.5, *, may_be_tube: bool = False) -> float:
        """Return the log odds that this is the lesion of that size which a report means, against there being none.

        Args:
            confidence: The model's, from one quick look. That cannot take in a large mass, so there it only helps.
        """
        confidence = float(np.clip(confidence, 0.7 if self.width_mm > _MASS_MM else 0.02, 0.99))
        seen = math.log(confidence / (1 - confidence))
        misfit = min(10 * math.log(1.25 * self.width_mm / quoted_mm) ** 2, 8)
        isolation = 0 if may_be_tube else self.isolation
        if self.blob.tissue == "lung":
            mass = max(math.log(self.width_mm / _MASS_MM), 0)  # A mass meets walls on several sides.
            return 6.2 + 0.7 * self.roundness + 1.15 * isolation - 0.5 * misfit + 0.6 * seen + 6 * mass
        large = math.log(np.clip(self.width_mm, 4, 25) / 6)
        # Vessels are bright too, and in fat so are bowel and muscle.
        ordinary = self.blob.sign > 0 and not may_be_tube
        return 0.85 * self.roundness + 0.35 * isolation - 0.3 * misfit + seen + 1.3 * large - 2 * ordinary


def describe(volume: Volume, blobs: Sequence[Blob]) -> list[Shape]:
    """Return the shape of each blob on one slice of an axial volume."""
    if not blobs:
        return []
    centres = np.array([blob.point_lps for blob in blobs])
    signs = np.array([blob.sign for blob in blobs])[:, None, None]
    low, high = np.array([WINDOWS[blob.tissue] for blob in blobs]).T[:, :, None, None]
    steps = np.outer([1.2 * blob.diameter_mm + 3 for blob in blobs], np.linspace(0, 1, 16))
    pixel_mm, slice_mm = volume.spacing_mm[1:]
    k, reach = round(volume.to_voxel(centres[0])[2]), int(1.3 * (steps.max() + 6) / slice_mm) + 2
    first = max(k - reach, 0)
    slab = volume.slices(range(first, min(k + reach + 1, volume.shape[2])))

    def along(rays: np.ndarray, distances_mm: np.ndarray) -> np.ndarray:
        """Return the values [blob, ray, distance], with each blob bright."""
        voxels = volume.to_voxel(centres[:, None, None] + rays[..., None, :] * distances_mm[:, None, :, None])
        indices = np.moveaxis(voxels - (0, 0, first), -1, 0)
        return signs * np.clip(ndimage.map_coordinates(slab, indices, np.float32, order=1, mode="nearest"), low, high)

    for is_centred in (False, True):
        values = along(_FLAT_RAYS, steps)
        floor = np.percentile(values[:, :, 9:], 30, axis=(1, 2), keepdims=True)
        contrast = np.maximum(values[:, :, 1:2].mean(1, keepdims=True) - floor, (high - low) / 36)
        unbroken = np.minimum.accumulate((values - floor) / contrast, axis=2)
        radii = (np.clip((unbroken - 0.35) / 0.3, 0, 1).sum(2) - 0.5).clip(0.3) * steps[:, 1:2]
        if not is_centred:
            moves = np.minimum(radii, 1.4 * np.median(radii, axis=1, keepdims=True)) @ _FLAT_RAYS / 8
            centres = centres + moves
    around = values[:, :, 8:].reshape(len(blobs), -1)
    chords, radius = radii[:, :8] + radii[:, 8:], np.maximum(np.median(radii, axis=1), pixel_mm)[:, None]
    roundness = (
        1.8 * np.log([blob.strength + 0.02 for blob in blobs])
        - 1.8 * np.log(chords.max(1) / chords.min(1))
        + 4.2 * np.minimum(np.log(chords.min(1) / (4 * pixel_mm)), 0.5)
    )

    distances = radius * [0.6, 1, 1, 1, 1, 1] + np.maximum(radius / 4, 1) * [0, 0, 1.2, 2.4, 4, 6]
    blurred = 1 + 0.35 * slice_mm / (radius[:, :, None] + 2) * [0, 0, 1]  # Thick slices stretch a ball.
    levels = np.clip((along(_RAYS * blurred, distances) - floor) / contrast, 0, 1.2)
    goes_on = levels[:, :, 1:5].min(2)
    both_ways = np.minimum(goes_on, (goes_on[:, None] * _OPPOSITE).max(2)).max(1)
    wall = (levels[:, :, 3:].mean(2) > 0.6).mean(1)  # A wall goes on along many rays, and a vessel along few.
    one_sided = np.linalg.norm(levels[:, :, :2].mean(2) @ _RAYS, axis=1) / 12
    isolation = 3.2 * one_sided - 9.1 * both_ways - 3.2 * goes_on.max(1) * np.exp(-8 * wall)
    # In an organ, a lesion has the same tissue all round it; a vessel, a duct or a bowel loop seldom has.
    uneven = np.abs(around - np.median(around, axis=1, keepdims=True)).mean(1)
    roundness -= 3 * np.log(np.maximum(uneven, 8) / 8) * [blob.tissue == "organ" for blob in blobs]
    return [Shape(*row) for row in zip(blobs, centres, np.median(chords, axis=1), roundness, isolation, strict=True)]
