"""Synthetic lesions and vessels of known size, with real lesions' outlines, drawn into real scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dicom_tools import Volume
from medvlm_num.tasks.measuring.examples.appearance import blurred, log_uniform, noise, pixel_centres
from medvlm_num.tasks.measuring.examples.targets import Contours, Outlined
from medvlm_num.tasks.measuring.looks import Extent
from medvlm_num.views import View

RAYS = 64
ANGLES = np.arange(RAYS) * 2 * np.pi / RAYS
_SMALLEST_SECTION = 0.3  # Nearer to a pole than this share of the radius, a reader sees no lesion.


def radial_shape(lesion: Outlined) -> np.ndarray:
    """Return a lesion's smoothed distance from its centre to its outline, per angle, with a mean of 1."""
    offsets = max(lesion.contours_lps(lesion.extent(lesion.filled).key), key=len)[:, :2]
    offsets = offsets - offsets.mean(0)
    radii = np.interp(ANGLES, np.arctan2(offsets[:, 1], offsets[:, 0]), np.hypot(*offsets.T), period=2 * np.pi)
    radii = np.fft.irfft(np.fft.rfft(radii) * np.exp(-((np.arange(RAYS // 2 + 1) / 8) ** 2)))
    return radii / radii.mean()


@dataclass(frozen=True)
class Blob:
    """A star-shaped solid in a scan.

    Attributes:
        radii_mm: [RAYS]: its outline through the centre.
        lean: [RAYS]: how much each radius grows from the centre to one pole, and shrinks to the other.
        half_depth_mm: The distance from the centre to a pole. A vessel's is long.
    """

    scan: Volume
    centre_lps: np.ndarray
    radii_mm: np.ndarray
    lean: np.ndarray
    half_depth_mm: float

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        scan: Volume,
        centre_lps: np.ndarray,
        *,
        width_mm: float,
        shapes: Sequence[np.ndarray],
        tube: bool = False,
    ) -> Blob:
        """Draw a lesion between an ellipse and one of `shapes`, or a nearly round tube."""
        aspect = min(1 + rng.exponential(0.04 if tube else 0.22), 2.5)
        if not tube and width_mm > 15 and rng.random() < 0.16:  # Along a wall or a fissure, or nodes in a chain.
            aspect = rng.uniform(2, min(width_mm / 5, 4.5))
        radii = 1 / np.hypot(np.cos(ANGLES), aspect * np.sin(ANGLES))
        if shapes and not tube and rng.random() < 0.75:
            radii = radii * np.roll(shapes[int(rng.integers(len(shapes)))], rng.integers(RAYS)) ** rng.uniform(0.2, 1)
        turn = 2 * rng.integers(RAYS // 2)  # Outlines keep every other ray, and must keep the tips.
        radii = np.roll(radii, turn) * width_mm / (radii + np.roll(radii, RAYS // 2)).max()
        lean = sum(rng.normal(0, 0.12 / n) * np.cos(n * ANGLES + rng.uniform(0, 7)) for n in (1, 2, 3))
        depth = 30 * width_mm if tube else max(radii.mean() * log_uniform(rng, 0.7, 1.5), 0.45 * scan.spacing_mm[2])
        off_slice = rng.uniform(-1, 1) * min(scan.spacing_mm[2] / 2, depth / 3) * scan.normal_lps
        return cls(scan, centre_lps + off_slice, radii, np.clip(lean, -0.4, 0.4), depth)

    def _height(self, ks: Sequence[int] | np.ndarray) -> np.ndarray:
        """Each slice's place between the poles, from -1 to 1."""
        return (np.asarray(ks) - self.scan.to_voxel(self.centre_lps)[2]) * self.scan.spacing_mm[2] / self.half_depth_mm

    def _radii(self, height: np.ndarray) -> np.ndarray:
        return np.sqrt(np.clip(1 - height**2, 0, 1))[..., None] * self.radii_mm * (1 + height[..., None] * self.lean)

    @property
    def is_tube(self) -> bool:
        """Whether it is a vessel."""
        return bool(self.half_depth_mm > 20 * self.radii_mm.max())

    @property
    def filled(self) -> list[int]:
        """The slices that show it."""
        return np.flatnonzero(1 - self._height(range(self.scan.shape[2])) ** 2 > _SMALLEST_SECTION**2).tolist()

    def contours_lps(self, k: int) -> Contours:
        """Return its closed outline on slice k."""
        rim = self._radii(self._height([k]))[0, :, None] * np.c_[np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES]
        return [self.centre_lps + rim[[*range(0, RAYS, 2), 0]]]

    def extent(self, ks: Sequence[int]) -> Extent:
        """Return the extent of its part on the slices `ks`."""
        key = ks[int(np.abs(self._height(ks)).argmin())]
        return Extent(self.centre_lps, float(np.ptp(self.contours_lps(key)[0], axis=0).max()), min(ks), max(ks), key)

    def click(self, rng: np.random.Generator) -> np.ndarray:
        """Return a point inside."""
        ks = [k for k in self.filled if abs(self._height([k])[0]) * self.half_depth_mm <= self.radii_mm.max()]
        k = min(rng.choice(ks or self.filled, 2), key=lambda k: abs(self._height([k])[0]))
        point = self.centre_lps + rng.uniform(0, 0.92) * (rng.choice(self.contours_lps(k)[0]) - self.centre_lps)
        return self.scan.to_lps([*self.scan.to_voxel(point)[:2], k])

    def depth_inside(self, view: View, *, thick: bool) -> np.ndarray:
        """Return how far inside the outline each pixel is, in mm, as [slices, 3 levels within a slice, y, x]."""
        offsets = (view.to_lps(pixel_centres(view.size), view.ks[0]) - self.centre_lps).astype(np.float32)
        ray = np.arctan2(offsets[..., 1], offsets[..., 0]) * np.float32(RAYS / 2 / np.pi) + RAYS
        radii = self._radii(self._height(np.array(view.ks)[:, None] + np.r_[-1, 0, 1] * thick / 3)).astype(np.float32)
        radii = np.where(radii > 0, radii, np.float32(-1e3))
        first, share = ray.astype(int) % RAYS, ray % 1
        rim = radii[..., first] * (1 - share) + radii[..., (first + 1) % RAYS] * share
        return rim - np.hypot(offsets[..., 0], offsets[..., 1])


def paint(
    rng: np.random.Generator, hu: np.ndarray, view: View, blob: Blob, *, level: float, contrast: float, plain: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a blob into a view, and return the view and the blob's mask.

    Args:
        level: Its density.
        contrast: Its density less its surroundings', which scales its rim, core and texture.
        plain: Make it uniform and sharp, as vessels and most test phantoms are.
    """
    pixel_mm, width_mm = view.field_mm / view.size, 2 * float(blob.radii_mm.mean())
    depth = blob.depth_inside(view, thick=not plain or rng.random() < 0.6)
    edge_mm = rng.uniform(0.3, 0.9) + (0 if plain else rng.choice([0, 0, rng.uniform(0, 0.06) * width_mm]))
    softness = 1.2 * float(np.hypot(edge_mm, 0.35 * pixel_mm))
    middle, inside = depth[:, 1], np.full(hu.shape, level, np.float32)
    if not plain:
        unit = float(np.clip(contrast, -70, 70))
        ragged = noise(rng, hu.shape, max(width_mm / 5 / pixel_mm, 1))
        inside += unit * rng.uniform(0, 0.3) * ragged
        core_edge = softness + rng.choice([0, rng.uniform(0, 0.12)]) * width_mm
        core = 0.5 + 0.5 * np.tanh((middle - rng.uniform(0.08, 0.38) * width_mm * (1 + 0.25 * ragged)) / core_edge)
        inside = _layered(rng, inside, core, level=level, contrast=contrast, width_mm=width_mm)
        if level < -200:  # Ground glass: patchy, with the vessels showing through, and perhaps a solid part.
            inside = np.maximum(hu, np.minimum(hu + contrast * (1 + rng.uniform(0.1, 0.4) * ragged), -100))
            inside += (rng.random() < 0.55) * core**2 * (20 - inside)
    elif blob.is_tube:
        inside = _aged_wall(rng, inside, middle, softness, width_mm, in_fat=level - contrast < -20)
    fine = hu - blurred(hu, max(1.5 / pixel_mm, 0.8))
    typical = 1.5 * float(np.median(np.abs(fine[len(fine) // 2])))
    if rng.random() < 0.5 and abs(contrast) < 300:
        inside += np.clip(fine, -2 * typical, 2 * typical)
    else:
        inside += 1.2 * min(typical, 25) * noise(rng, hu.shape, max(rng.uniform(0.7, 1.5) / pixel_mm, 1))
    share = 0.5 + 0.5 * np.tanh(depth / softness).mean(1)
    shown = np.isin(view.ks, blob.filled)[:, None, None]
    return hu + share * (inside - hu), np.clip(middle / pixel_mm + 0.5, 0, 1) * shown


def _layered(
    rng: np.random.Generator, inside: np.ndarray, core: np.ndarray, *, level: float, contrast: float, width_mm: float
) -> np.ndarray:
    """Often give a lesion a core or a rim, which may stand out more than its outer border does."""
    style, roomy = rng.random(), width_mm > 12
    if style < 0.42:  # Necrotic or cystic.
        return inside - rng.uniform(8, max(50, level)) * core
    if style < 0.56 and contrast > 400 and roomy:  # A cavity.
        return inside + core * (-950 - inside)
    if style < 0.54 and -300 < contrast < 0:  # An enhancing rim.
        return inside - (contrast - rng.uniform(20, 60)) * (1 - core)
    if 0.56 < style < 0.72 and roomy:  # Enhancing or calcified.
        return inside + log_uniform(rng, 40, 600) * core**2
    return inside


def _aged_wall(
    rng: np.random.Generator, lumen: np.ndarray, depth_mm: np.ndarray, softness: float, width_mm: float, *, in_fat: bool
) -> np.ndarray:
    """Sometimes line a vessel with thrombus and plaque. Its diameter is the outer wall's, so both belong to it."""

    def lining(thickness_mm: np.ndarray) -> np.ndarray:
        return (0.5 + 0.5 * np.tanh((thickness_mm - depth_mm) / softness)) * np.clip(thickness_mm, 0, 1)

    outward = np.arctan2(*np.gradient(depth_mm, axis=(1, 2)))
    if in_fat and rng.random() < 0.6:  # Against muscle, a thrombus would have no border to learn.
        crescent = 1 + rng.uniform(0, 1) * np.cos(outward + rng.uniform(0, 7))
        thickness_mm = np.minimum(rng.uniform(0.05, 0.3) * crescent, 0.42) * width_mm
        lumen = lumen + lining(thickness_mm) * (rng.uniform(25, 60) - lumen)
    if rng.random() < 0.45:
        patches = sum(np.cos(n * outward + rng.uniform(0, 7)) for n in (1, 3, 4)) - rng.uniform(0, 1.8)
        lumen = lumen + lining(np.clip(4 * patches, 0, rng.uniform(1.5, 3.5))) * (rng.uniform(400, 1000) - lumen)
    return lumen.astype(np.float32)
