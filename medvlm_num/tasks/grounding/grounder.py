"""Answer questions with a model."""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dicom_tools import InputError
from medvlm_num.bundles import bundle_path
from medvlm_num.devices import pick_device
from medvlm_num.memory import TO_ANSWER, memory_advice
from medvlm_num.model.backbones.comparing import ComparingBackbone
from medvlm_num.model.backbones.words import WordBackbone
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Prompt, Reply
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.sources import find_model
from medvlm_num.tasks.grounding import answers, compact_looks, confidence, wording
from medvlm_num.tasks.grounding.answers import Grounded
from medvlm_num.tasks.grounding.compact import answer_by_looks
from medvlm_num.tasks.grounding.evidence import gather_either_way
from medvlm_num.tasks.grounding.labels import TaughtLabels
from medvlm_num.tasks.grounding.scoring import parse_box
from medvlm_num.tasks.grounding.search import ANCHOR, BOX, Pursuit, traces
from medvlm_num.tasks.grounding.understanding import BUNDLED, Asked, shipped_reader, understand
from medvlm_num.tasks.grounding.whole import whole_prompt
from medvlm_num.text import join_numbers
from medvlm_num.views import UNITS, mean_in_box

FORMAT_INSTRUCTION = " Answer with the box in pixels as (x1,y1),(x2,y2)."
_CLEAR = 0.7  # The least sureness of the reader that draws no note.
_UNCALIBRATED_CUTOFF = 0.5  # For the IoU that the encoder expects, in a model without a fitted confidence.


def boxes_said(model: NumberVLM, found: Sequence[Pursuit]) -> list[tuple[np.ndarray, Reply]]:
    """Ask the decoder for each search's box, and return it in the image's pixels, with the reply.

    Where the decoder says no box, the one that it was to correct stands.
    """
    replies = generate(model, [trace.prompt() for trace in found], max_tokens=32, max_numbers=4, draft=BOX)
    units = [reply.numbers[:4, 0] if len(reply.numbers) >= 4 else ANCHOR for reply in replies]
    return [(trace.to_pixels(own), reply) for trace, own, reply in zip(found, units, replies, strict=True)]


class Grounder:
    """Answers from a question's images and words alone.

    Args:
        model: A bundle folder, a pretrained VLM's hub name or folder, or a model in memory. By default the bundled one.
        device: "cpu", "cuda" or "cuda:N". By default a GPU if there is one.

    Attributes:
        identity: Changes with the model.
        batch_size: How many questions to ask at a time.
        taught: The labels that a model of the bundled design was trained on.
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
        self.batch_size = 32 if isinstance(model.backbone, WordBackbone) else 1
        self.taught = TaughtLabels(model.backbone.taught if isinstance(model.backbone, ComparingBackbone) else ())
        if isinstance(model.backbone, WordBackbone) and not model.settings.grounds:
            raise InputError(f"the model {self.name} was not trained to ground: train it with the {BUNDLED} bundle")

    @memory_advice(TO_ANSWER)
    def __call__(self, questions: Sequence[Asked]) -> list[Grounded]:
        """Answer a batch of (pictures, text)."""
        backbone = self.model.backbone
        if not (questions and isinstance(backbone, WordBackbone)):
            return [self._whole(pictures, text) for pictures, text in questions]
        requests = understand(
            backbone.reader if isinstance(backbone, ComparingBackbone) else shipped_reader(), questions
        )
        requests = [replace(request, label=self.taught.spelt(request.label)) for request in requests]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            candidates = list(pool.map(gather_either_way, [pictures for pictures, _ in questions], requests))
        if not isinstance(backbone, ComparingBackbone):
            return answer_by_looks(candidates, self._generate, self.model.settings.views, backbone.vocabulary.ids)
        found = traces(backbone, candidates)
        said = zip(found, boxes_said(self.model, found), strict=True)
        return [self._conclusion(trace, box, reply) for trace, (box, reply) in said]

    def _conclusion(self, trace: Pursuit, box: np.ndarray, reply: Reply) -> Grounded:
        evidence, look, fit = trace.evidence, trace.close.look, self.model.settings.calibration
        request = evidence.request
        chance = request.sureness * confidence.confidence(confidence.signs(trace, self.taught), fit) if fit else None
        doubts = {
            answers.DOUBTFUL: trace.promise < _UNCALIBRATED_CUTOFF
            if chance is None
            else chance < fit[confidence.CUTOFF],
            answers.UNTAUGHT: request.kind == wording.LABEL and request.label not in self.taught,
            answers.UNCLEAR: request.sureness < _CLEAR,
            answers.NOTHING_TO_SEE: evidence.is_empty,
            answers.UNCORRECTED: len(reply.numbers) < 4,
            answers.UNMARKED: evidence.lacks_mark,
        }
        notes = tuple(note for note, holds in doubts.items() if holds)
        attention = mean_in_box(trace.close.chances, look.to_look(box / evidence.to_pixels) * UNITS / look.size)
        text, rounded = wording.answer_text(evidence.image, tuple(box)), None if chance is None else round(chance, 3)
        return Grounded(text, notes, attention, answers.strides_of(reply), rounded)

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
        return Grounded(text, () if trained else (answers.UNTRAINED,), strides=answers.strides_of(reply))

    def _generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        # The benchmark always has an answer, so doubt goes into a note and the likeliest box is still given.
        (nothing,) = self.model.backbone.answer_ids(compact_looks.NOTHING)
        return generate(
            self.model, prompts, max_tokens=32, max_numbers=4, draft=compact_looks.BOX, never_open_with=nothing
        )
