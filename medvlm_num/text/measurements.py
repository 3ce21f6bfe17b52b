"""Find the measurements in a radiology report."""

from __future__ import annotations

import re
from collections.abc import Iterator

from medvlm_num.text.anatomy import LESION
from medvlm_num.text.cues import NO_CUES, Cue, Cues
from medvlm_num.text.gaps import check_length, quantities_in_context
from medvlm_num.text.layout import ReportLayout, Section
from medvlm_num.text.locating import Stated, locate, locate_by_layout
from medvlm_num.text.markup import BULLET, without_markup
from medvlm_num.text.mention import Mention
from medvlm_num.text.structures import name_structures

_KINDS = {"mm": "size", "mm2": "area", "mm3": "volume", "HU": "attenuation"}
_TO = re.compile(r"(?:.{0,40} )?(?:to|->|→)(?: about| approximately| ?~)?")
_NEW_SUBJECT = re.compile(r"(?:[,;.]| ?\b(?:and|while|whereas)) (?:the|an?|another|left|right|second|other) ")
_SAME_CONDITION = re.compile(r"(?:in \w+ )?(?:or|and)\b[^,;]*")
_OF_LESION = re.compile(rf"(?:[a-z-]+ ){{0,3}}{LESION}\b(?! protocol)")
_LISTING = ("and", ",", ", and")
_SPREADS = ("±", "+/-", "+-")
_HYPOTHETICAL = frozenset({Cue.CONDITION, Cue.RULE})
_QUIET = (NO_CUES, NO_CUES)
_ARROWS = ("->", "→")


def find_measurements(text: str) -> list[Mention]:
    """Return the lengths, areas, volumes and attenuations in `text`, in order, in time linear in its length.

    Levels, dates, ages, grades, pressures, doses, scan settings, normal limits and conditions are left out.

    >>> [(m.values, m.prior, m.image) for m in find_measurements("1.2 x 0.8 cm nodule (3:45), previously 9 mm")]
    [((12.0, 8.0), False, 45), ((9.0,), True, None)]
    """
    check_length(text)
    layout = ReportLayout(without_markup(text))
    mentions: list[Mention] = []
    for sentence in _sentences(layout):
        first, last = sentence[0], sentence[-1]
        start, end = first[0].span[0] - first[1].head_length, last[0].span[1] + last[2].tail_length
        section, heading = layout.at(first[0].span[0])
        if not (sentence := _findings(sentence, section)):
            continue
        words = " ".join(layout.body[max(start, 0) : end].split()).lstrip(f"{BULLET} ")
        words = heading.before(words, start)
        past = section is Section.HISTORY or (
            section is Section.COMPARISON and not any(Cue.NOW in lead.before[0] for _, lead, _ in sentence)
        )
        for mention, _, _ in sentence:
            mention.sentence, mention.prior = words, mention.prior or past
            mentions.append(mention)
        locate(sentence)
        locate_by_layout(sentence, layout, heading)
        name_structures(sentence, layout, heading)
    return mentions


def _sentences(layout: ReportLayout) -> Iterator[list[Stated]]:
    """Yield the measurements of each sentence that has any, knowing which are earlier sizes."""
    sentence: list[Stated] = []
    last: Mention | None = None  # The measurement before this one in the sentence.
    last_cues = _QUIET
    for (start, end, values, unit, numerals), lead, trail in quantities_in_context(layout.body, layout.bare_numbers):
        before, qualifier = lead.before
        if last and (lead.stops or sentence[-1][2].stops):
            yield sentence
            sentence, last = [], None
        if last and lead.text and last.unit == unit and _continues(last, last_cues[0], lead.text):
            if lead.text not in _SPREADS:
                last.values, last.kind = last.values + values, "range" if unit == "mm" else last.kind
            last.span = (last.span[0], end)
            mention = last
            sentence[-1] = last, sentence[-1][1], trail
        else:
            mention = Mention(values, unit, (start, end), _KINDS[unit], qualifier if numerals else "<")
            sentence.append((mention, lead, trail))
            if last and last.prior and lead.text in _LISTING and last.unit == unit:
                mention.prior = layout.body[last.span[1] - 1].isdigit() or Cue.RESPECTIVELY in trail.after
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
        last, last_cues = mention, cues
    if sentence:
        yield sentence


def _findings(sentence: list[Stated], section: Section) -> list[Stated]:
    """Leave out the sizes that a condition, a guideline or the technique names, unless they have an image."""
    kept: list[Stated] = []
    condition, advice, technique = False, section is Section.ADVICE, section is Section.TECHNIQUE
    for stated in sentence:
        mention, lead, trail = stated
        condition = condition and bool(_SAME_CONDITION.fullmatch(lead.text))
        if advice or not (_HYPOTHETICAL.isdisjoint(lead.before[0]) and _HYPOTHETICAL.isdisjoint(trail.after)):
            cues = lead.before[0] | trail.after
            bound = lead.before[1] in ("<", ">") or mention.kind == "range" or trail.tail.words.startswith("or ")
            condition = condition or Cue.CONDITION in cues or (bound and (advice or Cue.RULE in cues))
        setting = technique and not _OF_LESION.match(trail.tail.words)
        if not (condition or setting) or any(reference.image for reference in trail.tail.references):
            kept.append(stated)
    return kept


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
        elif Cue.SUM in before:
            mention.kind = "sum"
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
