"""Read the site, side and images that the words on one side of a quantity give it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from medvlm_num.text.anatomy import LESION, NAMES_LESION, NODE, WORD, site_and_side
from medvlm_num.text.references import Reference, find_references

# What follows these words is a neighbour of the finding, not its site.
_LANDMARK = re.compile(
    r"\b(?:(?:adjacent|next|close|anterior|posterior|medial|lateral|superior|inferior) to|near|beside|behind|between"
    r"|(?:separate|distinct) from|at the level of|in contact with|contiguous with|(?:abut|encas|compress|displac|invad"
    r"|indent|contact|obstruct|narrow)(?:s|es|t?ing)|(?:extend(?:s|ing)|extension) (?:in)?to|similar to)\b"
    r"(?:(?!\b(?:in|within|is|are|there|measur\w+)\b)[^,;()])*"
)
_ANOTHER = r"(?:[;,.]|\b(?:and|with|but|as well as|plus)) (?:there (?:is|are) )?(?:also )?"
_ANOTHER_FINDING = re.compile(
    rf"{_ANOTHER}(?:an?|another|additional|other|several|multiple|two|no)\b(?! (?:likely|probable|possible|presumed)\b)"
    rf"(?: [a-z-]+){{0,5}}? {LESION}\b|; the\b"
)
_NOT_ANOTHER = re.compile(r"\b(?:consistent|compatible|keeping|likely|probably|possibly)$")
_NEW_FINDING = re.compile(rf"{_ANOTHER}(?:an?|another)\b(?:(?!{_ANOTHER}an?\b).)*$")
_LIVER_SEGMENT = re.compile(r"\bseg(?:ments?|\.)? ?(?:[1-8]|i{1,3}|iv|vi{0,3})[ab]?\b")
_FISSURE = re.compile(r"\b(?:major|minor|oblique|horizontal) fissure")
_STATION = re.compile(r"\b(?:station \d\d?|(?:[24]|1[0-4])(?=[rl]\b))([rl])?\b")
_DIGIT = re.compile(r"\d")


class StatedPlace(NamedTuple):
    """Where a phrase says that a finding is.

    Attributes:
        words: The part of the phrase that is about this finding.
        hint: A site to fall back on, as the liver is for "segment 7".
        named: It says something of where.
    """

    words: str = ""
    site: str = ""
    side: str = ""
    references: tuple[Reference, ...] = ()
    hint: str = ""
    named: bool = False


NOWHERE = StatedPlace()


@lru_cache(maxsize=2**12)
def place_after(phrase: str) -> StatedPlace:
    """Read the lower-case words after a quantity, up to any other finding."""
    for other in _ANOTHER_FINDING.finditer(phrase):
        if not _NOT_ANOTHER.search(phrase[: other.start()].rstrip()):
            return place_of(phrase[: other.start()])
    return place_of(phrase)


@lru_cache(maxsize=2**12)
def place_before(phrase: str) -> StatedPlace:
    """Read the lower-case words before a quantity, back to any other finding."""
    if phrase.rfind(";") > phrase.rfind(")"):
        phrase = phrase.rpartition(";")[2]
    place = place_of(phrase, last=True)
    if place.references and (new := _NEW_FINDING.search(phrase)) and NAMES_LESION.search(phrase, 0, new.start()):
        return place._replace(references=tuple(r for r in place.references if r.start > new.start()))
    return place


@lru_cache(maxsize=2**14)
def place_of(phrase: str, *, last: bool = False) -> StatedPlace:
    """Read a lower-case phrase, taking the first or the last site and side that it names."""
    if len(phrase) < 2:
        return NOWHERE
    own = _LANDMARK.sub(lambda match: match[0] if NAMES_LESION.search(match[0]) and last else "", phrase)
    site, side = site_and_side(WORD.findall(own), last=last)
    hint = "liver" if "seg" in own and _LIVER_SEGMENT.search(own) else ""
    if "fissure" in phrase and _FISSURE.search(phrase):
        hint = "lung"
    references: tuple[Reference, ...] = ()
    if _DIGIT.search(phrase):
        references = find_references(phrase)
        if station := _STATION.search(own):
            hint, side = NODE, side or {"r": "right", "l": "left"}.get(station[1], "")
    return StatedPlace(phrase, site, side, references, hint, bool(site or side or references or hint))
