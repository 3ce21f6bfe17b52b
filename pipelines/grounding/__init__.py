"""Write MedSeq-format tasks made from a user's scans."""

from pipelines.grounding.make import make_tasks

__all__ = ["make_tasks"]
