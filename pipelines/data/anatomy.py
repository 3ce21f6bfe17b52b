"""Label the body, the lungs and the trachea by thresholds, and leave out the slices where that is unsound."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.measure import regionprops

from dicom_tools import Volume

BODY, LEFT_LUNG, RIGHT_LUNG, TRACHEA = "body", "left lung", "right lung", "trachea"
MIN_LUNG_MM2 = 600.0


@dataclass(frozen=True)
class Labelled:
    """A mask [i, j, k], and the slices on which it can be trusted, including those where it is rightly empty."""

    mask: np.ndarray
    slices: list[int]


def _eroded(mask: np.ndarray, radius_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(mask, spacing_mm) > radius_mm


def _large_parts(mask: np.ndarray, share: float) -> np.ndarray:
    """Keep the connected parts that are at least `share` of the largest."""
    parts, _ = ndimage.label(mask)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    return (sizes >= max(share * sizes.max(), 1))[parts]


def _body(hu: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The trunk, or both thighs, with what they enclose; without the table and any arm that lies apart."""
    solid = ndimage.binary_fill_holes(hu > -500)
    core = _large_parts(_eroded(solid, 5, spacing_mm), 0.5)
    return solid & ~_eroded(~core, 6, spacing_mm) & core.any()


def _lung_air(volume: Volume, air: np.ndarray, at_back: np.ndarray) -> np.ndarray:
    """Tell lung from bowel gas: lung comes in large pieces that reach the back, or that vessels make denser."""
    parts, _ = ndimage.label(ndimage.binary_erosion(air, np.ones((3, 3, 1)), iterations=2))
    keep = np.zeros_like(air)
    for part in regionprops(parts):
        inside = volume.hu[part.slice][part.image]
        widest_mm2 = part.image.sum((0, 1)).max() * volume.spacing_mm[:2].prod()
        if widest_mm2 > 1000 and (at_back[part.slice][part.image].mean() > 0.2 or np.median(inside) > -900):
            keep[part.slice] |= part.image
    return air & ndimage.binary_dilation(keep, np.ones((3, 3, 1)), iterations=4)


def _sides(lung: np.ndarray, left_mm: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Part the lungs on one slice, or return None where an airway or a wide junction joins them."""
    cores, count = ndimage.label(_eroded(lung, 4, spacing_mm))
    if not count:
        return np.zeros_like(lung), np.zeros_like(lung)
    index = np.arange(1, count + 1)
    share = np.r_[0, ndimage.mean(left_mm > 0, cores, index)]
    if ((share > 0.25) & (share < 0.75)).any():
        return None
    distance, nearest = ndimage.distance_transform_edt(cores == 0, spacing_mm, return_indices=True)
    near, on_left = lung & (distance < 8), share[cores[tuple(nearest)]] > 0.5
    left, right = (ndimage.binary_fill_holes(_large_parts(near & side, 0.1)) for side in (on_left, ~on_left))
    return left, right


def _trachea(air: np.ndarray, left_mm: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray | None:
    """Return the one round airway near the midline, an empty mask if there is no air there, or None if unclear."""
    parts, _ = ndimage.label(air)
    central = [
        part
        for part in regionprops(parts, left_mm, spacing=tuple(spacing_mm))
        if 50 < part.area < 1200 and abs(part.intensity_mean) < 40
    ]
    if not central:
        return np.zeros_like(air)
    first, *others = sorted(central, key=lambda part: -part.area)
    alone = all(other.area < 0.4 * first.area for other in others)
    round_ = first.axis_major_length < 1.7 * first.axis_minor_length and first.solidity > 0.8
    return parts == first.label if alone and round_ and first.area > 110 and abs(first.intensity_mean) < 25 else None


def label_anatomy(volume: Volume) -> dict[str, Labelled]:
    """Label an axial volume. A scan too narrow to hold a body gets no labels."""
    spacing_mm, pixel_mm2 = volume.spacing_mm[:2], volume.spacing_mm[:2].prod()
    found = {name: Labelled(np.zeros(volume.shape, bool), []) for name in (BODY, LEFT_LUNG, RIGHT_LUNG, TRACHEA)}
    if (spacing_mm * volume.shape[:2]).max() < 250:
        return found
    body = np.stack([_body(volume.slice(k), spacing_mm) for k in range(volume.shape[2])], -1)
    air = body & (ndimage.gaussian_filter(volume.hu.astype(np.float32), (0.7, 0.7, 0)) < -500)
    x_mm, y_mm, _ = np.moveaxis(volume.to_lps(np.moveaxis(np.indices((*volume.shape[:2], 1)), 0, -1))[:, :, 0], -1, 0)
    at_back = y_mm[..., None] > (y_mm[..., None] * body).sum((0, 1)) / body.sum((0, 1)).clip(min=1) + 10
    lung = _lung_air(volume, air, at_back)
    lung_mm2 = lung.sum((0, 1)) * pixel_mm2
    height = np.arange(volume.shape[2]) * volume.normal_lps[2]

    def record(name: str, k: int, mask: np.ndarray) -> None:
        found[name].mask[:, :, k] = mask
        found[name].slices.append(k)

    for k in np.flatnonzero(body.any((0, 1))).tolist():
        outline = body[:, :, k]
        cut_mm = max(outline[[0, -1]].sum(1).max() * spacing_mm[1], outline[:, [0, -1]].sum(0).max() * spacing_mm[0])
        if cut_mm < 120 and ndimage.label(outline)[1] <= 2:
            record(BODY, k, outline)
        left_mm = x_mm - x_mm[outline].mean()
        below_chest = lung_mm2.max() < 2500 or height[k] < height[lung_mm2.argmax()]
        airway = np.zeros_like(outline) if below_chest else _trachea(air[:, :, k], left_mm, spacing_mm)
        # Far below the lungs' apex, a lone airway is a bronchus.
        high = (height[lung_mm2 > 0].max(initial=height[k]) - height[k]) * volume.spacing_mm[2] < 70
        in_abdomen = below_chest and volume.shape[2] > 1
        if airway is not None and (high if airway.any() else lung_mm2[k] > 2500 or in_abdomen):
            record(TRACHEA, k, airway)
        sides = _sides(lung[:, :, k] & ~found[TRACHEA].mask[:, :, k], left_mm, spacing_mm)
        for name, side, sign in zip((LEFT_LUNG, RIGHT_LUNG), sides or (), (1, -1), strict=False):
            doubtful_mm2 = (
                air[:, :, k] & (at_back[:, :, k] | (not in_abdomen)) & (sign * left_mm > 25)
            ).sum() * pixel_mm2
            if side.sum() * pixel_mm2 > MIN_LUNG_MM2 or (not side.any() and doubtful_mm2 < MIN_LUNG_MM2 / 2):
                record(name, k, side)
    return found
