"""The scans that tasks are made from, and the structures in them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

import dicom_tools
from dicom_tools import InputError, Volume
from medvlm_num.tasks.grounding.wording import label_words
from medvlm_num.text.json_files import names_beside
from medvlm_num.text.tables import Row, read_table

MAX_VOXELS = 3_000_000_000
MIN_SIDE_MM = 12.0
LUNGS = {1: "right lung", 2: "left lung"}

_BELOW_THE_CHEST = re.compile(
    r"liver|spleen|stomach|kidney|pancrea|bladder|bowel|colon|duoden|adrenal|portal|\bhip|femur|sacrum|glute|iliac|psoas"
    r"|prostat|\bl\d vertebra"
)
_BESIDE_LUNG = re.compile(r"lung|heart|pulmonary")


@dataclass(frozen=True)
class Case:
    """A scan. Arrays are [z, y, x]: from the head, the front and the patient's right.

    Attributes:
        spacing_mm: Along z, y and x.
        labels, names: The user's mask, and what its values stand for.
        lungs: The keys of `LUNGS`, found by thresholding.
    """

    hu: np.ndarray
    spacing_mm: tuple[float, ...]
    labels: np.ndarray | None
    names: dict[int, str]
    lungs: np.ndarray

    @classmethod
    def of(cls, volume: Volume, mask: Volume | None = None, names: dict[int, str] | None = None) -> Case:
        """Orient a scan and its mask, and find the lungs."""
        hu, spacing_mm = _upright(volume)
        hu = np.ascontiguousarray(np.nan_to_num(hu, nan=-1000).clip(-1000, 3000), np.int16)
        labels = None
        if mask:
            labels, mask_spacing_mm = _upright(mask)
            centres = [v.to_lps((np.array(v.shape) - 1) / 2) for v in (volume, mask)]
            if labels.shape != hu.shape or not np.allclose(
                [*spacing_mm, *centres[0]], [*mask_spacing_mm, *centres[1]], atol=0.2
            ):
                raise InputError("the mask is not on its scan's grid")
            if not 0 <= labels.min() <= labels.max() < 2**16:
                raise InputError("a mask's values must lie between 0 and 65535")
            labels = np.ascontiguousarray(labels, np.uint8 if labels.max() < 256 else np.uint16)
        return cls(hu, spacing_mm, labels, names or {}, _find_lungs(hu, spacing_mm))

    @cached_property
    def bodies(self) -> np.ndarray:
        """Per slice, the body's x, y, width and height in pixels."""
        return np.array([cv2.boundingRect((plane > -400).view(np.uint8)) for plane in self.hu])

    @cached_property
    def lung_share(self) -> np.ndarray:
        """Per slice, the lungs' area over that of the body's bounding box."""
        return np.count_nonzero(self.lungs, axis=(1, 2)) / np.maximum(self.bodies[:, 2] * self.bodies[:, 3], 1)

    def structures(self) -> Iterator[Structure]:
        """Yield each structure on each slice where it is one piece, and large enough to ask about."""
        for labels, names in ((self.labels, self.names), (self.lungs, LUNGS)):
            for z, plane in enumerate(() if labels is None else labels):
                for value, where in enumerate(ndimage.find_objects(plane), 1):
                    if where is None or labels is None:
                        continue
                    own = plane[where] == value
                    piece = largest_piece(own)
                    _, _, width, height = cv2.boundingRect(piece)
                    side_mm = min(width * self.spacing_mm[2], height * self.spacing_mm[1])
                    if side_mm >= MIN_SIDE_MM and np.count_nonzero(piece) >= 0.9 * own.sum():
                        yield Structure(self, labels, value, names.get(value, ""), z)

    def slices_without(self, name: str) -> np.ndarray:
        """Return the slices known not to show a structure. Having no label for it does not prove that."""
        values = [value for value, known in self.names.items() if known == name]
        absent: Any = np.zeros(len(self.hu), bool)
        if self.labels is not None and values and name not in LUNGS.values():
            absent = ~np.isin(self.labels, values).any((1, 2))
            absent &= not absent.all()
        elif _BESIDE_LUNG.search(name):
            air = [np.count_nonzero(_inner_air(plane)) * np.prod(self.spacing_mm[1:]) for plane in self.hu]
            absent = (self.lung_share == 0) & ((np.array(air) < 1500) | self.lung_share.any())
        elif _BELOW_THE_CHEST.search(name):
            absent = (self.lung_share > 0.2) & (np.arange(len(self.hu)) <= self.lung_share.argmax())
        return np.flatnonzero(absent & (self.bodies[:, 2] > 0))


