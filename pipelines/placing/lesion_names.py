"""Tell from its names whether something drawn is a lesion."""

from __future__ import annotations

import re

from dicom_tools.annotations import Drawing, MeasurementGroup, Region
from medvlm_num.text import NODE
from pipelines.results.sites import site_in

_LESION = re.compile(
    r"gtv|tum(?:ou?|eu)r|l[eä]sion|nodul|neoplas|metast|carcinom|sarcom|cancer|adenopath|opacit|[a-z]{3}omas?\b"
    r"|\b(?:mass(?:es)?|mets?|nodes?|lns?|cysts?|target|primary|hcc|n?sclc|gg[on])\b"
)
# Margins, dose levels and what is left of an organ are drawn round a lesion, and often named after it.
_ROUND_A_LESION = re.compile(
    r"[pci]tv|igtv|prv|dose|margin|peritum|(?:o?edema|\bring|\bshell|\bopt|\bexp[a-z]*|\bbed|\bcavity)\b|\+ ?\d"
    r"|\b(?:minus|sub|less|without|w/?o|ohne|excl[a-z]*|not?|normal|healthy)\b"
)
_LESS_THE_GTV = re.compile(r"([a-z]{4}[a-z _]*)[-–−][ _]*gtv")
_NODAL_LEVEL = re.compile(r"^lns? (?:neck|ax|imn|sclav|pelvics?)\b|sinoatrial|atrioventric")
_UNNAMED = re.compile(r"(?:segment|roi|label|region|contour)[ -]*\d*")
_PLANNING_TYPES = re.compile(
    r"[pc]tv|avoidance|external|support|bolus|cavity|control|isocenter|fixation|.* (?:volume|region)"
)
_NOT_A_LESION = re.compile(
    r"\b(?:aort(?:a|ic)|aaa|cord|canal|trachea|ventricle|atrium|heart|cardiothoracic|artery|vein|ivc|duct|cbd|appendix"
    r"|thickness|span|distance|depth|shift|calibration|background|noise)\b"
)
_NOT_A_SIZE = ("Angle", "CobbAngle", "CalibrationLine", "UltrasoundDirectionalTool")


def _words(text: str) -> str:
    """Return "LungMinusGTV_2" as "lung minus gtv 2"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])|_", " ", text)
    return " ".join(spaced.casefold().split())


def says_lesion(*names: str) -> bool:
    """Tell whether any of some names is that of a lesion or a lymph node."""
    return any(_LESION.search(_words(name)) or site_in(name) == NODE for name in names)


def names_a_lesion(region: Region | Drawing) -> bool:
    """Tell whether a segment or region is a lesion."""
    return not why_no_lesion(region)


def why_no_lesion(region: Region | Drawing) -> str:
    """Return why a segment or region is not taken for a lesion, or "".

    Its name counts for more than its type, since planning systems often give every region the type ORGAN.
    """
    label, kind = _words(region.label), _words(region.kind)
    rest = _LESS_THE_GTV.search(label)
    if _ROUND_A_LESION.search(label) or (rest and not (_LESION.search(rest[1]) or "nod" in rest[1])):
        return "named as a margin or as the rest of an organ"
    if _PLANNING_TYPES.fullmatch(kind) and not label.startswith("gtv"):
        return "typed as a planning volume"
    if _LESION.search(kind) or "morphologically" in region.category.casefold():
        return ""
    if (_LESION.search(label) and not _NODAL_LEVEL.search(label)) or (
        _UNNAMED.fullmatch(label) and kind in ("", "tissue")
    ):
        return ""
    return "neither named nor typed as a lesion"


def why_not_marked(group: MeasurementGroup) -> str:
    """Return why an SR's group marks no lesion, or "". Unnamed calipers and arrows are taken to mark one."""
    names = group.label, group.tracking_id, group.finding
    if group.tool in _NOT_A_SIZE or any(number.unit == "deg" for number in group.measurements):
        return "an angle or a calibration"
    if (not group.finding and group.tracking_id.endswith("?")) or "anatomical" in group.category.casefold():
        return "normal anatomy"
    if says_lesion(*names) or "morphologically" in group.category.casefold():
        return ""
    quantities = " ".join(number.name.casefold() for number in group.measurements if number.unit == "mm")
    if group.is_coded or _NOT_A_LESION.search(_words(" ".join([*names, group.site, quantities]))):
        return "named as something other than a lesion"
    return ""
