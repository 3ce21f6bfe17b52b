"""Pictures of a case: any field of view, aspect ratio, contrast, colour and noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from medvlm_num.tasks.grounding.cases import BRIGHT, CT, MR, PET, PHOTO, Exam
from medvlm_num.tasks.grounding.labels import LESION

MAX_SIZE_PX = 1024
# The levels and widths in HU round which made pictures vary. "viewer" is that of DeepLesion's 8-bit key slices.
WINDOW_HABITS = {
    "soft": (45, 400),
    "narrow": (70, 220),
    "viewer": (128, 256),
    "wide": (0, 1600),
    "bone": (400, 1700),
    "lung": (-550, 1500),
}
_SOFT_TISSUE = ("soft",) * 7 + ("narrow", "viewer", "viewer", "wide", "bone")
_COLOUR_MAPS = (cv2.COLORMAP_HOT, cv2.COLORMAP_INFERNO, cv2.COLORMAP_BONE, cv2.COLORMAP_PINK, cv2.COLORMAP_JET)
_CLEAN_SHARE, _COLOUR_SHARE = 0.55, 0.06


@dataclass(frozen=True)
class Plane:
    """A cut through a case. `axis` is the one that it lies across: 0 is axial, 1 coronal and 2 sagittal."""

    case: Exam
    index: int
    axis: int = 0

    def of(self, array: np.ndarray) -> np.ndarray:
        """Cut the case's voxels or labels."""
        return np.ascontiguousarray(array[(slice(None),) * self.axis + (self.index,)])

    @property
    def spacing_mm(self) -> np.ndarray:
        """Along its x and y."""
        return np.delete(self.case.spacing_mm, self.axis)[::-1]

    @property
    def shape(self) -> np.ndarray:
        """Its width and height in pixels."""
        return np.delete(self.case.labels.shape, self.axis)[::-1]


