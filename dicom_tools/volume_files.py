"""NIfTI, NRRD and MHA files, which do not say whether they hold HU and may not know their spacing."""

from __future__ import annotations

import gzip
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dicom_tools.decoding import SliceArray, to_hu
from dicom_tools.errors import InputError
from dicom_tools.volume import MAX_VOXELS, RAS_TO_LPS, Volume

_MM_PER_UNIT = {"meter": 1000.0, "m": 1000.0, "cm": 10.0, "micron": 0.001, "um": 0.001}
_MAX_DEFLATE_RATIO = 1040


class _Stored(NamedTuple):
    shape: tuple[int, ...]
    affine: np.ndarray
    planes: Iterable[np.ndarray]  # Each [j, i].
    rescale: tuple[float, float] = (1.0, 0.0)
    has_spacing: bool = True
    notes: tuple[str, ...] = ()


def read_volume_file(
    path: Path, *, rescale: Sequence[float] | None = None, spacing_mm: Sequence[float] | None = None
) -> Volume:
    """Read a NIfTI, NRRD or MHA file.

    `rescale` and `spacing_mm` replace the header's. They default to the keys of those names in the JSON file
    `<path>.calibration.json`, if there is one.

    Raises:
        InputError: The file is damaged, plainly not in HU, or has no real spacing.
    """
    sidecar = path.with_name(path.name + ".calibration.json")
    saved = _read_calibration(sidecar) if sidecar.exists() else {}
    given_rescale = _checked("rescale", saved.get("rescale") if rescale is None else rescale, 2)
    given_spacing = _checked("spacing_mm", saved.get("spacing_mm") if spacing_mm is None else spacing_mm, 3)
    try:
        stored = _open_nifti(path) if ".nii" in path.name.lower()[-7:] else _open_itk(path)
        slope, intercept = given_rescale or stored.rescale
        slices = SliceArray(*stored.shape)
        for k, plane in enumerate(stored.planes):
            slices.put(k, hu := to_hu(plane, slope, intercept))
            if hu.dtype.kind == "f" and not np.isfinite(hu).all():
                raise InputError(f"{path.name} holds values that are not finite numbers")
    except (InputError, PermissionError):
        raise
    except Exception:  # nibabel, gzip and SimpleITK raise many kinds on malformed bytes.
        raise InputError(f"{path.name} is cut short or damaged") from None

    affine, notes, faults, wanted = stored.affine.copy(), list(stored.notes), [], []
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise InputError(f"{path.name} has an affine that is not finite and invertible")
    # A whole CT matrix at exactly 1 mm and at the origin is a header that nobody filled in.
    unfilled = (spacing == 1).all() and not affine[:3, 3].any() and min(stored.shape[:2]) >= 512
    if given_spacing:
        affine[:3, :3] *= given_spacing / spacing
        notes.append("the spacing was supplied, not read from the file")
    elif unfilled or not stored.has_spacing or not (spacing.min() >= 0.01 and spacing.max() <= 50):
        faults.append(f"has no real spacing ({' x '.join(f'{mm:g}' for mm in spacing)} mm)")
        wanted.append('"spacing_mm": [i, j, k]')
    if given_rescale:
        notes.append(f"the values were rescaled as supplied, by {slope:g} and {intercept:+g}")
    elif why := _why_not_hu(slices.hu, given_spacing or spacing):
        faults.append(f"is not in HU ({why})")
        wanted.append('"rescale": [slope, intercept]')
    if faults:
        remedy = f"write {{{', '.join(wanted)}}} in {sidecar.name} beside it, or pass the same to read_volume"
        raise InputError(f"{path.name} {' and '.join(faults)}: {remedy}")
    return Volume(slices.hu, affine, notes=notes)


