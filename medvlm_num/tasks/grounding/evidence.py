"""What comparing a question's images shows, laid over the image that may hold the answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from medvlm_num.tasks.grounding import matching, wording
from medvlm_num.tasks.grounding.matching import ZOOMS, resized
from medvlm_num.tasks.grounding.wording import Box, Request

WORKING_PX = 256  # Every target is compared at this size, so the files' resolution hardly matters.


@dataclass(frozen=True)
class Evidence:
    """One candidate image, at the working size.

    Attributes:
        image: Its place in the question, from 0.
        layers: uint8 [height, width, 3]: the image, the reference aligned to it, and a marker of the likely answer.
        guess: The box that the comparison alone suggests. For a label, that is the whole body.
        to_pixels: Multiplies a box into the image's own pixels.
    """

    request: Request
    image: int
    layers: np.ndarray
    guess: np.ndarray
    to_pixels: np.ndarray


def gather(pictures: Sequence[np.ndarray], request: Request) -> list[Evidence]:
    """Compare the images that a request concerns. There is one result, unless the image is itself in question."""
    found = []
    for image in range(len(pictures)) if request.target is None else [request.target]:
        height, width = pictures[image].shape[:2]
        zoom = WORKING_PX / max(height, width)
        target = resized(_grey(pictures[image]), width * zoom, height * zoom)
        other, marker, guess = _COMPARISONS[request.kind](target, pictures[request.reference], request, zoom)
        to_pixels = np.tile([width / target.shape[1], height / target.shape[0]], 2)
        found.append(Evidence(request, image, cv2.merge([target, other, marker]), np.array(guess, float), to_pixels))
    return found


Compared = tuple[np.ndarray, np.ndarray, Box]


def _label(target: np.ndarray, reference: np.ndarray, request: Request, zoom: float) -> Compared:
    smooth = cv2.blur(target, (5, 5))
    body = _bounds(smooth > int(smooth.min()) + 25)
    # With nothing to compare, the spare layers tell a close look where in the body it is.
    x, y = (
        np.interp(np.arange(n), body[axis::2], (0, 255)).astype(np.uint8) for axis, n in enumerate(target.shape[::-1])
    )
    return np.tile(x, (len(y), 1)), np.tile(y[:, None], len(x)), body


def _difference(target: np.ndarray, reference: np.ndarray, request: Request, zoom: float) -> Compared:
    other = resized(_grey(reference), *target.shape[::-1])
    shift = matching.find_shift(other, target)
    # Where the reference does not reach, the target stands in for it and nothing differs.
    flags, border = cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT
    other = cv2.warpAffine(other, shift[:2], target.shape[::-1], target.copy(), flags, border)
    signed = cv2.GaussianBlur(cv2.subtract(target, other, dtype=cv2.CV_32F), (5, 5), 0.8)
    change = np.abs(signed)
    slack = cv2.morphologyEx(target, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))  # Edges never cancel exactly.
    evidence = cv2.blur(change - np.float32(0.05) * slack, (7, 7))
    _, peak, _, (x, y) = cv2.minMaxLoc(evidence)
    _, pieces = cv2.connectedComponents((evidence >= min(peak, max(7.0, 0.25 * peak))).view(np.uint8))
    return other, cv2.convertScaleAbs(change, alpha=8), _bounds(pieces == pieces[y, x])


def _view(target: np.ndarray, reference: np.ndarray, request: Request, zoom: float) -> Compared:
    other, box = _unmarked(reference, request.box)
    axis, row = matching.find_crossing(other, box, target)
    start, end = np.array(box[axis::2]) * target.shape[1] / other.shape[1 - axis]
    half = np.sqrt((box[2] - box[0]) * (box[3] - box[1])) / 2
    band, line = np.zeros_like(target), np.zeros_like(target)
    band[:, round(start) : round(end)] = 255
    line[max(row - 1, 0) : row + 2, round(start) : round(end)] = 255
    return band, line, (start, max(row - half, 0), end, min(row + 1 + half, len(target)))


def _match(target: np.ndarray, reference: np.ndarray, request: Request, zoom: float) -> Compared:
    other, box = _unmarked(reference, request.box)
    centre, sides = np.add(box[:2], box[2:]) / 2, np.subtract(box[2:], box[:2])
    reach = np.maximum(0.6 * sides, 0.26 * WORKING_PX)  # A structure is recognised by its surroundings too.
    (left, top), (right, bottom) = (centre - reach).clip(0).astype(int), (centre + reach).astype(int)
    around = other[top:bottom, left:right]
    template, picture = (matching.local_edges(resized(p, p.shape[1] / 2, p.shape[0] / 2)) for p in (around, target))
    found = matching.find_template(template, picture, [np.multiply(template.shape[::-1], z) for z in ZOOMS[1:-1]])
    to_template = np.linalg.inv(
        matching.placement((left, top, left + around.shape[1], top + len(around)), *template.shape[::-1])
    )
    found = matching.placement((0, 0, target.shape[1], len(target)), *picture.shape[::-1]) @ found @ to_template
    marker = np.zeros_like(other)
    marker[round(box[1]) : round(box[3]), round(box[0]) : round(box[2])] = 255
    return *_aligned((other, marker), found, target), _mapped(box, found)


def _cutout(target: np.ndarray, reference: np.ndarray, request: Request, zoom: float) -> Compared:
    grey = _grey(reference)
    x1, y1, x2, y2 = map(int, _bounds(grey > 0))
    size = min((x2 - x1) * zoom, target.shape[1]), min((y2 - y1) * zoom, len(target))
    cutout, cover = (resized(p.astype(np.float32), *size) for p in (grey[y1:y2, x1:x2], grey[y1:y2, x1:x2] > 0))
    found = matching.find_cutout(cutout / np.maximum(cover, 1e-3), cover, target)
    layers = cv2.convertScaleAbs(cutout), cv2.convertScaleAbs(cover, alpha=255)
    return *_aligned(layers, found, target), _mapped((0, 0, cover.shape[1], len(cover)), found)


def _patch(target: np.ndarray, reference: np.ndarray, request: Request, zoom: float) -> Compared:
    patch = resized(_grey(reference), *np.minimum(np.multiply(reference.shape[1::-1], zoom), WORKING_PX))
    sizes = [np.multiply(patch.shape[::-1], z) for z in ZOOMS]
    if patch.shape == target.shape:  # The crop was stretched to its source's size, so its own is unknown.
        sizes = [np.multiply(target.shape[::-1], z) for z in product(np.geomspace(0.15, 0.9, 14), repeat=2)]
    found = matching.find_template(patch, target, sizes)
    return *_aligned((patch, np.full_like(patch, 255)), found, target), _mapped(
        (0, 0, patch.shape[1], len(patch)), found
    )


_COMPARISONS = {
    wording.LABEL: _label,
    wording.DIFFERENCE: _difference,
    wording.VIEW: _view,
    wording.MATCH: _match,
    wording.CUTOUT: _cutout,
    wording.PATCH: _patch,
}


def _grey(picture: np.ndarray) -> np.ndarray:
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def _bounds(mask: np.ndarray) -> Box:
    """Return the box round a boolean image's true pixels, or the whole image if there are none."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (x, y, x + width, y + height) if width else (0, 0, mask.shape[1], len(mask))


