"""The job on one study, which the command, the batch and the bundle share. Imports no torch."""

from medvlm_num.study.job import Job, Observation
from medvlm_num.study.request import Request
from medvlm_num.study.scans import Scans, Target

__all__ = ["Job", "Observation", "Request", "Scans", "Target"]
