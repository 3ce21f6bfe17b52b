"""The offline review page."""

from pipelines.outputs.review.page import render_page

__all__ = ["render_page"]
