"""Make SAM's outlines agree with what radiologists marked. A polygon is [corners, 2] of (x, y), and is not closed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator
from skimage.measure import find_contours

from dicom_tools.mask_geometry import length, long_axis, widest_chord

CORNERS = 40
RAYS = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
UNIT_CIRCLE = np.c_[np.cos(RAYS), np.sin(RAYS)]
SMOOTHING_PX = 1.5
# Past these, SAM has outlined something else, and a plain shape is the better guess.
MAX_END_MISS, MAX_STRETCH, MIN_SOLIDITY = 0.3, 1.45, 0.35
MAX_EXCESS_WIDTH = 1.06
# A box round four ends cuts a little off an oblique lesion, so an outline may pass it by this share on each side.
MAX_OVERHANG = 0.12


def traced(logits: np.ndarray) -> np.ndarray | None:
    """The largest part's outer edge, with evenly spaced corners."""
    smooth = np.pad(ndimage.gaussian_filter(np.tanh(logits.astype(float)), SMOOTHING_PX), 1, constant_values=-1)
    if not (contours := find_contours(smooth, 0)):
        return None
    edge = max(contours, key=area)[:, ::-1] - 1
    walked = np.r_[0, np.linalg.norm(np.diff(edge, axis=0), axis=1).cumsum()]
    return np.stack([np.interp(RAYS / (2 * np.pi) * walked[-1], walked, column) for column in edge.T], 1)


def area(polygon: np.ndarray) -> float:
    x, y = polygon.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def axes(polygon: np.ndarray) -> tuple[float, float]:
    """The long and the short axis, as the product measures them."""
    ends = long_axis([polygon])
    return length(ends), length(widest_chord([np.r_[polygon, polygon[:1]]], ends[1] - ends[0]))


def through_ends(candidates: Sequence[np.ndarray], ends: np.ndarray) -> tuple[np.ndarray, bool]:
    """An outline through the long axis's two ends and the short's, and whether a candidate gave it its shape."""
    # In this frame the long axis runs from (-1, 0) to (1, 0) and the short is 2 long, so the outline is near a circle.
    along = (ends[1] - ends[0]) / 2
    across = np.array([-along[1], along[0]]) * length(ends[2:]) / length(ends[:2])
    frame, centre = np.array([along, across]), ends[:2].mean(0)
    centre = centre + across * ((ends[2:].mean(0) - centre) @ across / (across @ across)) / 2

    def polar(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = ((points - centre) @ np.linalg.inv(frame)).T
        return np.arctan2(y, x) % (2 * np.pi), np.hypot(x, y)

    end_angles, end_radii = polar(ends)
    angles = RAYS.copy()
    pinned = np.rint(end_angles / RAYS[1]).astype(int) % CORNERS
    angles[pinned] = end_angles

    def round_the_ends(values: np.ndarray) -> np.ndarray:
        order = end_angles.argsort()
        knots = np.concatenate([end_angles[order] + turn * 2 * np.pi for turn in (-1, 0, 1)])
        return PchipInterpolator(knots, np.tile(values[order], 3))(angles)

    def polygon(radii: np.ndarray) -> np.ndarray:
        corners = centre + (radii * [np.cos(angles), np.sin(angles)]).T @ frame
        for end in ends[:2]:  # Nothing lies farther from one end of the long axis than its other end does.
            reach = np.linalg.norm(corners - end, axis=1, keepdims=True)
            corners = end + (corners - end) * length(ends[:2]) / np.maximum(reach, length(ends[:2]))
        return corners

    plain = round_the_ends(end_radii)
    shapes = [np.interp(angles, *polar(candidate), period=2 * np.pi) for candidate in candidates]
    misses = [np.abs(shape[pinned] - end_radii).mean() + np.abs(shape - plain).mean() / 2 for shape in shapes]
    if shapes and min(misses) < MAX_END_MISS:
        best = shapes[int(np.argmin(misses))]
        warped = best + round_the_ends(end_radii - best[pinned])
        for share in (1, 0.75, 0.5, 0.25):
            corners = polygon(share * warped + (1 - share) * plain)
            long, short = axes(corners)
            if long < 1.01 * length(ends[:2]) and short < MAX_EXCESS_WIDTH * length(ends[2:]):
                return corners, True
    return polygon(plain), False


def in_box(candidates: Sequence[np.ndarray], box: np.ndarray) -> tuple[np.ndarray, bool]:
    """An outline that reaches each side of a box [2, 2], and whether a candidate gave it its shape."""
    size = box[1] - box[0]
    for candidate in candidates:
        low, high = candidate.min(0), candidate.max(0)
        start = low.clip(box[0] - MAX_OVERHANG * size, box[0])
        stop = high.clip(box[1], box[1] + MAX_OVERHANG * size)
        stretch = (stop - start) / (high - low)
        if max(*stretch, *1 / stretch) < MAX_STRETCH and area(candidate) > MIN_SOLIDITY * (high - low).prod():
            return start + (candidate - low) * stretch, True
    return box.mean(0) + UNIT_CIRCLE * size / 2, False


def with_axes(polygon: np.ndarray, wanted: tuple[float, float]) -> np.ndarray:
    """Stretch a polygon along and across its long axis until it has the `wanted` axes."""
    centre = (polygon.min(0) + polygon.max(0)) / 2
    cos, sin = np.diff(ends := long_axis([polygon]), axis=0)[0] / length(ends)
    turn = np.array([[cos, -sin], [sin, cos]])
    upright = (polygon - centre) @ turn
    for _ in range(3):
        upright = upright * np.divide(wanted, axes(upright))
    return centre + upright @ turn.T * wanted[0] / axes(upright)[0]
