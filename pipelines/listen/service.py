"""The loop that takes quiet studies from the inbox to the store, and on to a PACS."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout

from dicom_tools import InputError
from dicom_tools.cores import usable_cores
from dicom_tools.discovery import index_studies
from dicom_tools.pacs.archive import require_extra
from dicom_tools.pacs.titles import Caller
from medvlm_num.files import in_words
from pipelines.batch import Model, SiteSettings
from pipelines.batch.delivery import Delivery
from pipelines.batch.plan import Plan, Planned
from pipelines.batch.runner import Batch
from pipelines.batch.workers import MAX_DEFAULT_WORKERS, LocalWorkers
from pipelines.listen.inbox import Inbox
from pipelines.outputs.publish import publish
from pipelines.results import ResultFolder

RECEIVED = "received"
POLL_S, RETRY_S = 0.2, 60.0
STUDIES_AT_ONCE = 50  # Before their results are published and sent.


@dataclass
class Listener:
    """Made by `listening`.

    Attributes:
        address: Where it listens.
        say: Gets a line about each study, without patient data.
    """

    address: tuple[str, int]
    inbox: Inbox
    folder: ResultFolder
    batch: Batch
    delivery: Delivery | None
    quiet_s: float
    say: Callable[[str], None]
    _unsent: dict[str, None] = field(default_factory=dict)
    _next_delivery: float = 0

    def serve(self, stop: threading.Event) -> None:
        """Work until told to stop. After a fault, such as a full disk, it waits and tries again."""
        self._unsent = dict.fromkeys(self.folder.store.keys() if self.delivery else ())
        while not stop.wait(POLL_S):
            try:
                self.work()
            except (InputError, OSError, sqlite3.OperationalError) as error:
                self.say(f"Trying again in {RETRY_S:g} s, as {in_words(error)}")
                stop.wait(RETRY_S)

    def work(self) -> None:
        """Measure some of the studies that have gone quiet, and send what has not been sent."""
        if quiet := dict(islice(self.inbox.quiet(self.quiet_s).items(), STUDIES_AT_ONCE)):
            self._measure(quiet)
        if self.delivery and self._unsent and time.monotonic() >= self._next_delivery:
            keys = [key for key in self._unsent if self.folder.store.has(key)]
            sent, failures = self.delivery.send(self.folder, keys=keys)
            self._unsent = dict.fromkeys(failures)
            self._next_delivery = time.monotonic() + RETRY_S * bool(failures)
            if sent:
                self.say(f"Studies sent: {sent}")
            for reason in dict.fromkeys(failures.values()):
                self.say(f"Sending again in {RETRY_S:g} s, as {reason}")

    def _measure(self, quiet: dict[str, int]) -> None:
        root, store = self.inbox.root, self.folder.store
        folders = [root / study for study in quiet if (root / study).is_dir()]
        plan = Plan([Planned.of(entry) for folder in folders for entry in index_studies(folder)], [])
        self.batch.measure(plan)
        results = [store.study(planned.study.key) for planned in plan.studies]
        # An earlier study that comes late has lesions to follow in those that came before it.
        for result in (result for result in results if result.lesions):
            for later in (other.study for other in store.patient(result.study.patient_key)):
                path = Path(later.path)
                if (
                    "" < result.study.date < later.date
                    and path.parent == root
                    and path.name not in quiet
                    and path.is_dir()
                ):
                    self.inbox.redo(path.name)
        publish(self.folder)
        for study, token in quiet.items():
            self.inbox.done(study, token)
        for result in results:
            self.say(f"Study {result.study.key}: {result.status}, {len(result.entries)} finding(s)")
            self._unsent |= {result.study.key: None} if self.delivery else {}


@contextmanager
def listening(
    out: str | Path,
    address: tuple[str, int],
    *,
    callers: Sequence[Caller] = (),
    tls: bool = False,
    quiet_s: float = 30,
    settings: SiteSettings | None = None,
    model: Model | None = None,
    workers: int | None = None,
    send: str | None = None,
    say: Callable[[str], None] = print,
) -> Iterator[Listener]:
    """Receive into out/received during the block. The listener's `serve` measures what has come."""
    require_extra()
    from dicom_tools.pacs.receiver import check_address, receiving

    check_address(address, callers)
    if not 0 < quiet_s < float("inf") or (workers is not None and workers < 1):
        raise InputError("the quiet time and the number of workers must be above 0")
    settings, workers = settings or SiteSettings(), workers or min(usable_cores(), MAX_DEFAULT_WORKERS)
    model = replace(model or Model(), threads=max(1, usable_cores() // workers))
    delivery = Delivery(send, timeout_s=settings.pacs_timeout_s) if send else None
    with ExitStack() as stack:
        folder = stack.enter_context(ResultFolder(out))
        try:
            stack.enter_context(FileLock(folder.private / "listen.lock", timeout=0, mode=0o600))
        except Timeout:
            raise InputError("another listener is receiving into this output folder") from None
        batch = Batch(
            folder, settings, model, stack.enter_context(closing(LocalWorkers(workers, preload=model.modules)))
        )
        batch.measure(Plan([], []))  # A model that does not load should stop us before anything is acknowledged.
        inbox = Inbox(folder.path / RECEIVED)  # Only now does the quiet begin, since no sender could reach us before.
        server = stack.enter_context(receiving(address, inbox.save, callers=callers, tls=tls))
        yield Listener(server.server_address[:2], inbox, folder, batch, delivery, quiet_s, say)  # type: ignore[arg-type]
