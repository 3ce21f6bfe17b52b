"""RT Structure Set onto a volume."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from pydicom import Dataset

from dicom_tools.annotations.document import blaming, cited_images, is_drawn_on, open_document
from dicom_tools.annotations.region import (
    Drawing,
    EmptyRegion,
    FlatMask,
    Region,
    Voxels,
    WrongVolume,
    place,
    regions_on,
    slab_mm,
)
from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile
from dicom_tools.images import MAX_SIDE
from dicom_tools.volume import RAS_TO_LPS, Volume

FLAT_SLICES = 0.5  # How far a contour may stray from its plane.
SAME_PLANE_SLICES = 0.05
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")
_OPEN = ("OPEN_PLANAR", "OPEN_NONPLANAR")


def read_rtstruct(file: AnyFile, volume: Volume) -> list[Region]:
    """Return the regions of an RTSTRUCT that reach into `volume`.

    A voxel belongs to a region if its centre lies inside an odd number of the region's contours, so a contour
    inside another is a hole. A point marks one voxel; open contours are left out.

    Raises:
        WrongVolume: It was made on another scan.
        InputError: It is damaged.
    """
    return regions_on(rtstruct_drawings(file), volume)


def rtstruct_drawings(file: AnyFile) -> list[Drawing]:
    """Return every region that an RTSTRUCT names. Raises InputError if it is damaged."""
    with open_document(file, "RTSTRUCT") as structures:
        contours: dict[int, list[Dataset]] = {}
        for roi in structures.ROIContourSequence:
            contours.setdefault(roi.ReferencedROINumber, []).extend(roi.get("ContourSequence", []))
        observed = structures.get("RTROIObservationsSequence", [])
        kinds = {roi.ReferencedROINumber: roi.get("RTROIInterpretedType") for roi in observed}
        of_the_set = cited_images(structures.get("ReferencedFrameOfReferenceSequence", []))
        drawings = []
        for roi in structures.StructureSetROISequence:
            drawn = contours.get(roi.ROINumber, [])
            cited = cited_images(image for contour in drawn for image in contour.get("ContourImageSequence", []))
            drawings.append(
                Drawing(
                    partial(_voxels, file, drawn, cited or of_the_set, roi.get("ReferencedFrameOfReferenceUID", "")),
                    cited or of_the_set,
                    int(roi.ROINumber),
                    label=str(roi.get("ROIName") or ""),
                    kind=str(kinds.get(roi.ROINumber) or ""),
                    is_automatic=roi.get("ROIGenerationAlgorithm") == "AUTOMATIC",
                    contours=partial(_closed, drawn),
                )
            )
        return drawings


def _voxels(
    file: AnyFile, contours: list[Dataset], cited: frozenset[str], frame_uid: str, volume: Volume
) -> Voxels | None:
    if not contours:
        raise EmptyRegion("it has no contours")
    with blaming(file, "RTSTRUCT"):
        own_images = is_drawn_on(volume, cited, frame_uid)
        kinds, planes = [str(contour.ContourGeometricType) for contour in contours], []
        if any(kind not in ("POINT", *_CLOSED, *_OPEN) for kind in kinds):
            raise InputError("has a contour of a type that the standard does not know")
        for point in (_points_lps(contour)[0] for contour in contours if contour.ContourGeometricType == "POINT"):
            voxel = np.rint(volume.to_voxel(point))
            if 0 <= voxel[2] < volume.shape[2]:
                voxel[2] = volume.source_ks[int(voxel[2])]
            planes.append(FlatMask(np.ones((1, 1), bool), volume.to_lps(voxel), volume.affine_lps[:3, :2].T))
        if not ((outlines := _closed(contours)) or planes):
            raise WrongVolume("has only open contours for it, which enclose nothing")
        planes = [*filled_planes(outlines, volume), *planes]
        return place(planes, volume, slab_mm(planes, volume, own_images=own_images))


def _closed(contours: list[Dataset]) -> list[np.ndarray]:
    """Return the contours that enclose something. One that is called open does if it ends where it began."""
    drawn = ((contour.ContourGeometricType, _points_lps(contour)) for contour in contours)
    return [p for kind, p in drawn if len(p) > 2 and (kind in _CLOSED or (kind in _OPEN and (p[0] == p[-1]).all()))]


def _points_lps(contour: Dataset) -> np.ndarray:
    # pydicom would make an object of each of up to millions of numbers.
    value: Any = contour.get_item("ContourData").value
    points = np.array(value.strip(b" \0").split(b"\\") if isinstance(value, bytes) else value, float).reshape(-1, 3)
    if not np.abs(points).max() < 1e6:
        raise InputError("has a contour point that is not a sensible number")
    return points


def filled_planes(outlines_lps: list[np.ndarray], volume: Volume) -> list[FlatMask]:
    """Fill closed contours: on the volume's pixels if they lie along its slices, and otherwise in their own planes."""
    grid = volume if _lie_along(outlines_lps, volume) else _grid_along(outlines_lps, volume)
    if not _lie_along(outlines_lps, grid):
        raise WrongVolume("has contours for it that do not lie in parallel planes")
    outlines = sorted(map(grid.to_voxel, outlines_lps), key=lambda outline: outline[:, 2].mean())
    ks, planes = np.array([outline[:, 2].mean() for outline in outlines]), []
    for level in np.split(np.arange(len(ks)), np.flatnonzero(np.diff(ks) > SAME_PLANE_SLICES) + 1) if outlines else []:
        mask, corner = fill_polygons([outlines[n][:, :2] for n in level], grid.shape[:2])
        if mask.any():
            planes.append(FlatMask(mask, grid.to_lps([*corner, ks[level].mean()]), grid.affine_lps[:3, :2].T).cropped())
    return planes


