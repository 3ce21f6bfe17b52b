"""Users' JSON files: lists of records, and the names of a label map's values."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from dicom_tools import InputError
from medvlm_num.text.tables import read_text

MAX_NAMES_MB = 64

_NOT_SPACE = re.compile(r"\S")


def read_json_records(path: Path, *, max_mb: int, what: str) -> list[dict[str, Any]]:
    """Read a JSON list of objects, or objects one after another as in JSON Lines. Errors call the file `what`."""
    text, decoder = read_text(path, max_mb=max_mb), json.JSONDecoder()
    records: list[Any] = []
    end = 0
    try:
        while start := _NOT_SPACE.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            records += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not JSON: {error}") from None
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{what} must hold one or more JSON objects")
    return records


def read_names(path: Path) -> dict[int, str]:
    """Read {"1": "liver"} or {"liver": 1}, alone or under "labels". Without the file there are no names."""
    if not path.is_file():
        return {}
    try:
        (stored,) = read_json_records(path, max_mb=MAX_NAMES_MB, what=path.name)
        pairs = stored.get("labels", stored).items()
        return {int(a) if a.isdecimal() else int(b): str(b) if a.isdecimal() else a for a, b in pairs}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f'{path.name} must give each label one value, as in {{"1": "liver"}}') from None


def names_beside(mask: Path) -> dict[int, str]:
    """Return the names in the JSON file that is named like a label map."""
    return read_names(mask.with_name(re.sub(r"(?i)\.gz$", "", mask.name)).with_suffix(".json"))
