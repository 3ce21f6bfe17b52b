"""Cheap comparisons of two grey pictures, by correlation. Each returns where the first lies in the second."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import cv2
import numpy as np

from medvlm_num.tasks.grounding.wording import Box

ZOOMS = (0.8, 0.87, 0.93, 1.0, 1.07, 1.15, 1.24)
_COARSE_PX, _FINE_PX = 32, 64  # A template's side while it is searched for, and while its place is refined.


def resized(picture: np.ndarray, width: float, height: float) -> np.ndarray:
    """Resize without aliasing."""
    size = max(1, round(width)), max(1, round(height))
    # Halving is far faster than other ratios.
    while all(have >= 2 * want and have % 2 == 0 for have, want in zip(picture.shape[1::-1], size, strict=True)):
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinks = picture.shape[1] > 1.3 * size[0] or picture.shape[0] > 1.3 * size[1]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def placement(box: Box, width: float, height: float) -> np.ndarray:
    """Return the 3x3 map that takes the pixels of a picture of the given size onto a box."""
    x, y = (box[2] - box[0]) / width, (box[3] - box[1]) / height
    return np.array([[x, 0, box[0] + (x - 1) / 2], [0, y, box[1] + (y - 1) / 2], [0, 0, 1]])


def edges(grey: np.ndarray) -> np.ndarray:
    """Return the root of the gradient's size."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0)
    return cv2.sqrt(cv2.magnitude(*(cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))) + 30)


def local_edges(grey: np.ndarray) -> np.ndarray:
    """Return each edge's strength against its surroundings', which changes little with the window."""
    strength = np.log(edges(grey))
    return strength - 0.7 * cv2.blur(strength, (15, 15))


