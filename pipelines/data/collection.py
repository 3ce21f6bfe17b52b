"""The records made so far, and how drawn regions and calipers become records, whatever their source."""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from scipy import ndimage

from dicom_tools import InputError, Volume
from dicom_tools.annotations import Region
from dicom_tools.annotations.rtstruct import fill_polygons
from dicom_tools.mask_geometry import measure_mask
from medvlm_num.records import Record
from pipelines.placing.lesion_names import names_a_lesion

MIN_LESION_MM = 3.0
_SPECKS = f"specks under {MIN_LESION_MM:g} mm"
_DEFAULT_LABEL = re.compile(r"(?:segment|roi|label|region)? ?\d*")  # What editors call a mask that nobody named.


@dataclass(frozen=True)
class Choices:
    """What the user says of their data.

    Attributes:
        kind: "lesion" or "structure" for every mask. By default each mask's name decides.
        name: The name of masks that have none.
        only: The names to keep. By default all.
        partial: Structures were drawn on some slices only, so an empty slice does not mean that they are absent.
        images: The folder under which the scans lie, if not beside the file that lists them.
        outlines: The folder of outlines that were made for a catalogue.
    """

    kind: str = ""
    name: str = ""
    only: tuple[str, ...] = ()
    partial: bool = False
    images: Path | None = None
    outlines: Path | None = None


@dataclass(frozen=True)
class Scan:
    """A scan and whose it is. Without an `image` path, it is copied into the records' folder when it is needed."""

    volume: Volume
    case: str
    patient: str
    split: str
    image: str = ""


def plain_name(name: str) -> str:
    """Return a mask's name as a question would have it: "Kidney_Left" is "kidney left"."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))


def regions_of(volume: Volume, labels: np.ndarray, *, corner: Iterable[int] = (0, 0, 0)) -> Iterator[Region]:
    """Yield each value above 0 of a label map, whose first voxel is `corner` of the volume."""
    for value, box in enumerate(ndimage.find_objects(labels), 1):
        if box:
            start = tuple(side.start + offset for side, offset in zip(box, corner, strict=True))
            yield Region(volume, labels[box] == value, start, clipped=False, number=value)


def outline_through(long_ends: np.ndarray, short_ends: np.ndarray) -> np.ndarray:
    """Return the points [n, 2] of four quarter ellipses that join the ends, each [2, 2], of two calipers."""
    along = long_ends[1] - long_ends[0]
    share = np.clip((short_ends.mean(0) - long_ends[0]) @ along / (along @ along), 0.05, 0.95)
    crossing = long_ends[0] + share * along
    arms = np.array([long_ends[0], short_ends[0], long_ends[1], short_ends[1], long_ends[0]]) - crossing
    turn = np.linspace(0, np.pi / 2, 16, endpoint=False)[:, None]
    return crossing + np.concatenate([a * np.cos(turn) + b * np.sin(turn) for a, b in pairwise(arms)])


def filled(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the one-slice mask [i, j, 1] of a polygon of (i, j), which may pass the slice's edge."""
    inside, (i, j) = fill_polygons([polygon], shape[:2])
    padded = np.zeros((shape[0] + 2, shape[1] + 2, 1), np.uint8)
    padded[i + 1 : i + 1 + inside.shape[1], j + 1 : j + 1 + inside.shape[0], 0] = inside.T
    return padded[1:-1, 1:-1]


