"""What all our DICOM objects share: their UIDs, their maker, and the patient and study that they join."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, dcmwrite
from pydicom.valuerep import DA, TM

from dicom_tools.uids import stable_uid

MANUFACTURER = "medvlm-num"
UTF_8 = "ISO_IR 192"

_REQUIRED = "PatientName PatientID PatientBirthDate PatientSex StudyID StudyDate StudyTime AccessionNumber"
_OPTIONAL = "IssuerOfPatientID PatientIdentityRemoved DeidentificationMethod StudyDescription"


@dataclass(frozen=True)
class Algorithm:
    """The software and the weights that made a result."""

    version: str
    model_hash: str

    @property
    def device_uid(self) -> str:
        """Changes with the software and with each retraining."""
        return stable_uid("device", self.version, self.model_hash)

    @property
    def equipment(self) -> dict[str, Any]:
        """The General Equipment attributes, as highdicom's arguments."""
        versions = [self.version, self.model_hash[:64] or "no model"]
        return {"manufacturer": MANUFACTURER, "manufacturer_model_name": MANUFACTURER, "software_versions": versions}


def study_identity(header: Dataset) -> Dataset:
    """Return a source image's patient, study and UIDs, with what anonymisers drop or spoil left empty."""
    identity = Dataset()
    identity.SpecificCharacterSet = UTF_8
    for keyword in (*_REQUIRED.split(), "ReferringPhysicianName", "StudyInstanceUID"):
        setattr(identity, keyword, str(header.get(keyword) or ""))
    for keyword in _OPTIONAL.split():
        if header.get(keyword):
            setattr(identity, keyword, header.get(keyword))
    if "DeidentificationMethod" not in identity:  # One may not stand without the other.
        identity.pop("PatientIdentityRemoved", None)
    if identity.PatientSex not in ("M", "F", "O"):
        identity.PatientSex = ""
    for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        value = re.sub("[-:]" if parse is TM else r"\D", "", identity.get(keyword))
        try:
            parse(value)
        except ValueError:
            value = ""
        setattr(identity, keyword, value)
    return identity


def one_value(text: str, limit: int = 64) -> str:
    """Return a user's text as one short string value: without backslashes or control codes, in `limit` bytes."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text.replace("\\", "/"))
    return plain.encode()[:limit].decode(errors="ignore").strip()


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence pydicom and highdicom, whose warnings about odd values quote the patient's name or ID."""
    with warnings.catch_warnings(action="ignore"):
        yield


def encode(dataset: Dataset) -> bytes:
    """Return a dataset as the bytes of a DICOM file."""
    buffer = io.BytesIO()
    dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()
