"""index.html: one file with its data, style and script."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from pipelines.outputs.tables import entry_row
from pipelines.results import StudyResult
from pipelines.results.record import digest


def render_page(results: Iterable[StudyResult], studies: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield the page in pieces. `studies` are the rows of studies.csv."""

    def read(name: str) -> str:
        return files(__package__).joinpath(name).read_text("utf-8")

    script = "\n".join(map(read, ("viewer.js", "table.js")))
    template = Environment(autoescape=True).from_string(read("page.html"))
    return template.generate(
        findings=(finding for result in results for finding in _findings(result)),
        studies=studies,
        style=Markup(read("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _findings(result: StudyResult) -> Iterator[dict[str, Any]]:
    for place, entry in enumerate(result.entries):
        row = entry_row(result, entry)
        # A decision is kept under this id, so it does not carry over to a number that has changed.
        row["id"] = f"f{digest(result.study.key, place, entry.finding, entry.measurements)}"
        row |= {"view": entry.picture and dataclasses.asdict(entry.picture), "notes": "; ".join(result.notes)}
        yield {name: value for name, value in row.items() if value not in (None, "")}
