"""Does a model do worse away from the image's centre? And pictures of the positions that it gives its tokens."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

RINGS = ("centre", "middle", "outer")
RING_EDGES = (0.3, 0.55)  # In half-widths of the image.
MAX_IMBALANCE = 0.2
MIN_COUNT = 20


@dataclass(frozen=True)
class Audit:
    """What `audit` found. Each list holds the centre ring, the middle one and the outer one, in that order.

    Attributes:
        counts: The number of cases in each ring.
        error, attention: Their means in each ring, or None for an empty ring.
        imbalance: For `error` and `attention`, the outer ring's mean over the centre's, less 1. It is left out unless
            both rings hold at least `MIN_COUNT` (20) cases.
        warnings: One for each imbalance beyond `MAX_IMBALANCE` (20%).
    """

    counts: list[int]
    error: list[float | None]
    attention: list[float | None]
    imbalance: dict[str, float]
    warnings: list[str]


def audit(
    offsets: ArrayLike, errors: ArrayLike, *, attention: ArrayLike | None = None, groups: ArrayLike | None = None
) -> Audit:
    """Compare cases by their target's distance from the image's centre.

    Args:
        offsets: [cases, 2]: the target's x and y, with the image spanning -1 to 1.
        errors: [cases], in any unit.
        attention: [cases]: how strongly the model attends to what it found. NaN where that is unknown.
        groups: [cases]: kinds of case, such as tasks or sizes. Each value is scaled as if its group had the overall
            mean, so that a hard kind which happens to lie far out is not taken for a bias.
    """
    ring = np.digitize(np.linalg.norm(np.reshape(offsets, (-1, 2)), axis=1), RING_EDGES)
    group = np.unique(np.zeros(len(ring)) if groups is None else groups, return_inverse=True)[1]
    means, imbalance, warnings = {}, {}, []
    for name, given in (("error", errors), ("attention", np.nan if attention is None else attention)):
        values = np.broadcast_to(np.asarray(given, float), ring.shape)
        known = np.isfinite(values)
        usual = np.bincount(group, np.where(known, values, 0)) / np.maximum(np.bincount(group, known), 1)
        level = usual[group][known].mean() if known.any() else 0
        parts = [known & (ring == index) for index in range(len(RINGS))]
        means[name] = [
            float(level * values[p].sum() / max(usual[group][p].sum(), 1e-12)) if p.any() else None for p in parts
        ]
        centre, _, outer = means[name]
        if centre and outer is not None and min(parts[0].sum(), parts[-1].sum()) >= MIN_COUNT:
            imbalance[name] = change = outer / centre - 1
            if abs(change) > MAX_IMBALANCE:
                way = "higher" if change > 0 else "lower"
                warnings.append(f"{name} is {abs(change):.0%} {way} in the outer ring than at the centre")
    return Audit(
        np.bincount(ring, minlength=len(RINGS)).tolist(), means["error"], means["attention"], imbalance, warnings
    )


def draw_positions(backbone: Any, strides: Mapping[str, Sequence[Sequence[float]]], folder: Path) -> None:
    """Write strides.png, and for a backbone that has position codes of its own, position_codes.png."""
    draw_strides(strides, folder / "strides.png")
    if hasattr(backbone, "position_codes"):
        draw_codes(backbone.position_codes(), backbone.slice_tokens, folder / "position_codes.png")


def draw_codes(codes: np.ndarray, per_slice: int, path: str | os.PathLike[str]) -> None:
    """Draw the cosine similarity of the position codes [tokens, width] of a few slices."""
    unit = codes / np.linalg.norm(codes, axis=1, keepdims=True)
    figure, axes = _axes("Similarity of slice tokens' position codes")
    figure.colorbar(axes.imshow(unit @ unit.T, cmap="RdBu_r", vmin=-1, vmax=1), label="cosine")
    starts = range(0, len(codes), per_slice)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(starts, [f"slice {number + 1}" for number in range(len(starts))])
    figure.savefig(path)


def draw_strides(strides: Mapping[str, Sequence[Sequence[float]]], path: str | os.PathLike[str]) -> None:
    """Draw, for each named kind of input, the strides that MODIX gave each input's slices, first to last."""
    figure, axes = _axes("MODIX stride of each slice, first to last within a row")
    for row, inputs in enumerate(strides.values()):
        places = [row + 0.7 * ((index + 0.5) / len(own) - 0.5) for own in inputs for index in range(len(own))]
        axes.plot([stride for own in inputs for stride in own], places, "|", alpha=0.4, markersize=9)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(strides)), list(strides), parse_math=False)
    axes.set_xlabel("position step per token (text takes 1)")
    axes.invert_yaxis()
    figure.savefig(path)


def _axes(title: str) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.8), layout="constrained")
    return figure, figure.add_subplot(title=title)
