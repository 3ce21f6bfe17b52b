"""The store: every study, lesion, reading and decision of a result folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dicom_tools import InputError
from medvlm_num.study.job import Observation
from medvlm_num.text import name_key
from pipelines.results.database import STUDY_TABLES
from pipelines.results.ledger import Ledger
from pipelines.results.record import (
    LESION_FIELDS,
    STATES,
    STUDY_FIELDS,
    Action,
    Conflict,
    Decision,
    Entry,
    Reading,
    Run,
    StudyResult,
)
from pipelines.results.restating import REJECTED

MAX_NAME_LETTERS, MAX_COMMENT_LETTERS = 200, 10_000


class Store(Ledger):
    """Adds what a person does. Threads may share one, and several processes may use one file.

    Each change is one transaction. It names its `author`, and takes `expect`: the `version` of the entry, study or
    patient that the person was looking at. If what they change is newer than that, `Conflict` is raised.
    """

    def add_reading(
        self,
        key: str,
        observation: Observation,
        *,
        entry_id: str = "",
        expect: int | None = None,
        model: tuple[str, str] = ("", ""),
    ) -> Entry:
        """Add a reader's calipers or outline, or the model's answer to a reader's click, and return its entry.

        Args:
            observation: With the reader as its `author`.
            entry_id: The lesion that it is of, which may so far be known only from another date. Without it, it is
                the lesion that lies at its place, or else a new one.
            model: The name and hash of the model, if that made it.
        """
        _check_text(observation.author, "the reader's name", needed=True)
        with self.db.transaction():
            chart = self.chart(key)
            if entry_id and entry_id not in chart.lesions:
                raise InputError("the patient has no such lesion")
            finding = replace(observation.finding, tracking_uid=entry_id)
            (subject,) = self.record(key, [replace(observation, source="reader", finding=finding)], _by_hand(model))
            _check([entry for entry in chart.results[key].entries if entry.id == subject], expect)
            return self.study(key).entry(subject)

    def accept(self, key: str, entry_id: str, *, author: str, expect: int | None = None, comment: str = "") -> Decision:
        """Accept an entry's current reading. No later run or model takes its place."""
        return self._judge("accept", key, entry_id, author, expect, comment)

    def reject(self, key: str, entry_id: str, *, author: str, expect: int | None = None, comment: str = "") -> Decision:
        """Leave an entry out of sums, changes and the SR. Its readings are kept."""
        return self._judge("reject", key, entry_id, author, expect, comment)

    def comment(self, key: str, entry_id: str, text: str, *, author: str) -> Decision:
        """Add a comment. It overwrites nothing, and voids no signature."""
        _check_text(text, "the comment", needed=True, limit=MAX_COMMENT_LETTERS)
        return self._judge("comment", key, entry_id, author, None, text)

    def _judge(self, action: Action, key: str, entry_id: str, author: str, expect: int | None, text: str) -> Decision:
        _check_text(text, "the comment", limit=MAX_COMMENT_LETTERS)
        with self.db.transaction():
            entry = self.study(key).entry(entry_id)
            _check([entry], expect)
            if entry.verdict and (entry.verdict.action, entry.verdict.author, text) == (action, author, ""):
                return entry.verdict
            return self.decide(key, action, author, study=key, subject=entry_id, about=entry.reading.id, comment=text)

    def decide(self, key: str, action: Action, author: str, **details: Any) -> Decision:
        """Add a decision about a study's patient, unchecked. `details` are attributes of the `Decision`."""
        _check_text(author, "the reader's name", needed=True)
        with self.db.transaction():
            return self._decide(self._patient_key(key), action, author, **details)

    def set_lesion(self, key: str, entry_id: str, *, author: str, expect: int | None = None, **fields: Any) -> Decision:
        """Set a lesion's `name`, `node`, `site`, `target` or `new`, for every date. None takes a setting back."""
        _check_fields(fields, LESION_FIELDS)
        with self.db.transaction():
            chart = self.chart(key)
            if not (entry := chart.results[key].entry(entry_id)).lesion:
                raise InputError("that finding is not a lesion")
            _check([entry], expect)
            names = {name_key(lesion.name) for uid, lesion in chart.lesions.items() if uid != entry_id}
            if fields.get("name") and name_key(fields["name"]) in names:
                raise InputError("another lesion of this patient has that name")
            return self.decide(key, "set", author, subject=entry_id, fields=fields)

    def set_state(self, key: str, entry_id: str, state: str, *, author: str, expect: int | None = None) -> Decision:
        """Say that in this study a lesion is "present", "too small" to measure, "gone" or "progressed"; or ""."""
        if state not in ("", *STATES):
            raise InputError(f"a lesion's state is one of: {', '.join(STATES)}")
        with self.db.transaction():
            if not (entry := self.study(key).entry(entry_id)).lesion:
                raise InputError("that finding is not a lesion")
            _check([entry], expect)
            return self.decide(key, "set", author, study=key, subject=entry_id, fields={"state": state})

    def set_study(self, key: str, *, author: str, expect: int | None = None, **fields: Any) -> Decision:
        """Set a study's `visit`, or whether it is the `baseline`. Of several baselines, the latest date counts."""
        _check_fields(fields, STUDY_FIELDS)
        with self.db.transaction():
            _check([self.study(key)], expect)
            return self.decide(key, "set", author, study=key, fields=fields)

    def link(self, key: str, entry_id: str, lesion_uid: str, *, author: str, expect: int | None = None) -> Decision:
        """Say that a lesion is the same as another of the patient's. It takes that one's UID and name."""
        with self.db.transaction():
            chart = self.chart(key)
            _check([chart.results[key].entry(entry_id)], expect)
            if entry_id == lesion_uid or not {entry_id, lesion_uid} <= chart.lesions.keys():
                raise InputError("only two different lesions of one patient can be linked")
            return self.decide(key, "link", author, subject=entry_id, value=lesion_uid)

    def undo(self, key: str, event_id: int, *, author: str, expect: int | None = None) -> Decision:
        """Take back a reading or a decision, by its id. Both stay in the history, and an undo can be undone."""
        with self.db.transaction():
            chart = self.chart(key)
            event = next((e for e in chart.events if e.id == event_id and e.study in (key, "")), None)
            if not event:
                raise InputError("the study has no such reading or decision")
            if event_id in chart.undone:
                raise Conflict("that has been undone already")
            result, subject = chart.results[key], chart.resolve(event.subject)
            _check([entry for entry in result.entries if entry.id == subject] if subject else [result], expect)
            return self.decide(key, "undo", author, study=event.study, subject=event.subject, about=event_id)

    def sign(self, keys: Sequence[str], *, author: str, expect: int | None = None) -> list[Decision]:
        """Sign the studies of one time point, which accepts their findings and the patient's earlier lesions.

        So no later run changes what the response rests on. An earlier finding that needs review stays undecided.

        Args:
            expect: The patient's `version`, since a response rests on the earlier studies too.

        Raises:
            InputError: A lesion in them still needs review.
        """
        with self.db.transaction():
            results = [self.study(key) for key in keys]
            if len({result.study.patient_key for result in results}) != 1:
                raise InputError("a time point is one or more studies of one patient")
            last = max(result.study.date for result in results)
            earlier = [r for r in self.patient(results[0].study.patient_key) if r.study.date <= last]
            _check(earlier, expect)
            entries = [(result.study.key, entry) for result in results for entry in result.entries]
            if waiting := sum(entry.needs_review for _, entry in entries if entry.lesion):
                raise InputError(f"{waiting} finding(s) still need review: accept, correct or reject them first")
            entries += [(r.study.key, e) for r in earlier if r.study.key not in keys for e in r.entries if e.lesion]
            for key, entry in entries:
                if not (entry.verdict or entry.needs_review or entry.finding.has(REJECTED)):
                    self.decide(key, "accept", author, study=key, subject=entry.id, about=entry.reading.id)
            return [self.decide(key, "sign", author, study=key, value=self.study(key).signable) for key in keys]

    def history(self, key: str, entry_id: str) -> list[Reading | Decision]:
        """Return every reading and decision about a lesion, on all dates, oldest first."""
        chart = self.chart(key)
        own = [event for event in chart.events if chart.resolve(event.subject) == entry_id]
        return [event for event in own if entry_id in chart.lesions or event.study == key]

    def remove(self, keys: Sequence[str]) -> None:
        """Erase studies, and then the lesions and patients of which nothing is left. Use `ResultFolder.remove`."""
        db = self.db
        with db.transaction():
            for key in keys:
                study = self.study(key).study
                patient, names = study.patient_key, {study.uid, study.accession} - {""}
                self.set_unmatched([row for row in self.unmatched() if row.study.uid not in names])
                for table in STUDY_TABLES:
                    db.rows(f"DELETE FROM {table} WHERE study = ?", key)
                kept = "SELECT lesion FROM readings WHERE patient = ?1 AND lesion != ''"
                linked = "SELECT json_extract(body, '$.value') FROM decisions WHERE patient = ?1 AND lesion IN"
                kept = f"{kept} UNION {linked} ({kept})"
                db.rows(f"DELETE FROM lesions WHERE patient = ?1 AND uid NOT IN ({kept})", patient)
                db.rows(f"DELETE FROM decisions WHERE patient = ?1 AND study = '' AND lesion NOT IN ({kept})", patient)
                if not db.value("SELECT 1 FROM studies WHERE patient = ?", patient):
                    db.rows("DELETE FROM patients WHERE patient = ?", patient)
                db.next_id(patient, "")


def _by_hand(model: tuple[str, str]) -> Run:
    return Run(*model, by_hand=True)


def _check(changed: Sequence[Entry | StudyResult], expect: int | None) -> None:
    if expect is not None and any(item.version > expect for item in changed):
        raise Conflict("this has been changed elsewhere since you saw it: look at it again")


def _check_text(text: str, what: str, *, needed: bool = False, limit: int = MAX_NAME_LETTERS) -> None:
    if needed and not text.strip():
        raise InputError(f"{what} is empty")
    if len(text) > limit:
        raise InputError(f"{what} is longer than {limit} characters")


def _check_fields(fields: Mapping[str, Any], kinds: Mapping[str, type]) -> None:
    for name, value in fields.items():
        if name not in kinds:
            raise InputError(f"there is no field {name!r}: the fields are {', '.join(kinds)}")
        if value is not None and not isinstance(value, kinds[name]):
            raise InputError(f"{name} must be {'yes or no' if kinds[name] is bool else 'text'}")
        _check_text(value if isinstance(value, str) else "", f"the {name}")
