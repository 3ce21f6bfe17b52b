"""Read a report's text from a text file, a DICOM SR or a CSV column."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from dicom_tools import InputError
from medvlm_num.text.tables import read_table, read_text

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
_UID_COLUMNS = ("study_uid", "StudyInstanceUID")
_ACCESSION_COLUMNS = ("accession", "accession_number")
_KEY_COLUMNS = ("VolumeName", "study", *_UID_COLUMNS, *_ACCESSION_COLUMNS)
_PATIENT_COLUMNS = ("patient_id", "mrn")
_IMAGE_SUFFIX = re.compile(r"(?i)\.(?:nii(?:\.gz)?|nrrd|mh[ad]|zip|dcm)$")
_UID = re.compile(r"\d+(?:\.\d+){2,}")


def read_report(path: str | Path, *, names: Iterable[str] = (), scan: str | Path = "", patient_id: str = "") -> str:
    """Return one study's report.

    Args:
        path: A text file, a DICOM SR, or a .csv or .tsv table. A table has its text in `report`, `text`, or
            `findings` and `impression`, and its study in `study`, `study_uid` or `accession`, which a table of one
            report does not need. CT-RATE's columns are read too.
        names: The study's UID and accession number, which a row must give whole. An absolute path or an image file's
            name counts as `scan`.
        scan: The study's file or folder. A row may give the end of this path, with or without the file's ending.
        patient_id: The study's patient. A row that gives another patient, UID or accession number is not its row.
    """
    path = Path(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        given = {name for name in names if name}
        paths = {name for name in given if Path(name).is_absolute() or _IMAGE_SUFFIX.search(name)}
        return _from_table(path, given - paths, [*paths, str(scan)] if scan else [*paths], patient_id)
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


def _from_table(path: Path, names: set[str], scans: list[str], patient_id: str) -> str:
    table = read_table(path, required=[_TEXT_COLUMNS], what="the report table")
    key_columns = [column for column in _KEY_COLUMNS if column in table]
    if not key_columns and len(table) > 1:
        raise InputError("the report table has several reports, but no column named study, accession or VolumeName")
    rows = list(table)
    if key_columns and (names or scans or len(rows) > 1):
        whole = [_parts(str(Path(scan).absolute())) for scan in scans]
        ends = {parts[n:] for parts in whole for n in range(len(parts))}
        rows = [row for row in rows if any(row[key] in names or _parts(row[key]) in ends for key in key_columns)]
    uids = set(filter(_UID.fullmatch, names))
    known = (_UID_COLUMNS, uids), (_ACCESSION_COLUMNS, names - uids), (_PATIENT_COLUMNS, {patient_id} - {""})
    own = [
        row
        for row in rows
        if not any(values and row[column] not in ("", *values) for columns, values in known for column in columns)
    ]
    if rows and not own:
        raise InputError("the report table's row for this study gives another patient, UID or accession number")
    text = "\n\n".join(row[column] for row in own for column in _TEXT_COLUMNS if row[column])
    if not text:
        raise InputError("the report table has no report under this study's file name, UID or accession number")
    return text


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", _IMAGE_SUFFIX.sub("", path)) if part not in ("", "."))


def report_key(path: str) -> str:
    """Return a scan's name without any folder before it or image file ending after it."""
    return "".join(_parts(path)[-1:])
