"""A cheap filter that proposes round things on a slice, for the model to judge."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from scipy import ndimage

from dicom_tools import Volume
from medvlm_num.views import View

Tissue = Literal["lung", "fat", "organ"]
TISSUES: tuple[Tissue, ...] = ("lung", "fat", "organ")

_DIAMETER = 5.0  # In pixels: each size is looked for at its own resolution.
_SHELL = 0.75  # The radius, in diameters, at which the surroundings are sampled.
_RING = [(np.cos(turn), np.sin(turn)) for turn in np.linspace(0, 2 * np.pi, 12, endpoint=False)]
WINDOWS: dict[Tissue, tuple[int, int]] = {"lung": (-1000, 100), "fat": (-120, 120), "organ": (-30, 220)}
_PLAIN_CONTRAST_HU = {"lung": 500, "fat": 110, "organ": 25}


@dataclass(frozen=True)
class Blob:
    """A round thing.

    Attributes:
        strength: Near 1 for a plain lesion, and less for a tube, an edge or a faint spot.
        tissue: What lies round it.
        sign: 1 if it is brighter than that, and -1 if darker.
    """

    point_lps: np.ndarray
    diameter_mm: float
    strength: float
    tissue: Tissue
    sign: int


def find_blobs(
    volume: Volume,
    centre_lps: np.ndarray,
    field_mm: float,
    diameters_mm: Iterable[float],
    *,
    tissues: Collection[Tissue] = TISSUES,
) -> list[Blob]:
    """Return the blobs in a square of the axial slice through a point, strongest first and each once."""
    found = (b for mm in diameters_mm for b in _blobs_of_size(volume, centre_lps, field_mm, mm, tissues))
    return _distinct(sorted(found, key=lambda blob: -blob.strength))


def _distinct(blobs: Iterable[Blob]) -> list[Blob]:
    """Drop each blob that lies at the centre of an earlier one."""
    kept: list[Blob] = []
    points, sizes = np.empty((0, 3)), np.empty(0)
    for blob in blobs:
        if not (np.linalg.norm(points - blob.point_lps, axis=1) < 0.5 * np.minimum(sizes, blob.diameter_mm) + 1).any():
            kept.append(blob)
            points, sizes = np.vstack([points, blob.point_lps]), np.append(sizes, blob.diameter_mm)
    return kept


def _blobs_of_size(
    volume: Volume, centre_lps: np.ndarray, field_mm: float, diameter_mm: float, tissues: Collection[Tissue]
) -> Iterator[Blob]:
    pixel_mm = diameter_mm / _DIAMETER
    margin = int(_DIAMETER)
    size = int(field_mm / pixel_mm) + 2 * margin + 1
    stride = int(np.ceil(0.65 * diameter_mm / volume.spacing_mm[2]))
    view = View.around(volume, centre_lps, field_mm=size * pixel_mm, size=size, slices=3, stride=stride)
    k = View.around(volume, centre_lps, field_mm=1, size=1).ks[0]
    stack, middle = view.sample(), view.ks.index(k)
    smooth = cv2.GaussianBlur(stack[middle], (0, 0), 0.8)
    surroundings = np.sort(_ring(smooth), axis=0)
    darker, typical = surroundings[3], surroundings[6]
    air, _ = ndimage.label(smooth < -960)
    inside = cv2.dilate((air == air[0, 0]).astype(np.uint8), np.ones((7, 7))) == 0 if field_mm > 150 else True
    # An organ is even round a lesion, which bone, bowel and muscle are not.
    even = 30 / (30 + surroundings[9] - surroundings[2])
    where = {
        "lung": darker < -450,
        "fat": (darker > -250) & (darker < 0) & (smooth > -60),
        "organ": ((darker > 0) & (typical < 250) & (smooth > -40) & (smooth < 300)) * even,
    }
    for tissue in tissues:
        window, contrast = WINDOWS[tissue], _PLAIN_CONTRAST_HU[tissue]
        for sign in (1, -1) if tissue == "organ" else (1,):
            planes = [cv2.GaussianBlur(sign * np.clip(plane, *window), (0, 0), 0.8) for plane in stack]
            strength = np.tanh(_strength(planes.pop(middle), planes) / contrast) * where[tissue] * inside
            peaks = (strength == cv2.dilate(strength, np.ones((5, 5)))) & (strength > 0.04)
            ys, xs = np.nonzero(peaks[margin:-margin, margin:-margin])
            for n in np.argsort(-strength[ys + margin, xs + margin])[:60]:
                x, y = xs[n] + margin, ys[n] + margin
                point = view.to_lps((np.array([x, y]) + 0.5) * 100 / size, k)
                if volume.contains(point):
                    yield Blob(point, diameter_mm, float(strength[y, x]), tissue, sign)


def _ring(image: np.ndarray) -> np.ndarray:
    """Return for each pixel the values on a circle round it, as [12, y, x]."""
    radius = _SHELL * _DIAMETER
    shifts = (np.array([[1, 0, radius * x], [0, 1, radius * y]]) for x, y in _RING)
    return np.stack([cv2.warpAffine(image, shift, image.shape, borderMode=cv2.BORDER_REPLICATE) for shift in shifts])


def _strength(plane: np.ndarray, neighbours: list[np.ndarray]) -> np.ndarray:
    """Return how far each pixel stands above its surroundings, less for what goes on in the slices beside it."""
    drops = np.maximum(np.sort(plane - _ring(plane), axis=0), 0)
    # The weakest directions tell a ball from a tube; the middle ones still see a ball that lies against a wall.
    in_plane = 0.5 * drops[0] + 0.3 * drops[2] + 0.2 * drops[5]
    if not neighbours:
        return in_plane
    beside = np.mean([cv2.dilate(neighbour, np.ones((3, 3))) for neighbour in neighbours], axis=0)
    return in_plane * (0.2 + 0.8 * np.clip((plane - beside) / (drops[8] + 1), 0, 1))
