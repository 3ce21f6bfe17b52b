"""The stored result of one study."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from dicom_tools import Answer, Finding, InputError, Measurement

FORMAT_VERSION = 1
VERSION = version("medvlm-num")

Source = Literal["point", "question", "report", "annotation", "earlier study"]
StudyStatus = Literal["measured", "review", "declined", "skipped", "failed"]


def to_json(value: Any) -> str:
    """Encode dataclasses, NumPy values and plain data."""
    return json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else dataclasses.asdict(v))


def digest(*values: Any) -> str:
    """Return 20 hex digits that change with any of the values."""
    return hashlib.sha256(to_json(values).encode()).hexdigest()[:20]


def load_versioned(text: bytes, what: str) -> dict[str, Any]:
    """Parse one of our JSON files. A damaged one raises ValueError, and one of a newer format InputError."""
    data = json.loads(text)
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{what} has no format version")
    if version > FORMAT_VERSION:
        raise InputError(f"{what} has format {version}, and this medvlm-num reads up to {FORMAT_VERSION}: upgrade it")
    return data


@dataclass(frozen=True)
class StudyId:
    """Which study, and whose.

    Attributes:
        key: Names the study's files in a result folder. It is a hash, so it may be logged.
        path: The folder or file that holds the study, as an absolute path.
        uid: The Study Instance UID. Empty for NIfTI, NRRD and MHA, and where no header could be read.
        date: ISO 8601, or empty.
    """

    key: str
    path: str = field(default="", repr=False)
    uid: str = ""
    accession: str = field(default="", repr=False)
    patient: str = field(default="", repr=False)
    date: str = ""


@dataclass(frozen=True)
class Picture:
    """A finding's pictures. Paths are relative to the result folder.

    Attributes:
        file: The key image: the whole slice beside a close-up, with calipers.
        stack: Square close-ups without calipers: a column for each slice and a row for each window.
        field_mm: The side of a close-up.
        images: The image number of each column, where it has one.
        key: The column of the key slice.
        window: The row that suits the finding.
        calipers: Each length's ends on the key slice, as x1, y1, x2, y2 in mm from the close-up's centre.
    """

    file: str
    stack: str
    field_mm: float
    images: tuple[int | None, ...]
    key: int
    window: int
    calipers: tuple[tuple[float, float, float, float], ...]


@dataclass(frozen=True)
class Entry:
    """One row of measurements.csv: a lesion, or what an answer says of one structure.

    Attributes:
        sources: What asked for it. A lesion that several sources name is one entry.
        finding: For a question: the answer's status, reason and slice, labelled with the question.
        added: It was asked for by hand, with `measure --out`. A batch cannot make it again, and so keeps it.
    """

    sources: tuple[Source, ...]
    finding: Finding
    answer: Answer | None = None
    picture: Picture | None = None
    added: bool = False

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """Every number that was measured; of an answer about several structures, this entry's share."""
        if self.answer is None or self.answer.kind == self.finding.kind:
            return (self.answer or self.finding).measurements
        start = f"{self.finding.kind} "
        ours = (m for m in self.answer.measurements if m.name.startswith(start))
        return tuple(dataclasses.replace(m, name=m.name.removeprefix(start)) for m in ours)


@dataclass(frozen=True)
class StudyResult:
    """All that one run found in one study.

    Attributes:
        status: "failed" if the study, or all that was asked of it, was unusable; "skipped" if it had no work.
        notes: What the reader did or saw.
        supplied: The `rescale` and `spacing_mm` that were given for a volume file, so that it is read alike again.
        fingerprint: A digest of the inputs and the model, by which a batch knows that the result is current.
        settings: The site's settings in that run.
        settings_used: The names of those that this result depends on.
        files: The pictures, DICOM objects and markups that belong to it, relative to the result folder.
    """

    study: StudyId
    status: StudyStatus
    reason: str = ""
    entries: tuple[Entry, ...] = ()
    notes: tuple[str, ...] = ()
    supplied: dict[str, tuple[float, ...]] = field(default_factory=dict)
    model_name: str = ""
    model_hash: str = ""
    fingerprint: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    settings_used: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION

    @property
    def lesions(self) -> list[Finding]:
        """The findings that are tracked from study to study: all but the answers to questions."""
        return [entry.finding for entry in self.entries if entry.finding.tracking_uid]

    @property
    def added(self) -> tuple[Entry, ...]:
        """The entries that were asked for by hand, without their pictures."""
        return tuple(dataclasses.replace(entry, picture=None) for entry in self.entries if entry.added)

    @property
    def dicom_files(self) -> list[str]:
        """The SR and the key images. Their names hold their UIDs."""
        return [name for name in self.files if name.startswith("dicom/")]

    @staticmethod
    def from_json(text: bytes) -> StudyResult | None:
        """Parse a stored result. Returns None if it is damaged, and refuses a newer format."""
        try:
            return _ADAPTER.validate_python(load_versioned(text, "a stored result"))
        except InputError:
            raise
        except (ValueError, ValidationError):
            return None


_ADAPTER = TypeAdapter(StudyResult)
