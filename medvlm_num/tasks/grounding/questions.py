"""The benchmark's test files and training conversations."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dicom_tools import InputError
from medvlm_num.tasks.grounding.parquet import as_record, read_parquet_rows
from medvlm_num.tasks.grounding.pictures import read_picture
from medvlm_num.tasks.grounding.wording import ORDINALS, Box, asked_image, named_images, tagged_box
from medvlm_num.text.json_files import read_json_records

# In the order of the benchmark's files, Task1.json to Task8.json.
TASKS = (
    "Registered_Diff",
    "Non_Registered_Diff",
    "multi_view",
    "object_tracking",
    "concept",
    "patch",
    "crossmodal",
    "referring",
)
MAX_FILE_MB = 1024
MAX_IMAGES = len(ORDINALS)

_PARQUET_TASKS = {f"bench_task{number}": task for number, task in enumerate(TASKS, 1)}


@dataclass(frozen=True)
class Question:
    """One question.

    Attributes:
        images: The files, in order.
        box: The right answer, if the file gives it.
        image: The image that it lies in, from 0, if the file or the wording settles that.
        size: That image's width and height, if the file gives them.
    """

    task: str
    images: tuple[Path, ...]
    text: str
    box: Box | None = None
    image: int | None = None
    size: tuple[float, ...] | None = None

    def pictures(self) -> list[np.ndarray]:
        """Read the images as uint8: [height, width] if grey, else [height, width, RGB]."""
        return [read_picture(path) for path in self.images]


def task_name(value: Any) -> str:
    """Return a record's task, spelt as the benchmark spells it if it is one of the eight."""
    name = unicodedata.normalize("NFKC", str(value)).strip()
    return next((task for task in TASKS if task.casefold() == name.casefold().rstrip(".")), name)


def numbers(value: Any, count: int, name: str) -> Any:
    """Return a record's list of `count` finite numbers as a tuple."""
    if isinstance(value, list) and len(value) == count and all(type(v) in (int, float) and abs(v) < 1e9 for v in value):
        return tuple(value)
    raise InputError(f"`{name}` must be a list of {count} numbers")


def image_number(value: Any, name: str, count: int = MAX_IMAGES) -> int | None:
    """Turn a record's image number, from 1, into an index."""
    if value is not None and value not in range(1, count + 1):
        raise InputError(f"`{name}` must be an image's number, from 1 to {count}")
    return None if value is None else int(value) - 1


def read_questions(
    path: str | os.PathLike[str], *, root: str | os.PathLike[str] | None = None, find_images: bool = True
) -> list[Question]:
    """Read a test or training file, or a folder's `Task*.json` or else its `bench_task*.parquet`.

    Each round of a conversation is a question. A Parquet file's images are unpacked for as long as the process lasts.

    Args:
        path: The file or folder.
        root: Where the images are; by default beside the file. Leading folders of a stored path, such as
            `MedSG-Bench/MedSG-Bench/`, are dropped until the rest is found there.
        find_images: Whether the images must exist. Scoring does not need them.
    """
    path = Path(path)
    files = [path]
    if path.is_dir():
        files = sorted(path.glob("[Tt][Aa][Ss][Kk]*.[Jj][Ss][Oo][Nn]")) or sorted(path.glob("bench_task*.parquet"))
    if not files:
        raise InputError(f"{path} holds no Task*.json or bench_task*.parquet: name the folder that does, or one file")
    questions: list[Question] = []
    for file in files:
        folder = Path(root or file.parent) if find_images else None
        packed, task = file.suffix.lower() == ".parquet", _PARQUET_TASKS.get(file.stem)
        records = (
            read_parquet_rows(file, images=find_images)
            if packed
            else read_json_records(file, max_mb=MAX_FILE_MB, what=file.name)
        )
        for number, record in enumerate(records, 1):
            try:
                if packed:
                    record = as_record(record, images=find_images, max_images=MAX_IMAGES)
                questions += _questions(record | {"task": task} if task else record, folder, file.stem)
            except InputError as error:
                raise InputError(f"{file.name}, record {number}: {error}") from None
    return questions


def _questions(record: dict[str, Any], folder: Path | None, default_task: str) -> Iterator[Question]:
    stored = record.get("images")
    if not (isinstance(stored, list) and 0 < len(stored) <= MAX_IMAGES and all(isinstance(s, str) for s in stored)):
        raise InputError(f"`images` must list 1 to {MAX_IMAGES} paths")
    images = tuple(_find(name, folder) if folder else Path(name) for name in stored)
    size = numbers(record["size"], 2, "size") if record.get("size") else None
    task = task_name(record.get("task", default_task))
    for text, box, image in _rounds(record, len(images)):
        yield Question(task, images, text, box, asked_image(task, text, len(images)) if image is None else image, size)


def _rounds(record: dict[str, Any], count: int) -> Iterator[tuple[str, Box | None, int | None]]:
    if "conversations" not in record:
        if not isinstance(record.get("question"), str):
            raise InputError("it has neither `question` nor `conversations`")
        box = None if record.get("answer") is None else numbers(record["answer"], 4, "answer")
        yield record["question"], box, image_number(record.get("answer_image"), "answer_image", count)
        return
    try:
        turns = [
            turn["value"].replace("<image>", "").strip() for turn in record["conversations"] if turn["from"] != "system"
        ]
        rounds = list(zip(turns[::2], turns[1::2], strict=True))
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError("`conversations` must hold questions and answers in turn, with `from` and `value`") from None
    for text, answer in rounds:
        box, named = tagged_box(answer), named_images(answer, count)
        if box is None:
            raise InputError("an answer has no box between box tags")
        yield text, box, image_number(named[0] + 1, "conversations", count) if named else None


def _find(stored: str, folder: Path) -> Path:
    parts = PurePosixPath(stored.replace("\\", "/")).parts
    for start in range(len(parts)):
        if (path := folder.joinpath(*parts[start:])).is_file():
            return path
    raise InputError(f"the image {'/'.join(parts[-2:])} is not under {folder}: give the images' folder as the root")
