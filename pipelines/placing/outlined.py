"""The separate lesions of a drawn region, each measured by its outline."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import ndimage

from dicom_tools import Box, Finding, InputError, Measurement, Objection, Outline
from dicom_tools.annotations import Region
from dicom_tools.finding import Point
from dicom_tools.mask_geometry import length, long_axis, measure_mask, widest_chord

MAX_PARTS = 200
SPECK_MM = 3.0  # A smaller part beside a larger one is a slip of the brush.
ON_THE_IMAGE_SLICES = 0.25
MIN_SPARSE_SLICES, MAX_SPARSE_STEP_MM = 3, 10.0

_CLIPPED = Objection("review", "cut", "the outline reaches beyond the scan, so only a part of it was measured")


def separate_lesions(region: Region) -> tuple[list[Region], int]:
    """Return a region's connected parts, the largest first, and the number of specks that were left out.

    Raises:
        InputError: It has more than MAX_PARTS.
    """
    drawn, labels = _drawn_slices(region), np.zeros(region.crop.shape, np.int32)
    ks = drawn if _is_sparse(region) else np.arange(region.crop.shape[2])
    labels[:, :, ks] = ndimage.label(region.crop[:, :, ks], np.ones((3, 3, 3)))[0]
    parts = [
        replace(region, crop=labels[box] == value, corner=tuple(np.add(region.corner, [s.start for s in box]).tolist()))
        for value, box in enumerate(ndimage.find_objects(labels), 1)
    ]
    parts.sort(key=lambda part: -int(part.crop.sum()))
    are_points = parts[0].crop.size == 1
    kept = [part for part in parts if part is parts[0] or are_points or _width_mm(part) >= SPECK_MM]
    if len(kept) > MAX_PARTS:
        raise InputError(f"it has {len(kept):,} separate parts; the limit is {MAX_PARTS}")
    return [replace(part, clipped=part.clipped and _touches_edge(part)) for part in kept], len(parts) - len(kept)


def _drawn_slices(region: Region) -> np.ndarray:
    return np.flatnonzero(region.crop.any(axis=(0, 1)))


def _is_sparse(region: Region) -> bool:
    """Tell whether it was drawn on every second or third slice only."""
    steps = np.diff(_drawn_slices(region))
    return (
        len(steps) + 1 >= MIN_SPARSE_SLICES
        and 1 < steps.min() <= steps.max() <= MAX_SPARSE_STEP_MM / region.volume.spacing_mm[2]
    )


def _width_mm(region: Region) -> float:
    return float(np.multiply(region.crop.shape, region.volume.spacing_mm)[:2].max())


def _touches_edge(region: Region) -> bool:
    return 0 in region.corner or bool((np.add(region.corner, region.crop.shape) >= region.volume.shape).any())


def outline_finding(region: Region) -> Finding:
    """Measure a region as a person drew it, so without intervals. Unless drawn throughout, it has no volume."""
    volume, size, axial = region.volume, measure_mask(region.crop, region.affine), region.volume.axial()
    long_ends, short_ends = _contour_axes(region) or (size.long_axis_lps, size.short_axis_lps)
    k = int(np.abs(axial.source_ks - axial.to_voxel(long_ends[0])[2]).argmin())
    (i, j, first), (columns, rows, count) = region.corner, region.crop.shape
    hu = volume.slices(range(first, first + count))[i : i + columns, j : j + rows][region.crop]
    is_whole = len(_drawn_slices(region)) == count > 1
    finding = Finding(
        "measured",
        point_lps=_point(region.point_lps),
        key_slice=k,
        image=axial.sources[k],
        long_axis=_exactly("long axis", length(long_ends), "mm", long_ends),
        short_axis=_exactly("short axis", length(short_ends), "mm", short_ends),
        area=_exactly("area", size.area_mm2, "mm2"),
        box=Box(_point(size.min_lps), _point(size.max_lps), (0.0, 0.0, 0.0)),
        volume=_exactly("volume", len(hu) * abs(np.linalg.det(volume.affine)), "mm3") if is_whole else None,
        mean_hu=_exactly("mean density", hu.mean(), "HU"),
        outline=Outline.of(region.crop, region.affine),
    )
    return finding.objected(*[_CLIPPED] * region.clipped)


def _contour_axes(region: Region) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the axes of a part's own contours, if they lie on axial images. Filling them costs up to a pixel."""
    volume, by_slice = region.volume, defaultdict(list)
    to_mm = np.linalg.qr(volume.affine[:3, :2])[1].T
    for voxels in map(volume.to_voxel, region.contours_lps if volume.axial() is volume and not region.clipped else ()):
        k = int(np.abs(volume.source_ks - voxels[0, 2]).argmin())
        if np.abs(voxels[:, 2] - volume.source_ks[k]).max() > ON_THE_IMAGE_SLICES:
            return None
        # A contour lies between the pixels that it holds and those beyond, so the pixels round each corner count.
        near = np.floor(voxels[:, None, :2]).astype(int) + list(np.ndindex(2, 2)) - region.corner[:2]
        i, j = near[((near >= 0) & (near < region.crop.shape[:2])).all(axis=-1)].T
        if 0 <= k - region.corner[2] < region.crop.shape[2] and region.crop[i, j, k - region.corner[2]].any():
            by_slice[k].append(np.vstack([voxels, voxels[:1]])[:, :2] @ to_mm)
    if not by_slice:
        return None
    k = max(by_slice, key=lambda k: length(long_axis(by_slice[k])))
    long_ends = long_axis(by_slice[k])
    axes = long_ends, widest_chord(by_slice[k], long_ends[1] - long_ends[0])
    long_lps, short_lps = (
        volume.to_lps(np.c_[ends @ np.linalg.inv(to_mm), [volume.source_ks[k]] * 2]) for ends in axes
    )
    return long_lps, short_lps


def _point(values: np.ndarray) -> Point:
    x, y, z = values.tolist()
    return x, y, z


def _exactly(name: str, value: float, unit: str, ends: np.ndarray | None = None) -> Measurement:
    value = float(value)
    return Measurement(name, value, value, value, unit, None if ends is None else (_point(ends[0]), _point(ends[1])))
