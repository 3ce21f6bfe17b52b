"""What a worker does with one study. It writes nothing, and raises nothing."""

from __future__ import annotations

import logging
import traceback
import uuid
import warnings
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from dicom_tools import Finding, InputError
from dicom_tools.annotations import read_sr_groups, read_sr_text
from dicom_tools.discovery import StudyEntry
from dicom_tools.export.identity import MANUFACTURER
from dicom_tools.files import File
from dicom_tools.header import read_dataset
from dicom_tools.study import Study
from medvlm_num.text import read_report
from pipelines.batch.plan import Planned
from pipelines.batch.settings import Settings
from pipelines.results import StudyResult
from pipelines.study import Job, Request, Scans

if TYPE_CHECKING:
    from medvlm_num import Measurer

Outcome = tuple[StudyResult, dict[str, bytes]]


@dataclass(frozen=True)
class Model:
    """How each worker loads the model, which it then keeps.

    Attributes:
        name: A bundle folder or hub name. By default, the bundled model.
        threads: How many cores each worker may use.
    """

    name: str | None = None
    device: str | None = None
    threads: int = 1
    # A cluster outlives a run, and the weights under one name may change between runs.
    run: str = field(default_factory=lambda: uuid.uuid4().hex, repr=False)

    modules: ClassVar[tuple[str, ...]] = ("pipelines.batch.preload",)

    def load(self) -> Measurer:
        """Load the model in this process."""
        import cv2
        import torch

        from medvlm_num import Measurer

        torch.set_num_threads(self.threads)
        cv2.setNumThreads(self.threads)
        return Measurer(self.name, device=self.device)


@dataclass(frozen=True)
class Task:
    """One study, with the lesions of the patient's earlier studies.

    Attributes:
        priors: Earlier studies, each with the lesions that were last measured in it.
        known: All the patient's earlier lesions.
        expected: The result so far: the study, the model, the settings, and the entries added by hand.
    """

    planned: Planned
    model: Model
    settings: Settings
    expected: StudyResult
    priors: tuple[tuple[StudyEntry, tuple[Finding, ...]], ...] = field(default=(), repr=False)
    known: tuple[Finding, ...] = field(default=(), repr=False)


@lru_cache(maxsize=1)
def _measurer(model: Model) -> Measurer:
    return model.load()


def identify(model: Model) -> tuple[str, str] | InputError:
    """Load the model, and return its name and hash."""
    try:
        measurer = _measurer(model)
    except (InputError, OSError) as error:
        return InputError(str(error))
    return measurer.model_name, measurer.model_hash


def run_task(task: Task) -> Outcome:
    """Measure a study, or return the reason why that failed."""
    logging.getLogger("pydicom").setLevel(logging.ERROR)  # Its warnings quote the values of tags.
    try:
        with warnings.catch_warnings(action="ignore"):
            return _measure(task)
    except InputError as error:
        reason = str(error)
    except OSError as error:
        reason = f"a file cannot be read: {error.strerror or type(error).__name__}"
    except Exception as error:  # Its message may quote a header or a report, so only its kind and place are kept.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"unexpected {type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
    return replace(task.expected, status="failed", reason=reason), {}


def _measure(task: Task) -> Outcome:
    from pipelines.outputs.study_files import make_files

    planned, settings, measurer = task.planned, task.settings, _measurer(task.model)
    if measurer.model_hash != task.expected.model_hash:
        raise InputError("its worker has other weights than the rest: install the same model on every machine")
    study = planned.entry.load()
    if study.candidates and not planned.listed and not any(candidate.is_ct for candidate in study.candidates):
        return replace(task.expected, status="skipped", reason=study.problem), {}

    job = Job(planned.study, Scans(study), measurer, keep_going=True)
    job.add_requests(planned.requests)
    marked, reports = _sort_reports(job, study)
    if annotations := [*marked, *study.segmentations, *study.structure_sets]:
        job.add_annotations(annotations)
    for report in [*planned.reports, *reports]:
        with job.attempt("report"):
            job.add_report(_report_text(report, planned))
    for entry, findings in task.priors:
        with job.attempt("earlier study"):
            earlier = Scans(entry.load())
            volumes = [earlier.holding(finding) for finding in findings]
            for volume in dict.fromkeys(volumes):
                job.add_prior(volume, [f for f, its in zip(findings, volumes, strict=True) if its is volume])
    used = []
    if not len(job):
        used.append("questions")
        job.add_requests(Request(question=question) for question in settings.questions)
    result, volumes, _ = job.finish(known=task.known, stored=task.expected.entries)
    result, files = make_files(result, volumes, key_images=settings.key_images)
    if result.dicom_files:
        used.append("key_images")
    recorded = {"fingerprint": task.expected.fingerprint, "settings": task.expected.settings}
    return replace(result, **recorded, settings_used=tuple(used)), files  # type: ignore[arg-type]


def _sort_reports(job: Job, study: Study) -> tuple[list[File], list[File]]:
    """Return the SRs that mark places, and those that are text. Our own, back from a PACS, are neither."""
    marked: list[File] = []
    texts: list[File] = []
    for file in study.reports:
        with job.attempt("report"):
            if read_dataset(file, pixels=False).get("Manufacturer") != MANUFACTURER:
                (marked if any(group.graphics for group in read_sr_groups(file)) else texts).append(file)
    return marked, texts


def _report_text(report: str | Path | File, planned: Planned) -> str:
    if isinstance(report, File):
        return read_sr_text(report)
    if isinstance(report, str):
        return report
    try:
        return read_report(report, names=(planned.study.uid, planned.study.accession, planned.study.path))
    except OSError as error:
        raise InputError(f"the report's file cannot be read: {error.strerror}") from None
