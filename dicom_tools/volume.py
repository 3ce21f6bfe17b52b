"""A CT volume in patient space, whose pixels may be decoded on demand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from dicom_tools.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

    from dicom_tools.files import File

MAX_VOXELS = 1 << 32
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class SourceImage:
    """The stored image behind one slice. The UIDs are empty for NIfTI, NRRD and MHA.

    Attributes:
        number: The image number that a viewer shows: InstanceNumber, the frame number in a
            multi-frame file, or the slice's place counted from 1.
        frame: The frame, from 1, in a multi-frame file.
    """

    number: int | None
    sop_instance_uid: str = ""
    sop_class_uid: str = ""
    frame: int | None = None
    series_uid: str = ""
    series_number: int | None = None


@dataclass(frozen=True)
class Series:
    """What the DICOM headers say of a volume as a whole. Dates are ISO 8601, or empty."""

    study_uid: str = ""
    series_uid: str = ""
    frame_of_reference_uid: str = ""
    number: int | None = None
    description: str = ""
    study_date: str = ""
    accession_number: str = field(default="", repr=False)
    patient_id: str = field(default="", repr=False)
    patient_name: str = field(default="", repr=False)
    patient_birth_date: str = field(default="", repr=False)
    patient_sex: str = field(default="", repr=False)
    patient_issuer: str = field(default="", repr=False)


class SliceStore(Protocol):
    """Pixels that are decoded only when asked for."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size along i, j and k."""

    def read(self, ks: Sequence[int]) -> np.ndarray:
        """Return the slices `ks` in HU, as [i, j, len(ks)]."""


