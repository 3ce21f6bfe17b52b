"""Carry out a reader's edits: ask the model where needed, and add the outcome to the store."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dicom_tools import Finding, InputError, Objection
from dicom_tools.finding import Point
from medvlm_num.study import Observation, Request
from pipelines.response import patient_response
from pipelines.results import Conflict, Reading, ResultFolder, Run
from pipelines.results.calipers import caliper_finding
from pipelines.study import StudyJob, priors
from pipelines.view import edits
from pipelines.view.exporter import Exporter
from pipelines.view.library import Library

if TYPE_CHECKING:
    from medvlm_num import Measurer
    from pipelines.batch.delivery import Delivery

MAX_FURTHER_POINTS = 40
_STALE = "this has been changed elsewhere since you saw it: look at it again"


@dataclass(frozen=True)
class EditResult:
    """What an edit did.

    Attributes:
        entry: The finding to show.
        events: The ids of the readings and decisions that it added, by which it is undone.
        declined: Why the model gave no answer. Then nothing was stored: a stray click must not become a lesion.
    """

    entry: str = ""
    events: tuple[int, ...] = ()
    declined: str = ""


class Desk:
    """A folder of scans, an open result folder and a model. Call `close` to finish writing the files.

    Args:
        delivery: Where signed studies can be sent.
    """

    def __init__(self, root: Path, folder: ResultFolder, measurer: Measurer, delivery: Delivery | None = None) -> None:
        self.folder, self.store, self.delivery = folder, folder.store, delivery
        self.library = Library(root, self.store)
        self.exporter = Exporter(folder)
        self._measurer, self._model = measurer, (measurer.model_name, measurer.model_hash)
        self._measuring = threading.Lock()

    def close(self) -> None:
        """Bring the folder's files up to date."""
        self.exporter.close()

    def apply(self, key: str, edit: edits.Edit) -> EditResult:
        """Carry out an edit of a study, wholly or not at all.

        Raises:
            Conflict: What it changes is newer than what the reader saw.
        """
        match edit:
            case edits.Click():
                return self._click(key, edit)
            case edits.Ask():
                return self._ask(key, edit)
            case edits.Follow():
                return self._follow(key, edit)
            case edits.CalipersEdit():
                volume = self.library.open(key).stack(edit.series).volume
                frame = volume.series.frame_of_reference_uid if volume.series else ""
                finding = caliper_finding(volume, *edit.lines)
                drawn = Observation("reader", finding, "", edit.series, frame, maker="calipers", author=edit.author)
                return self._add(key, drawn, edit)
            case _:
                return self._write(key, lambda: self._decide(key, edit))

    def time_point(self, key: str) -> list[str]:
        """Return the keys of the studies that are signed together with this one."""
        visits = patient_response(self.store.patient(self.store.study(key).study.patient_key))
        return next((list(visit.studies) for visit in visits if key in visit.studies), [key])

    def send(self, key: str) -> None:
        """Send a signed time point's DICOM objects to the PACS, or raise InputError."""
        keys = self.time_point(key)
        if not self.delivery:
            raise InputError("there is no PACS to send to: start medvlm view with --send URL")
        if not all(self.store.study(other).signature for other in keys):
            raise InputError("only a signed time point is sent: sign it first")
        self.exporter.flush()
        if not any(self.store.study(other).dicom_files for other in keys):
            raise InputError("this time point has no DICOM objects to send")
        for problem in self.delivery.send(self.folder, keys=keys)[1].values():
            raise InputError(f"it is signed, but was not sent: {problem}")

    def _write(self, key: str, change: Callable[[], str]) -> EditResult:
        with self.exporter.changing(key), self.store.db.transaction():
            before = self.store.version()
            entry = change()
            return EditResult(entry, tuple(event.id for event in self.store.chart(key).events if event.id > before))

    def _add(self, key: str, observation: Observation, edit: edits.Edit) -> EditResult:
        def add() -> str:
            entry = self.store.add_reading(key, observation, entry_id=edit.entry, expect=edit.expect, model=self._model)
            if entry.reading.maker != observation.maker and observation.finding.measurements:
                raise InputError("a person's measurement outranks the model's: move its calipers, or take it back")
            if entry.state in ("gone", "too small") or not observation.finding.measurements:
                state = "" if observation.finding.measurements else "present"
                self.store.set_state(key, entry.id, state, author=edit.author)
            return entry.id

        return self._write(key, add)

    def _run(self, key: str, work: Callable[[StudyJob], None]) -> list[Observation]:
        job = StudyJob(self.library.open(key).scans, self._measurer)
        with self._measuring:
            work(job)
        return job.observations

    def _click(self, key: str, edit: edits.Click) -> EditResult:
        request = Request(lps=edit.point, series=edit.series)
        if edit.action != "measure":
            reading = self.store.study(key).entry(edit.entry).reading
            points = further_points(reading)
            points[edit.action].append(edit.point)
            if not reading.finding.point_lps:
                raise InputError("this finding has no place yet: click it with the Measure tool first")
            if sum(map(len, points.values())) > MAX_FURTHER_POINTS:
                raise InputError(f"a lesion takes {MAX_FURTHER_POINTS} further clicks at most: draw its calipers")
            request = replace(
                request, lps=reading.finding.point_lps, include_lps=points["include"], exclude_lps=points["exclude"]
            )
        (observation,) = self._run(key, lambda job: job.add_requests([request]))
        finding = observation.finding
        if finding.status == "declined":
            if not edit.keep:
                return EditResult(edit.entry, declined=finding.reason)
            finding = replace(finding, kind="lesion")  # The reader says so.
        return self._add(key, replace(observation, finding=finding, author=edit.author), edit)

    def _ask(self, key: str, edit: edits.Ask) -> EditResult:
        request = Request(question=edit.question, series=edit.series)
        observations = self._run(key, lambda job: job.add_requests([request]))
        if all(observation.finding.status == "declined" for observation in observations):
            answer = observations[0].answer
            return EditResult(declined=answer.text if answer else observations[0].finding.reason)
        return self._record(key, observations, edit)

    def _follow(self, key: str, edit: edits.Follow) -> EditResult:
        result = self.store.study(key)
        here = {entry.id for entry in result.entries if entry.reading.finding.point_lps or entry.state}
        earlier = priors(self.store.patient(result.study.patient_key), result.study)
        if not (missing := [(then, entry) for then, entry in earlier if entry.id not in here]):
            raise InputError("no earlier lesion is left to find in this study")
        return self._record(key, self._run(key, lambda job: job.add_earlier(missing)), edit)

    def _record(self, key: str, observations: list[Observation], edit: edits.Edit) -> EditResult:
        asked = [replace(observation, author=edit.author) for observation in observations]
        return self._write(key, lambda: next(iter(self.store.record(key, asked, Run(*self._model, by_hand=True))), ""))

    def _decide(self, key: str, edit: edits.Edit) -> str:
        store, entry, author, expect = self.store, edit.entry, edit.author, edit.expect
        match edit:
            case edits.Judge(action="comment"):
                said = [(comment.author, comment.comment) for comment in store.study(key).entry(entry).comments]
                if said[-1:] != [(author, edit.comment)]:  # The page sends an edit again if no reply came.
                    store.comment(key, entry, edit.comment, author=author)
            case edits.Judge():
                judge = store.accept if edit.action == "accept" else store.reject
                judge(key, entry, author=author, expect=expect, comment=edit.comment)
            case edits.Describe(action="lesion"):
                store.set_lesion(key, entry, author=author, expect=expect, **edit.fields)  # type: ignore[misc]
            case edits.Describe():
                store.set_study(key, author=author, expect=expect, **edit.fields)  # type: ignore[misc]
            case edits.Choose(action="link"):
                return self._link(key, edit)
            case edits.Choose():
                if all(other.id != entry for other in store.study(key).entries):
                    unmeasured = Finding("declined").objected(Objection("declined", "not measured", "not measured"))
                    expect = store.add_reading(
                        key, Observation("reader", unmeasured, author=author), entry_id=entry
                    ).version
                store.set_state(key, entry, edit.value, author=author, expect=expect)
            case edits.Undo():
                self._undo(key, edit)
            case edits.Sign():
                store.sign(self.time_point(key), author=author, expect=expect)
        return entry

    def _link(self, key: str, edit: edits.Choose) -> str:
        """A lesion that was only just clicked is filed anew under the other, which leaves earlier signatures be."""
        store, entry = self.store, self.store.study(key).entry(edit.entry)
        events = [event for event in store.history(key, entry.id) if event.id not in entry.undone]
        clicks = [e for e in events if isinstance(e, Reading) and e.source == "reader" and e.study == key]
        is_taken = any(other.id == edit.value for other in store.study(key).entries)
        if len(clicks) < len(events) or is_taken or entry.version > edit.expect:
            store.link(key, entry.id, edit.value, author=edit.author, expect=edit.expect)
            return edit.value
        for reading in clicks:
            store.undo(key, reading.id, author=edit.author)
            said = Observation(**{field.name: getattr(reading, field.name) for field in fields(Observation)})
            store.add_reading(key, said, entry_id=edit.value, model=(reading.model_name, reading.model_hash))
        return edit.value

    def _undo(self, key: str, edit: edits.Undo) -> None:
        chart = self.store.chart(key)
        if chart.results[key].version > edit.expect:
            raise Conflict(_STALE)
        for event in sorted(edit.events, reverse=True):
            self.store.undo(key, event, author=edit.author)


def further_points(reading: Reading) -> dict[str, list[Point]]:
    """Return the points that were added to a reading's lesion, and those that were taken from it."""
    asked = json.loads(reading.asked) if reading.source in ("reader", "point") and reading.asked[:1] == "{" else {}
    return {name: list(map(tuple, asked.get(f"{name}_lps", ()))) for name in ("include", "exclude")}
