"""How far an answer can be trusted. Everything here is fitted on calibration patients, and saved with the model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from medvlm_num.tasks.lesions.judging import Judged, sizes_of

GROSS_MM, GROSS_SHARE = 3.0, 0.25  # An error is gross if it is over both.
# Keys of `Settings.calibration`, besides a factor for each measurement's interval and a weight for each sign of risk.
ANSWER_FROM, REVIEW_FROM = "answer from", "review from"


def is_gross(value_mm: np.ndarray, truth_mm: np.ndarray) -> np.ndarray:
    """Tell which errors are gross."""
    return np.abs(value_mm - truth_mm) > np.maximum(GROSS_MM, GROSS_SHARE * truth_mm)


def signs_of_risk(judged: Judged) -> dict[str, float]:
    """Return what the chance of a gross error is a logistic function of."""
    value, low, high = judged.shares[0] * sizes_of(judged.traced.trace.whole)[0]
    figures = judged.traced.figures
    return {
        "risk": 1.0,
        "risk of interval": float(np.log((high - low + 0.1) / 2 / max(GROSS_MM, GROSS_SHARE * value))),
        "risk of correction": float(abs(np.log(judged.shares[0, 0]))),
        "risk of anatomy": float(np.sqrt(judged.chances["anatomy"])),
        "risk outside the lung": 1 - judged.chances["lung"],
        **{f"risk of {name}": float(figures[name]) for name in ("size", "softness", "spread", "mismatch")},
        **{f"risk of {name}": -float(figures[name]) for name in ("quality", "roundness", "at point")},
        **{f"risk of {name}": abs(float(figures[name])) for name in ("starts", "larger rival", "smaller rival")},
    }


def risk_of(judged: Judged, calibration: Mapping[str, float]) -> float | None:
    """Return the chance of a gross error, or None if the model is not calibrated."""
    if REVIEW_FROM not in calibration:
        return None
    return float(1 / (1 + np.exp(-sum(calibration[name] * sign for name, sign in signs_of_risk(judged).items()))))
