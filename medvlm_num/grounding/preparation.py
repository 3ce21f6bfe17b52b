"""The model that a grounding training starts from."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from medvlm_num.backbones.vocabulary import extended
from medvlm_num.checkpoint import read_settings, read_weights
from medvlm_num.grounding.examples import GroundingExamples
from medvlm_num.model import NumberVLM
from medvlm_num.settings import Settings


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
    if model.backbone.origin:  # `prepare_stage` loads an adapter.
        return model
    own = model.state_dict()
    for name, saved in (read_weights(start_from) if start_from else {}).items():
        if name in own:  # New words add rows at the end of the token tables.
            own[name][: len(saved)] = saved
    return model
