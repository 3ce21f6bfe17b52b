"""Write the eight tasks in the benchmark's layout."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from dicom_tools import InputError
from medvlm_num.tasks.grounding import TASKS
from medvlm_num.tasks.grounding.case_lists import read_cases
from medvlm_num.tasks.grounding.maker import Made, TaskMaker
from medvlm_num.tasks.grounding.phrasing import worded

FORMAT = 1
MANIFEST = "made.json"
MAX_PER_TASK = 100_000


def make_tasks(
    volumes: Path, folder: Path, *, split: str | None, per_task: int, seed: int = 0, size: int = 336
) -> dict[str, Any]:
    """Write `Task1.json` to `Task8.json` and their images. Question n of a task depends on the seed and n alone.

    Returns:
        `tasks`, the count written for each, and `skipped`, why these scans cannot give the others.
    """
    if not 1 <= per_task <= MAX_PER_TASK or seed < 0:
        raise InputError(f"make 1 to {MAX_PER_TASK:,} questions per task, with a seed of 0 or more")
    plan = json.dumps(
        {"format": FORMAT, "list": volumes.name, "split": split, "per_task": per_task, "seed": seed, "size": size}
    )
    same_plan = (folder / MANIFEST).is_file() and (folder / MANIFEST).read_bytes() == plan.encode()
    if any(folder.glob("Task*")) and not same_plan:
        raise InputError(f"{folder} holds other tasks, which would be overwritten: choose another folder")
    maker = TaskMaker(read_cases(volumes, split), size=size)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(plan)
    written, skipped = {}, {}
    for number, task in enumerate(TASKS, 1):
        records = []
        try:
            for index in tqdm(range(per_task), desc=task, leave=False, disable=None):
                made = maker.make(task, rng := np.random.default_rng([seed, number, index]))
                made = replace(made, text=worded(made.request, len(made.pictures), rng).text)
                records.append({"task": task, **_saved(made, folder, f"Task{number}/{index:05}")})
        except InputError as error:
            skipped[task] = str(error)
            continue
        (folder / f"Task{number}.json").write_text(json.dumps(records, indent=1))
        written[task] = len(records)
    if not written:
        raise InputError("these scans give no question: none shows a body")
    return {"tasks": written, "skipped": skipped}


def _saved(made: Made, folder: Path, stem: str) -> dict[str, Any]:
    """Write a question's images, and return its record."""
    names = [f"{stem}_{number}.png" for number in range(1, len(made.pictures) + 1)]
    (folder / stem).parent.mkdir(exist_ok=True)
    for name, picture in zip(names, made.pictures, strict=True):
        (folder / name).write_bytes(
            cv2.imencode(".png", picture[..., ::-1] if picture.ndim == 3 else picture)[1].tobytes()
        )
    truth = {"answer": made.box, "size": made.mask.shape[::-1], "answer_image": made.image + 1, "source": made.source}
    return {"images": names, "question": made.text, **truth}
