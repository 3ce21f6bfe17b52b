"""The studies under a folder. Only the last few that were looked at stay open, which bounds the memory."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dicom_tools import InputError, Volume
from dicom_tools.candidate import Candidate
from dicom_tools.discovery import StudyEntry, index_studies
from dicom_tools.header import read_dataset
from medvlm_num.study import Request, Scans
from pipelines.results import Store, StudyResult
from pipelines.study import open_scans, scans_of
from pipelines.view.stack import PageSeries

OPEN_STUDIES = 4  # An earlier and a later scan, in each of two tabs.
_ELSEWHERE = "this study's images are not under the folder that medvlm view was given: start it on one that holds them"


class OpenStudy:
    """A study's series. Threads may share it."""

    def __init__(self, scans: Scans) -> None:
        self.scans = scans
        self._stacks: dict[str, PageSeries] = {}
        self._lock = threading.Lock()

    def stack(self, label: str) -> PageSeries:
        """Return the series with this label."""
        with self._lock:
            if label not in self._stacks:
                self._stacks[label] = PageSeries(self.scans.target(Request(series=label)).volume)
            return self._stacks[label]

    def listing(self) -> list[dict[str, str]]:
        """Describe each CT series, with its `problem` if it cannot be shown."""
        return [
            {"label": c.label, "name": c.series.description if c.series else "", "phase": _phase(c)}
            | {"summary": c.summary, "problem": c.problem}
            for c in self.scans.study.candidates
            if c.is_ct
        ]

    def homes(self, result: StudyResult) -> dict[int, str]:
        """Return, by reading, the label that its series has now. Images that came later can change a label."""
        homes = {}
        with self._lock:
            for entry in (entry for entry in result.entries if entry.reading.finding.image):
                try:
                    volume: Volume = self.scans.holding(entry.reading.finding, entry.reading.series)
                    homes[entry.reading.id] = self.scans.label(volume)
                except InputError:
                    homes[entry.reading.id] = ""
        return homes


def _phase(candidate: Candidate) -> str:
    """The parts of one series share its description, so each is named by its place and the time of its scan."""
    part = candidate.label.partition(".")[2]
    if not part or candidate.problem:
        return ""
    time = str(read_dataset(candidate.files[0], pixels=False).get("AcquisitionTime") or "")[:6]
    return f"part {part}" + f" at {time[:2]}:{time[2:4]}:{time[4:]}" * (len(time) == 6 and time.isdecimal())


class Library:
    """Lists the folder in the background, since an archive's headers can take minutes.

    Raises:
        InputError: `root` does not exist.
    """

    def __init__(self, root: Path, store: Store) -> None:
        if not root.exists():
            raise InputError("the folder of scans does not exist")
        self._root, self._store = root.absolute(), store
        self._index: Future[dict[str, StudyEntry]] = Future()
        self._slot: Callable[[str], tuple[threading.Lock, list[OpenStudy]]]
        self._slot = lru_cache(OPEN_STUDIES)(lambda _: (threading.Lock(), []))  # One that is slow holds up no other.
        threading.Thread(target=self._list, daemon=True).start()

    def _list(self) -> None:
        try:
            entries = index_studies(self._root)
            self._index.set_result({self._store.identify(entry.identity, entry.path): entry for entry in entries})
        except Exception as error:  # Whoever asks for the list gets it.
            self._index.set_exception(error)

    @property
    def is_listed(self) -> bool:
        """Whether the folder has been gone through."""
        return self._index.done()

    def entries(self) -> dict[str, StudyEntry]:
        """Return the studies under the folder by key; none until it has been gone through."""
        return self._index.result() if self.is_listed else {}

    def admit(self, key: str) -> None:
        """Enrol a study and the others with its patient ID, so that a reader sees every date."""
        entries = self.entries() if self._store.has(key) else self._index.result()
        if key not in entries:
            return
        patient_id = entries[key].identity.patient_id
        for other, entry in entries.items():
            if other == key or (patient_id and entry.identity.patient_id == patient_id and "CT" in entry.kinds):
                self._store.enrol(entry.identity, entry.path)

    def open(self, key: str) -> OpenStudy:
        """Return an enrolled study, if its images lie under the folder."""
        lock, held = self._slot(key)
        with lock:
            if not held:
                held.append(OpenStudy(self._read(key)))
            return held[0]

    def _read(self, key: str) -> Scans:
        result = self._store.study(key)
        if key not in self.entries() and Path(result.study.path).resolve().is_relative_to(self._root.resolve()):
            with suppress(InputError):  # It has moved, and the listing will say where to.
                return open_scans(result)
        if not (entry := self._index.result().get(key)):
            raise InputError(_ELSEWHERE)
        self._store.enrol(entry.identity, entry.path)
        return scans_of(entry.load(), result.supplied)
