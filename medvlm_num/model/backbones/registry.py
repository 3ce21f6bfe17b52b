"""The backbones by name."""

from __future__ import annotations

import inspect
from importlib import import_module
from typing import Any

from dicom_tools import InputError
from medvlm_num.model.backbones.base import Backbone

# Imported on use: the bundled model does not wait for transformers' auto classes.
BACKBONES = {
    "outline": "OutlineBackbone",
    "comparing": "ComparingBackbone",
    "compact": "CompactBackbone",
    "pretrained": "PretrainedBackbone",
}


def make_backbone(name: str, **options: Any) -> Backbone:
    """Build the backbone that a checkpoint's settings describe."""
    if name not in BACKBONES:
        raise InputError(f"unknown backbone {name!r}: expected one of {', '.join(BACKBONES)}")
    backbone = getattr(import_module(f"medvlm_num.model.backbones.{name}"), BACKBONES[name])
    signature = inspect.signature(backbone)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise InputError(f"the {name} backbone takes {', '.join(signature.parameters)}: {error}") from error
    return backbone(**options)
