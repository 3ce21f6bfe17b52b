"""Measure things on CT with a vision-language model whose numbers are numbers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from medvlm_num.rned import apply_rned, load_rned
    from medvlm_num.stock_modix import apply_modix
    from medvlm_num.tasks.measuring import Measurer
    from medvlm_num.text import find_measurements

__all__ = ["Measurer", "apply_modix", "apply_rned", "find_measurements", "load_rned"]

# Loaded on first use, so that reading text or finding a bundle does not import torch.
_HOMES = {
    "Measurer": "medvlm_num.tasks.measuring",
    "find_measurements": "medvlm_num.text",
    "apply_modix": "medvlm_num.stock_modix",
    "apply_rned": "medvlm_num.rned",
    "load_rned": "medvlm_num.rned",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
