"""DeepLesion: DL_info.csv, and 16-bit PNG slices in folders named patient_study_series."""

from __future__ import annotations

import re
from itertools import count, takewhile
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from dicom_tools import InputError, Volume
from medvlm_num.text import Row, Table
from pipelines.data.collection import Collection, Scan
from pipelines.data.splits import drawn_split

HU_OFFSET = 32768
CONTEXT_MM = 30.0  # The collection holds this much above and below each key slice.
_SPLITS = {1: "train", 2: "val", 3: "test"}
_SITES = dict(enumerate(("bone", "abdominal", "mediastinal", "liver", "lung", "kidney", "soft tissue", "pelvic"), 1))


def add_deeplesion(into: Collection, table: Table, root: Path) -> None:
    """Add each lesion whose key slice has been downloaded, unless the collection marks it as possibly noisy."""
    for row in tqdm(table.rows, unit="lesion", disable=None):
        if not (named := re.fullmatch(r"((\d+)_\d+_\d+)_(\d+)\.png", row.text("File_name"))):
            raise row.error("File_name", "it is not like 000089_01_01_037.png")
        series, patient, key = named[1], f"DeepLesion-{named[2]}", int(named[3])
        folders = [folder / series for folder in (root, root / "Images_png", root / "Images_png" / "Images_png")]
        if not (folder := next((folder for folder in folders if _png(folder, key).is_file()), None)):
            into.left_out["lesions whose PNG is not in Images_png"] += 1
            continue
        if row.flag("Possibly_noisy"):
            into.left_out["lesions marked as possibly noisy"] += 1
            continue
        spacing_mm = _numbers(row, "Spacing_mm_px_", 3)
        if spacing_mm.min() <= 0:
            raise row.error("Spacing_mm_px_", "it is not positive")
        split = _SPLITS.get(row.integer("Train_Val_Test") or 0) or drawn_split(patient)
        numbers = _neighbours(folder, key, reach=0 if split == "train" else int(CONTEXT_MM / spacing_mm[2]))
        volume = Volume(_read_slices(folder, numbers), np.diag([*-spacing_mm, 1]))
        pixels = _numbers(row, "Measurement_coordinates", 8).reshape(4, 2) - 1
        ends_lps = volume.to_lps(np.c_[pixels, [numbers.index(key)] * 4]).reshape(2, 2, 3)
        sizes_mm = _numbers(row, "Lesion_diameters_Pixel_", 2) * spacing_mm[0]
        name = _SITES.get(row.integer("Coarse_lesion_type") or 0, "") + " lesion"
        into.add_calipers(
            Scan(volume, f"deeplesion_{named[0][:-4]}", patient, split), name, ends_lps, sizes_mm.tolist()
        )


def _png(folder: Path, number: int) -> Path:
    return folder / f"{number:03d}.png"


def _neighbours(folder: Path, key: int, *, reach: int) -> list[int]:
    """Return the unbroken run of slices round the key slice."""
    before, after = (
        list(takewhile(lambda n: abs(n - key) <= reach and _png(folder, n).is_file(), count(key + step, step)))
        for step in (-1, 1)
    )
    return [*before[::-1], key, *after]


def _read_slices(folder: Path, numbers: list[int]) -> np.ndarray:
    images: list[np.ndarray] = []
    for number in numbers:
        data = np.fromfile(_png(folder, number), np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if len(data) else None
        if image is None or image.dtype != np.uint16 or image.ndim != 2 or (images and image.shape != images[0].shape):
            raise InputError(f"{folder.name}/{_png(folder, number).name} is not one of DeepLesion's 16-bit slices")
        images.append(image)
    return (np.stack(images).T.astype(np.int32) - HU_OFFSET).astype(np.int16)


def _numbers(row: Row, column: str, size: int) -> np.ndarray:
    try:
        values = np.array(row.text(column).split(","), float)
    except ValueError:
        values = np.empty(0)
    if len(values) != size or not np.isfinite(values).all():
        raise row.error(column, f"it is not {size} numbers with commas between them")
    return values
