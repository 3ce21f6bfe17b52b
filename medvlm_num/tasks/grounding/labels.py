"""The names of structures: the wider names that each falls under, and the other ways to say them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from unicodedata import normalize

from numpy.random import Generator

LESION, NODE = "lesion", "lymph node"
PAIRS = {"lung": "lungs", "kidney": "kidneys"}  # A plural's answer is the box round both.
_LESION_WORDS = r"lesion|tumou?r|mass\b|nodule|sarcoma|cancer|carcinoma|metasta|\bcyst\b|\bnode\b|\bgtv"
_WIDER = (
    (r"^(left|right) lung .*lobe$", r"\1 lung"),
    (r"^(left|right) ", ""),
    (r"^\w\d+ vertebra$", "vertebra"),
    (r"\brib \d+$", "rib"),
    (r"^(ascending|descending|abdominal|thoracic) aorta$|^aortic arch$", "aorta"),
    (r"^(inferior|superior) vena cava$", "vena cava"),
    (r"^main pulmonary artery$", "pulmonary artery"),
    (r"^(small bowel|colon|duodenum)$", "bowel"),
    (r"^.+ lymph node$", NODE),
)
# Each pattern may be said in any of the ways beside it.
_SYNONYMS = {
    "lesion": "tumor|tumour|mass|tumor|tumour|mass|nodule|cancer|neoplasm|metastasis|abnormality|carcinoma|growth",
    "soft tissue sarcoma": "sarcoma|soft tissue tumor|soft tissue tumour|soft tissue mass|tumor|tumour",
    "lymph node": "node|lymphnode|enlarged lymph node|lymphadenopathy|nodal mass|lymph nodes",
    "liver(?= )": "hepatic",
    "kidney(?= )": "renal",
    "lung(?= [^ulm])|lung(?= les)": "pulmonary",
    "pancreas(?= )": "pancreatic",
    "spleen(?= )": "splenic",
    "pelvis(?= )": "pelvic",
    "abdomen(?= )": "abdominal",
    "mediastinum(?= )": "mediastinal",
    "retroperitoneum(?= )": "retroperitoneal",
    "axilla(?= )": "axillary",
    "hilum(?= )": "hilar",
    "hypoattenuation": "hypodense|hypoattenuating|low density",
    "gallbladder": "gall bladder",
    "urinary bladder": "bladder",
    "^vena cava|inferior vena cava": "inferior vena cava|ivc|vena cava|postcava",
    "trachea": "windpipe|airway",
    "bowel": "intestine",
    "colon": "large bowel|large intestine",
    "vertebra": "vertebral body|spine|vertebrae",
    "adrenal gland": "adrenal",
    "deep back muscles": "autochthon|paraspinal muscles|erector spinae|back muscle",
    "iliopsoas": "psoas|psoas muscle",
    "descending aorta": "descending thoracic aorta|thoracic aorta",
}
_SYNONYM_SHARE, _SIDE_LAST_SHARE = 0.5, 0.1
_FILLERS = {"the", "a", "an", "of", "in"}


def label_words(label: str) -> str:
    """Spell `LeftKidney`, `left_kidney` and `<Left-Kidney>` as `left kidney`."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", normalize("NFKC", label)).lower().split())


def is_lesion(name: str) -> bool:
    """Tell whether a mask's name is that of a lesion, rather than of anatomy."""
    return bool(re.search(_LESION_WORDS, name))


def with_wider(*names: str) -> tuple[str, ...]:
    """Return the names, and then those that they fall under.

    >>> with_wider("left lung upper lobe")
    ('left lung upper lobe', 'left lung', 'lung upper lobe', 'lung', 'lungs')
    """
    found = [name for name in names if name]
    for name in found:  # It grows as it is read.
        wider = [re.sub(pattern, to, name) for pattern, to in _WIDER] + [PAIRS.get(name, name)]
        if is_lesion(name):
            wider += [re.sub(r"\b(tumou?r|mass|nodule)$", LESION, name), LESION]
        found += [each for each in dict.fromkeys(wider) if each not in found]
    return tuple(found)


def said(name: str, rng: Generator) -> str:
    """Return one of the ways to say a name."""
    for pattern in _SYNONYMS:
        if (ways := _reworded(name, pattern)) and rng.random() < _SYNONYM_SHARE + 0.3 * (pattern == LESION):
            name = ways[rng.integers(len(ways))]
    return re.sub(r"^(left|right) (.+)", r"\2 \1", name) if rng.random() < _SIDE_LAST_SHARE else name


@cache
def _reworded(name: str, pattern: str) -> list[str]:
    found = re.search(rf"\b(?:{pattern})\b", name)
    return [name[: found.start()] + way + name[found.end() :] for way in _SYNONYMS[pattern].split("|")] if found else []


class TaughtLabels:
    """The labels that a model was trained on, in every way that `said` may say them.

    Whole labels count, and not their words: `T1 vertebra` does not teach `T1`, nor `skin lesion` `skin`.
    """

    def __init__(self, names: Iterable[str]) -> None:
        ways = set(names)
        for pattern in _SYNONYMS:
            ways |= {way for name in ways for way in _reworded(name, pattern)}
        self._spellings = {key: way for way in sorted(ways) for key in _keys(way)}

    def __contains__(self, label: str) -> bool:
        return any(key in self._spellings for key in _keys(label))

    def spelt(self, label: str) -> str:
        """Return a label as training spelt it, whatever its case, spacing and word order. Others stay as they are.

        >>> TaughtLabels(["left kidney"]).spelt("LEFTKIDNEY")
        'left kidney'
        """
        return next((self._spellings[key] for key in _keys(label) if key in self._spellings), label)


def _keys(label: str) -> tuple[str, ...]:
    words = [word for word in label_words(label).split() if word not in _FILLERS]
    return label_words(label).replace(" ", ""), "".join(words), " ".join(sorted(words))
