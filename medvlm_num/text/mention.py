"""One measurement, as a text states it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(slots=True)
class Mention:
    """One measurement in a text.

    Attributes:
        values: In `unit`, in the order written: two for "1.2 x 0.8 cm", and both ends for a range.
        unit: "mm", "mm2", "mm3" or "HU".
        span: The start and end of the numbers and their unit in the text.
        kind: "size", "range", "distance" (to a landmark), "difference" (grew by), "sum" (of diameters), "area",
            "volume" or "attenuation".
        qualifier: "~", "<", ">", "up to" or "". "Subcentimeter" is "<" 10 mm.
        prior: It was measured on an earlier study.
        negated: It belongs to something said to be absent, as in "no nodule over 4 mm".
        site: An organ such as "lung", "liver" or "lymph node", or "".
        side: "left", "right", "both" or "".
        sentence: Its sentence without markup, after the heading over it. In a template or a table, its whole entry.
        structure: The organ or vessel, such as "left kidney", if it is measured itself, or "" for a lesion in it.
            It is "aorta", "thoracic aorta", "kidney" or "lung" where the text leaves the level or the side open.
        quantity: What is measured of `structure`: "volume", "length", "span", "width", "depth", "area", "long axis",
            "short axis", "diameter", "mean density", or "size" where no one axis is named.
    """

    values: tuple[float, ...]
    unit: str
    span: tuple[int, int]
    kind: str = "size"
    qualifier: str = ""
    prior: bool = False
    negated: bool = False
    site: str = ""
    side: str = ""
    series: int | None = None
    image: int | None = None
    sentence: str = ""
    structure: str = ""
    quantity: str = ""
