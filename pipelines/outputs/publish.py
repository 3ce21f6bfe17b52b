"""Write a result folder's measurements.csv, studies.csv and index.html from its stored results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from medvlm_num.text import write_table
from pipelines.outputs.review import render_page
from pipelines.outputs.tables import MEASUREMENT_COLUMNS, STUDY_COLUMNS, measurement_rows, study_row
from pipelines.results import ResultFolder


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
        file.writelines(render_page(folder.results(), study_rows()))
