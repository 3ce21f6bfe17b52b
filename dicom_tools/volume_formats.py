"""What a NIfTI, NRRD or MHA file states, and its slices one at a time."""

from __future__ import annotations

import gzip
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dicom_tools.errors import InputError
from dicom_tools.volume import MAX_VOXELS, RAS_TO_LPS

_MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001}
_UNIT_WORDS = (("micron|micro|\xc2?\xb5|\xe2\xb5|\xee\xbc", "u"), ("milli", "m"), ("centi", "c"), ("met(er|re)", "m"))
_SAME_SCALE = 0.01
_MAX_DEFLATE_RATIO = 1040
_MAX_TRAILER_BYTES = _MAX_TEXT_HEADER_BYTES = 1 << 20


class StoredVolume(NamedTuple):
    """A file's contents before any check of their sense.

    Attributes:
        affine: From voxels to RAS millimetres.
        other_spacing_mm: A voxel size that the header also states, and that contradicts the affine's.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    planes: Iterable[np.ndarray]  # Each [j, i].
    rescale: tuple[float, float] = (1.0, 0.0)
    has_spacing: bool = True
    notes: tuple[str, ...] = ()
    other_spacing_mm: tuple[float, ...] = ()


def open_volume_file(path: Path) -> StoredVolume:
    """Open a file by its suffix. The libraries' own errors pass through, also while the planes are read."""
    return _open_nifti(path) if path.name.lower().endswith((".nii", ".nii.gz")) else _open_itk(path)


def _checked_shape(path: Path, shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) < 2 or math.prod(shape[3:]) != 1:
        raise InputError(f"{path.name} has the shape {tuple(shape)}: give one 3D volume per file")
    if min(shape) < 1 or math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{path.name} claims the shape {tuple(shape)}; the limit is {MAX_VOXELS:,} voxels")
    return (*shape, 1)[:3]


def _open_nifti(path: Path) -> StoredVolume:
    import nibabel

    zipped = path.suffix.lower() == ".gz"
    opener: Any = gzip.open if zipped else open
    with opener(path, "rb") as stream:
        block = stream.read(540)
    # The header is taken unchecked, because nibabel's checks would replace a spacing of 0 by 1.
    kind = nibabel.Nifti2Header if nibabel.Nifti2Header.may_contain_header(block) else nibabel.Nifti1Header
    if not kind.may_contain_header(block):
        raise InputError(f"{path.name} is not a NIfTI file, or is cut short")
    header: Any = kind(block[: kind.sizeof_hdr], check=False)
    shape, dtype = _checked_shape(path, header.get_data_shape()), header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise InputError(f"{path.name} holds colours or complex numbers, not HU")
    if math.prod(shape) * dtype.itemsize > path.stat().st_size * (_MAX_DEFLATE_RATIO if zipped else 1):
        raise InputError(f"{path.name} is cut short: it is too small for its shape {shape}")

    def planes() -> Iterator[np.ndarray]:
        with opener(path, "rb") as stream:
            stream.seek(max(header.get_data_offset(), header.single_vox_offset))
            for _ in range(shape[2]):
                yield np.frombuffer(stream.read(shape[0] * shape[1] * dtype.itemsize), dtype).reshape(shape[1::-1])
            if zipped and len(stream.read(_MAX_TRAILER_BYTES)) == _MAX_TRAILER_BYTES:  # gzip checks its sum at the end.
                raise InputError(f"{path.name} holds far more data than its shape {shape}")

    notes = []
    pixdim = header["pixdim"][1:4].copy()
    header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *np.where(pixdim == 0, 1, np.abs(pixdim))]
    affine = header.get_best_affine()
    oriented = bool(header["sform_code"] or header["qform_code"])
    has_spacing = bool(header["sform_code"]) or (pixdim.all() and (oriented or (pixdim != 1).any()))
    if not oriented:
        notes.append("the header gives no orientation, so left and right may be swapped")
    other = np.empty(0)
    if header["sform_code"] and _contradicts(header["pixdim"][1:4], affine, shape):
        if np.allclose(np.linalg.norm(affine[:3, :3], axis=0), 1):  # Nobody filled the sform in.
            affine = header.get_qform() if header["qform_code"] else affine * [*header["pixdim"][1:4], 1]
            notes.append("the header's sform has no voxel size, so that of its qform and pixdim was used")
        else:
            other = header["pixdim"][1:4]
    elif header["sform_code"] and header["qform_code"] and not np.allclose(affine, header.get_qform(), atol=0.01):
        notes.append("the header's sform and qform differ; the sform was used")
    unit_mm = _MM_PER_UNIT[{1: "m", 3: "um"}.get(int(header["xyzt_units"]) & 7, "mm")]
    affine[:3] *= unit_mm
    slope, intercept = header.get_slope_inter()
    rescale = slope or 1.0, intercept or 0.0
    return StoredVolume(shape, affine, planes(), rescale, has_spacing, tuple(notes), tuple(other * unit_mm))


