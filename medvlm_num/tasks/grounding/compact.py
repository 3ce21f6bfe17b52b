"""Answer with a compact backbone, such as that of a format 1 checkpoint, and make its training examples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from medvlm_num.model.backbones.vocabulary import tokens
from medvlm_num.model.prompt import Prompt, Reply
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.answers import NOTHING_FOUND, UNTAUGHT, Grounded, strides_of
from medvlm_num.tasks.grounding.compact_looks import BOX, FOUND, NOTHING, CompactField, Layered
from medvlm_num.tasks.grounding.evidence import Evidence, gather
from medvlm_num.tasks.grounding.maker import Made
from medvlm_num.tasks.grounding.pictures import box_of, resized
from medvlm_num.tasks.grounding.scoring import iou
from medvlm_num.views import UNITS, mean_in_box

TEXTS = (*wording.KINDS, "find outline", BOX, NOTHING)  # With the labels, they hold every word that it meets.
LOOKS, LOOKS_PER_QUESTION = 4, 2
_AGREEING_IOU = 0.7


def answer_by_looks(
    candidates: Sequence[Sequence[Evidence]],
    ask: Callable[[Sequence[Prompt]], list[Reply]],
    views: ViewSettings,
    known: dict[str, int],
) -> list[Grounded]:
    """Take a wide look at each question's candidate images, then closer ones at the likeliest."""

    def replies_to(looks: Sequence[CompactField]) -> list[Reply]:
        return ask([look.prompt(look.crop(look.evidence.layers, look.size(views))) for look in looks]) if looks else []

    wide = [[CompactField.first(Layered.of(evidence)) for evidence in found] for found in candidates]
    replies = iter(replies_to([look for own in wide for look in own]))
    steps = [
        [max(((look, next(replies)) for look in own), key=lambda step: step[1].opening[known[FOUND]])] for own in wide
    ]
    for _look in range(LOOKS - 1):
        rows = [(own, box) for own in steps if (box := _box(*own[-1])) is not None]
        looks = [CompactField.at(own[-1][0].evidence, box) for own, box in rows]
        for (own, _), look, reply in zip(rows, looks, replies_to(looks), strict=True):
            own.append((look, reply))
    return [_conclusion(own, known) for own in steps]


def _box(look: CompactField, reply: Reply) -> np.ndarray | None:
    return look.to_working(reply.numbers[:4, 0]) if len(reply.numbers) >= 4 else None


def _conclusion(steps: Sequence[tuple[CompactField, Reply]], known: dict[str, int]) -> Grounded:
    evidence = steps[0][0].evidence
    notes = [] if set(tokens(evidence.request.label)) <= known.keys() else [UNTAUGHT]
    answered = [(look, reply, box) for look, reply in steps if (box := _box(look, reply)) is not None]
    if not answered:
        return Grounded("It is in none of the images.", (*notes, NOTHING_FOUND))
    look, reply, box = answered[-1]
    if steps[0][1].opening[known[FOUND]] < 0.5:
        notes.append("the model doubts that the target is there")
    if len(answered) < LOOKS or iou(answered[-2][2].tolist(), box.tolist()) < _AGREEING_IOU:
        notes.append("the looks disagree")
    attention = None if reply.focus is None else mean_in_box(reply.focus[0], look.to_units(box))
    text = wording.answer_text(evidence.image, tuple(box * evidence.to_pixels))
    return Grounded(text, tuple(notes), attention, strides_of(reply))


class CompactExamples:
    """Two looks for each question that `draw` gives."""

    def __init__(self, draw: Callable[[int, Generator], Made], views: ViewSettings, seed: int) -> None:
        self.draw, self.views, self.seed = draw, views, seed
        self._last: tuple[int, Layered, list[Layered], np.ndarray] | None = None

    def example(self, index: int, rng: Generator) -> Prompt:
        """Return a look with its answer."""
        number = index // LOOKS_PER_QUESTION
        if self._last is None or self._last[0] != number:
            made = self.draw(number, np.random.default_rng([self.seed, number]))
            found = [Layered.of(evidence) for evidence in gather(made.pictures, made.request)]
            right = found.pop(made.image if len(found) > 1 else 0)
            self._last = number, right, found, resized(made.mask * np.uint8(255), *right.layers.shape[1::-1])
        _, evidence, others, mask = self._last
        truth, look = np.array(box_of(mask), float), CompactField.first(evidence)
        if index % LOOKS_PER_QUESTION and others and rng.random() < 0.25:
            wrong = others[rng.integers(len(others))]
            return self._example(CompactField.first(wrong), np.zeros(wrong.layers.shape[:2], np.uint8), rng)
        if index % LOOKS_PER_QUESTION or not look.crop(mask, 16).any():
            # A later look is centred on an earlier answer, which may be a little off or far off.
            error = np.tile(truth[2:] - truth[:2], 2) * rng.normal(0, rng.choice((0.04, 0.1, 0.2)), 4)
            look = CompactField.at(evidence, truth + error)
        return self._example(look, mask, rng)

    def _example(self, look: CompactField, mask: np.ndarray, rng: Generator) -> Prompt:
        size, kind = look.size(self.views), look.evidence.request.kind
        stack = look.crop(cv2.merge([look.evidence.layers, mask]), size)
        boxes = np.reshape([look.to_units(look.evidence.guess), look.to_units(np.array(box_of(mask >> 7)))], (2, 2, 2))
        if kind in (wording.LABEL, wording.VIEW, wording.MATCH):
            stack[..., 0] = cv2.LUT(stack[..., 0], _tone_curve(rng))
        if kind == wording.LABEL:  # Anatomy differs between patients, but left stays left.
            stack = _bent(stack, 0.035 if look.overview else 0.025, rng)
        else:
            for axis in np.flatnonzero(rng.random(2) < 0.5).tolist():
                stack, boxes[..., axis] = np.flip(stack, 1 - axis), UNITS - boxes[:, ::-1, axis]
            if kind != wording.VIEW and rng.random() < 0.5:
                stack, boxes = stack.swapaxes(0, 1), boxes[..., ::-1]
        prompt, target = look.prompt(stack[..., :3], boxes[0].ravel()), stack[None, ..., 3] / np.float32(255)
        if not target.any():
            return replace(prompt, answer=NOTHING, target_map=target)
        truth = _extent(target[0]) if kind == wording.LABEL else boxes[1].ravel().clip(-5, UNITS + 5)
        return replace(prompt, answer=BOX, answer_values=tuple(truth.tolist()), target_map=target)


def _tone_curve(rng: Generator) -> np.ndarray:
    """Return a rising table of grey levels, as another contrast phase might give."""
    knots = np.append(0, np.exp(rng.normal(0, 0.3, 8)).cumsum())
    return np.interp(np.arange(256), np.linspace(0, 255, 9), 255 * knots / knots[-1]).astype(np.uint8)


def _bent(stack: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Warp smoothly, by about `strength` of the side."""
    size = len(stack)
    moves = cv2.resize(rng.normal(0, strength * size, (4, 4, 2)), (size, size), interpolation=cv2.INTER_CUBIC)
    return cv2.remap(stack, (np.mgrid[:size, :size].T + moves).astype(np.float32), None, cv2.INTER_LINEAR)  # type: ignore[call-overload]


def _extent(target: np.ndarray) -> np.ndarray:
    """Return the box round a soft mask, in a look's units, to a third of a pixel."""
    fine = cv2.resize(target, None, fx=3, fy=3)
    return np.array(box_of((fine >= fine.max() / 2).view(np.uint8))) * UNITS / len(fine)
