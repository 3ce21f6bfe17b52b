"""Backbones: a vision encoder, a projector and a RoPE decoder behind one interface."""

from medvlm_num.model.backbones.base import Backbone, Embedded
from medvlm_num.model.backbones.registry import make_backbone

__all__ = ["Backbone", "Embedded", "make_backbone"]
