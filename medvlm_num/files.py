"""Output files and folders: checked before the work, and never left half written."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dicom_tools import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has ended without an error."""
    partial = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_folder(folder: str | os.PathLike[str]) -> None:
    """Refuse a folder that cannot be made, since a file is in its way."""
    path = Path(folder).absolute()
    if not (nearest := next(place for place in (path, *path.parents) if place.exists())).is_dir():
        raise InputError(f"{nearest.name} is a file, where a folder is needed")


def make_private(folder: Path, names: Iterable[str]) -> None:
    """Make a folder for patient data, and take from all but the owner the right to read the `names` in it.

    The folder itself is closed too, unless it holds other things, which their users may still need.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ours, present = {folder / name for name in names}, set(folder.iterdir())
    for path in [*(present & ours), *([folder] if present <= ours else [])]:
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)


def private_file(path: Path, mode: str = "w", **options: Any) -> Any:
    """Open a new file that only its owner can read."""
    path.unlink(missing_ok=True)
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600), **options)


def in_words(error: BaseException) -> str:
    """Word an error for the terminal. A file's folders are left out, since they may name the patient."""
    if isinstance(error, OSError) and error.strerror and isinstance(error.filename, str | Path):
        return f"{Path(error.filename).name}: {error.strerror.lower()}"
    return str(error)
