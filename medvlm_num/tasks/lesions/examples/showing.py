"""Show a scene as measuring would look at it, with the variety of real scans and of users' marks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from medvlm_num.model.backbones.lesion_encoder import Look
from medvlm_num.tasks.lesions import looks
from medvlm_num.tasks.lesions.examples.scenes import Real, Rendered, Rng, Scene, cropped
from medvlm_num.tasks.lesions.looks import SIZE, Marks
from medvlm_num.tasks.measuring.examples.appearance import (
    blurred,
    log_uniform,
    noise,
    pixel_centres,
    random_warp,
    rescanned,
)
from medvlm_num.views import AIR_HU, UNITS, View

MOST_SLICES = 10
MOST_BEND = 0.04  # In widths of the view.
_TONES_HU = np.array([0, 40, 90, 160, 255, 3500])  # Another phase of contrast stretches the steps between these.
_CLIPS_HU = ((0, 255), (0, 255), (-125, 275), (-200, 250))


@dataclass(frozen=True)
class Scanner:
    """What is done to every view of one example.

    Attributes:
        fat_hu: For a scan that was clipped at 0 HU: what to put back there.
        kept: The voxels to which the scan is cut.
    """

    seed: int
    zoom: float
    clip_hu: tuple[int, int] | None
    fat_hu: float
    kept: np.ndarray | None

    @classmethod
    def draw(cls, rng: Rng, scene: Scene, level_hu: float, *, may_crop: bool) -> Scanner:
        was_clipped, clip_hu = scene.scan.slice(0)[::8, ::8].min() >= 0, _CLIPS_HU[rng.integers(len(_CLIPS_HU))]
        if was_clipped:
            clip_hu = _CLIPS_HU[0]
        stays_seen = level_hu > clip_hu[0] + 25 and (scene.site != "lung" or rng.random() < 0.3)
        clips = rng.random() < 0.5 if was_clipped else stays_seen and rng.random() < 0.35
        kept = None
        if may_crop and rng.random() < 0.1:  # So that a crop's edge is no sign of a lesion.
            margin_mm = scene.width_mm / 2 + rng.uniform(6, 30, (2, 2)) + (scene.kind == "anatomy") * rng.uniform(0, 40)
            kept = scene.scan.to_voxel(scene.centre_lps)[:2] + margin_mm * [[-1], [1]] / scene.scan.spacing_mm[:2]
        fat_hu = rng.uniform(-115, -70) if was_clipped and not clips else 0
        return cls(int(rng.integers(1 << 30)), scene.zoom, clip_hu if clips else None, fat_hu, kept)

    def __call__(self, hu: np.ndarray, view: View) -> np.ndarray:
        rng, pixel_mm = np.random.default_rng(self.seed), self.zoom * view.field_mm / view.size
        lowest_hu, is_lung = hu[hu > AIR_HU].min(initial=0), np.percentile(hu[len(hu) // 2, ::4, ::4], 30) < -500
        if rng.random() < 0.7:
            tones = np.r_[0, np.cumsum(np.diff(_TONES_HU) * np.exp(rng.normal(0, (0.12, 0.22, 0.3, 0.3, 0.1))))]
            hu = np.where(hu > 0, np.interp(hu, _TONES_HU, tones).astype(np.float32), hu)
        if self.fat_hu:
            blank = blurred((hu < 1).astype(np.float32), max(1 / pixel_mm, 0.5))
            hu = hu + np.clip(2.2 * blank - 1.1, 0, 1) * (self.fat_hu + 12 * noise(rng, hu.shape, 1.2 / pixel_mm))
        if self.clip_hu and lowest_hu >= 0:  # Noise came before the clipping, so none shows where that took hold.
            hu = (hu > 0) * rescanned(rng, hu, pixel_mm, most_noise=12)
        else:
            hu = rescanned(rng, hu, pixel_mm, most_noise=50 if is_lung else 20)
        hu = hu.clip(*self.clip_hu) if self.clip_hu else hu
        return (hu if self.kept is None else cropped(hu, view, self.kept)).astype(np.float32)


def click_in(rng: Rng, scene: Scene, *, central: bool) -> tuple[np.ndarray, int, float] | None:
    """Return a point inside, its slice, and the density there. None if too little of the scene's thing shows."""
    if scene.point_lps is not None:
        voxel = np.rint(scene.scan.to_voxel(scene.point_lps)).astype(int)
        return scene.point_lps, int(voxel[2]), float(scene.scan.hu[tuple(voxel)])
    ks = np.array([k for k in scene.ks if k in scene.depth])
    if not len(ks):
        return None
    k = int(min(rng.choice(ks, 4 if central else 2), key=lambda k: abs(k - ks.mean())))
    view = replace(View.around(scene.scan, scene.centre_lps, field_mm=1.3 * scene.width_mm + 3, size=24), ks=(k,))
    (hu,), (mask,) = scene.render(view)
    depth = cv2.distanceTransform((mask > 0.5).astype(np.uint8), cv2.DIST_L2, 3)
    if (depth > 0).sum() < (25 if central else 6):
        return None
    tries = rng.choice(np.flatnonzero(depth), 12 if central else rng.choice([1, 2, 4]))
    y, x = np.unravel_index(tries[depth.flat[tries].argmax()], depth.shape)
    return view.to_lps((np.array([x, y]) + rng.uniform(0, 1, 2)) * UNITS / 24, k), k, float(np.median(hu[depth > 0]))