@dataclass(frozen=True)
class Structure:
    """The voxels of `labels` that equal `value`, as seen on slice `z`. Its name is empty if the mask has none."""

    case: Case
    labels: np.ndarray
    value: int
    name: str
    z: int

    @property
    def thresholded(self) -> bool:
        """Whether it was found by thresholding, rather than given in a mask."""
        return self.labels is self.case.lungs

    def outline(self, z: int | None = None) -> np.ndarray:
        """Return its largest piece on a slice, as 0 and 1."""
        return largest_piece(self.labels[self.z if z is None else z] == self.value)


def largest_piece(mask: np.ndarray) -> np.ndarray:
    """Return the largest connected part of a boolean image, as 0 and 1."""
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    count, pieces = cv2.connectedComponents(pixels)
    return pixels if count <= 2 else (pieces == np.bincount(pieces[mask]).argmax()).view(np.uint8)


def read_cases(path: str | os.PathLike[str], split: str | None = None) -> list[Case]:
    """Read the scans of a CSV list with the columns `image` and, optionally, `labels` (or `mask`) and `split`.

    Paths start from the list's folder. A mask's values are named by a JSON file of the same name, such as
    `{"1": "liver"}`, or else all by the row's `label`.
    """
    table = read_table(Path(path), required=["image", "split"] if split else ["image"], what="the list of scans")
    rows = [row for row in table if not split or row["split"].casefold() == split.casefold()]
    if not rows:
        raise InputError(f"the list has no scan in the split {split!r}" if split else "the list has no scan")
    cases, voxels = [], 0
    for row in rows:
        try:
            cases.append(_read_case(row, Path(path).parent))
        except (InputError, OSError) as error:
            raise InputError(f"the list of scans, line {row.line}: {error}") from None
        if (voxels := voxels + cases[-1].hu.size) > MAX_VOXELS:
            raise InputError(f"the scans up to line {row.line} exceed {MAX_VOXELS:,} voxels: list fewer at a time")
    return cases


def _read_case(row: Row, folder: Path) -> Case:
    image, labels = (cell.replace("\\", "/") for cell in (row.text("image"), row["labels"] or row["mask"]))
    volume = dicom_tools.read_volume(folder / image)
    if not labels:
        return Case.of(volume)
    mask = dicom_tools.read_volume(folder / labels, rescale=(1, 0))
    names = names_beside(folder / labels) or dict.fromkeys(range(1, 256), row["label"])
    return Case.of(volume, mask, {value: label_words(name) for value, name in names.items()})


def _upright(volume: Volume) -> tuple[np.ndarray, tuple[float, ...]]:
    from nibabel import orientations

    change = orientations.ornt_transform(orientations.io_orientation(volume.affine), orientations.axcodes2ornt("IPL"))
    spacing_mm = np.linalg.norm(volume.affine[:3, :3], axis=0)[np.argsort(change[:, 0])]
    return orientations.apply_orientation(volume.hu, change), tuple(spacing_mm.tolist())


def _inner_air(plane: np.ndarray) -> np.ndarray:
    """Return the air that the body encloses, as 0 and 1."""
    tissue = plane > -500
    body = np.zeros(plane.shape, np.uint8)
    outlines, _ = cv2.findContours(tissue.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(body, sorted(outlines, key=cv2.contourArea)[-1:], -1, 1, cv2.FILLED)
    return body & ~tissue


def _find_lungs(hu: np.ndarray, spacing_mm: tuple[float, ...]) -> np.ndarray:
    """Label the lungs: enclosed air that is denser than gas and somewhere large, less the airways."""
    air = np.stack([_inner_air(plane) for plane in hu])
    pieces, _ = ndimage.label(air)
    lungs = np.zeros(hu.shape, np.uint8)
    inside = np.zeros(hu.shape, bool)
    for value, where in enumerate(ndimage.find_objects(pieces), 1):
        own = pieces[where] == value
        if own.sum((1, 2)).max() * spacing_mm[1] * spacing_mm[2] > 4000 and np.median(hu[where][own]) > -940:
            inside[where] |= own
    vessel, airway = (
        cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(mm / spacing_mm[2]) | 1,) * 2) for mm in (4.0, 11.0)
    )
    for z in np.flatnonzero(inside.any((1, 2))):
        x, _, width, _ = cv2.boundingRect(largest_piece(hu[z] > -500))
        sides = 1 + (np.arange(hu.shape[2]) > x + width / 2).astype(np.uint8)
        solid = cv2.morphologyEx(inside[z].view(np.uint8), cv2.MORPH_CLOSE, vessel)
        count, parts, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(solid, cv2.MORPH_OPEN, airway))
        for part in range(1, count):
            own = parts == part
            leftness = own.sum(0) @ (sides - 1.0) / stats[part, cv2.CC_STAT_AREA]
            lungs[z] += own * (sides if 0.25 < leftness < 0.75 else np.uint8(1 + round(leftness)))
    return lungs
