"""Axes, area and box of a mask: the labels that a model learns from and is checked against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike
from skimage.measure import find_contours

from dicom_tools.errors import InputError
from dicom_tools.volume import Volume


def outlines(image: np.ndarray, level: float = 0.5) -> list[np.ndarray]:
    """Return the closed marching-squares contours of a 2D mask, each [points, 2] in array indices."""
    inside = image > level
    rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
    if not len(rows):
        return []
    top, left = max(rows[0] - 1, 0), max(columns[0] - 1, 0)
    window = np.pad(image[top : rows[-1] + 2, left : columns[-1] + 2].astype(float), 1)
    return [contour + (top - 1, left - 1) for contour in find_contours(window, level)]


def length(ends: np.ndarray) -> float:
    """Return the distance between a segment's two ends."""
    return float(np.linalg.norm(ends[1] - ends[0]))


def long_axis(contours: Sequence[np.ndarray]) -> np.ndarray:
    """Return the two contour points that lie farthest apart, as [2, 2]."""
    points = np.concatenate(contours)
    hull = points[cv2.convexHull(points.astype(np.float32), returnPoints=False).ravel().astype(int)]
    squared = ((hull[:, None] - hull) ** 2).sum(-1)
    return hull[list(divmod(int(squared.argmax()), len(hull)))]


def widest_chord(contours: Sequence[np.ndarray], along: np.ndarray) -> np.ndarray:
    """Return the ends of the closed contours' greatest extent on one line at right angles to `along`."""
    u = along / np.linalg.norm(along)
    basis = np.array([u, [-u[1], u[0]]])
    start = np.concatenate([contour[:-1] for contour in contours]) @ basis.T
    end = np.concatenate([contour[1:] for contour in contours]) @ basis.T
    # The extent is piecewise linear along the axis, so it peaks on a line through a vertex.
    run = end[:, 0] - start[:, 0]
    share = (start[:, :1] - start[:, 0]) / np.where(np.abs(run) < 1e-12, 1e-12, run)
    crosses = (share >= -1e-9) & (share <= 1 + 1e-9)
    height = start[:, 1] + share * (end[:, 1] - start[:, 1])
    low, high = np.where(crosses, height, np.inf).min(1), np.where(crosses, height, -np.inf).max(1)
    best = int((high - low).argmax())
    return np.array([[start[best, 0], low[best]], [start[best, 0], high[best]]]) @ basis


@dataclass(frozen=True)
class MaskGeometry:
    """A mask's measurements. The axes and the area are those of `key_slice`; the box joins outer voxel faces."""

    key_slice: int
    long_mm: float
    short_mm: float
    area_mm2: float
    long_axis_lps: np.ndarray
    short_axis_lps: np.ndarray
    min_lps: np.ndarray
    max_lps: np.ndarray


def measure_mask(mask: np.ndarray, affine: ArrayLike) -> MaskGeometry:
    """Measure a binary mask [i, j, k] with its voxel-to-RAS affine, on axial slices.

    The long axis is the greatest distance between two points of any slice's 0.5 contour. The area counts pixels.

    Raises:
        InputError: If the mask is empty.
    """
    grid = Volume(np.asarray(mask) > 0, affine).axial()
    filled = np.flatnonzero(grid.hu.any((0, 1))).tolist()
    if not filled:
        raise InputError("the mask is empty")
    to_mm = np.linalg.qr(grid.affine[:3, :2])[1].T  # Pixel indices to orthonormal millimetres in the slice's plane.
    contours = {k: [contour @ to_mm for contour in outlines(grid.slice(k))] for k in filled}
    axes = {k: long_axis(contour) for k, contour in contours.items()}
    key = max(axes, key=lambda k: (round(length(axes[k]), 6), grid.slice(k).sum()))
    long_ends = axes[key]
    short_ends = widest_chord(contours[key], long_ends[1] - long_ends[0])
    voxel_centres = grid.to_lps(np.argwhere(grid.hu))
    half_voxel = np.abs(grid.affine[:3, :3]).sum(1) / 2

    def to_lps(ends: np.ndarray) -> np.ndarray:
        return grid.to_lps(np.c_[ends @ np.linalg.inv(to_mm), [key, key]])

    return MaskGeometry(
        key_slice=key,
        long_mm=length(long_ends),
        short_mm=length(short_ends),
        area_mm2=float(grid.slice(key).sum() * abs(np.linalg.det(to_mm))),
        long_axis_lps=to_lps(long_ends),
        short_axis_lps=to_lps(short_ends),
        min_lps=voxel_centres.min(0) - half_voxel,
        max_lps=voxel_centres.max(0) + half_voxel,
    )
