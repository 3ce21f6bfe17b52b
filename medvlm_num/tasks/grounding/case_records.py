"""Cases from the training records that `medvlm data` makes: organs, lesions, and what reports say of them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import cv2
import nibabel
import numpy as np

from dicom_tools import Volume
from medvlm_num.records import Record, read_records
from medvlm_num.tasks.grounding.cases import Exam, ct_voxels, upright
from medvlm_num.tasks.grounding.labels import LESION, NODE, is_lesion, label_words, with_wider

MAX_SIDE_PX = 320  # Larger slices are shrunk: the model sees less than that.
MAX_GAP_MM = 21.0  # Outlines are carried across a gap this wide between labelled slices.
_TISSUES = ("body", "bone", "muscle", "fat")  # No box holds them.


def record_cases(path: str | os.PathLike[str], split: str) -> list[Exam]:
    """Return a case for each scan of a split."""
    scans = defaultdict(list)
    for record in read_records(path, split):
        if record.mask and record.kind in ("lesion", "structure", "scan") and record.name not in _TISSUES:
            scans[record.image, record.series].append(record)
    return [_case(records) for records in scans.values()]


def _case(records: Sequence[Record]) -> Exam:
    scan = records[0].read_scan()
    hu, spacing_mm = upright(scan)
    zoom = min(1.0, MAX_SIDE_PX / max(hu.shape[1:]))
    size = round(hu.shape[2] * zoom), round(hu.shape[1] * zoom)
    spacing_mm = spacing_mm[0], spacing_mm[1] * hu.shape[1] / size[1], spacing_mm[2] * hu.shape[2] / size[0]

    def shrunk(array: np.ndarray, how: int) -> np.ndarray:
        return np.stack([cv2.resize(np.ascontiguousarray(plane), size, interpolation=how) for plane in array])

    @cache
    def stored(path: str) -> np.ndarray:
        image = nibabel.Nifti1Image.from_filename(path)
        values = np.asanyarray(image.dataobj).reshape((*image.shape, 1)[:3], order="F").astype(np.uint16)
        return shrunk(upright(Volume(values, image.affine))[0], cv2.INTER_NEAREST_EXACT)

    voxels = shrunk(ct_voxels(hu), cv2.INTER_AREA)
    labels, names, known = np.zeros(voxels.shape, np.uint8), dict[int, tuple[str, ...]](), dict[str, np.ndarray]()
    runs_up = scan.affine[2, 2] > 0
    # Lesions are painted last, over the organs that hold them.
    for record in sorted(records, key=lambda record: record.kind == "lesion")[:255]:
        values = stored(record.mask)
        inside = values != 0 if record.mask_value is None else values == record.mask_value
        if record.kind == "scan":
            known[LESION] = ~inside.any((1, 2))
            continue
        own = _lesion_names(record) if record.kind == "lesion" else with_wider(label_words(record.name))
        seen = np.ones(len(voxels), bool)
        if record.slices is not None:
            seen = np.isin(np.arange(len(voxels)), record.slices)[:: -1 if runs_up else 1].copy()
            _bridge(inside, seen, int(MAX_GAP_MM / spacing_mm[0]))
        for name in own if record.kind == "structure" else ():
            known[name] = known.get(name, True) & seen
        if inside.any():
            labels[inside], names[len(names) + 1] = len(names) + 1, own
    lesions = [value for value, own in names.items() if LESION in own]
    if lesions:
        known[LESION] = known.get(LESION, False) | (np.isin(labels, lesions).sum((1, 2)) > 0)
    whole = any(record.kind == "scan" for record in records)
    return Exam(voxels, spacing_mm, labels, names, known, patient=records[0].patient if whole else "")


def _lesion_names(record: Record) -> tuple[str, ...]:
    tags = [label_words(tag) for tag in record.words.split(",") if tag.strip()]
    noun = NODE if record.site == NODE else LESION
    site = [record.site if is_lesion(record.site) else f"{record.site} {LESION}"] if record.site else []
    own = [record.name] if "sarcoma" in record.name or "nodule" in record.name else []
    return with_wider(*own, *site, *(tag if is_lesion(tag) else f"{tag} {noun}" for tag in tags), LESION)


def _bridge(inside: np.ndarray, seen: np.ndarray, reach: int) -> None:
    """Fill the slices between labelled ones, in place, by blending the outlines' signed distances."""

    def depth(z: int) -> np.ndarray:
        plane = np.ascontiguousarray(inside[z]).view(np.uint8)
        return cv2.distanceTransform(plane, cv2.DIST_L2, 3) - cv2.distanceTransform(1 - plane, cv2.DIST_L2, 3)

    labelled = np.flatnonzero(seen).tolist()
    for low, high in zip(labelled, labelled[1:], strict=False):
        ends = [z for z in (low, high) if inside[z].any()]
        if not 1 < high - low <= reach:
            continue
        seen[low:high] = True
        if ends and not inside[low + 1 : high].any():
            depths = {z: depth(z) for z in ends}
            # Where it ends within the gap, it shrinks to nothing by the far side.
            first, last = (depths.get(z, depths[ends[0]] - 1.3 * depths[ends[0]].max()) for z in (low, high))
            for z in range(low + 1, high):
                inside[z] = first + (last - first) * ((z - low) / (high - low)) > 0
