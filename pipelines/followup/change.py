"""The change in a lesion's size between two dates."""

from __future__ import annotations

import math
from dataclasses import replace
from datetime import date

from dicom_tools import Change, Finding, Measurement


def difference(earlier: Measurement, later: Measurement) -> Measurement:
    """Return the later size minus the earlier, with the 90% interval that independent errors give."""
    value = later.value - earlier.value
    below = math.hypot(later.value - later.low, earlier.high - earlier.value)
    above = math.hypot(later.high - later.value, earlier.value - earlier.low)
    return Measurement(later.name, value, value - below, value + above, later.unit)


def doubling_days(earlier: Measurement, later: Measurement, earlier_date: str, later_date: str) -> float | None:
    """Return the days in which the volume doubles, taking it to go with the cube of the long axis.

    There is none without both dates, or unless the whole interval of the change lies above zero.
    """
    if not earlier_date or later_date <= earlier_date or difference(earlier, later).low <= 0:
        return None
    days = (date.fromisoformat(later_date) - date.fromisoformat(earlier_date)).days
    return days / (3 * math.log2(later.value / earlier.value))


def with_sizes(change: Change, earlier: Finding, later: Finding, later_date: str) -> Change:
    """Fill in a change's numbers, as far as both findings have sizes."""
    long, short = (axis.value if axis else None for axis in (earlier.long_axis, earlier.short_axis))
    change = replace(change, prior_long_mm=long, prior_short_mm=short)
    if not (earlier.long_axis and later.long_axis):
        return change
    days = doubling_days(earlier.long_axis, later.long_axis, change.prior_date, later_date)
    return replace(change, long_axis=difference(earlier.long_axis, later.long_axis), doubling_days=days)