def _contradicts(spacing: np.ndarray, affine: np.ndarray, shape: Sequence[int]) -> bool:
    """Tell whether a voxel size differs from an affine's. One that is all ones was never filled in."""
    if (spacing == 1).all() or not np.isfinite(affine).all() or not np.linalg.det(affine):
        return False
    # With a gantry tilt, writers state the step either along the table or between the planes.
    steps = np.linalg.norm(affine[:3, :3], axis=0), 1 / np.linalg.norm(np.linalg.inv(affine[:3, :3]), axis=1)
    return not (np.isclose(steps, spacing, rtol=_SAME_SCALE).any(axis=0) | np.equal(shape, 1)).all()


def _unit_mm(word: str) -> float | None:
    """Return a unit's length, whether it is written as "mm", "millimetres", "microns" or "µm"."""
    for pattern, letter in _UNIT_WORDS:
        word = re.sub(pattern, letter, word)
    return _MM_PER_UNIT.get({"u": "um"}.get(word := word.rstrip("s."), word))


def _open_itk(path: Path) -> StoredVolume:
    import SimpleITK as sitk

    with path.open("rb") as stream:
        head = stream.read(_MAX_TEXT_HEADER_BYTES)
    end = re.search(rb"\n\r?\n|\Z" if head.startswith(b"NRRD") else rb"ElementDataFile.*\n?", head)
    if end is None:
        raise InputError(f"{path.name} is not an NRRD or MHA file, or is cut short")
    lines = head[: end.end()].decode("latin-1").replace("=", ":").splitlines()
    texts = {key.replace(" ", "").lower(): text.strip() for key, _, text in (line.partition(":") for line in lines)}
    fields = {key: text.replace(" ", "").lower() for key, text in texts.items()}
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape = _checked_shape(path, reader.GetSize())
    if reader.GetNumberOfComponents() != 1:
        raise InputError(f"{path.name} holds several values per voxel, not HU")
    # SimpleITK ignores checksums, and finds a file short only after reserving memory for all of it.
    detached = texts.get("datafile") or texts.get("elementdatafile", "LOCAL")
    data, start = (path, end.end()) if detached.upper() == "LOCAL" else (path.parent / detached, 0)
    zipped = fields.get("encoding") in ("gzip", "gz") or fields.get("compresseddata") == "true"
    if data.is_file() and (zipped or fields.get("encoding", "raw") == "raw"):
        needed = math.prod(shape) * sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        if (_inflated_size(data, start, 2 * needed) if zipped else data.stat().st_size - start) < needed:
            raise InputError(f"{path.name} is cut short: it is too small for its shape {shape}")
    axes, n = reader.GetDimension(), min(reader.GetDimension(), 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:n, :n]
    affine[:n, 3] = reader.GetOrigin()[:n]
    # SimpleITK ignores NRRD's units, and does not tell an absent spacing from 1 mm.
    units = {_unit_mm(unit) for unit in (fields.get("spaceunits") or fields.get("units") or "").split('"') if unit}
    if len(units) > 1 or None in units:
        raise InputError(f"{path.name} has units that are mixed or unknown: use mm, cm, m or um")
    stated = np.array([*reader.GetSpacing(), 1][:3])  # An MHA file's TransformMatrix may hold a scale as well.
    other = tuple(stated) if _contradicts(stated, affine, shape) else ()
    affine[:3] *= next(iter(units), None) or 1
    has_spacing = bool({"spacedirections", "spacings", "elementspacing", "elementsize"} & set(fields))

    def planes() -> Iterator[np.ndarray]:
        image = reader.Execute()
        for plane in sitk.GetArrayViewFromImage(image).reshape(shape[::-1]):
            yield plane.copy()  # The view dies with the image.

    return StoredVolume(shape, RAS_TO_LPS @ affine, planes(), has_spacing=has_spacing, other_spacing_mm=other)


def _inflated_size(path: Path, start: int, enough: int) -> int:
    """Return the size of gzip or zlib data once its checksum holds, or 0 if it is cut short."""
    inflater, size = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
    with path.open("rb") as stream:
        stream.seek(start)
        while size <= enough and (chunk := (inflater.unused_data if inflater.eof else b"") + stream.read(1 << 14)):
            if inflater.eof:
                if not chunk.startswith(b"\x1f\x8b"):  # Parallel gzip writes several members.
                    break
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            size += len(inflater.decompress(chunk))
    return size if inflater.eof or size > enough else 0
