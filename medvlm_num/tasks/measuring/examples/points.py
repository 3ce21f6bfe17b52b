"""Examples of measuring from a point: real lesions, synthetic ones, and places with nothing to measure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from dicom_tools import Volume
from medvlm_num.model.prompt import Prompt
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.examples.appearance import (
    blurred,
    log_uniform,
    pixel_centres,
    random_warp,
    rescanned,
    window,
)
from medvlm_num.tasks.measuring.examples.hosts import Hosts
from medvlm_num.tasks.measuring.examples.synthesis import Blob, paint, radial_shape
from medvlm_num.tasks.measuring.examples.targets import Outlined, covered, describe
from medvlm_num.tasks.measuring.looks import WIDER, lesion_view, point_view
from medvlm_num.views import AIR_HU, View

Rng = np.random.Generator
LESION_SITES = {"organ": 0.5, "fat": 0.24, "tissue": 0.11, "lung": 0.2, "phantom": 0.14}
VESSEL_SITES = {"fat": 0.55, "tissue": 0.33, "phantom": 0.12}
EMPTY_SITES = {"organ": 0.5, "lung": 0.13, "lung vessel": 0.14, "fat": 0.13, "tissue": 0.14, "air": 0.07, "bone": 0.03}
_PHANTOM_HU = (-1000, -1000, -850, -800, -100, -80, 0, 40, 60, 100)


def _pick(rng: Rng, weights: dict[str, float]) -> str:
    return str(rng.choice(list(weights), p=np.array(list(weights.values())) / sum(weights.values())))


class PointExamples:
    """Makes examples at random.

    Scans may be crops that are centred on their lesion and cut to its depth. So that neither gives the size
    away, crops are trimmed, cut short, pasted into other scans and padded, and whole scans are cropped likewise.
    """

    def __init__(self, lesions: Sequence[Outlined], hosts: Hosts, settings: ViewSettings) -> None:
        self.hosts, self.settings = hosts, settings
        self.shapes = [radial_shape(lesion) for lesion in lesions if lesion.extent(lesion.filled).width_mm > 10]

    def real(self, rng: Rng, lesion: Outlined) -> Prompt:
        """Show a real lesion or vessel."""
        click, zoom = lesion.click(rng), log_uniform(rng, 0.8, 1.3)
        view, ks = self._view_of(rng, lesion, click, zoom)
        hu, mask = view.sample(), view.sample(lesion.mask, fill=0)
        sigma_px = max(1.0 * view.size / view.field_mm, 0.7)
        near = np.clip(6 * blurred(np.minimum(mask + 0.5 * _beside(mask), 1), sigma_px), 0, 1)
        ring = hu[(near > 0.05) & (near < 0.6)]
        in_lung = len(ring) > 0 and np.percentile(ring, 25) < -500
        reaches_out = not all(view.volume.contains(p) for p in view.to_lps([[8, 8], [8, 92], [92, 8], [92, 92]], ks[0]))
        if reaches_out:
            rim = view.volume.to_voxel(np.concatenate([c for k in ks for c in lesion.contours_lps(k)]))[:, :2]
            low, high = np.full(2, -0.5), np.array(view.volume.shape[:2]) - 0.5
            trim = rng.uniform(-0.5, 0.85, (2, 2)).clip(min=0)
            low, high = low + trim[0] * (rim.min(0) - low), high - trim[1] * (high - rim.max(0))
            backdrop = None
            if rng.random() < 0.6:
                wider = self._deepened(rng, view, lesion)
                backdrop = self.hosts.backdrop(rng, "lung" if in_lung else "tissue", wider)
            keep = window(view, low, high, feather=0.5 if backdrop is None else rng.uniform(2, 7))
            keep = np.maximum(keep, near * (backdrop is not None))
            if backdrop is None:
                hu = AIR_HU + keep * (hu - AIR_HU)
            else:
                own = slice(first := wider.ks.index(view.ks[0]), first + len(view.ks))
                if in_lung and np.percentile(ring, 85) < -500 and rng.random() < 0.6:  # Free in the lung: no seam.
                    hu, keep = np.maximum(hu, backdrop[own]), near
                backdrop[own] += keep * (hu - backdrop[own])
                hu, mask = backdrop, np.pad(mask, ((first, len(wider.ks) - own.stop), (0, 0), (0, 0)))
                view = wider
        hu = rescanned(rng, hu, zoom * view.field_mm / view.size, most_noise=60 if in_lung else 15)
        values = describe(view, {k: lesion.contours_lps(k) for k in ks})
        return _example(view, hu, click, zoom, form.answer_for(lesion.kind), values, mask)

    def synthetic(self, rng: Rng, kind: str) -> Prompt:
        """Draw a lesion or a vessel into a real scan, or into a uniform one."""
        place = _pick(rng, VESSEL_SITES if kind == form.VESSEL else LESION_SITES)
        scan, centre = self.hosts.draw(rng, place) or _phantom(rng)
        phantom, tube = scan.shape == _PHANTOM_SHAPE, kind == form.VESSEL
        sizes = (12, 70) if tube else (35, 200) if rng.random() < 0.17 else (8, 60) if place == "lung" else (3, 45)
        width_mm = max(log_uniform(rng, *sizes), 3.5 * scan.spacing_mm[0])
        shapes = [] if phantom and rng.random() < 0.6 else self.shapes
        blob = Blob.draw(rng, scan, centre, width_mm=width_mm, shapes=shapes, tube=tube)
        click = blob.click(rng)
        view, ks = self._view_of(rng, blob, click, 1.0, tube=tube)
        hu = rescanned(rng, view.sample(), view.field_mm / view.size, most_noise=22)
        distance_mm = np.linalg.norm(pixel_centres(view.size) - view.xy_of(centre), axis=-1) * view.field_mm / 100
        local = hu[len(hu) // 2][distance_mm <= max(0.75 * width_mm, np.sort(distance_mm, axis=None)[12])]
        around = float(np.median(local))
        spread = min(1.5 * float(np.median(np.abs(local - around))), 30)
        # Anything fainter could not be told from the grain of the noise, and would teach the model to measure that.
        faintest = max(13 + 40 / width_mm, spread * (0.6 + 11 / width_mm))
        level = _density(rng, around, faintest=faintest, tube=tube, phantom=phantom, solid=width_mm > 45)
        hu = self._with_neighbour(rng, hu, view, centre, clearance_mm=blob.radii_mm.max(), level=level, around=around)
        plain = tube or (phantom and rng.random() < 0.4)
        hu, mask = paint(rng, hu, view, blob, level=level, contrast=level - around, plain=plain)
        if tube and len(view.ks) == 1 and level < 150:  # On one slice, only contrast agent marks a vessel.
            kind = form.LESION
        values = describe(
            view, {k: blob.contours_lps(k) for k in {*ks[:: 1 + len(ks) // 8], ks[-1], blob.extent(ks).key}}
        )
        hu = self._cropped(rng, hu, view, centre, half_mm=blob.radii_mm.max(), chance=0.12)
        return _example(view, hu, click, 1.0, form.answer_for(kind), values, mask)

    def nothing(self, rng: Rng, beside: Outlined | None) -> Prompt:
        """Show a place with nothing to measure: in an unlabelled scan, or in the lung or fat beside a lesion."""
        place = _pick(rng, EMPTY_SITES | {"phantom": 0.06})
        site = (beside and _beside_lesion(rng, beside)) or self.hosts.draw(rng, place, deep=place == "lung vessel")
        scan, click = site or _phantom(rng)
        # The view is fitted to a lesion that is not there, since a closer look must be able to say so.
        on_vessel = beside is not None or place == "lung vessel"
        large = not on_vessel and rng.random() < (0.55 if place == "organ" else 0.15)  # An organ is no mass.
        sizes = (45, 240) if large else (3, 15) if rng.random() < 0.5 else (3, 45)
        absent = Blob.draw(rng, scan, click, width_mm=log_uniform(rng, *sizes), shapes=())
        absent = replace(absent, centre_lps=absent.centre_lps + click - absent.click(rng))
        view, _ = self._view_of(rng, absent, click, 1.0, may_cut=not on_vessel)
        hu = rescanned(rng, view.sample(), view.field_mm / view.size, most_noise=40 if "lung" in place else 25)
        around = float(np.median(hu))
        level = _density(rng, around, faintest=20, tube=False, phantom=False)
        hu = self._with_neighbour(
            rng, hu, view, click, clearance_mm=0.05 * view.field_mm + 2, level=level, around=around
        )
        hu = self._cropped(rng, hu, view, click, half_mm=2, chance=0.5 if "lung" in place else 0.15)
        return _example(view, hu, click, 1.0, form.NOTHING, (), np.zeros_like(hu))

    def _view_of(
        self,
        rng: Rng,
        target: Outlined | Blob,
        click: np.ndarray,
        zoom: float,
        *,
        tube: bool = False,
        may_cut: bool = True,
    ) -> tuple[View, list[int]]:
        """Return a view such as measuring takes, and the object's slices that it covers."""
        scan, settings = target.scan, self.settings
        clicked, cut = round(scan.to_voxel(click)[2]), rng.random() if may_cut else 1
        below, above = (
            (0, 0) if cut < 0.12 else (1, 1) if cut < 0.2 else rng.integers(6, size=2) if cut < 0.28 else (999, 999)
        )
        ks = [k for k in target.filled if clicked - below <= k <= clicked + above] or [clicked]
        extent = target.extent(
            [clicked] if tube or (isinstance(target, Outlined) and target.kind == form.VESSEL) else ks
        )
        view = None
        if rng.random() < 0.66:
            width_mm = max(extent.width_mm * zoom, settings.min_field_mm / 2) * np.exp(
                np.clip(rng.normal(0, 0.28), -0.6, 0.7)
            )
            slack = 1 + (extent.k_high - extent.k_low) // 5
            low, high, key = np.array([extent.k_low, extent.k_high, extent.key]) + np.rint(
                rng.normal(0, 0.6 * slack, 3)
            )
            key = int(np.clip(key, extent.k_low, extent.k_high))
            centre = extent.centre_lps + np.append(rng.normal(0, 0.08 * width_mm, 2), 0)
            guess = replace(extent, centre_lps=centre, key=key, k_low=int(min(low, key)), k_high=int(max(high, key)))
            view = lesion_view(scan, replace(guess, width_mm=width_mm), replace(settings, min_field_mm=0))
        else:
            field_mm = settings.first_field_mm * log_uniform(rng, 0.85, 1.2)
            wander = 0.03 if isinstance(target, Outlined) else 0.15  # A wide look may find the object small.
            while field_mm < extent.width_mm * zoom * rng.uniform(0.6, 2) or (field_mm < 200 and rng.random() < wander):
                field_mm *= WIDER
            view = point_view(scan, click, settings, field_mm=field_mm)
        shown = tuple(k for k in view.ks if clicked - below <= k <= clicked + above)
        if not set(shown) & set(ks):
            shown = (clicked,)
        view = replace(view, ks=shown).warped(random_warp(rng) / zoom)
        if rng.random() < 0.5:
            view = replace(view, ks=view.ks[::-1], step=-view.step)
        return view, covered(view, ks)

    def _deepened(self, rng: Rng, view: View, lesion: Outlined) -> View:
        """Add slices beyond the ends of a crop, where the lesion has ended or is about to."""
        ks, largest = list(view.ks), lesion.mask.hu.sum((0, 1)).max()
        for end, step in ((0, -view.step), (-1, view.step)):
            if len(view.ks) > 1 and not 0 <= ks[end] + step < view.volume.shape[2]:
                for _ in range(rng.integers(3) * (lesion.mask.slice(ks[end]).sum() < 0.8 * largest)):
                    if len(ks) < self.settings.max_slices:
                        ks.insert(len(ks) if end else 0, ks[end] + step)
        return replace(view, ks=tuple(ks))

    def _with_neighbour(
        self, rng: Rng, hu: np.ndarray, view: View, of: np.ndarray, *, clearance_mm: float, level: float, around: float
    ) -> np.ndarray:
        """Sometimes add a lesion like the one asked about, or a bright vessel, that must not be measured with it."""
        if rng.random() > 0.25:
            return hu
        tube, width_mm, angle = rng.random() < 0.35, view.field_mm * log_uniform(rng, 0.08, 0.6), rng.uniform(0, 7)
        distance_mm = clearance_mm + width_mm * rng.uniform(0.45 if tube else 0.6, 1)
        centre = of + distance_mm * np.r_[np.cos(angle), np.sin(angle), 0]
        blob = Blob.draw(rng, view.volume, centre, width_mm=width_mm, shapes=self.shapes, tube=tube)
        level = max(level, around) + rng.uniform(50, 250) if tube else level
        return paint(rng, hu, view, blob, level=level, contrast=level - around, plain=tube)[0]

    def _cropped(
        self, rng: Rng, hu: np.ndarray, view: View, centre: np.ndarray, *, half_mm: float, chance: float
    ) -> np.ndarray:
        """Sometimes cut a whole scan to a crop, so that a crop's edge is no sign of a lesion."""
        if rng.random() > chance:
            return hu
        margin = (half_mm + rng.uniform(6, 18, (2, 2))) / view.volume.spacing_mm[:2]
        middle = view.volume.to_voxel(centre)[:2]
        backdrop = self.hosts.backdrop(rng, "lung", view) if np.median(hu) < -400 and rng.random() < 0.6 else None
        keep = window(view, middle - margin[0], middle + margin[1], feather=0.5 if backdrop is None else 4)
        return keep * hu + (1 - keep) * (AIR_HU if backdrop is None else backdrop)


