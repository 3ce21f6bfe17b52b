"""Free questions about a scan, as question-and-answer records teach them."""

from __future__ import annotations

import re

from dicom_tools import Answer, Measurement, Volume
from medvlm_num.generation import generate
from medvlm_num.model import NumberVLM
from medvlm_num.prompt import Prompt
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.measuring.looks import whole_view
from medvlm_num.tasks.measuring.questions import named_slice
from medvlm_num.text import join_numbers, split_numbers
from medvlm_num.views import View, to_channels


def conversation_prompt(volume: Volume, question: str, settings: ViewSettings) -> tuple[Prompt, View]:
    """Put a question to the image that it names, or else to evenly spaced slices of an axial volume."""
    view = whole_view(volume, named_slice(volume, question), settings)
    text, values = split_numbers(question)
    images = to_channels(view.sample())
    return Prompt(images, text, tuple(map(float, values)), view.field_mm / view.size, view.step_mm), view


def converse(model: NumberVLM, volume: Volume, question: str) -> Answer:
    """Answer in the model's own words. Such numbers have no calipers, so they always need review."""
    prompt, view = conversation_prompt(volume, question, model.settings.views)
    (reply,) = generate(model, [prompt])
    # A number takes the unit that ends its run, as in "[NUM] x [NUM] mm". One without a unit is no measurement.
    units = re.findall(r"\[NUM\](?=(?:(?:\W|\b(?:x|by|to|NUM)\b)*(mm ?[23]|mm|hu)\b)?)", reply.text, re.IGNORECASE)
    measurements = tuple(
        Measurement("stated value", value, low, high, unit.replace(" ", "").replace("hu", "HU"))
        for (value, low, high), unit in zip(reply.numbers.tolist(), units, strict=True)
        if unit
    )
    k = view.ks[0] if len(view.ks) == 1 else None
    return Answer(
        "review",
        join_numbers(reply.text, reply.numbers[:, 0].tolist()),
        measurements,
        reason="a free-text answer has no calipers to check it by",
        key_slice=k,
        image=None if k is None else volume.sources[k],
        strides=reply.strides,
    )
