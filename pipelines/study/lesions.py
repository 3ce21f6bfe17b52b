"""Make one entry of a lesion that several sources name, and give each lesion its tracking identifiers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from dicom_tools import Finding, Volume
from dicom_tools.export import stable_uid
from pipelines.results import Entry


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
            doubt = "it was matched to the earlier lesion by its label alone: check that they are the same"
            merged[n] = _join(merged[n], item.updated(status="review", reason=doubt))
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
        from pipelines.followup.change import with_sizes

        date = kept.volume.series.study_date if kept.volume.series else ""
        change = with_sizes(replace(second.change, outcome="found"), other.prior, finding, date)
        finding = replace(finding, change=change)
    return Located(kept.volume, Entry((*kept.entry.sources, *other.entry.sources), finding))


def supersede(stored: Sequence[Located], items: Sequence[Located]) -> tuple[list[Located], list[Located]]:
    """Return the stored items that no new one repeats, and the new ones, which take over the identifiers of those."""
    kept, renamed = list(stored), []
    for item in items:
        if old := next((old for old in kept if _repeats(item, old)), None):
            kept.remove(old)
            if not item.finding.tracking_uid:
                name = old.finding.tracking_id if item.finding.label in ("", old.finding.label) else ""
                item = item.updated(tracking_id=name, tracking_uid=old.finding.tracking_uid)
        renamed.append(item)
    return kept, renamed


def _repeats(item: Located, old: Located) -> bool:
    new, before = item.finding, old.finding
    asked_again = item.volume is old.volume and (new.label, new.point_lps) == (before.label, before.point_lps)
    return asked_again or new.tracking_uid == before.tracking_uid != "" or _same_place(item, old)


def name_lesions(items: Sequence[Located], study_key: str, *, taken: Iterable[str] = ()) -> list[Located]:
    """Give each lesion a tracking UID and a name that no other lesion of the patient has; keep those it came with.

    Args:
        taken: Names of the patient's lesions in other studies.
    """
    names = {name.casefold() for name in (*taken, *(i.finding.tracking_id for i in items if i.finding.tracking_uid))}
    named = []
    for item in items:
        finding = item.finding
        if "question" in item.entry.sources or (finding.tracking_id and finding.tracking_uid):
            named.append(item)
            continue
        stem = finding.tracking_id or finding.label
        choices = (f"Lesion {n}" if not stem else stem if n == 1 else f"{stem} ({n})" for n in count(1))
        name = next(choice for choice in choices if choice.casefold() not in names)
        names.add(name.casefold())
        place = finding.point_lps and np.round(finding.point_lps).astype(int).tolist()
        uid = finding.tracking_uid or stable_uid("lesion", study_key, name, place)
        named.append(item.updated(tracking_id=name, tracking_uid=uid))
    return named
