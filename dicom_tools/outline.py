"""A finding's outline: a small mask with its own place in patient space."""

from __future__ import annotations

import base64
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from dicom_tools.errors import InputError
from dicom_tools.volume import Volume


@dataclass(frozen=True)
class Outline:
    """A binary mask, cut to its box. It need not lie on a scan's grid, so an organ's can be coarse.

    Attributes:
        affine: The 16 numbers, row by row, of the map from its voxel indices to RAS millimetres.
        bits: Its voxels in C order, packed eight to a byte, deflated and in base64.
    """

    affine: tuple[float, ...]
    shape: tuple[int, ...]
    bits: str

    @classmethod
    def of(cls, mask: np.ndarray, affine: ArrayLike) -> Outline:
        """Keep a mask [i, j, k] with its voxel-to-RAS affine.

        Raises:
            InputError: If the mask is empty.
        """
        filled = [np.flatnonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
        if not len(filled[0]):
            raise InputError("the mask is empty")
        part = mask[tuple(slice(at[0], at[-1] + 1) for at in filled)] != 0
        moved = Volume(mask, affine).affine_from([at[0] for at in filled])
        bits = base64.b64encode(zlib.compress(np.packbits(part).tobytes(), 3)).decode()
        return cls(tuple(moved.ravel().tolist()), part.shape, bits)

    @cached_property
    def grid(self) -> Volume:
        """The mask as 0 and 1 on its own grid."""
        packed = np.frombuffer(zlib.decompress(base64.b64decode(self.bits)), np.uint8)
        voxels = np.unpackbits(packed, count=int(np.prod(self.shape))).reshape(self.shape)
        return Volume(voxels, np.reshape(self.affine, (4, 4)))

    def contains(self, point_lps: ArrayLike) -> bool:
        """Tell whether a point lies inside."""
        if not self.grid.contains(point_lps):
            return False
        voxel = np.minimum(np.floor(self.grid.to_voxel(point_lps) + 0.5).astype(int), np.array(self.shape) - 1)
        return bool(self.grid.hu[tuple(voxel)])

    def mask(self, volume: Volume) -> np.ndarray:
        """Return it as a bool array shaped like `volume.hu`."""
        mask = np.zeros(volume.shape, bool, order="F")
        for k in range(*self._bounds(volume)[:, 2]):
            mask[:, :, k] = self.slice(volume, k)
        return mask

    def slice(self, volume: Volume, k: int) -> np.ndarray:
        """Return its part of `volume.slice(k)` as a bool array [i, j]. On its own grid that is exact."""
        image = np.zeros(volume.shape[:2], bool)
        low, high = self._bounds(volume)
        if not low[2] <= k < high[2] or (high <= low).any():
            return image
        to_own = self.grid.lps_to_voxel @ volume.affine_lps
        origin = to_own[:3] @ [*low[:2], k, 1]
        size = (high - low)[:2]
        if np.abs(to_own[2, :2] * size).sum() < 0.01:  # Parallel slices: blend two and warp once.
            import cv2

            below, share = int(np.floor(origin[2])), origin[2] % 1
            plane = np.zeros(self.shape[:2], np.float32)
            for own_k, weight in ((below, 1 - share), (below + 1, share)):
                if 0 <= own_k < self.shape[2]:
                    plane += np.float32(weight) * self.grid.hu[:, :, own_k]
            matrix = np.column_stack([to_own[:2, :2], origin[:2]])
            part = cv2.warpAffine(plane.T, matrix, tuple(size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP).T
        else:
            from scipy import ndimage

            part = ndimage.affine_transform(
                self.grid.hu, to_own[:3, :3], origin, (*size, 1), np.float32, order=1, mode="grid-constant"
            )[:, :, 0]
        image[low[0] : high[0], low[1] : high[1]] = part >= 0.5
        return image

    def _bounds(self, volume: Volume) -> np.ndarray:
        """Return the first voxel of `volume` that it may touch, and one past the last, as [2, 3]."""
        corners = volume.to_voxel(self.grid.to_lps(list(product(*((-0.5, size - 0.5) for size in self.shape)))))
        return np.clip([np.floor(corners.min(0)), np.floor(corners.max(0)) + 2], 0, volume.shape).astype(int)
