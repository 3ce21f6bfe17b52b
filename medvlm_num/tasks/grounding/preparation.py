"""The model that a grounding training starts from."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from medvlm_num.backbones.vocabulary import extended
from medvlm_num.checkpoint import continue_from, read_settings
from medvlm_num.model import NumberVLM
from medvlm_num.settings import Settings
from medvlm_num.tasks.grounding.examples import GroundingExamples


def grounding_settings(changes: Mapping[str, Any], start_from: str | os.PathLike[str] | None = None) -> Settings:
    """Return the default settings, or those of the bundle `start_from`, with changes."""
    return (read_settings(start_from) if start_from else Settings()).updated({**changes, "grounds": True})


def grounding_model(
    examples: GroundingExamples, *, start_from: str | os.PathLike[str] | None = None, seed: int = 0
) -> NumberVLM:
    """Build a model whose vocabulary holds the examples' labels, with the weights of the bundle `start_from`."""
    settings = examples.settings
    if examples.takes_looks:
        settings = settings.updated(
            {"backbone": {"words": extended(settings.backbone.get("words", []), examples.texts())}}
        )
    torch.manual_seed(seed)
    model = NumberVLM(settings)
    if start_from:
        continue_from(model, start_from)
    return model
