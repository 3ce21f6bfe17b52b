"""Run a batch: skip what is current, hand the rest to workers, and write what they return."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from dicom_tools import Finding, InputError
from dicom_tools.cores import usable_cores
from pipelines.batch.delivery import Delivery
from pipelines.batch.history import histories
from pipelines.batch.plan import Plan, Planned, make_plan
from pipelines.batch.progress import progress_bar
from pipelines.batch.settings import Settings
from pipelines.batch.task import Model, Task, identify, run_task
from pipelines.batch.workers import MAX_DEFAULT_WORKERS, DaskWorkers, LocalWorkers, Lost, Workers
from pipelines.batch.worklist import read_worklist
from pipelines.outputs.publish import publish
from pipelines.results import ResultFolder, StudyResult
from pipelines.results.record import VERSION, digest

MODEL_TIMEOUT_S = 3600


@dataclass
class Summary:
    """What a batch did. It holds no patient data.

    Attributes:
        studies: The rows of studies.csv, counted by status.
        findings: The rows of measurements.csv, counted by status.
        up_to_date: Studies whose stored result was current, and which were not measured again.
        not_sent: Why deliveries failed, with the number of studies for each reason.
        planned: In a dry run, each study that would be measured, and each unmatched worklist line.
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
    settings: Settings | None = None,
    model: Model | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    send: str | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> Summary:
    """Measure every study under `root` into the folder `out`. The same call again does only what is left.

    Workers are processes, so a script that calls this needs the usual `if __name__ == "__main__":` guard.

    Args:
        workers: How many local processes. By default one for each core, up to eight.
        scheduler: The address of a Dask scheduler, whose workers must see `root` under the same path.
        send: The address of a PACS that is to get the DICOM objects.
        dry_run: Only say what would be measured. Nothing is written or sent.
    """
    root, settings, model = Path(root).absolute(), settings or Settings(), model or Model()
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
            return _Run(make_plan(root, lines), folder, settings, model, pool).rehearse()
    if not scheduler:
        workers = workers or min(usable_cores(), MAX_DEFAULT_WORKERS)
        model = replace(model, threads=max(1, usable_cores() // workers))
    with folder:
        with closing(
            DaskWorkers(scheduler) if scheduler else LocalWorkers(workers or 1, preload=model.modules)
        ) as pool:
            pool.warm_up()
            plan = make_plan(root, lines)
            keys = [planned.study.key for planned in plan.studies] + [row.study.key for row in plan.unmatched]
            by_hand = {key: r.model_hash for key in folder.study_keys() if (r := folder.load(key)) and r.added}
            models_used = {by_hand[key] for key in keys if key in by_hand}
            keys = list(dict.fromkeys([*keys, *by_hand]))
            try:
                summary = _Run(plan, folder, settings, model, pool).measure(models_used, progress=progress)
            except KeyboardInterrupt:
                publish(folder, list(filter(folder.has, keys)))
                raise
        publish(folder, keys)
        if delivery:
            summary.sent, failures = delivery.send(folder, progress=progress)
            summary.not_sent = dict(Counter(failures.values()))
    return summary


class _Run:
    """The queue of one run. A study joins it when the patient's earlier studies are done."""

    def __init__(self, plan: Plan, folder: ResultFolder, settings: Settings, model: Model, workers: Workers) -> None:
        self._plan, self._folder, self._settings, self._model, self._workers = plan, folder, settings, model, workers
        self._histories = histories(plan.studies, follow_up=settings.follow_up)
        self._queue = deque(planned for history in dict.fromkeys(self._histories.values()) for planned in history.ready)
        self._identity = ("", "")
        self._up_to_date = 0
        self._studies, self._findings = Counter[str](), Counter[str]()

    def measure(self, models_used: set[str], *, progress: bool) -> Summary:
        """Bring every stored result up to date. `models_used` are the hashes behind the entries added by hand."""
        self._identify_model()
        if models_used - {self._identity[1]}:
            raise InputError("the output folder holds findings that `measure` added with another model: choose another")
        for result in self._plan.unmatched:
            self._store(result, {})
        with progress_bar("measuring", len(self._plan.studies), shown=progress) as bar:
            timeout_s = self._settings.study_timeout_s
            for task, outcome in self._workers.run(run_task, lambda: self._next(bar.update), timeout_s=timeout_s):
                if isinstance(outcome, Lost):
                    outcome = replace(task.expected, status="failed", reason=outcome.reason), {}
                self._store(*outcome)
                self._release(task.planned)
                bar.update()
        page = str(self._folder.path / "index.html")
        return Summary(dict(self._studies), dict(self._findings), self._up_to_date, page=page)

    def rehearse(self) -> Summary:
        """List what `measure` would do."""
        if any(self._folder.has(planned.study.key) for planned in self._plan.studies):
            self._identify_model()
        stale = {task.planned: bool(task.priors) for task in iter(lambda: self._next(lambda: None), None)}
        stale |= {planned: True for planned, history in self._histories.items() if history.is_waiting(planned)}
        rows = [_describe(planned, follows=stale[planned]) for planned in self._plan.studies if planned in stale]
        rows += [{"key": result.study.key, "study": "", "work": result.reason} for result in self._plan.unmatched]
        counts = {"to measure": len(stale), "unmatched": len(self._plan.unmatched)}
        return Summary(studies=counts, up_to_date=self._up_to_date, planned=rows)

    def _identify_model(self) -> None:
        once: Iterator[Model] = iter([self._model])
        for _, identity in self._workers.run(identify, lambda: next(once, None), timeout_s=MODEL_TIMEOUT_S):
            if isinstance(identity, Lost):
                raise InputError("the model crashed the worker that loaded it: check the memory and the device")
            if isinstance(identity, InputError):
                raise identity
            self._identity = identity

    def _next(self, on_current: Callable[[], object]) -> Task | None:
        """Return the next study that needs measuring, passing over those that are current."""
        while self._queue:
            planned = self._queue.popleft()
            history, (name, model_hash) = self._histories[planned], self._identity
            priors = history.priors()
            earlier = [(prior.fingerprint(), findings) for prior, findings in priors], history.lesions
            stored = self._folder.load(planned.study.key)
            expected = StudyResult(
                planned.study,
                "failed",
                entries=stored.added if stored else (),
                model_name=name,
                model_hash=model_hash,
                fingerprint=digest(VERSION, model_hash, planned.fingerprint(), earlier),
                settings=self._settings.model_dump(),
            )
            if not (stored and self._is_current(stored, expected)):
                sources = tuple((prior.entry, findings) for prior, findings in priors)
                return Task(planned, self._model, self._settings, expected, sources, history.lesions)
            self._up_to_date += 1
            self._count(stored)
            self._release(planned)
            on_current()
        return None

    def _is_current(self, stored: StudyResult, expected: StudyResult) -> bool:
        """A failed study is never current: what stopped it may have passed."""
        return (
            stored.status != "failed"
            and stored.fingerprint == expected.fingerprint
            and all(stored.settings.get(name) == expected.settings.get(name) for name in stored.settings_used)
            and all((self._folder.path / name).exists() for name in stored.files)
        )

    def _count(self, result: StudyResult) -> None:
        self._studies[result.status] += 1
        self._findings.update(entry.finding.status for entry in result.entries)

    def _store(self, result: StudyResult, files: dict[str, bytes]) -> None:
        self._count(result)
        if files or result != self._folder.load(result.study.key):
            self._folder.save(result, files)

    def _release(self, planned: Planned) -> None:
        def lesions_of(done: Planned) -> list[Finding]:
            result = self._folder.load(done.study.key)
            return result.lesions if result else []

        self._queue.extendleft(reversed(self._histories[planned].finish_one(lesions_of)))


def _describe(planned: Planned, *, follows: bool) -> dict[str, str]:
    questions = sum(bool(request.question) for request in planned.requests)
    counts = {"point": len(planned.requests) - questions, "question": questions, "report": len(planned.reports)}
    work = [f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
    work += sorted(planned.entry.kinds & {"SR", "SEG", "RTSTRUCT"}) + ["any earlier lesions"] * follows
    if planned.entry.problem or (planned.entry.kinds and "CT" not in planned.entry.kinds):
        work = ["no readable CT"]
    return {"key": planned.study.key, "study": planned.study.uid, "work": ", ".join(work) or "the default questions"}