def _lie_along(outlines_lps: list[np.ndarray], grid: Volume) -> bool:
    return all(np.ptp(grid.to_voxel(outline)[:, 2]) <= FLAT_SLICES for outline in outlines_lps)


def _grid_along(outlines_lps: list[np.ndarray], volume: Volume) -> Volume:
    """Return an empty grid in the plane of the widest contour, which covers them all."""
    widest = max(outlines_lps, key=lambda outline: np.ptp(outline, axis=0).sum())
    directions = np.linalg.eigh(np.cov(widest.T))[1][:, ::-1]
    steps_mm = np.array([1, 1, 2]) * volume.spacing_mm.min() / 2
    places = np.concatenate(outlines_lps) @ directions
    shape = np.ceil(np.ptp(places, axis=0) / steps_mm).astype(int) + 1
    if shape.max() > MAX_SIDE:
        raise InputError("has contours far larger than the scan")
    affine_lps = np.eye(4)
    affine_lps[:3] = np.column_stack([directions * steps_mm, directions @ places.min(axis=0)])
    return Volume(np.broadcast_to(False, shape), RAS_TO_LPS @ affine_lps)


def fill_polygons(polygons: list[np.ndarray], size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Fill polygons [point, (column, row)] by the even-odd rule, up to one pixel beyond an image of `size`.

    A centre exactly on an edge counts on one side only, which keeps areas unbiased.

    Returns:
        The mask [row, column], and the (column, row) of its first pixel.
    """
    starts = np.concatenate(polygons).round(6)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons]).round(6)
    low, high = (np.clip(np.ceil(end), -1, np.add(size, 1)).astype(int) for end in (starts.min(0), starts.max(0)))
    first, last = (
        np.clip(np.ceil(y), low[1], high[1]).astype(int) for y in np.sort([starts[:, 1], ends[:, 1]], axis=0)
    )
    counts = last - first
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = first[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
    (x0, y0), (x1, y1) = starts[edges].T, ends[edges].T
    columns = np.clip(np.ceil((x0 + (rows - y0) / (y1 - y0) * (x1 - x0)).round(6)), low[0], high[0]).astype(int)
    crossings = np.zeros((high[1] - low[1], high[0] - low[0] + 1), np.uint8)
    np.add.at(crossings, (rows - low[1], columns - low[0]), 1)
    return (crossings.cumsum(axis=1, dtype=np.uint8) & 1).astype(bool)[:, :-1], low
