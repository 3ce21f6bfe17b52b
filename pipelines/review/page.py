"""Write measurements.csv, studies.csv and index.html from the stored results."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from medvlm_num.text import write_table
from pipelines.results import ResultFolder, StudyResult
from pipelines.results.record import digest
from pipelines.results.tables import MEASUREMENT_COLUMNS, STUDY_COLUMNS, entry_row, measurement_rows, study_row


def publish(folder: ResultFolder, keys: Sequence[str], *, not_sent: Mapping[str, str] | None = None) -> None:
    """Rebuild the tables and the page, holding one study in memory at a time.

    Args:
        keys: The studies to show, in order. Each must have a stored result.
        not_sent: Why a delivery has just failed, by study key.
    """

    def study_rows() -> Iterator[dict[str, object]]:
        for result in folder.results():
            failure = (not_sent or {}).get(result.study.key)
            yield study_row(result, f"not sent: {failure}" if failure else "sent" * folder.was_sent(result))

    folder.set_study_keys(keys)
    with folder.replacing("measurements.csv", newline="", encoding="utf-8-sig", errors="replace") as file:
        write_table(file, MEASUREMENT_COLUMNS, (row for result in folder.results() for row in measurement_rows(result)))
    with folder.replacing("studies.csv", newline="", encoding="utf-8-sig", errors="replace") as file:
        write_table(file, STUDY_COLUMNS, study_rows())
    with folder.replacing("index.html", encoding="utf-8") as file:
        findings = (finding for result in folder.results() for finding in _findings(result))
        file.writelines(_render(findings, study_rows()))


def _findings(result: StudyResult) -> Iterator[dict[str, Any]]:
    for place, entry in enumerate(result.entries):
        row = entry_row(result, entry)
        # A decision is kept under this id, so it does not carry over to a number that has changed.
        row["id"] = f"f{digest(result.study.key, place, entry.finding, entry.measurements)}"
        row |= {"view": entry.picture and dataclasses.asdict(entry.picture), "notes": "; ".join(result.notes)}
        yield {name: value for name, value in row.items() if value not in (None, "")}


def _render(findings: Iterable[dict[str, Any]], studies: Iterable[dict[str, Any]]) -> Iterator[str]:
    def read(name: str) -> str:
        return files(__package__).joinpath(name).read_text("utf-8")

    script = "\n".join(map(read, ("viewer.js", "table.js")))
    template = Environment(autoescape=True).from_string(read("page.html"))
    return template.generate(
        findings=findings,
        studies=studies,
        style=Markup(read("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
