"""Tell values that are plainly not HU. Uniform volumes, crops of one tissue and clipped scans pass."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

SAMPLES_PER_AXIS = 96
NORMALISED_LIMIT = 20
PICTURE_RANGE = (0, 255)
AIR_OR_FAT_HU, SOFT_TISSUE_HU = (-1100, -50), (-200, 200)
BELOW_AIR_HU, DENSE_BONE_HU, METAL_HU = -1250, 800, 4000
BODY_FIELD_MM = 150  # A wider field of view takes in some air or fat.
PADDING_VALUES = 2  # The scanner's, and a resampler's.

# Shares of the voxels.
NONE, FEW, SOME, MANY = 0.001, 0.01, 0.05, 0.1
TISSUE_KEPT = 0.15  # Of the soft tissue, by a rescale that is applied to HU: only bone lands in its range.


def why_not_hu(hu: np.ndarray, spacing_mm: ArrayLike, rescale: tuple[float, ...] | None = None) -> str:
    """Return the sign that values are plainly not HU, or "".

    Args:
        rescale: The slope and intercept that were supplied, and have been applied. The identity vouches for a scan
            that was clipped to a window above 0 HU, which cannot otherwise be told from a picture or a mask.
    """
    sample = hu[tuple(slice(None, None, max(1, size // SAMPLES_PER_AXIS)) for size in hu.shape)]
    low, high, vouched = float(sample.min()), float(sample.max()), rescale == (1, 0)
    values = f"its values run from {low:g} to {high:g}"
    if rescale and not vouched and _was_hu((sample - np.float32(rescale[1])) / rescale[0], sample):
        return f"{values}: the file was in HU already"
    if low == high:
        return ""
    if max(-low, high) <= NORMALISED_LIMIT and ((low >= 0 and not vouched) or (sample % 1).any()):
        return f"{values}, like a mask or a normalised image"
    if (low, high) == PICTURE_RANGE and not rescale:
        return f"{values}, like a windowed picture"
    counts = np.sort(np.unique(np.rint(sample[sample < BELOW_AIR_HU]), return_counts=True)[1])
    if high < AIR_OR_FAT_HU[0] or counts[:-PADDING_VALUES].sum() > MANY * sample.size:
        return f"{values}, much of it far below air, as after a second rescale"
    dense = np.mean(sample > DENSE_BONE_HU)
    if _share(sample, AIR_OR_FAT_HU) < NONE and dense > (MANY if low < 0 or vouched else FEW):
        return f"{values}, like stored values without their intercept"
    if np.mean(sample > METAL_HU) > MANY:
        return f"{values}, much of it denser than bone"
    field_mm = min(np.multiply(hu.shape[:2], np.asarray(spacing_mm)[:2]))
    if low >= 0 and not vouched and field_mm >= BODY_FIELD_MM and len(np.unique(sample)) > 64:
        return f"{values}, with no air or fat"
    return ""


def _share(values: np.ndarray, limits: tuple[int, int]) -> float:
    return float(np.mean((values > limits[0]) & (values < limits[1])))


def _was_hu(before: np.ndarray, after: np.ndarray) -> bool:
    """Stored values are not negative where the scan has air or fat, and the right rescale brings out soft tissue."""
    tissue_before, tissue_after = _share(before, SOFT_TISSUE_HU), _share(after, SOFT_TISSUE_HU)
    turns_to_bone = np.mean((after > DENSE_BONE_HU) & (before <= DENSE_BONE_HU)) > MANY
    return _share(before, AIR_OR_FAT_HU) > SOME and bool(tissue_after < TISSUE_KEPT * tissue_before or turns_to_bone)
