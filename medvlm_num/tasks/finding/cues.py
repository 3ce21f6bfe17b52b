"""The words of a sentence that tell where a lesion lies and how it looks. What each implies, the finder learns."""

from __future__ import annotations

import re

import numpy as np

from medvlm_num.model.backbones.finder import CUES

# Each matches at the start of a word. The finder's rows follow this order.
_PATTERNS = (
    r"lungs?\b|pulmonary|lingul|subpleural|\w*fissur|ground.glass",
    r"liver|\w*hepatic|caudate",
    r"kidney|renal|\w*nephric",
    r"spleen|splenic",
    r"\w*pancrea|uncinate",
    r"adrenal|suprarenal",
    r"gall ?bladder|bil(?:e|iary)",
    r"porta|periportal|c(?:o)?eliac|gastrohepatic|lesser sac",
    r"node|nodal|lymph|adenopath",
    r"mediastin|prevascular|thym",
    r"\w*trache|\w*carina|aort\w*.?pulmonary|ap window|\w*esophag",
    r"hil(?:a|um|us)",
    r"axill|subpectoral",
    r"breast|mammary",
    r"chest wall|ribs?\b|stern|intercostal",
    r"\w*pleura",
    r"\w*phrenic|diaphragm|\w*cardi",
    r"chest|thora",
    r"neck|cervical|\w*clavic|jugul|\w*mandib|parotid",
    r"thyroid",
    r"retroperiton",
    r"(?:par|peri?|inter|pre|retro)a?.?(?:aort|cava)|aortocaval",
    r"retrocrur|paraspin|paravertebr",
    r"mesenter",
    r"oment|periton",
    r"bowel|intestin|colon|stomach|gastric|duoden|ile(?:um|al)|jejun",
    r"abdom",
    r"pelvi",
    r"iliac|obturator|pelvic (?:side ?)?wall",
    r"groin|inguinal",
    r"\w*rect(?:um|al)|presacr|bladder|prostat|uter|ovar|adnex|vagin|perine",
    r"bon[ey]|osseous|spine|vertebra|sacr|femur|ribs?\b|lytic|sclerotic",
    r"muscle|\w*muscular|psoas|glute|thigh|extremity",
    r"subcutaneous|skin|(?:body|abdominal) wall",
    r"hypo(?:atten|dens|enh)|low.(?:atten|dens)|non.?enhanc",
    r"cyst|fluid|collection|abscess",
    r"enhanc|hyper(?:atten|dens|enh|vasc)",
    r"calci|stone|calcul",
    r"necro|heterogen",
    r"indistinct|ill.defined|infiltrat|subtle",
    r"soft.tissue|solid",
    r"mass|tumou?r|cancer|\w*carcinoma",
    r"nodul",
    r"enlarge|prominent|\w*adenopath",
    r"conglomerat|confluen|lobula",
    r"thickening",
    r"metasta|implant|deposit",
    r"vessel|vein|arter|thromb",
)
_COMPILED = [re.compile(rf"\b(?:{pattern})") for pattern in _PATTERNS]
_LUNG = 0
_MOST_LETTERS = 2000


def cues_in(words: str) -> np.ndarray:
    """Return 1 for each of the `CUES` that the words give, and 0 for the others."""
    plain = words[:_MOST_LETTERS].lower()
    return np.fromiter((bool(pattern.search(plain)) for pattern in _COMPILED), np.float32, CUES)


def names_lung(cues: np.ndarray) -> bool:
    """Tell whether cues speak of the lung."""
    return bool(cues[_LUNG])
