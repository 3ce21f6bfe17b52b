"""Measuring: from a point or a question to a finding."""

from medvlm_num.tasks.measuring.measurer import Measurer

__all__ = ["Measurer"]
