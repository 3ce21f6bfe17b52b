"""Load CT and radiology text."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTrait
from monai.utils import ImageMetaKey

from dicom_tools import read_volume
from medvlm_num.text import find_measurements, read_report
from medvlm_num.transforms.tensors import as_tensor


class LoadCTd(MapTransform, RandomizableTrait):
    """Replace each path with its scan, a MetaTensor [1, i, j, k] in HU.

    It is marked as randomizable, although nothing in it is random. That keeps MONAI's datasets from caching the
    scan, since `PersistentDataset` by default stores the pixels without their geometry.

    Args:
        keys: The paths, as `read_volume` takes them.
        series_key: Where an item may say which of several volumes is meant.
        rescale, spacing_mm: For a NIfTI, NRRD or MHA file whose header lacks them.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        series_key: str = "series",
        rescale: Sequence[float] | None = None,
        spacing_mm: Sequence[float] | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.series_key, self.rescale, self.spacing_mm = series_key, rescale, spacing_mm

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(item):
            path, series = os.fspath(item[key]), item.get(self.series_key)
            item[key] = as_tensor(read_volume(path, series=series, rescale=self.rescale, spacing_mm=self.spacing_mm))
            item[key].meta[ImageMetaKey.FILENAME_OR_OBJ] = path
        return item


class LoadReportd(MapTransform):
    """Replace each path with its report's text.

    Args:
        keys: Text files, DICOM SR files or tables of reports.
        image_key: The scan, loaded or not, whose file name picks the row of a table.
        measurements: Also put what `find_measurements` finds under `<key>_measurements`.
    """

    def __init__(
        self,
        keys: KeysCollection = "report",
        *,
        image_key: str = "image",
        measurements: bool = False,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.image_key, self.measurements = image_key, measurements

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        image = item.get(self.image_key, "")
        name = image.meta.get(ImageMetaKey.FILENAME_OR_OBJ, "") if hasattr(image, "meta") else image
        for key in self.key_iterator(item):
            item[key] = read_report(item[key], scan=str(name))
            if self.measurements:
                item[f"{key}_measurements"] = find_measurements(item[key])
        return item
