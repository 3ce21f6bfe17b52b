"""Find every number in a text, whatever it counts, and write numbers back."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from medvlm_num.text import NUM

_PLAIN = r"(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+−]?\d{1,2}(?!\d))?"
_ITEM = rf"[-−]?{_PLAIN}"
_LETTER = r"[A-Za-z_À-ÖØ-öø-ԯ]"  # Of the scripts that part words with spaces.
_SIGN = rf"(?:(?<![\d)\]%])(?<!{_LETTER})[-−])?"  # After a word or a number, a hyphen is no sign.
_NUMERAL = re.compile(
    rf"""
    (?P<typed>\[NUM\\*\])
    | (?P<text>
        (?!(?<=[\d ])[xX][\d.]){_LETTER}+(?:-?\d+(?:\.\d+)*{_LETTER}*)*  # L4, COVID-19; not the x of 12x8
        | \d+(?:\.\d+){{2,}} | \d+(?:/\d+){{2}} | \d{{4}}-\d\d-\d\d | \d+(?::\d\d)+  # Versions, dates and times
        | \d+(?:st|nd|rd|th|D)\b
    )
    | (?P<list>(?<=[(\[]){_ITEM}(?:,\ ?{_ITEM})+(?=[)\]]))
    | (?P<grouped>{_SIGN}[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d+)?(?!,?\d))
    | (?P<comma>(?<!\d,){_SIGN}\d+,\d+(?![.,]?\d))
    | {_SIGN}(?!(?<=[\w.])\.){_PLAIN}
    """,
    re.VERBOSE,
)
# `[NUM]` takes in the space before it, and gives one back. These are the places where there was none.
_TIGHT = re.compile(rf"(?:(?<=[(\[$€£])|(?<={re.escape(NUM)}[-–/x×])) (?={re.escape(NUM)})")


def take_numbers(text: str) -> tuple[str, list[float]]:
    """Replace each number with `[NUM]`. Names with digits, dates, times and ordinals stay text.

    >>> take_numbers("At L4, 12x8.5 mm, -30 HU and 1,200 cells")
    ('At L4, [NUM]x[NUM] mm, [NUM] HU and [NUM] cells', [12.0, 8.5, -30.0, 1200.0])
    """
    values: list[float] = []

    def take(written: str) -> str:
        values.append(float(written.replace("−", "-")))
        return NUM

    def replaced(found: re.Match[str]) -> str:
        if found["typed"]:
            return found[0][:-1] + "\\]"
        if found["text"]:
            return found[0]
        if found["list"]:
            return re.sub(_ITEM, lambda item: take(item[0]), found[0])
        return take(found[0].replace(",", "." if found["comma"] else ""))

    return _NUMERAL.sub(replaced, text), values


def put_numbers(template: str, values: Sequence[float], resolution: float) -> str:
    """Undo `take_numbers`, with as many decimals as show a tenth of `resolution`."""
    decimals = max(0, math.ceil(1 - math.log10(resolution) - 1e-9))
    spelt = (f"{value:z.{decimals}f}" for value in values)
    first, *rest = _TIGHT.sub("", template).split(NUM)
    numbers = (number.rstrip("0").rstrip(".") if decimals else number for number in spelt)
    text = first + "".join(number + piece for number, piece in zip(numbers, rest, strict=True))
    return re.sub(r"(\[NUM\\*)\\\]", r"\1]", text)
