"""RT Structure Set onto a volume."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydicom import Dataset

from dicom_tools.annotations.document import is_drawn_on, open_document
from dicom_tools.annotations.region import Plane, Region, WrongVolume, place, slab_mm
from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile
from dicom_tools.volume import Volume


def read_rtstruct(file: AnyFile, volume: Volume) -> list[Region]:
    """Return the regions of an RTSTRUCT that reach into `volume`.

    A voxel belongs to a region if its centre lies inside an odd number of the region's contours, so a contour
    inside another is a hole. A point marks one voxel; open contours are left out.

    Raises:
        WrongVolume: It was made on another scan, or in another plane.
        InputError: It is damaged.
    """
    with open_document(file, "RTSTRUCT") as structures:
        contours = {roi.ReferencedROINumber: roi.get("ContourSequence", []) for roi in structures.ROIContourSequence}
        observed = structures.get("RTROIObservationsSequence", [])
        kinds = {roi.ReferencedROINumber: roi.get("RTROIInterpretedType") for roi in observed}
        regions, errors = [], []
        for roi in structures.StructureSetROISequence:
            drawn = contours.get(roi.ROINumber, [])
            cited = [image.ReferencedSOPInstanceUID for c in drawn for image in c.get("ContourImageSequence", [])]
            try:
                own_images = is_drawn_on(volume, cited, roi.get("ReferencedFrameOfReferenceUID", ""))
                planes = _planes(drawn, volume)
            except WrongVolume as error:  # One structure set may cover several scans.
                errors.append(error)
                continue
            if placed := place(planes, volume, slab_mm(planes, volume, own_images=own_images)):
                label, kind = str(roi.get("ROIName") or ""), str(kinds.get(roi.ROINumber) or "")
                regions.append(Region(volume, *placed, number=int(roi.ROINumber), label=label, kind=kind))
        if errors and not regions:
            raise errors[0]
        return regions


def _points_lps(contour: Dataset) -> np.ndarray:
    # pydicom would make an object of each of up to millions of numbers.
    value: Any = contour.get_item("ContourData").value
    points = np.array(value.strip(b" \0").split(b"\\") if isinstance(value, bytes) else value, float).reshape(-1, 3)
    if not np.abs(points).max() < 1e6:
        raise InputError("has a contour point that is not a sensible number")
    return points


def _planes(contours: list[Dataset], volume: Volume) -> list[Plane]:
    axes = volume.affine_lps[:3, :2].T
    planes = []
    outlines: list[np.ndarray] = []
    for contour in contours:
        if contour.ContourGeometricType == "POINT":
            voxel = np.rint(volume.to_voxel(_points_lps(contour)[0]))
            if 0 <= voxel[2] < volume.shape[2]:
                voxel[2] = volume.source_ks[int(voxel[2])]
            planes.append(Plane(np.ones((1, 1), bool), volume.to_lps(voxel), axes))
        elif contour.ContourGeometricType.startswith("CLOSED"):
            outlines.append(volume.to_voxel(_points_lps(contour)))
            if np.ptp(outlines[-1][:, 2]) > 0.5:
                raise WrongVolume("has contours that do not lie in the planes of this volume's slices")
    outlines.sort(key=lambda outline: outline[:, 2].mean())
    ks = np.array([outline[:, 2].mean() for outline in outlines])
    for level in np.split(np.arange(len(ks)), np.flatnonzero(np.diff(ks) > 0.05) + 1) if outlines else []:
        mask, corner = fill_polygons([outlines[n][:, :2] for n in level], volume.shape[:2])
        if mask.any():
            planes.append(Plane(mask, volume.to_lps([*corner, ks[level].mean()]), axes).cropped())
    return planes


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
