"""The RNED paper's two stages: the projector alone, then the projector and LoRA."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from medvlm_num.checkpoint import load_weights
from medvlm_num.lora import add_lora
from medvlm_num.model import NumberVLM


def prepare_stage(
    model: NumberVLM,
    *,
    start_from: str | os.PathLike[str] | None = None,
    lora: Mapping[str, Any] | None = None,
    cache_gb: float = 0.0,
) -> NumberVLM:
    """Ready a newly prepared model for a stage. A pretrained backbone's projector and `[NUM]` rows always train.

    Args:
        model: Changed in place, and returned.
        start_from: The earlier stage's folder.
        lora: The options of `add_lora`, or None for the first stage.
        cache_gb: Host memory for a frozen vision tower's features. It helps where examples repeat.
    """
    if model.backbone.origin:
        model.backbone.cache_gb = cache_gb  # type: ignore[assignment]
        if start_from and not model.backbone.adapter:
            load_weights(model, start_from)
    return model if lora is None else add_lora(model, **lora)


def adamw(network: NumberVLM, *, lr: float, projector_lr: float) -> torch.optim.AdamW:
    """Return AdamW for what trains. The projector has its own rate, since each of its outputs sums many inputs."""
    trained = [(".projector." in name, weight) for name, weight in network.named_parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for in_projector, weight in trained if in_projector == part], "lr": rate}
        for part, rate in ((False, lr), (True, projector_lr))
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)
