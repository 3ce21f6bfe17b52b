"""The CT reader as a MONAI ImageReader."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.data import ImageReader
from monai.utils import MetaKeys, SpaceKeys, ensure_tuple

from dicom_tools import InputError, Volume, read_volume


class CTReader(ImageReader):
    """Reads what `dicom_tools.read_volume` reads, as an array [i, j, k] in HU with a RAS affine.

    `LoadImage(reader=CTReader())` works as with any reader. What the reader did or saw is in `meta["notes"]`.
    Several paths of one geometry are stacked as channels.

    Args:
        series: Which of several volumes: a series number or UID, or a label from `medvlm studies`.
        rescale: The slope and intercept that turn the values of a NIfTI, NRRD or MHA file into HU.
        spacing_mm: The voxel size along i, j and k, for such a file whose header lacks it.
    """

    def __init__(
        self,
        *,
        series: int | str | None = None,
        rescale: Sequence[float] | None = None,
        spacing_mm: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.options: dict[str, Any] = {"series": series, "rescale": rescale, "spacing_mm": spacing_mm}

    def verify_suffix(self, filename: Any) -> bool:
        """Accept any path, since DICOM files and folders need no suffix."""
        return True

    def read(self, data: Any, **kwargs: Any) -> list[Volume] | InputError:
        """Open each path. A refusal is returned, for `get_data` to raise.

        If it were raised here, LoadImage would silently try its other readers, which load what this one refuses.
        """
        try:
            return [read_volume(os.fspath(path), **self.options | kwargs) for path in ensure_tuple(data)]
        except (InputError, OSError) as error:
            return InputError(str(error))

    def get_data(self, img: list[Volume] | InputError) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the pixels and MONAI's metadata."""
        if isinstance(img, InputError):
            raise img
        first = img[0]
        if any(other.shape != first.shape or not np.allclose(other.affine, first.affine, atol=1e-3) for other in img):
            raise InputError("these paths differ in geometry, so they cannot be channels; give a series as its folder")
        meta: dict[str, Any] = {
            MetaKeys.AFFINE: first.affine.copy(),
            MetaKeys.ORIGINAL_AFFINE: first.affine.copy(),
            MetaKeys.SPACE: SpaceKeys.RAS,
            MetaKeys.SPATIAL_SHAPE: np.array(first.shape),
            MetaKeys.ORIGINAL_CHANNEL_DIM: 0 if len(img) > 1 else float("nan"),
            # One string, because lists of different lengths cannot be collated into a batch.
            "notes": "; ".join(dict.fromkeys(note for volume in img for note in volume.notes)),
        }
        return np.stack([volume.hu for volume in img]) if len(img) > 1 else first.hu, meta
