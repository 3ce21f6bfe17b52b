"""Follow lesions from an earlier scan to a later one."""

from pipelines.followup.prior import read_prior
from pipelines.followup.tracking import follow_up

__all__ = ["follow_up", "read_prior"]
