"""What a radiologist looks at: each finding's pictures, and the offline review page."""

from pipelines.review.page import publish

__all__ = ["publish"]
