"""What the store costs: adding a study to a small and to a large one, and its share of a batch.

python -m benchmarks.store [--quick]
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.batch import write_studies
from benchmarks.timing import LESIONS, POINTS
from dicom_tools import Series
from medvlm_num import Measurer
from medvlm_num.study import Observation
from pipelines.batch import Model, SiteSettings, make_plan
from pipelines.batch.runner import Batch
from pipelines.batch.workers import LocalWorkers
from pipelines.batch.worklist import read_worklist
from pipelines.outputs.publish import publish
from pipelines.phantoms import make_phantom
from pipelines.results import Files, ResultFolder, Run, Store

ROUNDS = 40


def add_study(folder: ResultFolder, number: int, observations: list[Observation]) -> None:
    """Do all that a batch asks of the store for one study. Each patient has two."""
    store = folder.store
    identity = Series(f"1.{number}", study_date=f"2024-0{number % 2 + 1}-01", patient_id=f"P{number // 2}")
    key = store.enrol(identity, f"/scans/{number}").key
    store.study(key), store.unlinked(key), store.excerpt(key)
    with store.db.transaction():
        store.record(key, observations, Run("model", "0" * 64))
        folder.save_files(key, Files(store.study(key).look), {})


def growth(folder: Path, large: int) -> None:
    """Add to both stores by turns, so that a busy spell on the machine meets both."""
    findings = Measurer(device="cpu").measure_many(make_phantom(LESIONS, z_range_mm=(-130, 50)), POINTS)
    observations = [Observation("point", replace(f, label=f"T{n}"), str(n)) for n, f in enumerate(findings)]
    with ExitStack() as stack:
        folders = {size: stack.enter_context(ResultFolder(folder / str(size))) for size in (100, large)}
        for size, own in folders.items():
            with own.store.db.transaction():
                for number in range(size):
                    add_study(own, number, observations)
        times: dict[int, list[float]] = {size: [] for size in folders}
        for number in range(large, large + ROUNDS):
            for size, own in folders.items():
                times[size].append(_seconds(lambda own=own, number=number: add_study(own, number, observations)))
        print("| Studies in the store | Adding one, ms | Rewriting the tables and the page, s | Store, MB |")
        print("|---|---|---|---|")
        for size, own in folders.items():
            publish(own)
            add_study(own, large + ROUNDS, observations)
            tables_s, mb = _seconds(lambda own=own: publish(own)), (own.path / "store.sqlite").stat().st_size / 2**20
            print(f"| {size:,} | {1000 * statistics.median(times[size]):.1f} | {tables_s:.2f} | {mb:.0f} |")
        print(f"| Ratio | {statistics.median(times[large]) / statistics.median(times[100]):.2f} | | |\n")


def _seconds(job: Callable[..., object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class _InTurn(LocalWorkers):
    """Runs each task in this process, so that none of the store's time hides behind a worker's."""

    def run(self, function: Any, next_task: Any, *, timeout_s: float) -> Iterator[Any]:
        while task := next_task():
            yield task, function(task)


@contextmanager
def _clocked(*methods: tuple[type, str]) -> Iterator[list[np.ndarray]]:
    """Yield a list that gets both times of each call to these methods, but for calls from one to another."""
    depth, total = 0, []

    def timed(method: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal depth
            depth, start = depth + 1, _clocks()
            try:
                return method(*args, **kwargs)
            finally:
                depth -= 1
                total.append((_clocks() - start) * (depth == 0))

        return call

    with ExitStack() as stack:
        for owner, name in methods:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield total


def share(folder: Path, count: int) -> None:
    """Time a batch's studies one after another, without start-up, with every call to the store clocked."""
    write_studies(folder, make_phantom(LESIONS, z_range_mm=(-180, 119), slice_mm=1), count + 1, LESIONS)
    plan = make_plan(folder / "in", read_worklist(folder / "worklist.csv"))
    calls = [(Store, name) for name in ("study", "chart", "patient", "unlinked", "excerpt", "of", "record")]
    with ResultFolder(folder / "out") as out, closing(_InTurn(1)) as workers:
        batch = Batch(out, SiteSettings(), Model(device="cpu"), workers)
        batch.measure(replace(plan, studies=plan.studies[:1]))
        with _clocked(*calls, (Batch, "_enrol"), (Batch, "_keep")) as kept, _clocked((ResultFolder, "write")) as files:
            start = _clocks()
            batch.measure(replace(plan, studies=plan.studies[1:]))
            whole_s = _clocks() - start
    store_s = np.sum(kept, axis=0) - np.sum(files, axis=0)  # Pictures and SRs would be written without a store too.
    print("| A study of 300 slices with three lesions | In all, ms | In the store, ms | Share |\n|---|---|---|---|")
    for name, whole, store in zip(("Wall clock, with nothing overlapped", "Processor"), whole_s, store_s, strict=True):
        print(f"| {name} | {1000 * whole / count:.0f} | {1000 * store / count:.1f} | {store / whole:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a store of 500 studies, and a batch of 3")
    args = parser.parse_args()
    for part, count in ((growth, 500 if args.quick else 10_000), (share, 3 if args.quick else 10)):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), count)


if __name__ == "__main__":
    main()
