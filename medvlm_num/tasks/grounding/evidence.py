"""What correlation shows of a question's images, laid over the image that may hold the answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from medvlm_num.tasks.grounding import matching, wording
from medvlm_num.tasks.grounding.marks import drawn_box, painted_out
from medvlm_num.tasks.grounding.pictures import grey, resized, shrunk, sides
from medvlm_num.tasks.grounding.pieces import CERTAIN, cut_free, find_piece
from medvlm_num.tasks.grounding.wording import Understood

WORKING_PX = 384  # Larger images are shrunk to this.
MIN_WORKING_PX = 8


@dataclass(frozen=True)
class Evidence:
    """One candidate image. Boxes are in the pixels of `picture`, and what a kind of question lacks is None.

    Attributes:
        image: Its place in the question, from 0.
        picture, to_pixels: The image at the working size, and what multiplies a box into its own pixels.
        reference, marked: The image to compare it with, and the box of the thing to find in that one's pixels.
        aligned: The reference, in grey, moved to where it fits best.
        trace: uint8: how much each pixel has changed, or the shape of a cut-out where it fits best.
        guess, likeness: The box that correlation alone suggests, and how well it fits, up to 1.
        place: The marked box, at the same place in this image's frame.
        band, line, crossing: If the two are cuts of one volume: the marked box's span along the line that they share,
            that line, and how well it fits.
        lacks_mark: Whether a box should have been drawn or written and was not, so that `marked` is the whole image.
    """

    request: Understood
    image: int
    picture: np.ndarray
    to_pixels: np.ndarray
    reference: np.ndarray | None = None
    marked: np.ndarray | None = None
    aligned: np.ndarray | None = None
    trace: np.ndarray | None = None
    guess: np.ndarray | None = None
    likeness: float = 0.0
    place: np.ndarray | None = None
    band: np.ndarray | None = None
    line: np.ndarray | None = None
    crossing: float = 0.0
    lacks_mark: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether the image is of one shade, or a difference was asked for and there is none."""
        return not np.ptp(self.picture) or (self.trace is not None and not self.trace.any())


def gather(pictures: Sequence[np.ndarray], request: Understood) -> list[Evidence]:
    """Compare the images that a request concerns. There is one result, unless the image is itself in question."""
    images = range(len(pictures)) if request.target is None else [request.target]
    found = [alone(pictures, request, image) for image in images]
    compare = _COMPARISONS.get(request.kind)
    return [compare(evidence, pictures[request.reference]) for evidence in found] if compare else found


def gather_either_way(pictures: Sequence[np.ndarray], request: Understood) -> list[Evidence]:
    """Words often leave open which of two images is the piece. It is the one that is surely found in the other."""
    found = gather(pictures, request)
    if len(pictures) == 2 and request.kind in (wording.CUTOUT, wording.PATCH) and found[0].likeness < CERTAIN:
        turned = replace(request, kind=wording.CUTOUT, target=request.reference, reference=found[0].image)
        if (other := gather(pictures, turned))[0].likeness >= CERTAIN:
            return other
    return found


def alone(pictures: Sequence[np.ndarray], request: Understood, image: int) -> Evidence:
    """Return an image's evidence before any comparison."""
    picture = _working(pictures[image])
    return Evidence(request, image, picture, sides(pictures[image]) / sides(picture))


def _working(picture: np.ndarray) -> np.ndarray:
    small = shrunk(picture, WORKING_PX)
    return resized(small, *sides(small)[:2].clip(MIN_WORKING_PX)) if min(small.shape[:2]) < MIN_WORKING_PX else small


def _difference(evidence: Evidence, reference: np.ndarray) -> Evidence:
    pair = resized(_working(reference), *evidence.picture.shape[1::-1]), evidence.picture
    aligned, change, box, share = matching.find_change(*(pair if pair[0].ndim == pair[1].ndim else map(grey, pair)))
    return replace(evidence, aligned=grey(aligned), trace=change, guess=np.array(box, float), likeness=share)


def _marked(evidence: Evidence, reference: np.ndarray) -> Evidence:
    """Whether the two show one plane or crossing ones is left to the model, so both are tried."""
    drawn, written = drawn_box(reference), evidence.request.box
    box = np.array(written or (drawn[0] if drawn else (0, 0, *reference.shape[1::-1])), float)
    small = _working(painted_out(reference, drawn[1]) if drawn else reference)
    corners = np.sort((box * sides(small) / sides(reference)).reshape(2, 2), axis=0)
    low = corners[0].clip(0, sides(small)[:2] - 1)
    box, first, second = np.append(low, corners[1].clip(low + 1, sides(small)[:2])), grey(small), grey(evidence.picture)
    found, likeness = matching.find_region(first, box, second)
    band, line, crossing = matching.find_crossing(first, box, second)
    aligned, place = cv2.warpAffine(first, found[:2], second.shape[::-1]), box / sides(first) * sides(second)
    evidence = replace(evidence, reference=small, marked=box, place=place, lacks_mark=not (drawn or written))
    evidence = replace(evidence, aligned=aligned, guess=matching.mapped(box, found), likeness=likeness)
    return replace(evidence, band=band, line=line, crossing=crossing)


def _piece(evidence: Evidence, reference: np.ndarray) -> Evidence:
    target = grey(evidence.picture)
    small = _working(resized(reference, *(sides(reference) / evidence.to_pixels)[:2]))
    box, cover, place = np.array([0, 0, *small.shape[1::-1]]), None, None
    if evidence.request.kind == wording.CUTOUT:
        box, cover = cut_free(grey(small))
        place = box / sides(small) * sides(target)
    piece = grey(small)[box[1] : box[3], box[0] : box[2]]
    guess, likeness = find_piece(piece, cover, target, place)
    size = np.maximum(guess[2:] - guess[:2], 1)
    layers = [resized(each, *size) for each in (piece, np.full_like(piece, 255) if cover is None else 255 * cover)]
    found = matching.placement(guess, *layers[0].shape[::-1])[:2]
    aligned, trace = (cv2.warpAffine(layer, found, target.shape[::-1]) for layer in layers)
    evidence = replace(evidence, aligned=aligned, trace=trace, guess=guess, likeness=likeness)
    return evidence if cover is None else replace(evidence, reference=small, marked=box.astype(float), place=place)


_COMPARISONS = {
    wording.DIFFERENCE: _difference,
    wording.VIEW: _marked,
    wording.MATCH: _marked,
    wording.CUTOUT: _piece,
    wording.PATCH: _piece,
}
