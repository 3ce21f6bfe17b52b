"""A contact sheet of each task's best and worst answers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from medvlm_num.tasks.grounding.pictures import resized
from medvlm_num.tasks.grounding.questions import Question
from medvlm_num.tasks.grounding.scoring import iou, parse_box
from medvlm_num.tasks.grounding.wording import TAGGED_LABEL, Box, named_images

TILE_PX, CAPTION_PX, EACH, MAX_TASKS = 180, 20, 2, 32
_GREEN, _YELLOW, _PAPER = (0, 230, 0), (255, 220, 0), 48


def draw_sheet(questions: Sequence[Question], answers: Sequence[str], path: Path) -> None:
    """Write a PNG with a row per task: the best cases, then the worst. The questions need their truths."""
    tasks = defaultdict(list)
    for question, answer in zip(questions, answers, strict=True):
        tasks[question.task].append((iou(parse_box(answer), question.box or (0, 0, 0, 0)), question, answer))
    rows = [_caption("Best on the left, worst on the right. Truth in green, answer in yellow.", 4 * EACH * TILE_PX)]
    for cases in list(tasks.values())[:MAX_TASKS]:
        cases.sort(key=lambda case: -case[0])
        shown = cases if len(cases) <= 2 * EACH else cases[:EACH] + cases[-EACH:]
        row = np.hstack([_case(*case) for case in shown])
        rows.append(np.pad(row, ((0, 0), (0, rows[0].shape[1] - row.shape[1]), (0, 0)), constant_values=_PAPER))
    path.write_bytes(cv2.imencode(".png", np.vstack(rows)[..., ::-1])[1].tobytes())


def _case(value: float, question: Question, answer: str) -> np.ndarray:
    """Show the right image, after the one that was wrongly chosen or else the first other one."""
    pictures = question.pictures()
    label = TAGGED_LABEL.search(question.text)
    named = [image for image in named_images(answer, len(pictures)) if 0 <= image < len(pictures)]
    chosen = named[-1] if named else question.image or 0
    right = chosen if question.image is None else question.image
    other = chosen if chosen != right else int(right == 0)
    tiles = []
    for image in (other % len(pictures), right):
        boxes = [(question.box, _GREEN)] * (image == right) + [(parse_box(answer), _YELLOW)] * (image == chosen)
        tiles.append(_tile(pictures[image], boxes))
    return np.vstack(
        [_caption(f"{question.task}  IoU {value:.2f}  {label[1] if label else ''}", 2 * TILE_PX), np.hstack(tiles)]
    )


def _tile(picture: np.ndarray, boxes: Sequence[tuple[Box | None, tuple[int, int, int]]]) -> np.ndarray:
    zoom = (TILE_PX - 2) / max(picture.shape[:2])
    small = np.atleast_3d(resized(picture, picture.shape[1] * zoom, len(picture) * zoom))
    tile = np.full((TILE_PX, TILE_PX, 3), _PAPER, np.uint8)
    tile[: len(small), : small.shape[1]] = small
    for box, colour in boxes:
        if box:
            x1, y1, x2, y2 = np.clip(np.multiply(box, zoom), -1, TILE_PX).astype(int).tolist()
            cv2.rectangle(tile, (x1, y1), (x2, y2), colour)
    return tile


def _caption(text: str, width: int) -> np.ndarray:
    strip = np.full((CAPTION_PX, width, 3), _PAPER, np.uint8)
    return cv2.putText(strip, text[:100], (2, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
