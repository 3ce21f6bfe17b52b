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


def with_sizes(change: Change, earlier: Measurement | None, later: Finding, later_date: str) -> Change:
    """Fill in a change's difference and doubling time, if there is a long axis on both dates."""
    if not (earlier and later.long_axis):
        return change
    days = doubling_days(earlier, later.long_axis, change.prior_date, later_date)
    return replace(change, long_axis=difference(earlier, later.long_axis), doubling_days=days)


def earlier_size(followed: Finding) -> Measurement | None:
    """Undo `difference`: return the earlier long axis of a lesion that was found again, with its interval."""
    later, change = followed.long_axis, followed.change and followed.change.long_axis
    if not (later and change):
        return None
    value = later.value - change.value
    above = math.sqrt(max((change.value - change.low) ** 2 - (later.value - later.low) ** 2, 0))
    below = math.sqrt(max((change.high - change.value) ** 2 - (later.high - later.value) ** 2, 0))
    return Measurement(later.name, value, value - below, value + above, later.unit)
