"""index.html: one file with its data, style and script."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup


def render_page(findings: Iterable[dict[str, Any]], studies: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield the page in pieces. `findings` and `studies` are the rows of the two tables, unrounded."""

    def read(name: str) -> str:
        return files(__package__).joinpath(name).read_text("utf-8")

    script = "\n".join(map(read, ("viewer.js", "table.js")))
    template = Environment(autoescape=True).from_string(read("page.html"))
    return template.generate(
        findings=findings,
        studies=studies,
        style=Markup(read("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
