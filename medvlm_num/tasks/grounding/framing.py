"""Pictures of a scan: a random field of view, window and noise, so that none of them hints at the answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from medvlm_num.tasks.grounding.cases import Case

# Level and width in HU.
WINDOWS = {"soft": (40, 400), "wide": (0, 1400), "lung": (-550, 1500), "bone": (400, 1700), "narrow": (70, 220)}
MAX_SIZE_PX = 1024
_AIR_HU = -1000


@dataclass(frozen=True)
class Frame:
    """A picture's place on an axial slice.

    Attributes:
        centre_mm: Its centre's x and y, from the slice's corner.
        field_mm, size: Its side, in mm and in pixels.
        angle: Its rotation in radians.
    """

    case: Case
    centre_mm: np.ndarray
    field_mm: float
    size: int
    angle: float

    @classmethod
    def random(cls, case: Case, z: int, size: int, rng: np.random.Generator, *, turn: float = 0.15) -> Frame:
        """Frame the body off centre. The choice knows nothing of any target."""
        corner_mm, extent_mm = case.bodies[z].reshape(2, 2) * case.spacing_mm[:0:-1]
        field_mm = max(extent_mm.max(), 20.0) * rng.uniform(0.9, 1.35)
        centre_mm = corner_mm + extent_mm / 2 + field_mm * rng.uniform(-1, 1, 2) * (0.14, 0.22)
        return cls(case, centre_mm, field_mm, size, rng.uniform(-turn, turn))

    def moved(self, rng: np.random.Generator, shift: float, zoom: float = 0.0, turn: float = 0.0) -> Frame:
        """Shift and zoom by up to the given shares of the field, and turn by up to `turn` radians."""
        return replace(
            self,
            centre_mm=self.centre_mm + self.field_mm * rng.uniform(-shift, shift, 2),
            field_mm=self.field_mm * (1 + rng.uniform(-zoom, zoom)),
            angle=self.angle + rng.uniform(-turn, turn),
        )

    @property
    def pixel_mm(self) -> float:
        """The picture's pixel size."""
        return self.field_mm / self.size

    @property
    def to_slice(self) -> np.ndarray:
        """The 2x3 map from the picture's pixels to the slice's."""
        cos, sin, spacing_mm = np.cos(self.angle), np.sin(self.angle), np.array(self.case.spacing_mm[:0:-1])
        linear = np.array([[cos, -sin], [sin, cos]]) * self.pixel_mm / spacing_mm[:, None]
        return np.column_stack([linear, self.centre_mm / spacing_mm - 0.5 - linear.sum(1) * (self.size - 1) / 2])

    def hu(self, plane: np.ndarray) -> np.ndarray:
        """Resample a slice's HU."""
        return resample_hu(plane, self.to_slice, (self.size, self.size))

    def mask(self, outline: np.ndarray) -> np.ndarray:
        """Resample an outline of 0 and 1."""
        return resample_mask(outline, self.to_slice, (self.size, self.size))


def resample_hu(plane: np.ndarray, to_plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample HU to `size` (width, height), with air beyond the plane."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane.astype(np.float32), to_plane, size, flags=flags, borderValue=_AIR_HU)


def resample_mask(outline: np.ndarray, to_plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample an outline of 0 and 1 to `size` (width, height)."""
    soft = cv2.warpAffine(outline * np.uint8(255), to_plane, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return (soft > 127).view(np.uint8)


@dataclass(frozen=True)
class Window:
    """How HU become grey. `noise` is a standard deviation in grey levels."""

    level: float
    width: float
    noise: float

    @classmethod
    def random(cls, rng: np.random.Generator, *names: str) -> Window:
        """Vary one of the named `WINDOWS`."""
        level, width = WINDOWS[names[rng.integers(len(names))]]
        return cls(level + width * rng.uniform(-0.07, 0.07), width * rng.uniform(0.85, 1.2), rng.uniform(1, 4))

    def drifted(self, rng: np.random.Generator) -> Window:
        """Return nearly the same window, as for a second acquisition."""
        return replace(
            self, level=self.level + self.width * rng.uniform(-0.01, 0.01), width=self.width * rng.uniform(0.97, 1.03)
        )

    def grey(self, hu: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return uint8, with fresh noise if `rng` is given."""
        gain, noise = 255 / self.width, hu
        if rng:
            y, x = rng.integers(MAX_SIZE_PX, size=2)
            noise = _noise()[y : y + hu.shape[0], x : x + hu.shape[1]]
        return cv2.addWeighted(hu, gain, noise, self.noise if rng else 0, 127.5 - gain * self.level, dtype=cv2.CV_8U)


@cache
def _noise() -> np.ndarray:
    """A field to cut noise from, which costs far less than drawing it for each picture."""
    return np.random.default_rng(0).standard_normal((2 * MAX_SIZE_PX,) * 2, np.float32)
