"""Answer questions with a model."""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from dicom_tools import InputError
from medvlm_num.backbones.compact import CompactBackbone
from medvlm_num.backbones.vocabulary import tokens
from medvlm_num.bundles import bundle_path
from medvlm_num.devices import pick_device
from medvlm_num.generation import generate
from medvlm_num.memory import TO_ANSWER, memory_advice
from medvlm_num.model import NumberVLM
from medvlm_num.prompt import Prompt, Reply
from medvlm_num.sources import find_model
from medvlm_num.tasks.grounding import wording
from medvlm_num.tasks.grounding.evidence import gather
from medvlm_num.tasks.grounding.looks import BOX, FOUND, NOTHING, Look, whole_prompt
from medvlm_num.tasks.grounding.scoring import iou, parse_box
from medvlm_num.text import join_numbers
from medvlm_num.views import mean_in_box

BUNDLED = "medseq_grounding"
LOOKS = 4
FORMAT_INSTRUCTION = " Answer with the box in pixels as (x1,y1),(x2,y2)."

Asked = tuple[Sequence[np.ndarray], str]


@dataclass(frozen=True)
class Grounded:
    """An answer.

    Attributes:
        text: As the benchmark records it, with the box in the image's own pixels.
        notes: Why it should be doubted, if it should.
        attention: The compact model's mean attention inside the box that it gives.
        strides: The stride that MODIX gave each image in the last pass.
    """

    text: str
    notes: tuple[str, ...] = ()
    attention: float | None = None
    strides: Sequence[float] = ()


class Grounder:
    """Answers from a question's images and words alone.

    Args:
        model: A bundle folder, a pretrained VLM's hub name or folder, or a model in memory. By default the bundled one.
        device: "cpu", "cuda" or "cuda:N". By default a GPU if there is one.

    Attributes:
        identity: Changes with the model.
        batch_size: How many questions to ask at a time.
    """

    @memory_advice(TO_ANSWER)
    def __init__(
        self, model: str | os.PathLike[str] | NumberVLM | None = None, *, device: str | torch.device | None = None
    ) -> None:
        if isinstance(model, NumberVLM):
            self.name, self.identity = "unsaved", uuid.uuid4().hex
        else:
            source = find_model(model or bundle_path(BUNDLED))
            self.name, self.identity, model = Path(source.name).name, source.hash(), source.load(device)
        self.model = model.to(pick_device(device)).eval()
        self.batch_size = 32 if isinstance(model.backbone, CompactBackbone) else 1
        if isinstance(model.backbone, CompactBackbone) and not model.settings.grounds:
            raise InputError(f"the model {self.name} was not trained to ground: train it with the {BUNDLED} bundle")

    def __call__(self, questions: Sequence[Asked]) -> list[Grounded]:
        """Answer a batch of (pictures, text)."""
        if isinstance(self.model.backbone, CompactBackbone):
            return self._by_looks(questions, self.model.backbone.vocabulary.ids)
        return [self._whole(pictures, text) for pictures, text in questions]

    def _whole(self, pictures: Sequence[np.ndarray], text: str) -> Grounded:
        trained = self.model.settings.grounds
        prompt, zoom = whole_prompt(pictures, text)
        if not trained:  # It knows numbers only as digits.
            prompt = replace(prompt, text=join_numbers(prompt.text, prompt.values) + FORMAT_INSTRUCTION, values=())
        (reply,) = generate(self.model, [prompt], max_tokens=128, max_numbers=4)
        text = join_numbers(reply.text, reply.numbers[:, 0].tolist())
        if zoom != 1:
            x1, y1, x2, y2 = (edge / zoom for edge in parse_box(text))
            named = [image for image in wording.named_images(text, len(pictures)) if 0 <= image < len(pictures)]
            text = wording.answer_text(named[-1], (x1, y1, x2, y2)) if named else wording.box_text((x1, y1, x2, y2))
        return Grounded(text, () if trained else ("the model was not trained to ground",), strides=_strides(reply))

    def _ask(self, looks: Sequence[Look]) -> list[Reply]:
        views = self.model.settings.views
        return self._generate([look.prompt(look.crop(look.evidence.layers, look.size(views))) for look in looks])

    def _generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        # The benchmark always has an answer, so doubt goes into a note and the likeliest box is still given.
        (nothing,) = self.model.backbone.answer_ids(NOTHING)
        return generate(self.model, prompts, max_tokens=32, max_numbers=4, draft=BOX, never_open_with=nothing)

    def _by_looks(self, questions: Sequence[Asked], known: dict[str, int]) -> list[Grounded]:
        """Take a wide look at each candidate image, then closer ones at the likeliest."""
        candidates = [gather(pictures, wording.understand(text, len(pictures))) for pictures, text in questions]
        wide = [[Look.first(evidence) for evidence in found] for found in candidates]
        replies = iter(self._ask([look for own in wide for look in own]))
        steps = [
            [max(((look, next(replies)) for look in own), key=lambda step: step[1].opening[known[FOUND]])]
            for own in wide
        ]
        for _look in range(LOOKS - 1):
            rows = [(own, box) for own in steps if (box := _box(*own[-1])) is not None]
            looks = [Look.at(own[-1][0].evidence, box) for own, box in rows]
            for (own, _), look, reply in zip(rows, looks, self._ask(looks) if looks else (), strict=True):
                own.append((look, reply))
        return [_conclusion(own, known) for own in steps]


def _strides(reply: Reply) -> list[float]:
    return np.ravel(reply.strides["slices"]).tolist()


def _box(look: Look, reply: Reply) -> np.ndarray | None:
    return look.to_working(reply.numbers[:4, 0]) if len(reply.numbers) >= 4 else None


def _conclusion(steps: Sequence[tuple[Look, Reply]], known: dict[str, int]) -> Grounded:
    evidence = steps[0][0].evidence
    notes = [] if set(tokens(evidence.request.label)) <= known.keys() else ["the model was not trained on this label"]
    answered = [(look, reply, box) for look, reply in steps if (box := _box(look, reply)) is not None]
    if not answered:
        return Grounded("It is in none of the images.", (*notes, "nothing was found"))
    look, reply, box = answered[-1]
    if steps[0][1].opening[known[FOUND]] < 0.5:
        notes.append("the model doubts that the target is there")
    if len(answered) < LOOKS or iou(answered[-2][2].tolist(), box.tolist()) < 0.7:
        notes.append("the looks disagree")
    attention = None if reply.focus is None else mean_in_box(reply.focus[0], look.to_units(box))
    text = wording.answer_text(evidence.image, tuple(box * evidence.to_pixels))
    return Grounded(text, tuple(notes), attention, _strides(reply))
