"""What differs between scanners and scans, added to views [slices, y, x] in HU."""

from __future__ import annotations

import cv2
import numpy as np

from medvlm_num.views import AIR_HU, UNITS, View


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a value whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_warp(rng: np.random.Generator, *, turn: float = np.pi, stretch: float = 0.12) -> np.ndarray:
    """Return a 2x2 matrix that turns by up to `turn`, and stretches without changing areas. Free turns also mirror."""

    def rotation(angle: float) -> np.ndarray:
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    axis = rotation(rng.uniform(0, np.pi))
    matrix = (
        rotation(rng.uniform(-turn, turn)) @ axis @ np.diag(np.exp(rng.uniform(0, stretch) * np.r_[1, -1])) @ axis.T
    )
    return matrix[::-1] if turn == np.pi and rng.random() < 0.5 else matrix


def blurred(hu: np.ndarray, sigma_px: float) -> np.ndarray:
    """Blur each slice."""
    return np.stack([cv2.GaussianBlur(image, (0, 0), sigma_px) for image in hu])


def noise(rng: np.random.Generator, shape: tuple[int, ...], grain_px: float) -> np.ndarray:
    """Return noise whose grains are `grain_px` wide, of unit size before any averaging into larger pixels."""
    count, size, _ = shape
    coarse = max(2, round(size / max(grain_px, 1)))
    grains = rng.standard_normal((count * coarse, coarse), np.float32) * min(grain_px, 1)
    return cv2.resize(grains, (size, count * size), interpolation=cv2.INTER_CUBIC).reshape(shape)


def rescanned(rng: np.random.Generator, hu: np.ndarray, pixel_mm: float, *, most_noise: float) -> np.ndarray:
    """Return the view as another kernel, dose and calibration would show it."""
    kernel = rng.random()
    if kernel < 0.35 and (sigma_px := rng.uniform(0.3, 0.8) / pixel_mm) > 0.3:
        soft = blurred(hu, sigma_px)
        hu = soft if kernel < 0.2 else hu + rng.uniform(0.3, 1.5) * (hu - soft)
    if rng.random() < 0.55:
        hu = hu + log_uniform(rng, 4, most_noise) * noise(rng, hu.shape, rng.uniform(0.6, 1.4) / pixel_mm)
    return np.maximum(hu * rng.uniform(0.96, 1.04) + rng.normal(0, 10), AIR_HU)


def pixel_centres(size: int) -> np.ndarray:
    """Return each pixel's x and y in view units, as [y, x, 2]."""
    along = (np.arange(size) + 0.5) * UNITS / size
    return np.stack(np.meshgrid(along, along), -1)


def window(view: View, low: np.ndarray, high: np.ndarray, *, feather: float) -> np.ndarray:
    """Return [y, x] weights: 1 between the voxel indices `low` and `high`, fading inwards over `feather` voxels."""
    voxel = view.volume.to_voxel(view.to_lps(pixel_centres(view.size), view.ks[0]))
    i, j = voxel[..., 0], voxel[..., 1]
    depth = np.minimum(np.minimum(i - low[0], high[0] - i), np.minimum(j - low[1], high[1] - j))
    return np.clip(depth / feather, 0, 1).astype(np.float32)


def furnished(rng: np.random.Generator, hu: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Put a table, and sometimes arms, round a body that was stored without them."""
    turns = int(rng.choice(4, p=[0.85, 0.03, 0.09, 0.03]))  # A prone patient has the table in front.
    hu = np.rot90(hu, turns, (1, 2))
    body = hu[0] > -500
    if not body.any():
        return np.rot90(hu, -turns, (1, 2))
    y, x = np.indices(body.shape, np.float32) * pixel_mm
    x = x - x[body].mean() - rng.normal(0, 15)
    below = y + rng.uniform(0, 1.2e-3) * x**2
    below = below - below[body].max() - rng.choice([0, rng.uniform(0, 25)])
    extra = np.zeros(body.shape, np.float32)
    for depth_mm in np.cumsum([2, *rng.uniform(8, 45, rng.integers(3))]):
        thickness_mm = log_uniform(rng, 1.5, 9)
        cover = np.clip((thickness_mm + pixel_mm) / 2 - np.abs(below - depth_mm), 0, min(thickness_mm, pixel_mm))
        extra += rng.uniform(600, 1500) * cover / pixel_mm
    extra += rng.uniform(0, 130) * ((below > 0) & (below < depth_mm))
    extra *= np.abs(x) < rng.uniform(170, 260)
    if rng.random() < 0.15:
        for side, edge in ((-1, x[body].min()), (1, x[body].max())):
            radius = rng.uniform(25, 50)
            distance = np.hypot(x - edge - side * (radius + rng.uniform(8, 40)), y - y[body].mean() - rng.normal(0, 30))
            extra = np.maximum(extra, rng.uniform(930, 1060) * np.clip((radius - distance) / pixel_mm, 0, 1))
    return np.rot90(np.maximum(hu, AIR_HU + extra), -turns, (1, 2))
