"""Random places of a given kind in real scans, away from their known lesions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dicom_tools import Volume
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.tasks.lesions.examples.scenes import CroppedMask, Rng
from medvlm_num.tasks.organs import map_anatomy
from medvlm_num.tasks.organs import structures as s
from medvlm_num.views import View

_TRIES, _RING_MM, _CHEST_WALL_MM = 400, 9.0, 14.0
_SURVEYED = tuple(name for name in s.STRUCTURES if name not in (*s.TISSUES, *s.LUNGS, s.TRACHEA, s.ARCH))
_RING = np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(8) * np.pi / 4])

# By the density at a point [count], and those on a ring round it [count, 8], in rising order.
_KINDS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "air": lambda at, ring: (at < -960) & (ring[:, 5] < -960),
    "lung": lambda at, ring: (at < -600) & (ring[:, 3] < -600) & (ring[:, 1] > -950),
    "lung vessel": lambda at, ring: (at > -450) & (ring[:, 5] < -550) & (ring[:, 1] > -950),
    "fat": lambda at, ring: (at > -140) & (at <= 0) & (ring[:, 0] > -300) & (ring[:, 7] > 20),
    "tissue": lambda at, ring: (at > 5) & (at < 250) & (ring[:, 3] > -300),
    "small": lambda at, ring: (at > 20) & (at < 400) & (ring[:, 2] <= 0) & (ring[:, 1] > -300),
    "organ": lambda at, ring: (at > 35) & (ring[:, 0] > 30) & (ring[:, 7] < 200),
    "bright": lambda at, ring: (at > 130) & (at < 450),
    "bone": lambda at, ring: at >= 250,
}


@dataclass(frozen=True)
class Place:
    """A point in a scan. `organ` is the structure that it was drawn from, if that is labelled on each of its slices."""

    scan: Volume
    point_lps: np.ndarray
    depth_mm: float = 0.0
    organ: CroppedMask | None = None


class Places:
    """Draws places from whole scans and single slices.

    Args:
        scans: Each with the regions that are, or may be, lesions.
        organs: Named structures in those scans.
    """

    def __init__(
        self, scans: Sequence[tuple[Volume, Sequence[CroppedMask]]], organs: Sequence[tuple[str, CroppedMask]]
    ) -> None:
        self._lesions = dict(scans)
        self.pools = {
            "deep": [scan for scan, _ in scans if scan.shape[2] > 1],
            "slice": [scan for scan, _ in scans if scan.shape[2] == 1],
        }
        self.pools["full"] = [scan for scan, _ in scans if scan.slice(0).min() < -500]
        self.organs: dict[str, list[CroppedMask]] = defaultdict(list)
        for name, region in organs:
            self.organs[name].append(region)

    def __bool__(self) -> bool:
        return bool(self._lesions)

    def draw(self, rng: Rng, kind: str, pool: str) -> Place | None:
        """Return a place in a "deep" scan, a single "slice", or a scan in "full" HU; None if none turns up."""
        scans = self.pools[pool]
        for _ in range(12 if scans else 0):
            scan = scans[rng.integers(len(scans))]
            k, reach = int(rng.integers(scan.shape[2])), _RING_MM / scan.spacing_mm[0]
            hu, pixels = scan.slice(k), rng.uniform(0, 1, (_TRIES, 2)) * scan.shape[:2]
            around = np.clip(pixels[:, None] + reach * _RING, 0, np.array(scan.shape[:2]) - 1).astype(int)
            fits = _KINDS[kind](hu[tuple(pixels.astype(int).T)], np.sort(hu[around[..., 0], around[..., 1]], 1))
            # A slice with few such places, as the neck has of lung, is as often passed over.
            if fits.sum() > rng.uniform(0, 1 if kind == "lung vessel" else 6):
                i, j = pixels[fits.argmax()].astype(int)
                point, wall_px = scan.to_lps([i, j, k]), min((hu[i, :j] > -200).sum(), (hu[i, j:] > -200).sum())
                in_table = "lung" in kind and wall_px * scan.spacing_mm[1] < _CHEST_WALL_MM  # Its foam is like lung.
                if not in_table and self.is_clear(scan, point):
                    return Place(scan, point)
        return None

    def draw_in(self, rng: Rng, name: str, *, deep: bool = False) -> Place | None:
        """Return a place in a named structure. `deep` prefers its middle, and leaves out single slices."""
        regions = [region for region in self.organs.get(name, ()) if region.scan.shape[2] > 1 or not deep]
        weights = np.array([len(region.ks) ** 0.8 for region in regions])
        for _ in range(6 if regions else 0):
            region = regions[rng.choice(len(regions), p=weights / weights.sum())]
            point, depth_mm = region.point(rng, deep=deep or rng.random() < 0.5)
            if self.is_clear(region.scan, point):
                is_whole = region.areas.all() and (len(region.ks) > 1 or region.scan.shape[2] == 1)
                return Place(region.scan, point, depth_mm, region if is_whole else None)
        return None

    def lies_in(self, place: Place, names: Sequence[str]) -> bool:
        """Tell whether a place is in one of these structures."""
        regions = (region for name in names for region in self.organs.get(name, ()) if region.scan is place.scan)
        return any(region.contains(place.point_lps) for region in regions)

    def is_clear(self, scan: Volume, point_lps: np.ndarray) -> bool:
        """Tell whether a point lies away from the scan's known lesions."""
        view = View.around(scan, point_lps, field_mm=12, size=4)
        return not any(region.sample(view).any() for region in self._lesions.get(scan, ()))


def organs_in(scan: Volume, encoder: AnatomyEncoder) -> list[tuple[str, CroppedMask]]:
    """Return the organs that an encoder finds in a scan. Labels cover a few slices, and a lesion needs them all."""
    anatomy = map_anatomy(encoder, scan)
    masks = ((name, outline.mask(scan)) for name in _SURVEYED if (outline := anatomy.outline(name)))
    return [(name, CroppedMask(scan, mask)) for name, mask in masks if mask.any()]


def likely_extent(place: Place) -> tuple[np.ndarray, float]:
    """Return the centre and width of the even patch round a place: what a look would close in on, were it a lesion."""
    view = View.around(place.scan, place.point_lps, field_mm=72, size=48)
    hu = cv2.GaussianBlur(view.sample()[0], (0, 0), 0.8)
    level = hu[23:25, 23:25].mean()
    alike = np.abs(hu - level) < (25 + 0.25 * abs(level) if level > -300 else 150)
    depth = cv2.distanceTransform(alike.astype(np.uint8), cv2.DIST_L2, 3).clip(max=48)
    covers = depth + 1 > np.linalg.norm(np.moveaxis(np.indices(depth.shape), 0, -1) - 23.5, axis=-1)
    y, x = np.unravel_index((depth * covers + 1e-3 * covers).argmax(), depth.shape)
    return view.to_lps((np.array([x, y]) + 0.5) * 100 / 48, view.ks[0]), max(3.6 * float(depth[y, x]), 4)
