"""The front end that the offline index.html and `medvlm view` share."""

from pipelines.outputs.review.page import render_live_page, render_page

__all__ = ["render_live_page", "render_page"]
