"""Agreement between values and truths, on the cases as they are or on resamples of their patients."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

AGREEMENT = ("mae", "relative_error", "r2", "bias", "lower_limit", "upper_limit", "coverage", "success_rate")
RESAMPLES = 1000


class Resamples:
    """Means over cases: first as they are, then in each of `count` seeded draws of as many patients.

    Patients are drawn whole, since the errors on one patient's lesions or slices are alike.
    """

    def __init__(self, patients: Sequence[str] | np.ndarray, count: int = RESAMPLES) -> None:
        names, self._patient = np.unique(patients, return_inverse=True)
        self.patients = size = len(names)
        draws = np.random.default_rng(0).multinomial(size, np.ones(size) / size, count) if size > 1 else np.empty(0)
        self._times = np.vstack([np.ones(size), *draws])

    def count(self, values: np.ndarray) -> np.ndarray:
        """Return how many values are not NaN."""
        return self._times @ np.bincount(self._patient, ~np.isnan(values), self.patients)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of the values that are not NaN, or NaN if there is none."""
        with np.errstate(invalid="ignore"):
            return self._times @ np.bincount(self._patient, np.nan_to_num(values), self.patients) / self.count(values)


def agreement(
    value: np.ndarray, low: np.ndarray, high: np.ndarray, truth: np.ndarray, over: Resamples | None = None
) -> dict[str, np.ndarray]:
    """Return each of `AGREEMENT`, per resample. A NaN value was declined: only `success_rate` counts it.

    The limits of agreement lie 1.96 standard deviations of the error either side of the bias.
    """
    over = over or Resamples(np.zeros(len(truth)), 0)
    error = value - truth
    answered = np.where(np.isnan(error), np.nan, 1)
    count, bias, squared = over.count(error), over.mean(error), over.mean(error**2)
    centred = answered * (truth - truth[:1].sum())
    spread = over.mean(centred**2) - over.mean(centred) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = 1.96 * np.sqrt(np.maximum(squared - bias**2, 0) * np.where(count > 1, count / (count - 1), np.nan))
        return {
            "mae": over.mean(np.abs(error)),
            "relative_error": over.mean(np.abs(error / np.where(truth == 0, np.nan, truth))),
            "r2": np.where(spread > 1e-9, 1 - squared / spread, np.nan),
            "bias": bias,
            "lower_limit": bias - reach,
            "upper_limit": bias + reach,
            "coverage": over.mean(answered * ((low <= truth) & (truth <= high))),
            "success_rate": over.mean(np.nan_to_num(answered)),
        }


def box_iou(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Return the intersection over union of boxes [..., 6]: the lowest corner, then the highest."""
    a, b = np.asarray(first, float), np.asarray(second, float)
    shared = (np.minimum(a[..., 3:], b[..., 3:]) - np.maximum(a[..., :3], b[..., :3])).clip(min=0).prod(-1)
    return shared / ((a[..., 3:] - a[..., :3]).prod(-1) + (b[..., 3:] - b[..., :3]).prod(-1) - shared)


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """Return the overlap of two masks over their mean size."""
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))
