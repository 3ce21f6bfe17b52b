"""RECIST 1.1 target response over time, and the Fleischner mean diameter."""

from pipelines.response.lesions import read_lesions
from pipelines.response.recist import Lesion, Visit, assess_response, fleischner_mean_mm

__all__ = ["Lesion", "Visit", "assess_response", "fleischner_mean_mm", "read_lesions"]
