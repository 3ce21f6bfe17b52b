"""Training examples for measuring, drawn from records."""

from medvlm_num.tasks.measuring.examples.dataset import RecordExamples

__all__ = ["RecordExamples"]
