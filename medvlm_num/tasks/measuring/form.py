"""The wording of measuring questions and answers, which training and measuring share."""

from __future__ import annotations

import numpy as np

from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.views import to_channels

LESION, VESSEL, NOTHING = "lesion", "vessel", "nothing"
POINT_QUESTION = f"measure the lesion at {NUM} {NUM} {NUM} in field {NUM}"

# The answer's numbers, in view units. The long axis comes first, so that its interval is conditional on no other.
# The area is coded as its square root, which keeps it in the lengths' range.
FIELDS = ("long", "short", "root_area", "x0", "y0", "x1", "y1", "z0", "z1", "key", "angle")
# The bundled model answers in hundredths of its outline's own size instead: this agrees with it, and this is the most.
AGREES, MOST = 100.0, 290.0


def structure_question(name: str) -> str:
    """Word the question that measures a named structure."""
    return f"measure the {name} in field {NUM}"


def answer_for(kind: str) -> str:
    """Word an answer about a `kind` of thing, with `[NUM]` for each of `FIELDS`."""
    return f"{kind} size {NUM} {NUM} {NUM} box {NUM} {NUM} {NUM} {NUM} {NUM} {NUM} key {NUM} angle {NUM}"


def question_about(
    hu: np.ndarray, subject: str | tuple[float, float, float], *, field_mm: float, step_mm: float
) -> Prompt:
    """Ask about a view's HU [slices, y, x]. `subject` is a structure's name, or a point (x, y, z) in view units."""
    pixel_mm = field_mm / hu.shape[-1]
    if isinstance(subject, str):
        return Prompt(to_channels(hu), structure_question(subject), (field_mm,), pixel_mm, step_mm)
    return Prompt(to_channels(hu, subject), POINT_QUESTION, (*subject, field_mm), pixel_mm, step_mm)
