"""Training and evaluation records from masks, DICOM annotations, DeepLesion and conversations."""

from pipelines.data.collection import Choices
from pipelines.data.sources import make_records

__all__ = ["Choices", "make_records"]
