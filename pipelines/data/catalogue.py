"""The catalogue that the bundled model learns from: lesions.csv with reference sizes, and volumes.csv."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import regionprops
from tqdm import tqdm

from dicom_tools import Volume, read_volume
from medvlm_num.records import Record
from medvlm_num.text import Row, Table
from medvlm_num.text.json_files import names_beside
from pipelines.data.anatomy import label_anatomy
from pipelines.data.collection import Collection
from pipelines.data.masks import listed_file, read_labels
from pipelines.data.splits import drawn_split, stated_split

MIN_VESSEL_MM2, MAX_ELONGATION, MIN_VESSEL_LENGTH_MM = 100, 1.35, 20


def _identity(row: Row) -> tuple[str, str, str]:
    patient = row["patient"] or row.text("case")
    return row.text("case"), patient, stated_split(row) or drawn_split(patient)


def add_lesion_catalogue(into: Collection, table: Table, root: Path) -> None:
    """Add one lesion per row, with the point and the sizes that the row gives."""
    for row in tqdm(table.rows, unit="lesion", disable=None):
        image, voxel = listed_file(row, "image", root), [row.number(axis) for axis in "ijk"]
        volume = read_volume(image)
        if None in voxel or not volume.contains(point_lps := volume.to_lps(np.array(voxel, float))):
            raise row.error("i", "i, j and k must give a voxel of the scan")
        try:
            readers = [float(mm.replace(",", ".")) for mm in row["reader_long_mm"].split()]
        except ValueError:
            raise row.error("reader_long_mm", "it is not numbers with spaces between them") from None
        if not (row["mask"] or row.number("long_mm", unit="mm")):
            raise row.error("long_mm", "a lesion needs a mask or a long axis")
        record = Record(
            *_identity(row),
            "lesion",
            str(image),
            name=row["label"],
            mask=str(listed_file(row, "mask", root)) if row["mask"] else None,
            point_lps=point_lps.tolist(),
            long_mm=row.number("long_mm", unit="mm"),
            short_mm=row.number("short_mm", unit="mm"),
            reader_long_mm=readers or None,
        )
        into.records.append(record)


def add_volume_catalogue(into: Collection, table: Table, root: Path) -> None:
    """Add each scan as a background, with the structures that thresholds find and the aorta among its labels."""
    for row in tqdm(table.rows, unit="scan", disable=None):
        image, (case, patient, split) = str(listed_file(row, "image", root)), _identity(row)
        volume = read_volume(image).axial()
        into.records.append(Record(case, patient, split, "scan", image))
        for name, labelled in label_anatomy(volume).items():
            if labelled.slices:
                mask = into.save("masks", labelled.mask.view(np.uint8), volume.affine, stem=f"{case}_{name}")
                into.records.append(
                    Record(case, patient, split, "structure", image, name=name, mask=mask, slices=labelled.slices)
                )
        labels = listed_file(row, "labels", root) if row["labels"] else None
        if labels and (values := [value for value, name in names_beside(labels).items() if name == "aorta"]):
            parts = _round_stretches(Volume(np.isin(read_labels(labels, volume), values), volume.affine))
            mask = into.save("masks", parts, volume.affine, stem=f"{case}_aorta")
            into.records += [
                Record(
                    f"{case}_aorta{value}", patient, split, "vessel", image, name="aorta", mask=mask, mask_value=value
                )
                for value, (_, _, ks) in enumerate(ndimage.find_objects(parts), 1)
                if (ks.stop - ks.start) * volume.spacing_mm[2] >= MIN_VESSEL_LENGTH_MM
            ]


def _round_stretches(vessel: Volume) -> np.ndarray:
    """Number the stretches whose axial cut is round. An oblique cut, as of the arch, is no diameter."""
    keep = np.zeros(vessel.shape, bool)
    for k in range(vessel.shape[2]):
        for cut in regionprops(ndimage.label(vessel.slice(k))[0]):
            is_round = cut.axis_major_length < MAX_ELONGATION * cut.axis_minor_length
            if is_round and cut.area * vessel.spacing_mm[:2].prod() > MIN_VESSEL_MM2:
                keep[(*cut.slice, k)] |= cut.image
    parts, count = ndimage.label(keep)
    return parts.astype(np.min_scalar_type(count))
