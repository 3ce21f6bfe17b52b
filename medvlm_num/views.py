"""Views: a few axial slices resampled to a square, with their map to patient space.

In a view, x runs from 0 to 100 towards the patient's left and y from 0 to 100 towards the back, whatever the
field's width. Slice n, counted from the feet, is at z = 10 n. The model's numbers are in these units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from dicom_tools import Volume

AIR_HU = -1000.0
UNITS = 100.0
SLICE_UNITS = 10.0


def headward(volume: Volume) -> int:
    """Return +1 if k grows towards the head, else -1."""
    return 1 if volume.normal_lps[2] > 0 else -1


def nearest_slice(volume: Volume, k: float) -> int:
    """Round a slice index into the scan. Ties go towards the head, so storage order changes no answer."""
    return int(np.clip(np.floor(k + 0.5 + 1e-3 * headward(volume)), 0, volume.shape[2] - 1))


def middle_slice(volume: Volume) -> int:
    """Return the slice that a question about a structure means if it names none."""
    return nearest_slice(volume, (volume.shape[2] - 1) / 2)


@dataclass(frozen=True)
class View:
    """Where a view lies in an axial volume.

    Attributes:
        centre_lps: A point on the line through the middle of every slice.
        axes_lps: [2, 3]: the vectors that span the view along x and y.
        ks: The slices shown, from the feet to the head.
        step: The difference in k between neighbours, which is negative if k grows towards the feet.
        size: The side in pixels.
    """

    volume: Volume
    centre_lps: np.ndarray
    axes_lps: np.ndarray
    ks: tuple[int, ...]
    step: int
    size: int

    @classmethod
    def around(
        cls, volume: Volume, centre_lps: ArrayLike, *, field_mm: float, size: int, slices: int = 1, stride: int = 1
    ) -> View:
        """Centre a view on a point, with `slices` slices `stride` apart, less those beyond the scan."""
        normal, step = volume.normal_lps * headward(volume), stride * headward(volume)
        left = np.array([1.0, 0, 0]) - normal[0] * normal
        left /= np.linalg.norm(left)
        middle = nearest_slice(volume, volume.to_voxel(centre_lps)[2])
        ks = [middle + step * (n - (slices - 1) // 2) for n in range(slices)]
        shown = tuple(k for k in ks if 0 <= k < volume.shape[2])
        back = normal[[1, 2, 0]] * left[[2, 0, 1]] - normal[[2, 0, 1]] * left[[1, 2, 0]]  # np.cross is far slower.
        axes = field_mm * np.array([left, back])
        return cls(volume, np.asarray(centre_lps, dtype=float), axes, shown, step, size)

    @cached_property
    def field_mm(self) -> float:
        """The view's width."""
        return float(np.linalg.det(self.axes_lps @ self.axes_lps.T) ** 0.25)

    @property
    def step_mm(self) -> float:
        """The distance between the slices shown."""
        return float(abs(self.step) * self.volume.spacing_mm[2])

    def warped(self, matrix: ArrayLike) -> View:
        """Return the view with its axes mixed by a 2x2 matrix: turned, mirrored or stretched."""
        return replace(self, axes_lps=np.asarray(matrix) @ self.axes_lps)

    def z_of(self, k: float) -> float:
        """Map a fractional slice index to z."""
        return ((k - self.ks[0]) / self.step + 1) * SLICE_UNITS

    def k_of(self, z: float) -> float:
        """Map z to a fractional slice index."""
        return self.ks[0] + (z / SLICE_UNITS - 1) * self.step

    @cached_property
    def _from_lps(self) -> np.ndarray:
        return UNITS * self.axes_lps.T @ np.linalg.inv(self.axes_lps @ self.axes_lps.T)

    def xy_of(self, point_lps: ArrayLike) -> np.ndarray:
        """Map points [..., 3] to x and y."""
        return (np.asarray(point_lps) - self.centre_lps) @ self._from_lps + UNITS / 2

    def point_of(self, point_lps: ArrayLike) -> tuple[float, float, float]:
        """Map one point to x, y and z. It is taken to lie on its nearest slice."""
        x, y = self.xy_of(point_lps).tolist()
        return x, y, self.z_of(nearest_slice(self.volume, self.volume.to_voxel(point_lps)[2]))

    def to_lps(self, xy: ArrayLike, k: float) -> np.ndarray:
        """Map points [..., 2] on the plane of slice index `k` to LPS."""
        height_mm = (k - self._centre_voxel[2]) * self.volume.spacing_mm[2]
        return self.centre_lps + height_mm * self.volume.normal_lps + (np.asarray(xy) / UNITS - 0.5) @ self.axes_lps

    @cached_property
    def _centre_voxel(self) -> np.ndarray:
        return self.volume.to_voxel(self.centre_lps)

    def sample(self, source: Volume | None = None, *, fill: float = AIR_HU) -> np.ndarray:
        """Resample the slices to [slices, y, x], with `fill` beyond the scan and in place of anything lower.

        Args:
            source: Another volume on the same grid to sample instead, such as a mask.
            fill: Air by default, which also hides the scanner's padding.
        """
        source = source or self.volume
        to_voxel = self.volume.lps_to_voxel[:2, :3]
        per_pixel = to_voxel @ self.axes_lps.T / self.size
        per_slice = to_voxel @ self.volume.normal_lps * self.volume.spacing_mm[2]  # Not zero under gantry tilt.
        ratio = np.hypot(*per_pixel.T)
        binning = np.maximum(ratio.astype(int), 1)
        sigma = 0.35 * np.sqrt(np.maximum((ratio / binning) ** 2 - 1, 1e-4))
        reach = np.abs(per_pixel).sum(1) * self.size / 2 + 3 * binning
        extent = 2 * np.ceil(reach / binning).astype(int) * binning
        stack = np.empty((len(self.ks), self.size, self.size), np.float32)
        for out, k in zip(stack, self.ks, strict=True):
            centre = self._centre_voxel[:2] + (k - self._centre_voxel[2]) * per_slice
            corner = np.floor(centre + 1e-3).astype(int) + 1 - extent // 2
            window = _window(source.slice(k), corner, extent, fill)
            if binning.max() > 1:
                window = cv2.resize(window, tuple(extent // binning), interpolation=cv2.INTER_AREA)
            if sigma.max() > 0.25:
                window = cv2.GaussianBlur(window, (3, 3), sigmaX=sigma[0], sigmaY=sigma[1])
            origin = centre - corner - per_pixel.sum(1) * (self.size - 1) / 2
            matrix = np.column_stack([per_pixel / binning[:, None], (origin + 0.5) / binning - 0.5])
            cv2.warpAffine(window, matrix, out.shape, out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        return stack


def _window(image: np.ndarray, corner: np.ndarray, extent: np.ndarray, fill: float) -> np.ndarray:
    """Cut [j, i] out of a slice [i, j], with `fill` beyond its edges and as the lowest value."""
    window = np.full(extent[::-1], fill, np.float32)
    (i0, j0), (i1, j1) = np.maximum(corner, 0), np.minimum(corner + extent, image.shape)
    if i0 < i1 and j0 < j1:
        part = window[j0 - corner[1] : j1 - corner[1], i0 - corner[0] : i1 - corner[0]]
        np.fmax(image[i0:i1, j0:j1].T, part, out=part)
    return window


def shows_lung(hu: np.ndarray) -> bool:
    """Tell whether a patch round a lesion shows it in or against lung. Air outside the body is darker than lung."""
    return bool(((hu > -960) & (hu < -500)).mean() > 0.12)


def mean_in_box(image: np.ndarray, box: ArrayLike) -> float:
    """Return the mean of a square image [y, x] over the pixels that a box (x0, y0, x1, y1) in view units touches."""
    x0, y0, x1, y1 = (np.ravel(box).clip(0, UNITS - 1) / UNITS * len(image)).astype(int)
    return float(image[y0 : y1 + 1, x0 : x1 + 1].mean())


def to_channels(hu: np.ndarray, point: tuple[float, float, float] | None = None) -> np.ndarray:
    """Turn a view's HU [slices, y, x] into the model's input [slices, 4, y, x].

    The channels are a wide window, a soft-tissue window, a narrow window round the density at `point` (x, y, z),
    which shows faint lesions in any organ, and a marker of that point.
    """
    count, size, _ = hu.shape
    images = np.zeros((count, 4, size, size), np.float32)
    level = -500.0
    if point:
        x, y, z = point
        along = (np.arange(size, dtype=np.float32) + 0.5) * UNITS / size
        distance = (along - np.float32(x)) ** 2 + (along[:, None] - np.float32(y)) ** 2
        depth = np.abs(np.arange(1, count + 1) - z / SLICE_UNITS)
        weight = 1 / (1 + distance / 6) ** 3
        level = float((weight * hu[depth.argmin()]).sum() / weight.sum())
        images[:, 3] = (1 / (1 + depth))[:, None, None] / (1 + distance / 30)
    images[:, 0] = np.clip((hu + 200) / 800, -1, 1)
    images[:, 1] = np.clip((hu - 50) / 200, -1, 1)
    images[:, 2] = np.tanh((hu - level) / (60 + 0.2 * max(-level, 0)))
    return images
