"""What a bundle run is asked: one scan on the command line, or a list file of scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dicom_tools import InputError
from medvlm_num.study import Request
from medvlm_num.text import Row, name_key, read_coordinates, read_table, refuse_misspelt
from medvlm_num.text.json_files import read_json_records
from medvlm_num.text.tables import MAX_TABLE_MB

FRAME_COLUMNS = {"lps": "xyz", "ras": "ras", "voxel": "ijk"}
_TEXTS = ("image", "series", "question", "report", "label")
_FURTHER = ("include", "exclude")
_NAMES = (*_TEXTS, *_FURTHER, "voxel", *"xyz")


@dataclass(frozen=True)
class ScanRequests:
    """All that is asked of one scan, so that it is read once. Each request has its place in the list, from 1."""

    image: Path = field(repr=False)
    series: str | None
    requests: list[tuple[int, Request]]


def gather_requests(single: Mapping[str, Any], datalist: str | None, dataset_dir: str | None) -> list[ScanRequests]:
    """Return the requests by scan. An item that names only an image asks for a survey.

    Args:
        single: One item, as a JSON list holds them. Values that are None are passed over.
        datalist: A CSV or JSON file of items, in place of `single`.
        dataset_dir: What paths are relative to. By default the list's folder, or else the working directory.
    """
    given = {key: value for key, value in single.items() if value is not None}
    if given and datalist is not None:
        raise InputError(f"give --datalist or --{next(iter(given))}, not both")
    items, root = [("the command line", given)] if given else [], Path()
    if datalist is not None:
        path = Path(str(datalist))
        if not path.is_file():
            raise InputError("the file given to --datalist does not exist")
        items, root = list((_json_items if path.suffix.lower() == ".json" else _csv_items)(path)), path.parent
    root = root if dataset_dir is None else Path(str(dataset_dir))
    scans: dict[tuple[Path, str | None], list[tuple[int, Request]]] = defaultdict(list)
    for number, (where, item) in enumerate(items, 1):
        image, series, question, report, label = (
            "" if item.get(key) is None else str(item[key]).strip() for key in _TEXTS
        )
        point = {frame: _point(item[frame], frame, where) for frame in FRAME_COLUMNS if item.get(frame) is not None}
        further = {f"{name}_lps": _points(item.get(name), name, where) for name in _FURTHER}
        if not image or len(point) > 1:
            raise InputError(f"{where} needs an image, and at most one point (lps, ras or voxel)")
        if any(further.values()) and not point:
            raise InputError(f"{where}: include and exclude correct a point, so give lps, ras or voxel too")
        asked = [Request(**point, **further, label=label)] if point else []  # type: ignore[arg-type]
        asked += [Request(question=question, label=label)] if question else []
        asked += [Request(report=root / report.replace("\\", "/"))] if report else []
        scans[root / image.replace("\\", "/"), series or None] += [(number, r) for r in asked or [Request()]]
    return [ScanRequests(*scan, requests) for scan, requests in scans.items()]


def _point(given: Any, frame: str, where: str) -> list[float]:
    if not (point := read_coordinates(given, 3)):
        raise InputError(f"{where}: {frame} needs three numbers, as in 12,-40.5,7")
    return point


def _points(given: Any, name: str, where: str) -> list[list[float]]:
    """Read one point, a list of points, or text with a bar or a semicolon between points."""
    if not given:
        return []
    if not isinstance(given, str | list | tuple):
        return [_point(given, name, where)]
    parts: list[Any]
    if isinstance(given, str):
        parts = [given] if read_coordinates(given, 3) else given.split("|" if "|" in given else ";")
    else:
        parts = list(given) if all(isinstance(part, list | tuple) for part in given) else [given]
    return [_point(part, name, where) for part in parts]


def _json_items(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, item in enumerate(read_json_records(path, max_mb=MAX_TABLE_MB, what="the list"), 1):
        refuse_misspelt(list(item), _NAMES, where=(where := f"item {number} of the list"))
        yield where, {name_key(key): value for key, value in item.items()}


def _csv_items(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    table = read_table(path, required=["image"], what="the list")
    refuse_misspelt(table.columns, _NAMES, where="the list")
    for row in table:
        points = {frame: _cells(row, frame) for frame in FRAME_COLUMNS}
        yield f"line {row.line} of the list", {key: row[key] for key in (*_TEXTS, *_FURTHER)} | points


def _cells(row: Row, frame: str) -> list[float | None] | str | None:
    """Return a point from its three columns, or from one that is named after its frame."""
    values = [row.number(column, unit="mm") for column in FRAME_COLUMNS[frame]]
    return values if values != [None] * 3 else row[frame] or None
