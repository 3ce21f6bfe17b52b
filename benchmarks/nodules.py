"""The lung nodules of the reference data."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dicom_tools import Volume, read_volume
from medvlm_num.text import Row, read_table


def nodule_rows(ct_folder: Path, split: str) -> list[Row]:
    """Return one split's rows of `lesions.csv`."""
    table = read_table(ct_folder / "lesions.csv", required=["split"])
    return [row for row in table if row["split"] == split and row["label"] == "lung nodule"]


def read_nodule(ct_folder: Path, row: Row) -> tuple[Volume, np.ndarray, np.ndarray]:
    """Return a nodule's crop, its mask, and the voxel that is given in it."""
    scan, mask = (read_volume(ct_folder / row[column], rescale=(1, 0)) for column in ("image", "mask"))
    return scan, mask.hu > 0, np.array([int(row[axis]) for axis in "ijk"])
