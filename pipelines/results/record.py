"""What the store keeps, and the views that it gives of that."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Literal

from dicom_tools import Answer, Finding, InputError, Measurement
from medvlm_num.study.job import Observation, Source
from medvlm_num.study.request import Fields

FORMAT_VERSION = 2
VERSION = version("medvlm-num")

StudyStatus = Literal["measured", "review", "declined", "skipped", "failed"]
Action = Literal["accept", "reject", "comment", "set", "link", "sign", "undo"]

# What a person can set, and the kind of each value. None takes a setting back.
LESION_FIELDS: dict[str, type] = {"name": str, "node": bool, "site": str, "target": bool, "new": bool}
STUDY_FIELDS: dict[str, type] = {"visit": str, "baseline": bool}
STATES = ("present", "too small", "gone", "progressed")  # The values of `state`, which holds for one study.


class Conflict(InputError):
    """Someone else has changed what was about to be changed. Nothing was written."""


def to_json(value: Any) -> str:
    """Encode dataclasses, NumPy values, paths and plain data."""

    def plain(item: Any) -> Any:
        if dataclasses.is_dataclass(item):
            return {part.name: getattr(item, part.name) for part in dataclasses.fields(item)}
        return item.tolist() if hasattr(item, "tolist") else item.__fspath__()

    return json.dumps(value, default=plain)


def digest(*values: Any) -> str:
    """Return 20 hex digits that change with any of the values."""
    return hashlib.sha256(to_json(values).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class StudyId:
    """Which study, and whose.

    Attributes:
        key: Names the study in a result folder. It is a hash, so it may be logged.
        path: The folder or file where the study was last seen, as an absolute path.
        uid: The Study Instance UID. Empty for NIfTI, NRRD and MHA, and where no header could be read.
        patient: The patient ID in its headers. Two people may have the same.
        date: ISO 8601, or empty.
        patient_key: Names the person in a result folder, and never changes.
    """

    key: str
    path: str = field(default="", repr=False)
    uid: str = ""
    accession: str = field(default="", repr=False)
    patient: str = field(default="", repr=False)
    date: str = ""
    patient_key: str = ""


@dataclass(frozen=True)
class Run:
    """One occasion on which a study was measured, or could not be.

    Attributes:
        status: "failed" or "skipped", with a `reason`; empty if it was measured.
        notes: What the reader of the files did or saw.
        by_hand: A person asked for just this, with `measure --out` or on the reading page.
        fingerprint: A digest of a batch's inputs and model, by which it knows that the study is up to date.
        settings: The site's settings, of which the result depends on those in `settings_used`.
        fields: The `visit` and `baseline` that were given for the study.
    """

    model_name: str = ""
    model_hash: str = ""
    status: Literal["", "failed", "skipped"] = ""
    reason: str = ""
    notes: tuple[str, ...] = ()
    by_hand: bool = False
    fingerprint: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    settings_used: tuple[str, ...] = ()
    fields: Fields = field(default_factory=dict)
    release: str = VERSION


@dataclass(frozen=True, kw_only=True)
class Reading(Observation):
    """An observation as it is stored. It never changes.

    Attributes:
        id: Readings and decisions share one count, which only rises.
        study, subject: The study's key, and the `id` of the entry that it was filed under.
        time: ISO 8601, in UTC.
        run: The id of the run that made it.
        content: A digest of the volume file that it was measured in; empty for DICOM.
        linked: A person, or a tracking UID, says which lesion it is.
        from_store: It was followed from a study in this store, which therefore has the last word on the change.
        mark: Names it in the offline page's decisions.csv.
    """

    id: int
    study: str
    subject: str
    time: str
    run: int = 0
    model_name: str = ""
    model_hash: str = ""
    by_hand: bool = False
    content: str = ""
    linked: bool = False
    from_store: bool = False
    mark: str = ""


@dataclass(frozen=True)
class Decision:
    """What a person decided. It never changes; a later one may undo it.

    Attributes:
        study, subject: What it is about. A lesion's fields have no study, and a study's own no subject.
        about: The id of the reading that was accepted or rejected, or of the reading or decision that is undone.
        fields: The values that were set.
        value: For "link", the UID of the lesion that this one is. For "sign", a digest of what was signed.
    """

    id: int
    action: Action
    author: str = field(repr=False)
    time: str
    study: str = ""
    subject: str = ""
    about: int = 0
    comment: str = field(default="", repr=False)
    fields: Fields = field(default_factory=dict)
    value: str = ""


@dataclass(frozen=True)
class TrackedLesion:
    """What holds for a lesion on every date. `target` and `new` are None until a person sets them."""

    uid: str
    name: str
    node: bool = False
    site: str = ""
    target: bool | None = None
    new: bool | None = None


@dataclass(frozen=True)
class Picture:
    """A finding's pictures. Paths are relative to the result folder. A survey's overview has only `file`.

    Attributes:
        file: The key image: the whole slice beside a close-up, with calipers.
        stack: Square close-ups without calipers: a column for each slice and a row for each window.
        field_mm: The side of a close-up.
        images: The image number of each column, where it has one.
        key: The column of the key slice.
        window: The row that suits the finding.
        calipers: Each length's ends on the key slice, as x1, y1, x2, y2 in mm from the close-up's centre.
        step_mm: The distance between two columns' slices.
    """

    file: str
    stack: str = ""
    field_mm: float = 0
    images: tuple[int | None, ...] = ()
    key: int = 0
    window: int = 0
    calipers: tuple[tuple[float, float, float, float], ...] = ()
    step_mm: float = 0


@dataclass(frozen=True)
class Entry:
    """One row of measurements.csv: a lesion in one study, or one structure.

    Attributes:
        id: Names it in its study. For a lesion it is the tracking UID.
        finding: The current reading, with all that is known since: its name, its change, and a reader's decision.
            An accepted one is "measured". A rejected one is "declined", and has no numbers.
        reading: The current reading as it was made.
        sources: What asked for it. A lesion that several sources name is one entry.
        verdict: The acceptance or rejection that stands.
        state: One of `STATES`, if a reader has set it.
        history: Its readings and decisions, oldest first. `undone` holds the ids of those that were taken back.
        version: The id of the last of these. Pass it as `expect` with a change.
    """

    id: str
    finding: Finding
    reading: Reading
    sources: tuple[Source, ...]
    lesion: TrackedLesion | None = None
    verdict: Decision | None = None
    state: str = ""
    history: tuple[Reading | Decision, ...] = field(default=(), repr=False)
    undone: frozenset[int] = frozenset()
    version: int = 0
    picture: Picture | None = None

    @property
    def answer(self) -> Answer | None:
        """The reply of which it is a part, if it comes from a question or a survey."""
        return self.reading.answer

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """Every number that counts."""
        return self.finding.measurements

    @property
    def decision(self) -> str:
        """Either "accepted" or "rejected"; empty while it is undecided."""
        return f"{self.verdict.action}ed" if self.verdict else ""

    @property
    def is_gone(self) -> bool:
        """Whether follow-up or a reader says that the lesion has gone."""
        return bool(self.finding.change and self.finding.change.outcome == "gone")

    @property
    def needs_review(self) -> bool:
        """Whether it waits for a person: it is in doubt, or only the model says that it has gone."""
        return self.finding.status == "review" or (self.is_gone and not (self.verdict or self.state))

    @property
    def check(self) -> Reading | None:
        """The model's latest reading with numbers, where a person's is the current one."""
        own = (r for r in reversed(self.history) if isinstance(r, Reading) and r.id not in self.undone)
        beside = next((r for r in own if r.maker == "model" and r.finding.measurements), None)
        return beside if self.reading.maker != "model" else None

    @property
    def comments(self) -> list[Decision]:
        """The decisions that carry a comment."""
        return [d for d in self.history if isinstance(d, Decision) and d.comment and d.id not in self.undone]

    @property
    def look(self) -> str:
        """A digest of what its picture and its part of the SR show."""
        reading, finding = self.reading, self.finding
        known = finding.status, finding.reason, finding.tracking_id, finding.tracking_uid, finding.label, finding.site
        return digest(reading.mark, reading.model_hash, known, finding.reported)


@dataclass(frozen=True)
class Files:
    """A study's pictures, DICOM objects and markups, by their paths in the result folder.

    Attributes:
        look: The `StudyResult.look` that they were made from.
        pictures: Each entry's picture, under the entry's `look`.
        key_images: Whether Secondary Captures are wanted.
    """

    look: str = ""
    names: tuple[str, ...] = ()
    pictures: dict[str, Picture] = field(default_factory=dict)
    key_images: bool = True


@dataclass(frozen=True)
class StudyResult:
    """All that is known of one study.

    Attributes:
        status: "failed" if it, or all that was asked of it, was unusable when last tried; "skipped" if it had no work.
        supplied: The `rescale` and `spacing_mm` that were given for a volume file, so that it is read alike again.
        run: The latest batch's run, or else the latest.
        visit, baseline: The time point that a person has put it in, and whether that is the baseline.
        signature: The signature that stands. Any later change to the study, or to an earlier one's lesions, voids it.
        signable: The digest that a signature would now hold.
        version: The id of the latest reading or decision that bears on it.
    """

    study: StudyId
    status: StudyStatus
    reason: str = ""
    entries: tuple[Entry, ...] = ()
    notes: tuple[str, ...] = ()
    supplied: dict[str, tuple[float, ...]] = field(default_factory=dict)
    run: Run = field(default_factory=Run)
    visit: str = ""
    baseline: bool = False
    signature: Decision | None = None
    signable: str = ""
    version: int = 0
    made: Files = field(default_factory=Files)

    @property
    def lesions(self) -> list[Finding]:
        """The findings that are tracked from study to study, less those that were rejected."""
        return [entry.finding for entry in self.entries if entry.lesion and entry.decision != "rejected"]

    @property
    def model_name(self) -> str:
        """The model of `run`. Each reading names its own."""
        return self.run.model_name

    @property
    def model_hash(self) -> str:
        """That model's SHA-256."""
        return self.run.model_hash

    @property
    def settings(self) -> dict[str, Any]:
        """The site's settings in `run`."""
        return self.run.settings

    @property
    def look(self) -> str:
        """A digest of all that its files show."""
        shown = [entry.look for entry in self.entries if entry.reading.finding.kind or entry.measurements]
        return digest(shown, self.signature)

    @property
    def files(self) -> tuple[str, ...]:
        """Its files, relative to the result folder; none while they are out of date."""
        return self.made.names if self.made.look == self.look else ()

    @property
    def dicom_files(self) -> list[str]:
        """What a PACS is to get. Their names hold their UIDs."""
        return [name for name in self.files if name.startswith("dicom/")]

    def entry(self, entry_id: str) -> Entry:
        """Return one of its entries, or raise InputError."""
        for entry in self.entries:
            if entry.id == entry_id:
                return entry
        raise InputError("the study has no such finding")
