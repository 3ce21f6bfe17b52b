"""RNED round any transformers causal language model or supported VLM."""

from medvlm_num.rned.module import Number, Rned, RnedReply, apply_rned
from medvlm_num.rned.saving import load_rned

__all__ = ["Number", "Rned", "RnedReply", "apply_rned", "load_rned"]
