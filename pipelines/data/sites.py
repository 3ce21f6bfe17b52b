"""A lesion's site, from its label or its tags."""

from __future__ import annotations

import re

from pipelines.data.collection import plain_name

# The first match wins, so organs come before the regions that hold them. "Soft tissue" alone is what a mass looks like.
_WORDS = {
    "lymph node": r"nodes?|lymphadenopathy",
    "lung": r"lungs?|pulmonary",
    "adrenal": r"adrenal",
    "kidney": r"kidneys?|renal",
    "pancreas": r"pancreas|pancreatic",
    "spleen": r"spleen|splenic",
    "liver": r"liver|hepatic",
    "bone": r"bone",
    "soft tissue": r"soft tissue (?:sarcoma|lesion)|muscle|subcutaneous|skin|breast|extremity|(?:body|abdominal) wall",
    "neck": r"neck|thyroid",
    "pelvis": r"pelvis|pelvic",
    "abdomen": r"abdomen|abdominal|retroperitoneum",
    "chest": r"chest|mediastinum|mediastinal",
}


def site_of(words: str) -> str:
    """Return the one of `SITES` that the words name, or "" if they name none."""
    plain = plain_name(words)
    return next((site for site, pattern in _WORDS.items() if re.search(rf"\b(?:{pattern})\b", plain)), "")
