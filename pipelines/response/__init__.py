"""The RECIST 1.1 response over time, and the Fleischner mean diameter."""

from pipelines.response.lesions import patient_response, read_lesions
from pipelines.response.recist import Visit, assess_response, fleischner_mean_mm
from pipelines.response.time_points import DatedLesion

__all__ = ["DatedLesion", "Visit", "assess_response", "fleischner_mean_mm", "patient_response", "read_lesions"]
