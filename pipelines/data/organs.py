"""The archive of organ outlines that the bundled anatomy encoder learns from, and the records that it gives."""

from __future__ import annotations

import lzma
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dicom_tools import InputError, Volume
from medvlm_num.records import Record
from medvlm_num.tasks.organs.looks import Upright
from medvlm_num.tasks.organs.structures import BODY, FAT, MUSCLE, STRUCTURES
from pipelines.data.collection import Collection, Scan
from pipelines.phantoms import Lesion, make_phantom, phantom_masks

ORGANS, ARCHIVE = "organs", "outlines.npz"
IN_BODY = 32  # Added to a pixel's label.
FAT_HU = (-200, -35)
_PARTS = ("slices", "labels", "known")
_PHANTOM_LESIONS = (Lesion((-84, 28, 20), 16, 12, 30), Lesion((-80, -20, -110), 36, 28, hu=45))


@dataclass
class OrganOutlines:
    """One scan's outlines, on its `Upright` grid.

    Attributes:
        slices: The k of each labelled slice.
        labels: For each pixel [slice, y, x], 0 or its structure's place in `STRUCTURES` from 1, plus `IN_BODY`.
            Fat is not stored: where muscle is known, it is what is left of the body at fat's density.
        known: Which structures are labelled on each slice, as [slice, structures]. The others may be there too.
    """

    slices: np.ndarray
    labels: np.ndarray
    known: np.ndarray

    @property
    def names(self) -> list[str]:
        """The structures that are labelled on any slice."""
        return [STRUCTURES[row] for row in np.flatnonzero(self.known.any(0))]


def write_organs(outlines: Mapping[str, OrganOutlines], folder: Path) -> None:
    """Write the archive under a folder of outlines. NumPy reads it as any other, but LZMA halves its size."""
    (folder / ORGANS).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(partial := folder / ORGANS / f"{ARCHIVE}.part", "w", zipfile.ZIP_LZMA) as archive:
        for case, outlined in sorted(outlines.items()):
            for part in _PARTS:
                with archive.open(f"{case}/{part}.npy", "w") as file:
                    np.save(file, getattr(outlined, part))
    partial.replace(folder / ORGANS / ARCHIVE)


def read_organs(folder: Path | None) -> dict[str, OrganOutlines]:
    """Return the outlines by the case of a record of their scan. A folder without the archive has none."""
    if folder is None or not (folder / ORGANS / ARCHIVE).is_file():
        return {}
    try:
        with np.load(folder / ORGANS / ARCHIVE) as stored:
            cases = dict.fromkeys(name.rpartition("/")[0] for name in stored.files)
            return {case: OrganOutlines(*(stored[f"{case}/{part}"] for part in _PARTS)) for case in cases}
    except (zipfile.BadZipFile, lzma.LZMAError, EOFError, KeyError, ValueError):
        raise InputError(f"{ORGANS}/{ARCHIVE} is damaged") from None


def add_organs(into: Collection, outlines: Mapping[str, OrganOutlines]) -> None:
    """Add the outlined structures of each scan that has a record, and the phantom's, so that the demo has a survey."""
    found = {record.case: record for record in into.records if record.case in outlines}
    for case, record in found.items():
        outlined = outlines[case]
        theirs = {(record.image, "structure", name) for name in outlined.names}  # Outlines outrank thresholds.
        into.records = [other for other in into.records if (other.image, other.kind, other.name) not in theirs]
        scan = Scan(record.read_scan(), record.case, record.patient, record.split, record.image)
        slices = {name: outlined.slices[outlined.known[:, STRUCTURES.index(name)]].tolist() for name in outlined.names}
        _add(into, scan, on_scan(outlined, scan.volume, record.case), slices, "model")
    if found:
        phantom = make_phantom(_PHANTOM_LESIONS, z_range_mm=(-215, 150), slice_mm=5, size=256)
        masks = phantom_masks(phantom)
        labels = sum(mask * np.uint8(_value(name)) for name, mask in masks.items())
        scan = into.stored(Scan(phantom, "phantom", "phantom", "train"))
        _add(into, scan, np.asarray(labels), dict.fromkeys(STRUCTURES), "")
        # Its vessels and organs look like no patient's, so the lesion encoder is shown them too.
        plain = into.stored(Scan(make_phantom(z_range_mm=(-170, 90), size=384), "plain_phantom", "phantom", "train"))
        into.records.append(Record(plain.case, plain.patient, plain.split, "scan", plain.image))


def on_scan(outlined: OrganOutlines, volume: Volume, case: str) -> np.ndarray:
    """Return the labels, with fat, as [i, j, k] on the scan's own grid."""
    grid = Upright(volume)
    if outlined.labels.shape[1:] != grid.shape or outlined.slices.max() >= volume.shape[2]:
        raise InputError(f"the organ outlines of case {case} were drawn on another scan")
    labels = np.zeros(volume.shape, np.uint8, order="F")
    for k, image, known in zip(outlined.slices.tolist(), outlined.labels, outlined.known, strict=True):
        if known[STRUCTURES.index(MUSCLE)]:
            hu = cv2.GaussianBlur(grid.sample(volume.slice(k)), (3, 3), 0.8)
            beside_air = cv2.erode(hu, np.ones((3, 3), np.uint8)) < 2 * FAT_HU[0]
            fat = (image % IN_BODY == 0) & (hu > FAT_HU[0]) & (hu < FAT_HU[1]) & ~beside_air
            image = image + fat * np.uint8(_value(FAT))
        matrix, size = grid.to_voxel[:2, [0, 1, 3]], volume.shape[:2]
        labels[:, :, k] = cv2.warpAffine(image, matrix, size, None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE).T
    return labels


def _value(name: str) -> int:
    return IN_BODY if name == BODY else STRUCTURES.index(name) + 1


def _add(into: Collection, scan: Scan, labels: np.ndarray, slices: Mapping[str, list[int] | None], by: str) -> None:
    organs = into.save("masks", labels % IN_BODY, scan.volume.affine, stem=f"{scan.case}_organs")
    for name, ks in slices.items():
        mask, value = organs, _value(name)
        if name == BODY:
            mask, value = into.save("masks", labels // IN_BODY, scan.volume.affine, stem=f"{scan.case}_body"), 1
        identity = scan.case, scan.patient, scan.split, "structure", scan.image
        into.records.append(Record(*identity, name=name, mask=mask, mask_value=value, slices=ks, labelled_by=by))
