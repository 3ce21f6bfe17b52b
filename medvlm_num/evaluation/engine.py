"""What evaluate.json hands to MONAI's SupervisedEvaluator."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.inferers import Inferer
from torch import Tensor

from dicom_tools import InputError
from medvlm_num.evaluation.cases import MAX_SLICES, Case, evaluate_records
from medvlm_num.evaluation.conversations import evaluate_conversations
from medvlm_num.evaluation.report import format_report, write_report
from medvlm_num.positions import draw_positions
from medvlm_num.records import SPLITS, Record, read_records
from medvlm_num.sources import Source
from medvlm_num.tasks.measuring import Measurer


def records_to_evaluate(dataset_dir: str | os.PathLike[str], split: str) -> list[Record]:
    """Return a split's labelled records, or refuse and name the splits that have some."""
    records = [record for record in read_records(dataset_dir) if record.kind != "scan"]
    if chosen := [record for record in records if record.split == split]:
        return chosen
    others = [name for name in SPLITS if any(record.split == name for record in records)]
    raise InputError(f"the records have no split {split!r}: give --split {' or '.join(others)}")


class CaseInferer(Inferer):
    """Turns a batch of records into their cases."""

    def __init__(self, max_slices: int = MAX_SLICES) -> None:
        self.max_slices = max_slices

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> list[Case]:
        return evaluate_records(Measurer(network, device=network.device), inputs, max_slices=self.max_slices)


def lengths(output: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Return an iteration's lengths as `MeasurementMetric` takes them."""
    rows = [(case.value, case.low, case.high, case.truth) for case in output["pred"] if case.unit == "mm"]
    table = torch.tensor([[torch.nan if mm is None else mm for mm in row] for row in rows]).reshape(-1, 4)
    return table[:, :3], table[:, 3:]


class ReportWriter:
    """A handler that gathers the cases, writes the report and prints its main figures."""

    def __init__(self, output_dir: str | os.PathLike[str], source: Source, records: Sequence[Record]) -> None:
        self.output_dir, self.source, self.records = output_dir, source, records
        self.cases: list[Case] = []

    def attach(self, engine: Engine) -> None:
        """Listen to an evaluator."""
        engine.add_event_handler(Events.STARTED, self.cases.clear)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._gather)
        engine.add_event_handler(Events.COMPLETED, self._write)

    def _gather(self, engine: Any) -> None:
        self.cases += engine.state.output["pred"]

    def _write(self, engine: Any) -> None:
        split, compared = self.records[0].split, {case.case for case in self.cases}
        unused = sum(record.case not in compared for record in self.records)
        about = {"model": self.source.name, "model_hash": self.source.hash(), "split": split}
        summaries = write_report(self.cases, self.output_dir, about=about | {"records_without_a_size": unused})
        strides = defaultdict(list)
        for case in self.cases:
            if case.strides and case.quantity == "long axis":
                strides[case.name or case.kind].append(case.strides)
        if strides:
            draw_positions(engine.network.backbone, strides, Path(self.output_dir))
        print(format_report(summaries), end="\n\n")
        evaluate_conversations(engine.network, self.records, self.output_dir)
        if unused:
            print(f"{unused} of {len(self.records)} records hold no size to compare.")
        if split in ("train", "calibration"):
            print(f"If the model was trained on these records, the {split} split flatters it.")
        print(f"The report is in {self.output_dir}.")
