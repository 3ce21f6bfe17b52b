"""A patient's readings and decisions, turned into what now holds. Every output is made from this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dicom_tools import Finding
from medvlm_num.study.job import UNUSABLE
from medvlm_num.text import NODE
from pipelines.results.current import current
from pipelines.results.record import (
    LESION_FIELDS,
    Decision,
    Entry,
    Files,
    Reading,
    Run,
    StudyId,
    StudyResult,
    StudyStatus,
    TrackedLesion,
    digest,
)
from pipelines.results.restating import restate
from pipelines.results.sites import site_in


@dataclass
class StoredStudy:
    """One study's rows. `runs` are by id, oldest first, and `content` is that of its volume file when last seen."""

    study: StudyId
    content: str = ""
    supplied: dict[str, tuple[float, ...]] = field(default_factory=dict)
    runs: dict[int, Run] = field(default_factory=dict)
    files: Files = field(default_factory=Files)


class Chart:
    """What holds for one patient.

    Args:
        names: The name that each lesion was given at first, by UID.
        events: The readings and decisions, in any order.

    Attributes:
        lesions: By UID, less those that have been linked to another.
        results: By study key, the earliest first.
    """

    def __init__(
        self, studies: Iterable[StoredStudy], names: Mapping[str, str], events: Iterable[Reading | Decision]
    ) -> None:
        self._studies = {s.study.key: s for s in sorted(studies, key=lambda s: (s.study.date, s.study.key))}
        self._order = {key: n for n, key in enumerate(self._studies)}
        self.events = sorted(events, key=lambda event: event.id)
        undone: set[int] = set()
        for event in reversed(self.events):  # An undo can itself be undone.
            if isinstance(event, Decision) and event.action == "undo" and event.id not in undone:
                undone.add(event.about)
        self.undone = frozenset(undone)
        self._links = {d.subject: d.value for d in self._decisions(self.events, "link")}
        self._about: dict[str, dict[str, list[Reading | Decision]]] = defaultdict(lambda: defaultdict(list))
        for event in self.events:
            self._about[event.study][self.resolve(event.subject)].append(event)
        self.lesions = {uid: self._lesion(uid, name) for uid, name in names.items() if uid not in self._links}
        self._earlier: dict[str, list[tuple[str, Entry]]] = defaultdict(list)
        self._signed: list[tuple[str, Any]] = []
        results = [self._result(stored) for stored in self._studies.values()]
        self.results = {result.study.key: self._with_signature(result) for result in results}

    def resolve(self, uid: str) -> str:
        """Return the UID by which a lesion now goes."""
        for _ in self._links:
            uid = self._links.get(uid, uid)
        return uid

    def older(self, key: str) -> set[str]:
        """Return the UIDs of the lesions that a study before this one shows."""
        date = self._studies[key].study.date
        return {uid for uid, seen in self._earlier.items() if any("" < then < date for then, _ in seen)}

    def _decisions(self, events: Iterable[Reading | Decision], *actions: str) -> list[Decision]:
        return [e for e in events if isinstance(e, Decision) and e.action in actions and e.id not in self.undone]

    def _current(self, events: Iterable[Reading | Decision]) -> tuple[Reading, Decision | None]:
        live = (event for event in events if event.id not in self.undone)
        return current([e for e in live if isinstance(e, Reading) or e.action in ("accept", "reject")])

    def _lesion(self, uid: str, name: str) -> TrackedLesion:
        events = [e for key in ("", *self._studies) for e in self._about[key].get(uid, ()) if e.id not in self.undone]
        readings = [event for event in events if isinstance(event, Reading)]
        fields: dict[str, Any] = {}
        # What a person sets outranks a worklist, which is read again in every run.
        for event in sorted(events, key=lambda e: (isinstance(e, Decision) or e.by_hand, e.id)):
            fields |= {key: value for key, value in event.fields.items() if key in LESION_FIELDS}
        name = fields.get("name") or name
        start = min((reading.study for reading in readings), key=self._order.__getitem__, default="")
        first = [reading.finding for reading in readings if reading.study == start]
        # A new model's opinion of the site counts only where its reading does.
        counting = [self._current(self._about[start][uid])[0].finding] if first else []
        guesses = [
            *(site_in(text) for text in (name, *(finding.label for finding in first))),
            *(finding.reported.site for finding in first if finding.reported),
            *(finding.site for finding in (*counting, *first) if finding.measurements),
        ]
        guessed = next(filter(None, guesses), "")
        if guessed in ("mediastinum", "hilum", "axilla", "retroperitoneum") and NODE in guesses:
            guessed = NODE
        site, node = fields.get("site") or guessed, fields.get("node")
        node = (site_in(site) or guessed) == NODE if node is None else node
        site = fields.get("site") or (NODE if node else "" if site == NODE else site)
        return TrackedLesion(uid, name, node, site, fields.get("target"), fields.get("new"))

    def _entry(self, stored: StoredStudy, subject: str, events: Sequence[Reading | Decision]) -> Entry | None:
        readings = [event for event in events if isinstance(event, Reading) and event.id not in self.undone]
        lesion, batches = self.lesions.get(subject), [n for n, run in stored.runs.items() if not run.by_hand]
        # A row about an unusable file lasts until a later batch no longer meets that.
        passed = not lesion and all(r.finding.has(UNUSABLE) and r.run < max(batches, default=0) for r in readings)
        if passed or not readings:
            return None
        reading, verdict = self._current(events)
        states = [decision.fields["state"] for decision in self._decisions(events, "set") if "state" in decision.fields]
        history = tuple(sorted([*events, *self._about[""].get(subject, ())], key=lambda event: event.id))
        entry = Entry(
            subject,
            reading.finding,
            reading,
            tuple(dict.fromkeys([reading.source, *(other.source for other in readings)])),
            lesion,
            verdict,
            str(states[-1] or "") if states else "",
            history,
            frozenset(event.id for event in history if event.id in self.undone),
            history[-1].id,
        )
        earlier = [(date, before) for date, before in self._earlier[subject] if "" < date < stored.study.date]
        entry = replace(entry, finding=restate(entry, readings, stored.study.date, earlier, stored.content))
        if lesion:
            self._earlier[subject].append((stored.study.date, entry))
        return replace(entry, picture=stored.files.pictures.get(entry.look))

    def _result(self, stored: StoredStudy) -> StudyResult:
        about = self._about[stored.study.key]
        entries = [e for subject, events in about.items() if subject and (e := self._entry(stored, subject, events))]
        runs = list(stored.runs.values())
        fields: dict[str, Any] = {}
        by_hand = [(n, run) for n, run in stored.runs.items() if run.by_hand]
        by_hand += [(decision.id, decision) for decision in self._decisions(about.get("", ()), "set")]  # type: ignore[misc]
        for said in (*(run for run in runs if not run.by_hand), *(said for _, said in sorted(by_hand))):
            fields |= said.fields
        result = StudyResult(
            stored.study,
            *_outcome([entry.finding for entry in entries if entry.decision != "rejected"], runs, bool(entries)),
            tuple(entries),
            tuple(dict.fromkeys(note for run in {run.by_hand: run for run in runs}.values() for note in run.notes)),
            stored.supplied,
            next((run for run in reversed(runs) if not run.by_hand), runs[-1] if runs else Run()),
            fields.get("visit") or "",
            bool(fields.get("baseline")),
            version=max([0, *(entry.version for entry in entries), *(event.id for event in about.get("", ()))]),
            made=stored.files,
        )
        if lesions := [_signed(entry) for entry in entries if entry.lesion]:
            self._signed.append((stored.study.date, (result.visit, result.baseline, lesions)))
        return result

    def _with_signature(self, result: StudyResult) -> StudyResult:
        """A response rests on the earlier dates too, so a signature covers their lesions."""
        before = [state for date, state in self._signed if date <= result.study.date]
        own = [_signed(entry) for entry in result.entries if not (entry.lesion or entry.finding.has(UNUSABLE))]
        signable = digest(own, before)
        signatures = self._decisions(self._about[result.study.key].get("", ()), "sign")
        standing = signatures[-1] if signatures and signatures[-1].value == signable else None
        return replace(result, signable=signable, signature=standing)


def _signed(entry: Entry) -> tuple[Any, ...]:
    """A change that is undone still needs a new signature, so the count of changes is part of what is signed."""
    changes = sum(isinstance(event, Decision) and event.action != "comment" for event in entry.history)
    return entry.id, entry.reading.id, entry.finding.status, entry.lesion, changes


def _outcome(findings: Sequence[Finding], runs: Sequence[Run], has_entries: bool) -> tuple[StudyStatus, str]:
    if runs and (runs[-1].status == "failed" or (runs[-1].status and not has_entries)):
        return runs[-1].status or "failed", runs[-1].reason
    if not findings:
        return (
            ("declined", "every finding was rejected") if has_entries else ("skipped", "there was nothing to measure")
        )
    doubtful = sorted((f for f in findings if f.status != "measured"), key=lambda finding: not finding.has(UNUSABLE))
    if not doubtful:
        return "measured", ""
    reason = doubtful[0].reason + (f" (and {len(doubtful) - 1} more)" if len(doubtful) > 1 else "")
    if all(finding.has(UNUSABLE) for finding in findings):
        return "failed", reason
    return "declined" if all(finding.status == "declined" for finding in findings) else "review", reason
