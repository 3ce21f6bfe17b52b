"""Take the numbers out of a prompt, and put numbers back into an answer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Self

from medvlm_num.text.gaps import quantities_in_context
from medvlm_num.text.quantities import fold
from medvlm_num.text.references import REFERENCE_TO_IMAGE

NUM = "[NUM]"

_COORDINATE = re.compile(r"-?\d{1,7}(?:\.\d{1,16})?")
_ONE = rf"\s{{0,4}}{_COORDINATE.pattern}\s{{0,4}}"
_POINT_OR_BOX = re.compile(rf"[(\[]{_ONE}(?:[,，]{_ONE}){{1,5}}[)\]]")
# A typed [NUM] gains a backslash before its bracket, and so does one that already has some.
_TYPED = re.compile(r"\[NUM(\\*)\]")
_ESCAPED = re.compile(r"\[NUM\\(\\*)\]")


class WrittenNumber(float):
    """A value that remembers how it was written, and the unit that took the place of the written one."""

    written: str
    unit: str

    def spelt(self, written: str, unit: str) -> Self:
        """Record the spelling, and return the value."""
        self.written, self.unit = written, unit
        return self


def split_numbers(text: str) -> tuple[str, list[float]]:
    """Replace with [NUM] the measurements, the coordinates of points and boxes, and the image numbers.

    Measurements are converted to mm, mm2, mm3 or HU, and the template names that unit. Levels, sequence names,
    dates and other numbers stay text. `join_numbers` gives `text` back exactly.

    >>> split_numbers("A 1.2 x 0.8 cm mass at L4 (92,150), image 45")
    ('A [NUM] x [NUM] mm mass at L4 ([NUM],[NUM]), image [NUM]', [12.0, 8.0, 92.0, 150.0, 45.0])
    """
    pieces: list[str] = []
    values: list[float] = []
    done = 0
    for start, end, value, unit in sorted(_numbers(text), key=lambda number: number[0]):
        if start >= done:
            pieces += [_TYPED.sub(r"[NUM\\\1]", text[done:start]), NUM, unit]
            values.append(WrittenNumber(value).spelt(text[start:end], unit))
            done = end
    return "".join([*pieces, _TYPED.sub(r"[NUM\\\1]", text[done:])]), values


def join_numbers(template: str, values: Sequence[float]) -> str:
    """Fill each [NUM]: as first written if the value came from `split_numbers`, otherwise to one decimal."""
    first, *rest = template.split(NUM)
    if len(rest) != len(values):
        raise ValueError(f"the template has {len(rest)} numbers, but {len(values)} values were given")
    pieces = [first]
    for value, piece in zip(values, rest, strict=True):
        if isinstance(value, WrittenNumber) and piece.startswith(value.unit):
            pieces += [value.written, piece.removeprefix(value.unit)]
        else:
            pieces += [f"{value:z.1f}".removesuffix(".0"), piece]
    return "".join(_ESCAPED.sub(r"[NUM\1]", piece) for piece in pieces)


def read_coordinates(given: str | Sequence[float], count: int) -> list[float] | None:
    """Return the numbers of a point or box, as typed ("(12, -40.5, 7)") or listed; None unless `count` are finite."""
    words = given.replace("\u2212", "-").strip("()[] ").replace(",", " ").split() if isinstance(given, str) else given
    try:
        values = [float(word) for word in words]
    except (TypeError, ValueError):
        return None
    return values if len(values) == count and all(map(math.isfinite, values)) else None


def _numbers(text: str) -> Iterator[tuple[int, int, float, str]]:
    """Yield the start, end, value and unit of each number, measurements first."""
    for quantity, _, _ in quantities_in_context(text):
        for start, end, value, has_unit in quantity.numerals:
            yield quantity.start + start, quantity.start + end, value, f" {quantity.unit}" if has_unit else ""
    folded = fold(text)
    for point in _POINT_OR_BOX.finditer(folded):
        for number in _COORDINATE.finditer(folded, *point.span()):
            yield *number.span(), float(number[0]), ""
    for image in REFERENCE_TO_IMAGE.finditer(folded):
        yield *image.span(1), float(image[1]), ""
