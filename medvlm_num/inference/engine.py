"""The Measurer as a MONAI inferer."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ignite.handlers import ProgressBar
from monai.inferers import Inferer

from dicom_tools import Answer, Finding, InputError, Volume, read_volume
from medvlm_num.inference.requests import Request, ScanRequests
from medvlm_num.tasks.measuring import Measurer
from medvlm_num.text import read_report
from medvlm_num.transforms import as_tensor, as_volume

ReportMeasurer = Callable[[Sequence[Volume], str, Measurer], list[tuple[Volume, Finding]]]


@dataclass(frozen=True)
class Result:
    """A finding, an answer, or the error that kept a request from either.

    Attributes:
        item: The request's place in the list, from 1. A report gives a result for each size that it quotes.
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
        measure_report: Finds and measures the lesions that a report quotes.
        preprocessing: A dictionary transform of the MetaTensor under "image". Without one, only the slices that
            the model looks at are decoded.
    """

    def __init__(self, measure_report: ReportMeasurer, preprocessing: Callable[..., Any] | None = None) -> None:
        self.measure_report, self.preprocessing = measure_report, preprocessing

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> list[Result]:
        measurer = Measurer(network, device=network.device)
        return [result for scan in inputs for result in self._results(measurer, scan)]

    def _results(self, measurer: Measurer, scan: ScanRequests) -> Iterator[Result]:
        try:
            if not scan.image.exists():  # The reader would quote the path, which may name the patient.
                raise InputError("the image does not exist")
            with warnings.catch_warnings(action="ignore"):  # pydicom's quote the values of tags.
                loaded = volume = read_volume(scan.image, series=scan.series)
            if self.preprocessing:
                volume = as_volume(self.preprocessing({"image": as_tensor(loaded)})["image"])
        except (InputError, OSError) as error:
            yield from (Result(r.item, str(scan.image), r.label, error=_cause(error)) for r in scan.requests)
            return
        for request in scan.requests:
            try:
                outcomes = self._outcomes(measurer, loaded, volume, request, scan)
            except (InputError, OSError) as error:
                outcomes = [{"error": _cause(error)}]
            for outcome in outcomes:
                yield Result(request.item, str(scan.image), request.label, notes=tuple(loaded.notes), **outcome)

    def _outcomes(
        self, measurer: Measurer, loaded: Volume, volume: Volume, request: Request, scan: ScanRequests
    ) -> list[dict[str, Any]]:
        if request.question:
            return [{"answer": measurer.ask(volume, request.question)}]
        if request.report is None:
            return [{"finding": measurer.measure(volume, lps=loaded.point_lps(**request.point), label=request.label)}]
        names = [loaded.series.study_uid, loaded.series.accession_number] if loaded.series else []
        found = self.measure_report([volume], read_report(request.report, names=[str(scan.image), *names]), measurer)
        nothing = Finding("declined", "the report quotes no current size")
        return [{"finding": finding} for _, finding in found] or [{"finding": nothing}]


def _cause(error: Exception) -> str:
    """An OSError's own text holds the path, which may name the patient."""
    return f"a file cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
