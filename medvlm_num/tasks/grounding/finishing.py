"""The end of a grounding training: teach the reader and the decoder, and fit the confidence."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from tqdm import trange

from medvlm_num.model.backbones.comparing import ComparingBackbone, shipped_part
from medvlm_num.model.backbones.request_reader import Utterance
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.tasks.grounding import confidence, wording
from medvlm_num.tasks.grounding.evidence import gather
from medvlm_num.tasks.grounding.examples import GroundingExamples
from medvlm_num.tasks.grounding.grounder import boxes_said
from medvlm_num.tasks.grounding.labels import TaughtLabels, said
from medvlm_num.tasks.grounding.maker import Made, TaskMaker
from medvlm_num.tasks.grounding.phrasing import worded
from medvlm_num.tasks.grounding.questions import TASKS
from medvlm_num.tasks.grounding.scoring import iou
from medvlm_num.tasks.grounding.search import BOX, Pursuit, traces
from medvlm_num.tasks.grounding.understanding import BUNDLED, parsed, picture_facts
from medvlm_num.training.engine import LossInferer, rate_share
from medvlm_num.training.optimizer import Muon

EXAMPLES_PER_TRACE, EXAMPLES_PER_CALIBRATION = 20, 40  # These stages grow with the first.
FEWEST_TRACES, FEWEST_STEPS = 16, 80  # In which a new decoder learns the form of its answers.
DECODER_BATCH, DECODER_REPEATS, DECODER_RATE = 32, 10, 0.003
READER_BATCH, READER_RATE, READER_PICTURES = 48, 0.002, 2400
_AT_ONCE = 16
_FOUND_IOU = 0.2  # The decoder corrects boxes. It cannot mend one that lies elsewhere.
_ODD_LABEL_SHARE, _OTHER_COUNT_SHARE, _UNTAUGHT_SHARE = 0.3, 0.2, 0.15
_DROPPED_SHARE, _SWAPPED_SHARE = 0.04, 0.06  # Of a wording's words, so that the reader leans on no single one.
_SPARE_INDEX = 2**40  # Beyond any that the first stage draws.


def finish_training(
    model: NumberVLM,
    examples: GroundingExamples,
    *,
    seen: int,
    start_from: str | os.PathLike[str] | None = None,
    reader_steps: int = 0,
) -> None:
    """Run the bundled design's later stages. Other backbones have none.

    Args:
        examples, seen: The first stage's stream, and how many examples it drew.
        start_from: The bundle that the model started from.
        reader_steps: For how long to train the reader. A new model that is given none takes the bundled one's.
    """
    backbone = model.backbone
    if not isinstance(backbone, ComparingBackbone):
        return
    model.eval()
    if not start_from:
        own, shipped = (
            backbone.reader.state_dict(),
            shipped_part("ct_measurement" if reader_steps else BUNDLED, "reader"),
        )
        shared = {name: w for name, w in shipped.items() if name in own and own[name].shape == w.shape}
        backbone.reader.load_state_dict(own | shared)
    if reader_steps:
        teach_reader(backbone, examples, reader_steps)
    teach_decoder(model, examples, max(seen // EXAMPLES_PER_TRACE, FEWEST_TRACES), is_new=not start_from)
    fit = calibrated(model, examples, seen // EXAMPLES_PER_CALIBRATION)
    model.settings = replace(model.settings, calibration=fit)
    if not fit:
        print("Its answers will have no confidence: that takes a longer training, and scans in the calibration split.")


def _train(part: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float, what: str) -> None:
    optimizer = Muon(part, rate)
    for step in trange(steps, desc=f"teaching the {what}", disable=None):
        for group in optimizer.param_groups:
            group["lr"] = rate * rate_share((step + 0.5) / steps, 0.04)
        loss().backward()
        torch.nn.utils.clip_grad_norm_(part.parameters(), 3.0)
        optimizer.step()
        optimizer.zero_grad()
    part.eval()


def _drawn(examples: GroundingExamples) -> Iterator[Made]:
    for index in itertools.count(_SPARE_INDEX):
        yield examples.draw(index, np.random.default_rng([examples.seed, index]))


def _in_turns(maker: TaskMaker, rng: Generator) -> Iterator[Made]:
    """Yield as many questions of one task as of another, or none if the cases give none."""
    for task in itertools.cycle(filter(maker.can_make, TASKS)):
        yield maker.make(task, rng)


def teach_reader(backbone: ComparingBackbone, examples: GroundingExamples, steps: int) -> None:
    """Train on wordings that never repeat, each with the figures of a real question's pictures."""
    reader, rng, by_kind = backbone.reader, np.random.default_rng(examples.seed), defaultdict(list)
    questions = _in_turns(examples.maker, rng) if examples.maker else _drawn(examples)
    for made in itertools.islice(questions, READER_PICTURES):
        if made.request.kind == wording.LABEL and rng.random() < _OTHER_COUNT_SHARE:
            made = replace(made, pictures=(made.pictures * 2)[: rng.integers(2, 7)])
        by_kind[made.request.kind].append((made.request, len(made.pictures), picture_facts(made.pictures)[0]))
    kinds, vocabulary = list(by_kind.values()), [word for word in reader.words.vocabulary if word.isalpha()]

    def any_word() -> str:
        return vocabulary[rng.integers(len(vocabulary))]

    def reading() -> Utterance:
        pool = kinds[rng.integers(len(kinds))]
        request, count, facts = pool[rng.integers(len(pool))]
        if request.kind == wording.LABEL:
            label = said(examples.labels[rng.integers(len(examples.labels))], rng)
            label = (
                " ".join(any_word() for _ in range(rng.integers(1, 4))) if rng.random() < _ODD_LABEL_SHARE else label
            )
            request = replace(request, label=label, target=int(rng.integers(count)) if rng.random() < 0.2 else None)
        question = worded(request, count, rng)
        own = parsed(question.marked, facts, count).reading
        own = replace(own, kind=wording.KINDS.index(request.kind), after_source=question.after_source)
        return _roughened(own, any_word, rng)

    torch.manual_seed(examples.seed)
    reader.requires_grad_(True).train()
    _train(reader, lambda: reader.reading_loss([reading() for _ in range(READER_BATCH)]), steps, READER_RATE, "reader")
    reader.requires_grad_(False)


