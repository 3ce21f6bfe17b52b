"""The worklist: which study, and what to do in it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from medvlm_num.study import Request
from medvlm_num.study.request import Fields
from medvlm_num.text import Row, read_table, refuse_misspelt

_STUDY_COLUMNS = ("study", "study_uid", "StudyInstanceUID", "accession", "accession_number", "folder", "VolumeName")
_WORK_COLUMNS = ("x", "y", "z", "series", "image", "column", "row", "question", "report", "label", "target")
_SYNONYMS = {"node": ("is_node", "lymph_node", "nodal"), "site": ("organ",), "visit": ("time_point",)}
_REPORT_COLUMNS = ("report", "Findings_EN", "Impressions_EN")
_REPORT_SUFFIXES = (".txt", ".dcm", ".csv", ".tsv", ".pdf", ".doc", ".docx", ".rtf")


@dataclass(frozen=True)
class Line:
    """One row. `fields` are the study's `visit` and `baseline`, where they are given."""

    number: int
    study: str = field(repr=False)
    requests: tuple[Request, ...] = ()
    fields: Fields = field(default_factory=dict)
    patient: str = field(default="", repr=False)


def read_worklist(path: str | Path, *, root: Path | None = None) -> list[Line]:
    """Read a worklist, or raise an InputError that names the first bad line.

    A report's file is looked for beside the worklist, then under `root`.
    """
    table = read_table(path, required=[_STUDY_COLUMNS], what="the worklist")
    study_column = next(column for column in _STUDY_COLUMNS if column in table)
    refuse_misspelt(table.columns, _WORK_COLUMNS, where="the worklist")
    folders = [Path(path).absolute().parent, *([root] if root else [])]
    return [
        Line(
            row.line,
            row.text(study_column),
            _requests(row, folders),
            _fields(row, ["visit"], ["baseline"]),
            row["patient_id"],
        )
        for row in table
    ]


def _fields(row: Row, texts: list[str], flags: list[str]) -> Fields:
    columns = {name: next((c for c in (name, *_SYNONYMS.get(name, ())) if row[c]), name) for name in (*texts, *flags)}
    given: Fields = {name: row[c] or None if name in texts else row.flag(c) for name, c in columns.items()}
    return {name: value for name, value in given.items() if value is not None}


def _together(row: Row, *columns: str) -> tuple[float, ...] | None:
    values = [row.number(column, unit="mm") for column in columns]
    if all(value is None for value in values):
        return None
    if None in values:
        raise row.error(columns[values.index(None)], f"it is empty, but {', '.join(columns)} are needed together")
    return tuple(value for value in values if value is not None)


def _requests(row: Row, folders: list[Path]) -> tuple[Request, ...]:
    lps, pixel = _together(row, "x", "y", "z"), _together(row, "column", "row")
    image, series, label = row.integer("image"), row["series"], row["label"]
    if lps and pixel:
        raise row.error("x", "give the point once: as x, y, z, or as image, column, row")
    if pixel and image is None:
        raise row.error("image", "it is empty, but image, column, row are needed together")
    if image is not None and not (pixel or lps):
        raise row.error("column", "it is empty: give image, column, row together, or name the image in the question")
    fields = _fields(row, ["site"], ["node", "target", "new"])
    if not (lps or pixel) and (said := next((name for name, value in fields.items() if value is True), "")):
        raise row.error(said, "it is about the lesion at a point, and this row has none")
    requests = []
    if lps or pixel:
        requests.append(Request(lps=lps, image=image, pixel=pixel, series=series, label=label, fields=fields))
    if row["question"]:
        requests.append(Request(question=row["question"], series=series, label="" if requests else label))
    if report := _report(row, folders):
        requests.append(Request(report=report))
    return tuple(requests)


def _report(row: Row, folders: list[Path]) -> str | Path:
    text = "\n\n".join(row[column] for column in _REPORT_COLUMNS if row[column])
    if not text or "\n" in text:
        return text
    files = [folder / text.replace("\\", "/") for folder in folders]
    # A file that is missing fails its own study later. isfile, unlike Path, takes a name that is too long.
    return next(filter(os.path.isfile, files), files[0] if text.lower().endswith(_REPORT_SUFFIXES) else text)
