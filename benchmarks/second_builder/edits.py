"""Alter one region of a picture, as the two difference tasks do."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.second_builder.shots import SIDE, Shot, Unfair, bounds

EDITS = ("hard paste", "soft paste", "hard paste", "foreign paste", "anomaly", "turned paste", "soft paste", "erasure")
VISIBLE_LEVELS = 10
# An edit must show over this share of its region, and reach this share of the box's width and height.
VISIBLE_SHARE, VISIBLE_REACH = 0.5, 0.9


def _region(rng: Generator, kind: str) -> np.ndarray:
    half = np.exp(rng.uniform(np.log(10), np.log(45)) + rng.uniform(-0.35, 0.35, 2))
    centre = rng.uniform(half + 24, SIDE - half - 24)
    if kind in ("hard paste", "foreign paste", "turned paste"):
        degrees = rng.uniform(-45, 45) if kind == "turned paste" else 0
        corners = cv2.boxPoints((tuple(centre), tuple(2 * half), degrees))
    else:
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        radii = 1 + sum(rng.uniform(0, 0.12) * np.sin(n * angles + rng.uniform(0, 7)) for n in (2, 3, 5))
        corners = centre + half * np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    return cv2.fillPoly(np.zeros((SIDE, SIDE), np.uint8), [corners.round().astype(np.int32)], 1)


def altered(rng: Generator, picture: np.ndarray, donor: np.ndarray, kind: str) -> Shot:
    """Return the picture with one of `EDITS` made. `donor` is another picture, for foreign pastes."""
    region = _region(rng, kind)
    weight = region.astype(np.float32)
    if kind in ("soft paste", "anomaly", "erasure"):
        weight = cv2.GaussianBlur(weight, (0, 0), rng.uniform(1, 2.5))
    if kind == "anomaly":
        mottle = cv2.resize(rng.normal(0, 9, (40, 40)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
        filling = picture + (mottle + rng.choice([-1, 1]) * rng.uniform(25, 70)).reshape(_flat(picture))
    elif kind == "erasure":
        filling = cv2.blur(picture, (61, 61))
    else:
        source = donor if kind == "foreign paste" and donor.shape == picture.shape else picture
        filling = np.roll(source, rng.integers(-110, 110, 2), (0, 1))
    weight = weight.reshape(_flat(picture))
    result = np.clip(picture * (1 - weight) + filling * weight, 0, 255).round().astype(np.uint8)
    seen = (np.atleast_3d(cv2.absdiff(result, picture)).max(2) >= VISIBLE_LEVELS) & (region > 0)
    reach, full = (np.diff(np.reshape(bounds(mask), (2, 2)), axis=0) for mask in (seen, region))
    on_tissue = np.mean(picture[region > 0] > VISIBLE_LEVELS) > VISIBLE_SHARE
    if not on_tissue or seen.sum() < VISIBLE_SHARE * region.sum() or (reach < VISIBLE_REACH * full).any():
        raise Unfair
    return Shot(result, region > 0)


def _flat(picture: np.ndarray) -> tuple[int, ...]:
    """Return the shape in which one plane applies to all of a picture's channels."""
    return (SIDE, SIDE, 1)[: picture.ndim]


def grainy(rng: Generator, picture: np.ndarray, levels: float) -> np.ndarray:
    """Add noise of this standard deviation."""
    return np.clip(picture + levels * rng.standard_normal(picture.shape, np.float32), 0, 255).round().astype(np.uint8)
