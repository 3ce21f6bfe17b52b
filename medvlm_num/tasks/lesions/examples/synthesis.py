"""Lesions and vessels drawn into real scans. Few real ones come with outlines in 3D, so these teach where one ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np
from scipy import ndimage

from medvlm_num.tasks.lesions.examples.places import Place
from medvlm_num.tasks.lesions.examples.scenes import CroppedMask, Rendered, Rng, Scene
from medvlm_num.tasks.measuring.examples.appearance import blurred, log_uniform, noise, random_warp
from medvlm_num.views import View

GRID, REACH = 32, 1.3  # A solid's samples per side, and how many of its radii they span from its centre.
_AXIS = np.linspace(-REACH, REACH, GRID, dtype=np.float32)
_POINTS = np.stack(np.meshgrid(_AXIS, _AXIS, _AXIS, indexing="ij"), -1)
_DRAWN_SOLIDS, _REAL_SOLIDS, _MIN_REAL_MM = 120, 120, 11.0
_SMALLEST_SECTION = 0.35  # Where a lesion fills less of a slice's thickness, a reader does not outline it.


def _field(rng: Rng, sigma: float) -> np.ndarray:
    values = ndimage.gaussian_filter(rng.standard_normal((GRID,) * 3, np.float32), sigma, mode="wrap")
    return values / values.std()


class Solids:
    """Shapes [z, y, x, 3]: the depth below the surface in radii, and a coarse and a fine texture."""

    def __init__(self, real: Sequence[CroppedMask]) -> None:
        rng = np.random.default_rng(0)
        self._coarse, self._fine = ([_field(rng, sigma) for _ in range(12)] for sigma in (2.6, 1.0))
        self._ball = 1 - np.linalg.norm(_POINTS, axis=-1)
        self._tube = 1 - np.linalg.norm(_POINTS[..., 1:], axis=-1)
        self._shapes = [self._lobed(rng) for _ in range(_DRAWN_SOLIDS)]
        solid = [region for region in real if len(region.ks) > 3 and region.width_mm > _MIN_REAL_MM]
        self._shapes += map(_depth_of, sorted(solid, key=lambda region: -region.width_mm)[:_REAL_SOLIDS])

    def _lobed(self, rng: Rng) -> np.ndarray:
        lobes = int(rng.choice([0, 0, 1, 2, 4, 7]))
        main = rng.uniform(0.55, 0.85) if lobes else 1
        depth = self._ball + main - 1
        for _ in range(lobes):
            radius, way = rng.uniform(0.3, 0.62), rng.normal(size=3) * (0.7, 1, 1)
            lobe = radius - np.linalg.norm(_POINTS - (1.05 - radius) * way / np.linalg.norm(way), axis=-1)
            depth = np.logaddexp(14 * depth, 14 * lobe) / 14
        return (depth + rng.uniform(0.01, 0.07) * self._coarse[rng.integers(12)]).astype(np.float32)

    def draw(self, rng: Rng, form: str) -> np.ndarray:
        """Return a "ball", a "tube" or a "lump"."""
        depth = {"ball": self._ball, "tube": self._tube}.get(form, self._shapes[rng.integers(len(self._shapes))])
        shift = tuple(rng.integers(GRID, size=3))
        textures = (np.roll(fields[rng.integers(12)], shift, (0, 1, 2)) for fields in (self._coarse, self._fine))
        return np.stack([depth, *textures], -1)


def _depth_of(region: CroppedMask) -> np.ndarray:
    half = np.array(region.mask.shape) / 2
    voxels = np.moveaxis(_POINTS[..., ::-1] * half + half - 0.5, -1, 0)
    inside = ndimage.map_coordinates(region.mask.hu, voxels, np.float32, order=1, mode="grid-constant") > 0.5
    depth = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
    return ndimage.gaussian_filter(depth.astype(np.float32), 0.8) * (2 * REACH / GRID)


@dataclass(frozen=True)
class Body:
    """A solid at a place, and its look.

    Attributes:
        matrix: 2x2, from millimetres in a slice to the solid's radii.
        level, core, rim: Its density, and what its core and its rim add to that.
        core_depth: How far below the surface the core begins, in radii.
        mottle: The strength of each texture, in HU.
        mosaic: That of sharp patches, such as live and dead tumour make.
        edge_mm: The softness of its border.
    """

    solid: np.ndarray
    centre_lps: np.ndarray
    matrix: np.ndarray
    radius_mm: float
    half_depth_mm: float
    level: float
    edge_mm: float
    core: float = 0.0
    core_depth: float = 0.3
    rim: float = 0.0
    mottle: tuple[float, float] = (0.0, 0.0)
    mosaic: float = 0.0

    def _cut(self, view: View, height_mm: float) -> np.ndarray:
        place = float(np.clip((height_mm / self.half_depth_mm / REACH + 1) / 2 * (GRID - 1), 0, GRID - 1.001))
        plane = cv2.addWeighted(self.solid[int(place)], 1 - place % 1, self.solid[int(place) + 1], place % 1, 0)
        to_grid = self.matrix * (GRID - 1) / 2 / REACH
        per_pixel = to_grid @ view.axes_lps[:, :2].T / view.size
        origin = to_grid @ (view.centre_lps - self.centre_lps)[:2] + (GRID - 1 - per_pixel.sum(1) * (view.size - 1)) / 2
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (view.size, view.size)
        return cv2.warpAffine(plane, np.c_[per_pixel, origin], size, flags=flags, borderValue=(-1, 0, 0))

    def paint(self, hu: np.ndarray, view: View, grain: np.ndarray, room: np.ndarray | float) -> Rendered:
        """Draw it into a view wherever there is `room`, and return the view and its mask."""
        pixel_mm, slice_mm = view.field_mm / view.size, view.volume.spacing_mm[2]
        heights = (np.array(view.ks) - view.volume.to_voxel(self.centre_lps)[2]) * slice_mm
        within = (0, -0.35, 0.35) if slice_mm > 0.12 * self.half_depth_mm else (0,)
        cuts = np.array([[self._cut(view, height + part * slice_mm) for height in heights] for part in within])
        depth, coarse, fine = np.moveaxis(cuts[0], -1, 0)
        share = (0.5 + 0.5 * np.tanh(cuts[..., 0] * self.radius_mm / np.hypot(self.edge_mm, 0.5 * pixel_mm))).mean(0)
        inside = self.level + self.mottle[0] * coarse + self.mottle[1] * fine + grain
        if self.mosaic:
            inside += self.mosaic * np.tanh(2.5 * coarse + 1.2 * fine)
        if self.core:
            inside += self.core * (0.5 + 0.5 * np.tanh(9 * (depth + 0.12 * coarse + 0.04 * fine - self.core_depth)))
        if self.rim:
            inside += self.rim * np.exp(-(((depth - 0.07) / 0.11) ** 2))
        if self.level < -200:  # Vessels show through ground glass.
            inside = np.maximum(inside, hu)
        mask = np.clip(depth * self.radius_mm / pixel_mm + 0.5, 0, 1) * room
        mask *= share.max((1, 2), keepdims=True) > _SMALLEST_SECTION
        return (hu + share * room * (inside - hu)).astype(np.float32), mask.astype(np.float32)


class Painted(Protocol):
    """What can be drawn into a view, as `Body` is."""

    def paint(self, hu: np.ndarray, view: View, grain: np.ndarray, room: np.ndarray | float) -> Rendered: ...


@dataclass(frozen=True, kw_only=True)
class Drawn(Scene):
    """A drawn body, and others near it that must not be outlined with it.

    Attributes:
        within: What it may grow into: an organ's region, "lung", "fat", "tissue", or "" for anything.
    """

    body: Painted
    neighbours: tuple[Painted, ...]
    within: CroppedMask | str
    seed: int

    def render(self, view: View) -> Rendered:
        hu, pixel_mm = view.sample(), view.field_mm / view.size
        detail = hu - blurred(hu, max(1.5 / pixel_mm, 0.8))
        typical = min(1.5 * float(np.median(np.abs(detail[len(hu) // 2]))), 25)
        grain = np.clip(detail, -2 * typical, 2 * typical)
        if self.seed % 2 or self.within == "lung":
            grain = typical * noise(np.random.default_rng(self.seed), hu.shape, max(1.1 / pixel_mm, 1))
        room = self._room(hu, view, pixel_mm)
        for neighbour in self.neighbours:
            hu, _ = neighbour.paint(hu, view, grain, room)
        return self.body.paint(hu, view, grain, room)

    def _room(self, hu: np.ndarray, view: View, pixel_mm: float) -> np.ndarray | float:
        if isinstance(self.within, CroppedMask):
            return np.clip(1.3 * blurred(self.within.sample(view), max(1 / pixel_mm, 0.5)), 0, 1)
        if not self.within:
            return 1.0
        low, high = {"lung": (-990, -150), "fat": (-300, 10), "tissue": (-300, 190)}[self.within]
        smooth = blurred(hu, max(0.8 / pixel_mm, 0.4))
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * min(int(4 / pixel_mm), 7) + 1,) * 2)
        fits = ((smooth > low) & (smooth < high)).astype(np.float32)
        return np.clip(1.4 * blurred(np.stack([cv2.morphologyEx(f, cv2.MORPH_CLOSE, disc) for f in fits]), 0.8), 0, 1)


def draw_scene(rng: Rng, solids: Solids, place: Place, *, within: str, site: str, tube: bool = False) -> Drawn:
    """Draw a lesion, or a vessel, of a size and density that suit a place."""
    scan, is_plain = place.scan, tube or rng.random() < (0.5 if not within and not place.organ else 0.08)
    sizes = (12, 70) if tube else (40, 190) if rng.random() < 0.4 else (6, 50)
    if within == "lung":
        sizes = (sizes[0], min(sizes[1], 120))
    width_mm = max(log_uniform(rng, *sizes), 4.5 * scan.spacing_mm[0])
    if place.organ:
        width_mm = min(width_mm, 12 + 6 * place.depth_mm)
    local = View.around(scan, place.point_lps, field_mm=max(0.7 * width_mm, 16), size=16).sample()
    around = float(np.median(local))
    faintest = max(11 + 90 / width_mm, min(float(np.median(np.abs(local - around))), 20) * (0.7 + 14 / width_mm))
    level = _density(rng, around, faintest, tube=tube, solid=width_mm > 35)
    unit = min(abs(level - around), 70 if level > -200 else 250)

    def body(centre_lps: np.ndarray, radius_mm: float) -> Body:
        form = "tube" if tube else "ball" if rng.random() < (0.6 if is_plain else 0.08) else "lump"
        matrix = random_warp(rng, stretch=0.06 if tube else rng.choice([0.12, 0.3])) / radius_mm
        half_depth_mm = 1e4 if tube else max(radius_mm * log_uniform(rng, 0.65, 1.4), 0.6 * scan.spacing_mm[2])
        plain = Body(solids.draw(rng, form), centre_lps, matrix, radius_mm, half_depth_mm, level, rng.uniform(0.4, 1))
        if tube and around < -20 and level > 130 and rng.random() < 0.5:  # Thrombus lines it, and belongs to it.
            wall = rng.uniform(25, 60)
            return replace(plain, level=wall, core=level - wall, core_depth=rng.uniform(0.1, 0.5))
        return plain if is_plain else _textured(rng, plain, around, unit)

    main = body(place.point_lps + rng.uniform(-0.5, 0.5) * scan.spacing_mm[2] * scan.normal_lps, width_mm / 2)
    neighbours = []
    for _ in range(0 if tube else rng.choice([0, 0, 0, 1, 3])):
        radius_mm, way = width_mm / 2 * log_uniform(rng, 0.3, 1.2), rng.normal(size=3)
        gap_mm = (width_mm / 2 + radius_mm) * rng.uniform(1.15, 2)
        neighbours.append(body(main.centre_lps + gap_mm * way / np.linalg.norm(way), radius_mm))
    k, half = scan.to_voxel(main.centre_lps)[2], min(main.half_depth_mm, 1.2 * width_mm) / scan.spacing_mm[2]
    ks = range(max(round(k - half + 0.4), 0), min(round(k + half - 0.4) + 1, scan.shape[2]))
    kind = "vessel" if tube else "lesion"
    return Drawn(
        *(scan, main.centre_lps, width_mm, ks, kind, site),
        body=main,
        neighbours=tuple(neighbours),
        within=place.organ or within,
        seed=int(rng.integers(1 << 30)),
    )


def _density(rng: Rng, around: float, faintest: float, *, tube: bool, solid: bool) -> float:
    """Draw a density that stands out from `around` by at least `faintest`."""
    if tube:
        level = rng.uniform(130, 450) if rng.random() < 0.75 else rng.uniform(30, 130)
    elif around < -400:
        level = rng.uniform(-10, 80) if solid or rng.random() < 0.7 else around + log_uniform(rng, 120, 450)
    elif around < 10:
        level = rng.uniform(15, 120) if rng.random() < 0.85 else rng.uniform(120, 350)
    else:
        level = max(around + rng.choice([-1, -1, -1, -1, 1]) * log_uniform(rng, faintest, max(100, faintest)), -5)
    return float(level if abs(level - around) >= 0.9 * faintest else around + 1.5 * faintest)


def _textured(rng: Rng, body: Body, around: float, unit: float) -> Body:
    """Give a lesion an uneven inside, and often a core or a rim, which may stand out more than its border does."""
    mottle = unit * rng.uniform(0, 0.3), unit * rng.uniform(0, 0.25)
    edge_mm = body.edge_mm + rng.choice([0, rng.uniform(0, 0.16)]) * body.radius_mm * (around > 10)
    body = replace(body, mottle=mottle, edge_mm=edge_mm, core_depth=rng.uniform(0.12, 0.6))
    style = rng.random() if body.radius_mm > 6 else 1
    if body.level < -200:
        return replace(body, core=(20 - body.level) * (style < 0.55))
    if body.radius_mm > 15 and rng.random() < 0.45:
        body = replace(body, mosaic=rng.uniform(0.15, 0.45) * max(body.level, 20))
    if style < 0.4:  # Necrotic or cystic.
        return replace(body, core=-rng.uniform(8, max(body.level - 5, 25)))
    if style < 0.52 and around < -400:  # A cavity.
        return replace(body, core=-950 - body.level)
    if style < 0.52:  # An enhancing rim.
        return replace(body, rim=max(around - body.level, 0) + rng.uniform(10, 45))
    if style < 0.62:  # Enhancing, calcified or embolised.
        return replace(body, core=log_uniform(rng, 30, 500), core_depth=rng.uniform(0.3, 0.75))
    return body
