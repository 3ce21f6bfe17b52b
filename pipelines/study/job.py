"""Measure what is asked of one study."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dicom_tools import Answer, Finding, InputError, Volume
from dicom_tools.files import File
from pipelines.results import Entry, StudyId, StudyResult
from pipelines.results.record import Source, StudyStatus
from pipelines.study.lesions import Located, merge, supersede
from pipelines.study.naming import name_lesions
from pipelines.study.requests import Request, Scans, Target

if TYPE_CHECKING:
    from medvlm_num import Measurer


class Job:
    """Collects a study's findings from each source, then gives them as one result.

    Where sources name the same lesion, the numbers of the one that was added first are kept.

    Args:
        keep_going: Record an unusable request as a declined entry, where otherwise it would raise InputError.
    """

    def __init__(self, study: StudyId, scans: Scans, measurer: Measurer, *, keep_going: bool = False) -> None:
        self.study, self.scans, self._measurer, self._keep_going = study, scans, measurer, keep_going
        self._items: list[Located] = []
        self._problems: list[str] = []

    def __len__(self) -> int:
        return len(self._items)

    @contextmanager
    def attempt(self, source: Source, labels: Sequence[str] = ("",)) -> Iterator[None]:
        """Run a step on which the entries named `labels` depend."""
        try:
            yield
        except InputError as error:
            if not self._keep_going:
                raise
            for label in labels:
                self._problems.append(str(error))
                self._add(source, self.scans.default, Finding("declined", str(error), kind="", label=label))

    def _add(self, source: Source, volume: Volume, finding: Finding) -> None:
        self._items.append(Located(volume, Entry((source,), finding)))

    def add_requests(self, requests: Iterable[Request]) -> None:
        """Measure points, those of one volume in one batch, and answer questions."""
        points: dict[Volume, list[Target]] = {}
        questions: list[Target] = []
        for request in requests:
            with self.attempt("question" if request.question else "point", [request.question or request.label]):
                target = self.scans.target(request)
                (questions if request.question else points.setdefault(target.volume, [])).append(target)
        for volume, targets in points.items():
            with self.attempt("point", [target.request.label for target in targets]):
                if any(target.box_lps is not None for target in targets):
                    findings = [self._measurer.measure(volume, lps=t.point_lps, box_lps=t.box_lps) for t in targets]
                else:
                    findings = self._measurer.measure_many(volume, [np.asarray(t.point_lps) for t in targets])
                for target, finding in zip(targets, findings, strict=True):
                    self._add("point", volume, replace(finding, label=target.request.label))
        for target in questions:
            label = target.request.label or target.request.question
            with self.attempt("question", [label]):
                answer = self._measurer.ask(target.volume, target.request.question)
                self._items += [Located(target.volume, entry) for entry in _answer_entries(answer, label)]

    def add_annotations(self, files: Sequence[File]) -> None:
        """Measure the lesions that SR, SEG or RTSTRUCT files mark."""
        from pipelines.placing.annotations import annotated_findings

        def is_placed(file: File, volume: Volume) -> bool:
            return any(finding.point_lps for finding in annotated_findings(volume, [file], self._measurer))

        with self.attempt("annotation"):
            default = self.scans.default
            found = {default: annotated_findings(default, files, self._measurer)}
            if not all(finding.point_lps for finding in found[default]) and len(self.scans.volumes) > 1:
                homes = {f: next((v for v in self.scans.volumes if is_placed(f, v)), default) for f in files}
                found = {
                    volume: annotated_findings(volume, [f for f in files if homes[f] is volume], self._measurer)
                    for volume in homes.values()
                }
            for volume, findings in found.items():
                for finding in findings:
                    self._add("annotation", volume, finding)

    def add_report(self, text: str) -> None:
        """Find and measure the lesions whose sizes a report gives."""
        from pipelines.placing.reports import measure_report

        with self.attempt("report"):
            for volume, finding in measure_report(self.scans.volumes, text, self._measurer):
                self._add("report", volume, finding)

    def add_prior(self, prior_volume: Volume, prior_findings: Sequence[Finding]) -> None:
        """Find an earlier study's lesions again. One that the default volume does not cover may be in another."""
        from pipelines.followup import follow_up

        with self.attempt("earlier study"):
            items: dict[int, Located] = {}
            pending = list(range(len(prior_findings)))
            for volume in self.scans.covering():
                findings = follow_up(volume, prior_volume, [prior_findings[n] for n in pending], self._measurer)
                for n, finding in zip(list(pending), findings, strict=True):
                    items[n] = Located(volume, Entry(("earlier study",), finding), prior_findings[n])
                    if not finding.change or finding.change.outcome != "outside this scan":
                        pending.remove(n)
                if not pending:
                    break
            self._items += items.values()

    def finish(
        self, *, known: Sequence[Finding] = (), stored: Sequence[Entry] = (), added: bool = False
    ) -> tuple[StudyResult, list[Volume], int]:
        """Return the result, still without pictures or files; each entry's volume; and how many entries are old.

        Args:
            known: The patient's lesions in other studies, whose names a new lesion must not get.
            stored: What an earlier call measured in this study. Those not measured again come first in the result.
            added: Mark the new entries as asked for by hand.
        """
        old = [Located(self.scans.holding(entry.finding), entry) for entry in stored]
        new = [] if len(self._problems) == len(self._items) else merge(self._items)
        old, new = supersede(old, [replace(item, entry=replace(item.entry, added=added)) for item in new])
        items = name_lesions([*old, *new], self.study.key, known=known)
        volumes = [item.volume.axial() for item in items]
        result = StudyResult(
            self.study,
            *self._outcome([item.finding for item in items]),
            entries=tuple(item.entry for item in items),
            notes=tuple(dict.fromkeys(note for volume in volumes or [self.scans.default] for note in volume.notes)),
            model_name=self._measurer.model_name,
            model_hash=self._measurer.model_hash,
        )
        return result, volumes, len(old)

    def _outcome(self, findings: Sequence[Finding]) -> tuple[StudyStatus, str]:
        if not findings:
            return ("failed", self._problems[0]) if self._problems else ("skipped", "there was nothing to measure")
        doubtful = [finding for finding in findings if finding.status != "measured"]
        if not doubtful:
            return "measured", ""
        reason = self._problems[0] if self._problems else doubtful[0].reason
        more = f" (and {len(doubtful) - 1} more)" if len(doubtful) > 1 else ""
        return "declined" if all(f.status == "declined" for f in findings) else "review", reason + more


def _answer_entries(answer: Answer, label: str) -> Iterator[Entry]:
    """Give each structure in an answer its own entry."""
    kinds = answer.kind.split(" and ")
    _, *parts = re.split(f"(?:^|; )({'|'.join(map(re.escape, kinds))}): ", answer.reason)
    reasons = dict(zip(parts[::2], parts[1::2], strict=True))
    for kind in kinds:
        named, reason = label if kind == answer.kind else f"{kind}: {label}", reasons.get(kind, "")
        finding = Finding(answer.status, answer.reason, kind, named, key_slice=answer.key_slice, image=answer.image)
        if reasons:  # A doubt about one structure says nothing of the others.
            finding = replace(finding, status="review" if reason else "measured", reason=reason)
        entry = Entry(("question",), finding, answer)
        yield replace(entry, finding=replace(finding, status="declined")) if kind and not entry.measurements else entry
