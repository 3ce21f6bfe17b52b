"""The job on one study that `medvlm measure` and `medvlm batch` share."""

from pipelines.study.job import Job
from pipelines.study.requests import Request, Scans, Target, study_id

__all__ = ["Job", "Request", "Scans", "Target", "study_id"]
