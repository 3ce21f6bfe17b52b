"""The figures of an evaluation, for each quantity of each kind of lesion or structure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from medvlm_num.evaluation.cases import ABSENT, Case
from medvlm_num.evaluation.statistics import Resamples, agreement
from medvlm_num.positions import Audit, audit
from medvlm_num.tasks.lesions.trust import is_gross

SIZE_EDGES_MM = (6, 10, 20, 50, 100)
SLICE_EDGES_MM = (1.5, 3)


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval over resampled patients. One patient gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Summary:
    """The figures of one group of cases.

    Attributes:
        statuses, declined: The cases by status, and the declined ones by reason.
        figures: What `estimates` returns.
        strata: The same for parts of the group, by "size", "slice spacing" and "status", and then by band.
        centre_audit: The error and the attention by distance from the image's centre.
    """

    kind: str
    name: str
    quantity: str
    unit: str
    cases: int
    patients: int
    statuses: dict[str, int]
    declined: dict[str, int]
    figures: dict[str, Estimate]
    strata: dict[str, dict[str, Summary]] = field(default_factory=dict)
    centre_audit: Audit | None = None
    warnings: list[str] = field(default_factory=list)


def column(cases: Sequence[Case], name: str) -> np.ndarray:
    """Return one field of every case, with NaN for None."""
    return np.array([getattr(case, name) for case in cases], float)


def estimates(cases: Sequence[Case]) -> dict[str, Estimate]:
    """Return those figures that cases of one quantity allow.

    Besides `statistics.AGREEMENT`, `box_iou`, `dice` and `gross_when_measured`, these are mean absolute errors:

    - `median_mae`: of always answering these cases' median, the best that a constant can do.
    - `blank_mae`: of the model on blank scans. `blank_gain` is how much better that is than the median.
    - `model_vs_readers`, `reader_vs_others`: the model against the readers' mean, and each reader against the mean
      of the others, on the answered cases that have two readers or more. `model_vs_others` holds the model against
      those same means.
    """
    over = Resamples([case.patient for case in cases])
    value, low, high, truth, blank = (column(cases, name) for name in ("value", "low", "high", "truth", "blank"))
    by_median, by_blank = np.abs(np.median(truth) - truth), np.abs(blank - truth)
    per_case = {
        "box_iou": column(cases, "box_iou"),
        "dice": column(cases, "dice"),
        "gross_when_measured": np.where(
            [c.status == "measured" and c.unit == "mm" for c in cases], is_gross(value, truth), np.nan
        ),
        "median_mae": by_median,
        "blank_mae": by_blank,
        "blank_gain": by_median - by_blank,
    }
    readers = np.array([_against_readers(case) for case in cases]).T
    per_case |= zip(("model_vs_readers", "reader_vs_others", "model_vs_others"), readers, strict=True)
    figures = agreement(value, low, high, truth, over) | {name: over.mean(each) for name, each in per_case.items()}
    found = {name: _estimate(draws) for name, draws in figures.items() if np.isfinite(draws[0])}
    answered, sure = [c for c in cases if c.value is not None], [c for c in cases if c.status == "measured"]
    for name, counted in (("success_rate", cases), ("coverage", answered), ("gross_when_measured", sure)):
        if name in found and found[name].low is not None and (share := found[name].value) in (0, 1):
            # Every resample of a unanimous share agrees with it, so the exact binomial bound stands in.
            bound = 0.025 ** (1 / len({case.patient for case in counted}))
            found[name] = Estimate(share, bound, 1.0) if share else Estimate(share, 0.0, 1 - bound)
    return found


def summarise(cases: Iterable[Case]) -> list[Summary]:
    """Return a summary for each kind, name and quantity. Lesions of several names get one for "all" too."""
    summaries = []
    for group in grouped(cases):
        summary = _summary(group)
        if summary.quantity != ABSENT:
            strata = {
                "size": _strata(group, lambda case: _band(case.size_mm, SIZE_EDGES_MM, "")),
                "slice spacing": _strata(group, lambda case: _band(case.slice_mm, SLICE_EDGES_MM, "one slice")),
                "status": _strata(group, lambda case: (0, "" if case.status == "declined" else case.status)),
            }
            centre = _centre_audit(group)
            warnings = list(centre.warnings) if centre else []
            if (gain := summary.figures.get("blank_gain")) and (gain.low or 0) > 0:
                warnings.append("blank scans beat the median answer, so the scans' edges give this size away")
            if (mae := summary.figures.get("mae")) and (mae.low or 0) > summary.figures["median_mae"].value:
                warnings.append("the model does worse than always answering the median")
            summary = replace(summary, strata=strata, centre_audit=centre, warnings=warnings)
        summaries.append(summary)
    return summaries


def grouped(cases: Iterable[Case]) -> list[list[Case]]:
    """Return the cases of each summary, in the summaries' order."""
    cases, groups = list(cases), defaultdict(list)
    if len({case.name for case in cases if case.kind == "lesion"} | {"all"}) > 2:
        cases = [replace(case, name="all") for case in cases if case.kind == "lesion" and case.name != "all"] + cases
    for case in cases:
        groups[case.kind, case.name, case.quantity].append(case)
    return [groups[key] for key in sorted(groups, key=lambda key: (key[0], key[1] != "all", key[1], key[2] == ABSENT))]


def _summary(cases: Sequence[Case]) -> Summary:
    first = cases[0]
    return Summary(
        first.kind,
        first.name,
        first.quantity,
        first.unit,
        len(cases),
        len({case.patient for case in cases}),
        dict(Counter(case.status for case in cases)),
        dict(Counter(case.reason for case in cases if case.status == "declined").most_common()),
        {} if first.quantity == ABSENT else estimates(cases),
    )


def _estimate(draws: np.ndarray) -> Estimate:
    resampled = draws[1:][np.isfinite(draws[1:])]
    return Estimate(float(draws[0]), *(np.quantile(resampled, (0.025, 0.975)).tolist() if len(resampled) else ()))


def _against_readers(case: Case) -> tuple[float, ...]:
    readers = np.array(case.reader_mm)
    if len(readers) < 2 or case.value is None:
        return (np.nan,) * 3
    others = (readers.sum() - readers) / (len(readers) - 1)
    return abs(case.value - readers.mean()), np.abs(readers - others).mean(), np.abs(case.value - others).mean()


def _band(mm: float | None, edges: Sequence[float], unknown: str) -> tuple[int, str]:
    """Return a length's band, as its place and its name. An edge belongs to the band below it."""
    if mm is None:
        return len(edges) + 1, unknown
    names = [f"up to {edges[0]:g}", *(f"{a:g} to {b:g}" for a, b in pairwise(edges)), f"over {edges[-1]:g}"]
    place = int(np.searchsorted(edges, mm))
    return place, f"{names[place]} mm"


def _strata(cases: Sequence[Case], band_of: Callable[[Case], tuple[int, str]]) -> dict[str, Summary]:
    bands = defaultdict(list)
    for case in cases:
        bands[band_of(case)].append(case)
    return {name: _summary(bands[place, name]) for place, name in sorted(bands) if name}


def _centre_audit(cases: Sequence[Case]) -> Audit | None:
    placed = [case for case in cases if case.offset and case.value is not None]
    if not placed:
        return None
    errors = np.abs(column(placed, "value") - column(placed, "truth"))
    sizes = np.searchsorted(SIZE_EDGES_MM, column(placed, "size_mm"))
    return audit([case.offset for case in placed], errors, attention=column(placed, "attention"), groups=sizes)
