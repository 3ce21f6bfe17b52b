"""A drawn structure on a volume's grid."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from dicom_tools.errors import InputError
from dicom_tools.grid import MAX_STEP_MM
from dicom_tools.volume import Volume

Voxels = tuple[np.ndarray, tuple[int, ...], bool]


class WrongVolume(InputError):
    """A sound annotation that was made on another scan."""


class OutsideVolume(WrongVolume):
    """A region that shares the volume's coordinates, and none of its voxels."""


class EmptyRegion(InputError):
    """A region that has a name and nothing else."""


@dataclass(frozen=True, eq=False)
class Drawing:
    """A segment of a SEG, or a region of an RTSTRUCT, before it is laid on a volume. See `Region` for its names.

    Attributes:
        voxels: Gives a Region's crop, corner and `clipped` on a volume; None if they all lie outside it.
        images: The SOP instance UIDs of the images that it cites.
        is_automatic: Whether its file says that a program made it unaided.
        contours: Gives its closed contours, each [points, 3] in LPS.
    """

    voxels: Callable[[Volume], Voxels | None] = field(repr=False)
    images: frozenset[str] = field(repr=False)
    number: int
    label: str = ""
    kind: str = ""
    category: str = ""
    tracking_id: str = ""
    tracking_uid: str = ""
    is_automatic: bool = False
    contours: Callable[[], Sequence[np.ndarray]] = field(default=tuple, repr=False)

    def on(self, volume: Volume) -> Region:
        """Lay it on a volume.

        Raises:
            EmptyRegion: Nothing was drawn.
            WrongVolume: It was made on another scan, or lies outside this one.
            InputError: It is damaged.
        """
        if not (voxels := self.voxels(volume)):
            raise OutsideVolume("it holds no voxel of this scan")
        names = self.label, self.kind, self.category, self.tracking_id, self.tracking_uid
        return Region(volume, *voxels, self.number, *names, self.contours())


def regions_on(drawings: Iterable[Drawing], volume: Volume) -> list[Region]:
    """Return those that reach into a volume. Raises WrongVolume if none does and one was made on another scan."""
    regions, errors = [], []
    for drawing in drawings:
        try:
            regions.append(drawing.on(volume))
        except (EmptyRegion, OutsideVolume):
            pass
        except WrongVolume as error:  # One file may cover several scans.
            errors.append(error)
    if errors and not regions:
        raise errors[0]
    return regions


