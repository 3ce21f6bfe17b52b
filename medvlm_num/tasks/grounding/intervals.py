"""95% intervals and p-values over questions. `scipy.stats` has the same, but is slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt

import numpy as np
from scipy import special

UPPER_QUANTILE = 0.975


def mean_interval(values: Sequence[float], *, least: float = 0.0) -> list[float] | None:
    """Return Student's interval for the mean of values between `least` and 1. One value gives none."""
    if len(values) < 2:
        return None
    half = special.stdtrit(len(values) - 1, UPPER_QUANTILE) * _standard_error(values)
    return np.clip(np.mean(values) + np.array([-half, half]), least, 1).tolist()


def share_interval(hits: int, count: int) -> list[float]:
    """Return Wilson's interval for a share."""
    z = special.ndtri(UPPER_QUANTILE)
    half = z * sqrt(hits * (count - hits) / count + z**2 / 4)
    return np.clip((hits + z**2 / 2 + np.array([-half, half])) / (count + z**2), 0, 1).tolist()


def paired_p(differences: Sequence[float]) -> float | None:
    """Return the two-sided p-value of the paired t-test. Differences that do not vary give none."""
    if np.ptp(differences) == 0:
        return None
    return float(2 * special.stdtr(len(differences) - 1, -abs(np.mean(differences)) / _standard_error(differences)))


def mcnemar_p(gained: int, lost: int) -> float:
    """Return the two-sided p-value of McNemar's exact test, from the hits that only one of two runs has."""
    return min(1.0, 2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5)))


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / sqrt(len(values))
