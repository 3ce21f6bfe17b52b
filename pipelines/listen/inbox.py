"""Received objects on disk, and which of their studies still wait to be measured. A kill loses neither."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from dicom_tools import InputError
from dicom_tools.files import File
from dicom_tools.header import read_header
from dicom_tools.pacs.archive import checked_uid
from medvlm_num.files import private_file

MAX_STUDY_FILES, MAX_STUDY_BYTES = 50_000, 32 << 30
MIN_FREE_BYTES = 1 << 30  # Kept for the results.


@dataclass
class _Waiting:
    """A study that has changed since it was measured. `arrivals` only rises."""

    files: int
    size: int
    heard: float
    arrivals: int = 0


class Inbox:
    """Keeps objects as root/STUDY_UID/DIGEST.dcm. Threads may share one.

    A file is named by its content, so that a second copy changes nothing and no object takes another's place.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        # The reader passes over names that start so.
        self._markers, self._partial = root / "._waiting", root / "._partial"
        shutil.rmtree(self._partial, ignore_errors=True)
        for folder in (root, self._markers, self._partial):
            folder.mkdir(mode=0o700, exist_ok=True)
            _sync(folder.parent)
        self._lock, self._waiting = threading.Lock(), dict[str, _Waiting]()
        for marker in self._markers.iterdir():
            self._wait(marker.name)

    def save(self, data: bytes) -> None:
        """Keep a DICOM file, and return once it would survive a power cut.

        Raises:
            InputError: It names no study, or its study is too large.
            OSError: The disk is full.
        """
        if shutil.disk_usage(self.root).free < MIN_FREE_BYTES + len(data):
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        partial = self._partial / uuid.uuid4().hex
        try:
            with private_file(partial, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            header = read_header(File(str(partial)), identity_only=True)
            study = checked_uid(header.code("StudyInstanceUID"), "StudyInstanceUID")
            target = self.root / study / f"{hashlib.sha256(data[header.start :]).hexdigest()[:32]}.dcm"
            with self._lock:
                if not target.exists():
                    waiting = self._wait(study)
                    if waiting.files >= MAX_STUDY_FILES or waiting.size + len(data) > MAX_STUDY_BYTES:
                        raise InputError("the study is too large")
                    partial.replace(target)
                    waiting.files, waiting.size = waiting.files + 1, waiting.size + len(data)
                    waiting.arrivals += 1
                if study in self._waiting:  # A sender that starts again sends its copies first.
                    self._waiting[study].heard = time.monotonic()
            _sync(target.parent)
        finally:
            partial.unlink(missing_ok=True)

    def _wait(self, study: str) -> _Waiting:
        """The marker reaches the disk before the object does, so no study can change unnoticed."""
        if study not in self._waiting:
            (self._markers / study).touch(0o600)
            (self.root / study).mkdir(mode=0o700, exist_ok=True)
            _sync(self._markers)
            _sync(self.root)
            sizes = [file.stat().st_size for file in (self.root / study).iterdir()]
            self._waiting[study] = _Waiting(len(sizes), sum(sizes), time.monotonic())
        return self._waiting[study]

    def redo(self, study: str) -> None:
        """Have a study measured again."""
        with self._lock:
            self._wait(study).arrivals += 1

    def quiet(self, quiet_s: float) -> dict[str, int]:
        """Return the waiting studies of which nothing has come for so long, each with the token for `done`."""
        with self._lock:
            now = time.monotonic()
            return {study: w.arrivals for study, w in self._waiting.items() if now - w.heard >= quiet_s}

    def done(self, study: str, token: int) -> None:
        """Note that a study has been measured. It goes on waiting if more of it has come meanwhile."""
        with self._lock:
            if self._waiting[study].arrivals == token:
                (self._markers / study).unlink(missing_ok=True)
                del self._waiting[study]

    def __len__(self) -> int:
        """Count the studies that wait."""
        return len(self._waiting)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
