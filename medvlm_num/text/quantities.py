"""The grammar of numbers with units: lengths, areas, volumes and attenuation, alone or in groups.

Every repeat in these patterns is bounded and each number is consumed once, so time is linear in the text.
"""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

# Each character maps to one character, so that offsets hold in the original text.
_FOLD = str.maketrans(
    dict.fromkeys("\u200b\u2060\ufeff\u00a0\u200a", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\u00ad", "-")
    | dict.fromkeys("×*∗✕✖⨯хХ", "x")
    | {"²": "2", "³": "3", "İ": "i", "μ": "µ", "\u202f": "\u2009"}
)
_WORDS = dict(zip("one two three four five six seven eight nine ten eleven twelve".split(), range(1, 13), strict=True))
_FRACTIONS = {"1/2": 0.5, "1/4": 0.25, "3/4": 0.75, "½": 0.5, "¼": 0.25, "¾": 0.75}
_MM_PER = {"mm": 1.0, "mi": 1.0, "cm": 10.0, "ce": 10.0, "in": 25.4, "µm": 0.001}

_S = r"\s{0,12}+"
_FRACTION = r"(?:\d[ -])?(?:1/2|[13]/4)(?![\d/]|[.,]\d)|\d? ?[½¼¾]"
_THOUSANDS = r"[1-9]\d{0,2}(?:[,\u2009]\d{3}){1,2}(?:\.\d{1,6})?"
_SPACED_THOUSANDS = r"[1-9]\d? \d{3}(?= ?(?:ml|mm[23]))"
_DIGITS = rf"(?:{_FRACTION}|{_THOUSANDS}|{_SPACED_THOUSANDS}|\d{{1,7}}(?:[.,·]\d{{1,16}})?|\.\d{{1,6}})(?!\d)"
_LENGTH = r"[mc]ms?|(?:mill?i|centi|mil[íi]|cent[íi])-?m[eèé]t(?:er|re|ro)s?|inch(?:es)?|µm"
_BARE_INCH = r"in(?=\.? in (?:length|diam|width|size)|\.? (?:long|wide|thick)\b|\.?\)|\.? ?x ?\d)"
_HOUNSFIELD = r"h\.?u|uh|hounsfield(?: units?)?|unidades hounsfield|unités hounsfield"
_UNIT = (
    rf"(?:(?:square|sq\.?|cubic|cu\.?){_S}(?:{_LENGTH})"
    rf"|(?:{_LENGTH})(?:\^?[23](?![.,]?\d)|\([23]\)| [23](?=[);]| ?/| [.,;]|, )| (?:squared|cubed))?|\([mc]m\)"
    rf"|(?:cc|ml)s?(?!{_S}(?:x|[mc]m\b|view))|(?:milli)?lit(?:er|re)s?|{_BARE_INCH}|{_HOUNSFIELD})"
    r"(?:(?![^\W\d_])|(?=x\s?[\d.])|(?![a-zà-ÿ]))"
)
# What turns a length or a volume into a pressure, a speed, a rate or an index.
_OTHER_QUANTITY = (
    r"[\s./-]{0,3}(?:of |de )?(?:hg|h[2₂][o0]|mercury)\b| (?:of )?water(?![ -](?:dens|atten|fill|contain))"
    r"|(?:[ ·.](?:s|min|h))?-1\b(?![.,]\d| ?[mc]m)|/100 ?(?:g|ml)"
    r"| ?(?:/|per ) ?(?:\d{1,2} ?)?(?:s|sec|seconds?|min|minutes?|h|hr|hours?|d|days?|weeks?|mo|months?|y|yr|years?"
    r"|kg|m2?|l|beat)\b"
)
_AXIS_NAME = (
    r"ap|tr|tv|trv|cc|si|ml|rl|lr|[lwhdt]|trans\w*|antero-? ?posterior\w*|cranio-? ?caudal\w*|cephalo\w+|medio\w+"
    r"|sag\w*|axial\w*|coronal\w*|longitudinal\w*|vertical\w*|horizontal\w*|length|width|height|depth|diameter"
    r"|thickness|long|wide|high|deep|thick|tall|short"
)
_AXIS = rf"(?:{_S}(?:\([a-z .-]{{1,24}}\)|(?:in (?:the )?)?(?:{_AXIS_NAME})(?: (?:dimension|diameter|axis))?\b))?"
_BY = rf"\.?{_AXIS}{_S}-?{_S}(?:x|by|por|sur|par|/)-?{_S}"
_BEFORE_UNIT = rf"(?:{_S}(?:\((?![mc]m)[a-z]{{1,3}}\)|(?:ap|tv|cc|ml)(?= [mc]m)))?{_S}-?{_S}"
_ITEM = rf"(?>{_DIGITS})(?:{_BEFORE_UNIT}(?>{_UNIT})(?!{_OTHER_QUANTITY})())?"  # The empty group marks a unit.
_GROUP = re.compile(
    r"(?=[\d.½¼¾])(?:(?<![a-z\d])(?<!\d\.)(?<![.)](?=\.))|(?<=[a-z]{4})(?=\d))"
    r"(?<!\b[ctls]\d[-/])(?<!\b[ctls]\d\d[-/])"  # Not the second half of a level such as L4-5.
    # The first form is a short cut, for a whole number that plainly leads on in a list or a range.
    rf"(?:\d{{1,7}}+(?=, \d|-\d++(?!/))|{_ITEM}(?:{_BY}{_ITEM}){{0,3}}+)"
    rf"|\b(?:(?:{'|'.join(_WORDS)})[ -](?={_LENGTH})(?>{_UNIT})(?!{_OTHER_QUANTITY})"
    r"|(?:sub|infra)-? ?(?:centim[eé]t(?:er|re|ric|rique)s?|cm)\b"
    rf"|(?:{_HOUNSFIELD})\)?(?: values?| density)?(?: ?[=:] ?| of | was | is )(?:about |(?:less|more|greater) than )?"
    rf"(?P<bare>[-+]?(?>{_DIGITS}))(?!{_S}(?:[mc]m|hu|%|-|to )))"
)
# French puts the tenths after the unit: "un nodule de 1 cm 5".
_TENTHS = re.compile(
    r"(?:(?<=\bde )|(?<=mesurant )|(?<=environ )|(?<=à ))\d\d? ?cm ?([14-9])(?=[.,;)](?!\d)| de | d'|\s*$)"
)
_UNIT_IN_GROUP = _UNIT.replace("(?=", "(?=$|")  # What had to follow a unit is cut off from its group.
_PART = re.compile(rf"(?P<number>{_DIGITS}|^(?:{'|'.join(_WORDS)}))(?:{_BEFORE_UNIT}(?P<unit>{_UNIT_IN_GROUP}))?")
_LINK = re.compile(
    rf"(?P<range>-?{_S}(?:-|~|—|to|à|a|bis|->|→|to-){_S}[-+]?)|(?P<spread>{_S}(?:±|\+/?-){_S})"
    rf"|(?P<last>-?[,;]?{_S}(?:and|or|&|et|y|vs\.?|versus){_S}[-+]?)|(?P<comma>-?[,;]\s{{0,3}}(?:(?<=\s)[-+])?)"
)
_DATE = re.compile(r"(?:19|20)\d\d|.*/.*/.*|.*/\d{4}")
# A number that names something, or ends a date or a time, does not share the unit of the next one.
_NAMES_SOMETHING = re.compile(
    r"(?:\b(?:image|im|img|slice|series|se|segment|seg|fig|figure|grade|type|stage|level|station|zone|case|patient"
    r"|(?P<lesion>lesion|target)(?!s)|day|week|aged?|no|number|rads|rib|table|jan\w*|feb\w*|march|april|may|june|july"
    r"|aug\w*|sept|september|oct\w*|nov\w*|dec|december|(?:suv ?(?:max)?|score|ratio)(?: of)?)(?P<plural>s)?[.:]? ?"
    r"|# ?|\d[-/:.])$"
)
_name_at_end = lru_cache(maxsize=2**12)(_NAMES_SOMETHING.search)
_MINUS = re.compile(r"(?:(?<![\w)])(?<!\d )(?<!hu )-|(?<=to)-|minus |negative |(?<=[(=:] )- |(?<=[(=:])- |(?<=of )- )$")


class Numeral(NamedTuple):
    """One written number with its own unit, if it has one. Offsets count from the start of its quantity."""

    start: int
    end: int
    value: float
    has_unit: bool


class Quantity(NamedTuple):
    """One to four numbers that belong together, such as "1.2 x 0.8 cm".

    Attributes:
        values: In `unit`, which is "mm", "mm2", "mm3" or "HU".
    """

    start: int
    end: int
    values: tuple[float, ...]
    unit: str
    numerals: tuple[Numeral, ...]


def fold(text: str) -> str:
    """Lower the case and unify spaces, dashes and multiplication signs, keeping every offset."""
    return text.translate(_FOLD).lower()


def find_quantities(folded: str) -> Iterator[Quantity]:
    """Yield in order the quantities in text that `fold` has prepared."""
    bare: deque[re.Match[str]] = deque(maxlen=32)
    for match in _GROUP.finditer(folded):
        if match.lastindex is None and match[0][0] < "a":
            bare.append(match)
            continue
        start, end = match.span()
        if match.lastgroup == "bare":
            start = match.start("bare")
            value = _number(match["bare"].lstrip("+-")) * (-1 if folded[start] == "-" else 1)
            yield Quantity(start, end, (value,), "HU", (Numeral(0, end - start, value, False),))
        elif parsed := _parse(match[0]):
            length, values, unit, numerals, last_unit = parsed
            quantity = Quantity(start, start + length, values, unit, numerals)
            if last_unit == "cm" and (tenths := _TENTHS.match(folded, start)):
                end, value = tenths.end(), values[0] + int(tenths[1])
                quantity = Quantity(start, end, (value,), unit, (Numeral(0, end - start, value, True),))
            if bare:
                yield from _sharing_unit(folded, bare, quantity, last_unit)
            yield _signed(folded, quantity) if unit == "HU" else quantity
        bare.clear()


def quantity_in(folded: str, start: int, end: int, unit: str) -> Quantity | None:
    """Read a cell that holds numbers alone, under a label that gives their unit, as in "Size (mm): 12 x 8"."""
    cell = folded[start:end]
    match = _GROUP.fullmatch(cell.strip().removesuffix("."))
    if not match or match.lastindex is not None or match[0][0] >= "a" or not (parsed := _parse(match[0], unit)):
        return None
    start += len(cell) - len(cell.lstrip())
    return Quantity(start, start + parsed[0], *parsed[1:4])


def _number(written: str, *, comma_is_decimal: bool = False) -> float:
    if written.replace(".", "").replace(" ", "").isdecimal():
        return float(written.replace(" ", ""))
    if written in _WORDS:
        return _WORDS[written]
    for fraction, value in _FRACTIONS.items():
        if written.endswith(fraction):
            return int(written.removesuffix(fraction).strip(" -") or 0) + value
    if re.fullmatch(_THOUSANDS, written) and not (comma_is_decimal and re.fullmatch(r"\d+,\d+", written)):
        written = re.sub("[,\u2009]", "", written)
    return float(written.replace(",", ".").replace("·", "."))


@lru_cache(maxsize=256)
def _unit(written: str) -> tuple[float, int]:
    """Return the size in mm of the unit's side, and its power: 0 for attenuation."""
    if re.fullmatch(_HOUNSFIELD, written):
        return 1.0, 0
    if re.match("cc|ml|millil|lit", written):
        return (100.0 if written.startswith("lit") else 10.0), 3
    power = 2 if re.search("sq|2", written) else 3 if re.search("cu|3", written) else 1
    return _MM_PER[re.sub(r"^(?:square|sq|cubic|cu|)\W*", "", written)[:2]], power


@lru_cache(maxsize=2**14)
def _parse(group: str, shared_unit: str = "") -> tuple[int, tuple[float, ...], str, tuple[Numeral, ...], str] | None:
    """Return a group's length in characters, its values, their unit, its numerals and its last unit as written."""
    if group.startswith(("sub", "infra")):
        return len(group), (10.0,), "mm", (), "cm"
    parts = list(_PART.finditer(group))
    while not shared_unit and parts and not parts[-1]["unit"]:
        parts.pop()  # "5 mm x 2" and "5 mm by 2015" end at the unit.
    if not parts:
        return None
    last_unit = unit = parts[-1]["unit"] or shared_unit
    power = _unit(unit)[1]
    if power > 1 and len(parts) > 1 and "/" not in group and _unit(parts[0]["unit"] or "mm")[1] == 1:
        power = 1  # The power in "4 x 5 x 6 cm3" belongs to the product.
    numerals: list[Numeral] = []
    for part in reversed(parts):
        unit = part["unit"] or unit
        side_mm = _unit(unit)[0]
        value = _number(part["number"], comma_is_decimal=power == 1 and side_mm > 1) * side_mm**power
        numerals.insert(0, Numeral(part.start(), part.end(), round(value, 9), bool(part["unit"])))
    values = tuple(numeral.value for numeral in numerals)
    return parts[-1].end(), values, ("HU", "mm", "mm2", "mm3")[power], tuple(numerals), last_unit


def _signed(folded: str, quantity: Quantity) -> Quantity:
    """Take in the minus sign before an attenuation."""
    minus = _MINUS.search(folded, max(quantity.start - 9, 0), quantity.start)
    if not minus or len(quantity.values) > 1:
        return quantity
    numeral = Numeral(0, quantity.end - minus.start(), -quantity.values[0], quantity.numerals[0].has_unit)
    return quantity._replace(start=minus.start(), values=(numeral.value,), numerals=(numeral,))


@lru_cache(maxsize=256)
def _link(gap: str) -> str | None:
    match = _LINK.fullmatch(gap)
    return match.lastgroup if match else None


def _sharing_unit(folded: str, bare: Sequence[re.Match[str]], last: Quantity, unit: str) -> list[Quantity]:
    """Return the numbers just before `last` that take its unit, as in "2-3 mm" and "2, 4 and 7 mm"."""
    found: list[Quantity] = []  # The nearest comes first.
    gaps: list[str] = []
    following = last
    for match in reversed(bare):
        start, end = match.span()
        gap, written = folded[end : following.start], match[0]
        parsed = _parse(written, unit) if _link(gap) else None
        if not parsed or len(parsed[1]) != len(last.values) or (len(written) > 3 and _DATE.fullmatch(written)):
            break
        if gap.strip() == "-" and last.unit != "HU" and parsed[1] > following.values:
            break
        following = Quantity(start, end, parsed[1], parsed[2], parsed[3])
        found.append(following)
        gaps.append(gap)
    while found and (name := _name_at_end(folded[max(found[-1].start - 14, 0) : found[-1].start])):
        if (
            _link(gaps[-1]) == "range"
            and len(found) == 1
            and (gaps[-1] == "-" or (name["lesion"] and "to" in gaps[-1]))
        ):
            break
        kept = 0 if name["plural"] else len(found) - 1
        del found[kept:], gaps[kept:]
    if gaps and _link(gaps[-1]) == "comma" and {"comma", "last"}.isdisjoint(map(_link, gaps[:-1])):
        found.pop()  # One comma and no "and" is a pause, not a list.
    return [_signed(folded, quantity) for quantity in reversed(found)] if last.unit == "HU" else found[::-1]
