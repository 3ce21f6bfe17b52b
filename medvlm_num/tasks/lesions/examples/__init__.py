"""Training examples for the lesion encoder, made on the fly from records."""

from medvlm_num.tasks.lesions.examples.dataset import LesionExamples

__all__ = ["LesionExamples"]
