"""The model that a training starts from: new, or a saved one with room for what the records teach."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from medvlm_num.backbones.vocabulary import extended
from medvlm_num.checkpoint import continue_from, read_settings
from medvlm_num.model import NumberVLM
from medvlm_num.records import Record
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.questions import normalised
from medvlm_num.text import split_numbers


def prepare_model(
    records: Sequence[Record],
    *,
    start_from: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> NumberVLM:
    """Build the model to train on `records`.

    It claims only what they teach: whatever a saved model knew beyond them fades in training, unchecked, and is
    declined afterwards.

    Args:
        records: The train split.
        start_from: A bundle folder whose weights and settings to start from.
        settings: Changes to those settings, as plain data.
        seed: For the new weights.
    """
    base = (read_settings(start_from) if start_from else Settings()).updated(settings or {})
    talks = [record for record in records if record.kind == "conversation"]
    structures = sorted({record.name for record in records if record.kind == "structure"})
    taught: dict[str, Any] = {
        "structures": structures,
        "measures_points": any(record.kind in ("lesion", "vessel") and record.mask for record in records),
        "questions": sorted({normalised(record.question) for record in talks}),
        "calibration": {},
    }
    if base.backbone["name"] == "compact":
        texts = [form.POINT_QUESTION, form.NOTHING, form.structure_question(" ".join(structures))]
        texts += [form.answer_for(form.LESION), form.VESSEL]
        texts += [split_numbers(text)[0] for record in talks for text in (record.question, record.answer)]
        taught["backbone"] = {"words": extended(base.backbone.get("words", []), texts)}
    torch.manual_seed(seed)
    model = NumberVLM(base.updated(taught))
    if start_from:
        continue_from(model, start_from)
    return model