@dataclass(frozen=True, eq=False)
class Region:
    """A segment of a SEG, or a region of an RTSTRUCT. Only the box around it is held.

    Attributes:
        number: Its SegmentNumber or ROINumber.
        kind: What it is said to be: a SEG's property type ("Nodule"), or an RTSTRUCT's interpreted type ("GTV").
        category: A SEG's property category, such as "Morphologically Altered Structure".
        crop: The mask inside that box, [i, j, k].
        corner: The volume's voxel at `crop[0, 0, 0]`.
        clipped: Whether part of it lies outside the volume.
        contours_lps: The closed contours from which it was filled, if it was drawn as such.
    """

    volume: Volume = field(repr=False)
    crop: np.ndarray = field(repr=False)
    corner: tuple[int, ...]
    clipped: bool
    number: int
    label: str = ""
    kind: str = ""
    category: str = ""
    tracking_id: str = ""
    tracking_uid: str = ""
    contours_lps: Sequence[np.ndarray] = field(default=(), repr=False)

    @property
    def mask(self) -> np.ndarray:
        """The boolean mask [i, j, k] on the whole volume."""
        mask = np.zeros(self.volume.shape, bool, order="F")
        mask[_box(self.corner, self.crop.shape)] = self.crop
        return mask

    @property
    def affine(self) -> np.ndarray:
        """4x4 map from the indices of `crop` to RAS millimetres."""
        return self.volume.affine_from(self.corner)

    @property
    def point_lps(self) -> np.ndarray:
        """A point well inside it, whatever its shape: the deepest one on its largest slice."""
        from scipy.ndimage import distance_transform_edt

        areas = self.crop.sum(axis=(0, 1))
        largest = np.flatnonzero(areas == areas.max())
        k = largest[len(largest) // 2]
        depth = distance_transform_edt(np.pad(self.crop[:, :, k], 1), sampling=self.volume.spacing_mm[:2])
        deepest = np.argwhere(depth == depth.max()) - 1
        return self.volume.to_lps(np.add(self.corner, [*deepest[len(deepest) // 2], k]))


class FlatMask(NamedTuple):
    """A flat mask [row, column]. `axes_lps` [2, 3] holds the steps to the next column and the next row."""

    mask: np.ndarray
    origin_lps: np.ndarray
    axes_lps: np.ndarray

    def cropped(self) -> FlatMask:
        """Return the part that holds the mask, which must not be empty."""
        rows, columns = np.flatnonzero(self.mask.any(axis=1)), np.flatnonzero(self.mask.any(axis=0))
        mask = self.mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
        return FlatMask(mask, self.origin_lps + np.array([columns[0], rows[0]]) @ self.axes_lps, self.axes_lps)


def slab_mm(planes: list[FlatMask], volume: Volume, *, own_images: bool, stated_mm: float | None = None) -> float:
    """Return the thickness that each of an annotation's planes stands for.

    Planes drawn on the volume's own images belong to those images alone. Others reach halfway to their neighbours.
    """
    step = float(volume.spacing_mm[2])
    if not planes:
        return step
    normal = np.cross(*planes[0].axes_lps)
    normal /= np.linalg.norm(normal)
    origins = np.array([plane.origin_lps for plane in planes])
    if own_images and abs(normal @ volume.normal_lps) > 0.9999:
        ks = volume.to_voxel(origins)[:, 2]
        inside = ks[(ks > -0.5) & (ks < volume.shape[2] - 0.5)]
        if all(np.abs(volume.source_ks - k).min() < 0.25 for k in inside):
            return step / 2
    gaps = np.diff(np.unique(origins @ normal))
    gaps = gaps[(gaps > 0.02) & (gaps <= MAX_STEP_MM)]
    # The margin closes the hairline cracks that rounded positions leave between slabs.
    return min([*gaps, *([stated_mm] if stated_mm else [])], default=step) * 1.02


def place(planes: Iterable[FlatMask], volume: Volume, slab: float) -> Voxels | None:
    """Mark the voxels whose centres lie in the planes' slabs, as a Region's crop, corner and `clipped`."""
    pieces, clipped, size = [], False, np.array(volume.shape)
    for plane in planes:
        normal = np.cross(*plane.axes_lps)
        to_lps = np.vstack([plane.axes_lps, normal / np.linalg.norm(normal) * slab])
        rows, columns = plane.mask.shape
        centres = volume.to_voxel(
            plane.origin_lps + np.array([*product((0, columns - 1), (0, rows - 1), [0])]) @ to_lps
        )
        clipped = clipped or bool((centres < -0.5).any() or (centres > size - 0.5).any())
        reach = np.abs(to_lps @ volume.lps_to_voxel[:3, :3].T).sum(axis=0) / 2
        low, high = centres.min(axis=0) - reach, centres.max(axis=0) + reach
        i, j = (np.arange(max(0, int(low[a])), min(size[a], int(high[a]) + 1)) for a in (0, 1))
        # Rows: what a step along i, j and k does to (column, row, depth) in the plane.
        steps = volume.affine_lps[:3, :3].T @ np.linalg.inv(to_lps)
        start = (volume.affine_lps[:3, 3] - plane.origin_lps) @ np.linalg.inv(to_lps) + 0.5
        for k in np.flatnonzero((volume.source_ks >= low[2]) & (volume.source_ks <= high[2])):
            at = start + volume.source_ks[k] * steps[2]
            column, row, depth = (np.floor(at[a] + i[:, None] * steps[0, a] + j * steps[1, a]) for a in range(3))
            hit = (depth == 0) & (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
            hit[hit] = plane.mask[row[hit].astype(int), column[hit].astype(int)]
            if hit.any():
                pieces.append((np.array([i[0], j[0], k]), hit[:, :, None]))
    if not pieces:
        return None
    corner = np.min([start for start, _ in pieces], axis=0)
    crop = np.zeros(np.max([start + hit.shape for start, hit in pieces], axis=0) - corner, bool, order="F")
    for start, hit in pieces:
        crop[_box(start - corner, hit.shape)] |= hit
    return crop, tuple(corner.tolist()), clipped


def _box(corner: Iterable[int], shape: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(corner, shape, strict=True))
