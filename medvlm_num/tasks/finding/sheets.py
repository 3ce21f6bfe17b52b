"""What the finder is shown of a slice. Training and placing both make their sweeps here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from dicom_tools import Volume
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.model.backbones.finder import STRIDE, Sweep
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs.looks import FINE_MM, Upright
from medvlm_num.tasks.organs.marking import encode
from medvlm_num.tasks.organs.slab import Slab
from medvlm_num.views import UNITS, View, shows_lung

ORGANS = {
    **{"lung": s.LUNGS, "liver": (s.LIVER,), "kidney": s.KIDNEYS, "spleen": (s.SPLEEN,), "pancreas": (s.PANCREAS,)},
    **{"aorta": s.AORTIC_PARTS, "cava": (s.CAVA,), "heart": (s.HEART, s.PULMONARY), "trachea": (s.TRACHEA,)},
    **{"bladders": (s.GALLBLADDER, s.BLADDER), "stomach": (s.STOMACH,), "bowel": (s.BOWEL,)},
    **{"bone": (s.BONE,), "muscle": (s.MUSCLE,)},
}
ROWS = {name: row for row, name in enumerate(ORGANS)}
WHOLE_MM = 240.0  # A narrower scan may have been cut out round its lesion.
NODE_LENGTH = 1.25  # A node is about this many times as long as the short axis that reports quote.
# Most real lesions to learn from were clipped to this. So only in the lungs is anything beyond it shown.
SOFT_HU, LUNG_HU = (0, 255), -850.0
PIXEL_MM, COARSE = 2 * FINE_MM, 4  # Of the organs' map, and how many of those pixels one of the context's spans.
_CROP_MM = 120.0  # Under half a chest, which is too little for the anatomy encoder to tell a lung by.
_PIXEL_AT_MM, _PIXEL_POWER, _PIXELS_MM = (2.0, 20.0), 0.65, (0.75, 8.0)  # A 20 mm lesion is sought at 2 mm pixels.
_ACROSS, _FRONT_TO_BACK = np.linspace(0, 2, 5), np.linspace(-2.4, 1.4, 7)  # In spreads of the bone and muscle.
_WIDE_WINDOW = ((-1000, -500, -150, 0, 255), (-2.0, -1.1, -0.5, 0, 0.6))
_WIDE_TABLE = np.interp(np.arange(-1000, 256), *_WIDE_WINDOW).astype(np.float32)


def pixel_mm_for(size_mm: float) -> float:
    """Return the pixel size at which a lesion of this size is sought."""
    return float(np.clip(_PIXEL_AT_MM[0] * (size_mm / _PIXEL_AT_MM[1]) ** _PIXEL_POWER, *_PIXELS_MM))


@dataclass(frozen=True)
class Shown:
    """What a view shows of a sheet.

    Attributes:
        soft: [y, x] within `SOFT_HU`.
        deep: HU [slices, y, x] of the slice, and then of any neighbours. None if there is no lung in view.
        context: As in `Sweep`.
    """

    soft: np.ndarray
    deep: np.ndarray | None
    context: np.ndarray

    def sweep(self, pixel_mm: float, sizes_mm: Sequence[float], cues: np.ndarray) -> Sweep:
        """Make the finder's input. `sizes_mm` has the long axis, and then the short one if it is known."""
        soft, image = self.soft, np.zeros((4, *self.soft.shape), np.float32)
        hu = soft
        if self.deep is not None:
            lung = cv2.dilate(np.ascontiguousarray(self.context[..., ROWS["lung"]]), np.ones((3, 3), np.uint8))
            lung = (cv2.resize(lung, soft.shape[::-1]) / np.float32(128)).clip(max=1)
            hu = soft + lung * self.deep[0].clip(-1000, 0)
            # A vessel goes on into the next slices, and a nodule does not.
            image[3] = lung * (((self.deep[1:].max(0) - LUNG_HU) / 500).clip(0, 2) if len(self.deep) > 1 else -0.5)
        image[0] = _WIDE_TABLE[(hu + 1000.5).astype(np.int16)]
        image[1], image[2] = soft / 80 - 1, 1.6 * np.tanh((soft - 70) / 50)
        roundness = sizes_mm[-1] / sizes_mm[0]
        sizes = np.log(pixel_mm), 3 * np.log(sizes_mm[0] / pixel_mm / 10), len(sizes_mm) - 1, 4 * (1 - roundness)
        return Sweep(image, self.context, np.array(sizes, np.float32), cues)


