"""What a worker does with one study. It writes nothing, and raises nothing."""

from __future__ import annotations

import logging
import traceback
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from dicom_tools import InputError
from medvlm_num.study import Observation, Request
from pipelines.batch.plan import Planned
from pipelines.batch.settings import SiteSettings
from pipelines.outputs.publish import files_of
from pipelines.results import Files, Run, Store
from pipelines.results.ledger import Excerpt
from pipelines.study import StudyJob, priors, scans_of
from pipelines.study.attachments import add_attachments

if TYPE_CHECKING:
    from medvlm_num import Measurer


@dataclass(frozen=True)
class Model:
    """How each worker loads the model, which it then keeps.

    Attributes:
        name: A bundle folder or hub name. By default, the bundled model.
        device: "cpu", "cuda" or "cuda:N". By default a GPU if there is one.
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
    """One study, with what the store holds of it and of the patient's lesions.

    Attributes:
        run: The run so far: the model, the settings and the fingerprint.
        unlinked: Why it is not compared with other studies that have its patient ID.
    """

    planned: Planned
    model: Model
    settings: SiteSettings
    run: Run
    excerpt: Excerpt = field(repr=False)
    unlinked: str = ""


@dataclass(frozen=True)
class Outcome:
    """What a worker hands back: a run with its observations, and the files that show the study with these added."""

    run: Run
    observations: Sequence[Observation] = ()
    files: tuple[Files, dict[str, bytes]] | None = None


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
    return Outcome(replace(task.run, status="failed", reason=reason))


def _measure(task: Task) -> Outcome:
    planned, settings, measurer = task.planned, task.settings, _measurer(task.model)
    if measurer.model_hash != task.run.model_hash:
        raise InputError("its worker has other weights than the rest: install the same model on every machine")
    study = planned.entry.load()
    if study.candidates and not planned.listed and not any(candidate.is_ct for candidate in study.candidates):
        return Outcome(replace(task.run, status="skipped", reason=study.problem))

    store, key = Store.of(task.excerpt), planned.study.key
    stored = store.study(key)
    job = StudyJob(scans_of(study, stored.supplied), measurer, keep_going=True)
    job.add_requests(planned.requests)
    left_out = add_attachments(job, stored.entries, by_model=settings.marks_measured_by == "model")
    if settings.follow_up:
        job.add_earlier(priors(store.patient(planned.study.patient_key), planned.study))
    used = ["marks_measured_by"] * any(observation.source == "annotation" for observation in job.observations)
    # Inputs that have gone are no call for the default work: what came of them is still in the store.
    asked_before = any(entry.lesion for entry in stored.entries)
    if not (job.observations or asked_before):
        used.append("questions")
        asked = settings.questions
        job.add_requests([Request()] if asked is None else [Request(question=question) for question in asked])
    for problem in planned.problems:
        job.decline("report", problem)
    if task.unlinked:
        job.decline("earlier study", task.unlinked)
    nameless = settings.follow_up and planned.entry.kinds and not planned.study.patient
    notes = (*job.notes, *left_out, *["it has no patient ID, so it is compared with no other study"] * bool(nameless))
    run = replace(task.run, notes=notes, fingerprint="" if job.missed_earlier else task.run.fingerprint)
    store.record(key, job.observations, run)
    try:
        files = files_of(store.study(key), job.scans, key_images=settings.key_images)
    except InputError as error:  # What was measured just now is sound all the same.
        return Outcome(replace(run, status="failed", reason=str(error)), job.observations)
    if any(name.startswith("dicom/") for name in files[1]):
        used.append("key_images")
    if any(observation.source == "survey" for observation in job.observations):
        used.append("survey_outlines")
    return Outcome(replace(run, settings_used=tuple(used)), job.observations, files)
