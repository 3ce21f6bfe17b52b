"""The RECIST 1.1 rules. Sums are exact decimals, so thresholds hold to the last digit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from typing import Literal

from pipelines.response.targets import breaches, choose_targets, passed_over
from pipelines.response.time_points import LEFT_OUT, OUTSIDE, DatedLesion, TimePoint, time_points

Response = Literal["CR", "PR", "SD", "Non-CR/non-PD", "PD", "NE"]
Role = Literal["target", "non-target", "new", "possibly new", "left out"]

PR_SHARE, PD_SHARE, PD_RISE_MM = Decimal("0.7"), Decimal("1.2"), 5
_BEST_FIRST: tuple[Response, ...] = ("CR", "PR", "SD", "Non-CR/non-PD", "PD", "NE")
_NAMESAKE = "other studies have this patient ID, but their headers do not show the same person"


def fleischner_mean_mm(long_mm: float, short_mm: float) -> int:
    """Return the mean of a nodule's unrounded axes, rounded once, half up.

    >>> fleischner_mean_mm(6.4, 4.5), fleischner_mean_mm(7, 6)
    (5, 7)
    """
    return int(((Decimal(str(long_mm)) + Decimal(str(short_mm))) / 2).quantize(1, ROUND_HALF_UP))


@dataclass(frozen=True)
class Visit:
    """One patient's response at one time point. At the baseline, and before it, every response is "NE".

    Attributes:
        date: The time point's first date. Empty for a study without one, which is not assessed.
        sum_mm: None if a target is missing, unless the others already show PD.
        response: That of the targets, or PD for a new lesion that was not marked as no target.
        nadir_mm: The smallest whole sum before this date, the baseline included.
        fleischner_mean_mm: By name, for each lesion that is no node and has both axes.
        non_target: The response of the non-target lesions; None if there are none.
        overall: The time point's response, from target, non-target and new lesions.
        best: The best overall response so far, up to the first PD.
        provisional: It rests on something that a reader has still to decide, which `reason` names.
        roles: By name, what each lesion counts as.
        studies, signed_by: The keys of its studies, and who has signed them, if all are signed.
    """

    patient: str = field(repr=False)
    date: str
    sum_mm: float | None = None
    response: Response = "NE"
    reason: str = ""
    baseline_mm: float | None = None
    nadir_mm: float | None = None
    fleischner_mean_mm: dict[str, int] = field(default_factory=dict)
    non_target: Response | None = None
    overall: Response = "NE"
    best: Response = "NE"
    provisional: bool = False
    roles: dict[str, Role] = field(default_factory=dict)
    is_baseline: bool = False
    visit: str = ""
    dates: tuple[str, ...] = ()
    person: str = ""
    studies: tuple[str, ...] = ()
    signed_by: str = field(default="", repr=False)


def assess_response(
    lesions: Iterable[DatedLesion], *, baseline: str = "", confirm_days: int = 0, stable_days: int = 0
) -> list[Visit]:
    """Return a visit for each patient and time point.

    Args:
        baseline: An ISO date. Where no row is marked as the baseline, that is the last time point that begins by
            then, or else the first.
        confirm_days: A CR or PR is a best response only if it is seen again at least so many days later.
        stable_days: SD is a best response only from so many days after the baseline.
    """
    patients: dict[tuple[str, str], list[DatedLesion]] = {}
    for lesion in lesions:
        patients.setdefault((lesion.patient, lesion.person), []).append(lesion)
    visits = []
    people = Counter(patient for patient, _ in patients)
    for (patient, _), rows in patients.items():
        tracked = {row.lesion for row in rows if row.state != LEFT_OUT}
        points = [p for p in time_points(row for row in rows if row.date) if not tracked.isdisjoint(p.lesions())]
        usable = [n for n, point in enumerate(points) if any(row.state != LEFT_OUT for row in point.rows)]
        marked = [n for n, point in enumerate(points) if any(row.baseline for row in point.rows)]
        start = max(marked or [n for n in usable if points[n].date <= baseline] or usable[:1] or [0])
        visits += [_visit(point, reason="before the baseline") for point in points[:start]]
        if points:
            earlier = {name for point in points[:start] for name, row in point.lesions().items() if row.is_disease}
            course = _Course(points[start], earlier)
            first = course.first()
            if patient and people[patient] > 1:
                first = replace(first, reason=f"{first.reason}; {_NAMESAKE}")
            visits += _with_best([first, *map(course.next, points[start + 1 :])], confirm_days, stable_days)
        if undated := [row for row in rows if not row.date and row.state != LEFT_OUT]:
            visits.append(_visit(TimePoint(undated), reason="not assessed: the study has no date"))
    return visits


def _visit(point: TimePoint, **assessment: object) -> Visit:
    rows = point.rows
    means = {
        name: fleischner_mean_mm(lesion.long_mm, lesion.short_mm)
        for name, lesion in point.lesions().items()
        if lesion.long_mm and lesion.short_mm and not lesion.node and lesion.state != LEFT_OUT
    }
    signers = dict.fromkeys(row.signed_by for row in rows)
    return Visit(
        rows[0].patient,
        point.date,
        fleischner_mean_mm=means,
        visit=point.visit,
        dates=tuple(dict.fromkeys(row.date for row in rows if row.date)),
        person=rows[0].person,
        studies=tuple(dict.fromkeys(row.study for row in rows if row.study)),
        signed_by="" if "" in signers else ", ".join(signers),
        **assessment,  # type: ignore[arg-type]
    )


class _Course:
    """One patient's way from the baseline on.

    Args:
        earlier: The lesions that were seen before the baseline, and so cannot be new.
    """

    def __init__(self, baseline: TimePoint, earlier: set[str]) -> None:
        self._start, lesions = baseline, baseline.lesions()
        there = [row for row in lesions.values() if row.size_mm != 0 and row.state != LEFT_OUT]
        self._targets = choose_targets(there)
        self._roles: dict[str, Role] = {row.lesion: "target" for row in self._targets}
        self._roles |= {r.lesion: "non-target" for r in there if r not in self._targets and r.is_disease is not False}
        # A lesion of size 0 and a node under 10 mm are no disease, so they are new if they become that.
        self._clear = {name for name, row in lesions.items() if row.is_disease is False}
        self._seen = earlier - lesions.keys()
        self._baseline: Decimal | None = None
        self._nadir: Decimal | None = None
        self._standing: Response = "NE"  # The targets' last response that could be evaluated.
        self._had_cr = False
        self._no_targets: set[str] = set()  # The later lesions that were marked so when they appeared.
        self._lasting: list[str] = []  # What makes every later response provisional too.

    def first(self) -> Visit:
        lesions = self._start.lesions()
        measured, missing = self._measured(lesions)
        notes = [f"{_not_measured(missing, measured)}: measure or drop them"] if missing else []
        notes += [] if self._targets else ["no target lesion"]
        if spare := passed_over(list(lesions.values()), self._targets):
            notes.append(f"non-target by RECIST's limits: {', '.join(spare)}")
        self._lasting = list(breaches(self._targets))
        if any(lesions[name].doubtful for name in self._roles):
            self._lasting.append("a baseline finding needs review")
        self._baseline = self._nadir = _total(measured) if measured and not missing else None
        return _visit(
            self._start,
            sum_mm=_number(self._baseline),
            reason="; ".join(["baseline", *notes, *self._lasting]),
            baseline_mm=_number(self._baseline),
            provisional=bool(self._lasting),
            roles={name: self._roles.get(name, "left out") for name in lesions},
            is_baseline=True,
        )

    def next(self, point: TimePoint) -> Visit:
        lesions, nadir = point.lesions(), self._nadir
        for name, lesion in lesions.items():
            if name not in self._roles and self._has_appeared(lesion):
                existed = (lesion.new is False and name not in self._clear) or name in self._seen
                is_new = lesion.new or name in self._clear
                self._roles[name] = "non-target" if existed else "new" if is_new else "possibly new"
                self._no_targets |= {name} if lesion.target is False else set()
        measured, missing = self._measured(lesions)
        response, reason = self._of_targets(measured, missing)
        non_target, why = self._of_non_targets(lesions)
        overall = _overall(response, non_target) if self._targets else non_target or "NE"
        self._standing = self._standing if response == "NE" else response
        reasons = [reason, why]
        # A new lesion that a later table does not list again has not been shown to have gone.
        new = [name for name, role in self._roles.items() if role == "new"]
        if new := [name for name in new if name not in lesions or lesions[name].is_disease is not False]:
            overall, reasons = "PD", ["new lesion", *reasons]
            response = response if self._no_targets.issuperset(new) else "PD"
        self._had_cr |= overall == "CR"
        total = _total(measured)
        doubts = [*self._lasting, *self._doubts(lesions)]
        if measured and not missing and nadir is not None and total < nadir:
            self._nadir = total
        if self._nadir != nadir and any(lesion.doubtful for lesion in measured):
            self._lasting.append("a finding at an earlier nadir needs review")
        if any(lesion.target is False for lesion in measured):
            reasons.append("targets are chosen at the baseline, so one that is marked as no target here still counts")
        reasons += [f"provisional: {', and '.join(dict.fromkeys(doubts))}"] * bool(doubts)
        return _visit(
            point,
            sum_mm=_number(total if measured and (not missing or response == "PD") else None),
            response=response,
            reason="; ".join(filter(None, reasons)),
            baseline_mm=_number(self._baseline),
            nadir_mm=_number(nadir),
            non_target=non_target,
            overall=overall,
            provisional=bool(doubts),
            roles={name: self._roles.get(name, "left out") for name in lesions},
        )

    def _has_appeared(self, lesion: DatedLesion) -> bool:
        """To list a lesion that the baseline does not is to say that it is there, with or without a size."""
        listed = lesion.new and lesion.lesion not in self._clear and lesion.state not in (LEFT_OUT, OUTSIDE)
        return bool(listed if lesion.is_disease is None else lesion.is_disease)

    def _measured(self, lesions: Mapping[str, DatedLesion]) -> tuple[list[DatedLesion], list[str]]:
        rows = {target.lesion: lesions.get(target.lesion) for target in self._targets}
        measured = {name: row for name, row in rows.items() if row and row.size_mm is not None}
        return list(measured.values()), [name for name in rows if name not in measured]

    def _of_targets(self, measured: Sequence[DatedLesion], missing: Sequence[str]) -> tuple[Response, str]:
        baseline, nadir, total = self._baseline, self._nadir, _total(measured)
        if not self._targets:
            return "NE", "no target lesion"
        if baseline is None or nadir is None:
            _, unmeasured = self._measured(self._start.lesions())
            return "NE", f"the baseline has no whole sum: measure or drop {', '.join(unmeasured)}"
        if not any(lesion.is_disease for lesion in measured):
            if not missing:
                return "CR", "every target is gone, or a node under 10 mm"
        elif self._had_cr:
            return "PD", "a lesion came back after CR"
        elif total - nadir >= PD_RISE_MM and total >= nadir * PD_SHARE:
            return "PD", f"up {total - nadir:.1f} mm from the nadir" + ", even with targets missing" * bool(missing)
        if missing:
            return "NE", _not_measured(missing, measured)
        change = f"{(total - baseline) / baseline:+.1%} from the baseline"
        if total <= baseline * PR_SHARE:
            return "PR", change
        return ("PR", f"{change}; PR stands until PD") if self._standing in ("PR", "CR") else ("SD", change)

    def _of_non_targets(self, lesions: Mapping[str, DatedLesion]) -> tuple[Response | None, str]:
        rows = [lesions.get(name) for name, role in self._roles.items() if role in ("non-target", "possibly new")]
        states = [row and row.is_disease for row in rows]
        if not rows:
            return None, ""
        if any(row and row.state == "progressed" for row in rows):
            return "PD", "a non-target lesion has progressed unequivocally"
        known = [row for row in rows if row and self._roles[row.lesion] == "non-target"]
        if self._had_cr and any(row.is_disease and not row.node for row in known):
            return "PD", "a non-target lesion came back after CR"
        if None in states:
            return "NE", "not all non-target lesions were assessed"
        return ("Non-CR/non-PD", "non-target disease remains") if any(states) else ("CR", "")

    def _doubts(self, lesions: Mapping[str, DatedLesion]) -> Iterator[str]:
        roles = [(self._roles[name], row) for name, row in lesions.items() if name in self._roles]
        if any(row.doubtful for _, row in roles):
            yield "a finding needs review"
        if any(role == "possibly new" and row.is_disease is not False for role, row in roles):
            yield "a lesion was not followed from the baseline: if it is new, this is PD"


def _total(lesions: Iterable[DatedLesion]) -> Decimal:
    return Decimal(sum(lesion.size_mm or 0 for lesion in lesions))


def _number(mm: Decimal | None) -> float | None:
    return None if mm is None else float(mm)


def _not_measured(missing: Sequence[str], measured: Sequence[DatedLesion]) -> str:
    return f"{len(missing)} of {len(missing) + len(measured)} targets not measured ({', '.join(missing)})"


def _overall(targets: Response, non_targets: Response | None) -> Response:
    if non_targets == "PD":
        return "PD"
    return "PR" if targets == "CR" and non_targets not in ("CR", None) else targets


def _with_best(visits: Sequence[Visit], confirm_days: int, stable_days: int) -> Iterator[Visit]:
    """Give each visit the best response as it could be told then. `visits` begin with the baseline."""
    days = [(date.fromisoformat(visit.date) - date.fromisoformat(visits[0].date)).days for visit in visits]
    last = next((n for n, visit in enumerate(visits) if visit.overall == "PD"), len(visits))

    def worth(n: int, now: int) -> Response:
        response = visits[n].overall
        if response in ("CR", "PR") and confirm_days:
            again = {visits[m].overall for m in range(n + 1, now + 1) if days[m] - days[n] >= confirm_days}
            lesser: Response = "Non-CR/non-PD" if visits[0].sum_mm is None else "SD"
            response = "CR" if response == "CR" and "CR" in again else "PR" if again & {"CR", "PR"} else lesser
        return "NE" if response in ("SD", "Non-CR/non-PD") and days[n] < stable_days else response

    for n, visit in enumerate(visits):
        now = min(n, last)
        yield replace(visit, best=min((worth(m, now) for m in range(now + 1)), key=_BEST_FIRST.index))
