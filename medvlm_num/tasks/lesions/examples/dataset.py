"""The mixture of scenes that the lesion encoder learns from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from dicom_tools import InputError, Volume
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.model.backbones.lesion_encoder import Look
from medvlm_num.records import Record
from medvlm_num.tasks.lesions.examples import grafts
from medvlm_num.tasks.lesions.examples.places import Place, Places, likely_extent, organs_in
from medvlm_num.tasks.lesions.examples.scenes import CroppedMask, Pasted, Real, Rng, Scene
from medvlm_num.tasks.lesions.examples.showing import show
from medvlm_num.tasks.lesions.examples.synthesis import Solids, draw_scene
from medvlm_num.tasks.measuring.examples.appearance import log_uniform
from medvlm_num.tasks.measuring.examples.targets import Outlined

Item = TypeVar("Item")
Source = Callable[[Rng], Scene | None]

VESSELS = ("aorta", "ascending aorta", "descending aorta", "abdominal aorta", "vena cava")
CROP_MM = 240.0  # A scan narrower than this was cut out round its lesion.
THICKEST_MM = 6.5
GROUND_GLASS_HU = -450
_DRAWN_IN = {"liver": 0.46, "kidney": 0.04, "spleen": 0.02, "lung": 0.17, "fat": 0.15, "tissue": 0.08, "plain": 0.08}
_NORMAL_IN = {
    **{"structure": 0.3, "tissue": 0.17, "small": 0.12, "organ": 0.08, "bright": 0.06, "bone": 0.03, "fat": 0.04},
    **{"lung": 0.04, "lung vessel": 0.12, "air": 0.01, "plain": 0.03},
}
_PLAIN_HU = (-1000, -850, -800, -100, -80, 0, 40, 60, 100)


def _pick(rng: Rng, weights: dict[Item, float]) -> Item:
    shares = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(shares), p=shares / shares.sum())]


class LesionExamples:
    """Makes looks at real lesions, drawn ones, vessels and normal anatomy.

    Args:
        records: Lesions and vessels to outline; scans and structures as their surroundings. All are held in memory.
        anatomy: Finds the organs of whole scans, for lesions to be drawn into and told from.
    """

    def __init__(self, records: Sequence[Record], anatomy: AnatomyEncoder | None = None) -> None:
        scans: dict[tuple[str, str | None], Volume] = {}
        marked: dict[Volume, list[CroppedMask]] = {}
        groups: dict[str, list[list[Real]]] = defaultdict(list)
        organs = []
        for record in records:
            if record.kind == "conversation" or not (record.mask or record.kind == "scan"):
                continue
            if (key := (record.image, record.series)) not in scans:
                scans[key] = record.read_scan()
            scan = scans[key]
            if record.kind == "structure" and record.slices is not None and len(record.slices) < scan.shape[2]:
                continue
            is_crop = scan.field_mm < CROP_MM
            mask = record.read_mask(scan) if record.mask else None
            region = CroppedMask(scan, mask.hu) if mask and mask.hu.any() else None
            if record.kind == "scan" or (record.kind == "lesion" and scan.shape[2] == 1 and not is_crop):
                marked.setdefault(scan, []).extend([region] if region else [])
            if record.kind == "structure" and region and record.name != "body":
                organs.append((record.name, region))
            elif record.kind in ("lesion", "vessel"):
                if not (mask and region):
                    raise InputError(f"the mask of case {record.case} is empty")
                regions = [region, *_thickened(Outlined(scan, mask, ""), len(scans))] if is_crop else [region]
                group = "slice" if scan.shape[2] == 1 else "nodule" if is_crop and region.width_mm < 45 else "mass"
                groups[group].append([Real.of(r, record) for r in regions])
        labelled = {(region.scan, name) for name, region in organs}
        for scan in marked if anatomy else ():
            found = organs_in(scan, anatomy) if anatomy and scan.shape[2] > 1 else []
            organs += [(name, region) for name, region in found if (scan, name) not in labelled]
        self.places = Places(list(marked.items()), organs)
        self.solids = Solids([variants[0].region for group in groups.values() for variants in group])
        real = {name: partial(self._real, group, _weights(group)) for name, group in groups.items()}
        shares = {"slice": 0.42, "nodule": 0.25, "mass": 0.06}
        self.sources: dict[Source, float] = {source: shares[name] for name, source in real.items()}
        self.sources[self.normal] = 0.3
        # The decoder alone sees what the anatomy encoder says, so it gets more organs and vessels to tell from lesions.
        self._judged: dict[Source, float] = {partial(self.normal, where="structure"): 0.22 * bool(organs)}
        if self.places:
            self.sources |= {self.drawn: 0.13, self.vessel: 0.04}
            self._judged[self.vessel] = 0.15
        if self.places and (donors := groups.get("slice")):
            self.sources[partial(self._graft, donors, _weights(donors))] = 0.36

    def draw(self, rng: Rng) -> Look:
        """Return one example."""
        source = _pick(rng, self.sources)
        for tries in range(1, 1000):
            if (scene := source(rng)) and (example := show(rng, scene)):
                return example
            source = source if tries % 4 else _pick(rng, self.sources)
        raise InputError("the lesions' masks are too small to learn from")

    def scene(self, rng: Rng) -> Scene | None:
        """Return a scene for the second stage, or None if the place drawn for it will not do."""
        return _pick(rng, self.sources | self._judged)(rng)

    def _real(self, group: Sequence[Sequence[Real]], weights: np.ndarray, rng: Rng) -> Scene:
        own, *thicker = group[rng.choice(len(group), p=weights)]
        scene = thicker[rng.integers(len(thicker))] if thicker and rng.random() < 0.25 else own
        scan, in_lung = scene.scan, scene.site == "lung"
        if scan.field_mm > CROP_MM:
            shrinks = scene.width_mm > 45 and rng.random() < 0.3
            return replace(scene, zoom=log_uniform(rng, 0.35, 0.8) if shrinks else log_uniform(rng, 0.72, 1.45))
        grows = in_lung and scene.width_mm > 12 and rng.random() < 0.15  # Few large masses in the lung have outlines.
        scene = replace(scene, zoom=log_uniform(rng, 1.5, 4) if grows else log_uniform(rng, 0.8, 1.25))
        host = self.places.draw(rng, "lung" if in_lung else "tissue", "deep")
        if not host or (rng.random() < 0.25 and not grows):
            return scene
        whole = np.array([[-0.5, -0.5], np.array(scan.shape[:2]) - 0.5])
        tight = scene.region.first[:2] + np.array([[0, 0], scene.region.mask.shape[:2]]) - 0.5
        kept = whole + rng.uniform(-0.5, 0.8, (2, 2)).clip(min=0) * (tight - whole)
        alone = in_lung and rng.random() < 0.35
        feather = rng.uniform(2, 7) if in_lung else rng.uniform(4, 14)
        place = {"host": host.scan, "host_lps": host.point_lps}
        scene = replace(scene, sizes_mm=()) if alone else scene  # The chest wall may cut it.
        return Pasted(**vars(scene), **place, kept=None if alone else kept, feather=feather)  # type: ignore[arg-type]

    def _graft(self, group: Sequence[Sequence[Real]], weights: np.ndarray, rng: Rng) -> Scene | None:
        (source,) = group[rng.choice(len(group), p=weights)]
        matrix, chance = grafts.warp_for(rng, source), rng.random()
        if source.site == "liver" and chance < 0.6:
            place, site = self.places.draw_in(rng, "liver", deep=True), "liver"
        elif (
            source.site != "liver" and source.width_mm > 18 and chance < 0.1
        ):  # Few large masses in the lung have outlines.
            place, site = self.places.draw(rng, "lung", "deep"), "lung"
        else:
            hosts, site = self.places.pools["deep" if chance < 0.42 else "slice"], ""
            place = grafts.place_for(rng, source, hosts[rng.integers(len(hosts))], matrix) if hosts else None
        if not place or not self.places.is_clear(place.scan, place.point_lps):
            return None
        return grafts.grafted(rng, source, place, matrix, site)

    def drawn(self, rng: Rng) -> Scene | None:
        """Draw a lesion into an organ, the lung, fat or other tissue, or into a plain scan."""
        where = _pick(rng, _DRAWN_IN)
        if where == "plain":
            return draw_scene(rng, self.solids, _plain(rng), within="", site="")
        if where in ("lung", "fat", "tissue"):
            place = self.places.draw(rng, where, "deep")
            within = "tissue" if where == "fat" and rng.random() < 0.4 else where
            return (
                draw_scene(rng, self.solids, place, within=within, site="lung" * (where == "lung")) if place else None
            )
        name = f"{rng.choice(['left', 'right'])} kidney" if where == "kidney" else where
        if place := self.places.draw_in(rng, name, deep=True):
            bulges = where == "kidney" or rng.random() < 0.15
            place = replace(place, organ=None) if bulges and place.depth_mm > 8 else place
            return draw_scene(rng, self.solids, place, within="tissue", site=where)
        place = self.places.draw(rng, "organ", "deep")
        return draw_scene(rng, self.solids, place, within="tissue", site="") if place else None

    def vessel(self, rng: Rng) -> Scene | None:
        """Show a labelled vessel where its cut is round, or draw one."""
        place = self.places.draw_in(rng, str(rng.choice(VESSELS)))
        if place and place.organ and rng.random() < 0.8:
            k, reach = round(place.scan.to_voxel(place.point_lps)[2]), round(22 / place.scan.spacing_mm[2])
            centre, width_mm = likely_extent(place)
            scene = Real.of(place.organ)
            zoom, ks = log_uniform(rng, 0.8, 1.8), range(max(k - reach, scene.ks[0]), min(k + reach, scene.ks[-1]) + 1)
            return replace(scene, centre_lps=centre, width_mm=float(np.clip(width_mm, 18, 40)), ks=ks, zoom=zoom)
        place = _plain(rng) if rng.random() < 0.2 else self.places.draw(rng, "fat", "deep")
        return draw_scene(rng, self.solids, place, within="", site="", tube=True) if place else None

    def normal(self, rng: Rng, where: str = "") -> Scene | None:
        """Show normal anatomy, in a view fitted to whatever could pass for a lesion there."""
        where, names = where or _pick(rng, _NORMAL_IN), [name for name in self.places.organs if name not in VESSELS]
        if where == "plain":
            place: Place | None = _plain(rng)
        elif where == "structure":
            place = self.places.draw_in(rng, str(rng.choice(names))) if names else None
        else:
            pool = "full" if where in ("air", "lung") else "deep" if "lung" in where or rng.random() < 0.4 else "slice"
            place = self.places.draw(rng, where, pool)
        if not place or self.places.lies_in(place, VESSELS):
            return None
        centre, width_mm = likely_extent(place)
        if rng.random() < 0.35 or where in ("lung vessel", "fat"):
            centre, width_mm = place.point_lps, log_uniform(rng, 4, 200 if width_mm > 30 else 16)
        k, reach = round(place.scan.to_voxel(centre)[2]), int(0.2 * width_mm / place.scan.spacing_mm[2])
        return Scene(place.scan, centre, width_mm, range(k - reach, k + reach + 1), point_lps=place.point_lps)


def _thickened(lesion: Outlined, number: int) -> list[CroppedMask]:
    scan = lesion.scan
    factors = [f for f in (2, 3, 5) if f * scan.spacing_mm[2] <= THICKEST_MM and f < scan.shape[2]]
    thick = (lesion.thickened(factor, number % factor) for factor in factors)
    return [CroppedMask(each.scan, each.mask.hu) for each in thick if each.filled]


def _weights(group: Sequence[Sequence[Real]]) -> np.ndarray:
    """Large and ground-glass lesions are hardest, and those in whole scans rarest, so they are drawn more often."""
    weights = []
    for scene, *_ in group:
        view = scene.region.mask
        level_hu = scene.scan.hu[tuple((np.argwhere(view.hu)[::7] + scene.region.first).T)].mean()
        is_whole = scene.scan.shape[2] > 1 and scene.scan.field_mm > CROP_MM
        weights.append(np.clip(scene.width_mm, 6, 80) ** 0.6 * (1 + (level_hu < GROUND_GLASS_HU)) * (1 + 2 * is_whole))
    return np.array(weights) / sum(weights)


def _plain(rng: Rng) -> Place:
    """Return the middle of a scan of one density."""
    shape = (700, 700, 201)
    scan = Volume(
        np.broadcast_to(np.float32(rng.choice(_PLAIN_HU)), shape), np.diag([0.8, 0.8, log_uniform(rng, 0.6, 9), 1])
    )
    return Place(scan, scan.to_lps(np.array(shape) // 2))
