"""Read a report's text from a text file, a DICOM SR or a CSV column."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from dicom_tools import InputError
from medvlm_num.text.tables import Row, read_table, read_text

MAX_REPORT_MB = 16

_TEXT_COLUMNS = (
    "report",
    "report_text",
    "text",
    "Findings_EN",
    "findings",
    "Impressions_EN",
    "impression",
    "impressions",
)
_KEY_COLUMNS = ("VolumeName", "study", "study_uid", "StudyInstanceUID", "accession", "accession_number")


def read_report(path: str | Path, *, names: Iterable[str] = ()) -> str:
    """Return one study's report.

    Args:
        path: A text file, a DICOM SR, or a .csv or .tsv table as `read_reports` takes it.
        names: What the study is called: its file or folder name, UID or accession number. They choose the row
            of a table.
    """
    path = Path(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        reports = read_reports(path)
        keys = {report_key(name) for name in names if name}
        if not keys and len(reports) == 1:
            keys = set(reports)
        text = "\n\n".join(report for key, report in reports.items() if key in keys or list(reports) == [""])
        if not text:
            raise InputError("the report table has no report under this study's file name, UID or accession number")
        return text
    with path.open("rb") as file:
        start = file.read(132)
    if start.startswith((b"%PDF", b"{\\rtf", b"PK\3\4")):
        raise InputError("the report is a PDF, Word or Excel file: save it as plain text or CSV")
    if start.endswith(b"DICM") or path.suffix.lower() == ".dcm":
        from dicom_tools.annotations import read_sr_text

        text = read_sr_text(path)
    else:
        text = read_text(path, max_mb=MAX_REPORT_MB)
    if not text.strip():
        raise InputError("the report holds no text")
    return text


def read_reports(path: str | Path) -> dict[str, str]:
    """Return a table's reports by `report_key` of their study.

    The text is in `report`, `text`, or `findings` and `impression` (CT-RATE: `Findings_EN`, `Impressions_EN`). The
    study is in `study`, `study_uid` or `accession` (CT-RATE: `VolumeName`); a table of one report needs none.
    """
    table = read_table(path, required=[_TEXT_COLUMNS], what="the report table")
    text_columns = [column for column in _TEXT_COLUMNS if column in table]
    key_columns = [column for column in _KEY_COLUMNS if column in table]
    if not key_columns and len(table) > 1:
        raise InputError("the report table has several reports, but no column named study, accession or VolumeName")
    rows: dict[str, list[Row]] = {}
    for row in table:
        for key in {report_key(row[column]) for column in key_columns if row[column]} if key_columns else {""}:
            rows.setdefault(key, []).append(row)
    return {
        key: "\n\n".join(row[column] for row in found for column in text_columns if row[column])
        for key, found in rows.items()
    }


def report_key(name: str) -> str:
    """Return a study's name without any folder before it or image file ending after it."""
    return re.sub(r"(?i)\.(?:nii(?:\.gz)?|nrrd|mha|zip|dcm)$", "", re.split(r"[/\\]", name.rstrip("/\\"))[-1])
