"""Cases from a CSV list of CT, MR and PET scans and of pictures."""

from __future__ import annotations

import os
from pathlib import Path

import cv2
import numpy as np

import dicom_tools
from dicom_tools import InputError, Volume
from dicom_tools.reading import VOLUME_SUFFIXES
from dicom_tools.volume_formats import open_volume_file
from medvlm_num.tasks.grounding.cases import BRIGHT, CT, MR, PET, PHOTO, Exam, ct_voxels, upright
from medvlm_num.tasks.grounding.labels import LESION, label_words, with_wider
from medvlm_num.tasks.grounding.lungs import LUNGS, find_lungs
from medvlm_num.tasks.grounding.pictures import read_picture, shrunk
from medvlm_num.text.json_files import names_beside
from medvlm_num.text.tables import Row, read_table

MAX_VOXELS = 3_000_000_000
PHOTO_PX, PHOTO_REGIONS = 512, 6
_MODALITIES = {"": CT, "ct": CT, "mr": MR, "mri": MR, "pet": PET, "pt": PET, "photo": PHOTO}
_BRIGHT_PERCENTILE = 99.8


def read_cases(path: str | os.PathLike[str], split: str | None = None, *, may_be_empty: bool = False) -> list[Exam]:
    """Read a list with the column `image`, and optionally `labels` (or `mask`), `label`, `modality`, `patient`,
    `absent` and `split`.

    Paths start from the list's folder. A mask's values are named by a JSON file of the same name, such as
    `{"1": "liver"}`, or else all by the row's `label`.
    """
    table = read_table(Path(path), required=["image", "split"] if split else ["image"], what="the list of scans")
    rows = [row for row in table if not split or row["split"].casefold() == split.casefold()]
    if not (rows or may_be_empty):
        raise InputError(f"the list has no scan in the split {split!r}" if split else "the list has no scan")
    cases, voxels = [], 0
    for row in rows:
        try:
            cases.append(_read_case(row, Path(path).parent))
        except (InputError, OSError) as error:
            raise InputError(f"the list of scans, line {row.line}: {error}") from None
        if (voxels := voxels + cases[-1].labels.size) > MAX_VOXELS:
            raise InputError(f"the scans up to line {row.line} exceed {MAX_VOXELS:,} voxels: list fewer at a time")
    return cases


def _read_case(row: Row, folder: Path) -> Exam:
    image, mask = (cell.replace("\\", "/") for cell in (row.text("image"), row["labels"] or row["mask"]))
    if not (modality := _MODALITIES.get(row["modality"].casefold())):
        raise InputError("`modality` must be CT, MR, PET or photo")
    if modality == PHOTO:
        if mask:
            raise InputError("a photo takes no mask")
        return _photo(read_picture(folder / image))
    volume = dicom_tools.read_volume(folder / image) if modality == CT else _read_any_units(folder / image)
    values, spacing_mm = upright(volume)
    voxels = ct_voxels(values) if modality == CT else _scaled(values)
    labels, names = np.zeros(voxels.shape, np.uint8), {}
    if mask:
        labels = _labels(dicom_tools.read_volume(folder / mask, rescale=(1, 0)), volume)
        given = names_beside(folder / mask)
        names = {
            int(value): with_wider(label_words(given.get(int(value), "") if given else row["label"]))
            for value in np.flatnonzero(np.bincount(labels.ravel()))
            if value
        }
    absent = [wide for name in row["absent"].split(";") for wide in with_wider(label_words(name))[:1]]
    known = [*absent, *(name for own in names.values() for name in own if name == own[0] or name == LESION)]
    sources = {}
    if modality == CT and not any("lung" in own for own in names.values()):
        lungs, first = find_lungs(voxels, spacing_mm), max(names, default=0)
        labels = labels.astype(np.uint8 if first + len(LUNGS) < 256 else np.uint16)
        for side in (side for side in LUNGS if (lungs == side).any()):
            labels[(lungs == side) & (labels == 0)] = first + side
            names[first + side], sources[first + side] = with_wider(LUNGS[side]), "threshold"
    everywhere = dict.fromkeys(known, np.ones(len(voxels), bool))
    return Exam(voxels, spacing_mm, labels, names, everywhere, modality, row["patient"], sources)


def _read_any_units(path: Path) -> Volume:
    """Read MR or PET, whose values `read_volume` would refuse as not being HU."""
    if not path.name.lower().endswith(VOLUME_SUFFIXES):
        raise InputError("MR and PET must be NIfTI, NRRD or MHA files")
    path.stat()  # A missing file is not a damaged one.
    try:
        stored = open_volume_file(path)
        values = np.stack([plane.astype(np.float32) for plane in stored.planes]).T
    except (InputError, PermissionError):
        raise
    except Exception:  # nibabel, gzip and SimpleITK raise many kinds on malformed bytes.
        raise InputError(f"{path.name} is cut short or damaged") from None
    if not (stored.has_spacing and np.isfinite(stored.affine).all() and np.linalg.det(stored.affine)):
        raise InputError(f"{path.name} has no real voxel size")
    # Registration often leaves NaN beyond the field of view.
    return Volume(np.nan_to_num(values * stored.rescale[0], nan=0, posinf=0, neginf=0), stored.affine)


def _scaled(values: np.ndarray) -> np.ndarray:
    """Bring MR or PET, whose units vary, to one scale."""
    low = values.min()
    span = float(np.percentile(values, _BRIGHT_PERCENTILE) - low) or float(values.max() - low) or 1.0
    return np.ascontiguousarray(((values.astype(np.float32) - low) * (BRIGHT / span)).clip(0, 8 * BRIGHT), np.int16)


def _labels(mask: Volume, scan: Volume) -> np.ndarray:
    (labels, mask_spacing_mm), (values, spacing_mm) = upright(mask), upright(scan)
    centres = [v.to_lps((np.array(v.shape) - 1) / 2) for v in (scan, mask)]
    if labels.shape != values.shape or not np.allclose(
        [*spacing_mm, *centres[0]], [*mask_spacing_mm, *centres[1]], atol=0.2
    ):
        raise InputError("the mask is not on its scan's grid")
    if not 0 <= labels.min() <= labels.max() < 2**16 - len(LUNGS):
        raise InputError(f"a mask's values must lie between 0 and {2**16 - len(LUNGS) - 1}")
    return np.ascontiguousarray(labels, np.uint8 if labels.max() < 256 else np.uint16)


def _photo(picture: np.ndarray) -> Exam:
    """A picture has no outlines, so regions that follow its edges stand in for objects."""
    picture = shrunk(picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB), PHOTO_PX)
    seeds, rng = np.zeros(picture.shape[:2], np.int32), np.random.default_rng(0)
    size = np.array(picture.shape[1::-1])
    seeds[:] = PHOTO_REGIONS + 1
    for value in range(1, PHOTO_REGIONS + 1):
        centre, radii = (size * rng.uniform(0.25, 0.75, 2)).astype(int), size.min() * rng.uniform(0.06, 0.14, 2)
        for share, seed in ((1.4, 0), (0.7, value)):
            cv2.ellipse(seeds, centre.tolist(), (share * radii).astype(int).tolist(), 0, 0, 360, (seed,), cv2.FILLED)
    labels = (cv2.watershed(cv2.blur(picture, (5, 5)), seeds).clip(0) % (PHOTO_REGIONS + 1)).astype(np.uint8)
    values = range(1, PHOTO_REGIONS + 1)
    sources = dict.fromkeys(values, "generated")
    return Exam(picture[None], (1.0, 1.0, 1.0), labels[None], dict.fromkeys(values, ()), {}, PHOTO, "", sources)
