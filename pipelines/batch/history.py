"""The order of a patient's studies, and the lesions that pass from each to the next."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from dicom_tools import Finding
from pipelines.batch.plan import Planned

MAX_PRIOR_STUDIES = 4


class History:
    """One patient's studies. Those of one date run side by side, after all earlier ones."""

    def __init__(self, studies: Sequence[Planned]) -> None:
        by_date = sorted(studies, key=lambda planned: planned.study.date)
        self._visits = deque(list(visit) for _, visit in groupby(by_date, lambda planned: planned.study.date))
        self._unfinished = len(self._visits[0])
        self._latest: dict[str, tuple[Planned, Finding]] = {}
        self.lesions: tuple[Finding, ...] = ()

    @property
    def ready(self) -> list[Planned]:
        """The studies of the date that is next."""
        return self._visits[0] if self._visits else []

    def is_waiting(self, planned: Planned) -> bool:
        """Tell whether an earlier study of the patient is not yet done."""
        return bool(self.ready) and planned.study.date > self.ready[0].study.date

    def priors(self) -> list[tuple[Planned, tuple[Finding, ...]]]:
        """Return each lesion as it was last measured or seen to be gone, grouped by study (the latest few)."""
        by_study = defaultdict(list)
        for planned, finding in self._latest.values():
            by_study[planned].append(finding)
        latest = sorted(by_study, key=lambda planned: (planned.study.date, planned.study.key))[-MAX_PRIOR_STUDIES:]
        return [(planned, tuple(by_study[planned])) for planned in reversed(latest)]

    def finish_one(self, lesions_of: Callable[[Planned], Iterable[Finding]]) -> list[Planned]:
        """Count one of the ready studies as done, and return those that can now start."""
        self._unfinished -= 1
        if self._unfinished:
            return []
        visit = self._visits.popleft()
        if not self._visits:
            self._latest, self.lesions = {}, ()
            return []
        for planned in visit:
            for finding in lesions_of(planned):
                is_gone = finding.change and finding.change.outcome == "gone"
                if is_gone or (finding.long_axis and finding.status != "declined"):
                    self._latest[finding.tracking_uid] = planned, finding
        self.lesions = tuple(finding for _, finding in self._latest.values())
        self._unfinished = len(self.ready)
        return self.ready


def histories(studies: Iterable[Planned], *, follow_up: bool) -> dict[Planned, History]:
    """Give each study its patient's history. One without an ID or a date, or without CT, stands alone."""
    groups: dict[object, list[Planned]] = defaultdict(list)
    for planned in studies:
        study, identity = planned.study, planned.entry.identity
        linked = follow_up and study.patient and study.date and "CT" in planned.entry.kinds
        groups[(study.patient, identity.patient_birth_date) if linked else planned].append(planned)
    return {planned: history for group in groups.values() for history in [History(group)] for planned in group}
