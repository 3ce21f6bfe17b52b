"""The `--json` form of results."""

from __future__ import annotations

import dataclasses
import json
from typing import Any


def print_json(result: Any) -> None:
    """Print dataclasses, and lists and dicts of them, under their Python attribute names."""
    print(json.dumps(result, default=dataclasses.asdict, indent=2, allow_nan=False))
