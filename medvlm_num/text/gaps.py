"""Share the text between two quantities out to them, and read what each share says."""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import heapq
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from dicom_tools import InputError
from medvlm_num.text.anatomy import LESION, NAMES_LESION, WORD
from medvlm_num.text.cues import Cue, Cues, cues_after, cues_before
from medvlm_num.text.places import StatedPlace, place_after, place_before
from medvlm_num.text.quantities import Quantity, find_quantities, fold

MAX_TEXT_CHARACTERS = 2**24
REACH = 240  # Characters on each side of a quantity that can bear on it.

_ABBREVIATIONS = "vs se im img ima ser no nr approx prev rt lt fig seg max e.g i.e asc desc".split()
_LINE_GOES_ON = (
    "a an the of to is are in on at or and by from with within which measuring measures measured measure previously "
    "approximately about right left upper middle lower series image images"
).split()
# A sentence that starts like this goes on about the same finding.
_SAME_FINDING = (
    r"\s*(?i:it\b|now\b|today\b|currently\b|measur(?:es|ing)\b|previously\W*(?:it\b|this|meas|$)"
    r"|this (?:is|was|has|now|meas|prev)"
    rf"|(?:the|this) (?:{LESION}|largest|larger) (?:(?:now|currently|previously) )?meas"
    rf"|(?:the|this) {LESION} is (?:best )?seen|\((?!\w\))"
    r"|(?:best )?seen?\b|(?:key )?(?:series|se|images?|ima?|slice)[ #.]{1,2}\d"
    r"(?:[^a-z.\n]|of|series|ima?(?:ges?)?){0,30}+[.\n])"
)
_STOP = re.compile(
    r"[.!?\n](?:(?<!\n)(?=\s++(?![a-z]))(?i:" + "".join(rf"(?<!\b{re.escape(w)}\.)" for w in _ABBREVIATIONS) + ")"
    r"|(?<=\n)(?:(?=\s*+•)|(?<![,(]\n)(?![ \t]*+(?:[a-z(]|(?:LOBE|IN|OF|WITH|WHICH|AND)\b(?! THE \w+ \w+,)))(?i:"
    + "".join(rf"(?<!\b{word}\n)" for word in _LINE_GOES_ON)
    + rf")))(?!{_SAME_FINDING})|\n(?=[ \t]*+(?:\(?\w\)|[a-z][a-z /]{{0,24}}:))|¶"
    r"|\.(?<=[a-z)]{3}\.)(?=[A-Z][a-z])(?!It\b)"
)
_CLAUSE = re.compile(r"\([^()]*\)|([;.](?= )|\b(?:and|while|whereas|but|as well as)\b)|(,(?= )|\bwith\b|\(|\n)")
_SPACE_AT_LINE_END = re.compile(r"(?<![ \t])([ \t]++)\n")
_SPACES = re.compile(r"[^\S\n]+")
_NEXT_ORGAN = re.compile(r"(?:the )?(?:right|left|rt|lt|ascending|descending|spleen|liver)\b")
_SETTING_GOES_ON = re.compile(r"-|to|every|and|or|at|x|/|(?:thickness )?(?:with|and|at) an?(?: interval of)?")


class Gap(NamedTuple):
    """The text between two quantities. Its tail follows the first, and its head leads to the second.

    Attributes:
        stops: A sentence ends in it.
        text: The whole gap in lower case, if no sentence ends in it.
        opening: All that the second quantity's sentence says in it, in lower case.
        tail_length: How many of its characters belong to the first quantity's sentence.
        head_length: How many belong to the second's.
    """

    after: Cues
    tail: StatedPlace
    before: tuple[Cues, str]
    head: StatedPlace
    stops: bool
    text: str
    opening: str
    tail_length: int
    head_length: int


def check_length(text: str) -> None:
    """Refuse a text that is too long to be a report."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"the text is longer than {MAX_TEXT_CHARACTERS:,} characters: split it")


def quantities_in_context(text: str, known: Sequence[Quantity] = ()) -> Iterator[tuple[Quantity, Gap, Gap]]:
    """Yield each quantity that measures something in the patient, with the gaps before and after it.

    Args:
        known: Further quantities in `text`, in order, whose unit stands elsewhere.
    """
    check_length(text)
    found = find_quantities(fold(text))
    pending: Quantity | None = None
    held: list[tuple[Quantity, Gap, Gap]] = []
    lead, done, skipping = read_gap("", True), 0, False
    for following in chain(heapq.merge(found, known) if known else found, [None]):
        end = following.start if following else len(text)
        if end < done:  # A known quantity that was found as well.
            continue
        between = text[done:end]
        if len(between) > 2 * REACH:
            between = f"{between[:REACH]}¶{between[-REACH:]}"
        trail = read_gap(between if following else f"{between}\n", not (pending and following))
        if pending:
            before, after = lead.before[0], trail.after
            # The second half of "normal 2 to 4 mm" or "2 mm every 1 mm" is left out with the first.
            skipping = skipping and bool(_SETTING_GOES_ON.fullmatch(lead.text))
            if before or after:
                dose = pending.unit == "mm3" and (Cue.DOSE in before or Cue.DOSE in after)
                skipping = skipping or dose or Cue.NO_FINDING in before or Cue.NO_FINDING in after
            if skipping:
                held.clear()
            elif trail.text == "and" and lead.opening.endswith(
                ("with", "using", "as", "into")
            ):  # "1 mm and 5 mm slices"
                held.append((pending, lead, trail))
            else:
                if held:
                    yield from held
                    held.clear()
                yield pending, lead, trail
        if following:
            pending, lead, done = following, trail, following.end
    yield from held


# Where quantities crowd together the gaps are short, so they repeat.
@lru_cache(maxsize=2**14)
def read_gap(text: str, at_edge: bool) -> Gap:
    """Read a gap. `at_edge` marks the start or the end of the whole text."""
    if "\n" in text:
        text = _SPACE_AT_LINE_END.sub("\n\\1", text)
    folded = fold(text)
    stops = list(_STOP.finditer(text))
    if stops:
        tail_length, head_length = stops[0].start() + (stops[0][0] != "¶"), len(text) - stops[-1].end()
        tail, head = _plain(folded[: stops[0].start()]), _plain(folded[stops[-1].end() :]).lstrip("• ")
    else:
        tail_length = head_length = len(text)
        tail = head = _plain(folded)
    whole, opening, words = "" if stops else tail, head, WORD.findall(tail)
    after, before = cues_after(tail, words), cues_before(head, WORD.findall(head) if stops else words)
    if not stops and not at_edge:
        tail, head = map(_plain, _share(_SPACES.sub(" ", folded).strip()))
    return Gap(
        after, place_after(tail), before, place_before(head), bool(stops), whole, opening, tail_length, head_length
    )


def _plain(text: str) -> str:
    return " ".join(text.split())


def _share(text: str) -> tuple[str, str]:
    """Cut a gap at its last break between clauses: a strong one if there is any, and never inside brackets."""
    strong = weak = None
    for match in _CLAUSE.finditer(text):
        if match[1]:
            strong = match.start()
        elif match[2]:
            weak = match.start()
    cut = weak if strong is None else strong
    if cut is not None:
        return text[:cut], text[cut:]
    if _NEXT_ORGAN.match(text) and not NAMES_LESION.search(text):  # "right kidney 10 cm left kidney 11 cm"
        return "", text
    # "5 mm nodule (image 4) near a left hilar node measuring 9 mm"
    cut = text.rfind(")") + 1 if text.endswith(("measuring", "measures")) else len(text)
    return text[:cut], text[cut:]
