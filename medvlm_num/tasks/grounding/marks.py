"""Find the box that has been drawn on a picture, and paint it out."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

_DRAWN_SHARE = 0.85  # Of each of a box's four sides.
_MOST_PARTS, _LEAST_SIDE_PX = 4, 4


def _inks(picture: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the pixels that may be ink, from pure red, through red that JPEG has dulled, to any strong colour."""
    red, green, blue = cv2.split(picture)
    redness = cv2.subtract(red, cv2.max(green, blue))
    yield from (redness > least for least in (250, 170, 70))
    yield cv2.subtract(cv2.max(red, cv2.max(green, blue)), cv2.min(red, cv2.min(green, blue))) > 150


def drawn_box(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the box that a coloured line encloses, and that line's pixels, if the picture has one."""
    for ink in _inks(picture) if picture.ndim == 3 else ():
        if not ink.any():
            continue
        _, parts, stats, _ = cv2.connectedComponentsWithStats(ink.view(np.uint8))
        for part in 1 + np.argsort(-stats[1:, 2] * stats[1:, 3])[:_MOST_PARTS]:
            x, y, width, height, area = stats[part].tolist()
            own = parts[y : y + height, x : x + width] == part
            if min(width, height) < _LEAST_SIDE_PX:
                continue
            # A side that the picture's edge cuts off need not be drawn.
            cut = y == 0, y + height == len(ink), x == 0, x + width == ink.shape[1]
            drawn = [side.any(0).mean() >= _DRAWN_SHARE for side in (own[:2], own[-2:], own.T[:2], own.T[-2:])]
            hollow = not own[height // 2, width // 2] and area < 8 * (width + height) * max(ink.shape) / 224
            if hollow and sum(drawn) >= 2 and all(np.logical_or(drawn, cut)):
                inset = (area / (2 * (width + height)) - 1) / 4  # A thick line may lie inside the box or astride it.
                return np.array([x + inset, y + inset, x + width - inset, y + height - inset]), parts == part
    return None


def painted_out(picture: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """Return a copy in which the ink has the colours round it."""
    x, y, width, height = cv2.boundingRect(ink.view(np.uint8))
    near, side = np.s_[max(y - 4, 0) : y + height + 4, max(x - 4, 0) : x + width + 4], (max(ink.shape) // 100 + 3) | 1
    clean, inked = picture.copy(), ink[near]
    total = cv2.blur(cv2.copyTo(picture[near], (~inked).view(np.uint8)).astype(np.float32), (side, side))
    clean[near][inked] = total[inked] / np.maximum(
        cv2.blur((~inked).astype(np.float32), (side, side))[inked, None], 1e-3
    )
    return clean
