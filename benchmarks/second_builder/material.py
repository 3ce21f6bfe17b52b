"""What the questions are built from: the validation and test patients, and five pictures that libraries ship."""

from __future__ import annotations

import csv
import gzip
import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cv2
import nibabel
import numpy as np
import skimage.data
from matplotlib import cbook

HELD_OUT = ("val", "test")
SMALLEST_LESION_MM = 14
# Model-labelled ellipses: the picture, the name, the centre and the half axes.
ELLIPSES = (
    ("retina", "optic disc", (228, 640), (100, 112)),
    ("chelsea", "eye", (170, 115), (36, 31)),
    ("chelsea", "nose", (263, 245), (36, 25)),
    ("coffee", "drink", (287, 143), (83, 50)),
    ("immunohistochemistry", "gland", (150, 130), (70, 85)),
    ("immunohistochemistry", "gland", (335, 395), (90, 80)),
)


@dataclass(frozen=True, eq=False)
class Scan:
    """Voxels as [slice from the head, row, column], with a last axis for colour, and their size in mm.

    Attributes:
        modality: "CT", "clipped CT" (0 to 255 HU), "MR", "PET" or "picture".
    """

    patient: str
    modality: str
    voxels: np.ndarray
    spacing_mm: tuple[float, ...] = (1, 1, 1)


@dataclass(frozen=True, eq=False)
class Thing:
    """Something outlined in a scan.

    Attributes:
        group: "organ", "tumour", "sarcoma", "nodule", "lesion" or "picture".
        labelled: The slices on which an empty mask means that it is absent.
    """

    scan: Scan
    name: str
    group: str
    mask: np.ndarray
    labelled: tuple[int, ...]

    @cached_property
    def areas(self) -> np.ndarray:
        """Its pixels on each slice."""
        return np.count_nonzero(self.mask, axis=(1, 2))

    @cached_property
    def clear_slices(self) -> np.ndarray:
        """The slices that pass well inside it."""
        return np.flatnonzero(self.areas > 0.4 * self.areas.max())

    @property
    def solid(self) -> bool:
        """Whether it is outlined on enough slices to be cut in any direction."""
        return len(self.labelled) > 0.95 * len(self.mask) and np.count_nonzero(self.areas) >= 4


@cache
def _read(path: Path) -> tuple[np.ndarray, tuple[float, ...]]:
    image: Any = nibabel.as_closest_canonical(nibabel.load(path))
    return np.asarray(image.dataobj).T[::-1, ::-1, ::-1], tuple(map(float, image.header.get_zooms()[::-1]))


@cache
def _scan(path: Path, patient: str, modality: str) -> Scan:
    return Scan(patient, modality, *_read(path))


def _library() -> dict[str, Scan]:
    pictures = {name: getattr(skimage.data, name)() for name in dict.fromkeys(row[0] for row in ELLIPSES)}
    packed = Path(cbook.get_sample_data("s1045.ima.gz", asfileobj=False)).read_bytes()
    brain = np.frombuffer(gzip.decompress(packed), ">u2").reshape(256, 256)
    pictures["brain"] = (brain * (255 / brain.max())).astype(np.uint8)
    return {name: Scan(name, "picture", picture[None]) for name, picture in pictures.items()}


class Material:
    """The held-out things by group, the follow-up pairs, and the slices known to lack each organ.

    Args:
        ct: The reference CT folder.
        records: What `medvlm data` makes of it, with the project's outlines.
    """

    def __init__(self, ct: Path, records: Path) -> None:
        self.groups: dict[str, list[Thing]] = defaultdict(list)
        self.lacking: dict[str, list[tuple[Scan, int]]] = defaultdict(list)
        self._cases: dict[str, Thing] = {}
        for line in (records / "records.jsonl").read_text(encoding="utf-8").splitlines():
            row = json.loads(line)
            if row["split"] in HELD_OUT and row["kind"] in ("lesion", "structure") and "mask" in row:
                self._add(row, ct, records)
        self.pictures = _library()
        for picture, name, centre, axes in ELLIPSES:
            scan = self.pictures[picture]
            mask = cv2.ellipse(np.zeros(scan.voxels.shape[1:3], np.uint8), centre, axes, 0, 0, 360, 1, cv2.FILLED)
            self.groups["picture"].append(Thing(scan, name, "picture", mask[None] > 0, (0,)))
        self.follow_ups = self._pairs(ct)

    def _add(self, row: dict[str, Any], ct: Path, records: Path) -> None:
        group = "organ" if row["kind"] == "structure" else row["name"].split()[-1].replace("DeepLesion", "lesion")
        if row["name"] == "body" or (group in ("nodule", "tumour") and row["long_mm"] < SMALLEST_LESION_MM):
            return
        modality = "clipped CT" if row["patient"].startswith("DeepLesion") else "CT"
        scan, labels = _scan(records / row["image"], row["patient"], modality), _read(records / row["mask"])[0]
        mask = labels == row["mask_value"] if "mask_value" in row else labels > 0
        labelled = tuple(len(mask) - 1 - k for k in row.get("slices", range(len(mask))))
        name = f"{row['site']} tumour" if group == "tumour" else row["name"]
        thing = Thing(scan, name, group, mask, labelled)
        if group == "organ":
            self.lacking[name] += [(scan, z) for z in labelled if not thing.areas[z]]
        if not thing.areas.any():
            return
        self.groups[group].append(thing)
        if group == "lesion":
            self._cases[row["case"]] = thing
        if group == "sarcoma":
            for other in ("MR", "PET"):
                stem = ct / "sarcomas_mr_pet" / f"{row['case']}_{other.lower()}"
                scan = _scan(Path(f"{stem}.nii.gz"), row["patient"], other)
                mask = _read(Path(f"{stem}_mask.nii.gz"))[0] > 0
                self.groups[group].append(Thing(scan, name, group, mask, tuple(range(len(mask)))))

    def _pairs(self, ct: Path) -> list[tuple[Thing, Thing]]:
        def marked(row: dict[str, str], side: str) -> Thing | None:
            x, y = np.array(row[f"calipers_{side}"].split(), float).reshape(4, 2).mean(0).astype(int)
            stem = f"deeplesion_{Path(row[f'image_{side}']).stem}_"
            return next((t for case, t in self._cases.items() if case.startswith(stem) and t.mask[0, y, x]), None)

        with (ct / "deeplesion_pairs.csv").open(encoding="utf-8") as file:
            found = [(marked(row, "a"), marked(row, "b")) for row in csv.DictReader(file) if row["split"] in HELD_OUT]
        visits = defaultdict(list)
        for thing in self.groups["tumour"] + self.groups["organ"]:
            if thing.solid and thing.name in ("liver tumour", "spleen", "left kidney", "right kidney"):
                visits[thing.scan.patient, thing.name].append(thing)
        return [(a, b) for a, b in found if a and b] + [(v[0], v[1]) for v in visits.values() if len(v) == 2]