def _unmarked(picture: np.ndarray, written: Box | None) -> tuple[np.ndarray, Box]:
    """Return a reference at the working size with its red box painted out, and that box."""
    grey = _grey(picture).copy()
    red = cv2.inRange(picture, (150, 0, 0), (255, 90, 90)) if picture.ndim == 3 else np.zeros_like(grey)  # type: ignore[call-overload]
    drawn = _bounds(red > 0)
    if red.any():
        near = np.s_[max(int(drawn[1]) - 4, 0) : int(drawn[3]) + 4, max(int(drawn[0]) - 4, 0) : int(drawn[2]) + 4]
        clear, side = red[near] == 0, (max(grey.shape) // 100 + 3) | 1
        total, count = (cv2.blur(p.astype(np.float32), (side, side)) for p in (grey[near] * clear, clear))
        np.copyto(grey[near], total / np.maximum(count, 1e-3), "unsafe", ~clear)
    zoom = WORKING_PX / max(grey.shape)
    small = resized(grey, grey.shape[1] * zoom, len(grey) * zoom)
    corners = np.sort(np.reshape(written or drawn, (2, 2)) * zoom, axis=0)
    low = np.minimum(corners[0], np.subtract(small.shape[::-1], 1))
    return small, (*low, *np.clip(corners[1], low + 1, small.shape[::-1]))


def _aligned(
    layers: tuple[np.ndarray, np.ndarray], found: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    first, second = (cv2.warpAffine(layer, found[:2], target.shape[::-1]) for layer in layers)
    return first, second


def _mapped(box: Box, found: np.ndarray) -> Box:
    """Map a box's centre and sides. Mapping its corners would enlarge a turned box."""
    centre = found[:2] @ (*(np.add(box[:2], box[2:]) / 2 - 0.5), 1) + 0.5
    half = np.sqrt(found[:2, :2] ** 2 @ (np.subtract(box[2:], box[:2]) / 2) ** 2)
    return (*(centre - half), *(centre + half))
