"""The organ and the side that a phrase names."""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

from collections.abc import Sequence

NODE = "lymph node"

_SITE_WORDS = {
    NODE: "node nodes nodal lymphadenopathy adenopathy lymphadenopathies ln",
    "lung": "lung lungs pulmonary lingula lingular subpleural perifissural juxtapleural rul rml rll lul lll ggo ggn",
    "pleura": "pleura pleural",
    "mediastinum": "mediastinum mediastinal",
    "hilum": "hilum hilar hilus",
    "trachea": "trachea tracheal",
    "heart": "heart cardiac atrium atrial pericardial pericardium",
    "aorta": "aorta aortic aaa",
    "esophagus": "esophagus oesophagus esophageal oesophageal",
    "thyroid": "thyroid",
    "breast": "breast",
    "axilla": "axilla axillary",
    "liver": "liver hepatic intrahepatic",
    "gallbladder": "gallbladder",
    "bile duct": "bile biliary cbd",
    "spleen": "spleen splenic",
    "pancreas": "pancreas pancreatic",
    "adrenal": "adrenal adrenals suprarenal",
    "kidney": "kidney kidneys renal",
    "ureter": "ureter ureteral ureteric",
    "bladder": "bladder",
    "stomach": "stomach gastric",
    "bowel": "bowel colon colonic sigmoid rectum rectal cecum caecum ileum ileal jejunum duodenum duodenal appendix",
    "peritoneum": "peritoneum peritoneal omental omentum mesentery mesenteric",
    "retroperitoneum": "retroperitoneum retroperitoneal",
    "prostate": "prostate",
    "uterus": "uterus uterine",
    "ovary": "ovary ovarian adnexa adnexal",
    "brain": "brain cerebral cerebellar cerebellum frontal parietal temporal occipital",
    "bone": "bone osseous rib vertebra vertebral femur sacrum sternum",
    "soft tissue": "muscle intramuscular subcutaneous thigh",
    "vessel": "artery vein arteries veins",
}
_SITES = {word: site for site, words in _SITE_WORDS.items() for word in words.split()}
_SIDES = {
    **dict.fromkeys("right rt rul rml rll".split(), "right"),
    **dict.fromkeys("left lt lul lll lingula lingular".split(), "left"),
    **dict.fromkeys("bilateral bilaterally both".split(), "both"),
}
_NAMING = frozenset({*_SITES, *_SIDES, "lobe", "lobes"})


def site_and_side(words: Sequence[str]) -> tuple[str, str]:
    """Return the first site and the first side among lower-case words, or "" for each.

    A node or a vessel outranks the organ beside which it lies, as in "hilar node" and "pulmonary artery".
    """
    if _NAMING.isdisjoint(words):
        return "", ""
    sites = [_SITES[word] for word in words if word in _SITES]
    if not {"lobe", "lobes"}.isdisjoint(words) and not {"upper", "middle", "lower"}.isdisjoint(words):
        sites.append("lung")
    site = next((site for site in (NODE, "aorta", "vessel", *sites) if site in sites), "")
    return site, next((_SIDES[word] for word in words if word in _SIDES), "")
