"""The organ, the side and the kind of thing that a phrase names."""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import re
from collections.abc import Sequence

NODE = "lymph node"

_SITE_WORDS = {
    NODE: "node nodes nodal lymphadenopathy adenopathy lymphadenopathies ln lns lymphnode lymphnodes",
    "lung": "lung lungs pulmonary lingula lingular subpleural perifissural juxtapleural fissural intrapulmonary "
    "rul rml rll lul lll ggo ggn",
    "pleura": "pleura pleurae pleural",
    "mediastinum": "mediastinum mediastinal",
    "hilum": "hilum hila hilar hilus",
    "trachea": "trachea tracheal",
    "heart": "heart cardiac atrium atrial pericardial pericardium",
    "aorta": "aorta aortic aaa",
    "esophagus": "esophagus oesophagus esophageal oesophageal",
    "thyroid": "thyroid",
    "breast": "breast breasts",
    "axilla": "axilla axillae axillary",
    "liver": "liver hepatic intrahepatic hepatobiliary hepatomegaly caudate",
    "gallbladder": "gallbladder gb gallstone gallstones",
    "bile duct": "bile biliary cbd",
    "spleen": "spleen splenic splenomegaly",
    "pancreas": "pancreas pancreatic",
    "adrenal": "adrenal adrenals suprarenal",
    "kidney": "kidney kidneys renal",
    "ureter": "ureter ureters ureteral ureteric",
    "bladder": "bladder",
    "stomach": "stomach gastric",
    "bowel": "bowel colon colonic sigmoid rectum rectal cecum caecum ileum ileal jejunum duodenum duodenal appendix",
    "peritoneum": "peritoneum peritoneal omental omentum mesentery mesenteric",
    "retroperitoneum": "retroperitoneum retroperitoneal",
    "prostate": "prostate",
    "uterus": "uterus uterine",
    "ovary": "ovary ovaries ovarian adnexa adnexal",
    "brain": "brain cerebral cerebellar cerebellum frontal parietal temporal occipital",
    "bone": "bone bones osseous skeleton rib ribs vertebra vertebral femur sacrum sternum",
    "soft tissue": "muscle intramuscular subcutaneous thigh",
    "vessel": "artery vein arteries veins vessels ivc svc cava mpa",
}
_SITES = {word: site for site, words in _SITE_WORDS.items() for word in words.split()}
_SIDES = {
    **dict.fromkeys("right rt rul rml rll".split(), "right"),
    **dict.fromkeys("left lt lul lll lingula lingular".split(), "left"),
    **dict.fromkeys("bilateral bilaterally both".split(), "both"),
}
# Pairs of words that name something other than either does alone.
_PAIRS = {
    ("gall", "bladder"): "gallbladder",
    ("hepatic", "flexure"): "bowel",
    ("splenic", "flexure"): "bowel",
    ("para", "aortic"): "retroperitoneum",
    ("pulmonary", "trunk"): "vessel",
    ("renal", "hilum"): "kidney",
    ("splenic", "hilum"): "spleen",
    ("suprarenal", "aorta"): "aorta",
    **{(level, lobe): "lung" for level in ("upper", "middle", "lower") for lobe in ("lobe", "lobes")},
}
_LETTER_SIDES = {"r": "right", "l": "left"}
_NAMING = frozenset({*_SITES, *_SIDES, "lobe", "lobes"})

LESION = (
    r"(?:(?:micro)?nodules?|lesions?|mass(?:es)?|cysts?|nodes?|tumou?rs?|foc(?:us|i)|opacit(?:y|ies)|metastas[ie]s|mets?"
    r"|(?:hypo|hyper)densit(?:y|ies)|stones?|calcul(?:us|i)|calcifications?|collections?|abscess(?:es)?|polyps?"
    r"|implants?|deposits?|targets?|infarcts?|effusions?|consolidations?|thickening|thrombus|cancer|neoplasm|gg[no]s?"
    r"|(?!stoma)[a-z]{2,20}omas?)"
)
NAMES_LESION = re.compile(rf"\b{LESION}\b")
WORD = re.compile(r"[a-z]+")


def sites_and_sides(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the sites and the sides among lower-case words, in order."""
    sites: list[str] = []
    sides: list[str] = []
    if _NAMING.isdisjoint(words):
        return sites, sides
    paired = False
    for word, following in zip(words, [*words[1:], ""], strict=True):
        pair = _PAIRS.get((word, following))
        if site := pair or (not paired and _SITES.get(word)):
            sites.append(site)
        if side := _SIDES.get(word) or (following in _SITES and _LETTER_SIDES.get(word)):
            sides.append(side)
        paired = bool(pair)
    if not sites and not {"lobe", "lobes"}.isdisjoint(words) and not {"upper", "middle", "lower"}.isdisjoint(words):
        sites.append("lung")
    return sites, sides


def site_and_side(words: Sequence[str], *, last: bool = False) -> tuple[str, str]:
    """Return the first (or last) site and side among lower-case words, or "" for each.

    A node or a vessel outranks the organ beside which it lies, as in "hilar node" and "pulmonary artery".
    """
    sites, sides = sites_and_sides(words)
    nearest = -1 if last else 0
    site = next((site for site in (NODE, "aorta", "vessel") if site in sites), sites[nearest]) if sites else ""
    return site, sides[nearest] if sides else ""
