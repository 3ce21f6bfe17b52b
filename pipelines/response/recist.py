"""The RECIST 1.1 rules for target lesions. Sums are exact decimals, so thresholds hold to the last digit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Decimal
from typing import Literal

Response = Literal["CR", "PR", "SD", "PD", "NE"]

MAX_TARGETS = 5
NORMAL_NODE_MM = 10
SMALLEST_TARGET_MM = {False: 10, True: 15}  # By whether the lesion is a node.


def _exact(value: float) -> Decimal:
    return Decimal(str(value))


def fleischner_mean_mm(long_mm: float, short_mm: float) -> int:
    """Return the mean of a nodule's unrounded axes, rounded once, half up.

    >>> fleischner_mean_mm(6.4, 4.5), fleischner_mean_mm(7, 6)
    (5, 7)
    """
    return int(((_exact(long_mm) + _exact(short_mm)) / 2).quantize(1, ROUND_HALF_UP))


@dataclass(frozen=True)
class Lesion:
    """One lesion on one date. A size of 0 means gone, and None means not measured.

    Attributes:
        lesion: Its name, the same on every date.
        target: False keeps it out of the sum, and from counting as a new lesion.
        doubtful: Its size still needs a person's review.
    """

    patient: str = field(repr=False)
    date: str
    lesion: str
    node: bool = False
    long_mm: float | None = None
    short_mm: float | None = None
    target: bool = True
    doubtful: bool = False

    @property
    def size_mm(self) -> Decimal | None:
        """What it adds to the sum: a node's short axis, or any other lesion's long axis."""
        size = self.short_mm if self.node and (self.short_mm is not None or self.long_mm != 0) else self.long_mm
        return None if size is None else _exact(size)

    @property
    def is_disease(self) -> bool:
        """Whether it is there and, if a node, enlarged."""
        return bool(self.size_mm and (not self.node or self.size_mm >= NORMAL_NODE_MM))


@dataclass(frozen=True)
class Visit:
    """One patient's response on one date. The first date is the baseline, whose response is "NE".

    Attributes:
        sum_mm: None if a target is missing, unless the others already show PD.
        nadir_mm: The smallest whole sum before this date, the baseline included.
        fleischner_mean_mm: By name, for each lesion that is no node and has both axes.
    """

    patient: str = field(repr=False)
    date: str
    sum_mm: float | None
    response: Response
    reason: str
    baseline_mm: float | None
    nadir_mm: float | None
    fleischner_mean_mm: dict[str, int]


def assess_response(lesions: Iterable[Lesion]) -> list[Visit]:
    """Return a visit for each patient and date. A patient's targets are the lesions on the first date."""
    patients: dict[str, dict[str, dict[str, Lesion]]] = {}
    for lesion in lesions:
        patients.setdefault(lesion.patient, {}).setdefault(lesion.date, {})[lesion.lesion] = lesion
    return [visit for patient, dates in patients.items() for visit in _assess_patient(patient, dates)]


def _assess_patient(patient: str, dates: Mapping[str, Mapping[str, Lesion]]) -> Iterator[Visit]:
    first = dates[min(dates)]
    # A lesion with size 0 at baseline is not there yet, so it is new if it shows later.
    targets = [name for name, lesion in first.items() if lesion.target and lesion.size_mm != 0]
    known = {name for name, lesion in first.items() if lesion.size_mm != 0}
    baseline = nadir = None
    standing: Response = "NE"  # The last response that could be evaluated.
    for date, lesions in sorted(dates.items()):
        measured = [lesions[name] for name in targets if name in lesions and lesions[name].size_mm is not None]
        total = Decimal(sum(lesion.size_mm or 0 for lesion in measured))
        whole = bool(targets) and len(measured) == len(targets)
        others = [lesion for name, lesion in lesions.items() if name not in known and lesion.is_disease]
        response: Response
        if lesions is first:
            baseline = total if whole else None
            response, reason = "NE", "; ".join(["baseline", *_baseline_faults(measured, len(targets))])
        elif any(lesion.target for lesion in others):
            response, reason = "PD", "new lesion"
        elif baseline is None or nadir is None:
            response, reason = "NE", "the baseline has no whole sum"
        else:
            response, reason = _classify(measured, total, len(targets) - len(measured), baseline, nadir, standing)
        if any(not lesion.target for lesion in others):
            reason += "; a lesion was not followed from the baseline: if it is new, this is PD"
        if any(lesion.doubtful for lesion in measured):
            reason += "; a size needs review"
        shown = total if whole or (response == "PD" and measured) else None
        sum_mm, baseline_mm, nadir_mm = (None if mm is None else float(mm) for mm in (shown, baseline, nadir))
        means = {
            name: fleischner_mean_mm(lesion.long_mm, lesion.short_mm)
            for name, lesion in lesions.items()
            if lesion.long_mm and lesion.short_mm and not lesion.node
        }
        yield Visit(patient, date, sum_mm, response, reason, baseline_mm, nadir_mm, means)
        if whole:
            nadir = total if nadir is None else min(nadir, total)
        standing = standing if response == "NE" else response


def _baseline_faults(measured: list[Lesion], targets: int) -> Iterator[str]:
    if not targets:
        yield "no target lesion"
    if len(measured) < targets:
        yield f"{targets - len(measured)} of {targets} targets not measured"
    if targets > MAX_TARGETS:
        yield f"{targets} targets, where RECIST allows {MAX_TARGETS}"
    if any((lesion.size_mm or 0) < SMALLEST_TARGET_MM[lesion.node] for lesion in measured):
        yield "a target is below RECIST's 10 mm, or 15 mm for a node"


def _classify(
    measured: list[Lesion], total: Decimal, missing: int, baseline: Decimal, nadir: Decimal, standing: Response
) -> tuple[Response, str]:
    if not any(lesion.is_disease for lesion in measured):
        if not missing:
            return "CR", "every target is gone, or a node under 10 mm"
    elif standing == "CR" and any(lesion.is_disease and not lesion.node for lesion in measured):
        return "PD", "a lesion came back after CR"
    elif total - nadir >= 5 and total * 10 >= nadir * 12:
        return "PD", f"up {total - nadir:.1f} mm from the nadir" + (", even with targets missing" if missing else "")
    if missing:
        return "NE", f"{missing} of {missing + len(measured)} targets not measured"
    change = f"{(total - baseline) / baseline:+.1%} from the baseline"
    if total * 10 <= baseline * 7:
        return "PR", change
    return ("PR", f"{change}; PR stands until PD") if standing in ("PR", "CR") else ("SD", change)
