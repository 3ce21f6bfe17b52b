"""Lesions put into what the finder is shown, and how scanners differ."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from medvlm_num.tasks.finding.sheets import SOFT_HU, Shown
from medvlm_num.tasks.measuring.examples.appearance import blurred, log_uniform, noise

Rng = np.random.Generator
_KNOTS_HU = np.array([0, 40, 90, 160, 255])  # Of the curve that stands for another amount of contrast.
_CURVE_SPREADS = 0.25 * np.array([0.6, 1, 1, 1])


def with_nodule(rng: Rng, shown: Shown, hu: np.ndarray, share: np.ndarray, blur_px: float) -> Shown:
    """Put what `hu` shows under `share` into a lung. Sometimes it reaches into a neighbouring slice."""
    if shown.deep is None:
        return shown
    deep = shown.deep.copy()
    for image, weight in zip(deep, (1, rng.random() * (rng.random() < 0.3)), strict=False):
        image += weight * cv2.GaussianBlur(share * np.maximum(hu - image, 0), (0, 0), blur_px)
    return replace(shown, soft=np.where(share > 0.5, deep[0].clip(*SOFT_HU), shown.soft), deep=deep)


def real_contrast(soft: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return by how many HU a real lesion differs from its organ."""
    ring = (cv2.dilate(mask, np.ones((7, 7))) > 0) & (mask < 0.1) & (soft > 20)
    return soft - (np.median(soft[ring]) if ring.any() else 100)


def drawn_contrast(rng: Rng, mask: np.ndarray, *, is_dark: bool) -> np.ndarray:
    """Return by how many HU a drawn lesion differs from its organ. Some have a rim."""
    step = log_uniform(rng, 14, 110) * (-1 if is_dark else 0.7)
    inner = cv2.GaussianBlur(mask, (0, 0), 1.5)
    contrast = step * (1 + rng.uniform(0, 0.3) * noise(rng, (1, *mask.shape), 3)[0])
    return (contrast + (rng.random() < 0.35) * rng.uniform(-30, 40) * 4 * inner * (1 - inner)).astype(np.float32)


def with_mass(rng: Rng, shown: Shown, contrast: np.ndarray, mask: np.ndarray, row: int) -> tuple[Shown, np.ndarray]:
    """Put a lesion into the organ of a row of the context, and return the part of its mask that lies in it."""
    organ = cv2.resize(np.ascontiguousarray(shown.context[..., row]), mask.shape) > 100
    mask, soft = mask * organ * (shown.soft > 10), shown.soft
    level = float(np.median(soft[mask > 0.5])) if (mask > 0.5).any() else 0
    grain = np.clip(soft - cv2.GaussianBlur(soft, (0, 0), 1.2), -10, 10)
    share = cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.3, 1))
    return replace(shown, soft=soft + share * ((level + contrast).clip(5, 255) + grain - soft)), mask


def rescanned(rng: Rng, shown: Shown, pixel_mm: float) -> Shown:
    """Show it with another dose, kernel and amount of contrast."""
    steps = np.diff(_KNOTS_HU) * np.exp(rng.normal(0, _CURVE_SPREADS))
    soft = np.interp(np.arange(256), _KNOTS_HU, np.r_[0, steps.cumsum()])
    soft = np.maximum(soft, np.interp(np.arange(256), (215, 255), (0, 255))).astype(np.float32)  # Bone stays white.
    soft = soft[(shown.soft.clip(*SOFT_HU) + 0.5).astype(np.uint8)]
    deep, grain = shown.deep, noise(rng, (1, *soft.shape), 1 / pixel_mm)
    if rng.random() < 0.3:
        smooth = blurred(soft[None], rng.uniform(0.4, 0.7))[0]
        soft = smooth if rng.random() < 0.6 else 2 * soft - smooth
    if rng.random() < 0.5:
        soft += (soft > 0) * log_uniform(rng, 3, 15) * grain[0]
    if deep is not None:
        deep = deep + rng.uniform(0, 50) * grain + rng.normal(0, 30) * (deep < -500)
    return replace(shown, soft=soft.clip(*SOFT_HU), deep=deep)