class Sheet:
    """One slice of an axial scan, with the organs that the anatomy encoder sees on it.

    Attributes:
        organs: Each of `ORGANS`' chances from 0 to 255, as [y, x, organs] on an upright grid.
        floor_hu: As in `Slab`.
    """

    def __init__(self, encoder: AnatomyEncoder, volume: Volume, k: int) -> None:
        self.volume, self.k = volume, k
        slab = Slab(Upright(volume), range(k, k + 1), alone=True)
        small, looks = slab.whole_looks()
        chances = dict(zip(encoder.structures, encode(encoder, small[looks])[0][:, 0], strict=True))
        self.organs = np.stack([np.max([chances[name] for name in names], 0) for names in ORGANS.values()], -1)
        if volume.field_mm < _CROP_MM and shows_lung(volume.slice(k)):
            self.organs[:] = 255 * (np.arange(len(ORGANS)) == ROWS["lung"])
        self._around, self.floor_hu = _around(self.organs), slab.floor_hu
        self._to_lps = slab.affine_lps @ np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]])
        self._from_lps = np.linalg.inv(self._to_lps)[:2]
        soft = np.nan_to_num(volume.slice(k)).clip(*SOFT_HU).astype(np.uint8)
        self._soft = Volume(soft[..., None], volume.affine_from((0, 0, k)))

    @cached_property
    def tissue_lps(self) -> np.ndarray:
        """Points [count, 3] all over its organs, or all over the slice if it has none."""
        inside = self.organs[::COARSE, ::COARSE].max(-1) > 100
        return self.to_lps(COARSE * np.argwhere(inside | ~inside.any()))

    def to_lps(self, yx: np.ndarray) -> np.ndarray:
        """Map pixels [..., 2] of `organs` to LPS."""
        return yx[..., ::-1] @ self._to_lps[:3, :2].T + self._to_lps[:3, 3]

    def organs_at(self, point_lps: np.ndarray) -> np.ndarray:
        """Return the chance of each of `ORGANS` at a point, from 0 to 1."""
        last = np.array(self.organs.shape[1::-1]) - 1
        x, y = np.rint(self._from_lps @ np.append(point_lps, 1)).astype(int).clip(0, last)
        return self.organs[y, x] / 255

    def view(self, centre_lps: np.ndarray, pixel_mm: float, size: int, beyond_mm: float | None) -> View:
        """Return an upright view of the slice, and then of those `beyond_mm` above and below it, if it has them."""
        view = View.around(self.volume, centre_lps, field_mm=pixel_mm * size, size=size)
        step = max(round((beyond_mm or 0) / self.volume.spacing_mm[2]), 1)
        others = [k for k in (self.k - step, self.k + step) if beyond_mm and 0 <= k < self.volume.shape[2]]
        return replace(view, ks=(self.k, *others))

    def show(self, view: View) -> Shown:
        """Sample one of its views, which may have been turned or stretched."""
        along = (np.arange(view.size // STRIDE, dtype=np.float32) + 0.5) * STRIDE * UNITS / view.size
        origin, *ends = view.to_lps([(0, 0), (1, 0), (0, 1)], self.k) @ self._from_lps[:, :3].T + self._from_lps[:, 3]
        per_x, per_y = np.subtract(ends, origin).tolist()
        x, y = (float(origin[n]) + per_x[n] * along + per_y[n] * along[:, None] for n in (0, 1))
        organs = cv2.remap(self.organs, x, y, cv2.INTER_LINEAR)
        x, y = ((each + 0.5) / COARSE - 0.5 for each in (x, y))
        around = cv2.remap(self._around, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        deep = None
        if organs[..., ROWS["lung"]].max() > 64:
            deep = view.sample()
            if self.floor_hu is not None:  # The lung was clipped away.
                deep += (LUNG_HU - deep) * np.clip(1 - (deep - self.floor_hu) / 30, 0, 1)
        return Shown(self.soft(view), deep, np.concatenate([organs, around], -1))

    def soft(self, view: View) -> np.ndarray:
        """Return a view's HU [y, x] within `SOFT_HU`."""
        return replace(view, volume=self._soft, ks=(0,)).sample(fill=0)[0]


def beyond_mm_for(size_mm: float) -> float:
    """Return how far off a slice lies that a lesion of this size does not reach."""
    return 0.6 * size_mm + 1.5


def _around(organs: np.ndarray) -> np.ndarray:
    """Return which organs are near each coarse pixel, which are on the slice, and where in the body it lies."""
    shares = organs.reshape(len(organs) // COARSE, COARSE, -1, COARSE, len(ORGANS)).mean((1, 3), np.float32) / 255
    near = np.sqrt(cv2.GaussianBlur(shares, (0, 0), 1.2))
    amounts = np.broadcast_to(np.tanh(np.sqrt(shares.sum((0, 1))) / 4), shares.shape)
    places = np.moveaxis(np.indices(shares.shape[:2], np.float32), 0, -1)

    def offsets(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weight = (weight + 1e-5)[..., None] / (weight + 1e-5).sum()
        offset = places - (weight * places).sum((0, 1))
        return offset, np.sqrt((weight * offset**2).sum((0, 1))) + 0.5

    offset, spread = offsets(shares[..., ROWS["bone"]] + shares[..., ROWS["muscle"]])
    v, u = np.moveaxis(offset / spread, -1, 0)
    across = np.exp(-(((np.abs(u)[..., None] - _ACROSS) / 0.45) ** 2))
    cells = across[..., None] * np.exp(-(((v[..., None] - _FRONT_TO_BACK) / 0.55) ** 2))[..., None, :]
    beside = []
    for name in ("aorta", "trachea"):  # Nodes are named by their side of these.
        own = cv2.GaussianBlur(shares[..., ROWS[name]], (0, 0), 1.8) ** 0.5
        beside += [0.5 + 0.5 * np.tanh(12 * slope) for slope in np.gradient(own)]
    signed = np.stack([*beside, 0.5 + 0.5 * np.tanh(2 * u), 0.5 + 0.5 * np.tanh(v)], -1)
    return (255 * np.concatenate([near, amounts, cells.reshape(*u.shape, -1), signed], -1)).round().astype(np.uint8)
