"""Find the measurements in a radiology report."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from dicom_tools import InputError
from medvlm_num.collector import collector_paused
from medvlm_num.text.anatomy import NODE
from medvlm_num.text.cues import NO_CUES, Cue, Cues
from medvlm_num.text.gaps import NOWHERE, Gap, read_gap
from medvlm_num.text.quantities import Quantity, find_quantities, fold

MAX_TEXT_CHARACTERS = 2**24

_REACH = 240  # Characters on each side of a quantity that can bear on it.
_KINDS = {"mm": "size", "mm2": "area", "mm3": "volume", "HU": "attenuation"}
_TO = re.compile(r"(?:.{0,40} )?(?:to|->|→)(?: about| approximately| ?~)?")
_NEW_SUBJECT = re.compile(r"(?:[,;.]| ?\b(?:and|while|whereas)) (?:the|an?|another|left|right|second|other) ")
_LISTING = ("and", ",", ", and")
_SPREADS = ("±", "+/-", "+-")
_QUIET = (NO_CUES, NO_CUES)
_ARROWS = ("->", "→")


@dataclass(slots=True)
class Mention:
    """One measurement in a text.

    Attributes:
        values: In `unit`, in the order written: two for "1.2 x 0.8 cm", and both ends for a range.
        unit: "mm", "mm2", "mm3" or "HU".
        span: The start and end of the numbers and their unit in the text.
        kind: "size", "range", "distance" (to a landmark), "difference" (grew by), "area", "volume" or "attenuation".
        qualifier: "~", "<", ">", "up to" or "". "Subcentimeter" is "<" 10 mm.
        prior: It was measured on an earlier study.
        negated: It belongs to something said to be absent, as in "no nodule over 4 mm".
        site: An organ such as "lung", "liver" or "lymph node", or "".
        side: "left", "right", "both" or "".
    """

    values: tuple[float, ...]
    unit: str
    span: tuple[int, int]
    kind: str = "size"
    qualifier: str = ""
    prior: bool = False
    negated: bool = False
    site: str = ""
    side: str = ""
    series: int | None = None
    image: int | None = None


@collector_paused()
def find_measurements(text: str) -> list[Mention]:
    """Return the lengths, areas, volumes and attenuations in `text`, in order, in time linear in its length.

    Levels, dates, ages, grades, pressures, doses, scan settings and normal limits are left out.

    >>> [(m.values, m.prior, m.image) for m in find_measurements("1.2 x 0.8 cm nodule (3:45), previously 9 mm")]
    [((12.0, 8.0), False, 45), ((9.0,), True, None)]
    """
    mentions: list[Mention] = []
    last: Mention | None = None  # The measurement before this one in the sentence.
    last_cues = _QUIET
    for (start, end, values, unit, numerals), lead, trail in quantities_in_context(text):
        before, qualifier = lead.before
        if lead.stops:
            last = None
        if last and lead.text and last.unit == unit and _continues(last, last_cues[0], lead.text):
            if lead.text not in _SPREADS:
                last.values, last.kind = last.values + values, "range" if unit == "mm" else last.kind
            last.span = (last.span[0], end)
            mention = last
        else:
            mention = Mention(values, unit, (start, end), _KINDS[unit], qualifier if numerals else "<")
            mentions.append(mention)
            if last and last.prior and lead.text in _LISTING and last.unit == unit:
                mention.prior = text[last.span[1] - 1].isdigit() or Cue.RESPECTIVELY in trail.after
        cues = _QUIET
        if before or trail.after:
            _read_cues(mention, *(cues := (before, trail.after)))
        if (
            last
            and last is not mention
            and last.unit == unit
            and (cues is not _QUIET or last_cues is not _QUIET or lead.text in _ARROWS)
        ):
            _compare(last, mention, last_cues, cues, lead.text)
        if lead.head is not NOWHERE or trail.tail is not NOWHERE or (last and (last.site or last.side or last.image)):
            _locate(mention, last, lead, trail)
        last, last_cues = mention, cues
    return mentions


def quantities_in_context(text: str) -> Iterator[tuple[Quantity, Gap, Gap]]:
    """Yield each quantity that measures something in the patient, with the gaps before and after it."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"the text is longer than {MAX_TEXT_CHARACTERS:,} characters: split it")
    folded = fold(text)
    pending: Quantity | None = None
    lead, done, skipping = read_gap("", True), 0, False
    for following in chain(find_quantities(folded), [None]):
        end = following.start if following else len(text)
        if end - done <= 2 * _REACH:
            between = text[done:end]
        else:
            between = f"{text[done : done + _REACH]}. X. {text[end - _REACH : end]}"
        trail = read_gap(between, not (pending and following))
        if pending:
            before, after = lead.before[0], trail.after
            # The second half of "normal 2 to 4 mm" is left out with the first.
            skipping = skipping and lead.text in ("-", "to")
            if before or after:
                dose = pending.unit == "mm3" and (Cue.DOSE in before or Cue.DOSE in after)
                skipping = skipping or dose or Cue.NO_FINDING in before or Cue.NO_FINDING in after
            if not skipping:
                yield pending, lead, trail
        if following:
            pending, lead, done = following, trail, following.end


