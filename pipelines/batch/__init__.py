"""Measure many studies: resumably, in worker processes, into one result folder."""

from pipelines.batch.plan import Plan, make_plan
from pipelines.batch.runner import Summary, run_batch
from pipelines.batch.settings import Settings, read_settings
from pipelines.batch.task import Model

__all__ = ["Model", "Plan", "Settings", "Summary", "make_plan", "read_settings", "run_batch"]
