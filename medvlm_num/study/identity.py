"""Whether two headers can be of one patient."""

from __future__ import annotations

from dicom_tools import Series
from medvlm_num.text import name_key

_EXACT = {
    "patient_id": "patient IDs",
    "patient_issuer": "IDs' issuers",
    "patient_birth_date": "birth dates",
    "patient_sex": "sexes",
}


def of_patient(identity: Series) -> dict[str, str]:
    """Return all that a header states of its patient, by the names that `Series` gives it."""
    return {name: value for name, value in vars(identity).items() if name.startswith("patient_") and value}


def difference(first: Series, second: Series) -> str:
    """Return what two headers disagree on, or "". What only one of them states is no disagreement."""
    one, other = of_patient(first), of_patient(second)
    for name, what in _EXACT.items():
        if name in one and name in other and one[name] != other[name]:
            return what
    return "" if _names_agree(first.patient_name, second.patient_name) else "names"


def _names_agree(first: str, second: str) -> bool:
    """Compare family, given and middle names, whatever their case. A title, or a part on one side only, may differ."""
    names = [name.partition("=")[0] or name for name in (first, second)]
    parts = [map(name_key, name.split("^")[:3]) for name in names]
    return name_key(names[0]) == name_key(names[1]) or all(
        a == b or not (a and b) for a, b in zip(*parts, strict=False)
    )
