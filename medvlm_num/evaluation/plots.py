"""Scatter and Bland-Altman plots."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from medvlm_num.evaluation.cases import Case
from medvlm_num.evaluation.summary import Summary, column

_STYLES = {"measured": ("o", "tab:blue"), "review": ("^", "tab:orange")}


def plot_agreement(groups: Sequence[tuple[Summary, Sequence[Case]]], title: str, path: Path) -> None:
    """Draw a column for each quantity: the model against the truth, and their difference against their mean."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(groups) + 0.4, 7.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for (summary, cases), (upper, lower) in zip(groups, figure.subplots(2, len(groups), squeeze=False).T, strict=True):
        _draw(summary, cases, upper, lower)
    figure.savefig(path, dpi=100)


def _draw(summary: Summary, cases: Sequence[Case], scatter: Any, difference: Any) -> None:
    truth, value, status = column(cases, "truth"), column(cases, "value"), np.array([case.status for case in cases])
    for name, (marker, colour) in _STYLES.items():
        if (own := status == name).any():
            style = {"marker": marker, "color": colour, "linestyle": "", "markersize": 4, "alpha": 0.65}
            scatter.plot(truth[own], value[own], label=f"{name} ({own.sum()})", **style)
            difference.plot((truth + value)[own] / 2, (value - truth)[own], **style)
    low, high = np.nanmin([truth, value]), np.nanmax([truth, value])
    margin = 0.06 * (high - low) or 1
    if (declined := status == "declined").any():  # They have no value, so they stand on the axis.
        label = f"declined ({declined.sum()})"
        scatter.plot(truth[declined], [low - margin] * declined.sum(), "x", color="tab:red", clip_on=False, label=label)
    span, unit = (low - margin, high + margin), summary.unit.replace("2", "²").replace("3", "³")
    scatter.plot(span, span, color="grey", linewidth=0.8, zorder=0)
    scatter.set(xlim=span, ylim=span, title=summary.quantity, xlabel=f"truth ({unit})", ylabel=f"model ({unit})")
    scatter.legend(loc="upper left")
    for name, line in (("bias", "-"), ("lower_limit", "--"), ("upper_limit", "--")):
        if estimate := summary.figures.get(name):
            difference.axhline(estimate.value, color="grey", linestyle=line, linewidth=0.9)
            text, place = f"{name.replace('_', ' ')} {estimate.value:+.1f}", difference.get_yaxis_transform()
            difference.text(0.99, estimate.value, text, transform=place, ha="right", va="bottom", fontsize=8)
    difference.margins(y=0.1)
    difference.set(xlim=span, xlabel=f"mean of model and truth ({unit})", ylabel=f"model − truth ({unit})")