class Collection:
    """Gathers records, writes the files that they need into `folder`, and counts what was left out and why."""

    def __init__(self, folder: Path, choices: Choices) -> None:
        self.folder, self.choices = folder, choices
        self.records: list[Record] = []
        self.left_out: Counter[str] = Counter()
        self.names_seen: set[str] = set()
        self._cases: Counter[str] = Counter()

    def save(self, part: str, array: np.ndarray, affine: np.ndarray, *, stem: str = "") -> str:
        """Write a NIfTI file into a subfolder, named by its content unless `stem` is given."""
        stem = stem or hashlib.sha256(array.tobytes("F") + affine.tobytes()).hexdigest()[:20]
        path = self.folder / part / (re.sub(r"[^\w.-]", "_", stem) + ".nii.gz")
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(array, affine), path)
        return str(path)

    def stored(self, scan: Scan) -> Scan:
        """Return the scan with a file. A copy has no DICOM header, nor a folder that is named after the patient."""
        if scan.image:
            return scan
        image = self.save("images", scan.volume.hu, scan.volume.affine)
        # The reader doubts a NIfTI file with odd values or a spacing of just 1 mm, but these are known to be right.
        known = {"rescale": [1, 0], "spacing_mm": np.linalg.norm(scan.volume.affine[:3, :3], axis=0).tolist()}
        Path(f"{image}.calibration.json").write_text(json.dumps(known))
        return replace(scan, image=image)

    def add(self, case: str, *identity: str, **fields: Any) -> None:
        """Add a record, with a number after its case that tells it from the scan's others."""
        self._cases[case] += 1
        self.records.append(Record(f"{case}_{self._cases[case]}", *identity, **fields))  # type: ignore[arg-type]

    def add_regions(self, scan: Scan, regions: Iterable[Region], *, kind: str = "") -> list[Region]:
        """Add each structure, and each connected part of each lesion. Return those parts."""
        objects = list(self._objects(regions, kind or self.choices.kind))
        if not objects:
            return []
        scan, layers, places = self.stored(scan), list[np.ndarray](), []
        for value, (region, _) in enumerate(objects, 1):  # Objects share a label map unless they overlap.
            box = tuple(slice(start, start + n) for start, n in zip(region.corner, region.crop.shape, strict=True))
            place = next((n for n, layer in enumerate(layers) if not layer[box][region.crop].any()), len(layers))
            if place == len(layers):
                layers.append(np.zeros(scan.volume.shape, np.min_scalar_type(len(objects)), order="F"))
            layers[place][box][region.crop] = value
            places.append(place)
        masks = [self.save("masks", layer, scan.volume.affine) for layer in layers]
        for value, ((_, fields), place) in enumerate(zip(objects, places, strict=True), 1):
            self.add(
                scan.case, scan.patient, scan.split, image=scan.image, mask=masks[place], mask_value=value, **fields
            )
        return [region for region, fields in objects if fields["kind"] == "lesion"]

    def _objects(self, regions: Iterable[Region], kind: str) -> Iterator[tuple[Region, dict[str, Any]]]:
        """Yield each object with its record's fields. Structures that share a name are one."""
        structures = defaultdict(list)
        for region in regions:
            label = self.choices.name if _DEFAULT_LABEL.fullmatch(plain_name(region.label)) else region.label
            name, is_lesion = (
                plain_name(label),
                kind == "lesion" if kind else names_a_lesion(replace(region, label=label)),
            )
            self.names_seen |= {name} - {""}
            if self.choices.only and name not in map(plain_name, self.choices.only):
                continue
            if not (name or is_lesion):
                raise InputError("a mask has no name: give --kind lesion, a structure's name with --name, or --only")
            if region.clipped or region.crop.size == 1:
                self.left_out["regions that are one point, or reach outside their scan"] += 1
            elif is_lesion:  # "Nodule 1" and "Nodule 2" are one kind of lesion.
                yield from self.parts(region, " ".join(re.sub(r"\d+", "", name).split()) or "lesion")
            else:
                structures[name].append(region)
        for name, (whole, *others) in structures.items():
            if others:
                (whole,) = regions_of(whole.volume, np.any([r.mask for r in (whole, *others)], 0).view(np.uint8))
            yield whole, {"kind": "structure", "name": name, "slices": self._labelled_slices(whole)}

    def parts(self, lesion: Region, name: str) -> Iterator[tuple[Region, dict[str, Any]]]:
        """Yield each connected part of a lesion with its record's fields, and count the specks."""
        for part in regions_of(lesion.volume, ndimage.label(lesion.crop, np.ones((3, 3, 3)))[0], corner=lesion.corner):
            size = measure_mask(part.crop, part.affine)
            if size.long_mm < MIN_LESION_MM:
                self.left_out[_SPECKS] += 1
                continue
            axes = {"long_mm": round(size.long_mm, 2), "short_mm": round(size.short_mm, 2)}
            yield part, {"kind": "lesion", "name": name, "point_lps": part.point_lps.tolist(), **axes}

    def _labelled_slices(self, region: Region) -> list[int] | None:
        """A structure on one slice, or with gaps, was not drawn throughout: its other slices are unknown."""
        drawn = np.flatnonzero(Volume(region.mask, region.volume.affine).axial().hu.any((0, 1)))
        whole = len(drawn) > 1 and np.diff(drawn).max() == 1
        return None if whole and not self.choices.partial else drawn.tolist()

    def add_calipers(self, scan: Scan, name: str, ends_lps: np.ndarray, sizes_mm: Iterable[float]) -> None:
        """Add a lesion from its calipers [1 or 2, 2, 3] and their lengths, the long axis first.

        To train on, it becomes an outline on a copy of its one slice: on the whole scan, that outline would teach
        that the lesion is absent from the next slice. To evaluate on, it keeps the whole scan and needs no mask.
        """
        volume, voxels = scan.volume, scan.volume.to_voxel(ends_lps)
        if volume.axial() is not volume or np.ptp(voxels[..., 2]) > 0.5:
            self.left_out["calipers that do not lie on one axial image"] += 1
            return
        if not all(map(volume.contains, ends_lps.reshape(-1, 3))) or not np.ptp(voxels, axis=1).any(1).all():
            self.left_out["calipers that have no length, or reach outside their scan"] += 1
            return
        point_lps, mask = ends_lps[-1].mean(0), None
        if scan.split in ("train", "calibration"):
            if len(voxels) < 2:
                self.left_out["train lesions with a long axis alone, which gives no outline"] += 1
                return
            k = round(volume.to_voxel(point_lps)[2])
            affine = volume.affine_from((0, 0, k))
            drawn = filled(outline_through(*voxels[..., :2]), volume.shape)
            if not drawn.any():
                self.left_out[_SPECKS] += 1
                return
            scan = replace(scan, volume=Volume(volume.slices([k]), affine), image="")
            mask = self.save("masks", drawn, affine)
        axes = {key: round(mm, 2) for key, mm in zip(("long_mm", "short_mm"), sizes_mm, strict=False)}
        identity = scan.patient, scan.split, "lesion", self.stored(scan).image
        self.add(
            scan.case, *identity, name=plain_name(name) or "lesion", mask=mask, point_lps=point_lps.tolist(), **axes
        )
