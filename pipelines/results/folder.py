"""The output folder. One process writes it, and a kill or a full disk at any moment leaves it usable."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dicom_tools import InputError
from medvlm_num.files import check_folder
from pipelines.results.record import FORMAT_VERSION, StudyResult, digest, load_versioned, to_json

MANIFEST = "medvlm.json"
STUDY_FOLDERS = ("dicom", "pictures", "markups")  # Each holds one folder per study.
_OUR_NAMES = ("measurements.csv", "studies.csv", "index.html", "results", *STUDY_FOLDERS)


def is_result_folder(path: str | Path) -> bool:
    """Tell whether `measure --out` or `batch` wrote this folder."""
    return (Path(path) / MANIFEST).is_file()


def read_results(path: str | Path) -> Iterator[StudyResult]:
    """Yield the results that a folder's tables show, in their order."""
    if not is_result_folder(path):
        raise InputError(f"that folder holds no results: it has no {MANIFEST}")
    return ResultFolder(path).results()


class ResultFolder:
    """Reads at any time, and writes inside a `with` block, which locks other runs out.

    Args:
        inputs: Where the scans lie. The folder may not be in there, or its DICOM objects would become inputs.
    """

    def __init__(self, path: str | Path, *, inputs: str | Path | None = None) -> None:
        self.path = Path(path).resolve()
        check_folder(self.path)
        if inputs is not None and self.path.is_relative_to(Path(inputs).resolve()):
            raise InputError("the output folder lies among the scans, which are never written to: choose another")
        self.private = self.path / ".medvlm"
        self._lock = FileLock(self.private / "lock")

    def __enter__(self) -> ResultFolder:
        if not is_result_folder(self.path) and (taken := [n for n in _OUR_NAMES if (self.path / n).exists()]):
            raise InputError(f"the output folder holds a {taken[0]} that medvlm did not write: choose another folder")
        self.study_keys()  # A newer format is refused before anything is touched.
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)  # Results name patients.
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError("another run is writing to this output folder: wait for it, or choose another") from None
        if not is_result_folder(self.path):
            self.set_study_keys([])
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def study_keys(self) -> list[str]:
        """Return the keys of the studies that the tables show."""
        try:
            return load_versioned((self.path / MANIFEST).read_bytes(), "the result folder")["studies"]
        except FileNotFoundError:
            return []
        except InputError:
            raise
        except (ValueError, KeyError):
            raise InputError(f"the result folder's {MANIFEST} is damaged: choose another folder") from None

    def set_study_keys(self, keys: Sequence[str]) -> None:
        """Record which studies the tables show."""
        self.write(MANIFEST, to_json({"format_version": FORMAT_VERSION, "studies": keys}).encode())

    def has(self, key: str) -> bool:
        """Tell whether a study has a stored result."""
        return (self.path / f"results/{key}.json").exists()

    def load(self, key: str) -> StudyResult | None:
        """Return a study's stored result, or None if there is no whole one."""
        try:
            return StudyResult.from_json((self.path / f"results/{key}.json").read_bytes())
        except FileNotFoundError:
            return None

    def results(self) -> Iterator[StudyResult]:
        """Yield the results that the tables show, in their order."""
        for key in self.study_keys():
            if (result := self.load(key)) is None:
                raise InputError(f"results/{key}.json is missing or damaged: run the command that wrote it again")
            yield result

    def save(self, result: StudyResult, files: Mapping[str, bytes]) -> None:
        """Replace a study's result and files. The record goes last, so one that exists has all its files."""
        record = f"results/{result.study.key}.json"
        if (before := self.load(result.study.key)) and before.added:  # No rerun would bring these back after a kill.
            self.write(record, to_json(replace(before, entries=before.added, files=(), fingerprint="")).encode())
        else:
            (self.path / record).unlink(missing_ok=True)
        for name in STUDY_FOLDERS:
            if (old := self.path / name / result.study.key).exists():
                shutil.rmtree(old)
        for name, data in {**files, record: to_json(result).encode()}.items():
            self.write(name, data)

    def was_sent(self, result: StudyResult, url: str | None = None) -> bool:
        """Tell whether these very DICOM objects have reached `url`, or without it any PACS."""
        return any((self.private / "sent" / digest(result.dicom_files)).glob(digest(url) if url else "*"))

    def mark_sent(self, result: StudyResult, url: str) -> None:
        """Keep the receipt that `was_sent` looks for."""
        self.write(f"{self.private.name}/sent/{digest(result.dicom_files)}/{digest(url)}", b"")

    def write(self, name: str, data: bytes) -> None:
        """Write a whole file, or nothing."""
        with self.replacing(name, "wb") as file:
            file.write(data)

    @contextmanager
    def replacing(self, name: str, mode: str = "w", **options: Any) -> Iterator[Any]:
        """Open a file that takes the place of `name` once it is wholly on disk."""
        target, partial = self.path / name, self.private / "partial"
        try:
            with partial.open(mode, **options) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
