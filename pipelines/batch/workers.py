"""Run tasks in other processes, here or on a Dask cluster, so that a crash or a hang costs one task."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from pebble import ProcessExpired, ProcessPool

from dicom_tools import InputError

MAX_DEFAULT_WORKERS = 8
CLUSTER_WAIT_S = 60

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Lost:
    """Stands in for the result of a task whose process died."""

    reason: str


def _with_deadline(function: Callable[[_Task], _Result], task: _Task, timeout_s: float) -> _Result:
    # Dask has no timeouts. This watchdog needs no interpreter lock, so it ends even a decoder that hangs holding it.
    with _ONE_AT_A_TIME, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(timeout_s, exit=True, file=nowhere)
        try:
            return function(task)
        finally:
            faulthandler.cancel_dump_traceback_later()


class Workers(ABC):
    """A set of processes, each running one task at a time."""

    _deaths: tuple[type[Exception], ...]
    _attempts = 1

    @abstractmethod
    def count(self) -> int:
        """Return how many tasks can run at once."""

    @abstractmethod
    def close(self) -> None:
        """Give up any tasks that still run."""

    @abstractmethod
    def _submit(self, function: Callable[[_Task], Any], task: _Task, timeout_s: float) -> Future: ...

    def run(
        self, function: Callable[[_Task], _Result], next_task: Callable[[], _Task | None], *, timeout_s: float
    ) -> Iterator[tuple[_Task, _Result | Lost]]:
        """Yield each task with its result, as they finish.

        Args:
            next_task: Gives a task, or None if none is ready. It is asked again after each result has been handled.
        """
        running: dict[Future, tuple[_Task, int, float]] = {}

        def start(task: _Task, attempt: int) -> None:
            running[self._submit(function, task, timeout_s)] = task, attempt, time.monotonic()

        def fill() -> bool:
            count = self.count()
            while len(running) < count and (task := next_task()) is not None:
                start(task, 1)
            return bool(running)

        while fill():
            for future in wait(running, timeout=CLUSTER_WAIT_S, return_when=FIRST_COMPLETED).done:
                task, attempt, started = running.pop(future)
                try:
                    result: _Result | Lost = future.result()
                except CancelledError:
                    raise InputError("the Dask cluster dropped a task: check it, and run this again") from None
                except self._deaths:
                    if time.monotonic() - started >= timeout_s:
                        result = Lost(f"it was stopped after {timeout_s:g} s: see the setting study_timeout_s")
                    elif attempt < self._attempts:
                        start(task, attempt + 1)
                        continue
                    else:
                        result = Lost("it crashed its worker each time: a decoder failed, or memory ran out")
                fill()  # The worker goes on while the caller writes this result.
                yield task, result


def _start_worker() -> None:
    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()


def _start_server(preload: Sequence[str]) -> None:
    """Start the process that forks the workers, without waiting for its imports."""
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(list(preload))
    # It would look in the working folder first, where a user's project may have packages of our names.
    before, os.environ["PYTHONSAFEPATH"] = os.environ.get("PYTHONSAFEPATH", ""), "1"
    try:
        forkserver.ensure_running()
    finally:
        os.environ["PYTHONSAFEPATH"] = before


class LocalWorkers(Workers):
    """Processes on this machine. The modules in `preload` are imported once, and shared by forking."""

    _deaths = (ProcessExpired, TimeoutError, BrokenExecutor)
    _attempts = 2  # A worker may be killed for no fault of its task.

    def __init__(self, count: int, *, preload: Sequence[str] = ()) -> None:
        forks = "forkserver" in multiprocessing.get_all_start_methods()
        self._context = multiprocessing.get_context("forkserver" if forks else "spawn")
        if forks:
            _start_server(preload)
        self._count, self._pool = count, ProcessPool(count, initializer=_start_worker, context=self._context)

    def count(self) -> int:
        return self._count

    def close(self) -> None:
        self._pool.stop()
        self._pool.join()

    def _submit(self, function: Callable[[_Task], Any], task: _Task, timeout_s: float) -> Future:
        if not self._pool.active:  # A worker that is killed while it sends its result takes the pool with it.
            self.close()
            self._pool = ProcessPool(self._count, initializer=_start_worker, context=self._context)
        return self._pool.schedule(function, [task], timeout=timeout_s)


class DaskWorkers(Workers):
    """The workers of a running Dask cluster, which itself retries the task of a worker that dies."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise InputError("--scheduler needs the dask extra: pip install 'medvlm-num[dask]'") from None
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError):
            raise InputError("no Dask scheduler answers at that address") from None
        self._executor = self._client.get_executor(pure=False)
        self._deaths = (KilledWorker,)

    def count(self) -> int:
        try:
            if not (workers := self._client.nthreads()):
                self._client.wait_for_workers(1, timeout=CLUSTER_WAIT_S)
        except Exception:  # Dask has no one class for a scheduler that is gone.
            raise InputError("the Dask cluster is gone or has no workers: start it, and run this again") from None
        return max(1, len(workers))

    def close(self) -> None:
        self._client.close()

    def _submit(self, function: Callable[[_Task], Any], task: _Task, timeout_s: float) -> Future:
        return self._executor.submit(_with_deadline, function, task, timeout_s)
