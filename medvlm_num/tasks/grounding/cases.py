"""The scans and pictures that tasks are made from, and the structures in them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from dicom_tools import Volume
from medvlm_num.tasks.grounding.labels import LESION, is_lesion
from medvlm_num.tasks.grounding.lungs import LUNGS

CT, MR, PET, PHOTO = MODALITIES = ("CT", "MR", "PET", "photo")
AIR_HU, BRIGHT = -1000, 1000  # MR and PET are scaled from 0 to `BRIGHT`.
MIN_AREA_MM2 = 50.0

_BELOW_THE_CHEST = re.compile(
    r"liver|spleen|stomach|kidney|pancrea|bladder|bowel|colon|duoden|adrenal|portal|\bhip|femur|sacrum|glute|iliac|psoas"
    r"|prostat|\bl\d vertebra"
)
_BESIDE_LUNG = re.compile(r"lung|heart|pulmonary")
_CHEST_LUNG_SHARE = 0.2  # Of the body's bounding box.


@dataclass(frozen=True, eq=False)
class Exam:
    """A scan, or a photograph as one slice. Arrays are [z, y, x]: from the head, the front and the patient's right.

    Attributes:
        voxels: int16, or for a photograph uint8 with a last axis of RGB.
        spacing_mm: Along z, y and x.
        labels, names: A mask, and each value's names, from the narrowest. An unnamed value has none.
        known: Per name, the slices on which a structure without a label is truly absent. `LESION` stands for all
            the names of lesions.
        patient: Within one patient's scans, a name means one and the same thing. Empty if that does not hold.
        sources: For the values that no mask gave, "threshold" or "generated".
    """

    voxels: np.ndarray
    spacing_mm: tuple[float, ...]
    labels: np.ndarray
    names: dict[int, tuple[str, ...]]
    known: dict[str, np.ndarray] = field(default_factory=dict)
    modality: str = CT
    patient: str = ""
    sources: dict[int, str] = field(default_factory=dict)

    @cached_property
    def background(self) -> int:
        """The value beyond its edges. Key slices that were saved from a viewer hold nothing below 0 HU."""
        return AIR_HU if self.modality == CT and self.voxels.min() != 0 else 0

    @cached_property
    def bodies(self) -> np.ndarray:
        """Per slice, the body's x, y, width and height in pixels."""
        if self.modality != CT:
            return np.tile([0, 0, *self.labels.shape[:0:-1]], (len(self.labels), 1))
        tissue, speck = (self.voxels > (-400 if self.background else 10)).view(np.uint8), np.ones((5, 5), np.uint8)
        return np.array([cv2.boundingRect(cv2.morphologyEx(plane, cv2.MORPH_OPEN, speck)) for plane in tissue])

    @cached_property
    def areas(self) -> np.ndarray:
        """[z, value]: how many pixels each value has."""
        return np.stack([np.bincount(plane.ravel(), minlength=max(self.names, default=0) + 1) for plane in self.labels])

    @cached_property
    def values(self) -> dict[str, tuple[int, ...]]:
        """The values that each name covers."""
        found = defaultdict(list)
        for value, names in self.names.items():
            for name in names:
                found[name].append(value)
        return {name: tuple(values) for name, values in found.items()}

    @property
    def has_only_lesions(self) -> bool:
        """Whether it has labels, and none of them is anatomy."""
        return bool(self.names) and all(LESION in names for names in self.names.values())

    def mirrored(self, axes: tuple[int, ...]) -> Exam:
        """Return a mirror image, which passes for another patient. It shares this case's memory."""
        known = {name: slices[::-1] if 0 in axes else slices for name, slices in self.known.items()}
        voxels, labels = np.flip(self.voxels, axes), np.flip(self.labels, axes)
        return replace(self, voxels=voxels, labels=labels, known=known, patient=f"{self.patient} {axes}")

    def structures(self) -> Iterator[Structure]:
        """Yield what each name covers, and each value that no name singles out, if it is large enough somewhere."""
        alone = [("", (value,)) for value in self.names if (value,) not in self.values.values()]
        for name, values in (*self.values.items(), *alone):
            area_mm2 = self.areas[:, values].sum(1) * self.spacing_mm[1] * self.spacing_mm[2]
            if len(slices := np.flatnonzero(area_mm2 >= max(MIN_AREA_MM2, 0.1 * area_mm2.max()))):
                yield Structure(self, values, name, slices)

    def labelled(self, name: str) -> np.ndarray:
        """Tell for each slice whether its labels show all that there is of a name."""
        if self.modality == PHOTO:
            return np.ones(1, bool)
        shown = self.areas[:, self.values.get(name, ())].sum(1) > 0
        if not is_lesion(name):
            return shown | self.known.get(name, False)
        unplaced = [value for value, names in self.names.items() if names == (LESION,) and name != LESION]
        return shown | (self.known.get(LESION, False) & ~self.areas[:, unplaced].any(1))

    def slices_without(self, name: str) -> np.ndarray:
        """Return the slices known not to show a structure. Having no label for it does not prove that."""
        absent = self.labelled(name)
        if "threshold" in self.sources.values():
            lungs = [value for lung in LUNGS.values() for value in self.values.get(lung, ())]
            share = self.areas[:, lungs].sum(1) / np.maximum(self.bodies[:, 2] * self.bodies[:, 3], 1)
            if _BESIDE_LUNG.search(name):
                absent = absent | (share == 0)
            elif _BELOW_THE_CHEST.search(name):
                absent = absent | ((share > _CHEST_LUNG_SHARE) & (np.arange(len(share)) <= share.argmax()))
        return np.flatnonzero(absent & ~self.areas[:, self.values.get(name, ())].any(1) & (self.bodies[:, 2] > 0))


@dataclass(frozen=True, eq=False)
class Structure:
    """The voxels that have one of `values`, and the slices on which it is large enough to ask about."""

    case: Exam
    values: tuple[int, ...]
    name: str
    slices: np.ndarray

    @property
    def source(self) -> str:
        """Where its outline comes from: "mask", "threshold" or "generated"."""
        return self.case.sources.get(self.values[0], "mask")

    @property
    def is_lesion(self) -> bool:
        """Whether it is a lesion, rather than anatomy."""
        return LESION in self.case.names[self.values[0]]

    def within(self, labels: np.ndarray) -> np.ndarray:
        """Return its pixels on a plane of the case's labels, as 0 and 1."""
        return np.logical_or.reduce([labels == value for value in self.values]).view(np.uint8)


def upright(volume: Volume) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return a volume's array and spacing in a `Exam`'s order."""
    from nibabel import orientations

    change = orientations.ornt_transform(orientations.io_orientation(volume.affine), orientations.axcodes2ornt("IPL"))
    spacing_mm = np.linalg.norm(volume.affine[:3, :3], axis=0)[np.argsort(change[:, 0])]
    return orientations.apply_orientation(volume.hu, change), tuple(spacing_mm.tolist())


def ct_voxels(hu: np.ndarray) -> np.ndarray:
    """Return HU as a `Exam` holds them."""
    return np.ascontiguousarray(hu.clip(AIR_HU, 3000), np.int16)
