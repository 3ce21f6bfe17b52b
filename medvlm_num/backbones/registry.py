"""The backbones by name."""

from __future__ import annotations

from typing import Any

from dicom_tools import InputError
from medvlm_num.backbones.base import Backbone
from medvlm_num.backbones.compact import CompactBackbone


def make_backbone(name: str, **options: Any) -> Backbone:
    """Build the backbone that a checkpoint's settings describe."""
    if name != "compact":
        raise InputError(f"unknown backbone {name!r}")
    return CompactBackbone(**options)
