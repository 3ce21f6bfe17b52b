"""Correlation between two grey pictures of one scene: what changed, where a region went, and where two cuts cross."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from medvlm_num.tasks.grounding.pictures import box_of, resized, shrunk, sides
from medvlm_num.tasks.grounding.wording import Box

_ZOOMS = (0.8, 0.9, 1.0, 1.11, 1.25)
_SHIFT_PX, _REGION_PX, _LINE_PX, _MOST_LINES = 168, 112, 96, 48
_SMALLEST_PX = 16  # A picture with a shorter side is not registered.
_LEAST_CHANGE = 1.5  # In grey levels, where there is no noise.
_EDGE_SHARE = 0.3  # Of a smoothed change's strength, at its edge.
_STOP = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3


def placement(box: Sequence[float] | np.ndarray, width: float, height: float) -> np.ndarray:
    """Return the 3x3 map that takes the pixels of a picture of the given size onto a box."""
    x, y = (box[2] - box[0]) / width, (box[3] - box[1]) / height
    return np.array([[x, 0, box[0] + (x - 1) / 2], [0, y, box[1] + (y - 1) / 2], [0, 0, 1]])


def _enlargement(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    return placement((0, 0, *large.shape[1::-1]), *small.shape[1::-1])


def _fitted(template: np.ndarray, picture: np.ndarray, start: np.ndarray, motion: int) -> tuple[np.ndarray, float]:
    """Improve a 3x3 map by maximising correlation, and return that too. If it runs away, keep the start."""
    with suppress(cv2.error):
        score, warp = cv2.findTransformECC(template, picture, start[:2].astype(np.float32), motion, _STOP, None, 3)  # type: ignore[call-overload]
        if np.abs(warp - start[:2])[:, :2].max() < 0.3 * start.diagonal()[:2].min():
            return np.vstack([warp, (0, 0, 1)]), score
    return start, 0.0


def _registrations(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Return likely maps from one picture to another of its size: none, a shift by whole pixels, and a rigid fit."""
    if min(first.shape) < _SMALLEST_PX:
        return [np.eye(3)]
    small = [shrunk(picture, _SHIFT_PX).astype(np.float32) for picture in (first, second)]
    window = cv2.createHanningWindow(np.maximum(small[0].shape[::-1], 2).tolist(), cv2.CV_32F)
    (x, y), _ = cv2.phaseCorrelate(*((each - each.mean()) * window for each in small))
    top, left = np.array(small[0].shape) // 8 + 1
    start = np.array([[1, 0, x + left], [0, 1, y + top], [0, 0, 1]])
    inner, _ = _fitted(small[0][top:-top, left:-left], small[1], start, cv2.MOTION_EUCLIDEAN)
    larger = _enlargement(small[0], first)
    rigid = larger @ inner @ np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ np.linalg.inv(larger)
    middle = np.append(sides(first)[:2] / 2, 1)
    shifts = {tuple(np.round(each[:2])) for each in (rigid @ middle - middle, np.multiply((x, y), larger[0, 0]))}
    return [np.eye(3), *(np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1]]) for dx, dy in sorted(shifts)), rigid]


