"""An entry's current reading, set beside its report, its earlier self and a reader's decisions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dicom_tools import Change, Finding, Objection
from medvlm_num.placing.agreement import MATCH, MATCH_CARRIED, SIDE_DIFFERS, carried_doubt, with_reported
from medvlm_num.study.job import UNUSABLE
from medvlm_num.text import Mention
from pipelines.results.change import earlier_size, with_sizes
from pipelines.results.matching import covers, same_place
from pipelines.results.record import Entry, Reading

REJECTED = "rejected"

_UNTRACED = "its place or its label alone ties it to the earlier lesion: check that they are the same"
_LOST_START = (
    "it was followed from a finding that a reader has since rejected or moved: check it, or run the batch again"
)
_OTHER_SCAN = "the scan's file has changed since this was measured: measure it again"

Earlier = Sequence[tuple[str, Entry]]


def restate(entry: Entry, readings: Sequence[Reading], date: str, earlier: Earlier, content: str) -> Finding:
    """Return the finding that counts.

    Args:
        entry: With its current reading, its verdict and its lesion.
        readings: All its readings that were not undone, oldest first.
        earlier: The same lesion in earlier studies, with their dates, oldest first.
        content: The digest of the study's volume file as it is now.
    """
    reading, finding = entry.reading, entry.reading.finding
    vouched = bool(entry.verdict or entry.state) or (reading.maker != "model" and reading.source == "reader")
    if lesion := entry.lesion:
        label = finding.label or next((r.finding.label for r in reversed(readings) if r.finding.label), "")
        site = lesion.site if finding.kind == "lesion" else finding.site
        finding = replace(finding, tracking_id=lesion.name, tracking_uid=lesion.uid, site=site, label=label)
    if entry.decision == "rejected":
        return _left_out(finding, "a reader has rejected it")
    if lesion:
        standing = [(then, before) for then, before in earlier if not before.finding.has(REJECTED)]
        if earlier and not standing and not vouched and entry.sources == ("earlier study",):
            return _left_out(finding, "a reader has rejected the earlier finding from which it was followed")
        followed = next((r for r in reversed(readings) if r.finding.change), None)
        followed = None if followed and followed.from_store and not earlier else followed  # That study was removed.
        finding = _with_report(finding, reading, readings)
        if earlier:  # The store knows whether that doubt still stands.
            finding = _without(finding, MATCH_CARRIED)
        if finding.measurements:
            finding = finding.objected(*_match_doubts(reading, readings, followed, earlier, standing))
        finding = _with_change(finding, entry.state, None if earlier and not standing else followed, standing, date)
    if content and reading.content not in ("", content) and finding.measurements:
        return finding.objected(Objection("review", "scan changed", _OTHER_SCAN))
    if vouched and finding.status == "review":
        return replace(finding, status="measured", reason="", objections=())
    return finding


def _without(finding: Finding, code: str) -> Finding:
    if not finding.has(code):
        return finding
    kept = (objection for objection in finding.objections if objection.code != code)
    return replace(finding, status="measured", reason="", objections=()).objected(*kept)


def _left_out(finding: Finding, why: str, code: str = REJECTED) -> Finding:
    names = ("kind", "label", "point_lps", "key_slice", "image", "tracking_id", "tracking_uid", "reported", "site")
    bare = Finding("declined", **{name: getattr(finding, name) for name in names})
    return bare.objected(Objection("declined", code, why))


def _with_report(finding: Finding, reading: Reading, readings: Sequence[Reading]) -> Finding:
    """Set a size that another source quoted beside the current numbers."""
    quoting = next((r for r in reversed(readings) if r.finding.reported), None)
    said = quoting and quoting.finding.reported
    if finding.reported or not quoting or not said:
        return finding
    if quoting.source == "annotation" and reading.maker != "model":
        return finding
    source = "the annotation" if quoting.source == "annotation" else "the report"
    mention = Mention(said.values_mm, "mm", (0, 0), site=said.site, side=said.side)
    other_side = {"left": "right", "right": "left"}.get(said.side, "") * quoting.finding.has(SIDE_DIFFERS)
    return with_reported(finding, mention, side=other_side, source=source)


def _match_doubts(
    reading: Reading, readings: Sequence[Reading], followed: Reading | None, earlier: Earlier, standing: Earlier
) -> Iterator[Objection]:
    """Doubt about a match lasts, from visit to visit, until a reader accepts it or says where the lesion is."""
    if reading.linked or any(other.linked and same_place(other, reading) for other in readings):
        return
    if not (followed and followed.finding.long_axis and same_place(followed, reading)):
        if standing or followed:
            yield Objection("review", MATCH, _UNTRACED)
        return
    yield from (objection for objection in followed.finding.objections if objection.code == MATCH)
    change = followed.finding.change
    starts = [before for then, before in earlier if change and then == change.prior_date]
    sound = [before for before in starts if not before.finding.has(REJECTED) and _began_in(before, followed)]
    if starts and not sound:
        yield Objection("review", MATCH_CARRIED, _LOST_START)
    elif sound and change:
        yield from carried_doubt(sound[0].finding, change.prior_date)


def _began_in(before: Entry, followed: Reading) -> bool:
    if followed.follows is None or covers(before.finding, followed.follows):
        return True
    own = (event for event in before.history if isinstance(event, Reading))
    return any(r.finding.point_lps == followed.follows and same_place(r, before.reading) for r in own)


def _with_change(finding: Finding, state: str, followed: Reading | None, standing: Earlier, date: str) -> Finding:
    """Work the change out from the sizes that now count on both dates."""
    change = followed and followed.finding.change
    size = earlier_size(followed.finding) if followed else None  # Where the earlier study is not in this store.
    for then, before in standing:
        size_now, short = before.finding.long_axis, before.finding.short_axis
        if size_now or before.is_gone:
            size = size_now
            outcome = change.outcome if change else "not found"
            change = Change(outcome, then, size.value if size else None, short.value if short else None)
    if state == "gone":
        finding = _left_out(finding, "gone: a reader sees no lesion here", "gone")
        return replace(finding, change=replace(change or Change("gone"), outcome="gone", long_axis=None))
    if not change or finding.has(UNUSABLE):
        return replace(finding, change=None)
    outcome = "found" if finding.long_axis or state else "not found" if change.outcome == "found" else change.outcome
    change = replace(change, outcome=outcome, long_axis=None, doubling_days=None)
    return replace(finding, change=with_sizes(change, size, finding, date))
