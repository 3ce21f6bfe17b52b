"""Turn a cut through a scan into a picture, and carry its outline along."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.second_builder.material import Scan, Thing

SIDE = 336
THIN = 56
SMALLEST_SIDE_PX = 10
SOFT_WINDOWS = ((-160, 240), (-125, 275), (-200, 300), (-100, 200))
LUNG_WINDOWS = ((-1350, 150), (-1000, 400), (-1000, 1000))
T = TypeVar("T")


class Unfair(Exception):
    """A careful person could not answer this draw from what is shown, so another is drawn."""


def one_of(rng: Generator, options: Sequence[T]) -> T:
    """Draw one option."""
    if not len(options):
        raise Unfair
    return options[rng.integers(len(options))]


def bounds(mask: np.ndarray) -> list[int]:
    """Return a mask's box as x1, y1, x2, y2."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return [x, y, x + width, y + height]


@dataclass(frozen=True)
class Shot:
    """A finished uint8 picture, and the outline in it."""

    picture: np.ndarray
    mask: np.ndarray

    @property
    def box(self) -> list[int]:
        """The outline's box, provided that the outline is one piece of a visible size."""
        x1, y1, x2, y2 = box = bounds(self.mask)
        if min(x2 - x1, y2 - y1) < SMALLEST_SIDE_PX or cv2.connectedComponents(self.mask.astype(np.uint8))[0] != 2:
            raise Unfair
        return box

    def boxed(self, rng: Generator) -> np.ndarray:
        """Return the picture with the box drawn in red."""
        picture = self.picture.copy() if self.picture.ndim == 3 else np.dstack([self.picture] * 3)
        box = self.box
        return cv2.rectangle(picture, box[:2], box[2:], (255, 0, 0), int(rng.integers(1, 4)))

    def turned(self, quarters: int) -> Shot:
        """Turn it by right angles. It is never mirrored, which would leave left and right in doubt."""
        return Shot(*(np.ascontiguousarray(np.rot90(array, quarters)) for array in (self.picture, self.mask)))


def window_for(rng: Generator, scan: Scan, name: str = "") -> tuple[float, float]:
    """Choose grey levels in which the named thing can be seen."""
    if scan.modality != "CT":
        return 0, 255
    return one_of(rng, LUNG_WINDOWS if "lung" in name or name == "trachea" else SOFT_WINDOWS)


def framing(rng: Generator, scan: Scan) -> np.ndarray:
    """Choose the part of a slice to show, as x, y, width and height in shares of the slice.

    Scans that were cropped round a tumour are set off centre in a wider field, so that the middle gives nothing away.
    """
    extent_mm = np.array(scan.voxels.shape[2:0:-1]) * scan.spacing_mm[:0:-1]
    cropped = scan.modality != "picture" and extent_mm.max() < 260
    style = "wide" if cropped and rng.random() < 0.75 else one_of(rng, ("stretch", "pad", "close"))
    if style == "stretch":
        return np.array([0.0, 0.0, 1.0, 1.0])
    zoom = {"wide": rng.uniform(1.1, 1.7), "pad": rng.uniform(1, 1.15), "close": rng.uniform(0.7, 0.9)}[style]
    size = zoom * extent_mm.max() / extent_mm
    return np.concatenate([(1 - size) * rng.uniform(0.1, 0.9, 2), size])


def expose(
    plane: np.ndarray,
    mask: np.ndarray,
    window: tuple[float, float],
    part: Sequence[float] | np.ndarray = (0, 0, 1, 1),
    *,
    height: int = SIDE,
    degrees: float = 0,
) -> Shot:
    """Show part of a plane. An outline that the frame cuts is refused."""
    grey = (np.clip((plane.astype(np.float32) - window[0]) / (window[1] - window[0]), 0, 1) * 255).astype(np.uint8)
    origin, extent = np.reshape(part, (2, 2)) * plane.shape[1::-1]
    scale = np.array([SIDE, height]) / extent
    placing = np.vstack([np.column_stack([np.diag(scale), (0.5 - origin) * scale - 0.5]), [0, 0, 1]])
    matrix = cv2.getRotationMatrix2D((SIDE / 2, height / 2), degrees, 1) @ placing
    soft = cv2.warpAffine(mask.astype(np.float32), matrix, (SIDE, height))
    if soft.sum() < 0.95 * np.count_nonzero(mask) * scale.prod():
        raise Unfair
    return Shot(cv2.warpAffine(grey, matrix, (SIDE, height)), soft >= 0.5)


def shoot(rng: Generator, thing: Thing, z: int | None = None) -> Shot:
    """Show a thing on one slice, by default any that passes well inside it."""
    z = one_of(rng, thing.clear_slices) if z is None else z
    scan = thing.scan
    return expose(scan.voxels[z], thing.mask[z], window_for(rng, scan, thing.name), framing(rng, scan))


def scenery(rng: Generator, scan: Scan, z: int = 0, name: str = "") -> np.ndarray:
    """Show a slice with nothing outlined."""
    nothing = np.zeros(scan.voxels.shape[1:3], bool)
    return expose(scan.voxels[z], nothing, window_for(rng, scan, name), framing(rng, scan)).picture
