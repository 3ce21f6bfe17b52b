"""Find the measurements in a radiology report."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dicom_tools import InputError
from medvlm_num.text.cues import Cue
from medvlm_num.text.gaps import NOWHERE, Gap, read_gap
from medvlm_num.text.quantities import Quantity, find_quantities, fold

MAX_TEXT_CHARACTERS = 2**24

_KINDS = {"mm": "size", "mm2": "area", "mm3": "volume", "HU": "attenuation"}
_TO = re.compile(r"(?:.{0,40} )?(?:to|->|→)(?: about| approximately| ?~)?")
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


def find_measurements(text: str) -> list[Mention]:
    """Return the lengths, areas, volumes and attenuations in `text`, in order, in time linear in its length.

    Levels, dates, ages, grades, pressures, doses, scan settings and normal limits are left out.

    >>> [(m.values, m.prior, m.image) for m in find_measurements("1.2 x 0.8 cm nodule (3:45), previously 9 mm")]
    [((12.0, 8.0), False, 45), ((9.0,), True, None)]
    """
    mentions: list[Mention] = []
    last: Mention | None = None  # The measurement before this one in the sentence, with its cues.
    last_before = last_after = frozenset[Cue]()
    for quantity, lead, trail in quantities_in_context(text):
        start, end, values, unit, numerals, _ = quantity
        (before, qualifier), after = lead.before, trail.after
        if lead.stops:
            last = None
        same_unit = last is not None and last.unit == unit
        if last and same_unit and not last.prior and _continues(last, last_before, lead.text):
            if lead.text not in ("±", "+/-", "+-"):
                last.values, last.kind = last.values + values, "range" if unit == "mm" else last.kind
            last.span = (last.span[0], end)
            mention = last
        else:
            mention = Mention(values, unit, (start, end), _KINDS[unit], qualifier if numerals else "<")
            mentions.append(mention)
        if before or after or last_before or last_after or lead.text in _ARROWS:
            _read_cues(mention, before, after)
            if last and same_unit and last is not mention:
                _compare(last, mention, last_before, last_after, before, after, lead.text)
        if lead.head is not NOWHERE or trail.tail is not NOWHERE or (last and (last.site or last.side or last.image)):
            _locate(mention, last, lead, trail)
        last, last_before, last_after = mention, before, after
    return mentions


def quantities_in_context(text: str) -> Iterator[tuple[Quantity, Gap, Gap]]:
    """Yield each quantity that measures something in the patient, with the gaps before and after it."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"the text is longer than {MAX_TEXT_CHARACTERS:,} characters: split it")
    quantities = find_quantities(fold(text))
    quantity = next(quantities, None)
    if quantity is None:
        return
    lead, skipping = read_gap(text[: quantity.start], at_edge=True), False
    while quantity:
        following = next(quantities, None)
        trail = read_gap(text[quantity.end : following.start if following else None], at_edge=following is None)
        before, after = lead.before[0], trail.after
        # The second half of "normal 2 to 4 mm" is left out with the first.
        skipping = skipping and lead.text in ("-", "to")
        if before or after:
            dose = quantity.unit == "mm3" and (Cue.DOSE in before or Cue.DOSE in after)
            skipping = skipping or dose or Cue.NO_FINDING in before or Cue.NO_FINDING in after
        if not skipping:
            yield quantity, lead, trail
        quantity, lead = following, trail


def _continues(last: Mention, last_before: frozenset[Cue], between: str) -> bool:
    """Tell whether the next quantity is the far end of a range, or the spread, that `last` began."""
    if len(last.values) > 1 or last.kind == "range":
        return False
    if between in ("to", "-to-", "à", "a", "bis"):
        return Cue.CHANGED not in last_before and (Cue.FROM not in last_before or Cue.RANGING in last_before)
    return between in ("-", "~", "—", "±", "+/-", "+-")


def _read_cues(mention: Mention, before: frozenset[Cue], after: frozenset[Cue]) -> None:
    if mention.unit == "mm" and len(mention.values) <= 1 + (mention.kind == "range"):
        if Cue.DISTANCE in after or Cue.DISTANCE in before:
            mention.kind = "distance"
        elif Cue.DIFFERENCE in before:
            mention.kind = "difference"
    mention.negated |= Cue.NEGATED in before
    changed_from = Cue.FROM in before and Cue.CHANGED in before
    earlier = Cue.EARLIER in before or changed_from or Cue.EARLIER in after or Cue.RESOLVED in after
    mention.prior |= earlier and not (Cue.NOW in before and Cue.EARLIER not in before and not changed_from)


def _compare(
    last: Mention,
    mention: Mention,
    last_before: frozenset[Cue],
    last_after: frozenset[Cue],
    before: frozenset[Cue],
    after: frozenset[Cue],
    between: str,
) -> None:
    """Decide which of two measurements in one sentence, if either, is the earlier."""
    if "distance" in (last.kind, mention.kind) or "difference" in (last.kind, mention.kind):
        return
    if Cue.EARLIER in before and Cue.EARLIER in last_after and between.lstrip(" (") in ("previously", "prior"):
        last.prior = False  # In "11 mm previously 8 mm" the word belongs to what follows it.
    from_to = Cue.FROM in last_before and Cue.RANGING not in last_before and _TO.fullmatch(between)
    if mention.prior:
        return
    if from_to or between in _ARROWS or Cue.NOW in before or Cue.NOW in after or Cue.CHANGED_TO in before:
        last.prior = last.prior or not (Cue.NOW in last_before or " and " in f" {between} " and len(between) > 48)
    elif not last.prior and (Cue.COMPARED in before or (Cue.DATED in after and Cue.DATED not in last_after)):
        mention.prior = Cue.RANGING not in before or Cue.FROM not in before
    elif last.prior and between in ("and", ",", ", and"):
        mention.prior = True


def _locate(mention: Mention, last: Mention | None, lead: Gap, trail: Gap) -> None:
    """Attach the site, side and image, sharing them between measurements of one finding."""
    head, tail = lead.head, trail.tail
    mention.site = mention.site or head.site or tail.site
    mention.side = mention.side or head.side or tail.side
    if tail.site == "lymph node" or (tail.site and tail.side and not head.side):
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
    one_finding = last.prior != mention.prior or last.unit != mention.unit or lead.text in ("and", ",", ", and")
    if not (mention.site or mention.side):
        mention.site, mention.side = last.site, last.side if one_finding or mention.image is None else ""
    elif one_finding and not (last.site or last.side):
        last.site, last.side = mention.site, mention.side
    if last.prior != mention.prior or last.unit != mention.unit:
        if last.image is None and not last.prior and Cue.EARLIER not in trail.after:
            last.series, last.image = mention.series, mention.image
        elif mention.image is None and not mention.prior and Cue.EARLIER not in lead.after:
            mention.series, mention.image = last.series, last.image
