"""What both protocols share: errors, retries, and how a study is saved."""

from __future__ import annotations

import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar
from urllib.parse import SplitResult, urlsplit

from pydicom import Dataset

from dicom_tools.errors import InputError
from dicom_tools.export.identity import MANUFACTURER, without_warnings

ATTEMPTS = 3
FIRST_WAIT_S = 1.0
MAX_MATCHES = 200_000

# A PACS returns these only when asked.
STUDY_FIELDS = (
    *("StudyInstanceUID", "StudyDate", "AccessionNumber", "ModalitiesInStudy", "NumberOfStudyRelatedInstances"),
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
)
SERIES_FIELDS = ("SeriesInstanceUID", "Modality", "Manufacturer", "NumberOfSeriesRelatedInstances")

_WANTED = ("CT", "SR", "SEG", "RTSTRUCT")
_T = TypeVar("_T")


class PacsError(InputError):
    """The PACS refused one request. Others may succeed."""


class PacsUnavailable(PacsError):
    """The PACS cannot be reached, or lets us do nothing."""


class Transient(Exception):
    """Carries the error to raise if no later attempt succeeds."""


def retry(action: Callable[[], _T]) -> _T:
    """Run an action until it raises no Transient, up to ATTEMPTS times."""
    for attempt in range(ATTEMPTS):
        time.sleep(FIRST_WAIT_S * (2**attempt - 1))
        try:
            with without_warnings():
                return action()
        except Transient as failure:
            error = failure.args[0]
    raise error


def require_extra() -> None:
    """Name the extra to install, if it is missing."""
    if not (find_spec("dicomweb_client") and find_spec("pynetdicom")):
        raise InputError("talking to a PACS needs the pacs extra: pip install 'medvlm-num[pacs]'")


def parse_address(url: str, schemes: Sequence[str], example: str) -> SplitResult:
    """Split a PACS's address, or raise InputError."""
    require_extra()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"a PACS address looks like {example}")
    if parts.password or (parts.username and parts.scheme.startswith("http")):
        raise InputError("keep secrets out of the PACS address: set MEDVLM_PACS_USER and MEDVLM_PACS_PASSWORD")
    return parts


def checked_uid(uid: object, keyword: str) -> str:
    """Return a UID that is safe as a file's name."""
    if not re.fullmatch(r"[0-9][0-9A-Za-z.]{0,127}", str(uid or "")):
        raise PacsError(f"the PACS sent an object without a valid {keyword}")
    return str(uid)


def check_count(matches: int) -> None:
    """Refuse a query with too many matches."""
    if matches > MAX_MATCHES:
        raise PacsError(f"the query has over {MAX_MATCHES:,} matches: narrow it")


class Archive(ABC):
    """A PACS. Each request times out, and is tried three times."""

    @abstractmethod
    def search(self, filters: Mapping[str, str]) -> Iterable[Dataset]:
        """Give the STUDY_FIELDS of each study that matches, such as {"StudyDate": "20240101-20240131"}."""

    @abstractmethod
    def send(self, files: Sequence[Path]) -> None:
        """Store DICOM files. Raises PacsError unless all were taken."""

    @abstractmethod
    def _series(self, study_uid: str) -> Iterable[Dataset]:
        """Give the SERIES_FIELDS of each series."""

    @abstractmethod
    def _instances(self, study_uid: str, series_uid: str) -> Iterable[Dataset]:
        """Give one match for each object of a series."""

    @abstractmethod
    def _retrieve(self, study_uid: str, series_uid: str, folder: Path) -> None:
        """Try once to save a series' objects as folder/UID.dcm."""

    def fetch(self, study: Dataset, root: Path) -> int:
        """Save a study's CT, SR, SEG and RTSTRUCT series as root/STUDY/SERIES/*.dcm, except our own results.

        A series appears whole or not at all, and one that is there already is not fetched again.

        Returns:
            The number of files fetched.
        """
        study_uid, fetched = checked_uid(study.get("StudyInstanceUID"), "StudyInstanceUID"), 0
        for series in [series for series in self._series(study_uid) if series.get("Modality") in _WANTED]:
            folder = root / study_uid / checked_uid(series.get("SeriesInstanceUID"), "SeriesInstanceUID")
            stated = int(series.get("NumberOfSeriesRelatedInstances") or 0)
            expected = stated or sum(1 for _ in self._instances(study_uid, folder.name)) or 1
            # Our series hold one object each, to which OHIF may add the reader's.
            ours = series.Modality != "CT" and series.get("Manufacturer") == MANUFACTURER and expected == 1
            if not ours and len(list(folder.glob("*.dcm"))) < expected:
                fetched += retry(partial(self._fetch_series, folder, expected))
        return fetched

    def _fetch_series(self, folder: Path, expected: int) -> int:
        hidden = folder.parent.parent / f"._{folder.name}"  # The reader passes over names that start so.
        shutil.rmtree(hidden, ignore_errors=True)
        hidden.mkdir(mode=0o700, parents=True)
        try:
            self._retrieve(folder.parent.name, folder.name, hidden)
            files = list(hidden.iterdir())
            if len(files) < expected:
                raise Transient(PacsError(f"the PACS sent {len(files)} of a series' {expected} images"))
            folder.parent.mkdir(mode=0o700, exist_ok=True)
            if folder.exists():  # The series has grown since it was last fetched.
                for file in files:
                    file.replace(folder / file.name)
            else:
                hidden.replace(folder)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
        return len(files)
