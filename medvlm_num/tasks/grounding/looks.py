"""How a question is put to a model: as looks at part of one image, or whole.

The compact model takes looks. In one, x and y run from 0 to 100 across the field, whatever its size and shape.
A pretrained model reads all the images and the question itself, with boxes in pixels.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from medvlm_num.prompt import NUM, Prompt
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.evidence import Evidence
from medvlm_num.tasks.grounding.matching import resized
from medvlm_num.views import UNITS

FOUND, NOTHING = "box", "nothing"
BOX = f"{FOUND} {NUM} {NUM} {NUM} {NUM}"
WHOLE_PX = 392  # Larger images are shrunk to this for a pretrained model, whose numbers end at 400.
_MIN_FIELD_PX, _MAX_ASPECT = 28, 2.5


@dataclass(frozen=True)
class Look:
    """A field of view on a candidate image.

    Attributes:
        field: x1, y1, x2, y2 in whole working pixels. It may reach beyond the image.
        overview: Whether it shows the whole body, to find a label in.
    """

    evidence: Evidence
    field: np.ndarray
    overview: bool = False

    @classmethod
    def first(cls, evidence: Evidence) -> Look:
        """Look widely round what the comparison suggests."""
        kind = evidence.request.kind
        if kind == wording.LABEL:
            return cls(evidence, cls.at(evidence, evidence.guess, 1.06).field, overview=True)
        return cls.at(evidence, evidence.guess, (2.6, 3.5) if kind == wording.VIEW else 1.8)

    @classmethod
    def at(cls, evidence: Evidence, box: np.ndarray, margin: float | Sequence[float] = 1.6) -> Look:
        """Look at a box in working pixels, with a field `margin` times as wide and high."""
        size = np.array(evidence.layers.shape[1::-1])
        least = _MIN_FIELD_PX * (2 if evidence.request.kind == wording.LABEL else 1)
        sides = np.maximum(np.abs(box[2:] - box[:2]) * margin, least)
        sides = np.maximum(sides, sides.max() / _MAX_ASPECT)
        centre, beyond = ((box[:2] + box[2:]) / 2).clip(0, size), 0.12 * np.minimum(sides, size) + 1
        low, high = np.maximum(centre - sides / 2, -beyond), np.minimum(centre + sides / 2, size + beyond)
        return cls(evidence, np.concatenate([np.floor(low), np.ceil(high)]).astype(int))

    def to_units(self, box: np.ndarray) -> np.ndarray:
        """Map a box from working pixels into the look."""
        return ((np.reshape(box, (2, 2)) - self.field[:2]) / (self.field[2:] - self.field[:2]) * UNITS).ravel()

    def to_working(self, box: np.ndarray) -> np.ndarray:
        """Map a box in the look to working pixels, with its corners in order and inside the image."""
        corners = np.sort(np.reshape(box, (2, 2)), axis=0) / UNITS * (self.field[2:] - self.field[:2]) + self.field[:2]
        return corners.clip(0, self.evidence.layers.shape[1::-1]).ravel()

    def crop(self, picture: np.ndarray, size: int) -> np.ndarray:
        """Resample the field of a picture at the working size, with black beyond its edges."""
        (x1, y1, x2, y2), (height, width) = self.field.tolist(), picture.shape[:2]
        inside = picture[max(y1, 0) : y2, max(x1, 0) : x2]
        beyond = max(-y1, 0), max(y2 - height, 0), max(-x1, 0), max(x2 - width, 0)
        return resized(cv2.copyMakeBorder(inside, *beyond, cv2.BORDER_CONSTANT), size, size)

    def size(self, views: ViewSettings) -> int:
        """Return the side in pixels at which the model sees it."""
        return views.structure_px if self.overview else views.lesion_px

    def prompt(self, layers: np.ndarray, guess: np.ndarray | None = None) -> Prompt:
        """Ask about this look's cropped layers. `guess` replaces the comparison's box, in the look's units."""
        size, request = len(layers), self.evidence.request
        grey, other, marker = layers.transpose(2, 0, 1).astype(np.float32)
        middle = grey[size // 3 : -size // 3, size // 3 : -size // 3]
        if request.kind == wording.VIEW and marker.any():
            marker *= 255 / marker.max()  # The thin line fades in a wide field.
            middle = grey[marker > 127]
        # A narrow window round the grey of the likely answer shows the edges of soft organs.
        level = np.sort(middle, axis=None)[middle.size // 2]
        images = np.stack([grey / 127.5 - 1, other / 127.5 - 1, np.tanh((grey - level) / 30), marker / 255])[None]
        pixel = float(np.sqrt(np.prod(self.field[2:] - self.field[:2]))) / size
        if request.kind == wording.LABEL:
            return Prompt(images, f"{'find' if self.overview else 'outline'} {request.label}", (), pixel)
        guess = self.to_units(self.evidence.guess) if guess is None else guess
        return Prompt(images, f"{request.kind} {BOX}", tuple(guess.clip(-10, UNITS + 10).tolist()), pixel)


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
