"""The order in which a batch's studies may start."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import groupby

from pipelines.batch.plan import Planned


class StudyQueue:
    """A patient's studies of one date run side by side, after all earlier ones. One without a date or CT is alone."""

    def __init__(self, studies: Sequence[Planned], *, follow_up: bool) -> None:
        patients: dict[object, list[Planned]] = defaultdict(list)
        for planned in studies:
            linked = follow_up and planned.study.date and "CT" in planned.entry.kinds
            patients[planned.study.patient_key if linked else planned].append(planned)
        self._dates: dict[Planned, deque[list[Planned]]] = {}
        self._ready: deque[Planned] = deque()
        for own in patients.values():
            own.sort(key=lambda planned: planned.study.date)
            dates = deque(list(same) for _, same in groupby(own, lambda planned: planned.study.date))
            self._dates |= dict.fromkeys(own, dates)
            self._ready.extend(dates[0])

    def take(self) -> Planned | None:
        """Return a study that can start, if there is one now."""
        return self._ready.popleft() if self._ready else None

    def later(self, planned: Planned) -> list[Planned]:
        """Return the studies that wait for one that has been taken."""
        return [other for same in list(self._dates[planned])[1:] for other in same]

    def finish(self, planned: Planned) -> None:
        """Count a study as done."""
        dates = self._dates[planned]
        dates[0].remove(planned)
        if not dates[0]:
            dates.popleft()
            self._ready.extendleft(reversed(dates[0] if dates else []))