def find_shift(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the 3x3 translation from one picture to another of its size: phase correlation, then a local fit."""
    height, width = first.shape
    if min(height, width) < 16:
        return np.eye(3)
    small = [resized(picture, width / 2, height / 2).astype(np.float32) for picture in (first, second)]
    window = cv2.createHanningWindow(small[0].shape[::-1], cv2.CV_32F)
    (x, y), _ = cv2.phaseCorrelate(small[0] * window, small[1] * window)
    left, top = width // 6, height // 6
    inner = first[top:-top, left:-left]
    found = _refined(
        inner, second, np.array([[1, 0, 2 * x + left], [0, 1, 2 * y + top], [0, 0, 1]]), 2, cv2.MOTION_TRANSLATION
    )
    return found @ np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]])


def find_template(template: np.ndarray, picture: np.ndarray, sizes: Iterable[np.ndarray]) -> np.ndarray:
    """Return the 3x3 affine map from a template into a picture, trying it at each of the given widths and heights."""
    sizes = list(sizes)
    shrink = max(1.0, float(np.median([np.sqrt(width * height) for width, height in sizes])) / _COARSE_PX)
    small = resized(picture, picture.shape[1] / shrink, picture.shape[0] / shrink).astype(np.float32)
    margin = _COARSE_PX // 3  # The template may reach beyond the picture.
    padded = cv2.copyMakeBorder(small, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    best, box = -np.inf, (0, 0, small.shape[1], len(small))
    for width, height in sizes:
        tried = resized(template, min(width / shrink, padded.shape[1]), min(height / shrink, padded.shape[0]))
        _, peak, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(padded, tried.astype(np.float32), cv2.TM_CCOEFF_NORMED))
        if peak > best:
            best, box = peak, (x - margin, y - margin, x - margin + tried.shape[1], y - margin + tried.shape[0])
    found = _enlargement(small, picture) @ placement(box, *template.shape[::-1])
    return _refined(template, picture, found, max(1.0, shrink * _COARSE_PX / _FINE_PX), cv2.MOTION_AFFINE)


def _enlargement(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    return placement((0, 0, large.shape[1], large.shape[0]), *small.shape[::-1])


def _refined(template: np.ndarray, picture: np.ndarray, start: np.ndarray, shrink: float, motion: int) -> np.ndarray:
    """Improve a map by maximising correlation. If that does not converge, keep the start."""
    small = [resized(p, p.shape[1] / shrink, p.shape[0] / shrink).astype(np.float32) for p in (template, picture)]
    from_template, from_picture = _enlargement(small[0], template), _enlargement(small[1], picture)
    warp = (np.linalg.inv(from_picture) @ start @ from_template)[:2].astype(np.float32)
    with suppress(cv2.error):
        stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3
        _, warp = cv2.findTransformECC(small[0], small[1], warp, motion, stop, None, 3)  # type: ignore[call-overload]
        found = from_picture @ np.vstack([warp, (0, 0, 1)]) @ np.linalg.inv(from_template)
        if np.abs(found - start)[:2, :2].max() < 0.3 * start.diagonal()[:2].min():
            return found
    return start


def find_cutout(cutout: np.ndarray, mask: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """Return the 3x3 map from a tightly cropped cut-out into a picture. Only the pixels under `mask` count."""
    height, width = cutout.shape
    layers = np.dstack([cutout * mask, mask]).astype(np.float32)
    shrink = max(1.0, np.sqrt(width * height) / _COARSE_PX)
    small = resized(picture, picture.shape[1] / shrink, picture.shape[0] / shrink)
    _, box = _best_fit(layers, small, [zoom / shrink for zoom in ZOOMS[1:-1]])
    found = _enlargement(small, picture) @ placement(box, width, height)
    # Search again round that place, with more pixels and more sizes.
    (left, top), fine = (found[:2, 2] - 0.2 * np.array([width, height]) - 2).clip(0).astype(int), max(1.0, shrink / 2.5)
    near = picture[top : top + int(1.6 * height) + 4, left : left + int(1.6 * width) + 4]
    small = resized(near, near.shape[1] / fine, near.shape[0] / fine)
    _, box = _best_fit(layers, small, np.linspace(0.84, 1.2, 9) / fine)
    return np.array([[1, 0, left], [0, 1, top], [0, 0, 1]]) @ _enlargement(small, near) @ placement(box, width, height)


def _best_fit(layers: np.ndarray, picture: np.ndarray, zooms: Iterable[float]) -> tuple[float, Box]:
    """Find where a cut-out's inside differs least from the picture, and its rim lies on the picture's edges."""
    grey = picture.astype(np.float32) - 100
    squares, rims = grey * grey, edges(picture)
    best, box = -np.inf, (0, 0, picture.shape[1], len(picture))
    for zoom in zooms:
        tried = resized(layers, min(layers.shape[1] * zoom, grey.shape[1]), min(layers.shape[0] * zoom, grey.shape[0]))
        cover = tried[..., 1]
        values, weight, rim = tried[..., 0] / np.maximum(cover, 1e-3) - 100, cover**6, cover * (1 - cover) + 1e-6
        weight /= weight.sum() + 1e-9
        error = cv2.matchTemplate(squares, weight, cv2.TM_CCORR) - cv2.matchTemplate(
            grey, 2 * weight * values, cv2.TM_CCORR
        )
        error = np.log(np.maximum(error + (weight * values**2).sum(), 0) + 10)
        _, peak, _, (x, y) = cv2.minMaxLoc(np.log(cv2.matchTemplate(rims, rim / rim.sum(), cv2.TM_CCORR)) - error)
        if peak > best:
            best, box = peak, (x, y, x + cover.shape[1], y + cover.shape[0])
    return best, box


def find_crossing(first: np.ndarray, box: Box, second: np.ndarray) -> tuple[int, int]:
    """Find the line that two orthogonal cuts share, within a box on the first.

    Returns:
        The first's axis that runs across the second (0 for x, 1 for y), and the line's row in the second.
    """
    rows = _unit_rows(second)
    likeness = []
    for axis, lines in enumerate((first[int(box[1]) : int(box[3]) + 1], first[:, int(box[0]) : int(box[2]) + 1].T)):
        best = (_unit_rows(resized(lines, second.shape[1], len(lines))) @ rows.T).max(0)
        likeness.append((best.max(), axis, int(best.argmax())))
    return max(likeness)[1:]


def _unit_rows(picture: np.ndarray) -> np.ndarray:
    rows = picture - picture.mean(1, keepdims=True, dtype=np.float32)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1)