def _slices(rng: Rng, scene: Scene, clicked: int, stride: int, *, first: bool) -> tuple[int, ...]:
    """Pick a run of slices through the click. A long lesion is shown in part, most often with one of its ends."""
    below, above = (clicked - scene.ks[0]) // stride + 1, (scene.ks[-1] - clicked) // stride + 1
    below, above = (max(count + rng.choice([0, 0, 1]), 1) for count in (below, above))
    chance = rng.random()
    if first or chance < 0.17:
        below = above = int(chance > 0.09)
    most = {"anatomy": 4, "vessel": 6}.get(scene.kind) or int(rng.choice([6, 8, MOST_SLICES]))
    if below + above >= most:
        below = int(np.clip(rng.choice([below, most - 1 - above]), 0, most - 1))
        above = min(above, most - 1 - below)
    return tuple(k for n in range(-below, above + 1) if (k := clicked + n * stride) in scene.depth)


def _deepened(rng: Rng, scene: Scene, view: View) -> tuple[View, Rendered]:
    """Make three slices of a single one, so that real lesions in soft tissue are seen in stacks too."""
    scales = [log_uniform(rng, 0.9, 1.45), 1, log_uniform(rng, 0.9, 1.45)]
    shown = []
    for scale in scales:
        moved = scene.centre_lps + scale * (view.centre_lps - scene.centre_lps)
        moved[:2] += rng.normal(0, 0.04 * scene.width_mm, 2) * (scale != 1)
        warp = scale * random_warp(rng, turn=0.12, stretch=0.1) if scale != 1 else np.eye(2)
        shown.append(scene.render(replace(view, centre_lps=moved).warped(warp)))
    step = looks.stride_for(view.volume, view.field_mm)
    hu, mask = map(np.concatenate, zip(*shown, strict=True))
    return replace(view, ks=(-step, 0, step), step=step), (hu, mask)


def _marked(rng: Rng, scene: Scene, view: View, mask: np.ndarray, point: np.ndarray) -> tuple[Marks, np.ndarray]:
    """Sometimes add a box or further points. Some of those overrule the mask, as a reader's must."""
    marks, chance, inside = Marks(point), rng.random(), mask > 0.5
    if chance > 0.24 or scene.kind != "lesion" or not inside.any():
        return marks, mask
    places = np.stack([view.to_lps(pixel_centres(view.size), k) for k in view.ks])
    if chance < 0.08:
        low, high = places[inside].min(0), places[inside].max(0)
        slack = rng.normal(0.08, 0.12, (2, 3)) * (high - low + 3)
        return replace(marks, box=np.array([low - slack[0], high + slack[1]])), mask
    near = blurred(mask, 0.1 * view.size) > 0.04
    includes, overrules = chance < 0.16, rng.random() < 0.5
    choices = places[(inside if includes != overrules else near & ~inside)]
    if not len(choices):
        return marks, mask
    other = max(rng.choice(choices, 4), key=lambda p: np.linalg.norm(p - point))
    way, pixel_mm = other - point, view.field_mm / view.size
    length = float(np.linalg.norm(way))
    if length < 0.25 * scene.width_mm:
        return marks, mask
    along = (places - point) @ way / length
    if overrules and includes:
        off = np.linalg.norm(places - point - along.clip(0, length)[..., None] * way / length, axis=-1)
        mask = np.maximum(mask, np.clip((0.17 * scene.width_mm - off) / pixel_mm + 0.5, 0, 1))
    elif overrules:
        mask = mask * np.clip((0.65 * length - along) / pixel_mm + 0.5, 0, 1)
    return replace(marks, include=other[None]) if includes else replace(marks, exclude=other[None]), mask


