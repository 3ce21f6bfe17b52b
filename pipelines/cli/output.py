"""Results on standard output: as JSON, or as a table."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any


def print_json(result: Any) -> None:
    """Print dataclasses, and lists and dicts of them, under their Python attribute names."""
    print(json.dumps(result, default=dataclasses.asdict, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows in aligned columns."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def printable(text: str) -> str:
    """Keep control characters in a header, a file name or a cell from reaching the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
