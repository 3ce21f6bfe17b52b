"""An answer to a grounding question, and the notes that it may carry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medvlm_num.model.prompt import Reply

DOUBTFUL = "the model doubts its box"
UNTAUGHT = "the model was not trained on this label"
UNCLEAR = "the model is not sure what the question asks"
UNMARKED = "no box was found on the reference image or in the question"
NOTHING_TO_SEE = "the image is blank, or the two images do not differ"
UNCORRECTED = "the decoder gave no box, so this is the encoder's"
UNTRAINED = "the model was not trained to ground"
NOTHING_FOUND = "nothing was found"


@dataclass(frozen=True)
class Grounded:
    """An answer.

    Attributes:
        text: As the benchmark records it, with the box in the image's own pixels.
        notes: Why it should be doubted, if it should.
        attention: The mean of the model's outline, or attention map, inside the box that it gives.
        strides: The stride that MODIX gave each image, or look, in the last pass.
        confidence: A calibrated model's chance that the box is in the right image, with an IoU of 0.5 or more.
    """

    text: str
    notes: tuple[str, ...] = ()
    attention: float | None = None
    strides: Sequence[float] = ()
    confidence: float | None = None


def strides_of(reply: Reply) -> list[float]:
    """Return a reply's stride for each image."""
    return np.ravel(reply.strides["slices"]).tolist()
