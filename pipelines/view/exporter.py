"""Keep a result folder's files in step with a reader's edits.

An edit is safe once it is in the store. The pictures, SRs and tables follow in another process, so that they never
hold up a click. A study is marked on disk before it is changed, so a later start makes up for a kill.
"""

from __future__ import annotations

import multiprocessing
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from dicom_tools import InputError
from medvlm_num.files import in_words
from pipelines.outputs.publish import publish, refresh
from pipelines.results import ResultFolder
from pipelines.view.report import write_report

QUIET_S = 1.0  # The files wait for this long a pause in the edits.


class Exporter:
    """Writes soon after each change, and at once in `flush`.

    Attributes:
        problem: Why the files could not be written when that was last tried.
    """

    def __init__(self, folder: ResultFolder) -> None:
        self.problem = ""
        self._path, self._marks = folder.path, folder.private / "changed"
        self._marks.mkdir(mode=0o700, exist_ok=True)
        self._due = set(self._marks.iterdir())
        self._changed, self._closed, self._writing = threading.Event(), threading.Event(), threading.Lock()
        self._pipe: Connection | None = None
        self._changed.set()
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def changing(self, key: str) -> Iterator[None]:
        """Mark a study that the block may change."""
        if not key.isalnum():
            raise InputError("the result folder holds no such study")
        mark = self._marks / f"{key}.{uuid.uuid4().hex}"
        mark.touch(0o600)
        try:
            yield
        finally:
            self._due.add(mark)
            self._changed.set()

    def flush(self) -> None:
        """Write what is due, and wait for it. Raises OSError if that fails."""
        with self._writing:
            if not (marks := self._due.copy()):
                return
            try:
                pipe = self._pipe = self._pipe or self._start()
                pipe.send({mark.stem for mark in marks})
                self.problem = pipe.recv()
            except (EOFError, OSError):
                self._pipe, self.problem = None, "the process that writes them has stopped"
            if self.problem:
                raise OSError(f"the edits are stored, but the tables and SRs are not up to date: {self.problem}")
            for mark in marks:
                mark.unlink(missing_ok=True)
            self._due -= marks

    def close(self) -> None:
        """Write what is due, and end the other process."""
        self._closed.set()
        self._changed.set()
        try:
            self.flush()
        finally:
            if self._pipe:
                self._pipe.close()
            self._pipe = None

    def _start(self) -> Connection:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        context.Process(target=_write_when_asked, args=(self._path, theirs), daemon=True).start()
        theirs.close()
        return ours

    def _watch(self) -> None:
        while self._changed.wait():
            self._changed.clear()
            if self._closed.wait(QUIET_S):
                return
            if not self._changed.is_set():
                with suppress(OSError):  # The page shows `problem`, and the next edit tries again.
                    self.flush()


def _write_when_asked(path: Path, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl+C the server still needs it.
    with suppress(EOFError, ConnectionError), ResultFolder(path) as folder:
        while keys := pipe.recv():
            pipe.send(_write(folder, keys))


def _write(folder: ResultFolder, keys: set[str]) -> str:
    try:
        for key in filter(folder.store.has, keys):
            if refresh(folder, key, tables=False).signature:
                write_report(folder, key)
        publish(folder)
    except (InputError, OSError) as error:
        return in_words(error)
    except Exception as error:  # Its message may quote a header.
        return f"unexpected {type(error).__name__}"
    return ""
