"""The one rule that picks a lesion's current reading, and what a reader has decided of it."""

from __future__ import annotations

from collections.abc import Sequence

from medvlm_num.study.job import UNUSABLE
from pipelines.results.record import Decision, Reading

_SOURCES = ("reader", "point", "annotation", "report", "earlier study", "question", "survey")  # The surest first.


def current(events: Sequence[Reading | Decision]) -> tuple[Reading, Decision | None]:
    """Return the reading that counts, and the verdict that stands on it.

    A reader's calipers come first, then an outline that a person drew, then the model's answer. Among the model's
    answers the order is: the one that a reader accepted, the last that was asked for by hand, and then the latest
    from the surest source that measured anything. A rejection holds for later runs and models too, until a person
    points at the lesion anew.

    Args:
        events: One entry's readings and verdicts that were not undone, oldest first, with at least one reading.
    """
    readings: dict[int, Reading] = {}
    verdict: Decision | None = None
    for event in events:
        if isinstance(event, Decision):
            verdict = event if event.action == "reject" or event.about in readings else verdict
            continue
        is_new = event.source == "point" and all(event.asked != other.asked for other in readings.values())
        overrules = event.source == "reader" or (is_new and not event.finding.has(UNUSABLE))
        if verdict and overrules and (event.by_hand or verdict.action == "reject"):
            verdict = None
        readings[event.id] = event
    accepted = verdict.about if verdict and verdict.action == "accept" else 0
    usable = [r for r in readings.values() if not r.finding.has(UNUSABLE)] or list(readings.values())
    latest = {(r.maker, r.by_hand, r.source): r for r in usable}.values()

    def rank(reading: Reading) -> tuple[int, ...]:
        measured = bool(reading.finding.measurements)
        person = ("model", "outline", "calipers").index(reading.maker) * measured
        source = 0 if person or reading.by_hand else -_SOURCES.index(reading.source)
        by_hand = reading.by_hand and reading.source in ("reader", "point")
        return person, reading.id == accepted and not person, by_hand and not person, measured, source, reading.id

    best = max([*latest, *([readings[accepted]] if accepted else [])], key=rank)
    return best, None if accepted and accepted != best.id else verdict
