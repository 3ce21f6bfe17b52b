"""An endless, seeded stream of examples for the anatomy encoder."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import nibabel
import numpy as np
import torch
from torch.utils.data import Dataset

from dicom_tools import InputError, Volume
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder, AnatomyExample
from medvlm_num.records import Record
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs import variation
from medvlm_num.tasks.organs.looks import AIR_HU, CLOSE_SHAPE, WHOLE_SHAPE, Upright, halved

CLOSE_SHARE, SINGLE_SHARE, END_SHARE, THICK_SHARE, NOISE_SHARE = 0.3, 0.12, 0.05, 0.1, 0.01
LARGE_SHAPE = (128, 160)  # Of every eighth run of examples, since large patients need such looks.
_RUN = 48
_GALLBLADDER_GAIN = 3.0  # It varies most in shape and place, and most of its slices label nothing else.
_SWELLING = (s.SPLEEN, s.LIVER, *s.KIDNEYS, s.GALLBLADDER, s.STOMACH, s.HEART, s.PULMONARY, s.CAVA)


@dataclass(frozen=True)
class LabelledScan:
    """A scan and its labels on an `Upright` grid.

    Attributes:
        hu, codes: The slices, and a code for each pixel's set of structures, both [k, y, x].
        members: Which structures each code stands for, as [codes, structures].
        known: Which structures are labelled on each slice, as [k, structures].
        neighbours: The three slices of each look, as [k, 3].
    """

    patient: str
    hu: np.ndarray
    codes: np.ndarray
    members: np.ndarray
    known: np.ndarray
    neighbours: np.ndarray

    @classmethod
    def read(cls, records: Sequence[Record], structures: Sequence[str]) -> LabelledScan:
        """Read the records of one scan."""
        scan = records[0].read_scan()
        grid, ks = Upright(scan), range(scan.shape[2])
        codes, members = np.zeros((len(ks), *grid.shape), np.uint16), np.zeros((1, len(structures)), bool)
        known = np.zeros((len(ks), len(structures)), bool)
        maps: dict[str | None, np.ndarray] = {}  # Structures often share a label map, which is read once.
        for record in records:
            if record.kind != "structure":
                continue
            row = structures.index(record.name)
            if record.mask not in maps:
                labels = _read_labels(record, scan)
                maps[record.mask] = np.stack([grid.sample_labels(labels.slice(k)) for k in ks])
            if record.slices is not None and not set(record.slices) <= set(ks):
                raise InputError(f"case {record.case} names slices outside its scan's 0 to {len(ks) - 1}")
            known[ks if record.slices is None else record.slices, row] = True
            inside = maps[record.mask] != 0 if record.mask_value is None else maps[record.mask] == record.mask_value
            old, new = np.unique(codes[inside], return_inverse=True)
            codes[inside] = len(members) + new
            members = np.vstack([members, members[old] | (np.arange(len(structures)) == row)])
        return cls.of(records[0].patient, scan, codes, members, known)

    @classmethod
    def of(cls, patient: str, scan: Volume, codes: np.ndarray, members: np.ndarray, known: np.ndarray) -> LabelledScan:
        """Join an axial scan to labels that are on its `Upright` grid already."""
        grid, ks = Upright(scan), range(scan.shape[2])
        hu = np.stack([grid.sample(scan.slice(k)).round().clip(max=1 << 14).astype(np.int16) for k in ks])
        return cls(patient, hu, codes, members, known, np.array([grid.neighbours(k) for k in ks]))


def _read_labels(record: Record, scan: Volume) -> Volume:
    record.read_mask(scan)  # It checks the grid.
    stored = nibabel.Nifti1Image.from_filename(str(record.mask))
    values = np.asanyarray(stored.dataobj).reshape((*stored.shape, 1)[:3], order="F")
    return Volume(values if values.dtype == np.uint8 else values.astype(np.float32), stored.affine).axial()


class AnatomyExamples(Dataset):
    """Example i is a function of the seed and i alone, so a resumed run sees what an unbroken one would.

    Args:
        scans: What to learn from. `from_records` reads them.
        structures: The encoder's rows.
        teacher: An encoder whose answers stand in for the labels that a slice lacks, so that training on a new
            structure keeps the old ones. A copy is kept, so it may be the encoder that is then trained.
    """

    def __init__(
        self,
        scans: Sequence[LabelledScan],
        structures: Sequence[str],
        seed: int = 0,
        *,
        teacher: AnatomyEncoder | None = None,
    ) -> None:
        self.scans, self.structures, self.seed = scans, tuple(structures), seed
        self._teacher = teacher and teacher.with_structures(structures).cpu().requires_grad_(False)
        self._taught = np.isin(structures, teacher.structures if teacher else [])
        self._slices = [
            (scan, k) for scan in scans for k in np.flatnonzero((scan.known | self._taught).any(1)).tolist()
        ]
        if not self._slices:
            raise InputError("the train split has no labelled structure to learn from")
        self._present = np.array(
            [scan.members[np.flatnonzero(np.bincount(scan.codes[k].ravel()))].any(0) for scan, k in self._slices]
        )
        self._present &= [scan.known[k] for scan, k in self._slices]
        # A patient counts for more with more slices, but far less than in proportion. Rare structures count more.
        counts = Counter(scan.patient for scan, _ in self._slices)
        weights = np.array([counts[scan.patient] ** -0.4 for scan, _ in self._slices])
        weights *= [(scan.known[k] | self._taught).mean() ** 0.5 for scan, k in self._slices]
        organs = self._present & ~np.isin(structures, s.TISSUES)
        rarity = (weights.sum() / (weights @ organs).clip(min=1e-9)).clip(max=25) ** 0.5
        rarity *= np.where(np.equal(structures, s.GALLBLADDER), _GALLBLADDER_GAIN, 1)
        self._whole = np.cumsum(weights * (1 + (organs * rarity).max(1)))
        self._aorta = tuple(row for row, name in enumerate(structures) if name in s.AORTIC_PARTS)
        self._tubes = np.isin(structures, s.TUBES)
        self._close = np.cumsum(weights * self._present[:, self._tubes].sum(1))

    @classmethod
    def from_records(
        cls,
        records: Sequence[Record],
        structures: Sequence[str],
        seed: int = 0,
        *,
        teacher: AnatomyEncoder | None = None,
    ) -> AnatomyExamples:
        """Learn from the "structure" records and, with a teacher, from the "scan" records too."""
        by_scan = defaultdict(list)
        for record in records:
            if record.kind == "structure" and record.name not in structures:
                raise InputError(f"case {record.case} labels {record.name!r}, for which the encoder has no row")
            if record.kind == "structure" or (teacher and record.kind == "scan"):
                by_scan[record.image, record.series].append(record)
        return cls([LabelledScan.read(own, structures) for own in by_scan.values()], structures, seed, teacher=teacher)

    def __getitem__(self, index: int) -> AnatomyExample:
        rng = np.random.default_rng([self.seed, index])
        close = bool(rng.random() < CLOSE_SHARE and self._close[-1])
        chances = self._close if close else self._whole
        drawn = int(np.searchsorted(chances, rng.random() * chances[-1], "right"))
        scan, k = self._slices[drawn]
        present = {self.structures[row]: scan.members[:, row] for row in np.flatnonzero(self._present[drawn])}
        shape = CLOSE_SHAPE if close else 2 * np.array(LARGE_SHAPE if index // _RUN % 8 == 7 else WHOLE_SHAPE)
        x, y = _place(rng, scan, k, present, shape, close=close)
        floor_hu = float(scan.hu[k].min())
        # A lone slice has no neighbours, and one at a scan's end lacks one.
        ks = np.where((rng.random() < SINGLE_SHARE) | (rng.random(3) < END_SHARE), k, scan.neighbours[k])
        hu = np.stack(
            [cv2.remap(scan.hu[n].astype(np.float32), x, y, cv2.INTER_LINEAR, borderValue=(floor_hu,)) for n in ks]
        )
        codes = cv2.remap(scan.codes[k], x, y, cv2.INTER_NEAREST)
        shares, known = (scan.members * np.uint8(255)).take(codes, 0), scan.known[k]
        shares = shares if close else halved(shares)
        if self._teacher and (missing := self._taught & ~known).any():
            look = torch.from_numpy(hu if close else np.stack([*map(halved, hu)]))
            chance = self._teacher(look[None], close=close)[0][0].float().sigmoid().numpy()
            shares, known = np.where(missing, (255 * chance).round().astype(np.uint8), shares), known | missing
        hu, floor_hu = _vary(rng, hu, codes, present, floor_hu, close=close)
        if floor_hu >= variation.BYTE_WINDOW_HU[0]:  # Without fat, the skin cannot be seen.
            known = known & ~np.isin(self.structures, (s.BODY, s.FAT))
        if rng.random() < NOISE_SHARE:
            noise = variation.smooth_noise(rng, shape, 40 ** rng.random()) * 500 ** rng.random()
            hu[:] = np.maximum(noise + rng.choice([AIR_HU, rng.uniform(-200, 200)]), AIR_HU)
            shares, known = np.zeros_like(shares), np.ones_like(known)
        return AnatomyExample(hu if close else np.stack([*map(halved, hu)]), close, shares, known, self._aorta)


def _place(
    rng: variation.Rng, scan: LabelledScan, k: int, present: dict[str, np.ndarray], shape: Sequence[int], *, close: bool
) -> np.ndarray:
    """Choose where a look lies, and perhaps make one structure larger or smaller."""

    def disc(name: str) -> tuple[np.ndarray, float]:
        moments = cv2.moments(present[name].take(scan.codes[k]).view(np.uint8), True)
        return np.array([moments["m10"], moments["m01"]]) / moments["m00"], (moments["m00"] / np.pi) ** 0.5

    if close:
        name = str(rng.choice([name for name in present if name in s.TUBES]))
        where = variation.placed(rng, shape, disc(name)[0] + rng.normal(0, 3, 2))
    else:
        tissue = np.argwhere(scan.hu[k, ::4, ::4] > max(scan.hu[k].min(), AIR_HU / 2))
        centre = 4 * tissue.mean(0) if len(tissue) else np.array(scan.hu.shape[1:]) / 2
        where = variation.placed(rng, shape, centre[::-1] + rng.normal(0, 10 if rng.random() < 0.85 else 35, 2))
    aortas, organs = ([name for name in present if name in among] for among in (s.AORTIC_LEVELS, _SWELLING))
    if aortas and rng.random() < (0.2 if close else 0.15):
        name = str(rng.choice(aortas))
        centre, radius = disc(name)
        factor = rng.uniform(1.1, 3 if name == s.ABDOMINAL else 1.7)
        # It grows forwards, away from the spine.
        variation.swell(where, centre + (0, 0.4 * radius * (name != s.ASCENDING)), 1.3 * radius, factor)
    elif organs and rng.random() < 0.4:
        centre, radius = disc(s.SPLEEN if s.SPLEEN in organs and rng.random() < 0.4 else str(rng.choice(organs)))
        variation.swell(where, centre, radius, np.exp(rng.uniform(-0.25, 0.5) * min(1, 25 / radius)))
    return where


def _vary(
    rng: variation.Rng,
    hu: np.ndarray,
    codes: np.ndarray,
    present: dict[str, np.ndarray],
    floor_hu: float,
    *,
    close: bool,
) -> tuple[np.ndarray, float]:
    """Change what a look shows, but not its labels."""

    def mask(*names: str) -> np.ndarray | None:
        own = [present[name] for name in names if name in present]
        return inside if own and (inside := np.any(own, 0).take(codes)).any() else None

    clipped = floor_hu > AIR_HU / 2
    if rng.random() < THICK_SHARE:
        hu = (hu + hu.mean(0)) / 2
    if present and not clipped and rng.random() < 0.5:
        variation.enhance(rng, hu, codes, present)
    if rng.random() < 0.15 and (organ := mask(s.LIVER, *s.KIDNEYS, s.SPLEEN)) is not None:
        variation.add_masses(rng, hu, organ)
    if rng.random() < 0.06 and not clipped and (organ := mask(s.LIVER, s.SPLEEN)) is not None:
        variation.add_fluid(rng, hu, organ)
    if rng.random() < 0.3 and (aorta := mask(s.DESCENDING, s.ABDOMINAL)) is not None:
        variation.age_aorta(rng, hu, aorta)
    if rng.random() < 0.5 and (organ := mask(s.GALLBLADDER)) is not None:
        variation.inflame(rng, hu, organ)
    if not close and not clipped:
        if rng.random() < 0.15:
            variation.add_arms(rng, hu, hu[1] > AIR_HU / 2)
        if rng.random() < 0.4:
            variation.add_table(rng, hu)
    return variation.rescan(rng, hu, floor_hu)
