"""How the bundled model answers: it looks widely, looks closely at the likeliest places, and then says the box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from medvlm_num.devices import full_precision
from medvlm_num.model.backbones.comparing import WORDS, ComparingBackbone
from medvlm_num.model.backbones.comparing_encoder import outlined_boxes
from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.tasks.grounding.evidence import Evidence
from medvlm_num.tasks.grounding.looks import FAMILIES, SearchField
from medvlm_num.tasks.grounding.pictures import sides
from medvlm_num.tasks.grounding.scoring import iou

BOX = f"box {NUM} {NUM} {NUM} {NUM}"
ANCHOR = np.array([25.0, 25, 75, 75])  # In the decoder's units, where the box that it starts from lies.
LIMITS = (-8.0, 108.0)
MOST_PLACES = 3
_SAME_IOU = 0.6  # Places that overlap this much get one close look.
_RIVAL_SHARE = 0.3  # A place is looked at closely if its promise is this share of the best one's.
_SCENES_AT_ONCE = 16


@dataclass(frozen=True)
class Sighting:
    """What the encoder made of a look.

    Attributes:
        chances: Its outline, [size, size] in [0, 1].
        parts: The outline's boxes in working pixels, each with its share of the weight, the weightiest first.
        quality: The IoU that the encoder expects of the first.
    """

    look: SearchField
    chances: np.ndarray
    parts: list[tuple[np.ndarray, float]]
    summary: np.ndarray
    quality: float

    @property
    def box(self) -> np.ndarray:
        """The weightiest part's."""
        return self.parts[0][0]


@dataclass(frozen=True)
class Pursuit:
    """The two looks that led to an answer, and the promise of their place and of the best other one."""

    wide: Sighting
    close: Sighting
    promise: float
    rival: float

    @property
    def evidence(self) -> Evidence:
        """Of the image that was chosen."""
        return self.close.look.evidence

    @property
    def anchor(self) -> np.ndarray:
        """The box that the decoder's numbers are relative to.

        A piece or a change that correlation has found is placed more exactly than any outline is. Otherwise it is
        the outline that the encoder expects more of: a close look may lose the bounds of a large, faint structure.
        """
        guess = self.evidence.guess
        is_exact = guess is not None and self.evidence.trace is not None and iou(guess, self.close.box) > 0.5
        if is_exact and guess is not None:
            return guess
        return max(self.close, self.wide, key=lambda sighting: sighting.quality).box

    def to_units(self, box: np.ndarray) -> np.ndarray:
        """Map a box from working pixels to the decoder's units."""
        low, high = self.anchor.reshape(2, 2)
        return (ANCHOR[0] + (box.reshape(2, 2) - low) / (high - low) * (ANCHOR[2] - ANCHOR[0])).ravel().clip(*LIMITS)

    def to_pixels(self, units: np.ndarray) -> np.ndarray:
        """Map the decoder's numbers to the image's own pixels, with the corners in order and inside it."""
        low, high = self.anchor.reshape(2, 2)
        corners = low + (np.sort(units.reshape(2, 2), axis=0) - ANCHOR[0]) / (ANCHOR[2] - ANCHOR[0]) * (high - low)
        return corners.ravel().clip(0, sides(self.evidence.picture)) * self.evidence.to_pixels

    def prompt(self) -> Prompt:
        """Return what the decoder reads: the two looks, the outline's box, and the one that correlation suggests."""
        evidence, family = self.evidence, FAMILIES[self.evidence.request.kind]
        guess = self.close.box if evidence.guess is None else evidence.guess
        fits = np.log(1.02 - np.minimum([evidence.likeness, evidence.crossing], 1)) / -2
        rows = []
        for sighting, others in ((self.wide, (evidence.place, evidence.line)), (self.close, (self.wide.box, guess))):
            boxes = [self.anchor if box is None else box for box in (sighting.box, *others, evidence.band)]
            offsets = np.arcsinh(np.concatenate([self.to_units(box) - ANCHOR for box in boxes]) / 4)
            extent = np.log((self.anchor[2:] - self.anchor[:2]) / sides(evidence.picture)[:2]) + 2
            plain = 4 * sighting.quality - 2, iou(guess, sighting.box), sighting is self.close
            rows.append(np.concatenate([sighting.summary, offsets, np.eye(5)[family], fits, extent, plain]))
        values = np.concatenate([self.to_units(self.close.box), self.to_units(guess)])
        text = f"{WORDS[3 + family]} outline {NUM} {NUM} {NUM} {NUM} match {NUM} {NUM} {NUM} {NUM}"
        return Prompt(np.array(rows, np.float32), text, tuple(values.tolist()))


@full_precision()
@torch.inference_mode()
def _sightings(backbone: ComparingBackbone, looks: Sequence[SearchField]) -> list[Sighting]:
    found = []
    for some in (looks[at : at + _SCENES_AT_ONCE] for at in range(0, len(looks), _SCENES_AT_ONCE)):
        seen = backbone.comparer([look.scene() for look in some], backbone.reader.words)
        arrays = (each.cpu().numpy() for each in (seen.logits.sigmoid(), seen.summary, seen.quality.sigmoid()))
        for look, chances, summary, quality in zip(some, *arrays, strict=True):
            parts = [(look.to_working(box), share) for box, share in outlined_boxes(chances)]
            found.append(Sighting(look, chances, parts, summary, float(quality)))
    return found


def _places(wide: Sequence[Sighting]) -> list[tuple[Sighting, np.ndarray, float]]:
    """Return the places that deserve a close look, each with the wide look that shows it and its promise."""
    offered = [(seen, box, seen.quality * share / seen.parts[0][1]) for seen in wide for box, share in seen.parts]
    offered.sort(key=lambda place: -place[2])
    first, evidence = offered[0], offered[0][0].look.evidence
    if evidence.guess is not None and evidence.trace is not None:
        offered.insert(0, (first[0], evidence.guess, first[2]))
    kept: list[tuple[Sighting, np.ndarray, float]] = []
    for seen, box, promise in offered:
        is_new = all(other is not seen or iou(box, there) < _SAME_IOU for other, there, _ in kept)
        if is_new and len(kept) < MOST_PLACES and promise >= _RIVAL_SHARE * first[2]:
            kept.append((seen, box, promise))
    return kept or [first]


def traces(backbone: ComparingBackbone, candidates: Sequence[Sequence[Evidence]]) -> list[Pursuit]:
    """Search each question's candidate images."""
    wide = iter(_sightings(backbone, [SearchField.wide(evidence) for own in candidates for evidence in own]))
    places = [_places([next(wide) for _ in own]) for own in candidates]
    close = iter(
        _sightings(backbone, [SearchField.close(seen.look.evidence, box) for own in places for seen, box, _ in own])
    )
    found = []
    for own in places:
        looked = [
            (seen, sighting, (promise * sighting.quality) ** 0.5)
            for (seen, _, promise), sighting in zip(own, close, strict=False)
        ]
        (seen, best, promise), *others = sorted(looked, key=lambda each: -each[2])
        rivals = [rival for other, sighting, rival in others if other is not seen or iou(sighting.box, best.box) < 0.5]
        found.append(Pursuit(seen, best, promise, max(rivals, default=0.0)))
    return found
