"""MedSG-Bench's scores, quirks included, and a stricter one that also asks for the right image."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from dicom_tools import InputError
from medvlm_num.tasks.grounding.intervals import mean_interval, share_interval
from medvlm_num.tasks.grounding.questions import MAX_FILE_MB, MAX_IMAGES, Question, image_number, numbers, task_name
from medvlm_num.tasks.grounding.wording import Box, asked_image, named_images
from medvlm_num.text.json_files import read_json_records

FORMAT = 1
THRESHOLDS = (0.3, 0.5, 0.7)
DEFAULT_SIZE = (336, 336)

# Bounded digits and possessive spaces keep the search linear in an answer's length.
_UNSIGNED, _COMMA = r"(\d{1,32}(?:\.\d{1,32})?)", r"\s*+[,，]\s*+"
_CORNERS = re.compile(rf"{_UNSIGNED}{_COMMA}{_UNSIGNED}\s*+\)?\s*+[,，]?\s*+\(?\s*+{_UNSIGNED}{_COMMA}{_UNSIGNED}")
_FOUR = re.compile(r"[\s,]++".join([r"(-?\d{1,32}(?:\.\d{1,32})?)"] * 4))


@dataclass(frozen=True)
class Recorded:
    """A model's answer, beside the truth.

    Attributes:
        right_image: Whether the answer is about the right image; None if that image is not known.
        question, images: The wording and the images' file names, where they were recorded, to pair two runs by.
    """

    task: str
    box: Box
    truth: Box
    right_image: bool | None = None
    question: str = field(default="", compare=False)
    images: tuple[str, ...] = field(default=(), compare=False)


def parse_box(answer: str) -> Box:
    """Take the first box from an answer as the benchmark does: unsorted, unclipped, and zeros if there is none."""
    found = _CORNERS.search(answer) or _FOUR.search(answer)
    return (float(found[1]), float(found[2]), float(found[3]), float(found[4])) if found else (0.0, 0.0, 0.0, 0.0)


def iou(a: Sequence[float] | np.ndarray, b: Sequence[float] | np.ndarray) -> float:
    """Return the intersection over union of two boxes, whose sides are x2 - x1 and y2 - y1."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height)


def report(answers: Iterable[Recorded]) -> dict[str, Any]:
    """Score answers, from 0 to 1. Overall figures are means over questions, so tasks weigh by count as in the paper.

    Returns:
        `count`, `iou`, and `accuracy` (by threshold, the share of answers whose IoU reaches it); `strict_iou` and
        `strict_accuracy`, in which a box in the wrong image scores zero, or None unless every question's image is
        known; `intervals`, with the 95% interval of each of these four under its name; and under `tasks` the same
        for each task.
    """
    tasks = defaultdict(list)
    for answer in answers:
        tasks[answer.task].append((iou(answer.box, answer.truth), answer.right_image))
    if not tasks:
        raise InputError("there are no answers to score")
    everything = [row for rows in tasks.values() for row in rows]
    return {**_scores(everything), "tasks": {task: _scores(rows) for task, rows in tasks.items()}}


def _scores(rows: Sequence[tuple[float, bool | None]]) -> dict[str, Any]:
    scores: dict[str, Any] = {"count": len(rows)}
    intervals: dict[str, Any] = {}
    for prefix, values in (("", [value for value, _ in rows]), ("strict_", [v * bool(right) for v, right in rows])):
        hits = {str(threshold): sum(value >= threshold for value in values) for threshold in THRESHOLDS}
        scores[f"{prefix}iou"], intervals[f"{prefix}iou"] = sum(values) / len(rows), mean_interval(values)
        scores[f"{prefix}accuracy"] = {name: count / len(rows) for name, count in hits.items()}
        intervals[f"{prefix}accuracy"] = {name: share_interval(count, len(rows)) for name, count in hits.items()}
    unknown = dict.fromkeys(["strict_iou", "strict_accuracy"] if any(right is None for _, right in rows) else [])
    return scores | unknown | {"intervals": intervals | unknown}


def recorded(answer: str, question: Question) -> Recorded:
    """Set an answer beside its question's truth. One that names no image means the image that the question names."""
    if question.box is None:
        raise InputError("its question has no `answer` to score against")
    count = len(question.images)
    right = None
    if question.image is not None:
        named = named_images(answer, count)
        right = question.image == (named[-1] if named else asked_image(question.task, question.text, count))
    return Recorded(question.task, parse_box(answer), question.box, right)


def rescaled(box: Box, size: Sequence[float] | None) -> Box:
    """Turn a box that runs from 0 to 1, or to 1000 if any value exceeds 1, into the pixels of an image of this size."""
    (width, height), full = size or DEFAULT_SIZE, 1000 if max(box) > 1 else 1
    x1, y1, x2, y2 = (edge / full for edge in box)
    return x1 * width, y1 * height, x2 * width, y2 * height


