"""The job on a study, as a MONAI inferer."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ignite.handlers import ProgressBar
from monai.inferers import Inferer

from dicom_tools import Answer, Finding, InputError, Objection, Volume
from medvlm_num.inference.lists import ScanRequests
from medvlm_num.study import Job, Scans
from medvlm_num.study.job import ReportMeasurer, as_asked
from medvlm_num.tasks.measuring import Measurer
from medvlm_num.transforms import as_tensor, as_volume

_NO_SIZE = Finding("declined").objected(Objection("declined", "no size", "the report quotes no current size"))


@dataclass(frozen=True)
class Result:
    """A finding, an answer, or the error that kept a request from either.

    Attributes:
        item: The request's place in the list, from 1. A report gives a result for each size that it quotes,
            and a survey one for each structure.
        notes: What the reader did or saw.
    """

    item: int
    image: str = field(repr=False)
    label: str = field(default="", repr=False)
    finding: Finding | None = None
    answer: Answer | None = None
    error: str = ""
    notes: tuple[str, ...] = ()


def as_inputs(batch: Any, *_: Any, **__: Any) -> tuple[Any, None]:
    """A `prepare_batch` for batches that are lists of objects, with no tensor to move and no label."""
    return batch, None


class Progress(ProgressBar):
    """A handler that shows progress on a terminal, and nothing in a log."""

    def __init__(self) -> None:
        super().__init__(disable=None, desc="measuring")


class MeasuringInferer(Inferer):
    """Answers a batch of `ScanRequests`. An unusable scan or request gives an error, and the others go on.

    Args:
        measure_report: In place of the usual way to find and measure the lesions that a report quotes.
        preprocessing: A dictionary transform of the MetaTensor under "image". Without one, only the slices that
            the model looks at are decoded.
    """

    def __init__(
        self, measure_report: ReportMeasurer | None = None, preprocessing: Callable[..., Any] | None = None
    ) -> None:
        self.measure_report, self.preprocessing = measure_report, preprocessing

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> list[Result]:
        measurer = Measurer(network, device=network.device)
        return [result for scan in inputs for result in self._results(measurer, scan)]

    def _results(self, measurer: Measurer, scan: ScanRequests) -> Iterator[Result]:
        try:
            scans, loaded = self._open(scan)
        except (InputError, OSError) as error:
            yield from (Result(item, str(scan.image), r.label, error=_cause(error)) for item, r in scan.requests)
            return
        for item, request in scan.requests:
            result = Result(item, str(scan.image), request.label, notes=tuple(loaded.notes))
            job = Job(scans, measurer, self.measure_report)
            try:
                if request.voxel is not None:  # It counts in the scan as stored, whatever preprocessing has done.
                    request = replace(request, voxel=None, lps=loaded.point_lps(voxel=request.voxel).tolist())
                job.add_requests([request])
            except (InputError, OSError) as error:
                yield replace(result, error=_cause(error))
                continue
            for outcome in as_asked((o.answer, o.finding) for o in job.observations) or [_NO_SIZE]:
                yield (
                    replace(result, answer=outcome) if isinstance(outcome, Answer) else replace(result, finding=outcome)
                )

    def _open(self, scan: ScanRequests) -> tuple[Scans, Volume]:
        """Return the scan as the model is to see it, and as it was read."""
        if not scan.image.exists():  # The reader would quote the path, which may name the patient.
            raise InputError("the image does not exist")
        exact = any(request.has_point or request.question for _, request in scan.requests)
        with warnings.catch_warnings(action="ignore"):  # pydicom's quote the values of tags.
            scans = Scans.read(scan.image, series=scan.series, exact=exact, requests=[r for _, r in scan.requests])
            loaded = scans.default
        if self.preprocessing:
            scans = scans.showing(as_volume(self.preprocessing({"image": as_tensor(loaded)})["image"]))
        return scans, loaded


def _cause(error: Exception) -> str:
    """An OSError's own text holds the path, which may name the patient."""
    return f"a file cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
