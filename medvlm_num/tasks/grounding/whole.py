"""How a question is put to a pretrained VLM: all the images and the words, with boxes in pixels."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.pictures import resized

WHOLE_PX = 392  # Larger images are shrunk to this, since the model's numbers end at 400.


def whole_prompt(pictures: Sequence[np.ndarray], text: str) -> tuple[Prompt, float]:
    """Return a prompt of all the images, padded right and below to one square, and the factor they were shrunk by."""
    longest = max(max(picture.shape[:2]) for picture in pictures)
    side = min(longest, WHOLE_PX)
    images, zoom = np.full((len(pictures), 4, side, side), -1, np.float32), side / longest
    for image, picture in zip(images, pictures, strict=True):
        small = np.atleast_3d(resized(picture, picture.shape[1] * zoom, len(picture) * zoom))
        image[:3, : len(small), : small.shape[1]] = small.transpose(2, 0, 1) / 127.5 - 1
    text, values = split_boxes(text)
    return Prompt(images, text, tuple(value * zoom for value in values)), zoom


def split_boxes(text: str) -> tuple[str, list[float]]:
    """Replace each tagged box by four `[NUM]`, and drop the tags. Other numbers, as in `T1ce`, stay text."""
    values = [float(value) for box in wording.TAGGED_BOX.findall(text) for value in box]
    text = wording.TAGGED_BOX.sub(f"({NUM},{NUM}),({NUM},{NUM})", text.replace(NUM, NUM.lower()))
    return re.sub(r"<\|\w+\|>", "", text), values
