"""Read references to a series and an image: "series 3, image 45", "3:45", "IMA 3-45", "images 10, 20 and 30"."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

# Scanners number their series 1, 2, 3..., or 201, 301, 302...
MAX_PLAIN_SERIES = 20
MAX_IMAGES_IN_RANGE = 30  # A wider range points to no one image.
_LAST_DAY = 31
_NARROW_RANGE = 2  # "(4-5)" counts ribs or grades.

_MARK = r" ?(?:#|no\.?|nr\.?|numbers?|[:.=])? ?"
_IMAGE = r"(?:images?|imagen|imgs?|ima?|slices?|bild|coupe|(?:(?<=\d\W)|(?<=\d\W\W))i)"
REFERENCE_TO_IMAGE = re.compile(rf"\b{_IMAGE}{_MARK}(\d{{1,5}})\b")

_SERIES = r"(?:series|s[eé]rie|ser|srs?|se|sequence|seq|s(?=[ :]?\d+\W{0,3}i))"
_LABEL_ENDS = rf"(?:(?<!slice) (?:location|references?|ref))?(?:\(s\))?{_MARK}[:#]? ?[(\[]?"
_N = r"\d{1,5}(?![\d%]|\.\d)"
_TOKEN = re.compile(
    rf"\b(?:{_SERIES} ?(?:[/,:&-]|and) ?{_IMAGE}{_LABEL_ENDS}(?P<both>{_N}) ?[-/:,;] ?(?P<second>{_N})"
    rf"|(?<=\()(?P<bare>{_N}) ?/ ?{_IMAGE}{_MARK}(?P<named>{_N})"
    rf"|{_IMAGE} ?/ ?{_SERIES}{_LABEL_ENDS}(?P<first>{_N}) ?[-/:,;] ?(?P<reversed>{_N})"
    rf"|{_SERIES}{_LABEL_ENDS}(?P<series>{_N})(?:[a-h](?![a-z]))?(?:(?: ?[-/:] ?|,? ?#|, (?=\d+\)))(?P<its>{_N}))?)"
    rf"|(?<![a-z])(?P<word>{_IMAGE}|(?<=\d)i){_LABEL_ENDS}(?P<image>{_N})"
    rf"(?:(?P<link> ?[-/:] ?| (?:to|through) )(?P<other>{_N}))?"
    rf"|(?:(?<=\()|(?<=, ))#(?P<numbered>{_N})"
    rf"|(?<![\w/:.-])(?P<left>[1-9]\d{{0,4}})[ab]?(?P<sign> ?[-/:;,] ?)(?P<right>[1-9]\d{{0,3}})(?![\w/:%]|\.\d)"
)
_MORE = re.compile(rf"(?:,? (?:and|&) |, ?)#?({_N})(?![/:]|-\d| ?(?:x|[mc]m)\b| (?!and|&|of|on|in|resp)[a-z])")
_RANGE_END = re.compile(r"-(\d{1,4})\b(?![-/:])")
_OF_SERIES = re.compile(r" ?(?:of \d+,? )?(?:[,/(]|of|on|in|from)? ?(?:the )?(?:axial )?")
_OTHER_PLANE_BEFORE = re.compile(r"\b(?:coronal|sagittal|cor|sag)\b(?: [a-z]+)?[ ,(]*$")
_EARLIER_BEFORE = re.compile(r"\b(?:prior|previous(?:ly)?|baseline|was)(?: (?:study|exam|ct|seen|on|at))*[ :]*$")
_EARLIER_AFTER = re.compile(r"\)?,? (?:of|on|in|from) (?:the )?(?:prior|previous|comparison|baseline|earlier)\b")
_TIME_BEFORE = re.compile(r"(?:\bat|\btime:?|@|\d[-/.]\d+,?) ?$")
_NO_IMAGE_BEFORE = re.compile(
    r"\b(?:ratio|range|normal|ribs?|segments?|levels?|stations?|grades?|fig\w*|scores?|rads|since|dated|ages?|months?"
    r"|years?|pages?|ref\w*|suv\w*)(?: of| is)?[ .:(\[]*$"
)
_STUDY_BEFORE = re.compile(r"\b(?:study|exam\w*|scan|ct|mri?|prior|previous|baseline|comparison|from)[ (\[]*$")
_NO_IMAGE_AFTER = re.compile(r" ?(?:[ap]\.?m\b|o.?clock|position|h(?:ou)?rs?\b|ratio|dilution|months?|weeks?|years?)")
_OPENS = re.compile(r"(?:[(\[]|\d[,;]|\d,? and|\be\.g\.,?) ?$")
_CLOSES = re.compile(r" ?[)\],;]| and \d")
_POINTS = re.compile(r"\b(?:on|see) $")
_NEAR = 32  # Characters in which the words round a pair of numbers are looked for.


class Reference(NamedTuple):
    """One image, a series, or both.

    Attributes:
        start: Where it stands in its phrase.
        earlier: It is said to belong to an earlier study.
    """

    series: int | None
    image: int | None
    start: int = 0
    earlier: bool = False


def find_references(phrase: str) -> tuple[Reference, ...]:
    """Return the references in a lower-case phrase, in order. A range gives its middle image.

    Coronal and sagittal images are left out, since their numbers would point to the wrong axial image.

    >>> [r[:2] for r in find_references("(series 3, images 10 and 20; coronal image 7) and 4:80")]
    [(3, 10), (3, 20), (4, 80)]
    """
    found: list[Reference] = []
    for start, end, series, images in _groups(phrase):
        near = max(start - _NEAR, 0)
        if not _OTHER_PLANE_BEFORE.search(phrase, near, start):
            earlier = bool(_EARLIER_BEFORE.search(phrase, near, start) or _EARLIER_AFTER.match(phrase, end))
            if series is None and found and found[-1].earlier == earlier:
                series = found[-1].series
            found += [Reference(series, image, start, earlier) for image in images]
            if not images:
                found.append(Reference(series, None, start, earlier))
    return tuple(found)


def _groups(phrase: str) -> Iterator[tuple[int, int, int | None, list[int]]]:
    """Yield the start, end, series and images of each run of references to one series."""
    token = _TOKEN.search(phrase)
    while token:
        start, end, series = token.start(), token.end(), None
        following = _TOKEN.search(phrase, end)
        between = phrase[end : following.start()] if following else ""
        if token["series"] and not token["its"] and following and following["image"] and ")" not in between:
            series, token = int(token["series"]), following
            if _OTHER_PLANE_BEFORE.search(between):
                start = token.start()
        named_after = bool(following and following["series"] and _OF_SERIES.fullmatch(between))
        own, images = _numbers(token, phrase, has_series=series is not None or named_after)
        series, end = series if own is None else own, token.end()
        if images and (far := _RANGE_END.match(phrase, end)):
            images, end = _middle(images[0], int(far[1])) or images, far.end()
        while images and token["sign"] in (None, ":") and (more := _MORE.match(phrase, end)):
            images.append(int(more[1]))
            end = more.end()
        token = _TOKEN.search(phrase, end)
        if series is None and images and token and token["series"] and _OF_SERIES.fullmatch(phrase, end, token.start()):
            series, end = int(token["series"]), token.end()
            token = _TOKEN.search(phrase, end)
        if images or series is not None:
            yield start, end, series, images


def _numbers(token: re.Match[str], phrase: str, *, has_series: bool) -> tuple[int | None, list[int]]:
    if series := token["both"] or token["reversed"] or token["series"] or token["bare"]:
        image = token["second"] or token["first"] or token["its"] or token["named"]
        return int(series), [int(image)] if image else []
    if token["left"]:
        return (int(token["left"]), [int(token["right"])]) if _is_pair(token, phrase) else (None, [])
    first = int(token["image"] or token["numbered"])
    if not token["other"]:
        return None, [first]
    link, second = token["link"].strip(), int(token["other"])
    if link == ":":
        return (None, [first]) if token["link"] == ": " else (first, [second])
    if link == "/":  # "Image 45/120" counts the images.
        return (first, [second]) if not has_series and (_may_be_series(first) or first > second) else (None, [first])
    is_series = first <= MAX_PLAIN_SERIES or (_may_be_series(first) and not _middle(first, second))
    if link == "-" and is_series and not has_series and not token["word"].endswith("s"):
        return first, [second]
    return None, _middle(first, second)


def _may_be_series(number: int) -> bool:
    return number % 100 <= MAX_PLAIN_SERIES


def _middle(first: int, last: int) -> list[int]:
    return [(first + last) // 2] if 0 <= last - first <= MAX_IMAGES_IN_RANGE else []


def _is_pair(token: re.Match[str], phrase: str) -> bool:
    """Tell a bare "3:45" or "(3-45)" from a time, a date, a ratio or a range."""
    start, end = token.span()
    near, sign, left, right = max(start - _NEAR, 0), token["sign"].strip(), int(token["left"]), int(token["right"])
    if _NO_IMAGE_BEFORE.search(phrase, near, start) or _NO_IMAGE_AFTER.match(phrase, end) or 1900 <= right < 2100:
        return False
    bracketed = _OPENS.search(phrase, near, start) and _CLOSES.match(phrase, end)
    if sign == ":":
        clock = left <= 24 and 10 <= right < 60 and _TIME_BEFORE.search(phrase, near, start)
        return not clock and (token["sign"] == ":" or bool(bracketed))
    if not _may_be_series(left) or (right < 100 and _STUDY_BEFORE.search(phrase, near, start)):
        return False
    if sign == "-" and 0 < right - left <= _NARROW_RANGE:
        return False
    pointed_to = sign in "-/" and right > _LAST_DAY and _POINTS.search(phrase, near, start)
    return bool((bracketed or pointed_to) and not _RANGE_END.match(phrase, end))
