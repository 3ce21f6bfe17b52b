"""Free questions to a tuned model, as question-and-answer records teach them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dicom_tools import Answer, Measurement, Volume
from medvlm_num.conformal import MIN_CASES, needed
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import NUM, Prompt, Reply
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.questions import named_slice, normalised
from medvlm_num.records import Record
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.measuring.looks import whole_view
from medvlm_num.text import find_measurements, join_numbers, split_numbers
from medvlm_num.views import View, to_channels

MAX_TOKENS = 256
MAX_ANSWERS = 200  # More would hardly move a margin.
NOT_A_MEASUREMENT = "Not a measurement. The model says: "

_NO_CALIPERS = "a free-text answer has no calipers to check it by"
# A number takes the unit that ends its run, as in "[NUM] x [NUM] mm". One without a unit is no measurement.
_UNIT = re.compile(r"\[NUM\](?=(?:(?:[^\w.,;]|\b(?:x|by|to|NUM)\b)*(mm ?[23]|mm|hu)\b)?)", re.IGNORECASE)


def conversation_prompt(volume: Volume, question: str, settings: ViewSettings) -> tuple[Prompt, View]:
    """Put a question to the image that it names, or else to evenly spaced slices of an axial volume."""
    view = whole_view(volume, named_slice(volume, question), settings)
    text, values = split_numbers(question)
    images = to_channels(view.sample())
    return Prompt(images, text, tuple(map(float, values)), view.field_mm / view.size, view.step_mm), view


def converse(model: NumberVLM, volume: Volume, question: str) -> Answer:
    """Answer in the model's own words. Such numbers have no calipers, so they always need review.

    A pretrained VLM gives each number's interval in the text. Its numbers are measurements only for a question that
    it was taught, and in a unit that was calibrated for that question.
    """
    settings = model.settings
    prompt, view = conversation_prompt(volume, question, settings.views)
    (reply,) = generate(model, [prompt], max_tokens=MAX_TOKENS)
    k = view.ks[0] if len(view.ks) == 1 else None
    image = None if k is None else volume.sources[k]
    answer = Answer("review", "", reason=_NO_CALIPERS, key_slice=k, image=image, strides=reply.strides)
    taught, numbers = normalised(question) in settings.questions, _stated(reply)
    if taught and settings.answer_margins is None:
        return replace(answer, text=plain_text(reply), measurements=tuple(m for m in numbers if m.unit))
    margins = (settings.answer_margins or {}).get(normalised(question), {}) if taught else {}
    numbers = [replace(m, low=m.low - margins.get(m.unit, 0), high=m.high + margins.get(m.unit, 0)) for m in numbers]
    measurements = tuple(m for m in numbers if m.unit in margins)
    text, reasons = with_intervals(reply.text, numbers), [_NO_CALIPERS]
    if not taught:
        reasons = ["this model was not trained for that question, so its answer is a guess"]
    elif len(measurements) < len(numbers):
        reasons.append(f"{'its other' if measurements else 'its'} numbers are not calibrated for that question")
    if any(m.low < m.high for m in numbers):
        reasons.append("brackets hold the model's 90% intervals")
    if not measurements and (not taught or numbers or find_measurements(text)):
        text = NOT_A_MEASUREMENT + text
    return replace(answer, text=text, measurements=measurements, reason="; ".join(reasons))


def plain_text(reply: Reply) -> str:
    """Return a reply with its numbers written out, to one decimal."""
    return join_numbers(reply.text, reply.numbers[:, 0].tolist())


def with_intervals(template: str, numbers: Sequence[Measurement]) -> str:
    """Fill each `[NUM]` with a value, and with its interval where the codec gives one."""
    slots = [f"{NUM} ({NUM} to {NUM})" if m.low < m.high else NUM for m in numbers]
    values = [value for m in numbers for value in ((m.value, m.low, m.high) if m.low < m.high else (m.value,))]
    first, *rest = template.split(NUM)
    return join_numbers(first + "".join(slot + piece for slot, piece in zip(slots, rest, strict=True)), values)


def _stated(reply: Reply) -> list[Measurement]:
    """Return each of a reply's numbers, with an empty unit if it has none."""
    units = (unit.replace(" ", "").lower().replace("hu", "HU") for unit in _UNIT.findall(reply.text))
    rows = zip(reply.numbers.tolist(), units, strict=True)
    return [Measurement("stated value", value, low, high, unit) for (value, low, high), unit in rows]


def sizes_in(text: str) -> list[tuple[float, str]]:
    """Return the value and the unit of each measurement in a text."""
    return [(value, mention.unit) for mention in find_measurements(text) for value in mention.values]


def stated_sizes(model: NumberVLM, volume: Volume, question: str) -> list[Measurement]:
    """Return every number with a unit in a tuned model's reply, calibrated or not."""
    prompt, _ = conversation_prompt(volume, question, model.settings.views)
    return [m for m in _stated(generate(model, [prompt], max_tokens=MAX_TOKENS)[0]) if m.unit]


def calibrate_answers(model: NumberVLM, records: Sequence[Record]) -> dict[str, dict[str, float]] | None:
    """Return `Settings.answer_margins`, by split conformal prediction on held-out conversations."""
    if not model.backbone.origin:
        return None
    taught, by_question = set(model.settings.questions), defaultdict(list)
    for record in records:
        if (question := normalised(record.question)) in taught and sizes_in(record.answer):
            by_question[question].append(record)
    enough = {question: asked[:MAX_ANSWERS] for question, asked in by_question.items() if len(asked) >= MIN_CASES}
    return {question: margins for question, asked in enough.items() if (margins := _margins(model, asked))}


def _margins(model: NumberVLM, records: Sequence[Record]) -> dict[str, float]:
    misses, answers = defaultdict(list), defaultdict(set)
    for index, record in enumerate(records):
        said, truths = stated_sizes(model, record.read_scan(), record.question), sizes_in(record.answer)
        if [m.unit for m in said] == [unit for _, unit in truths]:
            for m, (truth, unit) in zip(said, truths, strict=True):
                misses[unit].append(max(m.low - truth, truth - m.high, 0))
                answers[unit].add(index)
    return {
        unit: round(needed(missed, len(missed)), 3)
        for unit, missed in misses.items()
        if len(answers[unit]) >= MIN_CASES
    }
