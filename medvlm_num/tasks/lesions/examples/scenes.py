"""Scenes: a thing in a scan, which any view can show. Real ones are here, and drawn ones in `synthesis`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import takewhile

import cv2
import numpy as np

from dicom_tools import Outline, Volume
from medvlm_num.records import Record
from medvlm_num.tasks.measuring.examples.appearance import blurred, window
from medvlm_num.views import AIR_HU, View

Rng = np.random.Generator
Rendered = tuple[np.ndarray, np.ndarray]  # HU and mask, each [slices, y, x].


class CroppedMask:
    """A mask on an axial scan, cut to its box."""

    def __init__(self, scan: Volume, mask: np.ndarray) -> None:
        grid = Outline.of(mask, scan.affine).grid
        self.scan, self.mask = scan, Volume(np.asfortranarray(grid.hu), grid.affine)
        self.first = np.rint(scan.to_voxel(grid.to_lps((0, 0, 0)))).astype(int)
        self.areas = grid.hu.sum((0, 1))
        self.ks = range(self.first[2], self.first[2] + grid.shape[2])
        self.centre_lps = grid.to_lps((np.array(grid.shape) - 1) / 2)
        self.width_mm = grid.field_mm

    def sample(self, view: View) -> np.ndarray:
        """Return the mask [slices, y, x] in a view of the scan."""
        mask, shown = np.zeros((len(view.ks), view.size, view.size), np.float32), np.isin(view.ks, self.ks)
        if shown.any():
            own = tuple(k - self.ks[0] for k in view.ks if k in self.ks)
            mask[shown] = replace(view, volume=self.mask, ks=own).sample(fill=0)
        return mask

    def contains(self, point_lps: np.ndarray) -> bool:
        """Tell whether a point lies inside, or within a millimetre of it in its slice."""
        return bool(self.sample(View.around(self.scan, point_lps, field_mm=2, size=2)).any())

    def point(self, rng: Rng, *, deep: bool = False) -> tuple[np.ndarray, float]:
        """Return a point inside, and its distance from the border in its slice."""
        k = rng.choice(len(self.areas), p=self.areas / self.areas.sum())
        depth = cv2.distanceTransform(np.pad(self.mask.slice(k), 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
        tries = rng.choice(np.flatnonzero(depth), 4 if deep else 1)
        i, j = np.unravel_index(tries[depth.flat[tries].argmax()], depth.shape)
        return self.mask.to_lps((i, j, k)), float(depth[i, j] * self.scan.spacing_mm[0])


@dataclass(frozen=True)
class Scene:
    """A place in a scan, with something about `width_mm` wide that fills the slices `ks` but has no known outline.

    Attributes:
        zoom: How much larger than life the patient is said to be.
        point_lps: Where it is clicked, if it has no outline to pick a point in.
    """

    scan: Volume
    centre_lps: np.ndarray
    width_mm: float
    ks: range
    kind: str = "anatomy"
    site: str = ""
    zoom: float = 1.0
    point_lps: np.ndarray | None = None

    @property
    def depth(self) -> range:
        """The slices that can be shown."""
        return range(self.scan.shape[2])

    def render(self, view: View) -> Rendered:
        """Return what a view shows."""
        hu = view.sample()
        return hu, np.zeros_like(hu)


@dataclass(frozen=True, kw_only=True)
class Real(Scene):
    """A real lesion or vessel in its own scan. `sizes_mm` has its long and its short axis, as far as they are given."""

    region: CroppedMask
    sizes_mm: tuple[float, ...] = ()

    @classmethod
    def of(cls, region: CroppedMask, record: Record | None = None) -> Real:
        """Make the scene of a record's region, or without a record of a vessel's."""
        scene = cls(region.scan, region.centre_lps, region.width_mm, region.ks, "vessel", region=region)
        if not record:
            return scene
        sizes_mm = tuple(takewhile(bool, (record.long_mm or 0, record.short_mm or 0)))
        return replace(scene, kind=record.kind, site=record.site, sizes_mm=sizes_mm)

    def render(self, view: View) -> Rendered:
        return view.sample(), self.region.sample(view)


@dataclass(frozen=True, kw_only=True)
class Pasted(Real):
    """A lesion from a crop, in another scan. A crop is centred on its lesion and cut to its size, which must not show.

    Attributes:
        kept: The lowest and the highest (i, j) of the crop that are kept, or None for the lesion alone.
        feather: The width of the seam, in the crop's pixels.
    """

    host: Volume
    host_lps: np.ndarray
    kept: np.ndarray | None
    feather: float

    @property
    def depth(self) -> range:
        """A lesion that its crop cuts cannot be shown to end there."""
        areas, last = self.region.areas, self.scan.shape[2] - 1
        ends = (self.ks[0] == 0, areas[0]), (self.ks[-1] == last, areas[-1])
        below, above = (0 if at_end and area > 0.8 * areas.max() else 999 for at_end, area in ends)
        return range(-below, last + 1 + above)

    def render(self, view: View) -> Rendered:
        hu, mask = self._backdrop(view), self.region.sample(view)
        inside = np.isin(view.ks, range(self.scan.shape[2]))
        if not inside.any():
            return hu, mask
        own = replace(view, ks=tuple(np.array(view.ks)[inside])).sample()
        padded = np.pad(mask, ((1, 1), (0, 0), (0, 0)))
        near = np.maximum(mask, 0.5 * np.maximum(padded[:-2], padded[2:]))[inside]
        near = np.clip(5 * blurred(near, max(view.size / view.field_mm, 0.6)), 0, 1)
        if self.kept is None:  # Where it meets the chest wall, it ends.
            mask *= np.clip(-blurred(hu, max(2 * view.size / view.field_mm / self.zoom, 0.6)) / 300, 0, 1)
            near *= np.clip(-hu[inside] / 200, 0, 1)
            hu[inside] += near * np.maximum(np.minimum(own, 120 + 2000 * mask[inside]) - hu[inside], 0)
        else:
            hu[inside] += np.maximum(window(view, *self.kept, feather=self.feather), near) * (own - hu[inside])
        return hu, mask

    def _backdrop(self, view: View) -> np.ndarray:
        host, offset = self.host, self.zoom * (view.centre_lps - self.centre_lps) * (1, 1, 0)
        heights_mm = (np.array(view.ks) - self.scan.to_voxel(self.centre_lps)[2]) * self.scan.spacing_mm[2] * self.zoom
        place = np.clip(host.to_voxel(self.host_lps)[2] + heights_mm / host.spacing_mm[2], 0, host.shape[2] - 1)
        is_thinner = abs(view.step_mm * self.zoom) < host.spacing_mm[2]
        place = place if is_thinner else place.round()
        ks = np.unique([np.floor(place), np.ceil(place)]).astype(int)
        hu = View(host, self.host_lps + offset, view.axes_lps * self.zoom, tuple(ks), 1, view.size).sample()
        return np.tensordot(np.clip(1 - np.abs(place[:, None] - ks), 0, 1).astype(np.float32), hu, 1)


def cropped(hu: np.ndarray, view: View, kept: np.ndarray) -> np.ndarray:
    """Return a view's HU as if its scan had been cut to `kept`."""
    return AIR_HU + window(view, *kept, feather=0.5) * (hu - AIR_HU)