@dataclass(frozen=True)
class Frame:
    """A picture's place on a plane.

    Attributes:
        centre_mm, field_mm: Its middle from the plane's corner, and its width and height. A negative one mirrors.
        size: Its width and height in pixels.
        angle: Its rotation in radians.
    """

    plane: Plane
    centre_mm: np.ndarray
    field_mm: np.ndarray
    size: tuple[int, int]
    angle: float = 0.0

    @classmethod
    def random(cls, plane: Plane, side: int, rng: Generator, *, turned: float = 0.1) -> Frame:
        """Frame an axial plane whole, round the body, or close. The choice knows nothing of any target.

        Args:
            turned: The share of frames that are turned by a right angle or by any.
        """
        way, extent_mm = rng.random(), plane.shape * plane.spacing_mm
        centre_mm, angle = extent_mm / 2, 0.0
        if way < 0.3:
            field_mm = extent_mm if rng.random() < 0.6 else np.full(2, extent_mm.max())
        else:
            corner_mm, body_mm = plane.case.bodies[plane.index].reshape(2, 2) * plane.spacing_mm
            zoom = rng.uniform(0.9, 1.4) if way < 0.75 else rng.uniform(0.55, 0.95)
            field_mm = max(body_mm.max(), 20.0) * zoom * np.exp(rng.normal(0, 0.08, 2))
            centre_mm = corner_mm + body_mm / 2 + body_mm * rng.uniform(-1, 1, 2) * max(0.14, (1 - zoom) / 2 + 0.08)
            angle = rng.normal(0, 0.12) * (rng.random() < 0.5)
        if rng.random() < turned:
            angle += rng.integers(1, 4) * np.pi / 2 if rng.random() < 0.7 else rng.uniform(-np.pi, np.pi)
            field_mm = np.full(2, field_mm.max()) * (-1 if rng.random() < 0.15 else 1, 1)
        size = side, side
        if rng.random() < 0.12:
            field_mm = field_mm * rng.permutation([1, rng.uniform(0.65, 1)])
            size = tuple(np.maximum(np.abs(field_mm) / np.abs(field_mm).max() * side, side / 4).astype(int).tolist())
        return cls(plane, centre_mm, field_mm, size, angle)

    def moved(self, rng: Generator, shift: float, zoom: float = 0.0, turn: float = 0.0) -> Frame:
        """Shift and zoom by up to the given shares of the field, and turn by up to `turn` radians."""
        return replace(
            self,
            centre_mm=self.centre_mm + self.field_mm * rng.uniform(-shift, shift, 2),
            field_mm=self.field_mm * (1 + rng.uniform(-zoom, zoom)),
            angle=self.angle + rng.uniform(-turn, turn),
        )

    @property
    def to_plane(self) -> np.ndarray:
        """The 2x3 map from the picture's pixels to the plane's."""
        cos, sin, spacing_mm = np.cos(self.angle), np.sin(self.angle), self.plane.spacing_mm
        linear = np.array([[cos, -sin], [sin, cos]]) * (self.field_mm / self.size) / spacing_mm[:, None]
        return np.column_stack([linear, self.centre_mm / spacing_mm - 0.5 - linear @ (np.array(self.size) - 1) / 2])

    def sample(self, array: np.ndarray, beyond: float = 0, how: int = cv2.INTER_LINEAR) -> np.ndarray:
        """Resample an array that lies on the plane."""
        # Its own edge is repeated once, so that a coarse plane does not fade within its last pixel.
        padded = cv2.copyMakeBorder(array, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
        to_padded = self.to_plane + [[0, 0, 1], [0, 0, 1]]
        return cv2.warpAffine(padded, to_padded, self.size, flags=how | cv2.WARP_INVERSE_MAP, borderValue=(beyond,) * 3)

    def mask(self, outline: np.ndarray) -> np.ndarray:
        """Resample an outline of 0 and 1."""
        return (self.sample(outline * np.uint8(255)) > 127).view(np.uint8)

    def labels(self) -> np.ndarray:
        """Resample the case's labels."""
        return self.sample(self.plane.of(self.plane.case.labels), how=cv2.INTER_NEAREST)


@dataclass(frozen=True)
class Style:
    """How values become a picture.

    Attributes:
        noise: A standard deviation in grey levels.
        tones: A table from grey to grey or to RGB, if any.
        uptake: For a PET that is simulated from CT, the brightness of each label's value.
    """

    level: float
    width: float
    noise: float = 0.0
    tones: np.ndarray | None = None
    uptake: np.ndarray | None = None

    @classmethod
    def random(cls, case: Exam, rng: Generator, *, shows: float = 50.0, simulated: float = 0.06) -> Style:
        """Draw a style in which tissue of `shows` HU can be seen.

        Args:
            simulated: The share of CT pictures that are made to look like MR or PET.
        """
        noise = 0.0 if rng.random() < _CLEAN_SHARE else float(np.exp(rng.uniform(0, 2.4)))
        modality, uptake, tones = case.modality, None, None
        if modality == PHOTO:
            return cls(127.5 + rng.uniform(-15, 15), 255 * rng.uniform(0.85, 1.2), noise)
        if modality != CT:
            width = BRIGHT * (rng.uniform(0.7, 1.25) if modality == MR else rng.uniform(0.45, 1.4))
            level = width / 2
        elif rng.random() < simulated:
            level, width, modality = 50, 600, MR if rng.random() < 0.6 and case.background else PET
            if modality == PET:
                uptake = rng.uniform(0, 90, max(case.names, default=0) + 1).astype(np.float32)
                uptake[0], uptake[list(case.values.get(LESION, ()))] = 0, rng.uniform(110, 230)
            else:  # The knots are air, fat, muscle, enhancing tissue and bone.
                greys = 0, rng.uniform(90, 255), *rng.uniform(40, 120, 1), *rng.uniform(70, 200, 1), rng.uniform(10, 90)
                tones = np.interp(np.arange(256), (0, 62, 120, 165, 230), greys).astype(np.uint8)
        else:
            lung = ("lung", "lung", "wide", "soft") if shows < -400 else (*_SOFT_TISSUE, "lung")
            names = lung if case.background else ("viewer",) * 3 + ("soft",)
            level, width = WINDOW_HABITS[names[rng.integers(len(names))]]
            level, width = level + width * rng.uniform(-0.06, 0.06), width * rng.uniform(0.85, 1.2)
        ramp = np.arange(256, dtype=np.uint8)
        if tones is None and rng.random() < 0.2:
            tones = (255 * (ramp / 255) ** np.exp(rng.normal(0, 0.3))).astype(np.uint8)
        if rng.random() < (0.25 if modality == PET else 0.015):
            tones = 255 - (ramp if tones is None else tones)
        elif rng.random() < (0.25 if modality == PET else _COLOUR_SHARE):
            coloured = cv2.applyColorMap(
                ramp if tones is None else tones, _COLOUR_MAPS[rng.integers(len(_COLOUR_MAPS))]
            )
            tones = np.ascontiguousarray(coloured.reshape(256, 1, 3)[..., ::-1])
        return cls(level, width, noise, tones, uptake)

    def drifted(self, rng: Generator) -> Style:
        """Return nearly the same style, as for a second acquisition."""
        return replace(
            self, level=self.level + self.width * rng.uniform(-0.02, 0.02), width=self.width * rng.uniform(0.95, 1.05)
        )

    def picture(self, frame: Frame, rng: Generator) -> np.ndarray:
        """Return uint8, grey or RGB, with fresh noise."""
        plane, gain = frame.plane, 255 / self.width
        values = plane.of(plane.case.voxels).astype(np.float32)
        if self.uptake is None:
            shown = frame.sample(values, plane.case.background)
            picture = cv2.addWeighted(shown, gain, shown, 0, 127.5 - gain * self.level, dtype=cv2.CV_8U)
        else:
            tissue = (values > plane.case.background / 4 + 5) * np.float32(25)
            glow = (tissue + self.uptake[plane.of(plane.case.labels)]) * (1 + 0.8 * _noise_like(values, rng))
            sigma = np.maximum(4 / plane.spacing_mm, 0.5)
            picture = cv2.convertScaleAbs(frame.sample(cv2.GaussianBlur(glow, (0, 0), sigma[0], sigmaY=sigma[1])))
        if self.tones is not None:
            picture = cv2.LUT(cv2.merge([picture] * 3) if self.tones.ndim == 3 else picture, self.tones)
        return noisy(picture, self.noise, rng)


def noisy(picture: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    """Add noise of `sigma` grey levels."""
    if not sigma:
        return picture
    noise = _noise_like(picture, rng)
    return cv2.addWeighted(
        picture, 1, cv2.merge([noise] * 3) if picture.ndim == 3 else noise, sigma, 0, dtype=cv2.CV_8U
    )


def _noise_like(picture: np.ndarray, rng: Generator) -> np.ndarray:
    if max(picture.shape) > MAX_SIZE_PX:
        return rng.standard_normal(picture.shape[:2], np.float32)
    y, x = rng.integers(MAX_SIZE_PX, size=2)
    return _noise()[y : y + picture.shape[0], x : x + picture.shape[1]]


@cache
def _noise() -> np.ndarray:
    """A field to cut noise from, which costs far less than drawing it for each picture."""
    return np.random.default_rng(0).standard_normal((2 * MAX_SIZE_PX,) * 2, np.float32)
