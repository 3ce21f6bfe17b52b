"""Pick out of a question the image and the series that it names."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from dicom_tools import InputError, Volume

MAX_QUESTION_CHARS = 2000
IMAGE_MARK, SERIES_MARK = "\ue000", "\ue001"  # From Unicode's private area; `_folded` removes any that were typed.

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen"""
_SMALL_ORDINAL = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {
    **{word: n for words in (_SMALL, _SMALL_ORDINAL) for n, word in enumerate(words.split())},
    **{word: 20 + 10 * n for words in (_TENS, _TENS.replace("ty", "tieth")) for n, word in enumerate(words.split())},
}
_ANY_TENS, _DIGIT = "|".join(_TENS.split()), "|".join(_SMALL.split()[1:10])
_BELOW_100 = rf"(?:(?:{_ANY_TENS})(?:[ -](?:{_DIGIT}))?|{'|'.join(_SMALL.split())})\b"
_HUNDREDS = rf"(?:(?:a|{_DIGIT})[ -])?hundred"
_SPELT = rf"(?:{_HUNDREDS}(?:[ -](?:and )?{_BELOW_100})?\b|{_BELOW_100})"
_ORDINAL = (
    rf"\d{{1,7}}(?:st|nd|rd|th)|{_HUNDREDS}th|(?:{_HUNDREDS} (?:and )?)?"
    rf"(?:(?:(?:{_ANY_TENS})[ -])?(?:{'|'.join(_SMALL_ORDINAL.split())})|(?:{_ANY_TENS.replace('ty', 'tieth')}))"
)
_NOT_A_SIZE = r"(?!\.?\d|(?:,\d+)? ?(?:[mc]m\b|(?:milli|centi)met|years?\b|yo\b|d\b))"
_NUMBER = rf"(?:(?:\d{{1,3}},\d{{3}}|\d{{1,7}}){_NOT_A_SIZE}|(?<![a-z]){_SPELT})"
_NUMBERED = r"\.? ?(?:(?:number|num|no|nr|n°)\.?)? ?(?:[#:=(_]|(?<! )-)? ?"
_IMAGE_WORD = r"(?:image|slice|img|ima?|sl|slc|frame|instance|(?<!cross.)section|cut|picture|axial|ax)s?"
_MISSPELT = r"imgae|iamge|imag|imge|imaeg|slcie|silce|slic|slise|sllice|slide"
_JOINED = r" ?(?:-|,|&|\+|to|and|or|through|thru|vs\.?) ?"

_SERIES = re.compile(rf"(?<![a-z])(?:series|ser|se){_NUMBERED}(?P<series>{_NUMBER})")
_NTH_SERIES = re.compile(r"\b(?P<series>\d{1,7})(?:st|nd|rd|th) series\b")
# "series 3/45", "se/im 3/45", "image 3:45", "(3:45)" and "S3 I45" give both at once.
_BOTH = re.compile(
    r"(?:\b(?:(?:series|se) ?/ ?(?:image|img|im)|series|ser|se)[ .:#]*(?=\d+ ?[/:] ?\d)|\b(?:image|img|im) (?=\d+:\d)"
    r"|\((?=\d+[/:]\d+\))|\bs:?(?=\d+[ ,/:]*i:?\d))(?P<series>\d{1,7})[ ,/:]*(?:i:?)?(?P<image>\d{1,7})\b"
)
_IMAGE = re.compile(
    rf"(?:(?<![a-z])(?:{_IMAGE_WORD}|{_MISSPELT}){_NUMBERED}|(?<=\b(?:on|at|in) )#)"
    rf"(?P<image>(?:(?<= )-)?{_NUMBER})(?:st|nd|rd|th)?"
    rf"(?: ?(?:/|of|out of) ?\d{{1,7}}\b|(?P<more>(?:,\d{{1,7}}|{_JOINED}#?(?!one\b){_NUMBER})+))?(?![a-z\d])"
    rf"|(?P<before>\b(?:{_ORDINAL}){_JOINED}(?:the )?)?\b(?P<ordinal>{_ORDINAL})"
    r" (?:axial |ct )?(?:image|slice|frame)s?\b"
)
_UNREAD = re.compile(r"\b(?:image|slice|img|frame)s?\W{0,3}(?:(?:index|idx|position|[kz])\W{0,3})?\d")


@dataclass(frozen=True)
class References:
    """The numbers that a question names, and its `text` in lower case with a mark in place of each."""

    text: str
    images: frozenset[int]
    series: frozenset[int]

    @property
    def unclear(self) -> bool:
        """Whether it names several, or seems to name an image in a way that was not understood ("image 40.5")."""
        return len(self.images) > 1 or len(self.series) > 1 or _UNREAD.search(self.text) is not None


def _folded(question: str) -> str:
    if len(question) > MAX_QUESTION_CHARS:
        raise InputError(f"the question is longer than {MAX_QUESTION_CHARS} characters")
    text = unicodedata.normalize("NFKC", question).casefold()
    text = re.sub(f"[{IMAGE_MARK}{SERIES_MARK}\u00ad\u200b-\u200f\ufeff]", "", text)
    return " ".join(re.sub("[\u2010-\u2015\u2212]", "-", text).split())


def _value(number: str) -> int:
    if digits := re.match(r"-?\d+", number.replace(",", "")):
        return int(digits[0])
    total = 0
    for word in re.split("[ -]", number):
        total = 100 * max(total, 1) if word.startswith("hundred") else total + _VALUES.get(word, 0)
    return total


def references(question: str) -> References:
    """Find the images and series in a question. A range or a list gives the numbers that it spells out."""
    images: set[int] = set()
    series: set[int] = set()

    def marked(match: re.Match[str]) -> str:
        found = match.groupdict()
        named = [number for number in (found.get("image"), found.get("ordinal")) if number]
        named += re.findall(rf"\d+|\b(?:{_ORDINAL}|{_SPELT})", found.get("more") or found.get("before") or "")
        images.update(map(_value, named))
        if number := found.get("series"):
            series.add(_value(number))
        return f" {SERIES_MARK * bool(number)} {IMAGE_MARK * bool(named)} "

    text = _folded(question)
    for pattern in (_BOTH, _SERIES, _NTH_SERIES, _IMAGE):
        text = pattern.sub(marked, text)
    return References(text, frozenset(images), frozenset(series))


def named_slice(volume: Volume, question: str) -> int | None:
    """Return the k of the image that a question names, or None if it names none.

    Raises:
        InputError: If it names several images, another series, or an image that the scan lacks.
    """
    found = references(question)
    for series in sorted(found.series):
        if volume.series and volume.series.number not in (None, series):
            raise InputError(f"the question names series {series}, but this scan is series {volume.series.number}")
    if len(found.images) > 1:
        raise InputError("the question names several images: ask about one at a time")
    return volume.slice_of_image(*found.images) if found.images else None


def normalised(question: str) -> str:
    """Return a question's words in lower case, without punctuation, possessives, or its image and series."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"['’]s\b", "", references(question).text)))
