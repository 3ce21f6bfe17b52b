"""How far to trust a box: a logistic fit, on patients who were not trained on, of what the search showed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, special

from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.labels import TaughtLabels
from medvlm_num.tasks.grounding.scoring import iou
from medvlm_num.tasks.grounding.search import Pursuit

RIGHT_IOU, WRONG_IOU = 0.5, 0.3
NOTED_SHARE = 0.85  # Of the calibration's wrong answers, which sets the cut-off.
CUTOFF = "note below"
FEWEST_EACH = 20  # Right answers, and wrong ones, that a fit needs.
_RIDGE = 2.0


def signs(trace: Pursuit, taught: TaughtLabels) -> dict[str, float]:
    """Return the figures that the confidence is made of."""
    evidence, close = trace.evidence, trace.close
    is_label, is_placed = evidence.request.kind == wording.LABEL, evidence.trace is not None
    return {
        "constant": 1.0,
        "wide quality": special.logit(np.clip(trace.wide.quality, 0.01, 0.99)),
        "close quality": special.logit(np.clip(close.quality, 0.01, 0.99)),
        "promise": np.log(trace.promise + 0.02),
        "rival": 2 * trace.rival / (trace.promise + 1e-6),
        "looks agree": 3 * iou(trace.wide.box, close.box),
        "label": float(is_label),
        "untaught label": 3.0 * (is_label and evidence.request.label not in taught),
        "placed": float(is_placed),
        "likeness": 2 * is_placed * evidence.likeness,
    }


def confidence(figures: Mapping[str, float], fit: Mapping[str, float]) -> float:
    """Return the chance that an answer reaches `RIGHT_IOU`."""
    return float(special.expit(sum(fit[name] * value for name, value in figures.items())))


def fitted(figures: Sequence[Mapping[str, float]], overlaps: np.ndarray) -> dict[str, float]:
    """Return each figure's weight and the `CUTOFF`, or nothing if the answers are too few to tell."""
    right, wrong = overlaps >= RIGHT_IOU, overlaps < WRONG_IOU
    if min(right.sum(), wrong.sum()) < FEWEST_EACH:
        return {}
    table = np.array([list(own.values()) for own in figures])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, shrunk = table @ weights, _RIDGE * np.append(0, weights[1:])
        value = np.logaddexp(0, logits).sum() - logits[right].sum() + shrunk @ weights / 2
        return value, table.T @ (special.expit(logits) - right) + shrunk

    weights = optimize.minimize(loss, np.zeros(table.shape[1]), jac=True).x
    cutoff = np.quantile(special.expit(table[wrong] @ weights), NOTED_SHARE)
    return {name: round(float(value), 4) for name, value in (*zip(figures[0], weights, strict=True), (CUTOFF, cutoff))}
