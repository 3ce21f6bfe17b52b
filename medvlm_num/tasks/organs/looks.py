"""Slices as the anatomy encoder sees them: upright, with square pixels of a fixed size."""

from __future__ import annotations

from itertools import product

import cv2
import numpy as np

from dicom_tools import InputError, Volume

FINE_MM = 1.5  # A closer look's pixel. A whole look's is twice that.
STEP_MM = 4.0  # Between the slices that are looked at, as nearly as the scan allows.
MAX_NEIGHBOUR_MM = 12.0  # A slice further off tells nothing of this one, which then stands in for it.
WHOLE_SHAPE, CLOSE_SHAPE = (96, 128), (64, 64)
MAX_FIELD_MM = 1200.0
AIR_HU = -1000


class Upright:
    """A grid of `FINE_MM` pixels over the slices of an axial volume. Its x runs to the patient's left, its y back.

    Attributes:
        shape: Its size along y and x.
        to_voxel: 4x4 map from its (x, y, k) to the volume's (i, j, k).
        stride: The step in k between slices that are looked at.
    """

    def __init__(self, volume: Volume) -> None:
        if (field_mm := (volume.spacing_mm * volume.shape)[:2].max()) > MAX_FIELD_MM:
            raise InputError(f"the slices are {field_mm:.0f} mm across, over {MAX_FIELD_MM:.0f}: check the pixel size")
        self.volume = volume
        up = volume.normal_lps * np.sign(volume.normal_lps[2])
        left = np.array([1.0, 0, 0]) - up[0] * up
        left /= np.linalg.norm(left)
        turn = np.linalg.pinv(volume.affine_lps[:3, :2]) @ np.column_stack([left, np.cross(up, left)]) * FINE_MM
        corners = np.array(list(product(*((-0.5, size - 0.5) for size in volume.shape[:2])))) @ np.linalg.inv(turn).T
        size = np.ceil(np.ptp(corners, axis=0) - 1e-3).clip(min=1).astype(int)
        self.shape = int(size[1]), int(size[0])
        self.to_voxel = np.eye(4)
        self.to_voxel[:2, :2], self.to_voxel[:2, 3] = turn, turn @ (corners.mean(0) - (size - 1) / 2)
        self.stride = max(1, round(STEP_MM / volume.spacing_mm[2]))

    def sample(self, image: np.ndarray, *, fill: float = AIR_HU) -> np.ndarray:
        """Return an image [i, j] of the volume's on this grid, as float32 [y, x]."""
        rows = np.nan_to_num(image.T, nan=fill) if image.dtype.kind == "f" else image.T
        rows = np.maximum(rows, np.float32(fill), dtype=np.float32)
        sigmas = 0.45 * np.sqrt(np.maximum((FINE_MM / self.volume.spacing_mm[:2]) ** 2 - 1, 1e-4))
        if sigmas.max() > 0.3:
            rows = cv2.GaussianBlur(rows, 2 * np.ceil(2 * sigmas).astype(int) + 1, sigmas[0], sigmaY=sigmas[1])
        return self._warped(rows, cv2.INTER_LINEAR, fill)

    def sample_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return a label image [i, j] on this grid, as [y, x]."""
        return self._warped(np.ascontiguousarray(labels.T), cv2.INTER_NEAREST, 0)

    def _warped(self, rows: np.ndarray, how: int, fill: float) -> np.ndarray:
        matrix = self.to_voxel[:2, [0, 1, 3]]
        square = np.abs(matrix[:, :2]).min(1).max() < 1e-3  # Then the grid overhangs by under a pixel.
        border = cv2.BORDER_REPLICATE if square else cv2.BORDER_CONSTANT
        flags = how | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(rows, matrix, self.shape[::-1], flags=flags, borderMode=border, borderValue=(fill,))

    def neighbours(self, k: int) -> list[int]:
        """Return the three slices of the look at `k`, from the feet upwards."""
        near = self.volume.spacing_mm[2] <= MAX_NEIGHBOUR_MM
        step = self.stride * near * int(np.sign(self.volume.normal_lps[2]))
        return [other if 0 <= other < self.volume.shape[2] else k for other in (k - step, k, k + step)]


def halved(image: np.ndarray) -> np.ndarray:
    """Average each 2x2 pixels of an image [y, x] or [y, x, channels] whose sides are even."""
    shape = image.shape[0] // 2, image.shape[1] // 2
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA).reshape(shape + image.shape[2:])


def cut_out(image: np.ndarray, corner: np.ndarray, shape: tuple[int, ...], fill: float) -> np.ndarray:
    """Return the part of [..., y, x] that starts at `corner` (y, x), with `fill` where it overhangs."""
    part = np.full((*image.shape[:-2], *shape), fill, image.dtype)
    low, high = np.maximum(corner, 0), np.minimum(np.add(corner, shape), image.shape[-2:])
    if (high > low).all():
        (top, left), (bottom, right) = low - corner, high - corner
        part[..., top:bottom, left:right] = image[..., low[0] : high[0], low[1] : high[1]]
    return part
