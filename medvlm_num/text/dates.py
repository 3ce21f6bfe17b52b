"""Dates as people and spreadsheets write them."""

from __future__ import annotations

import datetime
import re
from contextlib import suppress
from functools import lru_cache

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
_TIME = re.compile(r"[ t,]+\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d:?\d\d)?$")
_FILLER = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th|er)\b|\b(?:of|de)\b|[年月日]")
_EXCEL_DAY_ZERO = datetime.date(1899, 12, 30)


@lru_cache(maxsize=4096)
def date_readings(cell: str) -> dict[str, datetime.date]:
    """Return every date that `cell` can mean, keyed by order: "dmy", "mdy", "ymd", or "" where the form fixes it.

    A time of day is ignored. The result is empty if `cell` is no date.

    >>> sorted(date_readings("01/02/2024")), sorted(date_readings("1 Feb 2024"))
    (['dmy', 'mdy'], [''])
    """
    if len(cell) > 64:
        return {}
    cell = _FILLER.sub(" ", _TIME.sub("", " ".join(cell.casefold().split())))
    if re.fullmatch(r"[2-6]\d{4}", cell):
        return {"": _EXCEL_DAY_ZERO + datetime.timedelta(int(cell))}
    parts = [cell[:4], cell[4:6], cell[6:]] if re.fullmatch(r"\d{8}", cell) else re.findall(r"\d+|[^\W\d]+", cell)
    if len(parts) != 3:
        return {}
    first, second, third = parts
    if len(first) == 4 and first.isdecimal():
        orders = {"": (first, second, third)}
    elif not first.isdecimal():
        orders = {"": (third, first, second)}
    elif not second.isdecimal() or "." in cell:  # Dates with full stops put the day first.
        orders = {"": (third, second, first)}
    else:
        orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
        if "-" in cell and len(first) == len(third) == 2:
            orders["ymd"] = (first, second, third)
    readings = {}
    for order, (year, month, day) in orders.items():
        with suppress(ValueError, OverflowError):
            full_year = datetime.datetime.strptime(year, "%y" if len(year) == 2 else "%Y").year
            number = next((n for n, start in enumerate(_MONTHS, 1) if re.match(start, month)), None) or int(month)
            if 1900 <= full_year < 2200:
                readings[order] = datetime.date(full_year, number, int(day))
    return readings
