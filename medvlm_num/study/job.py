"""Measure what is asked of one study."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dicom_tools import Answer, Finding, InputError, Objection, Volume
from dicom_tools.finding import Point
from medvlm_num.study.reports import report_text
from medvlm_num.study.request import Fields, Request
from medvlm_num.study.scans import Scans, Target

if TYPE_CHECKING:
    from medvlm_num import Measurer

Source = Literal["point", "annotation", "report", "earlier study", "question", "survey", "reader"]
Maker = Literal["model", "outline", "calipers"]
ReportMeasurer = Callable[[Sequence[Volume], str, "Measurer"], list[tuple[Volume, Finding]]]

UNUSABLE = "unusable input"  # The code of a row that stands for a request which could not be carried out.


@dataclass(frozen=True)
class Observation:
    """One finding, with what asked for it and who made it.

    Attributes:
        asked: The input behind it, as text: the points, the question, the quoted size or the mark.
        series: The label of the volume that it is on, as `medvlm studies` lists it.
        frame: That volume's Frame of Reference UID.
        answer: For a question, the whole reply, less its findings.
        maker: "outline" and "calipers" are a person's, and `author` names that person where known.
        fields: What the request said of the lesion.
        follows: For a followed lesion, the point in the earlier study from which the search began.
    """

    source: Source
    finding: Finding
    asked: str = field(default="", repr=False)
    series: str = ""
    frame: str = ""
    answer: Answer | None = None
    maker: Maker = "model"
    author: str = field(default="", repr=False)
    fields: Fields = field(default_factory=dict)
    follows: Point | None = None


class Job:
    """Carries out requests, and collects an `Observation` for each finding.

    Args:
        measure_report: In place of the usual way to find and measure the lesions that a report quotes.
        keep_going: Record an unusable request as a declined finding, where otherwise it would raise InputError.
    """

    def __init__(
        self,
        scans: Scans,
        measurer: Measurer,
        measure_report: ReportMeasurer | None = None,
        *,
        keep_going: bool = False,
    ) -> None:
        self.scans, self.measurer = scans, measurer
        self._measure_report, self._keep_going = measure_report, keep_going
        self.observations: list[Observation] = []
        self._used: dict[Volume, None] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader did or saw in the volumes that were measured."""
        return tuple(dict.fromkeys(note for v in self._used or [self.scans.default] for note in v.axial().notes))

    def add(self, source: Source, volume: Volume, finding: Finding, **details: Any) -> None:
        """Keep a finding. `details` are further attributes of its `Observation`."""
        self._used[volume] = None
        frame = volume.series.frame_of_reference_uid if volume.series else ""
        self.observations.append(Observation(source, finding, series=self.scans.label(volume), frame=frame, **details))

    def decline(self, source: Source, why: str, request: Request | None = None, **names: Any) -> None:
        """Keep a row that says why something could not be done. `names` are attributes of its finding."""
        details: dict[str, Any] = {"asked": why}
        if request:
            details, names["label"] = {"asked": request.asked, "fields": request.fields}, _label(request)
        finding = Finding("declined", kind="", **names).objected(Objection("declined", UNUSABLE, why))
        self.observations.append(Observation(source, finding, **details))

    @contextmanager
    def attempt(self, source: Source, requests: Sequence[Request | None] = (None,)) -> Iterator[None]:
        """Run a step on which `requests` depend."""
        try:
            yield
        except InputError as error:
            if not self._keep_going:
                raise
            for request in requests:
                self.decline(source, str(error), request)

    def add_requests(self, requests: Iterable[Request]) -> None:
        """Measure the points, those of one volume in one batch, and then see to the other requests."""
        points: dict[Volume, list[Target]] = {}
        others = []
        for request in requests:
            if not request.has_point:
                others.append(request)
                continue
            with self.attempt("point", [request]):
                target = self.scans.target(request)
                points.setdefault(target.volume, []).append(target)
        for volume, targets in points.items():
            with self.attempt("point", [target.request for target in targets]):
                self._add_points(volume, targets)
        for request in others:
            if request.report:
                with self.attempt("report"):
                    self.add_report(report_text(request.report, self.scans.study))
            else:
                with self.attempt("question" if request.question else "survey", [request]):
                    self._add_answers(self.scans.target(request).volume, request)

    def add_report(self, text: str) -> None:
        """Find and measure the lesions whose sizes a report gives."""
        from medvlm_num.placing.reports import measure_report  # SciPy is slow to import, and a click needs none.

        for volume, finding in (self._measure_report or measure_report)(self.scans.volumes, text, self.measurer):
            said = finding.reported
            quoted = f"{said.side} {said.site} {' x '.join(f'{mm:g}' for mm in said.values_mm)} mm" if said else ""
            self.add("report", volume, finding, asked=quoted.strip())

    def _add_points(self, volume: Volume, targets: Sequence[Target]) -> None:
        plain = [np.asarray(target.point_lps) for target in targets if not target.hints]
        measured = iter(self.measurer.measure_many(volume, plain) if plain else ())
        findings = [
            self.measurer.measure(volume, lps=t.point_lps, **t.hints) if t.hints else next(measured) for t in targets
        ]
        for request, finding in zip((target.request for target in targets), findings, strict=True):
            finding = replace(finding, label=request.label)
            self.add("point", volume, finding, asked=request.asked, fields=request.fields)

    def _add_answers(self, volume: Volume, request: Request) -> None:
        source: Source = "question" if request.question else "survey"
        answers = [self.measurer.ask(volume, request.question)] if request.question else self.measurer.survey(volume)
        for answer in answers:
            findings = answer.findings or (_as_finding(answer),)
            for finding in findings:
                label = _label(request) or finding.kind
                label = f"{finding.kind}: {label}" if request.question and len(findings) > 1 else label
                reply = replace(answer, findings=())
                self.add(source, volume, replace(finding, label=label), asked=request.question, answer=reply)
        if not answers:
            self.decline(source, "the model sees no structure that it knows in this scan")


def as_asked(parts: Iterable[tuple[Answer | None, Finding]]) -> list[Finding | Answer]:
    """Return what a `Measurer` gives: each lesion's finding, and each answer once, with its findings put back."""
    results: list[Finding | Answer] = []
    for answer, own in groupby(parts, lambda part: part[0]):
        findings = tuple(finding for _, finding in own)
        results += [replace(answer, findings=findings if answer.kind else ())] if answer else findings
    return results


def _label(request: Request) -> str:
    return request.label or request.question


def _as_finding(answer: Answer) -> Finding:
    """Give a row to a reply that names no structure: free text, or a question that was declined."""
    finding = Finding("measured", kind=answer.kind, key_slice=answer.key_slice, image=answer.image)
    finding = replace(finding, others=answer.measurements)
    if answer.status == "measured":
        return finding
    return finding.objected(Objection(answer.status, "answer", answer.reason))
