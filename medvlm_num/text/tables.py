"""The one reader of users' CSV files, and the one writer of CSV that is safe to open in a spreadsheet."""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import csv
import datetime
import difflib
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

from dicom_tools import InputError
from medvlm_num.text.dates import date_readings

MAX_TABLE_MB = 256
MAX_ROWS_ABOVE_HEADER = 50

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r", "\n")
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{1,3})?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_FLAGS = {
    **dict.fromkeys("1 1.0 1,0 true t yes y x wahr ja j vrai oui verdadero sí si vero sim waar".split(), True),
    **dict.fromkeys("0 0.0 0,0 false f no n falsch nein faux non falso não onwaar nee".split(), False),
}


def read_text(path: str | Path, *, max_mb: int) -> str:
    """Read a text file that was saved as UTF-8, UTF-16 or Windows-1252."""
    from bs4 import UnicodeDammit

    with Path(path).open("rb") as file:
        data = file.read(max_mb * 2**20 + 1)
    if len(data) > max_mb * 2**20:
        raise InputError(f"the file is larger than {max_mb} MB: split it")
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError("the file is not plain text: save it as UTF-8 text or CSV")
    return text


def name_key(name: str) -> str:
    """Reduce a name to its letters and numbers, so that "Long (mm)" is `long_mm`, while "1.1" is not "11"."""
    return re.sub(r"(?<!\d)[\W_]+|(?<=\d)[\W_]++(?!\d)", "", unicodedata.normalize("NFKC", name).casefold())


def refuse_misspelt(names: Sequence[str], known: Sequence[str], *, where: str) -> None:
    """Other names are allowed, but one that was meant to be among the `known` would lose its work unnoticed."""
    keys = list(map(name_key, names))
    absent = [name for name in known if name not in keys]
    for given, key in zip(names, keys, strict=True):
        meant = [name for name in absent if key in (f"{name}mm", f"{name}lps", f"{name}number", f"coord{name}")]
        if meant := meant or difflib.get_close_matches(key, [name for name in absent if len(name) > 3], cutoff=0.8):
            raise InputError(f"{where} has {given!r}: name it {meant[0]}, or something unlike it")


@dataclass(frozen=True)
class Row:
    """One record. An absent column reads as empty. Errors name the line and the column, never a cell's text."""

    table: Table = field(repr=False)
    line: int
    cells: Sequence[str] = field(repr=False)

    def error(self, column: str, problem: str) -> InputError:
        """Make the error to raise for a cell."""
        return InputError(f"{self.table.what}, line {self.line}, column {column}: {problem}")

    def __getitem__(self, column: str) -> str:
        """Return a cell's text as typed, leading zeros included, without surrounding space."""
        index = self.table.index(column)
        return self.cells[index] if index is not None and index < len(self.cells) else ""

    def text(self, column: str) -> str:
        """Return the text of a cell that must not be empty."""
        if not self[column]:
            raise self.error(column, "it is empty")
        return self[column]

    def number(self, column: str, *, unit: str = "") -> float | None:
        """Return a cell's number, or None if it is empty or N/A. The cell may end in `unit`."""
        cell = unicodedata.normalize("NFKC", self[column]).casefold().removesuffix(unit).strip()
        cell = cell.replace("\u2212", "-").replace("\u2019", "'")
        if cell in ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014"):
            return None
        grouped, plain = _GROUPED_NUMBER.fullmatch(cell), _PLAIN_NUMBER.fullmatch(cell)
        if grouped and plain and grouped[1] != self.table.decimal_mark:
            raise self.error(column, f"'{grouped[1]}' may mark decimals or thousands: give 1, 2 or 4 decimals, or none")
        if grouped and not plain:
            cell = cell.replace(grouped[1], "")
        if not (grouped or plain) or not math.isfinite(value := float(cell.replace(",", "."))):
            raise self.error(column, "it is not a number" + (f" of {unit}" if unit else ""))
        return value

    def integer(self, column: str) -> int | None:
        """Return a cell's whole number, or None if it is empty."""
        value = self.number(column)
        if value is not None and not value.is_integer():
            raise self.error(column, "it is not a whole number")
        return None if value is None else int(value)

    def flag(self, column: str) -> bool | None:
        """Return a cell's yes or no, or None if it is empty."""
        cell = self[column].casefold()
        if cell and cell not in _FLAGS:
            raise self.error(column, "it is neither yes nor no")
        return _FLAGS.get(cell)

    def date(self, column: str) -> datetime.date:
        """Return a cell's date. 01/02/2024 is read only if the column's other dates show which is the month."""
        readings = date_readings(self.text(column))
        if not readings:
            raise self.error(column, "it is not a date: write dates as YYYY-MM-DD")
        if len(set(readings.values())) > 1:
            readings = {order: day for order, day in readings.items() if order in self.table.date_orders(column)}
        if len(set(readings.values())) != 1:
            raise self.error(column, "the day cannot be told from the month: write dates as YYYY-MM-DD")
        return next(iter(readings.values()))


