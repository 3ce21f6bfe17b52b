"""Real scans as backgrounds, and the kinds of place in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from dicom_tools import Volume
from medvlm_num.views import View

SITES_PER_SLICE = 300


def _places(hu: np.ndarray, pixel_mm: float) -> dict[str, np.ndarray]:
    """Sort a slice's pixels into kinds of place, by density alone."""

    def depth_mm(mask: np.ndarray) -> np.ndarray:
        return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3) * pixel_mm

    smooth, wide = (cv2.GaussianBlur(hu, (0, 0), mm / pixel_mm) for mm in (1.5, 5.0))
    body = ndimage.binary_fill_holes(smooth > -500)
    lung = (wide < -600) & (wide > -930) & (depth_mm(body) > 10)
    solid = depth_mm((smooth > 35) & (smooth < 190))
    return {
        "air": ~body,
        "lung": lung,
        "lung vessel": lung & (hu > -450),
        "fat": body & (smooth > -140) & (smooth < -45),
        "organ": depth_mm(solid < 18) < 16,  # Wider than any normal vessel: liver, spleen, heart or a large muscle.
        "tissue": body & (wide > -250) & (smooth < 200),
        "bone": smooth > 420,
    }


class Hosts:
    """Draws places of a given kind from unlabelled scans."""

    def __init__(self, scans: Sequence[Volume]) -> None:
        self._sites: dict[str, list[tuple[Volume, np.ndarray]]] = {}
        rng = np.random.default_rng(0)
        for scan in scans:
            found: dict[str, list[np.ndarray]] = {}
            for k in range(0, scan.shape[2], 1 + scan.shape[2] // 150):
                for kind, mask in _places(np.ascontiguousarray(scan.slice(k), np.float32), scan.spacing_mm[0]).items():
                    pixels = np.flatnonzero(mask)
                    share = min(len(pixels) * scan.spacing_mm[0] ** 2 / 20, SITES_PER_SLICE)
                    i, j = np.unravel_index(rng.choice(pixels, int(share)), mask.shape)
                    found.setdefault(kind, []).append(np.c_[i, j, np.full(len(i), k)])
            for kind, voxels in found.items():
                if len(sites := np.concatenate(voxels)):
                    self._sites.setdefault(kind, []).append((scan, sites))

    def draw(self, rng: np.random.Generator, kind: str, *, deep: bool = False) -> tuple[Volume, np.ndarray] | None:
        """Return a scan and a point in it, or None if no scan has such a place. `deep` leaves out single slices."""
        choices = [(scan, sites) for scan, sites in self._sites.get(kind, []) if scan.shape[2] > 1 or not deep]
        if not choices:
            return None
        # Coarse scans lack real noise and fine anatomy, so they are drawn less often.
        weights = np.array([len(sites) ** 0.5 / max(scan.spacing_mm[0], 1) ** 2 for scan, sites in choices])
        scan, sites = choices[rng.choice(len(choices), p=weights / weights.sum())]
        if rng.random() < 0.3:  # Hosts have thick slices, and thin ones must not be a sign of a real lesion.
            scan = Volume(
                scan.hu, scan.affine @ np.diag([1, 1, max(rng.uniform(0.15, 0.6), 0.5 / scan.spacing_mm[2]), 1])
            )
        return scan, scan.to_lps(sites[rng.integers(len(sites))] + np.append(rng.uniform(-0.5, 0.5, 2), 0))

    def backdrop(self, rng: np.random.Generator, kind: str, like: View) -> np.ndarray | None:
        """Return the HU of a place, at the scale and depth of the view `like`."""
        if not (site := self.draw(rng, kind, deep=len(like.ks) > 1)):
            return None
        scan, point = site
        view = View.around(scan, point, field_mm=like.field_mm, size=like.size)
        steps = (np.arange(len(like.ks)) - len(like.ks) // 2) * like.step_mm / scan.spacing_mm[2]
        place = np.clip(view.ks[0] + steps, 0, scan.shape[2] - 1)
        ks = range(int(place[0]), int(np.ceil(place[-1])) + 1)
        if len(ks) > len(place):
            return replace(view, ks=tuple(place.round().astype(int))).sample()
        hu = replace(view, ks=tuple(ks)).sample()  # Thinner slices than the host has are blended from its own.
        blend = np.clip(1 - np.abs(place[:, None] - ks), 0, 1).astype(np.float32)
        return np.tensordot(blend, hu, 1)
