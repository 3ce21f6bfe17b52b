"""Split by patient. Whether a patient is held out for evaluation depends on the patient alone, not on other data."""

from __future__ import annotations

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dicom_tools import InputError
from medvlm_num.records import SPLITS, Record
from medvlm_num.text import Row

CALIBRATION_BELOW, VAL_FROM = 16, 80  # Of a patient's place from 0 to 99.
# Each name with so many train lesions gives at least this share of them to calibration.
MIN_LESIONS_TO_CALIBRATE, MIN_CALIBRATION_SHARE = 20, 1 / 8
_SPELLINGS = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def pseudonym(identifier: str) -> str:
    """Return a stable stand-in for a patient's ID or a UID."""
    plain = " ".join(unicodedata.normalize("NFKC", identifier).casefold().split())
    return hashlib.sha256(plain.encode()).hexdigest()[:16]


def _place(patient: str) -> int:
    return int(hashlib.sha256(patient.encode()).hexdigest(), 16) % 100


def drawn_split(patient: str) -> str:
    """Return "train" or "val" for a patient whose source names no split."""
    return "val" if _place(patient) >= VAL_FROM else "train"


def stated_split(row: Row) -> str:
    """Return the split in a table's row, or "" if it names none."""
    if row["split"] and row["split"].casefold() not in _SPELLINGS:
        raise row.error("split", f"it is not one of {', '.join(SPLITS)}")
    return _SPELLINGS.get(row["split"].casefold(), "")


def with_calibration(records: Sequence[Record]) -> list[Record]:
    """Hold some train patients out for calibration. Those with more than lesions, and their cases' structures, stay.

    Raises:
        InputError: If a patient is in two splits.
    """
    firsts: dict[str, Record] = {}
    for record in records:
        if (first := firsts.setdefault(record.patient, record)).split != record.split:
            raise InputError(
                f"one patient is in {first.split} and in {record.split}: cases {first.case}, {record.case}"
            )
    beside_lesions = {(kind, r.case) for r in records if r.kind == "lesion" for kind in ("lesion", "structure")}
    stay = {r.patient for r in records if (r.kind, r.case) not in beside_lesions or r.split != "train"}
    held = {patient for patient in firsts.keys() - stay if _place(patient) < CALIBRATION_BELOW}
    lesions: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        if (record.kind, record.split) == ("lesion", "train"):
            lesions[record.name][record.patient] += 1
    for _, counts in sorted(lesions.items()):
        if counts.total() >= MIN_LESIONS_TO_CALIBRATE:
            for patient in sorted(counts.keys() - stay, key=lambda patient: (_place(patient), patient)):
                enough = sum(counts[other] for other in held) >= MIN_CALIBRATION_SHARE * counts.total()
                if enough or counts.keys() - held == {patient}:
                    break
                held.add(patient)
    if held == {patient for patient, first in firsts.items() if first.split == "train"}:
        return list(records)  # Nobody would be left to train on.
    return [replace(record, split="calibration") if record.patient in held else record for record in records]
