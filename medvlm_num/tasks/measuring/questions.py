"""Understand a question in plain words, or find that it is not one that the model answers.

Every word must be accounted for. "How wide is the vertebral body?" is thus declined rather than answered for the body.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from dicom_tools import InputError, Volume

MAX_QUESTION_CHARS = 2000
QUANTITIES = ("width", "depth", "long axis", "short axis", "area")

_IMAGE = re.compile(
    r"\b(?:(?:image|slice|img|im|frame|instance|section)\s*(?:number|num|no\.?|nr\.?)?\s*[#:=]?\s*(-?\d{1,7})(?![.,]?\d)"
    r"|(\d{1,7})(?:st|nd|rd|th)\s+(?:axial\s+)?(?:image|slice))\b"
)
_SERIES = re.compile(r"\b(?:series|se)\s*(?:number|no\.?)?\s*[#:=]?\s*(\d{1,7})\b")
_SIZE = r"(?: (?:diameter|dimension|extent|size|distance|span|length|measurement|width|depth|thickness)s?)?"
# Tried in this order, so that a direction is not taken for a side, nor "AP diameter" for the long axis.
_QUANTITY_WORDS = {
    "depth": rf"(?:antero ?posterior(?:ly)?|anterior (?:to )?posterior|a ?p|sagittal|"
    rf"front (?:to|and) back|back to front){_SIZE}",
    "width": rf"(?:transverse(?:ly)?|transversal|(?:medio ?|latero ?)?lateral(?:ly)?|lat|horizontal(?:ly)?|"
    rf"side to side|coronal|lr|rl|ml|left (?:to )?right|right (?:to )?left){_SIZE}",
    "short axis": r"short(?:est)? (?:axis(?: diameter| length)?|diameter)|minor axis",
    "long axis": r"long(?:est)? (?:axis(?: diameter| length)?|diameter|dimension)|major axis",
    "area": r"areas?|csa|(?:square|sq) (?:milli|centi)met(?:er|re)s|[mc]m ?2",
}
_PLAIN_QUANTITIES = {
    "width": "wide|widths?|broad|breadth|(?:distance |far )?across|"
    "(?:far )?(?:is it )?from one side(?: of the)? +to the other",
    "depth": "deep|depths?",
    "long axis": "diameters?|calib(?:er|re)",
}
_SYNONYMS = {
    "body": r"(?:whole |entire |outer )?(?:body(?: outline| contour| habitus)?|torso|trunk)",
    "trachea": r"(?:trachea|tracheal|windpipe)(?: lumen| air column)?",
    "left lung": r"(?:left|lt|l)(?: sided?| hand)? lung(?: field)?|lung on the (?:patient )?left(?: side)?",
    "right lung": r"(?:right|rt|r)(?: sided?| hand)? lung(?: field)?|lung on the (?:patient )?right(?: side)?",
}
_BOTH_LUNGS = r"(?:left and right|right and left) lungs?|each lung|each of the lungs"
_WHOLE_PERSON = r"patient|person|subject"
_ASKS_SIZE = r"\b(?:how (?:big|large)|size|dimensions?|measure|measurements?|extent)\b"
_FILLER_WORDS = """a about an
    and appear appears approximate approximately are as at axial be big calculate can centimeters
    centimetres cm compute could cover covered covers cross ct determine dimension dimensions direction do does
    estimate extend extent find for from get give greatest has have here how i image in is it its just kindly know
    large largest let level like look looking looks m many max maximal maximum me measure measured measurement
    measurements measures millimeters millimetres mm much need obtain occupied occupies occupy of on overall plane
    please point provide quantify report return roughly scan section sectional seen show shown size slice span state
    take takes tell thank thanks that the their this to total up us using value visible want was we what whats widest
    would you by d"""
_FILLER = frozenset(_FILLER_WORDS.split())


@dataclass(frozen=True)
class Request:
    """What a question asks for: names of structures, and some of `QUANTITIES`."""

    structures: tuple[str, ...]
    quantities: tuple[str, ...]


def _folded(question: str) -> str:
    if len(question) > MAX_QUESTION_CHARS:
        raise InputError(f"the question is longer than {MAX_QUESTION_CHARS} characters")
    return unicodedata.normalize("NFKC", question).casefold()


def normalised(question: str) -> str:
    """Return a question's words in lower case, without punctuation, possessives, or its image and series."""
    text = _SERIES.sub(" ", _IMAGE.sub(" ", _folded(question)))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"['’]s\b", "", text)))


def named_slice(volume: Volume, question: str) -> int | None:
    """Return the k of the image that a question names, or None if it names none."""
    text = _folded(question)
    for series in _SERIES.findall(text):
        if volume.series and volume.series.number not in (None, int(series)):
            raise InputError(f"the question names series {series}, but this scan is series {volume.series.number}")
    numbers = {int(plain or ordinal) for plain, ordinal in _IMAGE.findall(text)}
    if len(numbers) > 1:
        raise InputError("the question names several images: ask about one at a time")
    return volume.slice_of_image(numbers.pop()) if numbers else None


def understand(question: str, structures: Sequence[str]) -> Request | None:
    """Return what a question asks of the `structures` that a model knows, or None if it asks anything else."""
    text = normalised(question)

    def take(pattern: str) -> bool:
        nonlocal text
        text, count = re.subn(rf"\b(?:{pattern})\b", " ", text)
        return count > 0

    named = ["left lung", "right lung"] if {"left lung", "right lung"} <= {*structures} and take(_BOTH_LUNGS) else []
    for name in sorted(structures, key=len, reverse=True):
        if take(_SYNONYMS.get(name) or re.escape(normalised(name))):
            named.append(name)
    if take(_WHOLE_PERSON) and not named and "body" in structures:
        named = ["body"]
    if len(named) > 1 and not re.search(r"\b(?:and|each)\b", normalised(question)):
        return None  # "The trachea in the body" relates two structures; it does not list them.
    if named == ["body"] and take("thick|thickness"):
        text += " depth"
    asks_size = re.search(_ASKS_SIZE, text) is not None
    asked = {name for table in (_QUANTITY_WORDS, _PLAIN_QUANTITIES) for name in table if take(table[name])}
    if not named or not (asked or asks_size) or not _FILLER.issuperset(text.split()):
        return None
    asked = asked or {"width", "depth", "area"}
    return Request(tuple(dict.fromkeys(named)), tuple(name for name in QUANTITIES if name in asked))
