"""A question with its truth, as the bundled model's encoder learns from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from medvlm_num.model.backbones.comparing_encoder import FEATURE_STRIDE, Taught
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.evidence import Evidence, alone, gather
from medvlm_num.tasks.grounding.framing import Frame
from medvlm_num.tasks.grounding.labels import said
from medvlm_num.tasks.grounding.looks import SearchField
from medvlm_num.tasks.grounding.maker import Made
from medvlm_num.tasks.grounding.pictures import box_of, resized
from medvlm_num.tasks.grounding.scoring import iou

_WRONG_IMAGE_SHARE = 0.17
_PRESENT, _NAMES = 6, 9  # Other labels that a look teaches: at most so many that it shows, and so many in all.
_FOUND_IOU, _ASTRAY_SHARE = 0.25, 0.45  # After a miss, this share of close looks still follow the outline.


@dataclass(frozen=True)
class TwoLooks:
    """A wide look, and a close one at what the encoder outlined in it.

    Attributes:
        mask, labels: At the working size: the answer from 0 to 255, and the case's labels.
        others: Other names that are known in this picture, each with a table from a label's value to 0 or 1.
        draws: Random numbers for the close look: two from 0 to 1, then four normal ones.
    """

    look: SearchField
    mask: np.ndarray
    labels: np.ndarray
    others: Sequence[tuple[str, np.ndarray]]
    draws: np.ndarray

    @classmethod
    def of(cls, made: Made, names: Sequence[str], rng: Generator) -> TwoLooks:
        """Prepare a question. For a label, the picture is sometimes one that lacks it."""
        image, evidence = made.image, None
        if made.request.target is None and rng.random() < _WRONG_IMAGE_SHARE:
            image = (image + 1) % len(made.pictures)
        if made.request.kind == wording.LABEL:
            evidence = alone(made.pictures, made.request, image)
        evidence = evidence or gather(made.pictures, made.request)[0]
        size, frame = evidence.picture.shape[1::-1], (made.frames or {}).get(image)
        blank = np.zeros(size[::-1], np.uint8)
        mask = resized(made.mask * np.uint8(255), *size) if image == made.image else blank
        labels = cv2.resize(frame.labels(), size, interpolation=cv2.INTER_NEAREST) if frame else blank
        others = _others(frame, labels, names, rng) if frame else []
        return cls(SearchField.wide(evidence), mask, labels, others, np.append(rng.random(2), rng.normal(size=4)))

    def wide(self) -> Taught:
        """Return the wide look with its truth."""
        return self._taught(self.look)

    def close(self, outlined: np.ndarray) -> Taught:
        """Return a close look: mostly at the wide look's box, so that it learns from the mistakes that it will meet."""
        evidence: Evidence = self.look.evidence
        box, truth = self.look.to_working(outlined), np.array(box_of(self.mask > 127), float)
        if truth.any() and iou(box, truth) < _FOUND_IOU and self.draws[0] > _ASTRAY_SHARE:
            box = truth + np.tile(truth[2:] - truth[:2], 2) * 0.12 * self.draws[2:]
        elif evidence.guess is not None and self.draws[1] < (0.5 if evidence.trace is not None else 0.1):
            box = evidence.guess
        else:
            box = box + np.tile(box[2:] - box[:2], 2) * 0.04 * self.draws[2:]
        return self._taught(SearchField.close(evidence, box))

    def _taught(self, look: SearchField) -> Taught:
        cells = look.size // FEATURE_STRIDE
        x, y = (
            (low + (np.arange(2 * cells) + 0.5) * (high - low) / (2 * cells)).astype(int)
            for low, high in look.field.reshape(2, 2).T
        )
        values = np.pad(self.labels, 1)[
            np.ix_((y + 1).clip(0, len(self.labels) + 1), (x + 1).clip(0, self.labels.shape[1] + 1))
        ]
        masks = np.zeros((len(self.others), cells, cells), np.float32)
        for mask, (_, table) in zip(masks, self.others, strict=True):
            mask[:] = resized(table[values], cells, cells) if table.any() else 0
        box = look.to_look(np.array(box_of(self.mask > 127))) if self.mask.any() else np.zeros(4)
        target = look.crop(self.mask) / np.float32(255)
        return Taught(look.scene(), target, box, [name for name, _ in self.others], masks)


def _others(frame: Frame, labels: np.ndarray, names: Sequence[str], rng: Generator) -> list[tuple[str, np.ndarray]]:
    plane, case = frame.plane, frame.plane.case
    shown = sorted({name for value in np.unique(labels[::2, ::2]).tolist() for name in case.names.get(value, ())})
    chosen = [shown[at] for at in rng.permutation(len(shown))[:_PRESENT]]
    for name in (names[at] for at in rng.permutation(len(names))[: 2 * _NAMES]):
        if len(chosen) < _NAMES and name not in chosen:
            labelled = case.labelled(name)
            chosen += [name] * bool(labelled.all() if plane.axis else labelled[plane.index])
    tables = np.zeros((len(chosen), case.areas.shape[1]), np.float32)
    for table, name in zip(tables, chosen, strict=True):
        table[list(case.values.get(name, ()))] = 1
    return [(said(name, rng), table) for name, table in zip(chosen, tables, strict=True)]
