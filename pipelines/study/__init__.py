"""The job on one study, with the sources that only the command has: its annotations, and earlier studies."""

from pipelines.results.locating import open_scans, scans_of
from pipelines.study.job import Prior, StudyJob, priors

__all__ = ["Prior", "StudyJob", "open_scans", "priors", "scans_of"]
