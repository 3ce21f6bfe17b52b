"""Send a result folder's DICOM objects to a PACS, each study once."""

from __future__ import annotations

from collections.abc import Sequence

from dicom_tools.pacs import PacsError, PacsUnavailable, destination
from pipelines.batch.progress import progress_bar
from pipelines.outputs.publish import publish, update_files
from pipelines.results import ResultFolder


class Delivery:
    """Checks the address at once, and contacts it only in `send`."""

    def __init__(self, url: str, *, timeout_s: float) -> None:
        self._url, self._receiver = url.rstrip("/"), destination(url, timeout_s=timeout_s)

    def send(
        self, folder: ResultFolder, *, keys: Sequence[str] | None = None, progress: bool = False, tables: bool = True
    ) -> tuple[int, dict[str, str]]:
        """Send what has not yet arrived, and note the outcome in studies.csv.

        Once the PACS is down, the remaining studies are left for the next run.

        Args:
            keys: Only these studies.
            tables: With False, the tables and index.html wait for a later `publish`.

        Returns:
            How many studies were sent, and by key why each other one was not.
        """
        store, sent, failures, outage = folder.store, 0, dict[str, str](), ""
        keys = store.keys() if keys is None else keys
        for key in progress_bar("sending", len(keys), keys, shown=progress):
            result = update_files(folder, key)  # What a reader has changed since must not go out as it was.
            if not result.dicom_files or store.delivery(result, self._url) == "sent":
                continue
            if not (problem := outage):
                try:
                    self._receiver.send([folder.path / name for name in result.dicom_files])
                except PacsError as error:
                    problem = str(error)
                    outage = problem if isinstance(error, PacsUnavailable) else ""
            store.add_delivery(result, self._url, problem)
            sent += not problem
            failures |= {key: problem} if problem else {}
        if tables:
            publish(folder)
        return sent, failures
