"""What a question can ask for."""

from __future__ import annotations

from dataclasses import dataclass

STRUCTURES = (
    *("liver", "spleen", "left kidney", "right kidney", "gallbladder", "stomach"),
    *("ascending aorta", "descending aorta", "abdominal aorta", "vena cava", "main pulmonary artery"),
    *("heart", "left lung", "right lung", "trachea", "body"),
)
QUANTITIES = (
    *("volume", "length", "span", "mean density", "box", "width", "depth", "area"),
    *("long axis", "short axis", "diameter", "cardiothoracic ratio", "size"),
)
# Any other structure is found by its name, which the reader then sees as PLACEHOLDER and labels NAMED.
NAMED, PLACEHOLDER = "named", "$"
LABELS = (*STRUCTURES, NAMED, *QUANTITIES)


@dataclass(frozen=True)
class Intent:
    """Each of `quantities`, which are some of `QUANTITIES`, for each of `structures`."""

    structures: tuple[str, ...]
    quantities: tuple[str, ...]
