"""Measuring: from a point or a question to a finding."""

from medvlm_num.measuring.measurer import Measurer

__all__ = ["Measurer"]
