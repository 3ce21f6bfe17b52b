"""Scans with mask files: listed in a CSV, or in paired folders as in the Decathlon and nnU-Net."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel import orientations
from tqdm import tqdm

from dicom_tools import InputError, Volume, read_volume
from dicom_tools.annotations import slicer
from dicom_tools.discovery import VOLUME_SUFFIXES
from dicom_tools.volume_formats import open_volume_file
from medvlm_num.text import Row, Table
from medvlm_num.text.json_files import names_beside, read_names
from pipelines.data.collection import Collection, Scan, regions_of
from pipelines.data.splits import drawn_split, pseudonym, stated_split

FOLDER_PAIRS = (("imagesTr", "labelsTr"), ("imagesTs", "labelsTs"), ("images", "labels"), ("images", "masks"))
MASK_COLUMNS = ("mask", "labels", "segmentation", "seg")
NAME_COLUMNS = ("name", "label", "structure")
PATIENT_COLUMNS = ("patient", "patient_id", "subject", "subject_id", "mrn")
MAX_VALUE = 65535
MAX_ROUNDING_ERROR, MAX_SCALING_ERROR = 0.01, 0.25


def stem(path: Path) -> str:
    """Return a file's name without its image ending."""
    return re.sub(r"(?i)\.(?:nii(?:\.gz)?|(?:seg\.)?nrrd|nhdr|mha|mhd)$", "", path.name)


def listed_file(row: Row, column: str, root: Path) -> Path:
    """Return the path in a cell, which may be relative to `root`."""
    path = root / row.text(column).replace("\\", "/")
    if not path.exists():
        raise row.error(column, "there is no such file, counting from the table's folder or from --images")
    return path


def read_labels(path: Path, scan: Volume) -> np.ndarray:
    """Read a label map onto the voxels of its scan. It may store its axes in another order or direction."""
    try:
        stored = open_volume_file(path)
        values = np.stack(list(stored.planes)).T
        turn = orientations.ornt_transform(*map(orientations.io_orientation, (stored.affine, scan.affine)))
    except InputError:
        raise
    except Exception:  # nibabel, gzip and SimpleITK raise many kinds on malformed bytes.
        raise InputError(f"{path.name} is not a NIfTI, NRRD or MHA mask, or is damaged") from None
    affine = stored.affine @ orientations.inv_ornt_aff(turn, values.shape)
    values = orientations.apply_orientation(values, turn)
    corners = np.vstack([np.zeros(3), np.diag(scan.shape)])
    if (
        values.shape != scan.shape
        or np.abs(scan.to_voxel(Volume(values, affine).to_lps(corners)) - corners).max() > 0.1
    ):
        raise InputError(f"{path.name} is not on its scan's grid: resample it, or check that the two belong together")
    if stored.rescale != (1, 0):
        values = values * stored.rescale[0] + stored.rescale[1]
    whole = np.rint(values) if values.dtype.kind == "f" else values
    if not (whole.min() >= 0 and whole.max() <= MAX_VALUE and (whole is values or _are_labels(np.unique(values)))):
        raise InputError(f"{path.name} is not a mask: its values must be whole numbers from 0 to {MAX_VALUE}")
    return whole.astype(np.uint16)


def _are_labels(values: np.ndarray) -> bool:
    """A writer that scales labels into bytes leaves each a little off, but all of its voxels alike."""
    whole = np.rint(values)
    is_one_each = len(np.unique(whole)) == len(values)
    return bool(np.abs(values - whole).max() < (MAX_SCALING_ERROR if is_one_each else MAX_ROUNDING_ERROR))


