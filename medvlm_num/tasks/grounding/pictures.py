"""Plain operations on pictures and boxes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from dicom_tools import InputError
from medvlm_num.tasks.grounding.wording import Box

MAX_SIDE_PX = 8192


def read_picture(path: Path) -> np.ndarray:
    """Read an image as uint8: [height, width] if grey, else [height, width, RGB]."""
    data = np.fromfile(path, np.uint8)
    picture = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR) if len(data) else None
    if picture is None or max(picture.shape) > MAX_SIDE_PX:
        raise InputError(f"{path.name} is not an image of at most {MAX_SIDE_PX} pixels a side")
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)


def resized(picture: np.ndarray, width: float, height: float) -> np.ndarray:
    """Resize without aliasing."""
    size = max(1, round(width)), max(1, round(height))
    # Halving is far faster than other ratios.
    while all(have >= 2 * want and have % 2 == 0 for have, want in zip(picture.shape[1::-1], size, strict=True)):
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinks = picture.shape[1] > 1.5 * size[0] or picture.shape[0] > 1.5 * size[1]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def shrunk(picture: np.ndarray, side: int) -> np.ndarray:
    """Return a picture whose longer side is at most `side`."""
    zoom = side / max(picture.shape[:2])
    return picture if zoom >= 1 else resized(picture, picture.shape[1] * zoom, len(picture) * zoom)


def grey(picture: np.ndarray) -> np.ndarray:
    """Return a picture's brightness."""
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def rgb(picture: np.ndarray) -> np.ndarray:
    """Return a picture with three colours."""
    return picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)


def sides(picture: np.ndarray) -> np.ndarray:
    """Return width, height, width, height: the factor from a box in shares of a picture to one in its pixels."""
    return np.array(picture.shape[1::-1] * 2, float)


def box_of(mask: np.ndarray) -> Box:
    """Return the outer edges of a mask's pixels, or zeros if it has none."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return x, y, x + width, y + height


def cropped(picture: np.ndarray, field: Sequence[int], width: int, height: int) -> np.ndarray:
    """Resample a box of whole pixels that overlaps the picture, with black beyond its edges."""
    (x1, y1, x2, y2), (rows, columns) = field, picture.shape[:2]
    inside = picture[max(y1, 0) : y2, max(x1, 0) : x2]
    beyond = max(-y1, 0), max(y2 - rows, 0), max(-x1, 0), max(x2 - columns, 0)
    return resized(cv2.copyMakeBorder(inside, *beyond, cv2.BORDER_CONSTANT), width, height)
