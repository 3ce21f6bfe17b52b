"""The model that a grounding training starts from."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from medvlm_num.checkpoint import continue_from, read_settings
from medvlm_num.model.backbones.comparing import ComparingBackbone, shipped_part
from medvlm_num.model.backbones.comparing_encoder import COLOURS
from medvlm_num.model.backbones.vocabulary import extended
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import Settings
from medvlm_num.tasks.grounding import compact
from medvlm_num.tasks.grounding.examples import GroundingExamples
from medvlm_num.tasks.measuring.preparation import backbone_to_train


def grounding_settings(
    changes: Mapping[str, Any],
    start_from: str | os.PathLike[str] | None = None,
    output_dir: str | os.PathLike[str] | None = None,
) -> Settings:
    """Return the default settings, or those of the bundle `start_from`, with changes.

    Backbone options without a name are the compact one's. Without any options, a training into `output_dir` builds
    the bundled design, unless that folder holds an unfinished training of a compact backbone.
    """
    options = changes.get("backbone") or {}
    if start_from:
        base = read_settings(start_from)
    elif output_dir and not options and backbone_to_train(output_dir) != "compact":
        base = Settings(backbone={"name": "comparing"})
    else:
        base = Settings()
    return base.updated({**changes, "grounds": True})


def grounding_model(
    examples: GroundingExamples, *, start_from: str | os.PathLike[str] | None = None, seed: int = 0
) -> NumberVLM:
    """Build a model that knows the examples' labels, with the weights of the bundle `start_from`."""
    settings, options = examples.settings, examples.settings.backbone
    if examples.design == "compact":
        words = extended(options.get("words", []), [*compact.TEXTS, *examples.labels])
        settings = settings.updated({"backbone": {"words": words}})
    elif examples.design == "comparing":
        taught = {*options.get("taught", ()), *examples.labels} - {""}
        settings = settings.updated({"backbone": {"taught": sorted(taught)}})
    torch.manual_seed(seed)
    model = NumberVLM(settings)
    if start_from:
        continue_from(model, start_from)
    if isinstance(model.backbone, ComparingBackbone):
        if not start_from:
            _start_from_measuring(model.backbone)
        model.requires_grad_(False)  # The other parts learn afterwards, in `finish_training`.
        trunk = model.backbone.comparer.requires_grad_(True).trunk
        for part in (
            trunk.conv1,
            trunk.stages[0],
        ):  # Edges and textures are learnt already, and cost a third of a step.
            part.requires_grad_(False)
    return model


def _start_from_measuring(backbone: ComparingBackbone) -> None:
    """Copy the measuring model's anatomy encoder, whose first inputs are three windowed slices and a wide window."""
    anatomy, own = shipped_part("ct_measurement", "anatomy"), backbone.comparer.state_dict()
    stem = anatomy["trunk.conv1.weight"][:, :COLOURS].float()
    # A picture has one window, so its grey stands in for the wide one too.
    anatomy["trunk.conv1.weight"] = torch.cat([stem[:, :3] + stem[:, 3:] / 6, stem[:, 3:] / 6], 1)
    backbone.comparer.load_state_dict(own | {name: anatomy[name] for name in own.keys() & anatomy.keys()})
