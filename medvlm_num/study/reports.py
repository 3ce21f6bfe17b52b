"""A study's report, taken only if what it says of the patient agrees with the scan."""

from __future__ import annotations

import re
from pathlib import Path

from dicom_tools import InputError, Series
from dicom_tools.files import as_file
from dicom_tools.header import read_header
from dicom_tools.study import Study, series_of
from medvlm_num.files import in_words
from medvlm_num.study.identity import difference
from medvlm_num.text import name_key, read_report
from medvlm_num.text.dates import date_readings

_HEADING = r"(?im)(?:^[\W_]*|[ \t]{{2}}|[\t|,;][ \t]*)(?:{})[ \t*]*[:#=][ \t*:#]*({})"
_ID = re.compile(
    _HEADING.format(
        r"(?:patient|pat\.?|pt\.?)[ _-]?(?:id|no\.?|number)|mrn|medical record (?:no\.?|number)", r"[^\s,;|*]+"
    )
)
_ACCESSION = re.compile(_HEADING.format(r"acc(?:ession|\.)?(?:[ _-]?(?:no\.?|number))?", r"[^\s,;|*]+"))
_BIRTH = re.compile(_HEADING.format(r"d\.?o\.?b\.?|date of birth|birth ?date", r"\d[\w./-]+"))
_NAME = re.compile(_HEADING.format(r"patient(?:'s)? name|name of patient", r"[^\W\d](?:[\w^,.'-]| (?! ))*"))


def report_text(report: str | Path, study: Study) -> str:
    """Return a report that was given as text, or as a file, a table of many or a DICOM SR.

    Raises:
        InputError: It cannot be read, or it names another patient or accession number.
    """
    identity = study.identity
    if isinstance(report, Path):
        try:
            header = read_header(as_file(report), identity_only=True)
            names = identity.study_uid, identity.accession_number
            report = read_report(report, names=names, scan=study.path, patient_id=identity.patient_id)
        except OSError as error:
            raise InputError(in_words(error)) from None
        if header.kind == "SR" and (what := difference(series_of(header), identity)):
            raise InputError(f"the report is of another patient: the {what} differ")
    if what := _differs(report, identity):
        raise InputError(f"the report is headed with another {what} than the scan has, so it was not used")
    return report


def _differs(text: str, identity: Series) -> str:
    for what, pattern, own in (
        ("patient ID", _ID, identity.patient_id),
        ("accession number", _ACCESSION, identity.accession_number),
    ):
        # An ID may hold spaces, so the rest of the line counts. Reports often pad a number with zeros.
        stated = [(match[1], text[match.start(1) :].partition("\n")[0]) for match in pattern.finditer(text)]
        agrees = [_code(word) == _code(own) or (" " in own and line.startswith(own)) for word, line in stated]
        if own and agrees and not (all(agrees) if pattern is _ID else any(agrees)):
            return what
    for stated_date in _BIRTH.findall(text) if identity.patient_birth_date else ():
        days = {day.isoformat()[2:] for day in date_readings(stated_date.rstrip(".")).values()}
        if days and identity.patient_birth_date[2:] not in days:
            return "birth date"
    family = name_key(identity.patient_name.partition("^")[0].partition(" ")[0])
    if any(family not in name_key(name) for name in _NAME.findall(text)):
        return "name"
    return ""


def _code(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold().lstrip("0")