def _roughened(reading: Utterance, any_word: Callable[[], str], rng: Generator) -> Utterance:
    """Drop a few words and swap a few for any other, but none that holds a number, a box or the label."""
    free = ~np.logical_or(reading.may_name, reading.in_label) & [word not in "$^" for word in reading.words]
    draws = np.where(free, rng.random(len(free)), 0.5)
    kept = np.flatnonzero(draws > _DROPPED_SHARE).tolist()
    words = [any_word() if draws[at] > 1 - _SWAPPED_SHARE else reading.words[at] for at in kept]
    may_name, in_label = ([flags[at] for at in kept] for flags in (reading.may_name, reading.in_label))
    named = kept.index(reading.named) if reading.named >= 0 else -1
    return replace(reading, words=words, may_name=may_name, in_label=in_label, named=named)


def _traced(model: NumberVLM, questions: Iterator[Made], count: int) -> Iterator[list[tuple[Made, Pursuit]]]:
    assert isinstance(model.backbone, ComparingBackbone)
    for start in trange(0, count, _AT_ONCE, desc="searching", disable=None):
        if not (batch := list(itertools.islice(questions, min(_AT_ONCE, count - start)))):
            return
        found = traces(model.backbone, [gather(made.pictures, made.request) for made in batch])
        yield list(zip(batch, found, strict=True))


def teach_decoder(model: NumberVLM, examples: GroundingExamples, count: int, *, is_new: bool) -> None:
    """Search `count` questions, and train the decoder to give the true box from what was seen."""
    prompts, rng, backbone = list[Prompt](), np.random.default_rng(examples.seed), model.backbone
    assert isinstance(backbone, ComparingBackbone)
    # Choosing the image is not the decoder's part, so only the right one is searched.
    questions = (replace(made, request=replace(made.request, target=made.image)) for made in _drawn(examples))
    for made, trace in (pair for batch in _traced(model, questions, count) for pair in batch):
        truth = np.array(made.box) / trace.evidence.to_pixels
        if iou(trace.anchor, truth) > _FOUND_IOU or not prompts:
            prompts.append(replace(trace.prompt(), answer=BOX, answer_values=tuple(trace.to_units(truth).tolist())))
    torch.manual_seed(examples.seed)
    model.requires_grad_(True).train()
    for part in (backbone.reader, backbone.comparer):
        part.requires_grad_(False)

    def loss() -> Tensor:
        return LossInferer()([prompts[n] for n in rng.integers(len(prompts), size=DECODER_BATCH)], model)["loss"]

    steps = max(1 + DECODER_REPEATS * len(prompts) // DECODER_BATCH, FEWEST_STEPS * is_new)
    _train(model, loss, steps, DECODER_RATE if is_new else DECODER_RATE / 10, "decoder")


def calibrated(model: NumberVLM, examples: GroundingExamples, count: int) -> dict[str, float]:
    """Answer `count` questions about the calibration split, and fit the confidence to how they fared."""
    if count < 2 * confidence.FEWEST_EACH or not (cases := examples.cases("calibration")):
        return {}
    assert isinstance(model.backbone, ComparingBackbone)
    maker, rng, taught = TaskMaker(cases), np.random.default_rng(examples.seed), TaughtLabels(model.backbone.taught)
    untaught = [word for word in model.backbone.reader.words.vocabulary if word.isalpha() and word not in taught]

    def sometimes_untaught(made: Made) -> Made:
        if made.request.label and rng.random() < _UNTAUGHT_SHARE:
            return replace(made, request=replace(made.request, label=untaught[rng.integers(len(untaught))]))
        return made

    figures, overlaps = [], []
    for batch in _traced(model, map(sometimes_untaught, _in_turns(maker, rng)), count):
        for (made, trace), (box, _) in zip(batch, boxes_said(model, [trace for _, trace in batch]), strict=True):
            figures.append(confidence.signs(trace, taught))
            overlaps.append(iou(box, made.box) * (trace.evidence.image == made.image))
    return confidence.fitted(figures, np.array(overlaps))
