"""Files in folders and zip archives. Archives are read in place, never unpacked."""

from __future__ import annotations

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from dicom_tools.errors import InputError

MAX_ZIP_BYTES = 32 << 30
MAX_ZIP_FILES = 200_000
MAX_ZIP_RATIO = 200  # CT shrinks about threefold.
_ANY_RATIO_BYTES = 256 << 20  # Blank phantoms shrink far more, and do no harm while small.


class File(NamedTuple):
    """A file on disk, or the `member` of the zip archive at `path`."""

    path: str
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    @property
    def name(self) -> str:
        """The name without folders, which often hold a patient's name."""
        return str(self).rpartition("/" if self.member else os.sep)[2]

    @property
    def folder(self) -> str:
        """The folder that holds the file, which may lie inside an archive."""
        return str(self)[: -len(self.name) - 1]

    @property
    def stem(self) -> str:
        """The path without the name's last number, which the slices of one series often share."""
        return self.folder + "/" + re.sub(r"\d+\D*$", "", self.name)

    def open(self) -> IO[bytes]:
        """Open for reading."""
        if self.member:
            return _archive(self.path).open(self.member)
        return open(self.path, "rb")  # noqa: PTH123 (a Path per slice is a measurable cost)

    def size(self) -> int:
        """Return the length in bytes."""
        if self.member:
            return _archive(self.path).getinfo(self.member).file_size
        return os.stat(self.path).st_size  # noqa: PTH116


AnyFile = File | str | os.PathLike[str]


def as_file(file: AnyFile) -> File:
    """Return a path as a File."""
    return file if isinstance(file, File) else File(os.fspath(file))


class Folder(NamedTuple):
    """The files directly in one folder, or the `problem` that kept it from being listed."""

    path: str
    files: list[File]
    problem: str = ""


def walk(path: str | os.PathLike[str]) -> Iterator[Folder]:
    """Yield the folders at or under `path`, in name order. A DICOMDIR stands for the folder it lies in.

    Links are followed, and each folder is visited once.
    """
    root = Path(path).absolute()
    if not root.exists():
        raise InputError(f"{path} does not exist")
    if root.is_file() and root.name.upper() == "DICOMDIR":
        root = root.parent
    if root.is_file():
        with root.open("rb") as stream:
            zipped = stream.read(4) == b"PK\x03\x04" or root.suffix.lower() == ".zip"
        yield from _zip_folders(str(root)) if zipped else [Folder(str(root.parent), [File(str(root))])]
        return
    pending, seen = [str(root)], set()
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted((e for e in listing if not _is_litter(e.name)), key=lambda e: e.name)
            pending += [e.path for e in reversed(entries) if e.is_dir()]
            # A broken link is kept, since it may be a lost slice. Pipes and devices would block.
            paths = [e.path for e in entries if e.is_file() or (e.is_symlink() and not Path(e.path).exists())]
        except OSError as error:
            yield Folder(folder, [], f"the folder {Path(folder).name} cannot be listed: {error.strerror}")
            continue
        yield Folder(folder, [File(p) for p in paths if not p.lower().endswith(".zip")])
        for archive in (p for p in paths if p.lower().endswith(".zip")):
            yield from _zip_folders(archive)


def expansion_limit(size: int) -> int:
    """Return how far `size` compressed bytes may expand."""
    return min(MAX_ZIP_BYTES, max(_ANY_RATIO_BYTES, MAX_ZIP_RATIO * size))


def _is_litter(name: str) -> bool:
    return name.startswith("._") or name == "__MACOSX"


def _zip_folders(path: str) -> list[Folder]:
    try:
        members = _archive(path).infolist()
    except InputError as error:
        return [Folder(path, [], str(error))]
    except Exception:  # zipfile raises many kinds on a damaged directory.
        return [Folder(path, [], f"{Path(path).name} is not a readable zip archive: it is damaged or cut short")]
    folders, nested = defaultdict(list), []
    for name in sorted({member.filename for member in members if not member.is_dir()}):
        file = File(path, name)
        if name.lower().endswith(".zip"):
            nested.append(Folder(str(file), [], f"{file.name} is a zip inside a zip: unpack the outer one"))
        elif not any(map(_is_litter, name.split("/"))):
            folders[file.folder].append(file)
    return [Folder(folder, files) for folder, files in folders.items()] + nested


def _archive(path: str) -> zipfile.ZipFile:
    status = Path(path).stat()
    return _open_archive(path, (status.st_mtime_ns, status.st_size, os.getpid()))


@lru_cache(maxsize=4)
def _open_archive(path: str, version: tuple[int, ...]) -> zipfile.ZipFile:
    """Open and check an archive. `version` keeps a changed file, or a forked process, from sharing a handle."""
    archive, name = zipfile.ZipFile(path), Path(path).name
    members = archive.infolist()
    expanded = sum(member.file_size for member in members)
    if len(members) > MAX_ZIP_FILES:
        raise InputError(f"{name} holds more than {MAX_ZIP_FILES:,} files: unpack it first")
    if expanded > expansion_limit(Path(path).stat().st_size):
        limit = f"{MAX_ZIP_BYTES >> 30} GiB or {MAX_ZIP_RATIO} times its size"
        raise InputError(f"{name} expands to {expanded >> 20:,} MiB, past the limit of {limit}")
    for member in members:
        inner = member.filename.replace("\\", "/")
        if re.match(r"/|[A-Za-z]:/", inner) or ".." in PurePosixPath(inner).parts:
            raise InputError(f"{name} holds a file whose path leads out of its folder")
        if member.flag_bits & 1:
            raise InputError(f"{name} is encrypted: unpack it first")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Others inflate without bound.
            raise InputError(f"{name} uses a compression other than deflate: unpack it first")
    return archive