def _continues(last: Mention, last_before: Cues, between: str) -> bool:
    """Tell whether the next quantity is the far end of a range, or the spread, that `last` began."""
    if len(last.values) > 1 or last.kind == "range":
        return False
    if between in ("to", "to +", "- to", "-to-", "à", "a", "bis"):
        return Cue.FROM not in last_before or Cue.RANGING in last_before
    if between == "and":
        return Cue.BETWEEN in last_before
    return between in ("-", "~", "—") or between in _SPREADS


def _read_cues(mention: Mention, before: Cues, after: Cues) -> None:
    if mention.unit == "mm" and len(mention.values) <= 1 + (mention.kind == "range"):
        if Cue.DISTANCE in after or Cue.DISTANCE in before:
            mention.kind = "distance"
        elif Cue.DIFFERENCE in before:
            mention.kind = "difference"
    mention.negated |= Cue.NEGATED in before
    changed_from = Cue.FROM in before and Cue.CHANGED in before and Cue.RANGING not in before
    earlier = Cue.EARLIER in before or changed_from or Cue.EARLIER in after or Cue.RESOLVED in after
    mention.prior |= earlier and not (Cue.NOW in before and Cue.EARLIER not in before and not changed_from)


def _compare(
    last: Mention, mention: Mention, last_cues: tuple[Cues, Cues], cues: tuple[Cues, Cues], between: str
) -> None:
    """Decide which of two measurements in one sentence, if either, is the earlier."""
    (last_before, last_after), (before, after) = last_cues, cues
    if "distance" in (last.kind, mention.kind) or "difference" in (last.kind, mention.kind):
        return
    if Cue.EARLIER in before and Cue.EARLIER in last_after and between.lstrip(" (") in ("previously", "prior"):
        last.prior = False  # In "11 mm previously 8 mm" the word belongs to what follows it.
    if mention.prior:
        return
    from_to = Cue.FROM in last_before and Cue.RANGING not in last_before and _TO.fullmatch(between)
    now = Cue.NOW in before or Cue.NOW in after or Cue.CHANGED_TO in before
    if from_to or between in _ARROWS or (Cue.DATED in last_after and not last.prior):
        last.prior = True
    elif Cue.DATED in last_after and Cue.DATED in after:
        mention.prior = True
    elif now:
        last.prior = last.prior or not (Cue.NOW in last_before or _NEW_SUBJECT.search(between))
    elif not last.prior and Cue.RANGING not in before:
        mention.prior = Cue.COMPARED in before or Cue.DATED in after


def _locate(mention: Mention, last: Mention | None, lead: Gap, trail: Gap) -> None:
    """Attach the site, side and image, sharing them between measurements of one finding."""
    head, tail = lead.head, trail.tail
    mention.site = mention.site or head.site or tail.site
    mention.side = mention.side or head.side or tail.side
    if tail.site == NODE or (tail.site and tail.side and not head.side):
        mention.site = tail.site
    source = tail if tail.image is not None else head
    if mention.image is None:
        mention.series, mention.image = source.series or head.series or tail.series, source.image
    if last is None or last is mention:
        return
    if {last.side, mention.side} == {"left", "right"} and Cue.EARLIER not in lead.before[0] | trail.after:
        mention.prior = False  # "5 mm on the right versus 3 mm on the left"
    if mention.image is not None and mention.series is None and last.prior == mention.prior:
        mention.series = last.series
    one_finding = last.prior != mention.prior or last.unit != mention.unit or lead.text in _LISTING
    if not (mention.site or mention.side):
        mention.site, mention.side = last.site, last.side if one_finding or mention.image is None else ""
    elif one_finding and not (last.site or last.side):
        last.site, last.side = mention.site, mention.side
    if last.prior != mention.prior or last.unit != mention.unit:
        if last.image is None and not last.prior and Cue.OF_EARLIER_STUDY not in trail.after:
            last.series, last.image = mention.series, mention.image
        elif mention.image is None and not mention.prior and not (last.prior and "," in lead.text.rpartition(")")[2]):
            mention.series, mention.image = last.series, last.image
