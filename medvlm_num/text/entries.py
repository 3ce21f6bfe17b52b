"""Read findings that are laid out as a template's fields or as a table's rows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from medvlm_num.text.anatomy import NAMES_LESION
from medvlm_num.text.dates import date_readings
from medvlm_num.text.gaps import REACH
from medvlm_num.text.labels import EARLIER, FIELDS, Label, Role, kind_of
from medvlm_num.text.markup import BULLET
from medvlm_num.text.places import StatedPlace, place_of
from medvlm_num.text.quantities import fold

_MAX_ENTRY = 600  # Characters of an entry that are read for its place and kept as its sentence.
_UNIT = re.compile(r"\b(?:[mc]m[23]?|ml|cc|hu)\b")
_SIZE = re.compile(r"\d ?[mc]m\b", re.IGNORECASE)
_ROW = re.compile(r"^[ \t]*+[^|\t\n]*+[|\t].*", re.MULTILINE)
_CELL = re.compile(r"(?:^|(?<=[|\t]))[^|\t]*")
_NOTE = re.compile(r" ?[(\[].*|,? (?:in )?[mc]m$")


class ReportEntry(NamedTuple):
    """One finding's fields, or its row."""

    start: int
    words: str
    place: StatedPlace


class Cell(NamedTuple):
    """One field's value, or one cell of a row.

    Attributes:
        unit: The unit that its label gives, or "".
    """

    start: int
    end: int
    words: str
    entry: ReportEntry
    is_size: bool
    earlier: bool
    unit: str


class _Field(NamedTuple):
    start: int
    end: int
    label: str
    kind: object
    earlier: bool


def template_cells(text: str, labels: Sequence[Label]) -> Iterator[Cell]:
    """Yield the fields that follow one another line by line. A repeated name or a wider gap starts a new finding."""
    run: list[_Field] = []
    names: set[str] = set()
    first = spacing = 0
    for label, following in zip(labels, [*labels[1:], None], strict=False):
        if label.kind not in FIELDS:
            continue
        name = f"{label.name} ({label.note})".lower().removesuffix(" ()")
        between = text[run[-1].end : label.start] if run else ""
        lines = between.count("\n")
        if run and (name in names or between.strip(f" \t\n{BULLET}") or (len(run) > 1 and lines > max(spacing, 1))):
            yield from _template(text, first, run)
            run, names = [], set()
        if not run:
            first = label.start
        spacing = lines
        limit = min(following.start if following else len(text), label.end + REACH)
        if following and following.indent is None and following.kind not in FIELDS and not label.alone:
            limit = min(len(text), label.end + REACH) if not text[label.end : limit].strip() else limit
        value = text[label.end : limit]
        end = label.end + len(value) - len(value.lstrip()) + len(value.lstrip().partition("\n")[0])
        run.append(_Field(label.end, end, name, label.kind, bool(EARLIER.search(name))))
        names.add(name)
    if run:
        yield from _template(text, first, run)


def _template(text: str, start: int, fields: list[_Field]) -> Iterator[Cell]:
    """The line above the fields is their title if it names a lesion, unless both give a size."""
    near = max(start - REACH, 0)
    above = text[near:start].rstrip(f" \t\n{BULLET}")
    title = above.rpartition("\n")[2].rpartition(". ")[2]
    sized = any(field.kind is Role.SIZE and not field.earlier for field in fields)
    is_field = kind_of(title.partition(":")[0].strip(f" \t{BULLET}").lower()) in FIELDS
    if NAMES_LESION.search(title.lower()) and not is_field and not (sized and _SIZE.search(title)):
        start = near + len(above) - len(title)
        fields = [*fields, _Field(start, start + len(title), "", Role.UNKNOWN, False)]
    lines = filter(None, map(_line, text[start : max(field.end for field in fields)].split("\n")))
    yield from _cells(text, start, fields, "; ".join(lines).replace(":;", ":"))


def table_cells(text: str) -> Iterator[Cell]:
    """Yield the cells of tables that are drawn with bars or tabs, and have a header that names a size or an image."""
    if "|" not in text and "\t" not in text:
        return
    header: list[tuple[str, object, bool]] = []
    done = 0
    for row in _ROW.finditer(text):
        cells = list(_CELL.finditer(row[0]))
        if len(cells) != len(header) or text[done : row.start()].strip():
            header = [] if _SIZE.search(row[0]) else _header([_line(fold(cell[0])) for cell in cells])
        else:
            fields = [
                _Field(row.start() + cell.start(), row.start() + cell.end(), *column)
                for cell, column in zip(cells, header, strict=True)
            ]
            words = "; ".join(filter(None, (_line(cell[0]) for cell in cells)))
            yield from _cells(text, row.start(), fields, words)
        done = row.end()


def _header(names: list[str]) -> list[tuple[str, object, bool]]:
    """Of columns that are headed with dates, all but the latest are earlier."""
    dates = {name: readings for name in names if (readings := date_readings(_NOTE.sub("", name)))}
    latest = {
        max(dates, key=lambda name: dates[name].get(order) or max(dates[name].values()), default="")
        for order in ("dmy", "mdy")
    }
    kinds = [Role.SIZE if name in dates or _UNIT.search(name) else kind_of(_NOTE.sub("", name)) for name in names]
    if Role.SIZE not in kinds and Role.WHERE not in kinds:
        return []
    return [
        (name, kind, bool(EARLIER.search(name)) or (name in dates and name not in latest))
        for name, kind in zip(names, kinds, strict=True)
    ]


def _cells(text: str, start: int, fields: Sequence[_Field], words: str) -> Iterator[Cell]:
    values = [_line(fold(text[field.start : min(field.end, field.start + REACH)])) for field in fields]
    where = [
        f"{field.label}: {value}" if field.kind is Role.WHERE else value
        for field, value in zip(fields, values, strict=True)
        if value and field.kind not in (Role.SIZE, Role.TRAIT) and not field.earlier
    ]
    entry = ReportEntry(start, words[:_MAX_ENTRY], place_of(", ".join(where)[:_MAX_ENTRY]))
    for field, value in zip(fields, values, strict=True):
        unit = _UNIT.search(fold(field.label)) if field.kind is Role.SIZE else None
        yield Cell(
            field.start, field.end, value, entry, field.kind is Role.SIZE, field.earlier, unit[0] if unit else ""
        )


def _line(text: str) -> str:
    return " ".join(text.split()).lstrip(f"{BULLET} ")