def _add_mask(
    into: Collection, scan: Scan, path: Path, names: dict[int, str], *, name: str = "", value: int = 0, kind: str = ""
) -> None:
    is_slicers = path.name.lower().endswith(slicer.SUFFIX)
    drawn = (
        slicer.read_slicer_segments(path, scan.volume)
        if is_slicers
        else regions_of(scan.volume, read_labels(path, scan.volume))
    )
    regions = [region for region in drawn if value in (0, region.number)]
    if not regions:
        into.left_out["empty masks"] += 1
    elif all(region.label for region in regions) and not (names or (name and len(regions) == 1)):
        pass  # Slicer's segments have names of their own.
    elif names and not (value and name):
        if unnamed := [region.number for region in regions if region.number not in names]:
            raise InputError(f"{path.name} holds the value {unnamed[0]}, which its JSON file does not name")
        regions = [replace(region, label=names[region.number]) for region in regions]
    elif len(regions) == 1 or (kind or into.choices.kind) == "lesion":
        regions = [replace(region, label=name) for region in regions]
    else:
        raise InputError(
            f"{path.name} holds {len(regions)} values: name them in {stem(path)}.json or dataset.json, "
            "or give --kind lesion if each is a lesion"
        )
    into.add_regions(scan, regions, kind=kind)


def add_mask_table(into: Collection, table: Table, root: Path) -> None:
    """Add a table's rows: image and mask, and any of name, value, kind, series, patient and split."""
    mask_column = next((column for column in MASK_COLUMNS if column in table), None)
    if mask_column is None:
        raise InputError(f"{table.what} has no column named mask or labels")
    patient_column = next((column for column in PATIENT_COLUMNS if column in table), None)
    if near := [c for c in table.columns if not patient_column and re.search("(?i)^pat|subj", c.replace("path", ""))]:
        raise InputError(f"{table.what} has a column named {near[0]!r}: name it patient, so that the split heeds it")
    patients = [pseudonym(row.text(patient_column or "image")) for row in table]
    stated = {patient: split for patient, row in zip(patients, table, strict=True) if (split := stated_split(row))}
    shared_names, scan, opened = read_names(root / "dataset.json"), None, None
    for patient, row in zip(patients, tqdm(table.rows, unit="mask", disable=None), strict=True):
        image, mask = listed_file(row, "image", root), listed_file(row, mask_column, root)
        if (kind := row["kind"].casefold()) not in ("", "lesion", "structure"):
            raise row.error("kind", "it is neither lesion nor structure")
        split = stated_split(row) or stated.get(patient, "")
        name, value = next(filter(None, (row[column] for column in NAME_COLUMNS)), ""), row.integer("value") or 0
        try:
            if scan is None or opened != (image, row["series"]):
                opened = image, row["series"]
                volume = read_volume(image, series=row["series"] or None)
                case, path = (pseudonym(volume.series.series_uid), "") if volume.series else (stem(image), str(image))
                scan = into.stored(Scan(volume, case, patient, split, path))
            if not patient_column and scan.volume.series and scan.volume.series.patient_id:
                patient = pseudonym(scan.volume.series.patient_id)
            scan = replace(scan, patient=patient, split=split or drawn_split(patient))
            names = names_beside(mask) or ({} if name else shared_names)
            _add_mask(into, scan, mask, names, name=name, value=value, kind=kind)
        except InputError as error:
            raise InputError(f"{table.what}, line {row.line}: {error}") from None


def folder_pairs(root: Path) -> list[tuple[Path, Path]]:
    """Return the folders of images and of their labels."""
    return [(root / a, root / b) for a, b in FOLDER_PAIRS if (root / a).is_dir() and (root / b).is_dir()]


def add_mask_folders(into: Collection, root: Path) -> None:
    """Add each image with the label map of the same name. Each image counts as one patient."""
    names = read_names(root / "dataset.json")
    for images, labels in folder_pairs(root):
        scans, masks = (
            {
                stem(p): p
                for p in sorted(folder.iterdir())
                if p.name.lower().endswith(VOLUME_SUFFIXES) and p.name[0] != "."
            }
            for folder in (images, labels)
        )
        for case, mask in tqdm(masks.items(), unit="mask", disable=None):
            if not (image := scans.pop(case, None) or scans.pop(f"{case}_0000", None)):
                raise InputError(f"{labels.name}/{mask.name} has no image of the same name in {images.name}")
            patient = pseudonym(case)
            split = "test" if images.name == "imagesTs" else drawn_split(patient)
            _add_mask(
                into, Scan(read_volume(image), case, patient, split, str(image)), mask, names_beside(mask) or names
            )
        into.left_out["images without a mask"] += len(scans)
