"""The catalogue that the bundled model learns from: lesions.csv with reference sizes, and lists of whole scans."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.measure import regionprops
from tqdm import tqdm

from dicom_tools import InputError, Volume, read_volume
from dicom_tools.annotations import Region
from medvlm_num.records import DOUBTFUL, Record
from medvlm_num.text import Row, Table
from medvlm_num.text.json_files import names_beside
from pipelines.data.anatomy import label_anatomy
from pipelines.data.collection import Collection, Scan, plain_name, regions_of
from pipelines.data.key_slices import in_full_hu
from pipelines.data.masks import listed_file, read_labels
from pipelines.data.sites import site_of
from pipelines.data.splits import drawn_split, stated_split
from pipelines.placing.lesion_names import names_a_lesion

TUMOUR = "tumour"
TUMOURS = "tumours"  # A subfolder of the outlines.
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
            site=site_of(row["label"]),
            labelled_by="people" if row["mask"] else "",
        )
        into.records.append(in_full_hu(record))


def add_volume_catalogue(into: Collection, table: Table, root: Path) -> None:
    """Add each scan as a background, with its tumours, its structures and the aorta among its labels."""
    for row in tqdm(table.rows, unit="scan", disable=None):
        image = str(listed_file(row, "image", root))
        scan = Scan(read_volume(image).axial(), *_identity(row), image)
        own = _regions(listed_file(row, "labels", root), scan.volume) if row["labels"] else []
        by = next((who for who in ("people", "model") if who in plain_name(row["labels_by"]).split()), "")
        tumours = [(region, by) for region in own if region.label and names_a_lesion(region)]
        _add_tumours(into, scan, tumours + [(region, "model") for region in _outlined(into, scan)])
        _add_structures(into, scan)
        if aorta := [region.mask for region in own if region.label == "aorta"]:
            _add_aorta(into, scan, np.any(aorta, 0))


def _regions(path: Path, volume: Volume) -> list[Region]:
    names = names_beside(path)
    return [replace(r, label=names.get(r.number, "")) for r in regions_of(volume, read_labels(path, volume))]


def _outlined(into: Collection, scan: Scan) -> list[Region]:
    path = into.choices.outlines and into.choices.outlines / TUMOURS / f"{scan.case}.nii.gz"
    return _regions(path, scan.volume) if path and path.is_file() else []


def _record(scan: Scan, kind: str, *, suffix: str = "", **fields: Any) -> Record:
    return Record(scan.case + suffix, scan.patient, scan.split, kind, scan.image, **fields)


def _add_tumours(into: Collection, scan: Scan, regions: list[tuple[Region, str]]) -> None:
    """Add the scan and its tumours, which share one label map. Of two that overlap, the first is kept."""
    labels, lesions = np.zeros(scan.volume.shape, np.uint8, order="F"), list[dict[str, Any]]()
    for region, by in regions:
        if region.number != DOUBTFUL or region.label:
            for part, fields in into.parts(region, TUMOUR):
                if labels[inside := part.mask].any():
                    into.left_out["outlines of tumours that the catalogue labels itself"] += 1
                    continue
                if (value := len(lesions) + 1) == DOUBTFUL:
                    raise InputError(f"case {scan.case} has more than {DOUBTFUL - 1} tumours")
                labels[inside] = value
                lesions.append({**fields, "mask_value": value, "site": site_of(region.label), "labelled_by": by})
    for region, _ in regions:
        labels[region.mask & (labels == 0)] = DOUBTFUL
    mask = into.save("masks", labels, scan.volume.affine, stem=f"{scan.case}_{TUMOURS}") if regions else None
    into.records.append(_record(scan, "scan", mask=mask))
    into.records += [_record(scan, suffix=f"_tumour{n}", mask=mask, **fields) for n, fields in enumerate(lesions, 1)]


def _add_structures(into: Collection, scan: Scan) -> None:
    """Add the structures that thresholds find."""
    for name, labelled in label_anatomy(scan.volume).items():
        if labelled.slices:
            mask = into.save("masks", labelled.mask.view(np.uint8), scan.volume.affine, stem=f"{scan.case}_{name}")
            into.records.append(_record(scan, "structure", name=name, mask=mask, slices=labelled.slices))


def _add_aorta(into: Collection, scan: Scan, inside: np.ndarray) -> None:
    parts = _round_stretches(Volume(inside, scan.volume.affine))
    mask = into.save("masks", parts, scan.volume.affine, stem=f"{scan.case}_aorta_stretches")
    into.records += [
        _record(scan, "vessel", suffix=f"_aorta{value}", name="aorta", mask=mask, mask_value=value)
        for value, (_, _, ks) in enumerate(ndimage.find_objects(parts), 1)
        if (ks.stop - ks.start) * scan.volume.spacing_mm[2] >= MIN_VESSEL_LENGTH_MM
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
