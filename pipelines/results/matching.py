"""Which of a patient's lesions a new observation is, so that none is counted twice."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from dicom_tools import Finding
from dicom_tools.finding import Point
from dicom_tools.uids import stable_uid
from medvlm_num.study.job import UNUSABLE, Observation
from medvlm_num.text import name_key
from pipelines.results.record import Entry, Reading, TrackedLesion, digest

SAME_POINT_MM = 1.0


def covers(finding: Finding, point: Point | None) -> bool:
    """Tell whether a point lies in a finding: in its outline, or else in its box, or else at its point."""
    if point is None:
        return False
    if finding.point_lps and math.dist(finding.point_lps, point) < SAME_POINT_MM:
        return True
    if finding.outline:
        return finding.outline.contains(point)
    return bool(finding.box and _in_box(finding, point))


def _in_box(finding: Finding, point: Iterable[float]) -> bool:
    box = finding.box
    return bool(box and all(lo <= x <= hi for lo, x, hi in zip(box.min_lps, point, box.max_lps, strict=True)))


def same_place(first: Observation, second: Observation) -> bool:
    """Each box must hold the other's centre: a nodule beside a mass may lie inside the mass's box."""
    a, b = first.finding, second.finding
    if first.frame and second.frame and first.frame != second.frame:
        return False
    if a.box and b.box:
        centres = [np.mean([box.min_lps, box.max_lps], axis=0) for box in (a.box, b.box)]
        return _in_box(a, centres[1]) and _in_box(b, centres[0])
    return covers(a, b.point_lps) or covers(b, a.point_lps)


def _unplaced_again(stored: Observation, new: Observation) -> bool:
    """Format 1 did not keep what was asked, so a row without a place is known by its label and its quoted size."""
    facts = [(o.source, o.finding.label, o.finding.reported and o.finding.reported.values_mm) for o in (stored, new)]
    return not (stored.asked or stored.finding.point_lps) and facts[0] == facts[1]


def is_lesion(observation: Observation) -> bool:
    """Tell whether it is tracked from study to study. Answers are not, nor are rows about an unusable file."""
    finding = observation.finding
    if observation.source in ("question", "survey"):
        return False
    return observation.source == "point" or bool(finding.tracking_uid) or not finding.has(UNUSABLE)


@dataclass
class Filing:
    """Files one run's observations under the entries of a study.

    Attributes:
        lesions: The patient's lesions by UID. New ones are added.
        older: The UIDs of those that an earlier study shows.
        links: Pairs of a lesion that was first seen here and the earlier one that follow-up has now shown it to be.
    """

    study: str
    entries: Sequence[Entry]
    lesions: dict[str, TrackedLesion]
    older: set[str]
    links: list[tuple[str, str]] = field(default_factory=list)
    _filed: list[tuple[str, Observation]] = field(default_factory=list)

    def file(self, observations: Sequence[Observation]) -> list[str]:
        """Return each observation's entry id. The surer ways to tell have their turn first, for all of them."""
        subjects: dict[int, str] = {}
        # The model's check of a person's mark belongs with that mark, however far off it is.
        marked = {n: o for n, o in enumerate(observations) if o.source == "annotation"}
        drawn = {o.asked: n for n, o in marked.items() if o.maker != "model" and o.asked}
        checks = {n: drawn[o.asked] for n, o in marked.items() if o.maker == "model" and o.asked in drawn}
        for step in (self._by_identifier, self._by_place, self._by_request, self._by_label, self._as_new):
            for n, observation in enumerate(observations):
                if n not in subjects and n not in checks and (subject := step(observation)):
                    subjects[n] = subject
                    self._filed.append((subject, observation))
        return [subjects[checks.get(n, n)] for n in range(len(observations))]

    def _by_identifier(self, observation: Observation) -> str:
        finding = observation.finding
        if not is_lesion(observation):
            series = observation.series if observation.source == "question" else ""
            return digest(observation.source, observation.asked, finding.kind, series)
        uid = finding.tracking_uid
        if observation.source != "earlier study" or not uid:
            return uid if uid in self.lesions else ""
        self.lesions.setdefault(uid, TrackedLesion(uid, self._free_name(finding)))
        for entry in self.entries if finding.long_axis else ():
            unfollowed = entry.lesion and entry.id not in self.older and "earlier study" not in entry.sources
            if unfollowed and entry.id != uid and same_place(entry.reading, observation):
                self.links.append((entry.id, uid))
        return uid

    def _by_place(self, observation: Observation) -> str:
        stored = [(entry.id, entry.reading) for entry in self.entries if entry.lesion]
        near = [uid for uid, other in (*self._filed, *stored) if uid in self.lesions and same_place(other, observation)]
        named = [uid for uid in near if name_key(self.lesions[uid].name) == name_key(observation.finding.label)]
        return next(iter(named or near), "")

    def _by_request(self, observation: Observation) -> str:
        """A report may quote one size twice, so each stored entry answers to one of a run's requests."""
        key = observation.source, observation.asked
        filed = [(uid, other) for uid, other in self._filed if (other.source, other.asked) == key]
        if observation.source == "point" and filed:
            return filed[0][0]
        for entry in self.entries:
            asked = {(event.source, event.asked) for event in entry.history if isinstance(event, Reading)}
            again = (observation.asked and key in asked) or _unplaced_again(entry.reading, observation)
            if entry.lesion and again and entry.id not in dict(filed):
                return entry.id
        return ""

    def _by_label(self, observation: Observation) -> str:
        """A point under a known name corrects that lesion, unless another point of this run has claimed it."""
        label = name_key(observation.finding.label)
        claimed = {uid for uid, other in self._filed if other.source == "point"}
        known = (uid for uid, lesion in self.lesions.items() if name_key(lesion.name) == label and uid not in claimed)
        return next(known, "") if label and observation.source == "point" else ""

    def _as_new(self, observation: Observation) -> str:
        if same := self._by_place(observation) or (observation.source == "point" and self._by_request(observation)):
            return same
        finding, name = observation.finding, self._free_name(observation.finding)
        place = finding.point_lps and np.round(finding.point_lps).astype(int).tolist()
        uid = finding.tracking_uid or stable_uid("lesion", self.study, name, place)
        while not finding.tracking_uid and uid in self.lesions:  # Its first bearer has been renamed.
            uid = stable_uid(uid)
        self.lesions.setdefault(uid, TrackedLesion(uid, name))
        return uid

    def _free_name(self, finding: Finding) -> str:
        stem, taken = finding.tracking_id or finding.label, {name_key(known.name) for known in self.lesions.values()}
        names = (f"Lesion {n}" if not stem else stem if n == 1 else f"{stem} ({n})" for n in count(1))
        return next(name for name in names if name_key(name) not in taken)
