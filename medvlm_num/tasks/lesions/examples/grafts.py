"""Real lesions that were outlined on one slice, set into other patients and given a depth.

They show each lesion in many surroundings, and bring real textures to stacks of slices.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from dicom_tools import Volume
from medvlm_num.tasks.lesions.examples.places import Place
from medvlm_num.tasks.lesions.examples.scenes import Real, Rendered, Rng
from medvlm_num.tasks.lesions.examples.synthesis import Drawn
from medvlm_num.tasks.measuring.examples.appearance import blurred, log_uniform, pixel_centres, random_warp
from medvlm_num.views import View

FAT_HU, SHOWN_HU = 20, 255  # A clipped slice tells nothing apart below the first, or above the second.
MOST_MISMATCH_HU = 30.0  # Between the tissue round a lesion and that round its new place.
FAINTEST_HU = 12.0  # A graft that changes its place less than this would teach that plain tissue is a lesion.
_PROBES, _PLACES, _PROBE_PX = 24, 150, 24
_THINNEST = 0.45  # A slice with less of the lesion in its thickness is not outlined.


@dataclass(frozen=True)
class Graft:
    """A lesion's slice, shrunk towards its two ends.

    Attributes:
        matrix: 2x2, from millimetres at the new place to those in its own scan.
        gain: Of its densities.
        bluntness: The power of its profile: 2 for an ellipsoid, and more for flatter ends.
        lean, twist: How far it moves, in millimetres, and turns, in radians, from its middle to an end.
    """

    source: Real
    centre_lps: np.ndarray
    matrix: np.ndarray
    half_depth_mm: float
    gain: float
    bluntness: float
    lean: np.ndarray
    twist: float

    def _cut(self, view: View, height: float) -> Rendered:
        scale = max(1 - min(abs(height), 1) ** self.bluntness, 0.02) ** (1 / self.bluntness)
        cos, sin = np.cos(self.twist * height), np.sin(self.twist * height)
        matrix = np.eye(3)
        matrix[:2, :2] = self.matrix @ [[cos, -sin], [sin, cos]] / max(scale, 0.3)
        offset = np.append((view.centre_lps - self.centre_lps)[:2] - height * self.lean, 0)
        centre, axes = self.source.centre_lps + matrix @ offset, view.axes_lps * (1, 1, 0) @ matrix.T
        return self.source.render(View(self.source.scan, centre, axes, (0,), 1, view.size))

    def paint(self, hu: np.ndarray, view: View, grain: np.ndarray, room: np.ndarray | float) -> Rendered:
        """Draw it into a view wherever there is `room`, and return the view and its mask."""
        slice_mm = view.volume.spacing_mm[2] * (view.volume.shape[2] > 1) + 1e-3
        heights_mm = (np.array(view.ks) - view.volume.to_voxel(self.centre_lps)[2]) * view.volume.spacing_mm[2]
        shares = np.clip((self.half_depth_mm - np.abs(heights_mm)) / slice_mm + 0.5, 0, 1)
        own, mask = np.zeros_like(hu), np.zeros_like(hu)
        for n in np.flatnonzero(shares):
            nearest_mm = np.sign(heights_mm[n]) * max(abs(heights_mm[n]) - slice_mm / 4, 0)
            (own[n],), (mask[n],) = self._cut(view, nearest_mm / self.half_depth_mm)
        seam = np.clip(1.7 * blurred(mask, max(view.size / view.field_mm, 0.6)) - 0.25, 0, 1)
        # Where the slice was clipped it shows no tissue, and where it is enlarged no grain.
        own = np.maximum(self.gain * own, 0) + grain * (1 - min(abs(np.linalg.det(self.matrix)), 1))
        mask *= (shares > _THINNEST)[:, None, None] * room
        return (hu + seam * room * shares[:, None, None] * (own - hu)).astype(np.float32), mask


def _probes(rng: Rng, source: Real) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return offsets in mm round a lesion and in it, the sorted densities at the first, and those at the second."""
    view = View.around(source.scan, source.centre_lps, field_mm=1.5 * source.width_mm + 4, size=_PROBE_PX)
    (hu,), (mask,) = source.render(view)
    inside = mask >= 0.5 * mask.max()
    ring = cv2.dilate(inside.view(np.uint8), np.ones((5, 5), np.uint8)) > (mask > 0.05)
    offsets = (view.to_lps(pixel_centres(_PROBE_PX), 0) - source.centre_lps).reshape(-1, 3)[:, :2]
    around, within = (rng.choice(np.flatnonzero(where), _PROBES) for where in (ring, inside))
    return offsets[around], offsets[within], np.sort(hu.flat[around].clip(0, SHOWN_HU)), hu.flat[within]


