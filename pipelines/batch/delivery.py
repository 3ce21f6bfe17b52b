"""Send a result folder's DICOM objects to a PACS, each study once."""

from __future__ import annotations

from dicom_tools.pacs import PacsError, PacsUnavailable, destination
from pipelines.batch.progress import progress_bar
from pipelines.outputs.publish import publish
from pipelines.results import ResultFolder


class Delivery:
    """Checks the address at once, and contacts it only in `send`."""

    def __init__(self, url: str, *, timeout_s: float) -> None:
        self._url, self._receiver = url.rstrip("/"), destination(url, timeout_s=timeout_s)

    def send(self, folder: ResultFolder, *, progress: bool = False) -> tuple[int, dict[str, str]]:
        """Send what has not yet arrived, and note the outcome in studies.csv.

        Once the PACS is down, the remaining studies are left for the next run.

        Returns:
            How many studies were sent, and by key why each other one was not.
        """
        sent, failures, outage, keys = 0, {}, "", folder.study_keys()
        for result in progress_bar("sending", len(keys), folder.results(), shown=progress):
            if not result.dicom_files or folder.was_sent(result, self._url):
                continue
            if outage:
                failures[result.study.key] = outage
                continue
            try:
                self._receiver.send([folder.path / name for name in result.dicom_files])
            except PacsError as error:
                failures[result.study.key] = str(error)
                outage = str(error) if isinstance(error, PacsUnavailable) else ""
            else:
                folder.mark_sent(result, self._url)
                sent += 1
        publish(folder, keys, not_sent=failures)
        return sent, failures
