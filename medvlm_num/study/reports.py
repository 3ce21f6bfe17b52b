"""A study's report, taken only if what it says of the patient agrees with the scan."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path

from dicom_tools import InputError, Series
from dicom_tools.files import as_file
from dicom_tools.header import read_header
from dicom_tools.study import Study, series_of
from medvlm_num.files import in_words
from medvlm_num.study.identity import difference
from medvlm_num.text import read_report
from medvlm_num.text.dates import date_readings

_NUMBER = r"(?:no\.?|nr\.?|number)"
# After a colon any word is taken for the code, and without one only a word with a digit.
_CODE = r"(?![a-z])[ \t*]*(?:[:#=][ \t*:#]*|(?=[^\s,;|]*\d))([^\W_][^\s,;|*)\]]*)"
_ID = re.compile(rf"\b(?:(?:patient|pat\.?|pt\.?)[ _-]?(?:id|{_NUMBER})|mrn|medical record {_NUMBER}){_CODE}", re.I)
# Within a sentence, an accession number is as a rule that of an earlier study.
_ACCESSION = re.compile(rf"(?:^[ \t*#>_-]{{0,8}}|  |[\t|] ?)accession(?:[ _-]?{_NUMBER})?+{_CODE}", re.I | re.M)
_BIRTH = re.compile(r"\b(?:d\.?o\.?b\.?|date of birth|birth ?date)[ \t*:]*(\d[\w./-]+)", re.I)
_NAME = re.compile(
    r"(?:\b(patient(?:'s)? name|name of patient)|^[ \t*#>_-]{0,8}(?:patient|name))"
    r"[ \t*]*:[ \t*]*([^\W\d](?:[\w^,.'-]| (?! ))*)",
    re.I | re.M,
)
_TITLES = frozenset({"mr", "mrs", "ms", "miss", "dr", "prof"})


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
        # An ID may hold spaces, so what follows the first word counts. Reports often pad a number with zeros.
        stated = [(m[1], text[m.start(1) : m.start(1) + len(own)]) for m in pattern.finditer(text)]
        agrees = [_code(word) == _code(own) or (" " in own and whole == own) for word, whole in stated]
        if own and agrees and not (all(agrees) if pattern is _ID else any(agrees)):
            return what
    for stated_date in _BIRTH.findall(text) if identity.patient_birth_date else ():
        days = {day.isoformat()[2:] for day in date_readings(stated_date.rstrip(".")).values()}
        if days and identity.patient_birth_date[2:] not in days:
            return "birth date"
    for labelled, name in _NAME.findall(text):
        # After a bare "Patient:" may come a history, so there only what looks like a whole name counts.
        is_name = labelled or (
            len(words := re.findall(r"[^\W\d]+", name)[:2]) == 2 and all(w[0].isupper() for w in words)
        )
        if is_name and not _is_named(name, identity.patient_name):
            return "name"
    return ""


def _is_named(stated: str, own: str) -> bool:
    """The family name must be there, and the given name or its initial too if anything else is."""
    family, given, *_ = map(_words, [*(own.split("^") if "^" in own else own.split()), "", ""])
    words = [word for word in _words(stated) if word not in _TITLES]
    rest = [word for word in words if word not in family]
    has_given = not (given and rest) or given[0] in rest or any(w in given[0][0] or given[0] == w[0] for w in rest)
    return "".join(family) in "".join(words) and has_given


def _words(text: str) -> list[str]:
    plain = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+", plain.replace("'", ""))


def _code(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold().lstrip("0")
