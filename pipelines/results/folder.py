"""The output folder: its store, and the files that show it. A kill or a full disk at any moment leaves it usable."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dicom_tools import InputError
from medvlm_num.files import check_folder, make_private, private_file
from pipelines.results.record import FORMAT_VERSION, Files, StudyResult
from pipelines.results.store import Store

MANIFEST, STORE = "medvlm.json", "store.sqlite"
ORIGINALS = "format-1"  # Where a migration keeps what release 0.1 wrote.
STUDY_FOLDERS = ("dicom", "pictures", "markups", "masks", "reports")  # Each holds one folder per study.
TABLES = ("measurements.csv", "studies.csv", "index.html")
_OUR_NAMES = (*TABLES, STORE, ORIGINALS, *STUDY_FOLDERS)


def is_result_folder(path: str | Path) -> bool:
    """Tell whether `measure --out` or `batch` wrote this folder."""
    return (Path(path) / MANIFEST).is_file()


def read_results(path: str | Path) -> Iterator[StudyResult]:
    """Yield what now holds for each study in a result folder, in the order of the folder's tables."""
    return ResultFolder.existing(path).results()


class ResultFolder:
    """Reads at any time. A `with` block makes or upgrades the folder, for writing. Several may be open at once.

    Args:
        inputs: Where the scans lie. The folder may not be in there, or its DICOM objects would become inputs.
    """

    def __init__(self, path: str | Path, *, inputs: str | Path | None = None) -> None:
        self.path = Path(path).resolve()
        check_folder(self.path)
        if inputs is not None and self.path.is_relative_to(Path(inputs).resolve()):
            raise InputError("the output folder lies among the scans, which are never written to: choose another")
        self.private = self.path / ".medvlm"
        self.writing = FileLock(self.private / "files.lock", mode=0o600)  # Held, briefly, by whoever writes files.
        self._store: Store | None = None

    @classmethod
    def existing(cls, path: str | Path) -> ResultFolder:
        """Return a folder that holds results, or raise InputError."""
        if not is_result_folder(path):
            raise InputError(f"that folder holds no results: it has no {MANIFEST}")
        return cls(path)

    def __enter__(self) -> ResultFolder:
        if not self._format() and not self.private.is_dir():
            for name in (name for name in _OUR_NAMES if (self.path / name).exists()):
                raise InputError(f"the output folder holds a {name} that medvlm did not write: choose another folder")
        make_private(self.path, [*_OUR_NAMES, MANIFEST, "results", "decisions.csv", self.private.name])
        self.private.mkdir(mode=0o700, exist_ok=True)
        self.__exit__()
        with self.writing:
            if (version := self._format()) < FORMAT_VERSION:
                (self.path / STORE).touch(0o600)
            self._store = self._open()
            if version < FORMAT_VERSION or (self.path / "results").is_dir():
                from pipelines.results.migration import upgrade

                upgrade(self, version)
        return self

    def __exit__(self, *_: object) -> None:
        if self._store:
            self._store.db.close()
        self._store = None

    @property
    def store(self) -> Store:
        """The store. Outside a `with` block, that of a folder which is missing or of format 1 lives in memory."""
        if not self._store:
            if (version := self._format()) == FORMAT_VERSION:
                self._store = self._open()
            else:
                from pipelines.results.migration import copy_in

                self._store = Store()
                if version:
                    copy_in(self.path, self._store)
        return self._store

    def _open(self) -> Store:
        if not (self.path / STORE).is_file():
            raise InputError(f"the result folder has lost its {STORE}: restore it from a backup")
        return Store(self.path / STORE)

    def _format(self) -> int:
        """Return the folder's format, or 0 if it holds no results. A newer one is refused."""
        try:
            version = int(json.loads((self.path / MANIFEST).read_bytes())["format_version"])
        except FileNotFoundError:
            return 0
        except (ValueError, KeyError, TypeError):
            raise InputError(f"the result folder's {MANIFEST} is damaged: restore it from a backup") from None
        if version > FORMAT_VERSION:
            raise InputError(f"the folder has format {version}, and this medvlm-num reads {FORMAT_VERSION}: upgrade it")
        return version

    @contextmanager
    def sole_batch(self) -> Iterator[None]:
        """Keep other batches out, which would only do the same work again."""
        lock = FileLock(self.private / "lock", timeout=0, mode=0o600)
        try:
            lock.acquire()
        except Timeout:
            raise InputError("another run is writing to this output folder: wait for it, or choose another") from None
        try:
            yield
        finally:
            lock.release()

    def results(self) -> Iterator[StudyResult]:
        """Yield the results that the tables show, in their order."""
        return self.store.results()

    def has_files(self, result: StudyResult) -> bool:
        """Tell whether a study's files are all there, and show it as it now is."""
        if not result.entries and not result.made.names:
            return True
        return result.made.look == result.look and all((self.path / name).exists() for name in result.files)

    def save_files(self, key: str, files: Files, contents: Mapping[str, bytes]) -> StudyResult | None:
        """Replace a study's files, and return its result; or None, if it has changed since they were made.

        Args:
            contents: By name. A file of `files` that is not in here stays as it is.
        """
        with self.writing:
            result = self.store.study(key)
            if files.look and files.look != result.look:
                return None
            for name, data in contents.items():
                self.write(name, data)
            kept = {self.path / name for name in files.names}
            folders = [name for name in STUDY_FOLDERS if name != "reports" or not result.signature]
            for old in (file for name in folders for file in (self.path / name / key).glob("*")):
                if old not in kept:
                    old.unlink()
            if files != result.made:
                self.store.set_files(key, files)
        entries = tuple(replace(entry, picture=files.pictures.get(entry.look)) for entry in result.entries)
        return replace(result, entries=entries, made=files)

    def remove(self, keys: Sequence[str]) -> None:
        """Erase studies with all that was measured and decided in them. Call `publish` afterwards.

        The tables that a migration kept go too, if they name one of them.
        """
        with self.writing:
            originals = self.path / ORIGINALS
            records = {file.stem: json.loads(file.read_bytes())["study"] for file in originals.glob("results/*.json")}
            for key in keys:  # The store goes last, so that the same command finishes the work after a kill.
                path = self.store.study(key).study.path
                kept = [name for name, old in records.items() if name == key or (old["path"], old["uid"]) == (path, "")]
                for base, own in product((self.path, originals), {key, *kept}):
                    for folder in filter(Path.exists, (base / name / own for name in STUDY_FOLDERS)):
                        shutil.rmtree(folder)
                for name in (*TABLES, "decisions.csv", *(f"results/{own}.json" for own in kept)) if kept else ():
                    (originals / name).unlink(missing_ok=True)
            for name in TABLES:
                (self.path / name).unlink(missing_ok=True)
            self.store.remove(keys)

    def write(self, name: str, data: bytes) -> None:
        """Write a whole file, or nothing."""
        with self.replacing(name, "wb") as file:
            file.write(data)

    @contextmanager
    def replacing(self, name: str, mode: str = "w", **options: Any) -> Iterator[Any]:
        """Open a private file that takes the place of `name` once it is wholly on disk."""
        target, partial = self.path / name, self.private / "partial"
        with self.writing:
            try:
                with private_file(partial, mode, **options) as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                for folder in reversed(Path(name).parents[:-1]):
                    (self.path / folder).mkdir(mode=0o700, exist_ok=True)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
