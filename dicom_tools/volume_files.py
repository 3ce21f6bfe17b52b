"""NIfTI, NRRD and MHA files, which do not say whether they hold HU and may not know their spacing."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dicom_tools.decoding import SliceArray, to_hu
from dicom_tools.errors import InputError
from dicom_tools.hu_check import why_not_hu
from dicom_tools.volume import Volume
from dicom_tools.volume_formats import open_volume_file


def read_volume_file(
    path: Path, *, rescale: Sequence[float] | None = None, spacing_mm: Sequence[float] | None = None
) -> Volume:
    """Read a NIfTI, NRRD or MHA file.

    `rescale` and `spacing_mm` replace the header's. They default to the keys of those names in the JSON file
    `<path>.calibration.json`, if there is one.

    Raises:
        InputError: The file is damaged, plainly not in HU even as rescaled, or has no one real spacing.
    """
    sidecar = path.with_name(path.name + ".calibration.json")
    saved = _read_calibration(sidecar) if sidecar.exists() else {}
    given_rescale = _checked("rescale", saved.get("rescale") if rescale is None else rescale, 2)
    given_spacing = _checked("spacing_mm", saved.get("spacing_mm") if spacing_mm is None else spacing_mm, 3)
    try:
        stored = open_volume_file(path)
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
    elif stored.other_spacing_mm:
        said = (" x ".join(f"{mm:.4g}" for mm in sizes) for sizes in (spacing, stored.other_spacing_mm))
        faults.append(f"states two voxel sizes ({' and '.join(said)} mm)")
        wanted.append('"spacing_mm": [i, j, k]')
    elif unfilled or not stored.has_spacing or not (spacing.min() >= 0.01 and spacing.max() <= 50):
        faults.append(f"has no real spacing ({' x '.join(f'{mm:g}' for mm in spacing)} mm)")
        wanted.append('"spacing_mm": [i, j, k]')
    why = why_not_hu(slices.hu, given_spacing or spacing, given_rescale)
    if given_rescale and why:
        where = "--rescale" if rescale is not None else sidecar.name
        raise InputError(f"{path.name} is not in HU after the supplied rescale ({why}): correct or remove {where}")
    if given_rescale:
        notes.append(f"the values were rescaled as supplied, by {slope:g} and {intercept:+g}")
    elif why:
        faults.append(f"is not in HU ({why})")
        wanted.append('"rescale": [slope, intercept]')
    if faults:
        remedy = f"write {{{', '.join(wanted)}}} in {sidecar.name} beside it, or give --rescale or --spacing"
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