def _start_field_mm(rng: Rng, scene: Scene) -> float:
    """Pick a start's width. One in which a lesion is a speck, or has no border, teaches less and is picked less."""
    widths = np.array(looks.START_FIELDS_MM) / (scene.zoom * scene.width_mm)
    shares = np.where((widths > 0.8) & (widths < 9) | (scene.kind == "anatomy"), 1, 0.4)
    return float(rng.choice(looks.START_FIELDS_MM, p=shares / shares.sum()))


def _bent(rng: Rng, hu: np.ndarray, mask: np.ndarray, fixed_xy: np.ndarray) -> Rendered:
    """Bend all slices alike, round a point that stays where it is."""
    size = hu.shape[-1]
    knots = rng.standard_normal((5, 5, 2), np.float32) * np.float32(size * rng.uniform(0, MOST_BEND))
    shift = cv2.resize(knots, (size, size), interpolation=cv2.INTER_CUBIC)
    x, y = np.clip(fixed_xy * size / UNITS, 0, size - 1).astype(int)
    places = (pixel_centres(size) * size / UNITS - 0.5 + shift - shift[y, x]).astype(np.float32)

    def moved(images: np.ndarray, how: int) -> np.ndarray:
        each = [cv2.remap(image, places, None, how, borderMode=cv2.BORDER_REFLECT) for image in images]  # type: ignore[call-overload]
        return np.stack(each).clip(images.min(), images.max())

    return moved(hu.astype(np.float32), cv2.INTER_CUBIC), moved(mask.astype(np.float32), cv2.INTER_LINEAR)


def show(rng: Rng, scene: Scene) -> Look | None:
    """Return a first look at a point in the scene, or one that is more or less fitted to it."""
    first = rng.random() < 0.42
    if not (click := click_in(rng, scene, central=not first and rng.random() < 0.35)):
        return None
    (point, k, level_hu), scan, centre_lps = click, scene.scan, scene.centre_lps
    if first:
        field_mm = _start_field_mm(rng, scene) * log_uniform(rng, 0.85, 1.18) / scene.zoom
        centre = point
    else:
        error = np.exp(rng.normal(0.05, 0.32 if rng.random() < 0.8 else 0.55))
        if scene.zoom * scene.width_mm > 25 and rng.random() < 0.1:  # Fitted to a part, from which it must get out.
            error, centre_lps = log_uniform(rng, 0.15, 0.6), point
        elif scene.zoom * scene.width_mm < 25 and rng.random() < 0.08:  # Or to something larger beside it.
            error = log_uniform(rng, 2, 4)
            centre_lps = point + np.append(rng.normal(0, 0.3 * error * scene.width_mm, 2), 0)
        field_mm = looks.fitted_field_mm(scene.zoom * scene.width_mm * error) * log_uniform(rng, 0.9, 1.1) / scene.zoom
        centre = centre_lps + np.append(rng.normal(0, 0.065 * field_mm, 2), 0)
        centre[:2] = point[:2] + np.clip(centre - point, -0.38 * field_mm, 0.38 * field_mm)[:2]
    stride = looks.stride_for(scan, field_mm * log_uniform(rng, 0.85, 1.5))
    view = View.around(scan, centre, field_mm=field_mm, size=SIZE, stride=stride).warped(random_warp(rng))
    view = replace(view, ks=_slices(rng, scene, k, stride, first=first))
    if len(scene.depth) == 1 and isinstance(scene, Real) and rng.random() < 0.15:
        view, (hu, mask) = _deepened(rng, scene, view)
    else:
        hu, mask = scene.render(view)
    if rng.random() < 0.7 and scene.kind != "vessel":
        hu, mask = _bent(rng, hu, mask, view.xy_of(point))
    marks, mask = _marked(rng, scene, view, mask, point)
    hu = Scanner.draw(rng, scene, level_hu, may_crop=True)(hu, view)
    look = looks.look_at(view, hu, marks, zoom=scene.zoom)
    target = None if scene.kind == "anatomy" else mask.astype(np.float32)
    return replace(look, target=target, kind=scene.kind, site=scene.site if scene.kind == "lesion" else "")
