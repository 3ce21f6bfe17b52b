"""3D Slicer's .seg.nrrd: named segments in one or more layers, often cropped to what they cover."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from dicom_tools.annotations.region import FlatMask, Region, place
from dicom_tools.errors import InputError
from dicom_tools.volume import MAX_VOXELS, Volume

SUFFIX = ".seg.nrrd"


def read_slicer_segments(path: Path, volume: Volume) -> list[Region]:
    """Return the segments that reach into `volume`. Each has its label value as its number.

    Raises:
        InputError: The file is damaged, or none of its segments lies in the volume.
    """
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        if reader.GetDimension() != 3 or np.prod([*reader.GetSize(), reader.GetNumberOfComponents()]) > MAX_VOXELS:
            raise InputError(f"{path.name} is not a 3D segmentation of up to {MAX_VOXELS:,} voxels")
        image = reader.Execute()
        layers = sitk.GetArrayFromImage(image).reshape(*image.GetSize()[::-1], -1)
        fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
        stems = sorted(
            {match[1] for key in fields if (match := re.match(r"(Segment\d+)_", key))}, key=lambda s: (len(s), s)
        )
        # Before Slicer 4.11, each segment had a layer of its own and the value 1.
        segments = [
            (
                fields.get(f"{stem}_Name", ""),
                int(fields.get(f"{stem}_LabelValue", 1)),
                layers[..., int(fields.get(f"{stem}_Layer", n))],
            )
            for n, stem in enumerate(stems)
        ]
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError):
        raise InputError(f"{path.name} is cut short or damaged") from None
    if not stems:
        segments = [
            ("", int(value), layer) for layer in np.moveaxis(layers, -1, 0) for value in np.unique(layer) if value
        ]
    steps = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T
    slab = abs(np.linalg.det(steps)) / np.linalg.norm(np.cross(steps[0], steps[1]))
    regions, is_drawn = [], False
    for name, value, layer in segments:
        masks = enumerate(layer == value)
        planes = [
            FlatMask(mask, image.GetOrigin() + k * steps[2], steps[:2]).cropped() for k, mask in masks if mask.any()
        ]
        is_drawn = is_drawn or bool(planes)
        if voxels := place(planes, volume, float(slab)):
            regions.append(Region(volume, *voxels, value, label=name))
    if is_drawn and not regions:
        raise InputError(f"{path.name} lies outside its scan: check that the two belong together")
    return regions