def find_change(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, Box, float]:
    """Compare two pictures of one shape, grey or RGB.

    Returns:
        The first aligned to the second; the change as uint8, against the noise; the box round the strongest
        change; and the share of all the change that lies in it.
    """
    size, flat = (
        second.shape[1::-1],
        [p if p.ndim == 2 else cv2.cvtColor(p, cv2.COLOR_RGB2GRAY) for p in (first, second)],
    )

    def misfit(found: np.ndarray) -> float:
        moved = cv2.warpAffine(flat[0], found[:2], size, flat[1].copy(), borderMode=cv2.BORDER_TRANSPARENT)
        # Interpolation smooths noise away, which must not pass for a better fit.
        gaps = cv2.blur(cv2.subtract(moved, flat[1], dtype=cv2.CV_32F), (3, 3))
        return float(np.sqrt(np.abs(gaps[size[1] // 8 : -size[1] // 8 : 2, size[0] // 8 : -size[0] // 8 : 2])).sum())

    found = min(_registrations(*flat), key=misfit)
    # A shift leaves a strip along two sides that either picture may have filled with anything.
    reach = np.abs(found - np.eye(3))[:2] @ (*np.divide(size, 2), 1)
    left, top = np.minimum(np.ceil(reach) + (reach > 0), np.divide(size, 4)).astype(int)
    valid = np.s_[top : size[1] - top, left : size[0] - left]
    aligned = second.copy()
    aligned[valid] = cv2.warpAffine(first, found[:2], size, borderMode=cv2.BORDER_REPLICATE)[valid]
    signed = cv2.subtract(second, aligned, dtype=cv2.CV_32F)
    drift = cv2.LUT(aligned[valid], _tone_drift(aligned[valid], second[valid]))
    # Where either is clipped to black or white, any part of the drift may show.
    clipped = (cv2.min(aligned, second)[valid] == 0) | (cv2.max(aligned, second)[valid] == 255)
    signed[valid] -= np.where(clipped, signed[valid].clip(np.minimum(drift, 0), np.maximum(drift, 0)), drift)
    smooth = np.abs(cv2.blur(signed, (3, 3)))
    smooth, sharp = (
        each if each.ndim == 2 else np.maximum.reduce(cv2.split(each)) for each in (smooth, np.abs(signed))
    )
    if np.abs(found - found.round()).max() > 1e-6:  # Resampled edges never cancel exactly.
        edges = cv2.morphologyEx(flat[1], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        smooth = sharp = np.maximum(smooth - np.float32(0.06) * edges, 0)
    lit = (flat[1][valid] > np.median(flat[1][::4, ::4]) - 1)[::2, ::2]
    noise = float(np.percentile(smooth[valid][::2, ::2][lit], 60)) if lit.any() else 0.0
    change, least = (smooth, 3.6 * noise + _LEAST_CHANGE) if noise > 0.1 else (sharp, _LEAST_CHANGE)
    changed = (change > least).view(np.uint8)
    dense = cv2.blur(changed * np.uint8(255), (7, 7)) > 70
    _, pieces = cv2.connectedComponents(cv2.dilate(dense.view(np.uint8), np.ones((5, 5), np.uint8)))
    masses = np.bincount(pieces[dense], np.sqrt(change[dense]), minlength=2)
    own = (pieces == masses.argmax()) & (changed > 0)
    if noise > 0.1 and own.any():
        own &= change > _EDGE_SHARE * np.percentile(change[own], 80)
        own = cv2.morphologyEx(own.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    box = box_of(own) if own.any() else (0, 0, size[0], size[1])
    shown = cv2.convertScaleAbs(np.log1p(change / least), alpha=80)
    return aligned, shown, box, float(masses.max() / (masses.sum() + 1e-6))


def _tone_drift(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, per grey level, the difference that a change of brightness and contrast explains."""
    levels, others = (picture[::4, ::4].ravel().astype(np.float32) for picture in (first, second))
    gaps, weights, fit = others - levels, (levels % 255 > 0) & (others % 255 > 0), np.zeros(2)
    design = np.stack([levels / 255, np.ones_like(levels)], 1)
    for _ in range(4):  # Reweighted towards least absolute error, so that the changed region counts little.
        weighted = design.T * (weights / (np.abs(gaps - design @ fit) + 0.3))
        fit = np.linalg.solve(weighted @ design + 1e-3 * np.eye(2), weighted @ gaps)
    return (fit[0] * np.arange(256) / 255 + fit[1]).round().astype(np.float32)


def _local_edges(picture: np.ndarray) -> np.ndarray:
    """Return each edge's strength against its surroundings', which changes little with the window."""
    smooth = cv2.GaussianBlur(picture.astype(np.float32), (3, 3), 0)
    strength = cv2.log(cv2.magnitude(*(cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))) + 30)
    return strength - 0.7 * cv2.blur(strength, (15, 15))


def find_region(first: np.ndarray, box: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the 3x3 map that takes the surroundings of a box in one picture into another, and their correlation."""
    small = [shrunk(picture, _REGION_PX) for picture in (first, second)]
    box = box * sides(small[0]) / sides(first)
    centre, reach = (box[:2] + box[2:]) / 2, np.maximum(0.6 * (box[2:] - box[:2]), 0.22 * max(small[0].shape))
    (left, top), (right, bottom) = (centre - reach).clip(0).astype(int), np.ceil(centre + reach).astype(int)
    around, picture = _local_edges(small[0])[top:bottom, left:right], _local_edges(small[1])
    coarse = resized(picture, picture.shape[1] / 2, len(picture) / 2)
    margin, scale = max(around.shape) // 8, max(coarse.shape) / max(small[0].shape)
    padded = cv2.copyMakeBorder(coarse, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    best, place = -np.inf, (0, 0, *coarse.shape[::-1])
    for zoom in _ZOOMS:
        tried = resized(around, *np.minimum(sides(around) * zoom * scale, sides(padded))[:2])
        _, peak, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(padded, tried, cv2.TM_CCOEFF_NORMED))
        if peak > best:
            best, place = peak, np.add((x, y, x + tried.shape[1], y + len(tried)), -margin)
    start = _enlargement(coarse, picture) @ placement(place, *around.shape[::-1])
    found, score = _fitted(around, picture, start, cv2.MOTION_AFFINE)
    to_around = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ np.linalg.inv(_enlargement(small[0], first))
    return _enlargement(small[1], second) @ found @ to_around, score


def mapped(box: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Map a box's centre and sides. Mapping its corners would enlarge a turned box."""
    centre = found[:2] @ (*((box[:2] + box[2:]) / 2 - 0.5), 1) + 0.5
    half = np.sqrt(found[:2, :2] ** 2 @ ((box[2:] - box[:2]) / 2) ** 2)
    return np.concatenate([centre - half, centre + half])


def find_crossing(first: np.ndarray, box: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Find the line that two orthogonal cuts share, within a box on the first. It may run either way in each.

    Returns:
        In the second, the band that the box spans along that line, and the line within it; and their correlation.
    """
    shares, best = box / sides(first), (-np.inf, 0, 0, 0.5, False)
    lines = [_unit_rows(p, min(len(p), 2 * _MOST_LINES + 32)) for p in (second, second.T)]
    for axis, inside in enumerate((first[int(box[1]) : int(box[3]) + 1], first[:, int(box[0]) : int(box[2]) + 1].T)):
        own = _unit_rows(inside, min(len(inside), _MOST_LINES))
        for along, rows in enumerate(lines):
            for mirrored in (False, True):
                likeness = (np.ascontiguousarray(own[:, ::-1] if mirrored else own) @ rows.T).max(0)
                # A body is nearly symmetric, and most viewers neither mirror nor turn a cut.
                score = float(likeness.max()) - 0.01 * mirrored - 0.005 * along
                best = max(best, (score, axis, along, (likeness.argmax() + 0.5) / len(rows), mirrored))
    score, axis, along, level, mirrored = best
    start, end = 1 - shares[axis::2][::-1] if mirrored else shares[axis::2]
    order = [1, 0, 3, 2] if along else [0, 1, 2, 3]
    band, line = np.array([[start, 0, end, 1], [start, level, end, level]])[:, order] * sides(second)
    return band, line, score


def _unit_rows(picture: np.ndarray, count: int) -> np.ndarray:
    """Return rows of one length, with the broad outline that all rows share played down."""
    rows = resized(np.ascontiguousarray(picture), _LINE_PX, count).astype(np.float32)
    rows -= 0.8 * cv2.blur(rows, (9, 1))
    rows -= rows.mean(1, keepdims=True)
    return rows / np.sqrt(np.square(rows).sum(1, keepdims=True) + _LINE_PX / 4)
