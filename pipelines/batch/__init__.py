"""Measure many studies: resumably, in worker processes, into one result folder."""

from pipelines.batch.plan import Plan, make_plan
from pipelines.batch.runner import BatchSummary, run_batch
from pipelines.batch.settings import SiteSettings, read_settings
from pipelines.batch.task import Model

__all__ = ["Model", "Plan", "SiteSettings", "BatchSummary", "make_plan", "read_settings", "run_batch"]
