"""Run a batch: skip what is current, hand the rest to workers, and write what they return."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from dicom_tools import InputError
from dicom_tools.cores import usable_cores
from medvlm_num.study.identity import of_patient
from pipelines.batch.delivery import Delivery
from pipelines.batch.order import StudyQueue
from pipelines.batch.plan import Plan, Planned, make_plan
from pipelines.batch.progress import progress_bar
from pipelines.batch.settings import SiteSettings
from pipelines.batch.task import Model, Outcome, Task, identify, run_task
from pipelines.batch.workers import MAX_DEFAULT_WORKERS, DaskWorkers, LocalWorkers, Lost, Workers
from pipelines.batch.worklist import read_worklist
from pipelines.outputs.publish import publish, update_files
from pipelines.results import ResultFolder, Run, StudyResult
from pipelines.results.record import VERSION, digest
from pipelines.study import Prior, priors

MODEL_TIMEOUT_S = 3600
ENROLLED_AT_ONCE = 200  # In one transaction, for which a reader may have to wait.


@dataclass
class BatchSummary:
    """What a batch did. It holds no patient data.

    Attributes:
        studies: The studies under the root and the unmatched worklist lines, counted by status.
        findings: Their rows in measurements.csv, counted by status.
        up_to_date: Studies whose stored result was current, and which were not measured again.
        not_sent: Why deliveries failed, with the number of studies for each reason.
        planned: In a dry run, each study that would be measured, and each unmatched worklist line.
        page: The path of the offline page.
    """

    studies: dict[str, int] = field(default_factory=dict)
    findings: dict[str, int] = field(default_factory=dict)
    up_to_date: int = 0
    sent: int = 0
    not_sent: dict[str, int] = field(default_factory=dict)
    planned: list[dict[str, str]] = field(default_factory=list)
    page: str = ""


def run_batch(
    root: str | Path,
    out: str | Path,
    *,
    worklist: str | Path | None = None,
    settings: SiteSettings | None = None,
    model: Model | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    send: str | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> BatchSummary:
    """Measure every study under `root` into the folder `out`. The same call again does only what is left.

    Workers are processes, so a script that calls this needs the usual `if __name__ == "__main__":` guard.

    Args:
        worklist: A CSV file of the points, questions and reports to measure.
        settings: The site's settings, which `pipelines.batch.read_settings` reads from a TOML file.
        model: The model and its device. By default, the bundled model.
        workers: How many local processes. By default one for each core, up to eight.
        scheduler: The address of a Dask scheduler, whose workers must see `root` under the same path.
        send: The address of a PACS that is to get the DICOM objects.
        dry_run: Only say what would be measured. Nothing is written or sent.
    """
    root, settings, model = Path(root).absolute(), settings or SiteSettings(), model or Model()
    if not root.exists():
        raise InputError("the folder of studies does not exist")
    if workers is not None and (workers < 1 or scheduler):
        raise InputError("give a number of workers from 1 up, or a scheduler, but not both")
    if model.name and Path(model.name).is_dir():  # A cluster's workers start in other folders.
        model = replace(model, name=str(Path(model.name).absolute()))
    folder = ResultFolder(out, inputs=root)
    lines = read_worklist(worklist, root=root) if worklist else []
    delivery = Delivery(send, timeout_s=settings.pacs_timeout_s) if send else None
    if dry_run:
        with closing(LocalWorkers(1, preload=model.modules)) as pool:
            return Batch(folder, settings, model, pool).rehearse(make_plan(root, lines))
    if not scheduler:
        workers = workers or min(usable_cores(), MAX_DEFAULT_WORKERS)
        model = replace(model, threads=max(1, usable_cores() // workers))
    with folder, folder.sole_batch():
        with closing(
            DaskWorkers(scheduler) if scheduler else LocalWorkers(workers or 1, preload=model.modules)
        ) as pool:
            plan = make_plan(root, lines)
            lines_before = [] if worklist else [row for row in folder.store.unmatched() if row.status == "failed"]
            folder.store.set_unmatched([*lines_before, *plan.unmatched])
            try:
                summary = Batch(folder, settings, model, pool).measure(plan, progress=progress)
            except KeyboardInterrupt:
                publish(folder)
                raise
        publish(folder)
        if delivery:
            summary.sent, failures = delivery.send(folder, progress=progress)
            summary.not_sent = dict(Counter(failures.values()))
    return summary


class Batch:
    """Measures plans into an open folder. A study starts when the patient's earlier ones in its plan are done."""

    def __init__(self, folder: ResultFolder, settings: SiteSettings, model: Model, workers: Workers) -> None:
        self._folder, self._settings, self._model, self._workers = folder, settings, model, workers
        self._store = folder.store
        self._identity = ("", "")

    def measure(self, plan: Plan, *, progress: bool = False) -> BatchSummary:
        """Bring each study's result and files up to date. The tables are left to `publish`."""
        self._identify_model()
        queue, summary = self._enrol(plan), BatchSummary(page=str(self._folder.path / "index.html"))
        studies, findings = Counter(result.status for result in plan.unmatched), Counter[str]()
        with progress_bar("measuring", len(plan.studies), shown=progress) as bar:

            def count(planned: Planned, result: StudyResult) -> None:
                studies[result.status] += 1
                findings.update(entry.finding.status for entry in result.entries)
                queue.finish(planned)
                bar.update()

            def next_task() -> Task | None:
                while planned := queue.take():
                    if task := self._task(planned):
                        return task
                    summary.up_to_date += 1
                    count(planned, self._store.study(planned.study.key))
                return None

            for task, outcome in self._workers.run(run_task, next_task, timeout_s=self._settings.study_timeout_s):
                if isinstance(outcome, Lost):
                    outcome = Outcome(replace(task.run, status="failed", reason=outcome.reason))
                count(task.planned, self._keep(task.planned.study.key, outcome))
        return replace(summary, studies=dict(studies), findings=dict(findings))  # type: ignore[arg-type]

    def rehearse(self, plan: Plan) -> BatchSummary:
        """List what `measure` would do, and write nothing."""
        if self._store.version():
            self._identify_model()
        rows, waiting = {}, set()
        with self._store.db.transaction(keep=False):
            queue = self._enrol(plan)
            while planned := queue.take():
                if planned in waiting or self._task(planned):
                    follows = planned in waiting or bool(self._priors(planned))
                    rows[planned] = _describe(planned, self._settings, follows=follows)
                    waiting.update(queue.later(planned))
                queue.finish(planned)
        listed = [rows[planned] for planned in plan.studies if planned in rows]
        listed += [{"key": result.study.key, "study": "", "work": result.reason} for result in plan.unmatched]
        counts = {"to measure": len(rows), "unmatched": len(plan.unmatched)}
        return BatchSummary(studies=counts, up_to_date=len(plan.studies) - len(rows), planned=listed)

    def _enrol(self, plan: Plan) -> StudyQueue:
        """Those that say most of their patient go first, so that it shows when one that says less fits several."""

        ordered = sorted(plan.studies, key=lambda planned: -len(of_patient(planned.entry.identity)))
        for start in range(0, len(ordered), ENROLLED_AT_ONCE):
            with self._store.db.transaction():
                for planned in ordered[start : start + ENROLLED_AT_ONCE]:
                    planned.study = self._store.enrol(planned.entry.identity, planned.entry.path)
        return StudyQueue(plan.studies, follow_up=self._settings.follow_up)

    def _identify_model(self) -> None:
        once: Iterator[Model] = iter([self._model])
        for _, identity in self._workers.run(identify, lambda: next(once, None), timeout_s=MODEL_TIMEOUT_S):
            if isinstance(identity, Lost):
                raise InputError("the model crashed the worker that loaded it: check the memory and the device")
            if isinstance(identity, InputError):
                raise identity
            self._identity = identity

    def _priors(self, planned: Planned) -> list[Prior]:
        if not self._settings.follow_up:
            return []
        return priors(self._store.chart(planned.study.key).results.values(), planned.study)

    def _task(self, planned: Planned) -> Task | None:
        """Return the work on a study, or None if it is up to date."""
        store, key, settings = self._store, planned.study.key, self._settings
        stored = store.study(key)
        earlier = [(entry.id, entry.reading.mark) for _, entry in self._priors(planned)]
        unlinked = store.unlinked(key) if settings.follow_up and "CT" in planned.entry.kinds else ""
        fingerprint = digest(VERSION, self._identity[1], planned.fingerprint(), stored.supplied, earlier, unlinked)
        run = Run(*self._identity, fingerprint=fingerprint, settings=settings.model_dump(), fields=planned.fields)
        is_current = (
            "failed" not in (stored.status, stored.run.status)  # What stopped it may have passed.
            and stored.run.fingerprint == fingerprint
            and all(stored.settings.get(name) == run.settings.get(name) for name in stored.run.settings_used)
            and self._folder.has_files(stored)
        )
        return None if is_current else Task(planned, self._model, settings, run, store.excerpt(key), unlinked)

    def _keep(self, key: str, outcome: Outcome) -> StudyResult:
        with self._folder.writing, self._store.db.transaction():
            self._store.record(key, outcome.observations, outcome.run)
            result = self._folder.save_files(key, *outcome.files) if outcome.files else self._store.study(key)
        # The worker's files are of no use if a reader has changed the study meanwhile.
        return result or update_files(self._folder, key)


def _describe(planned: Planned, settings: SiteSettings, *, follows: bool) -> dict[str, str]:
    counts = Counter("point" if r.has_point else "report" if r.report else "question" for r in planned.requests)
    work = [f"{count} {name}{'s' * (count > 1)}" for name, count in sorted(counts.items())]
    work += sorted(planned.entry.kinds & {"SR", "SEG", "RTSTRUCT"}) + ["any earlier lesions"] * follows
    if planned.entry.problem or (planned.entry.kinds and "CT" not in planned.entry.kinds):
        work = ["no readable CT"]
    default = "a survey" if settings.questions is None else "the default questions"
    return {"key": planned.study.key, "study": planned.study.uid, "work": ", ".join(work) or default}
