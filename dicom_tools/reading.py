"""Read CT volumes from any supported path."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from dicom_tools.candidate import Candidate
from dicom_tools.discovery import VOLUME_SUFFIXES, find_studies
from dicom_tools.errors import InputError
from dicom_tools.study import Study, describe
from dicom_tools.volume import Volume


def read_volume(
    path: str | os.PathLike[str],
    *,
    series: int | str | None = None,
    rescale: Sequence[float] | None = None,
    spacing_mm: Sequence[float] | None = None,
) -> Volume:
    """Read the one CT volume in a DICOM folder, file, DICOMDIR or zip, or a NIfTI, NRRD or MHA file.

    Args:
        path: Where to look.
        series: Which of several volumes: a series number or UID, or a label from `medvlm studies`.
        rescale: The slope and intercept that turn the values of a NIfTI, NRRD or MHA file into HU.
        spacing_mm: The voxel size along i, j and k, for such a file whose header lacks it.

    Raises:
        InputError: There is no CT volume, it cannot be read exactly, or there are several (which are listed).
    """
    if Path(path).name.lower().endswith(VOLUME_SUFFIXES) and Path(path).is_file():
        from dicom_tools.volume_files import read_volume_file

        return read_volume_file(Path(path), rescale=rescale, spacing_mm=spacing_mm)
    if (rescale is not None or spacing_mm is not None) and Path(path).exists():
        raise InputError("rescale and spacing_mm apply only to a NIfTI, NRRD or MHA file")
    return choose(find_studies(path), series, path)[1].read()


def read_volumes(path: str | os.PathLike[str]) -> list[Volume]:
    """Read every usable CT volume at `path`. Each says in its notes if another could not be used.

    Raises:
        InputError: There is none.
    """
    studies = find_studies(path)
    volumes, problems = [], []
    for study in studies:
        if study.problem and _meant_as_ct(study):
            problems.append(study.problem)
        for candidate in study.candidates:
            try:
                volumes += [] if candidate.problem else [candidate.read()]
            except InputError as error:
                problems.append(str(error))
    if not volumes:
        raise InputError(problems[0]) if problems else nothing_usable(studies, path)
    for volume in volumes:
        volume.notes += [f"another scan here could not be read: {problem}" for problem in problems[:3]]
    return volumes


def full_label(index: int, count: int, candidate: Candidate) -> str:
    """Return the label of a candidate in study `index` of `count`: "3" in a lone study, "2:3" in the second."""
    return f"{index + 1}:{candidate.label}" if count > 1 else candidate.label


def choose(
    studies: Sequence[Study],
    series: int | str | None,
    path: str | os.PathLike[str],
    *,
    check: Callable[[Volume], object] | None = None,
) -> tuple[Study, Candidate]:
    """Return the candidate that `series` names, or without it the only CT volume, with its study.

    Args:
        check: Raises InputError for a volume that cannot be meant, as it lacks the image that was named.
    """
    if series is None:
        found = [(n, c) for n, study in enumerate(studies) for c in study.candidates if c.is_ct]
        if all(candidate.problem for _, candidate in found):
            raise nothing_usable(studies, path)
    else:
        place, _, name = str(series).rpartition(":")
        found = [(n, c) for n, s in enumerate(studies) if place.strip() in ("", str(n + 1)) for c in s.matching(name)]
    if check and len(found) > 1 and len({n for n, _ in found}) == 1:
        found = [(n, c) for n, c in found if c.problem or _passes(c, check)] or found
    if len(found) == 1:
        study, candidate = studies[found[0][0]], found[0][1]
        candidate.notes += [other.problem for other in studies if not other.candidates]
        return study, candidate
    listed = found or [(n, c) for n, study in enumerate(studies) for c in study.candidates if c.is_ct]
    if not listed:
        raise nothing_usable(studies, path)
    listing = describe((full_label(n, len(studies), candidate), candidate) for n, candidate in listed)
    cause = f"there are {len(found)} CT volumes" if found else f"there is no series {series}"
    raise InputError(f"{cause}; choose one with --series or series=: {listing}")


def _passes(candidate: Candidate, check: Callable[[Volume], object]) -> bool:
    try:
        check(candidate.read())
    except InputError:
        return False
    return True


def nothing_usable(studies: Sequence[Study], path: str | os.PathLike[str]) -> InputError:
    """Return the error for studies that hold no usable CT volume."""
    if not studies:
        return InputError(f"found no DICOM, NIfTI, NRRD or MHA scan in {Path(path).absolute().name}")
    # A damaged CT is more likely to be what the user meant than anything beside it.
    return InputError(max(studies, key=_meant_as_ct).problem)


def _meant_as_ct(study: Study) -> bool:
    return not study.candidates or any(candidate.is_ct for candidate in study.candidates)
