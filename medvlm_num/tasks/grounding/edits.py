"""What the task maker does to a finished picture: change a region, shift it, cut a piece out, or draw a box."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from medvlm_num.tasks.grounding.pictures import box_of, grey, resized, rgb
from medvlm_num.tasks.grounding.wording import Box


def changed(picture: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy with one region altered, and that region as 0 and 1. Its edge is hard or soft."""
    size = np.array(picture.shape[1::-1])
    sides = size.min() * np.exp(rng.uniform(np.log(0.05), np.log(0.3)) + rng.normal(0, 0.25, 2))
    width, height = sides = sides.clip(4, size // 2).astype(int)
    (x, y), (from_x, from_y) = (rng.uniform(0.08, 0.92, (2, 2)) * (size - sides)).astype(int)
    u, v = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in sides))
    shape, angle = rng.random(), np.arctan2(v, u)
    bumps = sum(rng.uniform(0, 0.35 / n) * (1 + np.cos(n * angle + rng.uniform(0, 7))) for n in (2, 3, 5))
    depth = 1.01 - (np.maximum(abs(u), abs(v)) if shape < 0.4 else np.hypot(u, v) + bumps * (shape > 0.65))
    weight = (depth / (1e-3 if rng.random() < 0.55 else rng.uniform(0.08, 0.4))).clip(0, 1)
    where = np.s_[y : y + height, x : x + width]
    old, way = picture[where].astype(np.float32), rng.random()
    if way < 0.45:
        new = picture[from_y : from_y + height, from_x : from_x + width]
    elif way < 0.7:
        new = old + rng.uniform(15, 80) * rng.choice((-1, 1))
    elif way < 0.78:
        new = cv2.GaussianBlur(old, (0, 0), rng.uniform(2, 6))
    elif way < 0.86:
        new = np.flip(old, int(rng.integers(2)))
    else:
        new = rng.uniform(0, 255) + resized(rng.normal(0, rng.uniform(0, 25), (9, 9, *old.shape[2:])), width, height)
    edited, mask = picture.copy(), np.zeros(picture.shape[:2], np.uint8)
    edited[where] = (old + weight.reshape(*weight.shape, *[1] * (old.ndim - 2)) * (new - old)).round().clip(0, 255)
    mask[where] = weight > 0.25
    return edited, mask


def shifted(picture: np.ndarray, shift: np.ndarray, border: int, degrees: float = 0.0) -> np.ndarray:
    """Move a picture by x and y pixels, after turning it about its middle."""
    matrix = cv2.getRotationMatrix2D((picture.shape[1] / 2, len(picture) / 2), degrees, 1)
    matrix[:, 2] += shift
    return cv2.warpAffine(picture, matrix, picture.shape[1::-1], borderMode=border)


def cut_out(picture: np.ndarray, mask: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the masked pixels on a plain ground: in place, moved, cropped, enlarged or stretched to the frame."""
    ground = int(rng.choice((0, 255, 128), p=(0.88, 0.08, 0.04)))
    whole = np.where(mask.reshape(*mask.shape, *[1] * (picture.ndim - 2)), picture, np.uint8(ground))
    x1, y1, x2, y2 = map(int, box_of(mask))
    piece, way, size = whole[y1:y2, x1:x2], rng.random(), np.array(picture.shape[1::-1])
    if way < 0.3:
        return whole if way < 0.2 else piece
    if way < 0.55:
        return resized(piece, *size)
    sides = np.array(piece.shape[1::-1])
    most = (size / sides).min()
    piece = resized(piece, *(sides * (1 if way < 0.65 else most if way < 0.8 else rng.uniform(min(0.8, most), most))))
    spare = size - piece.shape[1::-1]
    left, top = (spare * rng.random(2)).astype(int)
    return cv2.copyMakeBorder(
        piece, top, spare[1] - top, left, spare[0] - left, cv2.BORDER_CONSTANT, value=(ground,) * 3
    )


def with_box(picture: np.ndarray, box: Box, rng: Generator) -> np.ndarray:
    """Draw a red line along a box, just inside it or astride it."""
    drawn, (x1, y1, x2, y2) = rgb(picture).copy(), map(int, box)
    thickness = max(1, round(max(picture.shape) / 336 * rng.uniform(0.6, 3.4)))
    for inset in np.arange(thickness) - thickness // 2 * rng.integers(2):
        cv2.rectangle(drawn, (x1 + inset, y1 + inset), (x2 - 1 - inset, y2 - 1 - inset), (255, 0, 0))
    return drawn


def detail(picture: np.ndarray) -> float:
    """Return the spread of a picture's brightness, in grey levels."""
    return float(cv2.meanStdDev(grey(picture))[1][0, 0])
