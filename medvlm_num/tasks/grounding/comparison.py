"""Two runs, set side by side question by question."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from dicom_tools import InputError
from medvlm_num.tasks.grounding.intervals import mcnemar_p, mean_interval, paired_p
from medvlm_num.tasks.grounding.scoring import Recorded, interval_text, iou, task_table

HIT_IOU = 0.5


def compare(first: Sequence[Recorded], second: Sequence[Recorded]) -> dict[str, Any]:
    """Compare two runs on the questions that they share. Differences are the second's IoU less the first's.

    Returns:
        `count`, the mean IoUs `first` and `second`, their `difference` with its `interval` and `p`; how many answers
        are `better` and `worse`; the hits at 0.5 `gained` and `lost`, with `hits_p`; the same under `tasks`; how many
        answers are `only_first` and `only_second`; and `questions`, a row for each pair.
    """
    rows = []
    for left, right in _pairs(first, second):
        a, b = first[left], second[right]
        scores = {"first": iou(a.box, a.truth), "second": iou(b.box, b.truth)}
        rows.append(
            {"task": a.task, "first_number": left + 1, "second_number": right + 1, "question": a.question or b.question}
            | {"images": a.images or b.images, "groundtruth": a.truth, "first_box": a.box, "second_box": b.box}
            | {**scores, "difference": scores["second"] - scores["first"]}
        )
    if not rows:
        raise InputError("the runs share no question: a pair has the same task, `groundtruth` and image names")
    tasks = defaultdict(list)
    for row in rows:
        tasks[row["task"]].append(row)
    return _summary(rows) | {
        "tasks": {task: _summary(own) for task, own in tasks.items()},
        "only_first": len(first) - len(rows),
        "only_second": len(second) - len(rows),
        "questions": rows,
    }


def _pairs(first: Sequence[Recorded], second: Sequence[Recorded]) -> list[tuple[int, int]]:
    """Pair answers with the same wording first, and then the rest in order, so that paraphrases pair too."""
    named = all(answer.images for answer in (*first, *second))
    partners: dict[int, int] = {}
    for worded in (True, False):
        keys = [[(a.task, a.truth, named and a.images, worded and a.question) for a in run] for run in (first, second)]
        waiting: dict[Any, deque[int]] = defaultdict(deque)
        for right in sorted(set(range(len(second))) - set(partners.values())):
            waiting[keys[1][right]].append(right)
        for left, key in enumerate(keys[0]):
            if left not in partners and waiting[key]:
                partners[left] = waiting[key].popleft()
    return sorted(partners.items())


def _summary(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    differences = [row["difference"] for row in rows]
    gained = sum(row["first"] < HIT_IOU <= row["second"] for row in rows)
    lost = sum(row["second"] < HIT_IOU <= row["first"] for row in rows)
    return {
        "count": len(rows),
        **{name: fmean(row[name] for row in rows) for name in ("first", "second", "difference")},
        "interval": mean_interval(differences, least=-1),
        "p": paired_p(differences),
        "better": sum(difference > 0 for difference in differences),
        "worse": sum(difference < 0 for difference in differences),
        "gained": gained,
        "lost": lost,
        "hits_p": mcnemar_p(gained, lost),
    }


def comparison_table(result: dict[str, Any]) -> str:
    """Lay out what `compare` returns, with IoUs in percent."""

    def cells(own: dict[str, Any]) -> dict[str, str]:
        return {
            "first IoU": f"{100 * own['first']:.2f}",
            "second IoU": f"{100 * own['second']:.2f}",
            "difference": f"{100 * own['difference']:+.2f}",
            "95% interval": interval_text(own["interval"]),
            "p": "-" if own["p"] is None else f"{own['p']:.2g}",
            "better": str(own["better"]),
            "worse": str(own["worse"]),
        }

    return task_table(result, cells)
