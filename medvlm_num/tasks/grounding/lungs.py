"""Lungs found by thresholding, so that a chest CT without a mask gives questions too."""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage

LUNGS = {1: "right lung", 2: "left lung"}


def largest_piece(mask: np.ndarray) -> np.ndarray:
    """Return the largest connected part of a boolean image, as 0 and 1."""
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    count, pieces = cv2.connectedComponents(pixels)
    return pixels if count <= 2 else (pieces == np.bincount(pieces[mask]).argmax()).view(np.uint8)


def inner_air(plane: np.ndarray) -> np.ndarray:
    """Return the air that the body encloses, as 0 and 1."""
    tissue = plane > -500
    body = np.zeros(plane.shape, np.uint8)
    outlines, _ = cv2.findContours(tissue.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(body, sorted(outlines, key=cv2.contourArea)[-1:], -1, 1, cv2.FILLED)
    return body & ~tissue


def find_lungs(hu: np.ndarray, spacing_mm: tuple[float, ...]) -> np.ndarray:
    """Label the lungs: enclosed air that is denser than gas and somewhere large, less the airways."""
    air = np.stack([inner_air(plane) for plane in hu])
    pieces, _ = ndimage.label(air)
    lungs = np.zeros(hu.shape, np.uint8)
    inside = np.zeros(hu.shape, bool)
    for value, where in enumerate(ndimage.find_objects(pieces), 1):
        own = pieces[where] == value
        if own.sum((1, 2)).max() * spacing_mm[1] * spacing_mm[2] > 4000 and np.median(hu[where][own]) > -940:
            inside[where] |= own
    vessel, airway = (
        cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(mm / spacing_mm[2]) | 1,) * 2) for mm in (4.0, 11.0)
    )
    for z in np.flatnonzero(inside.any((1, 2))):
        x, _, width, _ = cv2.boundingRect(largest_piece(hu[z] > -500))
        sides = 1 + (np.arange(hu.shape[2]) > x + width / 2).astype(np.uint8)
        solid = cv2.morphologyEx(inside[z].view(np.uint8), cv2.MORPH_CLOSE, vessel)
        count, parts, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(solid, cv2.MORPH_OPEN, airway))
        for part in range(1, count):
            own = parts == part
            leftness = own.sum(0) @ (sides - 1.0) / stats[part, cv2.CC_STAT_AREA]
            lungs[z] += own * (sides if 0.25 < leftness < 0.75 else np.uint8(1 + round(leftness)))
    return lungs
