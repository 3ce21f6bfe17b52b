"""Any question, put to a pretrained VLM. One that was never trained to measure answers with text, and only text."""

from __future__ import annotations

import re
from dataclasses import replace

from dicom_tools import Answer, Volume
from dicom_tools.windows import WINDOWS
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.questions import named_slice, normalised
from medvlm_num.tasks.measuring import conversation
from medvlm_num.tasks.measuring.looks import whole_view

SLICES = 4
MAX_TOKENS = 128
# The words that call for each window, when the question names none.
_CALLED_FOR = {
    "soft tissue": "mediastin",
    "lung": "lung|pulmonary|pneumo|emphysema|bronch|airway|ground glass",
    "bone": "bone|bony|fracture|vertebra|spine|ribs?\\b|skull|osseous",
    "brain": "brain|cerebr|intracranial",
    "liver": "liver|hepatic",
}


def window_for(question: str) -> str:
    """Return the window that a question names, or else the first that its words call for."""
    text = normalised(question)
    named = [name for name in _CALLED_FOR if f"{name} window" in text]
    implied = [name for name, words in _CALLED_FOR.items() if re.search(rf"\b(?:{words})", text)]
    return [*named, *implied, "soft tissue"][0]


def free_text_prompt(volume: Volume, question: str, model: NumberVLM) -> tuple[Prompt, tuple[int, ...]]:
    """Show the image that a question names, or else evenly spaced ones, in grey. Return their k too."""
    views = replace(model.settings.views, structure_px=model.backbone.image_px, max_slices=SLICES)  # type: ignore[arg-type]
    view = whole_view(volume, named_slice(volume, question), views)
    images = WINDOWS[window_for(question)].scaled(view.sample())[:, None].repeat(4, 1)
    return Prompt(images, question.strip().replace(NUM, "NUM"), (), view.field_mm / view.size, view.step_mm), view.ks


def _is_tuned(model: NumberVLM) -> bool:
    """Tell whether its projector was trained on our views, so that it must be shown those."""
    return bool(model.settings.structures or model.settings.measures_points or model.settings.questions)


def plain_answer(model: NumberVLM, volume: Volume, question: str) -> str:
    """Return the model's own words and numbers about an axial volume, with nothing added, for scoring."""
    if _is_tuned(model):
        prompt, _ = conversation.conversation_prompt(volume, question, model.settings.views)
    else:
        prompt, _ = free_text_prompt(volume, question, model)
    return conversation.plain_text(generate(model, [prompt], max_tokens=conversation.MAX_TOKENS)[0])


def answer_in_text(model: NumberVLM, volume: Volume, question: str) -> Answer:
    """Answer a question that the model was not taught, about an axial volume. That yields no measurement."""
    if _is_tuned(model):
        return conversation.converse(model, volume, question)
    prompt, ks = free_text_prompt(volume, question, model)
    (reply,) = generate(model, [prompt], max_tokens=MAX_TOKENS)
    numbers = [str(number) for k in ks if (number := volume.sources[k].number) is not None]
    shown = f"image{'s' * (len(ks) > 1)} {', '.join(numbers)}" if numbers else f"{len(ks)} axial slices"
    reason = (
        "this model was never trained to measure, so any number that it gives is a guess, not a measurement. "
        f"It saw {shown} in a {window_for(question)} window"
    )
    k = ks[0] if len(ks) == 1 else None
    return Answer(
        "review",
        conversation.NOT_A_MEASUREMENT + conversation.plain_text(reply),
        reason=reason,
        key_slice=k,
        image=None if k is None else volume.sources[k],
        strides=reply.strides,
    )
