"""Between a Volume and a MetaTensor. Image numbers follow their slices through MONAI's spatial transforms."""

from __future__ import annotations

import json
from dataclasses import astuple

import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import MetaKeys, SpaceKeys

from dicom_tools import InputError, Series, SourceImage, Volume
from dicom_tools.hu_check import NORMALISED_LIMIT, PICTURE_RANGE
from dicom_tools.volume import RAS_TO_LPS
from medvlm_num.reader import CTReader

_SOURCES = "ct_sources"


def as_tensor(volume: Volume) -> MetaTensor:
    """Return a copy of the scan as float32 [1, i, j, k]. Its metadata names no patient."""
    hu, meta = CTReader().get_data([volume])
    sources = {
        "series": volume.series and volume.series.number,
        "images": [astuple(source) for source in volume.sources],
        "ks": volume.source_ks.tolist(),
        "range": [float(hu.min()), float(hu.max())],
    }
    # One string, because lists of different lengths cannot be collated into a batch.
    return MetaTensor(torch.from_numpy(hu.astype(np.float32))[None], meta=meta | {_SOURCES: json.dumps(sources)})


def as_volume(image: MetaTensor) -> Volume:
    """Return a scan [1, i, j, k] or [i, j, k] as an axial Volume, in the place that its affine now gives it.

    Raises:
        InputError: If it has no affine, is not one scan, or its values are plainly no longer HU.
    """
    if not isinstance(image, MetaTensor) or _has_lost_geometry(image):
        raise InputError(
            "the image has no geometry: make it with LoadCTd or as_tensor, and keep it a MetaTensor "
            "(a PersistentDataset does so only with track_meta=True and weights_only=False)"
        )
    if image.ndim not in (3, 4) or image.shape[:-3].numel() != 1:
        raise InputError(f"expected one scan as [1, i, j, k], got the shape {tuple(image.shape)}")
    if image.pending_operations:
        raise InputError("the image has lazy transforms pending: put ApplyPendingd before this one")
    hu = image.as_tensor().detach().cpu().reshape(image.shape[-3:]).float().numpy()
    low, high = hu.min(), hu.max()
    is_as_read = [low, high] == json.loads(image.meta.get(_SOURCES, "{}")).get("range")
    if low < high and not is_as_read and (max(-low, high) <= NORMALISED_LIMIT or (low, high) == PICTURE_RANGE):
        raise InputError("the image is no longer in HU: measure it before scaling or normalising its intensity")
    now = Volume(hu, _ras(image, image.affine)).axial()
    loaded = as_loaded(image)
    ks = _slices_in(loaded, now)
    if ks is None:
        return Volume(now.hu, now.affine, series=loaded.series, sources=[SourceImage(None)] * now.shape[2])
    nearest = np.clip(np.rint(ks), 0, loaded.shape[2] - 1).astype(int)
    sources = [loaded.sources[n] if abs(n - k) <= 0.5 else SourceImage(None) for n, k in zip(nearest, ks, strict=True)]
    source_ks = now.to_voxel(loaded.to_lps(np.outer(loaded.source_ks[nearest], (0, 0, 1))))[:, 2]
    return Volume(now.hu, now.affine, series=loaded.series, sources=sources, source_ks=source_ks)


def _has_lost_geometry(image: MetaTensor) -> bool:
    """MONAI's transforms give a bare tensor the identity as its affine, and go on from there."""
    is_bare = torch.equal(image.affine.cpu().double(), torch.eye(4, dtype=torch.float64))
    return MetaKeys.ORIGINAL_AFFINE not in image.meta and (is_bare or bool(image.applied_operations))


def as_loaded(image: MetaTensor) -> Volume:
    """Return the grid and the image numbers that a scan had when it was loaded, without its pixels."""
    shape = np.ravel(image.meta.get(MetaKeys.SPATIAL_SHAPE, image.shape[-3:])).tolist()
    blank = np.broadcast_to(np.int16(0), shape)
    affine = _ras(image, image.meta.get(MetaKeys.ORIGINAL_AFFINE, image.affine))
    if _SOURCES not in image.meta:
        return Volume(blank, affine)
    stored = json.loads(image.meta[_SOURCES])
    sources = [SourceImage(*fields) for fields in stored["images"]]
    return Volume(blank, affine, series=Series(number=stored["series"]), sources=sources, source_ks=stored["ks"])


def _ras(image: MetaTensor, affine: np.ndarray | torch.Tensor) -> np.ndarray:
    matrix = torch.as_tensor(affine).double().cpu().numpy()
    return RAS_TO_LPS @ matrix if image.meta.get(MetaKeys.SPACE) == SpaceKeys.LPS else matrix


def _slices_in(loaded: Volume, now: Volume) -> np.ndarray | None:
    """Return each slice's fractional k in the loaded scan, or None if their planes are no longer parallel."""
    if abs(loaded.normal_lps @ now.normal_lps) < 1 - 1e-6:
        return None
    return loaded.to_voxel(now.to_lps(np.outer(range(now.shape[2]), (0, 0, 1))))[:, 2]
