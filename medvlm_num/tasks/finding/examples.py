"""What the finder learns from: real lesions in whole slices, and others put into real livers, kidneys and lungs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dicom_tools import Volume
from dicom_tools.mask_geometry import measure_mask
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.model.backbones.finder import STRIDE, FindingExample
from medvlm_num.records import Record
from medvlm_num.tasks.finding import variation
from medvlm_num.tasks.finding.cues import cues_in, names_lung
from medvlm_num.tasks.finding.sheets import (
    NODE_LENGTH,
    PIXEL_MM,
    ROWS,
    WHOLE_MM,
    Sheet,
    Shown,
    beyond_mm_for,
    pixel_mm_for,
)
from medvlm_num.tasks.measuring.examples.appearance import log_uniform, random_warp
from medvlm_num.views import UNITS, View

Rng = np.random.Generator
REAL_SHARE = 0.72
PUT_IN_SHARES = {"lung": 0.15, "liver": 0.085, "kidney": 0.03, "spleen": 0.015}
SIDE = 96  # Of each of an example's two sweeps, in pixels.
_ZOOM, _TURN = 1.25, 0.3
_LEAST_SHARE = 0.02  # Of a cell. A lesion that fills less was cut away by its organ's edge.
_HOST_STEP_MM, _SLICES_PER_MASS, _ROOM_MM = 12.0, 6, 10.0
_LUNG_WORDS = ("lung nodule", "lung", "lung mass", "solid lung nodule", "lung metastasis", "subpleural nodule")


@dataclass(frozen=True, eq=False)
class _Lesion:
    """A lesion on slice `k` of a scan. `mask` is cut to its box."""

    scan: Volume
    k: int
    mask: Volume
    centre_lps: np.ndarray
    sizes_mm: np.ndarray
    words: str

    @classmethod
    def on(cls, scan: Volume, mask: np.ndarray, k: int, words: str) -> _Lesion:
        j, i, width, height = cv2.boundingRect(np.ascontiguousarray(mask[:, :, k]))
        part = Volume(mask[i : i + height, j : j + width, k : k + 1].copy("F"), scan.affine_from((i, j, k)))
        drawn = measure_mask(part.hu, part.affine)
        sizes_mm = np.array([drawn.long_mm, drawn.short_mm])
        return cls(scan, k, part, part.to_lps(np.argwhere(part.hu).mean(0)), sizes_mm, words)

    def sample(self, view: View) -> np.ndarray:
        """Return its mask [y, x] in a view of its scan."""
        return replace(view, volume=self.mask, ks=(0,)).sample(fill=0)[0]


@dataclass(frozen=True)
class _Asked:
    """What a report might say of a lesion, and the pixel size at which that is then sought."""

    sizes_mm: np.ndarray
    cues: np.ndarray
    pixel_mm: float

    @classmethod
    def draw(cls, rng: Rng, sizes_mm: np.ndarray, words: str) -> _Asked:
        quoted = np.sort(sizes_mm * np.exp(rng.normal(0, 0.05, 2)) + rng.uniform(-0.5, 0.5, 2))[::-1].clip(min=1)
        if rng.random() < 0.3:  # A single number may be the mean of both, or a node's short axis.
            single = rng.choice([quoted[0], quoted[0], quoted.mean(), NODE_LENGTH * quoted[1]])
            quoted = np.array([single * np.exp(rng.normal(0, 0.1))])
        cues = cues_in(words)
        cues *= (rng.random(len(cues)) < 0.8) * (rng.random() < 0.9)
        cues[rng.integers(1, len(cues), rng.poisson(0.4))] = 1  # A sentence also names what is beside the lesion.
        return cls(quoted, cues, pixel_mm_for(quoted[0]) * log_uniform(rng, 0.85, 1.18))

    def views(self, rng: Rng, sheet: Sheet, points_lps: Sequence[np.ndarray], zoom: float) -> list[View]:
        """Return a view of each point. It lies almost anywhere in it, or the finder would pass over the margins."""
        beyond_mm = beyond_mm_for(self.sizes_mm[0]) if rng.random() < 0.8 else None
        warp = random_warp(rng, turn=_TURN, stretch=0.08) * [[rng.choice([-1, 1])], [1]]
        views = []
        for point in points_lps:
            view = sheet.view(point, self.pixel_mm / zoom, SIDE, beyond_mm).warped(warp)
            # Of a few places for it, the nearest to the body's middle wastes the least on air.
            centres = view.to_lps(rng.uniform(0.1, 0.9, (3, 2)) * UNITS, sheet.k)
            nearest = np.linalg.norm(centres - sheet.tissue_lps.mean(0), axis=1).argmin()
            views.append(replace(view, centre_lps=centres[nearest]))
        return views


class FindingExamples:
    """Draws the finder's examples. It is false if the records hold nothing to learn from.

    Args:
        records: Lesions with masks, and whole scans. All are held in memory.
        anatomy: A trained encoder. It marks the organs of each slice, once.
    """

    def __init__(self, records: Sequence[Record], anatomy: AnatomyEncoder) -> None:
        scans: dict[tuple[str, str | None], Volume] = {}
        self._marked: dict[tuple[Volume, int], list[_Lesion]] = defaultdict(list)
        self._real: list[_Lesion] = []
        self._nodules: list[_Lesion] = []
        hosts = []
        for record in records:
            if record.kind == "scan" or (record.kind == "lesion" and record.mask):
                key = record.image, record.series
                scan = scans[key] = scans.get(key) or record.read_scan()
                self._add(record, scan)
                step = max(round(_HOST_STEP_MM / scan.spacing_mm[2]), 1)
                hosts += [(scan, k) for k in range(scan.shape[2])[::step] if record.kind == "scan"]
        places = dict.fromkeys([*((lesion.scan, lesion.k) for lesion in self._real), *hosts] if self._real else ())
        self._sheets = {place: Sheet(anatomy, *place) for place in places}
        self._rooms = {organ: rooms for organ in PUT_IN_SHARES if (rooms := self._rooms_in(organ))}
        solid = [ROWS[organ] for organ in PUT_IN_SHARES if organ != "lung"]
        self._masses = [each for each in self._real if self._sheet(each).organs_at(each.centre_lps)[solid].max() > 0.5]

    def __bool__(self) -> bool:
        return bool(self._real)

    def _add(self, record: Record, scan: Volume) -> None:
        if not record.mask or not (mask := record.read_mask(scan).hu).any():
            return
        areas, words = mask.sum((0, 1)), f"{record.site} {record.words}"
        if record.kind == "scan":  # Its mask marks what may be a lesion.
            for k in np.flatnonzero(areas).tolist():
                self._marked[scan, k].append(_Lesion.on(scan, mask, k, words))
        elif scan.field_mm < WHOLE_MM:
            self._nodules += [_Lesion.on(scan, mask, int(areas.argmax()), words)] * (record.site == "lung")
        else:
            wide = np.flatnonzero(areas > 0.5 * areas.max())
            for k in wide[:: -(-len(wide) // _SLICES_PER_MASS)].tolist():
                self._real.append(lesion := _Lesion.on(scan, mask, k, words))
                self._marked[scan, k].append(lesion)

    def _sheet(self, lesion: _Lesion) -> Sheet:
        return self._sheets[lesion.scan, lesion.k]

    def _rooms_in(self, organ: str) -> list[tuple[Sheet, np.ndarray, np.ndarray]]:
        """Return the sheets that show an organ, with its pixels and their depths in it. A lung must be unclipped."""
        rooms = []
        for sheet in self._sheets.values():
            inside = sheet.organs[..., ROWS[organ]] > 127
            depth_mm = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 3).clip(max=100) * PIXEL_MM
            if depth_mm.max() > _ROOM_MM and (organ != "lung" or sheet.floor_hu is None):
                rooms.append((sheet, np.argwhere(inside), depth_mm[inside]))
        return rooms

    def draw(self, rng: Rng) -> FindingExample:
        """Return one example."""
        shares = np.array([REAL_SHARE, *map(PUT_IN_SHARES.get, self._rooms)])
        while True:
            organ = str(rng.choice(["", *self._rooms], p=shares / shares.sum()))
            example = self._put_in(rng, organ) if organ else self._of_real(rng)
            if example.target.max() > _LEAST_SHARE:
                return example

    def _of_real(self, rng: Rng) -> FindingExample:
        lesion = self._real[rng.integers(len(self._real))]
        sheet, zoom = self._sheet(lesion), log_uniform(rng, 1 / _ZOOM, _ZOOM)
        asked = _Asked.draw(rng, zoom * lesion.sizes_mm, lesion.words)
        others = rng.choice(sheet.tissue_lps, 3)
        other = max(others, key=lambda point: np.linalg.norm(point - lesion.centre_lps) * rng.random())
        views = asked.views(rng, sheet, [lesion.centre_lps, other], zoom)
        masks = [lesion.sample(view) for view in views]
        return self._example(rng, asked, sheet, views, [sheet.show(view) for view in views], masks, lesion)

    def _put_in(self, rng: Rng, organ: str) -> FindingExample:
        """Put in a real lesion of such an organ, or one that is drawn in any real lesion's shape."""
        sheet, pixels, depths_mm = self._rooms[organ][rng.integers(len(self._rooms[organ]))]
        donors = self._nodules if organ == "lung" else self._masses
        is_drawn = not donors or rng.random() < (0.15 if organ == "lung" else 0.55)
        donor = (donors := self._real if is_drawn else donors)[rng.integers(len(donors))]
        long_mm = log_uniform(rng, 6, 45) if is_drawn else donor.sizes_mm[0] * log_uniform(rng, 0.75, 1.35)
        long_mm *= log_uniform(rng, 1.5, 3.5) if organ == "lung" and rng.random() < 0.1 else 1
        long_mm = max(min(long_mm, 2.5 * depths_mm.max()), 4)
        fits = pixels[depths_mm >= min(rng.uniform(0.25, 0.7) * long_mm + 2, depths_mm.max())]
        centre, other = sheet.to_lps(np.array([rng.choice(fits), rng.choice(pixels)]) + rng.uniform(-0.5, 0.5, 2))
        scale, is_dark = long_mm / donor.sizes_mm[0], rng.random() < 0.85
        look = ("hypodense" if is_dark else "enhancing") * is_drawn
        words = rng.choice(_LUNG_WORDS) if organ == "lung" else f"{organ} {rng.choice(['', 'abdomen', 'mass'])} {look}"
        asked = _Asked.draw(rng, scale * donor.sizes_mm, words)
        views = asked.views(rng, sheet, [centre, other], 1)
        shown = [sheet.show(view) for view in views]
        # The donor's view has it where the host's has the centre.
        own = View.around(donor.scan, donor.centre_lps, field_mm=views[0].field_mm / scale, size=SIDE)
        own = own.warped(random_warp(rng, stretch=0.05))
        own = replace(own, centre_lps=own.to_lps(UNITS - views[0].xy_of(centre), donor.k))
        mask = donor.sample(own)
        if organ == "lung":
            blur_px = 0.45 * np.sqrt(max(sheet.volume.spacing_mm[0] ** 2 - 0.5, 0.1)) / asked.pixel_mm
            hu = np.full_like(mask, rng.uniform(-50, 90)) if is_drawn else own.sample()[0]
            share = mask if is_drawn else np.minimum(2.5 * cv2.GaussianBlur(mask, (0, 0), 0.8), 1)
            shown[0] = variation.with_nodule(rng, shown[0], hu, share, blur_px)
        else:
            if is_drawn:
                contrast = variation.drawn_contrast(rng, mask, is_dark=is_dark)
            else:
                contrast = variation.real_contrast(self._sheet(donor).soft(own), mask)
            shown[0], mask = variation.with_mass(rng, shown[0], contrast, mask, ROWS[organ])
        return self._example(rng, asked, sheet, views, shown, [mask, 0 * mask], None)

    def _example(
        self,
        rng: Rng,
        asked: _Asked,
        sheet: Sheet,
        views: Sequence[View],
        shown: Sequence[Shown],
        masks: Sequence[np.ndarray],
        real: _Lesion | None,
    ) -> FindingExample:
        target = np.stack([*map(_cells, masks)])
        counted = np.ones(target.shape, bool)
        for lesion in self._marked[sheet.volume, sheet.k]:
            if lesion is not real:
                counted &= [cv2.dilate(_cells(lesion.sample(view)), np.ones((3, 3))) == 0 for view in views]
        lung = np.stack([each.context[..., ROWS["lung"]] for each in shown]) > 25
        if not real and not names_lung(asked.cues) and (lung * target).sum() > 0.5 * target.sum():
            counted &= lung  # Otherwise an unclipped lung would teach that the lesion is nowhere else.
        seed = rng.integers(1 << 30)
        rescanned = (variation.rescanned(np.random.default_rng(seed), each, asked.pixel_mm) for each in shown)
        sweeps = [each.sweep(asked.pixel_mm, asked.sizes_mm.tolist(), asked.cues) for each in rescanned]
        return FindingExample(sweeps, target, counted)


def _cells(mask: np.ndarray) -> np.ndarray:
    return cv2.resize(mask, None, fx=1 / STRIDE, fy=1 / STRIDE, interpolation=cv2.INTER_AREA)
