"""Write a bundle run's results as JSON and CSV."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from dicom_tools import Answer, Finding, InputError
from medvlm_num.files import make_private, private_file
from medvlm_num.inference.engine import Result
from medvlm_num.sources import Source
from medvlm_num.text import write_table

FORMAT = 1
COLUMNS = (
    "item",
    "image",
    "label",
    "kind",
    "status",
    "quantity",
    "value",
    "low",
    "high",
    "unit",
    "image_number",
    "reason",
    "site",
    "method",
)
MAX_PRINTED = 12


class ResultWriter:
    """A handler that writes results.json and results.csv. An earlier run's pair is kept under a number."""

    def __init__(self, output_dir: str | os.PathLike[str], source: Source) -> None:
        self.folder, self.source = Path(output_dir), source
        self.results: list[Result] = []

    def attach(self, engine: Engine) -> None:
        """Listen to an evaluator."""
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._gather)
        engine.add_event_handler(Events.COMPLETED, self._write)

    def check_work(self, dataset: Sized) -> None:
        """Refuse a run that has nothing to measure."""
        if not len(dataset):
            raise InputError("say what to measure: an --image, or a --datalist")

    def _start(self) -> None:
        make_private(self.folder, [path.name for path in self.folder.glob("results.*")])
        self.results = []

    def _gather(self, engine: Any) -> None:
        self.results += engine.state.output["pred"]

    def _write(self) -> None:
        self.results.sort(key=lambda result: result.item)
        errors = [result for result in self.results if result.error]
        if len(errors) == len(self.results) == 1:
            raise InputError(errors[0].error)
        self._keep_earlier()
        model = {"model": self.source.name, "model_hash": self.source.hash()}
        stored = {"format": FORMAT, **model, "results": [asdict(result) for result in self.results]}
        with private_file(self.folder / "results.json") as file:
            file.write(json.dumps(stored, indent=1, allow_nan=False) + "\n")
        rows = [row for result in self.results for row in _rows(result)]
        with private_file(self.folder / "results.csv", newline="", encoding="utf-8-sig") as file:
            write_table(
                file, COLUMNS, ({k: round(v, 2) if isinstance(v, float) else v for k, v in r.items()} for r in rows)
            )
        for row in rows if len(rows) <= MAX_PRINTED else []:
            size = (
                "{quantity} {value:.1f} {unit} (90%: {low:.1f} to {high:.1f})".format(**row) if "value" in row else ""
            )
            name = ", ".join(filter(None, (f"item {row['item']}", row["label"], row.get("site"), row["status"])))
            print(f"{name}: {'; '.join(filter(None, (size, row['reason'])))}")
        statuses = Counter(outcome.status if (outcome := r.finding or r.answer) else "failed" for r in self.results)
        print(f"{', '.join(f'{n} {status}' for status, n in statuses.items())}. The results are in {self.folder}.")
        if errors:
            raise InputError(f"{len(errors)} of {len(self.results)} failed. Item {errors[0].item}: {errors[0].error}")

    def _keep_earlier(self) -> None:
        number = next(n for n in count(1) if not any(self.folder.glob(f"results.{n}.*")))
        for suffix in (".json", ".csv"):
            if (path := self.folder / f"results{suffix}").exists():
                path.rename(path.with_suffix(f".{number}{suffix}"))


def _rows(result: Result) -> Iterator[dict[str, Any]]:
    """Yield a row for each measurement, or one for a result that has none."""
    row = {
        "item": result.item,
        "image": result.image,
        "label": result.label,
        "status": "failed",
        "reason": result.error,
    }
    outcomes: Sequence[Finding | Answer] = [result.finding] if result.finding else []
    if result.answer:
        outcomes = result.answer.findings or [result.answer]
    if not outcomes:
        yield row
    for outcome in outcomes:
        row |= {"kind": outcome.kind, "status": outcome.status, "reason": outcome.reason}
        row |= {"image_number": outcome.image and outcome.image.number}
        if isinstance(outcome, Finding):
            row |= {"site": outcome.site, "label": outcome.label if result.finding else result.label}
        if not outcome.measurements:
            yield dict(row)
        for m in outcome.measurements:
            numbers = {name: getattr(m, name) for name in ("value", "low", "high", "unit", "method")}
            yield row | {"quantity": m.name, **numbers} | ({"image_number": m.image.number} if m.image else {})
