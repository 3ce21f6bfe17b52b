"""Measuring: from a point or a question to a finding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from medvlm_num.tasks.measuring.measurer import Measurer

__all__ = ["Measurer"]


def __getattr__(name: str) -> Any:
    if name == "Measurer":  # It builds on the lesion and organ tasks, which use this package's other modules.
        return import_module("medvlm_num.tasks.measuring.measurer").Measurer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
