"""Make a page as one file, with its style and its script."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from dicom_tools.windows import WINDOWS

_WEB = Path(__file__).parent / "web"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) ([\w$]+))", re.MULTILINE)


def render_page(findings: Iterable[dict[str, Any]], studies: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield index.html in pieces. `findings` and `studies` are the rows of the two tables, unrounded."""
    return _render(_WEB, "offline", findings=findings, studies=studies)


def render_live_page(web: Path, site: dict[str, Any]) -> str:
    """Return the page that live.html and live.js in the folder `web` make. Its script reads `site`."""
    return "".join(_render(web, "live", site=site))


def _render(web: Path, name: str, **values: Any) -> Iterator[str]:
    script = join_modules(web / f"{name}.js")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = Environment(loader=FileSystemLoader([web, _WEB]), autoescape=True).get_template(f"{name}.html")
    windows = [{"name": title.capitalize(), "level": w.level_hu, "width": w.width_hu} for title, w in WINDOWS.items()]
    return template.generate(script=Markup(script), script_hash=script_hash, windows=windows, **values)


def join_modules(entry: Path) -> str:
    """Join a JavaScript module and all that it imports into one script, since a page on disk cannot import.

    Each keeps its own scope. They may use named imports and exported declarations, and no cycles.
    """
    names: dict[Path, str] = {}
    parts = ['"use strict";']

    def add(path: Path) -> str:
        if (path := path.resolve()) not in names:
            source = path.read_text("utf-8")
            exported = ", ".join(name for _, name in _EXPORT.findall(source))
            body = _IMPORT.sub(lambda found: f"const {found[1]} = {add(path.parent / found[2])};", source)
            body = _EXPORT.sub(r"\1", body)
            names[path] = f"module{len(names)}"
            parts.append(f"// {path.name}\nconst {names[path]} = (() => {{\n{body}return {{ {exported} }};\n}})();")
        return names[path]

    add(entry)
    return "\n".join(parts)
