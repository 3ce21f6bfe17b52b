"""How much of an object lies against the edge of the scanned field."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from medvlm_num.views import AIR_HU, UNITS, View

_TISSUE_HU = -930.0  # Above the noise of air, and below most lung.


def _border(hu: np.ndarray) -> np.ndarray:
    """Return the pixels [count, 2] round a slice's field: its frame, and its circle if it is blank outside that."""
    width, height = hu.shape
    sides = [np.c_[np.arange(width), np.full(width, j)] for j in (0, height - 1)]
    sides += [np.c_[np.full(height, i), np.arange(height)] for i in (0, width - 1)]
    if width == height:
        turn = np.linspace(0, 2 * np.pi, round(np.pi * width), endpoint=False)
        rays = np.c_[np.cos(turn), np.sin(turn)]
        inner, outer = (np.rint((width - 1) / 2 + (width / 2 + px) * rays).astype(int) for px in (-2.5, 2.5))
        outer = outer[((outer >= 0) & (outer < width)).all(1)]
        if len(outer) and hu[tuple(outer.T)].max() <= AIR_HU:
            return inner
    return np.concatenate(sides)


def edge_contact_mm(view: View, k: int, shape: Sequence[np.ndarray]) -> np.ndarray:
    """Return how far an outline in view units runs along the field's edge: at the sides, and in front or behind."""
    hu = view.volume.slice(k)
    border = _border(hu)
    border = border[hu[tuple(border.T)] > _TISSUE_HU]
    xy = view.xy_of(view.volume.to_lps(np.c_[border, np.full(len(border), k)]))
    points = np.concatenate(shape)
    slack = UNITS / view.size
    xy = xy[((xy > points.min(0) - slack) & (xy < points.max(0) + slack)).all(1)]
    contours = [contour.astype(np.float32) for contour in shape]
    touching = xy[[any(cv2.pointPolygonTest(c, point, True) > -slack for c in contours) for point in xy.tolist()]]
    offsets = np.abs(touching - (points.min(0) + points.max(0)) / 2) / np.maximum(np.ptp(points, axis=0), 1e-6)
    return np.bincount(offsets.argmax(1), minlength=2) * view.volume.spacing_mm[:2].mean()
