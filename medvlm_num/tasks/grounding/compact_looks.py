"""What a compact backbone is shown, such as that of a format 1 checkpoint: looks at part of one image.

In a look, x and y run from 0 to 100 across the field, whatever its size and shape.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.evidence import Evidence
from medvlm_num.tasks.grounding.pictures import box_of, cropped, grey, resized, sides
from medvlm_num.tasks.grounding.wording import Understood
from medvlm_num.views import UNITS

FOUND, NOTHING = "box", "nothing"
BOX = f"{FOUND} {NUM} {NUM} {NUM} {NUM}"
LAYERS_PX = 256
_MIN_FIELD_PX, _MAX_ASPECT, _BODY_CONTRAST = 28, 2.5, 25


@dataclass(frozen=True)
class Layered:
    """A candidate image's `Evidence`, as this backbone takes it.

    Attributes:
        layers: uint8 [height, width, 3]: the image, the reference aligned to it, and a marker of the likely answer.
        guess: The box that correlation suggests. For a label, that is the whole body.
    """

    request: Understood
    image: int
    layers: np.ndarray
    guess: np.ndarray
    to_pixels: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> Layered:
        """Lay the evidence out."""
        kind, full = evidence.request.kind, sides(evidence.picture)
        target = resized(grey(evidence.picture), *full[:2] * LAYERS_PX / full.max())
        zoom, size = sides(target) / full, target.shape[::-1]

        def filled(box: np.ndarray) -> np.ndarray:
            low, high = (box.round().astype(int).reshape(2, 2) - [[0], [1]]).tolist()
            return cv2.rectangle(np.zeros_like(target), low, high, (255,), cv2.FILLED)

        marker: np.ndarray
        if evidence.guess is None or evidence.aligned is None:
            smooth = cv2.blur(target, (5, 5))
            body = smooth > int(smooth.min()) + _BODY_CONTRAST
            guess = np.array(box_of(body) if body.any() else (0, 0, *size), float)
            # With nothing to compare, the spare layers tell a close look where in the body it is.
            x, y = (np.interp(np.arange(n), guess[axis::2], (0, 255)).astype(np.uint8) for axis, n in enumerate(size))
            other, marker = np.tile(x, (len(y), 1)), np.tile(y[:, None], len(x))
        elif kind == wording.VIEW and evidence.band is not None and evidence.line is not None:
            line = evidence.line * zoom
            across = np.tile(line[:2] == line[2:], 2) * np.array([-1, -1, 1, 1])
            other, marker = filled(evidence.band * zoom), filled(line + 1.5 * across)
            guess = (line + across * (line[2:] - line[:2]).max() / 2).clip(0, sides(target))
        else:
            other, guess = resized(evidence.aligned, *size), evidence.guess * zoom
            marker = filled(guess) if evidence.trace is None else resized(evidence.trace, *size)
            if kind == wording.DIFFERENCE:
                change = cv2.GaussianBlur(cv2.subtract(target, other, dtype=cv2.CV_32F), (5, 5), 0.8)
                marker = cv2.convertScaleAbs(change, alpha=8)
        return cls(
            evidence.request, evidence.image, cv2.merge([target, other, marker]), guess, evidence.to_pixels / zoom
        )


@dataclass(frozen=True)
class CompactField:
    """A field of view on a candidate image.

    Attributes:
        field: x1, y1, x2, y2 in whole working pixels. It may reach beyond the image.
        overview: Whether it shows the whole body, to find a label in.
    """

    evidence: Layered
    field: np.ndarray
    overview: bool = False

    @classmethod
    def first(cls, evidence: Layered) -> CompactField:
        """Look widely round what the comparison suggests."""
        kind = evidence.request.kind
        if kind == wording.LABEL:
            return cls(evidence, cls.at(evidence, evidence.guess, 1.06).field, overview=True)
        return cls.at(evidence, evidence.guess, (2.6, 3.5) if kind == wording.VIEW else 1.8)

    @classmethod
    def at(cls, evidence: Layered, box: np.ndarray, margin: float | Sequence[float] = 1.6) -> CompactField:
        """Look at a box in working pixels, with a field `margin` times as wide and high."""
        size = np.array(evidence.layers.shape[1::-1])
        least = _MIN_FIELD_PX * (2 if evidence.request.kind == wording.LABEL else 1)
        extent = np.maximum(np.abs(box[2:] - box[:2]) * margin, least)
        extent = np.maximum(extent, extent.max() / _MAX_ASPECT)
        centre, beyond = ((box[:2] + box[2:]) / 2).clip(0, size), 0.12 * np.minimum(extent, size) + 1
        low, high = np.maximum(centre - extent / 2, -beyond), np.minimum(centre + extent / 2, size + beyond)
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
        return cropped(picture, self.field.tolist(), size, size)

    def size(self, views: ViewSettings) -> int:
        """Return the side in pixels at which the model sees it."""
        return views.structure_px if self.overview else views.lesion_px

    def prompt(self, layers: np.ndarray, guess: np.ndarray | None = None) -> Prompt:
        """Ask about this look's cropped layers. `guess` replaces the comparison's box, in the look's units."""
        size, request = len(layers), self.evidence.request
        shade, other, marker = layers.transpose(2, 0, 1).astype(np.float32)
        middle = shade[size // 3 : -size // 3, size // 3 : -size // 3]
        if request.kind == wording.VIEW and marker.any():
            marker *= 255 / marker.max()  # The thin line fades in a wide field.
            middle = shade[marker > 127]
        # A narrow window round the shade of the likely answer shows the edges of soft organs.
        level = np.sort(middle, axis=None)[middle.size // 2]
        images = np.stack([shade / 127.5 - 1, other / 127.5 - 1, np.tanh((shade - level) / 30), marker / 255])[None]
        pixel = float(np.sqrt(np.prod(self.field[2:] - self.field[:2]))) / size
        if request.kind == wording.LABEL:
            return Prompt(images, f"{'find' if self.overview else 'outline'} {request.label}", (), pixel)
        guess = self.to_units(self.evidence.guess) if guess is None else guess
        return Prompt(images, f"{request.kind} {BOX}", tuple(guess.clip(-10, UNITS + 10).tolist()), pixel)
