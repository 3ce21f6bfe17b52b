"""The structures that the bundled encoder knows, and what can be measured of each."""

from __future__ import annotations

from collections.abc import Sequence

LIVER, SPLEEN, GALLBLADDER, STOMACH, PANCREAS = "liver", "spleen", "gallbladder", "stomach", "pancreas"
KIDNEYS = ("right kidney", "left kidney")
LUNGS = ("right lung", "left lung")
ASCENDING, ARCH, DESCENDING, ABDOMINAL = "ascending aorta", "aortic arch", "descending aorta", "abdominal aorta"
AORTA, AORTIC_PARTS, AORTIC_LEVELS = (
    "aorta",
    (ASCENDING, ARCH, DESCENDING, ABDOMINAL),
    (ASCENDING, DESCENDING, ABDOMINAL),
)
CAVA, PULMONARY, HEART, TRACHEA = "vena cava", "main pulmonary artery", "heart", "trachea"
BLADDER, BONE, BOWEL, MUSCLE, FAT, BODY = "urinary bladder", "bone", "bowel", "muscle", "fat", "body"

# The bundled encoder's rows. All lie within the body, and no other two overlap.
STRUCTURES = (
    *(LIVER, SPLEEN, *KIDNEYS, GALLBLADDER, STOMACH, *AORTIC_PARTS, CAVA, PULMONARY, HEART, PANCREAS, BLADDER),
    *(*LUNGS, TRACHEA, BONE, BOWEL, MUSCLE, FAT, BODY),
)
RECOGNISED_ONLY = (ARCH, PANCREAS, BLADDER, BONE, BOWEL, MUSCLE, FAT)  # They name a point, and are not measured.
TISSUES = (BONE, BOWEL, MUSCLE, FAT, BODY)  # They come in many pieces, and on most slices.
TUBES = (*AORTIC_LEVELS, CAVA, PULMONARY, TRACHEA)
GROUPS = {AORTA: AORTIC_LEVELS, "kidneys": KIDNEYS, "lungs": LUNGS}

VOLUME, LENGTH, SPAN, DENSITY, BOX = "volume", "length", "span", "mean density", "box"
WIDTH, DEPTH, AREA, LONG_AXIS, SHORT_AXIS = "width", "depth", "area", "long axis", "short axis"
DIAMETER, RATIO = "diameter", "cardiothoracic ratio"
OF_THE_WHOLE = (VOLUME, LENGTH, SPAN, BOX)  # These need all of the structure, and take no image.
ON_A_SLICE = (WIDTH, DEPTH, AREA, LONG_AXIS, SHORT_AXIS)
UNITS = {VOLUME: "mm3", DENSITY: "HU", AREA: "mm2", RATIO: "1"}  # All others are in mm.

_OF_AN_ORGAN = (*OF_THE_WHOLE, DENSITY, *ON_A_SLICE)
_QUANTITIES = {
    **dict.fromkeys(TUBES, (DIAMETER, DENSITY, *ON_A_SLICE)),
    **dict.fromkeys(RECOGNISED_ONLY, ()),
    PULMONARY: (DIAMETER, DENSITY),  # It runs along the slice, so its axial cut is no cross-section.
    TRACHEA: (DIAMETER, *ON_A_SLICE),
    HEART: (*_OF_AN_ORGAN, RATIO),
    BODY: ON_A_SLICE,
}
_SURVEY = {
    **dict.fromkeys(TUBES, (DIAMETER,)),
    **dict.fromkeys(RECOGNISED_ONLY, ()),
    **dict.fromkeys((LIVER, *LUNGS), (VOLUME, SPAN, DENSITY)),
    STOMACH: (VOLUME,),
    HEART: (VOLUME, WIDTH, RATIO),
    BODY: (WIDTH, DEPTH),
}


def quantities_of(structure: str) -> Sequence[str]:
    """Return what can be measured of a structure or group. One that a user has taught counts as an organ."""
    return _QUANTITIES.get(GROUPS.get(structure, (structure,))[0], _OF_AN_ORGAN)


def survey_of(structure: str) -> Sequence[str]:
    """Return what a survey measures of a structure."""
    return _SURVEY.get(structure, (VOLUME, LENGTH, DENSITY))