def _read_calibration(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        saved = None
    if not isinstance(saved, dict) or set(saved) - {"rescale", "spacing_mm"}:
        raise InputError(f'{path.name} must be a JSON object with only the keys "rescale" and "spacing_mm"')
    return saved


def _checked(name: str, given: Any, count: int) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        values = () if isinstance(given, str) else tuple(map(float, given))
    except (TypeError, ValueError):
        values = ()
    positive = values[:1] if name == "rescale" else values
    if len(values) != count or not all(map(math.isfinite, values)) or min(positive) <= 0:
        expected = "a positive slope and an intercept" if name == "rescale" else "three positive numbers"
        raise InputError(f"{name} needs {expected}, got {given!r:.60}")
    return values


def _why_not_hu(hu: np.ndarray, spacing_mm: Any) -> str:
    """Return the sign that values are plainly not HU, or "". Crops of one tissue and uniform volumes pass."""
    sample = hu[tuple(slice(None, None, max(1, size // 96)) for size in hu.shape)]
    low, high = float(sample.min()), float(sample.max())
    values = f"its values run from {low:g} to {high:g}"
    if low == high:
        return ""
    if low >= -20 and high <= 20 and (low >= 0 or (sample % 1).any()):
        return f"{values}, like a mask or a normalised image"
    if (low, high) == (0, 255):
        return f"{values}, like a windowed picture"
    no_fat_or_air = np.mean((sample > -1100) & (sample < -50)) < 0.001
    if no_fat_or_air and np.mean(sample > 800) > 0.1:
        return f"{values}, like stored values without their intercept"
    if low >= 0 and min(np.multiply(hu.shape[:2], spacing_mm[:2])) >= 150 and len(np.unique(sample)) > 64:
        return f"{values}, with no air or fat"
    return ""


def _checked_shape(path: Path, shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) < 2 or math.prod(shape[3:]) != 1:
        raise InputError(f"{path.name} has the shape {tuple(shape)}: give one 3D volume per file")
    if min(shape) < 1 or math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{path.name} claims the shape {tuple(shape)}; the limit is {MAX_VOXELS:,} voxels")
    return (*shape, 1)[:3]


def _open_nifti(path: Path) -> _Stored:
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
            stream.read(1)  # Reaching the end makes gzip verify its checksum.

    notes = []
    pixdim = header["pixdim"][1:4].copy()
    header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *np.where(pixdim == 0, 1, np.abs(pixdim))]
    affine = header.get_best_affine()
    oriented = bool(header["sform_code"] or header["qform_code"])
    has_spacing = bool(header["sform_code"]) or (pixdim.all() and (oriented or (pixdim != 1).any()))
    if not oriented:
        notes.append("the header gives no orientation, so left and right may be swapped")
    if header["sform_code"] and header["qform_code"] and not np.allclose(affine, header.get_qform(), atol=0.01):
        notes.append("the header's sform and qform differ; the sform was used")
    affine[:3] *= {1: _MM_PER_UNIT["meter"], 3: _MM_PER_UNIT["micron"]}.get(int(header["xyzt_units"]) & 7, 1)
    slope, intercept = header.get_slope_inter()
    return _Stored(shape, affine, planes(), (slope or 1.0, intercept or 0.0), has_spacing, tuple(notes))


def _open_itk(path: Path) -> _Stored:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape = _checked_shape(path, reader.GetSize())
    if reader.GetNumberOfComponents() != 1:
        raise InputError(f"{path.name} holds several values per voxel, not HU")
    if path.suffix.lower() in (".nrrd", ".mha") and math.prod(shape) > path.stat().st_size * _MAX_DEFLATE_RATIO:
        raise InputError(f"{path.name} is cut short: it is too small for its shape {shape}")
    axes, n = reader.GetDimension(), min(reader.GetDimension(), 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:n, :n]
    affine[:n, 3] = reader.GetOrigin()[:n]
    # SimpleITK ignores NRRD's units, and does not tell an absent spacing from 1 mm.
    with path.open("rb") as stream:
        lines = stream.read(1 << 16).decode("latin-1").lower().replace("\r", "").partition("\n\n")[0].split("\n")
    fields = dict(line.replace("=", ":").replace(" ", "").partition(":")[::2] for line in lines)
    units = {unit for unit in (fields.get("spaceunits") or fields.get("units") or "").split('"') if unit}
    if len(units) > 1 or units - {"mm", "millimeter", "millimeters", *_MM_PER_UNIT}:
        raise InputError(f"{path.name} has units that are mixed or unknown: use mm, cm, m or um")
    affine[:3] *= _MM_PER_UNIT.get("".join(units), 1)
    has_spacing = bool({"spacedirections", "spacings", "elementspacing", "elementsize"} & set(fields))

    def planes() -> Iterator[np.ndarray]:
        image = reader.Execute()
        for plane in sitk.GetArrayViewFromImage(image).reshape(shape[::-1]):
            yield plane.copy()  # The view dies with the image.

    return _Stored(shape, RAS_TO_LPS @ affine, planes(), has_spacing=has_spacing)
