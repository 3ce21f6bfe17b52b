"""Split conformal prediction: how far intervals must widen to hold most truths."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

COVERAGE = 0.9
MIN_CASES = 19  # With fewer, the 90% quantile of the errors would be the very worst one.


def needed(needs: Sequence[float], cases: int) -> float:
    """Return what meets `COVERAGE` of the needs of new cases, from those of `cases` held-out ones."""
    return float(np.quantile(needs, min(COVERAGE * (cases + 1) / cases, 1), method="inverted_cdf"))