def place_for(rng: Rng, source: Real, host: Volume, matrix: np.ndarray) -> Place | None:
    """Return a place in `host` whose surroundings are like the lesion's own, if a random slice has one."""
    around, within, wanted, _ = _probes(rng, source)
    k, pixels = int(rng.integers(host.shape[2])), rng.uniform(0.15, 0.85, (_PLACES, 2)) * host.shape[:2]
    to_pixels = host.lps_to_voxel[:2, :2] @ np.linalg.inv(matrix)

    def densities(offsets_mm: np.ndarray) -> np.ndarray:
        at = np.clip(pixels[:, None] + offsets_mm @ to_pixels.T, 0, np.array(host.shape[:2]) - 1).astype(int)
        return host.slice(k)[at[..., 0], at[..., 1]]

    ring, hidden = np.sort(densities(around), 1), np.maximum(densities(within) - np.median(wanted) - 30, 0)
    mismatch = np.abs(ring.clip(0, SHOWN_HU) - wanted).mean(1) + hidden.mean(1) / 2
    mismatch[(ring[:, -3] < FAT_HU) | (ring[:, _PROBES // 3] < -300)] = np.inf  # Outside the body, or in the lung.
    return Place(host, host.to_lps([*pixels[mismatch.argmin()], k])) if mismatch.min() < MOST_MISMATCH_HU else None


def _gain(rng: Rng, source: Real, place: Place, width_mm: float) -> float | None:
    """Return what keeps a lesion's contrast with the organ round it, or None if it would not show there."""
    *_, around, inside = _probes(rng, source)
    hidden = View.around(place.scan, place.point_lps, field_mm=0.8 * width_mm + 4, size=6).sample().clip(0)
    own_hu, new_hu = np.median(around), np.median(hidden)
    gain = 1.0 if min(own_hu, new_hu) < FAT_HU else float(np.clip(new_hu / own_hu, 0.5, 1.6))
    return gain if np.abs(gain * inside.mean() - hidden).mean() > FAINTEST_HU else None


def warp_for(rng: Rng, source: Real) -> np.ndarray:
    """Return how to turn and scale a lesion. Large real ones are few, so some of a middling size are enlarged."""
    grows = 20 < source.width_mm < 70 and rng.random() < 0.25
    return random_warp(rng, stretch=0.2) / (log_uniform(rng, 1.3, 2.6) if grows else log_uniform(rng, 0.7, 1.3))


def grafted(rng: Rng, source: Real, place: Place, matrix: np.ndarray, site: str = "") -> Drawn | None:
    """Set a lesion into a place. In the lung or in the place's organ, it ends where that does."""
    scan, scale = place.scan, abs(np.linalg.det(matrix)) ** -0.5
    width_mm, slice_mm = scale * source.width_mm, scan.spacing_mm[2]
    if (gain := _gain(rng, source, place, width_mm)) is None:
        return None
    radius_mm = scale * np.sqrt(source.region.areas[0] * source.scan.spacing_mm[:2].prod() / np.pi)
    half_depth_mm = max(radius_mm * log_uniform(rng, 0.75, 1.5), 0.6 * slice_mm)
    centre = place.point_lps + (scan.shape[2] > 1) * rng.uniform(-0.5, 0.5) * slice_mm * scan.normal_lps
    shape = rng.uniform(2, 3), rng.normal(0, 0.22 * radius_mm, 2), rng.normal(0, 0.5)
    body = Graft(source, centre, matrix, half_depth_mm, gain, *shape)
    k, half = scan.to_voxel(centre)[2], half_depth_mm / slice_mm
    ks = range(max(round(k - half + 0.3), 0), min(round(k + half - 0.3) + 1, scan.shape[2]))
    within, seed = place.organ or "lung" * (site == "lung"), int(rng.integers(1 << 30))
    return Drawn(scan, centre, width_mm, ks, "lesion", site, body=body, neighbours=(), within=within, seed=seed)
