"""What the bundled model is shown: a wide look at a candidate image, and close looks at places in it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from medvlm_num.model.backbones.comparing_encoder import COLOURS, HINTS, MARK, Tableau
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.evidence import Evidence
from medvlm_num.tasks.grounding.pictures import box_of, cropped, grey, resized, rgb, sides

WIDE_PX, CLOSE_PX = 112, 64
# The model tells a crossing cut from a like plane by the pictures, whatever the question calls it.
FAMILIES = {
    wording.DIFFERENCE: 0,
    wording.VIEW: 1,
    wording.MATCH: 1,
    wording.CUTOUT: 2,
    wording.PATCH: 3,
    wording.LABEL: 4,
}
_MARGIN, _MAX_ASPECT = 1.7, 2.5
_LEAST_FIELD = 0.15  # Of a close look, as a share of the image.
_CONTENT_PX, _CONTENT_CONTRAST = 56, 12


def content_field(picture: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """Return a box of the picture's own shape that leaves out its plain margins, but not the box `keep`."""
    small = resized(grey(picture), _CONTENT_PX, _CONTENT_PX)
    busy = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > _CONTENT_CONTRAST
    rim = np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]])
    busy |= np.abs(small - np.median(rim)) > _CONTENT_CONTRAST / 3
    shares = np.array(box_of(busy) if busy.any() else (0, 0, _CONTENT_PX, _CONTENT_PX)) / _CONTENT_PX
    if keep is not None:
        kept = (keep / sides(picture)).clip(0, 1)
        shares = np.append(np.minimum(shares[:2], kept[:2]), np.maximum(shares[2:], kept[2:]))
    side = np.clip((shares[2:] - shares[:2]).max() * 1.04, 0.5, 1)
    low = ((shares[:2] + shares[2:] - side) / 2).clip(0, 1 - side)
    return (np.append(low, low + side) * sides(picture)).round().astype(int)


def close_field(picture: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the field round a box, in whole pixels. It may reach a little beyond the picture."""
    shares = (box / sides(picture)).clip(0, 1)
    extent = np.maximum(np.abs(shares[2:] - shares[:2]) * _MARGIN, _LEAST_FIELD)
    extent = np.maximum(extent, extent.max() / _MAX_ASPECT)
    centre, beyond = (shares[:2] + shares[2:]) / 2, 0.12 * np.minimum(extent, 1)
    low, high = np.maximum(centre - extent / 2, -beyond), np.minimum(centre + extent / 2, 1 + beyond)
    return np.append(np.floor(low * sides(picture)[:2]), np.ceil(high * sides(picture)[:2])).astype(int)


@dataclass(frozen=True)
class SearchField:
    """A field of view on a candidate image, in whole working pixels, and the side at which it is seen."""

    evidence: Evidence
    field: np.ndarray
    size: int

    @classmethod
    def wide(cls, evidence: Evidence) -> SearchField:
        """Look at all that the image shows."""
        return cls(evidence, content_field(evidence.picture, evidence.guess), WIDE_PX)

    @classmethod
    def close(cls, evidence: Evidence, box: np.ndarray) -> SearchField:
        """Look at a box in working pixels."""
        return cls(evidence, close_field(evidence.picture, box), CLOSE_PX)

    def to_look(self, box: np.ndarray) -> np.ndarray:
        """Map a box from working pixels to the look's."""
        return _within(box, self.field, self.size)

    def to_working(self, box: np.ndarray) -> np.ndarray:
        """Map a box from the look's pixels to working pixels."""
        return (box.reshape(2, 2) / self.size * (self.field[2:] - self.field[:2]) + self.field[:2]).ravel()

    def crop(self, picture: np.ndarray) -> np.ndarray:
        """Resample the field of a picture at the working size."""
        return cropped(picture, self.field.tolist(), self.size, self.size)

    def scene(self) -> Tableau:
        """Return the encoder's input."""
        evidence, size = self.evidence, self.size
        layers, full = _plain_layers(evidence.picture, self.field, size), sides(evidence.picture)
        for layer, box in enumerate((evidence.guess, evidence.place, evidence.band, evidence.line), MARK):
            if box is not None:
                layers[layer] = _filled(self.to_look(box), size)
        if evidence.aligned is not None:
            layers[MARK + 4] = self.crop(evidence.aligned)
            layers[MARK + 5] = cv2.convertScaleAbs(cv2.absdiff(layers[MARK + 4], layers[1]), alpha=3)
        if evidence.trace is not None:
            layers[MARK + 6] = self.crop(evidence.trace)
        reference = None
        if evidence.reference is not None and evidence.marked is not None:
            field = (content_field if size == WIDE_PX else close_field)(evidence.reference, evidence.marked)
            theirs = _plain_layers(evidence.reference, field, size)
            theirs[MARK] = _filled(_within(evidence.marked, field, size), size)
            reference = cv2.merge(theirs)
        extent, family = (self.field[2:] - self.field[:2]) / full[:2], FAMILIES[evidence.request.kind]
        other = full if evidence.reference is None else sides(evidence.reference)
        fits = [np.log(1.02 - min(fit, 1)) / -2 for fit in (evidence.likeness, evidence.crossing)]
        shapes = np.log([*extent, full[0] / full[1], other[0] / other[1]])
        figures = np.array([*np.eye(5)[family], size == CLOSE_PX, *fits, *shapes], np.float32)
        return Tableau(cv2.merge(layers), figures, evidence.request.label, reference)


def _within(box: np.ndarray, field: np.ndarray, size: int) -> np.ndarray:
    return ((np.reshape(box, (2, 2)) - field[:2]) / (field[2:] - field[:2]) * size).ravel()


def _plain_layers(picture: np.ndarray, field: np.ndarray, size: int) -> list[np.ndarray]:
    """Return the colours, the grey stretched round that of the middle, blank hints, and each pixel's x and y."""
    shown = cropped(picture, field.tolist(), size, size)
    middle = grey(shown)[size // 4 : -size // 4, size // 4 : -size // 4]
    mean, spread = (float(each[0, 0]) for each in cv2.meanStdDev(middle))
    stretch = (127.5 + 127 * np.tanh((np.arange(256) - mean) / (1.5 * spread + 4))).astype(np.uint8)
    x1, y1, x2, y2 = 255 * field / sides(picture)
    across, down = (np.linspace(*ends, size).clip(0, 255).astype(np.uint8) for ends in ((x1, x2), (y1, y2)))
    colours = [*cv2.split(rgb(shown)), cv2.LUT(grey(shown), stretch)][:COLOURS]
    blanks = [np.zeros((size, size), np.uint8)] * (HINTS - 2)
    return [*colours, *blanks, np.tile(across, (size, 1)), np.tile(down[:, None], size)]


def _filled(box: np.ndarray, size: int) -> np.ndarray:
    """Return each pixel's share of a box, as uint8. A line is given some width."""
    centre, half = (box[:2] + box[2:]) / 2, np.maximum((box[2:] - box[:2]) / 2, 1.25)
    across, down = (half[:, None] + 0.5 - np.abs(np.arange(size) + 0.5 - centre[:, None])).clip(0, 1)
    return (255 * down[:, None] * across).astype(np.uint8)
