"""Measure again what earlier studies showed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dicom_tools import Finding, InputError, Volume
from medvlm_num.placing.agreement import NOT_PLACED
from medvlm_num.study import Job, Scans
from medvlm_num.study.identity import difference
from pipelines.results import Entry, ResultFolder, StudyId, StudyResult, is_result_folder
from pipelines.results.locating import open_scans

if TYPE_CHECKING:
    from medvlm_num import Measurer

Prior = tuple[StudyResult, Entry]


def priors(results: Iterable[StudyResult], study: StudyId) -> list[Prior]:
    """Return each lesion as it was last measured, or seen to be gone, before a study.

    Args:
        results: The patient's studies, the earliest first.
    """
    earlier = ((r, entry) for r in results if "" < r.study.date < study.date for entry in r.entries if entry.lesion)
    seen = ((r, e) for r, e in earlier if e.finding.long_axis or (e.is_gone and e.finding.point_lps))
    return list({entry.id: (result, entry) for result, entry in seen}.values())


class StudyJob(Job):
    """A `Job` that also follows lesions.

    Attributes:
        missed_earlier: An earlier scan could not be read, so the study is worth trying again.
    """

    def __init__(self, scans: Scans, measurer: Measurer, *, keep_going: bool = False) -> None:
        super().__init__(scans, measurer, keep_going=keep_going)
        self.missed_earlier = False

    def add_earlier(self, earlier: Sequence[Prior]) -> None:
        """Follow stored lesions. One whose earlier scan cannot be read gets a row that says so."""
        by_study: dict[str, list[Prior]] = defaultdict(list)
        for result, entry in earlier:
            by_study[result.study.key].append((result, entry))
        for pairs in by_study.values():
            done = len(self.observations)
            try:
                scans = open_scans(pairs[0][0])
                by_volume: dict[Volume, list[Finding]] = defaultdict(list)
                for _, entry in pairs:
                    by_volume[scans.holding(entry.finding, entry.reading.series)].append(entry.finding)
                for volume, findings in by_volume.items():
                    self.add_prior(volume, findings)
            except InputError as error:
                if not self._keep_going:
                    raise
                self.missed_earlier = True
                followed = {observation.finding.tracking_uid for observation in self.observations[done:]}
                for result, entry in pairs:
                    if entry.id not in followed:
                        why = f"not followed from {result.study.date}: {error}"
                        self.decline("earlier study", why, tracking_uid=entry.id, label=entry.finding.label)

    def add_prior_path(self, path: Path) -> None:
        """Follow the lesions of an earlier study, or of a folder of results."""
        from pipelines.followup import read_prior

        identity = self.scans.study.identity
        if is_result_folder(path) and identity.patient_id:
            store = ResultFolder(path).store
            fitting = [
                patient
                for patient, headers in store.patients_with_lesions().items()
                if all(said.patient_id and not difference(said, identity) for said in headers)
            ]
            if len(fitting) > 1:
                raise InputError("several people in the earlier results have this patient ID: name the earlier study")
            if earlier := fitting and priors(store.patient(fitting[0]), StudyId("", date=identity.study_date)):
                return self.add_earlier(earlier)
        return self.add_prior(*read_prior(path, self.measurer, before=self.scans.default.series))

    def add_prior(self, prior_volume: Volume, prior_findings: Sequence[Finding]) -> None:
        """Find an earlier scan's lesions again. One that the default volume does not cover may be in another."""
        from pipelines.followup import follow_up

        pending = {n: prior for n, prior in enumerate(prior_findings) if not prior.has(NOT_PLACED)}
        found: dict[int, tuple[Volume, Finding]] = {}
        for volume in self.scans.covering():
            findings = follow_up(volume, prior_volume, list(pending.values()), self.measurer)
            found |= {n: (volume, finding) for n, finding in zip(pending, findings, strict=True)}
            if not (pending := {n: prior for n, prior in pending.items() if found[n][1].has("outside this scan")}):
                break
        for n, (volume, finding) in found.items():
            prior = prior_findings[n]
            asked = f"{finding.change and finding.change.prior_date} {prior.tracking_id or prior.point_lps}".strip()
            self.add("earlier study", volume, finding, asked=asked, follows=prior.point_lps)
