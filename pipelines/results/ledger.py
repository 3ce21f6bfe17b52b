"""The half of the store that programs use: studies and runs in, and what now holds out."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

from dicom_tools import InputError, Series
from medvlm_num.study.job import UNUSABLE, Observation
from medvlm_num.validation import adapter
from pipelines.results import enrolment
from pipelines.results.chart import Chart, StoredStudy
from pipelines.results.database import Database
from pipelines.results.matching import Filing
from pipelines.results.record import Action, Decision, Entry, Files, Reading, Run, StudyId, StudyResult, digest, to_json

CHARTS_KEPT = 16

Excerpt = dict[str, list[Any]]
_Kind = TypeVar("_Kind")


def parse(kind: type[_Kind], body: str) -> _Kind:
    """Read a dataclass from its JSON."""
    return adapter(kind).validate_python(json.loads(body))


class Ledger:
    """Studies, runs and readings. Nothing here changes or removes what is stored.

    Args:
        path: The SQLite file. Without one, it lives in memory.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.db = Database(path)
        self._chart_at = lru_cache(CHARTS_KEPT)(self._read_chart)

    def identify(self, identity: Series, path: str) -> str:
        """Return the key that a study has, or would get from `enrol`."""
        return enrolment.identify(self.db, identity, path, _content(identity, path))

    def enrol(self, identity: Series, path: str, supplied: Mapping[str, Any] | None = None) -> StudyId:
        """Add a study if it is new, and note where it lies. It is listed once it has a run or a reading.

        Args:
            identity, path: As a `Study` or a `StudyEntry` has them.
            supplied: The `rescale` and `spacing_mm` that were given for a volume file.
        """
        content = _content(identity, path)
        with self.db.transaction():
            key = enrolment.identify(self.db, identity, path, content)
            return enrolment.enrol(self.db, key, identity, path, content, supplied)

    def has(self, key: str) -> bool:
        """Tell whether a study is enrolled."""
        return bool(self.db.value("SELECT 1 FROM studies WHERE study = ?", key))

    def unlinked(self, key: str) -> str:
        """Say why a study is not compared with others that have its patient ID; "" if there is no such gap."""
        return enrolment.unlinked(self.db, key)

    def keys(self) -> list[str]:
        """Return the keys of the studies that the tables show, in order of path."""
        sql = "SELECT study, path, max(id) FROM places WHERE study IN (SELECT study FROM runs) GROUP BY study"
        return [key for key, *_ in sorted(self.db.rows(sql), key=lambda row: (row[1].split(os.sep.encode()), row[0]))]

    def studies(self) -> list[StudyId]:
        """Return every enrolled study, whether or not it has been measured."""
        with self.db.transaction(write=False):
            found = (enrolment.stored_study(self.db, key) for (key,) in self.db.rows("SELECT study FROM studies"))
            return [stored[0] for stored in found if stored]

    def study(self, key: str) -> StudyResult:
        """Return what now holds for a study."""
        return self.chart(key).results[key]

    def patient(self, patient_key: str) -> list[StudyResult]:
        """Return a patient's studies, the earliest first."""
        with self.db.transaction(write=False):
            keys = [key for (key,) in self.db.rows("SELECT study FROM studies WHERE patient = ?", patient_key)]
            return list(self._chart(patient_key, keys).results.values())

    def patients_with_lesions(self) -> dict[str, list[Series]]:
        """Return, by key and in order of ID, what the headers say of each patient who has a lesion."""
        patients: dict[str, list[Series]] = {}
        sql = "SELECT DISTINCT patient, said FROM studies WHERE patient IN (SELECT patient FROM lesions)"
        for patient, said in self.db.rows(f"{sql} ORDER BY patient_id, said"):
            patients.setdefault(patient, []).append(parse(Series, said))
        return patients

    def results(self) -> Iterator[StudyResult]:
        """Yield the rows of studies.csv: each study, and then each worklist line that matched none."""
        yield from map(self.study, self.keys())
        yield from self.unmatched()

    def version(self, patient_key: str | None = None) -> int:
        """Return a number that rises with every change, in the whole store or for one patient."""
        if patient_key is None:
            return self.db.value("SELECT max(id) FROM log") or 0
        return self.db.value("SELECT max(id) FROM log WHERE patient = ?", patient_key) or 0

    def chart(self, key: str) -> Chart:
        """Return the chart of a study and of its patient's other studies that show lesions."""
        with self.db.transaction(write=False):
            return self._chart(*self._related(key))

    def _patient_key(self, key: str) -> str:
        if not (patient := self.db.value("SELECT patient FROM studies WHERE study = ?", key)):
            raise InputError("the result folder holds no such study")
        return patient

    def _related(self, key: str) -> tuple[str, list[str]]:
        patient = self._patient_key(key)
        others = self.db.rows("SELECT DISTINCT study FROM readings WHERE patient = ? AND lesion != ''", patient)
        return patient, list(dict.fromkeys([key, *(other for (other,) in others)]))

    def _chart(self, patient: str, keys: Sequence[str]) -> Chart:
        return self._chart_at(patient, frozenset(keys), self.version(patient), self.db.rollbacks)

    def _read_chart(self, patient: str, keys: frozenset[str], *_state: int) -> Chart:
        db, studies = self.db, []
        bodies = db.rows("SELECT body FROM decisions WHERE patient = ?", patient)
        events: list[Reading | Decision] = [parse(Decision, body) for (body,) in bodies]
        for key in keys:
            if stored := enrolment.stored_study(db, key):
                runs = {n: parse(Run, body) for n, body in db.rows("SELECT id, body FROM runs WHERE study = ?", key)}
                files = parse(Files, db.value("SELECT body FROM files WHERE study = ?", key) or "{}")
                studies.append(StoredStudy(stored[0], stored[2], stored[3], dict(sorted(runs.items())), files))
                events += [parse(Reading, b) for (b,) in db.rows("SELECT body FROM readings WHERE study = ?", key)]
        return Chart(studies, dict(db.rows("SELECT uid, name FROM lesions WHERE patient = ?", patient)), events)

    def record(self, key: str, observations: Sequence[Observation], run: Run) -> list[str]:
        """Add a run, file each observation under its lesion or structure, and return the id of each one's entry.

        An observation that says just what the last of its kind said adds no reading.
        """
        with self.db.transaction():
            chart = self.chart(key)
            result = chart.results[key]
            patient, entries = result.study.patient_key, {entry.id: entry for entry in result.entries}
            filing = Filing(key, result.entries, dict(chart.lesions), chart.older(key))
            resolved = [
                replace(o, finding=replace(o.finding, tracking_uid=chart.resolve(o.finding.tracking_uid)))
                for o in observations
            ]
            subjects = filing.file(resolved)
            for uid in filing.lesions.keys() - chart.lesions.keys():
                self.db.insert("lesions", patient, uid, filing.lesions[uid].name)
            ever_linked = {e.subject for e in chart.events if isinstance(e, Decision) and e.action == "link"}
            links = {uid: other for uid, other in filing.links if uid not in ever_linked}
            for uid, other in links.items():
                self._decide(patient, "link", "follow-up", subject=uid, value=other)
            run_id = self.add_run(patient, key, run)
            content = self.db.value("SELECT content FROM places WHERE study = ? ORDER BY id DESC", key)
            for observation, subject in zip(resolved, subjects, strict=True):
                if _is_repeat(observation, entries.get(subject), run, content):
                    continue
                linked = observation.source != "earlier study" and observation.finding.tracking_uid == subject
                details = {"run": run_id, "content": content, "linked": linked, "by_hand": run.by_hand}
                details["from_store"] = observation.source == "earlier study" and subject in filing.older
                if observation.maker == "model":
                    details |= {"model_name": run.model_name, "model_hash": run.model_hash}
                self.add_stored_reading(patient, key, subject, observation, subject in filing.lesions, **details)
            return [links.get(subject, subject) for subject in subjects]

    def add_run(self, patient: str, key: str, run: Run, time: str = "") -> int:
        """Add a run as it is, inside a transaction, and return its id."""
        run_id, _ = self.db.next_id(patient, key, time)
        self.db.insert("runs", run_id, patient, key, to_json(run))
        return run_id

    def add_stored_reading(
        self, patient: str, key: str, subject: str, observation: Observation, is_lesion: bool, **details: Any
    ) -> None:
        """Add a reading under a known entry, inside a transaction. `details` are attributes of the `Reading`."""
        number, time = self.db.next_id(patient, key, details.pop("time", ""))
        details.setdefault("mark", f"f{digest(key, subject, observation)}")
        reading = Reading(**vars(observation), id=number, study=key, subject=subject, time=time, **details)
        self.db.insert("readings", number, patient, key, subject * is_lesion, reading.mark, to_json(reading))

    def _decide(self, patient: str, action: Action, author: str, *, time: str = "", **details: Any) -> Decision:
        number, time = self.db.next_id(patient, details.get("study", ""), time)
        decision = Decision(number, action, author, time, **details)
        self.db.insert("decisions", number, patient, decision.study, decision.subject, to_json(decision))
        return decision

    def excerpt(self, key: str) -> Excerpt:
        """Return the rows on which a study's result depends, for a worker that cannot see the result folder."""
        with self.db.transaction(write=False):
            patient, keys = self._related(key)
            rows = {t: self.db.rows(f"SELECT * FROM {t} WHERE patient = ?", patient) for t in ("lesions", "decisions")}
            for table in ("studies", "places", "runs", "readings", "files"):
                rows[table] = [row for k in keys for row in self.db.rows(f"SELECT * FROM {table} WHERE study = ?", k)]
            return rows | {"log": [(self.version(), patient, key, "")]}

    @classmethod
    def of(cls, excerpt: Excerpt) -> Self:
        """Return a store in memory that holds an excerpt."""
        store = cls()
        with store.db.transaction():
            for table, rows in excerpt.items():
                for row in rows:
                    store.db.insert(table, *row)
        return store

    def set_files(self, key: str, files: Files) -> None:
        """Note which files now show a study."""
        with self.db.transaction():
            patient = self._patient_key(key)
            self.db.next_id(patient, key)
            self.db.rows("REPLACE INTO files VALUES (?, ?, ?)", key, patient, to_json(files))

    def unmatched(self) -> list[StudyResult]:
        """Return a result for each line of the latest worklist, and each report file, that fits no single study."""
        return [parse(StudyResult, body) for (body,) in self.db.rows("SELECT body FROM unmatched ORDER BY id")]

    def set_unmatched(self, results: Sequence[StudyResult]) -> None:
        """Replace them with those of a new batch."""
        with self.db.transaction():
            self.db.rows("DELETE FROM unmatched")
            for result in results:
                self.db.insert("unmatched", None, to_json(result))

    def add_delivery(self, result: StudyResult, url: str, problem: str = "") -> None:
        """Note that a study's DICOM objects have reached a PACS, or why they have not."""
        key, patient = result.study.key, result.study.patient_key
        with self.db.transaction():
            number, _ = self.db.next_id(patient, key)
            self.db.insert("deliveries", number, patient, key, digest(result.dicom_files), digest(url), problem)

    def delivery(self, result: StudyResult, url: str | None = None) -> str:
        """Return "sent" if these very objects have reached `url`, or without it a PACS; else why not, or ""."""
        sql = "SELECT receiver, problem FROM deliveries WHERE study = ? AND objects = ? ORDER BY id"
        tries = self.db.rows(sql, result.study.key, digest(result.dicom_files))
        problems = [problem for receiver, problem in tries if url is None or receiver == digest(url)]
        return "" if not problems else f"not sent: {problems[-1]}" if problems[-1] else "sent"


def _content(identity: Series, path: str) -> str:
    return "" if identity.study_uid else enrolment.content_of(path)


def _is_repeat(observation: Observation, entry: Entry | None, run: Run, content: str) -> bool:
    if not entry or observation.source == "reader" or (observation.finding.has(UNUSABLE) and not entry.lesion):
        return False
    if run.by_hand and observation.fields:  # Someone may have set them otherwise since.
        return False
    kind = observation.source, observation.maker, run.by_hand
    same = [r for r in entry.history if isinstance(r, Reading) and (r.source, r.maker, r.by_hand) == kind]
    if observation.maker == "model":
        same = [r for r in same[-1:] if r.model_hash == run.model_hash and not (run.by_hand and r.id in entry.undone)]
    said = parse(Observation, to_json(observation))  # As it would be read back: tuples and floats.
    return any(r.content == content and all(getattr(r, k) == v for k, v in vars(said).items()) for r in same)