def answer_row(question: Question, answer: str, *, notes: Sequence[str] = (), rescale: bool = False) -> dict[str, Any]:
    """Return a record with the keys of the benchmark's output, and all that `read_answers` needs to score it again."""
    box = rescaled(parse_box(answer), question.size) if rescale else parse_box(answer)
    row = {"format": FORMAT, "task": question.task, "question": question.text, "answer": answer}
    row |= {"filter_answer": box, "notes": notes, "images": [path.name for path in question.images]}
    if question.size:
        row["size"] = question.size
    if rescale:
        row["rescale"] = True
    if question.box:
        row |= {"groundtruth": question.box, "iou": iou(box, question.box)}
    return row if question.image is None else row | {"groundtruth_image": question.image + 1}


def read_answers(
    paths: Sequence[str | os.PathLike[str]], *, questions: Sequence[Question] | None = None, rescale: bool = False
) -> list[Recorded]:
    """Read recorded answers: the benchmark's output files, ours, or any records with `answer` and `groundtruth`.

    Args:
        paths: JSON lists or JSON Lines. The benchmark's closing totals are passed over.
        questions: One for each answer, in order, to supply the truth, the task and the right image.
        rescale: Read boxes as 0 to 1, or as 0 to 1000 if any value exceeds 1, as the benchmark does for models
            other than Qwen2.5-VL. A record with `"rescale": true` is always read so.
    """
    rows = [
        (path, number, record)
        for path in map(Path, paths)
        for number, record in enumerate(read_json_records(path, max_mb=MAX_FILE_MB, what=path.name), 1)
        if not (record and all(isinstance(totals, dict) and "TOTAL" in totals for totals in record.values()))
    ]
    if questions is not None and len(questions) != len(rows):
        raise InputError(f"there are {len(rows)} answers for {len(questions)} questions")
    answers = []
    for index, (path, number, record) in enumerate(rows):
        try:
            answers.append(_answer(record, None if questions is None else questions[index], path.stem, rescale))
        except InputError as error:
            raise InputError(f"{path.name}, record {number}: {error}") from None
    return answers


def _answer(record: dict[str, Any], question: Question | None, default_task: str, rescale: bool) -> Recorded:
    if record.get("format", FORMAT) != FORMAT:
        raise InputError(f"this release reads format {FORMAT} only: upgrade medvlm-num")
    if "answer" not in record or not (question or "groundtruth" in record):
        raise InputError("a recorded answer needs `answer`, and `groundtruth` unless the questions are given")
    text = str(record["answer"])
    images = record.get("images") if isinstance(record.get("images"), list) else None
    size = numbers(record["size"], 2, "size") if record.get("size") else None
    if question:
        if record.get("groundtruth") and numbers(record["groundtruth"], 4, "groundtruth") != question.box:
            raise InputError("its `groundtruth` is not its question's: give answers in the questions' order")
        answer, size = recorded(text, question), question.size or size
    else:
        truth = numbers(record.get("groundtruth"), 4, "groundtruth")
        asked, count = str(record.get("question", "")), len(images or ()) or MAX_IMAGES
        image = image_number(record.get("groundtruth_image"), "groundtruth_image", count)
        answer = recorded(
            text, Question(task_name(record.get("task", default_task)), (Path(),) * count, asked, truth, image)
        )
    names = tuple(PureWindowsPath(str(path)).name for path in images or ())  # It splits at either slash.
    answer = replace(answer, question=str(record.get("question", "")), images=names)
    if not (rescale or record.get("rescale") is True):
        return answer
    if size is None and answer.task == "multi_view":
        raise InputError("rescaling a multi-view answer needs its image's `size`: give the questions")
    return replace(answer, box=rescaled(answer.box, size))


def score_table(result: dict[str, Any]) -> str:
    """Lay out what `report` returns, in percent."""

    def cells(scores: dict[str, Any]) -> dict[str, str]:
        accuracies = {f"Acc@{threshold}": share for threshold, share in scores["accuracy"].items()}
        values = {"IoU %": scores["iou"], **accuracies, "strict IoU": scores["strict_iou"]}
        texts = {name: "-" if value is None else f"{100 * value:.2f}" for name, value in values.items()}
        return texts | {"IoU, 95% interval": interval_text(scores["intervals"]["iou"])}

    return task_table(result, cells)


def interval_text(interval: Sequence[float] | None) -> str:
    """Write an interval in percent."""
    return "-" if interval is None else f"{100 * interval[0]:.2f} to {100 * interval[1]:.2f}"


def task_table(result: dict[str, Any], cells: Callable[[dict[str, Any]], dict[str, str]]) -> str:
    """Lay out a row for each of a result's `tasks` and one for the whole, with the columns that `cells` gives."""
    rows = [["task", "n", *cells(result)]]
    for name, own in (*result["tasks"].items(), ("all, weighted by n", result)):
        rows.append([name if name.isprintable() else ascii(name), str(own["count"]), *cells(own).values()])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
