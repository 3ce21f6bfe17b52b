"""A lesion's rows, gathered into time points."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from itertools import groupby

from medvlm_num.text import name_key

ONE_VISIT_DAYS = 14
NORMAL_NODE_MM = 10
TOO_SMALL_MM = 5
LEFT_OUT, OUTSIDE = "left out", "outside this scan"


@dataclass(frozen=True)
class DatedLesion:
    """One lesion on one date. A size of 0 means gone, and None means not measured.

    Attributes:
        lesion: Its name, the same on every date.
        target: Whether it is a target, which only its row at baseline decides. None leaves that to RECIST's limits.
        doubtful: Its size still needs a person's review.
        new: Whether it is new, should the baseline not show it. None means that nobody has said.
        state: "present" without a size, "too small", "gone", "progressed" for unequivocal progression, `OUTSIDE`, or
            `LEFT_OUT` for what a reader has rejected and what is no lesion.
        quoted_mm: The size that a report gives, which stands in for a missing one in choosing targets.
        visit, baseline: The time point that it was put in, and whether that is the baseline.
        person: Tells apart two people who have one `patient` ID.
        study, signed_by: The key of its study, and who has signed that.
    """

    patient: str = field(repr=False)
    date: str
    lesion: str
    node: bool = False
    long_mm: float | None = None
    short_mm: float | None = None
    target: bool | None = True
    doubtful: bool = False
    new: bool | None = True
    site: str = ""
    state: str = ""
    quoted_mm: float | None = None
    visit: str = ""
    baseline: bool = False
    person: str = ""
    study: str = ""
    signed_by: str = field(default="", repr=False)

    @property
    def size_mm(self) -> Decimal | None:
        """What it adds to the sum, exactly: a node's short axis, or any other lesion's long axis."""
        size = self.short_mm if self.node and (self.short_mm is not None or self.long_mm != 0) else self.long_mm
        size = {"gone": 0, "too small": TOO_SMALL_MM, LEFT_OUT: None}.get(self.state, size)
        return None if size is None else Decimal(str(size))

    @property
    def is_disease(self) -> bool | None:
        """Whether it is there and, if a node, enlarged; None if that was not assessed."""
        if self.state in ("present", "progressed"):
            return True
        size = self.size_mm
        if size is None and self.node and self.state != LEFT_OUT and self.long_mm is not None:
            size = Decimal(str(self.long_mm))  # Under 10 mm, the short axis is too.
        return None if size is None else size >= NORMAL_NODE_MM if self.node else size > 0


@dataclass
class TimePoint:
    """The rows of one or more studies that are assessed together, by date."""

    rows: list[DatedLesion]

    @property
    def date(self) -> str:
        """Its first date."""
        return self.rows[0].date

    @property
    def visit(self) -> str:
        """Its name, if it was given one."""
        return next((row.visit for row in self.rows if row.visit), "")

    def lesions(self) -> dict[str, DatedLesion]:
        """Return one row for each lesion. Of several, that is the first measured one that is not in doubt."""

        def worth(row: DatedLesion) -> tuple[bool, ...]:
            return row.size_mm is not None, row.is_disease is not None, not row.doubtful, row.state != LEFT_OUT

        best: dict[str, DatedLesion] = {}
        for row in self.rows:
            before = best.get(row.lesion, row)
            chosen = row if worth(row) > worth(before) else before
            progressed = "progressed" in (row.state, before.state)
            best[row.lesion] = replace(chosen, state="progressed") if progressed else chosen
        return best


def time_points(rows: Iterable[DatedLesion]) -> list[TimePoint]:
    """Gather one patient's rows, in order of date.

    Rows of one `visit` are one time point. Without a visit, rows of one date are, and so are dates within 14 days
    of the first that cover different lesions.
    """
    points: list[TimePoint] = []
    ordered = sorted(rows, key=lambda row: (row.date, not row.visit, name_key(row.visit)))
    for (day, visit), same in groupby(ordered, lambda row: (row.date, name_key(row.visit))):
        part = TimePoint(list(same))
        home = next((point for point in points if visit and name_key(point.visit) == visit), None)
        if not home and points and not (visit and points[-1].visit):
            days = (date.fromisoformat(day) - date.fromisoformat(points[-1].date)).days
            same_day = points[-1].rows[-1].date == day
            home = points[-1] if same_day or (days <= ONE_VISIT_DAYS and _complement(points[-1], part)) else None
        if home:
            home.rows += part.rows
        else:
            points.append(part)
    return points


def _complement(first: TimePoint, second: TimePoint) -> bool:
    """Tell whether each shows a lesion that the other does not, or one lies outside a scan."""
    rows = [point.lesions().values() for point in (first, second)]
    shown = [{row.lesion for row in own if row.is_disease is not None} for own in rows]
    outside = any(row.state == OUTSIDE for own in rows for row in own)
    return outside or bool(shown[0] - shown[1] and shown[1] - shown[0])
