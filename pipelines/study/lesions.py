"""Make one entry of a lesion that several sources name, or that is measured again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicom_tools import Change, Finding, Volume
from medvlm_num.text import Mention
from pipelines.placing.agreement import doubted, with_reported
from pipelines.results import Entry
from pipelines.results.change import earlier_size, with_sizes


@dataclass(frozen=True, eq=False)
class Located:
    """An entry with the volume on which it was measured and, if it was followed, its earlier self."""

    volume: Volume
    entry: Entry
    prior: Finding | None = None

    @property
    def finding(self) -> Finding:
        """The entry's finding."""
        return self.entry.finding

    def updated(self, **changes: object) -> Located:
        """Return a copy with some of the finding's fields changed."""
        return replace(self, entry=replace(self.entry, finding=replace(self.finding, **changes)))  # type: ignore[arg-type]


def merge(items: Iterable[Located]) -> list[Located]:
    """Join each item to an earlier one of another source that is the same lesion, so that no sum counts it twice.

    The earlier item's numbers are kept. Two items of one source stay two: the user asked for both.
    """
    merged: list[Located] = []
    for item in items:
        others = [n for n, kept in enumerate(merged) if item.entry.sources[0] not in kept.entry.sources]
        if (n := next((n for n in others if _same_place(merged[n], item)), None)) is not None:
            merged[n] = _join(merged[n], item)
        elif (n := next((n for n in others if _stands_in(merged[n].finding, item.finding)), None)) is not None:
            merged[n] = _join(by_label_alone(merged[n]), item)
        else:
            merged.append(item)
    return merged


def _same_place(first: Located, second: Located) -> bool:
    """Each box must hold the other's centre: a nodule beside a mass may lie inside the mass's box."""
    boxes = first.finding.box, second.finding.box
    frames = {item.volume.series and item.volume.series.frame_of_reference_uid for item in (first, second)}
    if not (boxes[0] and boxes[1]) or len(frames) > 1:
        return False
    corners = np.array([[box.min_lps, box.max_lps] for box in boxes if box])
    centres = corners.mean(axis=1)[::-1]
    return bool(((corners[:, 0] <= centres) & (centres <= corners[:, 1])).all())


def _stands_in(clicked: Finding, followed: Finding) -> bool:
    """Tell whether a lesion that follow-up did not find has been pointed out under its old name."""
    lost = followed.change is not None and followed.change.outcome != "found"
    return lost and clicked.long_axis is not None and clicked.label.casefold() == followed.tracking_id.casefold()


def _join(kept: Located, other: Located) -> Located:
    first, second = kept.finding, other.finding
    doubts = dict.fromkeys(f.reason for f in (first, second) if f.status == "review")
    named = second if second.tracking_uid else first
    finding = replace(
        first,
        status="review" if doubts else first.status,
        reason="; ".join(doubts) or first.reason,
        label=first.label or second.label,
        tracking_id=named.tracking_id,
        tracking_uid=named.tracking_uid,
        reported=first.reported or second.reported,
    )
    if second.change and other.prior:
        change = with_sizes(replace(second.change, outcome="found"), other.prior.long_axis, finding, _date(kept))
        finding = replace(finding, change=change)
    return Located(kept.volume, Entry((*kept.entry.sources, *other.entry.sources), finding))


def supersede(stored: Sequence[Located], items: Sequence[Located]) -> tuple[list[Located], list[Located]]:
    """Return the stored items that no new one repeats, and the new ones, which take over what was known of those."""
    kept, renewed = list(stored), []
    for item in items:
        if old := next((old for old in kept if _repeats(item, old)), None):
            if old.entry.added and not item.entry.added and not _same_place(item, old):
                continue  # A batch does not overrule where a person has said that the lesion is.
            kept.remove(old)
            item = _inherit(item, old)
        elif old := next((old for old in kept if _stands_in(item.finding, old.finding)), None):
            kept.remove(old)
            item = _inherit(by_label_alone(item).updated(label=old.finding.label), old)
        renewed.append(item)
    return kept, renewed


def _repeats(item: Located, old: Located) -> bool:
    new, before = item.finding, old.finding
    asked_again = item.volume is old.volume and (new.label, new.point_lps) == (before.label, before.point_lps)
    return asked_again or new.tracking_uid == before.tracking_uid != "" or _same_place(item, old)


def _inherit(item: Located, old: Located) -> Located:
    """Set the old item's identifiers, reported size and earlier size beside the new numbers."""
    finding, before = item.finding, old.finding
    if not finding.tracking_uid:
        name = before.tracking_id if finding.label in ("", before.label) else ""
        finding = replace(finding, tracking_id=name, tracking_uid=before.tracking_uid)
    if (said := before.reported) and not finding.reported:
        finding = with_reported(finding, Mention(said.values_mm, "mm", (0, 0), site=said.site, side=said.side))
    if before.change and finding.long_axis and not finding.change:
        earlier = earlier_size(before)
        change = Change("found", before.change.prior_date, before.change.prior_long_mm, before.change.prior_short_mm)
        finding = replace(finding, change=with_sizes(change, earlier, finding, _date(item)))
    return replace(item, entry=replace(item.entry, finding=finding, added=item.entry.added or old.entry.added))


def by_label_alone(item: Located) -> Located:
    """Send to review an item that nothing but its label ties to an earlier lesion."""
    doubt = doubted(item.finding, "its label alone ties it to the earlier lesion: check that they are the same")
    return item.updated(status=doubt.status, reason=doubt.reason)


def _date(item: Located) -> str:
    return item.volume.series.study_date if item.volume.series else ""