class Table:
    """The rows under a header. `column in table` tells whether the header has that column."""

    def __init__(self, what: str, separator: str, columns: Sequence[str]) -> None:
        self.what, self.separator, self.columns = what, separator, list(columns)
        self.rows: list[Row] = []
        self._keys = [name_key(name) for name in columns]
        self._indices: dict[str, int | None] = {}
        self._date_orders: dict[str, set[str]] = {}

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: str) -> bool:
        return self.index(column) is not None

    def index(self, column: str) -> int | None:
        """Return a column's place in the header, or None."""
        if column not in self._indices:
            key = name_key(column)
            if self._keys.count(key) > 1:
                raise InputError(f"{self.what} has more than one column named {column}")
            self._indices[column] = self._keys.index(key) if key in self._keys else None
        return self._indices[column]

    @cached_property
    def decimal_mark(self) -> str:
        """The mark that the table's unambiguous numbers use, else the separator's usual one; "" if both occur."""
        numbers = (c for row in self for c in row.cells if _PLAIN_NUMBER.fullmatch(c))
        marks = {mark for cell in numbers if not _GROUPED_NUMBER.fullmatch(cell) for mark in ".," if mark in cell}
        if not marks:
            return "," if self.separator == ";" else "."
        return marks.pop() if len(marks) == 1 else ""

    def date_orders(self, column: str) -> set[str]:
        """Return the orders of day, month and year that fit all of a column's dates."""
        if column not in self._date_orders:
            readings = (date_readings(cell) for cell in {row[column] for row in self})
            self._date_orders[column] = {"dmy", "mdy", "ymd"}.intersection(*(r for r in readings if r and "" not in r))
        return self._date_orders[column]


def read_table(path: str | Path, *, required: Sequence[str | tuple[str, ...]], what: str = "the table") -> Table:
    """Read a CSV file as people and spreadsheets save it.

    The separator may be a comma, semicolon, tab or bar. Rows above the header, empty rows and repeats of the
    header are passed over. Column names match whatever their case, spacing and punctuation.

    Args:
        required: The columns by which the header is found. A tuple asks for any one of its names.
        what: What errors call the file, such as "the worklist". Its path may hold a patient's name.
    """
    try:
        text = read_text(path, max_mb=MAX_TABLE_MB)
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
    csv.field_size_limit(MAX_TABLE_MB * 2**20)
    wanted = [(names,) if isinstance(names, str) else names for names in required]
    separator, header_line, header = _find_header(text, wanted, what)
    table = Table(what, separator, header)
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in _records(text, separator, what, first_line=header_line):
        if line == header_line or cells == header or (cells[0].startswith("# ") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]) or (separator == "," and any(cells[width:])):
            raise InputError(f"{what}, line {line}: more cells than the header has; quote those with a {separator!r}")
        table.rows.append(Row(table, line, cells))
    return table


def _find_header(text: str, wanted: Sequence[tuple[str, ...]], what: str) -> tuple[str, int, list[str]]:
    """Return the separator, line and cells of the first row that has every wanted column, and most cells."""
    rows = []
    lines = ((number, line) for number, line in enumerate(io.StringIO(text, newline=""), 1) if line.strip())
    for number, line in islice(lines, MAX_ROWS_ABOVE_HEADER + 1):
        for separator in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            keys = set(map(name_key, cells))
            missing = [" or ".join(names) for names in wanted if keys.isdisjoint(map(name_key, names))]
            rows.append((missing, separator, number, cells))
    if not rows:
        raise InputError(f"{what} is empty")
    # A title may be a column's name alone, so a row with other names beside it comes first.
    missing, separator, number, cells = min(rows, key=lambda r: (len(r[0]), sum(map(bool, r[3])) < 2, r[2], -len(r[3])))
    if missing:
        raise InputError(f"{what} has no column named {', '.join(missing)}")
    return separator, number, cells


def _records(text: str, separator: str, what: str, *, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each record that is not empty, with the line on which it starts."""
    lines = islice(io.StringIO(text, newline=""), first_line - 1, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for record in reader:
            cells = [_unguard(cell.strip()) for cell in record]
            if any(cells):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(f"{what}, line {line}: a quotation mark is not closed, or text follows it") from None


def _unguard(cell: str) -> str:
    """Undo what keeps a cell text in a spreadsheet: our own leading apostrophe, and ="007"."""
    if cell.startswith("'") and cell.lstrip("'").lstrip(" ").startswith(_FORMULA_START):
        return cell[1:]
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2 else cell


def safe_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Numbers pass unchanged."""
    if isinstance(value, str) and value.lstrip("'").lstrip(" ").startswith(_FORMULA_START):
        return f"'{value}"
    return value


def write_table(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write CSV in which text stays text. None and absent keys give empty cells.

    Open `file` with `newline=""`, and with `encoding="utf-8-sig"` so that Excel shows accents.
    """
    writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_NONNUMERIC)  # Quoted text cannot split at a ";".
    writer.writeheader()
    writer.writerows({column: safe_cell(value) for column, value in row.items()} for row in rows)
