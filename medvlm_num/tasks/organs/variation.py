"""How patients and scanners differ, added to the looks that the anatomy encoder learns from."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from medvlm_num.model.backbones.anatomy_encoder import SOFT_WINDOW_HU
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs.looks import AIR_HU, FINE_MM

Rng = np.random.Generator
FAT_HU, PLAIN_HU = -100, 42  # The second is blood, or an organ, without contrast.
BYTE_WINDOW_HU = (0, 255)
ANEURYSM_MM = 32

# Structures whose density changes together, with the range of their mean in HU over all phases and diseases.
_DENSITIES = (
    ((s.LIVER,), 10, 150),
    ((s.SPLEEN,), 35, 180),
    (s.KIDNEYS, 30, 240),
    (s.AORTIC_PARTS, 35, 400),
    ((s.CAVA,), 35, 190),
    ((s.PULMONARY,), 35, 400),
    ((s.HEART,), 35, 220),
    ((s.PANCREAS,), 25, 130),
    ((s.GALLBLADDER,), 0, 60),
)


def smooth_noise(rng: Rng, shape: Sequence[int], grain_px: float) -> np.ndarray:
    """Return a random field [y, x] of about unit size, which varies over `grain_px`."""
    grains = rng.standard_normal([2 + int(size / grain_px) for size in shape], np.float32)
    return cv2.resize(grains, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def placed(rng: Rng, shape: Sequence[int], centre: np.ndarray) -> np.ndarray:
    """Return where each pixel of a turned, stretched and bent look lies in its source, as x and y: [2, y, x].

    Looks are never mirrored, since structures have sides.
    """
    turn = rng.normal(0, 0.1 if rng.random() < 0.85 else 0.3)
    zoom = np.exp(rng.uniform(-0.24, 0.17) + rng.uniform(-0.1, 0.1, 2)).tolist()
    y, x = np.ogrid[: shape[0], : shape[1]]
    x, y = (x - shape[1] / 2).astype(np.float32) * zoom[0], (y - shape[0] / 2).astype(np.float32) * zoom[1]
    cos, sin, bend_px = float(np.cos(turn)), float(np.sin(turn)), rng.uniform(0, 5)
    where = np.stack([cos * x - sin * y + float(centre[0]), sin * x + cos * y + float(centre[1])])
    for axis in where:
        axis += bend_px * smooth_noise(rng, shape, 50)
    return where


def swell(where: np.ndarray, centre: np.ndarray, radius_px: float, factor: float) -> None:
    """Change `placed`'s map so that a disc of the source grows by `factor`, and pushes its surroundings away."""
    offset = where - centre.astype(np.float32)[:, None, None]
    distance = np.sqrt(offset[0] ** 2 + offset[1] ** 2) + 1e-3
    grown = float(radius_px * factor)
    beyond = np.maximum(distance - grown, 0)
    shift = np.minimum(distance, grown) * float(1 - 1 / factor) * np.exp(-beyond / (grown + 8))
    where -= offset * (shift / distance)