class Volume:
    """A CT scan: HU values on a regular grid, with its place in the patient.

    For DICOM, i counts columns and j rows of the source images.

    Args:
        pixels: An array [i, j, k] in HU, or a store that decodes slices on demand.
        affine: 4x4 map from voxel indices to RAS millimetres, as in nibabel and MONAI.
        notes: What the reader did or saw.
        series: The DICOM identity, if there is one.
        sources: The stored image behind each slice. By default slices are numbered from 1.
        files: The DICOM file behind each slice.
        source_ks: The fractional k at which each slice's stored image truly lies. It differs from the slice's own
            k only where slices were resampled; the source is then the nearest image.
        padding_hu: The value of pixels outside the field of view, if the header states one.
    """

    def __init__(
        self,
        pixels: np.ndarray | SliceStore,
        affine: ArrayLike,
        *,
        notes: Iterable[str] = (),
        series: Series | None = None,
        sources: Sequence[SourceImage] = (),
        files: Sequence[File] = (),
        source_ks: ArrayLike | None = None,
        padding_hu: float | None = None,
    ) -> None:
        self.affine = np.array(affine, dtype=float)
        if len(pixels.shape) != 3 or 0 in pixels.shape:
            raise InputError(f"a volume needs three axes [i, j, k], got shape {pixels.shape}")
        if self.affine.shape != (4, 4) or not np.isfinite(self.affine).all() or not np.linalg.det(self.affine):
            raise InputError("a volume needs a finite, invertible 4x4 affine")
        self._pixels = pixels
        self.shape: tuple[int, ...] = tuple(pixels.shape)
        self.notes = list(notes)
        self.series = series
        self.sources = tuple(sources) or tuple(SourceImage(k + 1) for k in range(self.shape[2]))
        self.files = tuple(files)
        self.source_ks = np.asarray(range(self.shape[2]) if source_ks is None else source_ks, dtype=float)
        self.padding_hu = padding_hu
        self._cut_from: Volume | None = None

    @property
    def stored(self) -> Volume:
        """The volume whose slices are the stored images: this one, unless `axial` cut it from another."""
        return self._cut_from or self

    def header(self, k: int) -> Dataset:
        """Return the DICOM header, without pixels, of the file behind slice `k`."""
        from dicom_tools.header import read_dataset

        if not self.files:
            raise InputError("this slice is not a stored DICOM image, so it has no header")
        return read_dataset(self.files[k], pixels=False)

    @property
    def hu(self) -> np.ndarray:
        """The whole array [i, j, k] in HU. Prefer `slices` where a few will do."""
        if not isinstance(self._pixels, np.ndarray):
            self._pixels = self._pixels.read(range(self.shape[2]))
        return self._pixels

    def slices(self, ks: Sequence[int]) -> np.ndarray:
        """Return the slices `ks` as [i, j, len(ks)], decoding no others."""
        if isinstance(self._pixels, np.ndarray):
            return self._pixels[:, :, list(ks)]
        return self._pixels.read(ks)

    def slice(self, k: int) -> np.ndarray:
        """Return one slice as [i, j], without a copy where the array is in memory."""
        if isinstance(self._pixels, np.ndarray):
            return self._pixels[:, :, k]
        return self._pixels.read([k])[:, :, 0]

    @cached_property
    def affine_lps(self) -> np.ndarray:
        """4x4 map from voxel indices to LPS millimetres, as in DICOM."""
        return RAS_TO_LPS @ self.affine

    @cached_property
    def lps_to_voxel(self) -> np.ndarray:
        """The inverse of `affine_lps`."""
        return np.linalg.inv(self.affine_lps)

    @cached_property
    def normal_lps(self) -> np.ndarray:
        """The slices' unit normal, pointing towards greater k."""
        normal = np.cross(self.affine_lps[:3, 0], self.affine_lps[:3, 1])
        return normal / np.linalg.norm(normal) * np.sign(normal @ self.affine_lps[:3, 2])

    @cached_property
    def spacing_mm(self) -> np.ndarray:
        """The pixel size along i and j, and the distance between slice planes."""
        in_plane = np.linalg.norm(self.affine[:3, :2], axis=0)
        return np.array([*in_plane, self.normal_lps @ self.affine_lps[:3, 2]])

    @property
    def field_mm(self) -> float:
        """The longer side of a slice."""
        return float((self.spacing_mm[:2] * self.shape[:2]).max())

    def to_lps(self, voxel: ArrayLike) -> np.ndarray:
        """Map voxel indices [..., 3] to LPS millimetres."""
        return np.asarray(voxel, dtype=float) @ self.affine_lps[:3, :3].T + self.affine_lps[:3, 3]

    def to_voxel(self, point_lps: ArrayLike) -> np.ndarray:
        """Map LPS millimetres [..., 3] to fractional voxel indices."""
        return np.asarray(point_lps, dtype=float) @ self.lps_to_voxel[:3, :3].T + self.lps_to_voxel[:3, 3]

    def affine_from(self, voxel: ArrayLike) -> np.ndarray:
        """Return the affine of a part of this volume whose first voxel is `voxel`."""
        affine = self.affine.copy()
        affine[:, 3] = affine @ np.append(voxel, 1)
        return affine

    def contains(self, point_lps: ArrayLike) -> bool:
        """Tell whether a point lies inside the outer faces of the voxels."""
        voxel = self.to_voxel(point_lps)
        return bool(((voxel >= -0.5) & (voxel <= np.array(self.shape) - 0.5)).all())

    def slice_of_image(self, number: int) -> int:
        """Return the k of the image that a viewer numbers `number`."""
        ks = [k for k, source in enumerate(self.sources) if source.number == number]
        if not ks:
            known = [source.number for source in self.sources if source.number is not None]
            have = f"its images are {min(known)} to {max(known)}" if known else "its images have no numbers"
            raise InputError(f"the scan has no image {number}: {have}")
        if len({self.sources[k] for k in ks}) > 1:
            raise InputError(f"several images are numbered {number}: give the point in patient coordinates")
        return min(ks, key=lambda k: abs(self.source_ks[k] - k))

    def pixel_to_lps(self, number: int, column: float, row: float) -> np.ndarray:
        """Return in LPS a pixel of the stored image `number`, also where slices were resampled or cut anew.

        Columns and rows count from 0, and whole numbers are pixel centres.
        """
        stored = self.stored
        return stored.to_lps((column, row, stored.source_ks[stored.slice_of_image(number)]))

    def lps_to_pixel(self, point_lps: ArrayLike, k: int) -> np.ndarray:
        """Project LPS points [..., 3] onto the stored image behind slice `k`, as (column, row) from 0."""
        points = np.asarray(point_lps, dtype=float)
        heights = (points - self.to_lps((0, 0, self.source_ks[k]))) @ self.normal_lps
        return self.to_voxel(points - heights[..., None] * self.normal_lps)[..., :2]

    def point_lps(
        self, *, voxel: ArrayLike | None = None, lps: ArrayLike | None = None, ras: ArrayLike | None = None
    ) -> np.ndarray:
        """Return in LPS a point given in exactly one frame, after checking that it lies in the scan."""
        given = {name: p for name, p in (("voxel", voxel), ("lps", lps), ("ras", ras)) if p is not None}
        if len(given) != 1:
            raise InputError("give the point in exactly one of voxel, lps and ras")
        ((frame, values),) = given.items()
        point = np.asarray(values, dtype=float)
        if point.shape != (3,) or not np.isfinite(point).all():
            raise InputError(f"a {frame} point needs three finite numbers, got {values}")
        point_lps = {"voxel": self.to_lps(point), "lps": point, "ras": point * RAS_TO_LPS.diagonal()[:3]}[frame]
        if not self.contains(point_lps):
            i, j, k = self.to_voxel(point_lps)
            size = " x ".join(map(str, self.shape))
            raise InputError(f"the point is outside the scan: it is voxel ({i:.0f}, {j:.0f}, {k:.0f}) of {size}")
        return point_lps

    def axial(self) -> Volume:
        """Return this volume with k along the axis nearest to head-foot; itself if that is so already."""
        columns = self.affine[:3, :3]
        axis = int(np.argmax(np.abs(np.linalg.inv(columns)[:, 2]) / np.linalg.norm(np.linalg.inv(columns), axis=1)))
        if axis == 2:
            return self
        order = [*(a for a in range(3) if a != axis), axis]
        first = self.sources[0]
        unnumbered = [SourceImage(None, series_uid=first.series_uid, series_number=first.series_number)]
        cut = Volume(
            self.hu.transpose(order),
            self.affine[:, [*order, 3]],
            notes=[*self.notes, "the stored images are not axial, so axial slices were cut from the volume"],
            series=self.series,
            sources=unnumbered * self.shape[axis],
            padding_hu=self.padding_hu,
        )
        cut._cut_from = self
        return cut
