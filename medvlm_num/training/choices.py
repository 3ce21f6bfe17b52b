"""Weigh the signs that speak for each of some options, and find the doubt from which a choice needs review."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, special

WRONG = 0.03  # The aim: of the answers that need no review, this share is wrong.
_RIDGE = 2.0


def cut_off(doubts: np.ndarray, wrong: np.ndarray) -> float:
    """Return the highest doubt below which the mean of `wrong` is at most `WRONG`."""
    order = np.argsort(doubts)
    within = np.flatnonzero(wrong[order].cumsum() <= WRONG * np.arange(1, len(order) + 1))
    return float(doubts[order[within[-1]]]) if len(within) else 0.0


def choice_weights(
    choices: Sequence[tuple[Sequence[Mapping[str, float]], int | None]], repeats: int
) -> dict[str, float]:
    """Fit a softmax over each choice's options and "none". The first sign is a constant; none other counts against."""
    names = list(next(options[0] for options, _ in choices if options))
    most = max(len(options) for options, _ in choices)
    signs, absent = np.zeros((len(choices), most + 1, len(names))), np.zeros((len(choices), most + 1))
    for row, (options, _) in enumerate(choices):
        signs[row, : len(options)] = np.reshape([[own[name] for name in names] for own in options], (-1, len(names)))
        absent[row, len(options) : most] = -np.inf
    chosen = np.array([most if right is None else right for _, right in choices])
    spreads, bounds = np.r_[0.1, signs[:, 0, 1:].std(0)], [(None, None), *[(0, None)] * (len(names) - 1)]

    def loss(weights: np.ndarray) -> float:
        chances = special.log_softmax(signs @ weights + absent, axis=1)[np.arange(len(chosen)), chosen]
        return _RIDGE * ((weights * spreads) ** 2).sum() / 2 - chances.sum() / repeats

    return dict(zip(names, optimize.minimize(loss, np.zeros(len(names)), bounds=bounds).x.tolist(), strict=True))