_PHANTOM_SHAPE = (700, 700, 201)


def _phantom(rng: Rng) -> tuple[Volume, np.ndarray]:
    """Return a uniform scan and its middle."""
    hu = np.broadcast_to(np.float32(rng.choice(_PHANTOM_HU)), _PHANTOM_SHAPE)
    scan = Volume(hu, np.diag([0.8, 0.8, log_uniform(rng, 0.5, 6), 1]))
    return scan, scan.to_lps(np.array(_PHANTOM_SHAPE) // 2)


def _density(rng: Rng, around: float, *, faintest: float, tube: bool, phantom: bool, solid: bool = False) -> float:
    """Draw a density that stands out from `around` by at least `faintest`."""
    if tube:
        level = rng.uniform(130, 480) if rng.random() < 0.7 else rng.uniform(30, 130)
    elif phantom and rng.random() < 0.4:
        level = rng.uniform(-100, 500)
    elif around < -400:
        level = rng.uniform(-40, 90) if solid or rng.random() < 0.6 else around + log_uniform(rng, 90, 450)
    elif around < 10:
        level = rng.uniform(10, 120)
    else:
        level = max(around + rng.choice([-1, -1, -1, 1]) * log_uniform(rng, faintest, max(110, faintest)), -15)
    return float(level if abs(level - around) >= 0.9 * faintest else around + 1.5 * faintest)


def _beside(mask: np.ndarray) -> np.ndarray:
    """Return the greater of each slice's two neighbours."""
    padded = np.pad(mask, ((1, 1), (0, 0), (0, 0)))
    return np.maximum(padded[:-2], padded[2:])


def _beside_lesion(rng: Rng, lesion: Outlined) -> tuple[Volume, np.ndarray] | None:
    """Return a point 4 mm or more clear of a lesion: in lung or fat, or on a small vessel in the lung."""
    scan, k = lesion.scan, int(rng.choice(lesion.filled))
    clear_mm = cv2.distanceTransform(np.array(~lesion.mask.hu.any(2), np.uint8), cv2.DIST_L2, 3) * scan.spacing_mm[0]
    hu = np.ascontiguousarray(scan.slice(k), np.float32)
    in_lung = cv2.GaussianBlur(hu, (0, 0), 4 / scan.spacing_mm[0]) < -550
    on_vessel = scan.shape[2] >= 3 and rng.random() < 0.5
    pixels = np.argwhere((clear_mm > 4) & (clear_mm < 30) & (in_lung & (hu > -450) if on_vessel else hu < -60))
    return (scan, scan.to_lps([*rng.choice(pixels), k])) if len(pixels) else None


def _example(
    view: View, hu: np.ndarray, click: np.ndarray, zoom: float, answer: str, values: tuple[float, ...], mask: np.ndarray
) -> Prompt:
    prompt = form.question_about(hu, view.point_of(click), field_mm=view.field_mm * zoom, step_mm=view.step_mm * zoom)
    return replace(prompt, answer=answer, answer_values=values, target_map=mask.astype(np.float32))
