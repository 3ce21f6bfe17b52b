"""Dates as people and spreadsheets write them."""

from __future__ import annotations

import datetime
import re
from contextlib import suppress
from functools import lru_cache

from dateutil import parser

# How each month's name starts in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    "jan|jän|ene|gen",
    "feb|f[eé]v",
    "mar|mär|mrz|maa|mrt",
    "apr|avr|abr",
    "ma[yig]|mei",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|ao[uû]|ago",
    "se[pt]",
    "o[cktu]t",
    "nov",
    "d[eé][cz]|dic",
)
_EXCEL_DAY_ZERO = datetime.date(1899, 12, 30)
_ORDERS = {"dmy": (True, False), "mdy": (False, False), "ymd": (False, True)}  # dateutil's dayfirst and yearfirst.
_UNLIKE = datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3)  # dateutil fills what is missing from these.


class _Spelling(parser.parserinfo):
    JUMP = [*parser.parserinfo.JUMP, "de", "er", "年", "月", "日"]

    def month(self, name: str) -> int | None:
        return next((n for n, start in enumerate(_MONTHS, 1) if re.match(start, name.casefold())), None)

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        # dateutil's century moves with today's date, and a file must read the same in every year.
        return year if century_specified or year > 99 else datetime.datetime.strptime(f"{year:02}", "%y").year


def _read(cell: str, order: str) -> datetime.date | None:
    with suppress(ValueError, OverflowError):
        days = {parser.parse(cell, _Spelling(*_ORDERS[order]), default=d, ignoretz=True).date() for d in _UNLIKE}
        return day if len(days) == 1 and 1900 <= (day := days.pop()).year < 2200 else None
    return None


@lru_cache(maxsize=4096)
def date_readings(cell: str) -> dict[str, datetime.date]:
    """Return every date that `cell` can mean, keyed by order: "dmy", "mdy", "ymd", or "" where the form fixes it.

    A time of day is ignored. The result is empty if `cell` is no date.

    >>> sorted(date_readings("01/02/2024")), sorted(date_readings("1 Feb 2024"))
    (['dmy', 'mdy'], [''])
    """
    if len(cell := " ".join(cell.split())) > 64 or not re.search(r"\d.*\d", cell):
        return {}
    if re.fullmatch(r"[2-6]\d{4}", cell):
        return {"": _EXCEL_DAY_ZERO + datetime.timedelta(int(cell))}
    if not (bare := re.search(r"(?<![\d:])(\d\d?)([-/ .]) ?(\d\d?)[-/ .] ?(\d\d(?:\d\d)?)(?![\d:])", cell)):
        day = None if re.match(r"\d{6}(?!\d)", cell) else _read(cell, "mdy" if re.match(r"\D*\d{4}", cell) else "dmy")
        return {"": day} if day else {}
    first, mark, second, third = bare.groups()
    orders = ["dmy"] if mark == "." else list(_ORDERS)[: 2 + (mark == "-" and len(first) == len(third) == 2)]
    # dateutil would try another order in silence. Dates with full stops put the day first.
    days = {order: day for order in orders if (day := _read(cell, order))}
    typed = int(first), int(second), int(third)
    days = {o: day for o, day in days.items() if (day.day, day.month) == (typed[o.index("d")], typed[o.index("m")])}
    return {"": days["dmy"]} if days and mark == "." else days
