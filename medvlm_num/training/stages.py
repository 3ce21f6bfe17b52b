"""The RNED paper's two stages: the projector alone, then the projector and LoRA."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dicom_tools import InputError
from medvlm_num.model.lora import add_lora
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import Record
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring.examples import RecordExamples


def prepare_stage(
    model: NumberVLM,
    *,
    lora: Mapping[str, Any] | None = None,
    cache_gb: float = 0.0,
) -> NumberVLM:
    """Ready a newly prepared model for a stage. A pretrained backbone's projector and `[NUM]` rows always train.

    Args:
        model: Changed in place, and returned.
        lora: The options of `add_lora`, or None for the first stage.
        cache_gb: The device's memory to spend on a frozen vision tower's features. It helps where examples repeat.
    """
    if model.backbone.origin:
        model.backbone.cache_gb = cache_gb  # type: ignore[assignment]
    return model if lora is None else add_lora(model, **lora)


def held_out_examples(records: Sequence[Record], settings: Settings, *, count: int) -> list[Prompt]:
    """Return `count` fixed examples, of the kinds that training draws, to validate on."""
    if not records:
        raise InputError("there are no records in the val split to validate on")
    examples = RecordExamples(records, settings)
    return [examples[index] for index in range(count)]