def _soft(mask: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(mask.astype(np.float32), (3, 3), 0.7)


def enhance(rng: Rng, hu: np.ndarray, codes: np.ndarray, members: dict[str, np.ndarray]) -> None:
    """Give the labelled organs of `hu` [3, y, x] the densities of another contrast phase.

    Args:
        codes, members: The labels [y, x], and for each name which codes belong to it.
    """
    counts = np.bincount(codes[::2, ::2].ravel(), minlength=len(next(iter(members.values()))))
    sums = np.bincount(codes[::2, ::2].ravel(), hu[1, ::2, ::2].ravel(), len(counts))
    shifts = np.zeros(len(counts), np.float32)
    for names, low, high in _DENSITIES:
        own = np.any([members.get(name, counts < 0) for name in names], 0)
        if counts[own].any() and rng.random() < 0.6:
            shifts[own] = (
                low + (high - low) * rng.random() ** 1.5 - sums[own].sum() / counts[own].sum()
            ) * rng.random()
    # Fat that an outline takes in stays fat, so that the edge still lies where the scan has it.
    hu += _soft(shifts[codes]) * np.clip((hu + 50) / 70, 0, 1)


def add_masses(rng: Rng, hu: np.ndarray, organ: np.ndarray) -> None:
    """Put cysts or tumours inside an organ, whose outline includes them."""
    blobs = smooth_noise(rng, organ.shape, rng.uniform(8, 40)) > rng.uniform(0.5, 1.5)
    inside = rng.uniform(0, 110) + rng.uniform(0, 15) * smooth_noise(rng, organ.shape, 4)
    hu += _soft(blobs & organ) * rng.uniform(0.6, 1) * (inside - hu) * (hu > -30)


def add_fluid(rng: Rng, hu: np.ndarray, organ: np.ndarray) -> None:
    """Turn the fat round an organ into ascites."""
    near = cv2.distanceTransform((~organ).view(np.uint8), cv2.DIST_L2, 3) < rng.uniform(4, 14)
    hu += _soft(near & ~organ) * np.maximum(rng.uniform(0, 20) - hu, 0) * (hu > 2 * FAT_HU)


def age_aorta(rng: Rng, hu: np.ndarray, aorta: np.ndarray) -> None:
    """Line the aorta with thrombus and plaque, which its outer wall encloses."""
    depth = cv2.distanceTransform(aorta.view(np.uint8), cv2.DIST_L2, 3)
    if rng.random() < (0.9 if depth.max() * FINE_MM > ANEURYSM_MM / 2 else 0.15):
        lining = depth.max() * (rng.uniform(0, 0.5) + 0.3 * smooth_noise(rng, aorta.shape, 3 * depth.max()))
        hu += rng.uniform(0, 120) * _soft(aorta) * (hu[1][aorta].mean() < 100)
        hu += _soft(aorta & (depth < lining)) * (PLAIN_HU + rng.normal(0, 8) - hu)
    if rng.random() < 0.6:
        hu += rng.uniform(150, 700) * _soft(aorta & (depth < 1.5) & (smooth_noise(rng, aorta.shape, 5) > 0.5))


def inflame(rng: Rng, hu: np.ndarray, gallbladder: np.ndarray) -> None:
    """Give the gallbladder a wall that takes up contrast, and perhaps stones, which sink to its back."""
    depth = cv2.distanceTransform(gallbladder.view(np.uint8), cv2.DIST_L2, 3)
    hu += rng.uniform(0, 80) * _soft(gallbladder & (depth < rng.uniform(1.2, 2.8)))
    if rng.random() < 0.4:
        sunk = np.arange(len(depth))[:, None] > np.nonzero(gallbladder)[0].mean()
        stones = sunk & (depth > 1.5) & (smooth_noise(rng, depth.shape, rng.uniform(3, 8)) > rng.uniform(0, 1))
        hu += rng.uniform(40, 400) * _soft(stones)


def add_table(rng: Rng, hu: np.ndarray) -> None:
    """Put a table behind the body, or in front of a prone one."""
    rows = np.flatnonzero((hu[1] > AIR_HU / 2).any(1))
    if not len(rows):
        return
    side = 1 if rng.random() < 0.9 else -1
    table, x = np.zeros(hu.shape[1:], np.float32), np.linspace(-1, 1, 15) * rng.uniform(110, 170)
    sag = rng.uniform(0, 1.5e-3) * x**2
    for gap in np.cumsum(rng.uniform(2, 22, rng.integers(1, 4))):
        line = np.column_stack([x + hu.shape[2] / 2, rows[-(side > 0)] + side * (gap - sag)])
        cv2.polylines(table, [line.astype(np.int32)], False, (rng.uniform(500, 1500),), int(rng.integers(1, 4)))
    hu += table * (hu < 0.9 * AIR_HU)


def add_arms(rng: Rng, hu: np.ndarray, trunk: np.ndarray) -> None:
    """Lay arms beside the trunk, clear of it."""
    rows, columns = np.flatnonzero(trunk.any(1)), np.flatnonzero(trunk.any(0))
    arms = np.full(trunk.shape, AIR_HU, np.float32)
    for edge, side in zip(columns[[0, -1]] if len(columns) else (), (-1, 1), strict=False):
        radius = rng.uniform(25, 50) / FINE_MM
        centre = int(edge + side * (radius + rng.uniform(2, 12))), int(rows.mean() + rng.normal(10, 15))
        for share, density in ((1, FAT_HU), (rng.uniform(0.6, 0.9), 50), (0.28, 900), (0.15, 30)):
            cv2.circle(arms, centre, int(radius * share), (density,), -1)
    np.maximum(hu, _soft(arms), out=hu)


def rescan(rng: Rng, hu: np.ndarray, floor_hu: float) -> tuple[np.ndarray, float]:
    """Return the look as another dose, kernel and export would show it, and the least HU that it then holds."""
    if floor_hu >= BYTE_WINDOW_HU[0]:
        if rng.random() < 0.6:  # What was clipped away is mostly fat.
            hu = hu + np.stack([_soft(np.clip(1 - image / 8, 0, 1)) for image in hu]) * rng.uniform(-125, -80)
        return hu * rng.uniform(0.85, 1.2), floor_hu
    if rng.random() < 0.25:
        hu = np.stack([cv2.GaussianBlur(image, (5, 5), 0.9) for image in hu])
    if rng.random() < 0.4:  # Contrast in all that takes it up, or less of it.
        hu += np.clip(hu - PLAIN_HU, 0, 150) * rng.uniform(-0.6, 0.5)
    hu = hu * rng.uniform(0.95, 1.05) + rng.normal(0, 8)
    if rng.random() < 0.4:
        hu += rng.uniform(10, 90) * (rng.random(hu.shape, np.float32) - 0.5)
    if floor_hu <= AIR_HU / 2 and (kind := rng.random()) < 0.35:
        low, high = SOFT_WINDOW_HU if kind < 0.22 else BYTE_WINDOW_HU
        return hu.clip(low, high), low
    return np.maximum(hu, AIR_HU), floor_hu
