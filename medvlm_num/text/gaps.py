"""Share the text between two quantities out to them, and read the site, side and image that each share names."""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from medvlm_num.text.anatomy import site_and_side
from medvlm_num.text.cues import Cues, cues_after, cues_before
from medvlm_num.text.quantities import fold

_ABBREVIATIONS = "vs se im img ser no approx prev rt lt fig".split()
_LINE_GOES_ON = (
    "a an the of to is in on and by from measuring measures measured previously approximately about right left "
    "series image"
).split()
# A sentence that starts like this goes on about the same finding.
_SAME_FINDING = (
    r"\s*(?i:it\b|now\b|today\b|currently\b|this (?:is|was|has|now|meas|prev)|\(|previously\W*(?:it\b|this|meas|$)"
    r"|(?:best )?seen\b|(?:series|images?) \d)"
)
_STOP = re.compile(
    r"[.!?\n](?:(?<!\n)(?=\s+(?![a-z\s]))(?i:" + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS) + ")"
    r"|(?<=\n)(?<![,(]\n)(?![ \t]*[a-z(])(?i:" + "".join(rf"(?<!\b{word}\n)" for word in _LINE_GOES_ON) + "))"
    rf"(?!{_SAME_FINDING})"
)
_CLAUSE = re.compile(r"\([^()]*\)|([;.](?= )|\b(?:and|while|whereas|but|as well as)\b)|(,(?= )|\bwith\b|\()")
_LINE_END = re.compile(r" ?(?:\r\n?|\n)")
_WORD = re.compile(r"[a-z]+")

_NUMBER = r" ?(?:#|no\.?|number|[:.=])? ?(\d{1,5})\b"
_SERIES = re.compile(rf"\b(?:series|s[eé]rie|ser|se|sequence|s(?=\d+\W\W?i)){_NUMBER}")
REFERENCE_TO_IMAGE = re.compile(
    rf"\b(?:images?|imagen|img|ima?|slices?|bild|coupe|(?:(?<=\d\W)|(?<=\d\W\W))i){_NUMBER}"
)
_PAIR = re.compile(
    r"(?:[(\[]|\b(?:image|im|series|se) ?|[,;] (?=\d+:\d+\)))(\d{1,4}) ?: ?([1-9]\d{0,3})\b"
    r"(?![/:]| ?(?:[ap]\.?m|o.?clock|position))"
    r"|\b(?:series|se|series/image|se/im):? ?(\d{1,4})[/-](\d{1,4})\b"
    r"|\((\d{1,3})/(3[2-9]|[4-9]\d|\d{3})\)"  # A smaller second number may be a day or a year.
)
_DIGIT = re.compile(r"\d")


class Place(NamedTuple):
    """Where a phrase says that a finding is."""

    site: str = ""
    side: str = ""
    series: int | None = None
    image: int | None = None


NOWHERE = Place()


class Gap(NamedTuple):
    """The text between two quantities. Its tail follows the first, and its head leads to the second.

    Attributes:
        stops: A sentence ends in it.
        text: The whole gap in lower case, if no sentence ends in it.
    """

    after: Cues
    tail: Place
    before: tuple[Cues, str]
    head: Place
    stops: bool
    text: str


# Where quantities crowd together the gaps are short, so they repeat.
@lru_cache(maxsize=2**14)
def read_gap(text: str, at_edge: bool) -> Gap:
    """Read a gap. `at_edge` marks the start or the end of the whole text."""
    text = _LINE_END.sub("\n", text)
    if stop := _STOP.search(text):
        first = stop.start()
        *_, stop = _STOP.finditer(text, first)
        tail, head = _plain(text[:first]), _plain(text[stop.end() :])
    else:
        tail = head = _plain(text)
    whole, words = "" if stop else tail, _WORD.findall(tail)
    after, before = cues_after(tail, words), cues_before(head, _WORD.findall(head) if stop else words)
    if not stop and not at_edge:
        tail, head = _share(tail)
    return Gap(after, _place(tail), before, _place(head, backwards=True), bool(stop), whole)


def _plain(text: str) -> str:
    return " ".join(fold(text).split())


def _share(text: str) -> tuple[str, str]:
    """Cut a gap at its last break between clauses: a strong one if there is any, and never inside brackets."""
    strong = weak = None
    for match in _CLAUSE.finditer(text):
        if match[1]:
            strong = match.start()
        elif match[2]:
            weak = match.start()
    cut = weak if strong is None else strong
    if cut is None:  # "5 mm nodule (image 4) near a left hilar node measuring 9 mm"
        cut = text.rfind(")") + 1 if text.endswith(("measuring", "measures")) else len(text)
    return text[:cut], text[cut:]


def _place(text: str, *, backwards: bool = False) -> Place:
    """Return what a phrase names nearest to its start, or to its end."""
    if len(text) < 2:
        return NOWHERE
    step = -1 if backwards else 1
    if backwards:
        text = text.rpartition(";")[2] if text.rfind(";") > text.rfind(")") else text
    site, side = site_and_side(_WORD.findall(text)[::step])
    series = image = None
    if _DIGIT.search(text):
        if pairs := _PAIR.findall(text):
            series, image = (int(number) for number in pairs[::step][0] if number)
        else:
            series, image = (next(map(int, form.findall(text)[::step]), None) for form in (_SERIES, REFERENCE_TO_IMAGE))
    return Place(site, side, series, image)
