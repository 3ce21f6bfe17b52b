"""The benchmark's Parquet edition, read as the records of its JSON edition."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from dicom_tools import InputError

MAX_UNPACKED_GB = 16
MAX_ROWS = 1_000_000
BATCH_ROWS = 32
_IMAGE = "image_bytes_"


@cache
def _scratch() -> TemporaryDirectory[str]:
    """Return a private folder that lasts as long as the process: the edition itself often lies in a shared cache."""
    return TemporaryDirectory(prefix="medvlm-parquet-")


def read_parquet_rows(path: Path, *, images: bool) -> Iterator[dict[str, Any]]:
    """Yield a file's rows. Without `images`, the columns that hold them are not read."""
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError("reading Parquet needs the parquet extra: pip install 'medvlm-num[parquet]'") from None
    with path.open("rb") as stream:
        try:
            file = parquet.ParquetFile(stream)
            size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
            if size > MAX_UNPACKED_GB * 2**30 or not 0 < file.metadata.num_rows <= MAX_ROWS:
                raise InputError(f"{path.name} must hold 1 to {MAX_ROWS:,} rows, and at most {MAX_UNPACKED_GB} GB")
            names = file.schema_arrow.names
            if missing := [name for name in ("num_images", "question") if name not in names]:
                raise InputError(f"{path.name} is not of MedSG-Bench's Parquet edition: it has no `{missing[0]}`")
            columns = [name for name in names if images or not name.startswith(_IMAGE)]
            for batch in file.iter_batches(BATCH_ROWS, columns=columns):
                yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError):
            raise InputError(f"{path.name} is not a whole Parquet file: download it again") from None


def as_record(row: dict[str, Any], *, images: bool, max_images: int) -> dict[str, Any]:
    """Turn a row into a test record. With `images`, they are unpacked under their own names."""
    if row["num_images"] not in range(1, max_images + 1):
        raise InputError(f"`num_images` must be 1 to {max_images}")
    numbers = range(1, int(row["num_images"]) + 1)
    stored = _json(row, "images_json") or [f"{number}.png" for number in numbers]
    if not isinstance(stored, list) or len(stored) != len(numbers):
        raise InputError("`images_json` must list `num_images` paths")
    paths = [PurePosixPath(str(path).replace("\\", "/")).name for path in stored]
    if images:
        paths = [_unpack(row, f"{_IMAGE}{number}", name) for number, name in zip(numbers, paths, strict=True)]
    extra = _json(row, "extra_json")
    record = (extra if isinstance(extra, dict) else {}) | {name: v for name, v in row.items() if v is not None}
    return record | {"images": paths, "answer": _json(row, "answer_xyxy")}


def _json(row: dict[str, Any], name: str) -> Any:
    value = row.get(name)
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise InputError(f"`{name}` is not JSON") from None


def _unpack(row: dict[str, Any], column: str, name: str) -> str:
    if not isinstance(data := row.get(column), bytes):
        raise InputError(f"`{column}` holds no image")
    if name in ("", "..") or not name.isprintable():
        raise InputError("`images_json` holds a path that names no file")
    path = Path(_scratch().name, hashlib.sha256(data).hexdigest(), name)
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    return str(path)
