"""Training examples: questions made from scans on the fly, or read from files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from dicom_tools import InputError
from medvlm_num.prompt import Prompt
from medvlm_num.settings import Settings
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.cases import Case, read_cases
from medvlm_num.tasks.grounding.evidence import WORKING_PX, Evidence, gather
from medvlm_num.tasks.grounding.lesions import with_lesions
from medvlm_num.tasks.grounding.looks import BOX, NOTHING, Look, split_boxes, whole_prompt
from medvlm_num.tasks.grounding.maker import Made, TaskMaker, box_of
from medvlm_num.tasks.grounding.matching import resized
from medvlm_num.tasks.grounding.questions import TASKS, Question, read_questions
from medvlm_num.views import UNITS

# By task. Those that correlation nearly solves need the fewest examples.
SHARES = np.array([0.04, 0.04, 0.29, 0.17, 0.04, 0.03, 0.07, 0.32])
LOOKS_PER_QUESTION = 2
# Organs vary more between patients than bones and muscles, so they are asked about more often.
_ORGAN = re.compile(r"liver|spleen|stomach|kidney|pancreas|bladder|heart")

Prepared = tuple[Evidence, list[Evidence], np.ndarray]


class GroundingExamples:
    """An endless stream of prompts with answers. Example i is a function of the seed and i alone.

    Args:
        source: A CSV list of scans, whose `train` split is used; or a MedSeq-format file or folder.
        settings: The model's settings. The compact backbone gets looks, and any other whole questions.
        seed: Picks the stream.
    """

    def __init__(self, source: str | os.PathLike[str], settings: Settings, seed: int = 0) -> None:
        self.settings, self.seed = settings, seed
        self.takes_looks = settings.backbone["name"] == "compact"
        self._last: tuple[int, Prepared] | None = None
        self.fingerprint = str(Path(source).resolve())  # A training resumes only on the same source.
        self.questions: list[Question] = []
        if Path(source).suffix.lower() == ".csv":
            self.maker = TaskMaker(_varied(read_cases(source, "train")), size=WORKING_PX if self.takes_looks else 336)
            self.labels = sorted({structure.name for structure in self.maker.structures})
            self._lungs = [structure for structure in self.maker.structures if structure.thresholded]
            self._outlined = [structure for structure in self.maker.structures if not structure.thresholded]
            self._named = [s for s in self._outlined if s.name for _ in range(5 if _ORGAN.search(s.name) else 1)]
            self._shares = SHARES * [self.maker.can_make(task) for task in TASKS]
            if not self._shares.any():
                raise InputError("the scans of the train split give no question")
            self._shares /= self._shares.sum()
            return
        self.questions = read_questions(source)
        if any(question.box is None or question.image is None for question in self.questions):
            raise InputError("a question to train on needs its box and the image that holds it")
        self.labels = sorted({wording.understand(q.text, len(q.images)).label for q in self.questions})

    def texts(self) -> list[str]:
        """Return texts that hold every word which the compact model will meet."""
        return [*wording.KINDS, "find outline", BOX, NOTHING, *self.labels]

    def __getitem__(self, index: int) -> Prompt:
        rng = np.random.default_rng([self.seed, index, 1])
        if not self.takes_looks:
            made = self._draw(rng)
            prompt, zoom = whole_prompt(made.pictures, made.text)
            answer, values = split_boxes(wording.answer_text(made.image, made.box))
            return replace(prompt, answer=answer, answer_values=tuple(value * zoom for value in values))
        if self._last is None or self._last[0] != index // LOOKS_PER_QUESTION:
            self._last = index // LOOKS_PER_QUESTION, self._prepared(index // LOOKS_PER_QUESTION)
        evidence, others, mask = self._last[1]
        truth, look = np.array(box_of(mask), float), Look.first(evidence)
        if index % LOOKS_PER_QUESTION and others and rng.random() < 0.25:
            return self._example(Look.first(others[rng.integers(len(others))]), np.zeros_like(mask), rng)
        if index % LOOKS_PER_QUESTION or not look.crop(mask, 16).any():
            # A later look is centred on an earlier answer, which may be a little off or far off.
            error = np.tile(truth[2:] - truth[:2], 2) * rng.normal(0, rng.choice((0.04, 0.1, 0.2)), 4)
            look = Look.at(evidence, truth + error)
        return self._example(look, mask, rng)

    def _draw(self, rng: Generator) -> Made:
        if self.questions:
            question = self.questions[rng.integers(len(self.questions))]
            pictures, image = question.pictures(), question.image or 0
            mask, (x1, y1, x2, y2) = np.zeros(pictures[image].shape[:2], np.uint8), map(round, question.box or ())
            mask[max(y1, 0) : y2 + (y1 == y2), max(x1, 0) : x2 + (x1 == x2)] = 1
            return Made(pictures, question.text, image, mask)
        task = TASKS[rng.choice(len(TASKS), p=self._shares)]
        pool = self._named if task == "referring" else self._outlined
        return self.maker.make(task, rng, self._lungs if rng.random() < 0.2 else pool)

    def _prepared(self, number: int) -> Prepared:
        """Return a question's evidence on the right image and on the others, and its mask at the working size."""
        made = self._draw(np.random.default_rng([self.seed, number]))
        found = gather(made.pictures, wording.understand(made.text, len(made.pictures)))
        evidence = found.pop(made.image if len(found) > 1 else 0)
        return evidence, found, resized(made.mask * np.uint8(255), *evidence.layers.shape[1::-1])

    def _example(self, look: Look, mask: np.ndarray, rng: Generator) -> Prompt:
        size, kind = look.size(self.settings.views), look.evidence.request.kind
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


def _varied(cases: Sequence[Case]) -> list[Case]:
    rng = np.random.default_rng(0)
    return [*cases, *(with_lesions(case, rng) for case in cases[:50] for _ in range(2))]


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
