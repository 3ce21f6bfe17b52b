"""The actions of `medvlm grounding` that judge any model: `score`, `endpoint` and `compare`."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.cli.output import print_json, print_table

if TYPE_CHECKING:
    from medvlm_num.tasks.grounding import Question, Recorded

MAX_CAUSES_SHOWN = 5
_RESCALE = "the boxes run from 0 to 1, or from 0 to 1000, not in pixels"


def add_actions(action: Callable[..., Any]) -> None:
    """Declare them. `action(name, function, summary)` returns the new parser's `add_argument`."""
    add = action("score", _score, "score any model's recorded answers as MedSG-Bench does")
    add("answers", type=Path, nargs="+", metavar="ANSWERS", help="JSON or JSON Lines of answers, or a run's folder")
    add("--questions", type=Path, metavar="DIR", help="take the truths from these questions, in order")
    add("--rescale", action="store_true", help=_RESCALE)

    add = action("endpoint", _endpoint, "score a VLM behind an OpenAI-compatible endpoint; run it again to resume")
    add("questions", type=Path, metavar="DIR", help="a folder of Task*.json or bench_task*.parquet, or one file")
    add("url", metavar="URL", help="such as http://localhost:8000/v1; a key is read from MEDVLM_ENDPOINT_KEY")
    add("--model", metavar="NAME", help="the model's name on the server (default: its only model)")
    add("--rescale", action="store_true", help=_RESCALE)
    add("--instruction", metavar="TEXT", help="what follows each question (default: the benchmark's)")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=JSON", help="such as max_tokens=1024")
    add("--workers", type=int, default=8, metavar="N", help="questions asked at once (default: 8)")
    add("--retries", type=int, default=4, metavar="N", help="further tries for each question (default: 4)")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each try (default: 120)")
    add("--score-missing", action="store_true", help="score even if questions go unanswered, each as zero")
    add("--root", type=Path, metavar="DIR", help="where the images are (default: beside the questions)")
    add("--per-task", type=int, metavar="N", help="ask only the first N questions of each task")
    add("--out", type=Path, metavar="DIR", help="for the answers and scores (default: DIR/runs/MODEL)")

    add = action("compare", _compare, "compare two runs question by question")
    for name in ("first", "second"):
        add(name, type=Path, metavar=name.upper(), help="a run's folder, or a file of recorded answers")
    add("--rescale", choices=("first", "second", "both"), help=f"in these answers, {_RESCALE}")
    add("--show", type=int, default=5, metavar="N", help="list the N largest gains and losses (default: 5)")


def chosen_questions(args: argparse.Namespace) -> list[Question]:
    """Read the questions that `questions`, `--root` and `--per-task` name."""
    from dicom_tools import InputError
    from medvlm_num.tasks.grounding import read_questions

    if args.per_task is not None and args.per_task < 1:
        raise InputError("--per-task must be at least 1")
    questions, seen = [], Counter[str]()
    for question in read_questions(args.questions, root=args.root):
        seen[question.task] += 1
        if args.per_task is None or seen[question.task] <= args.per_task:
            questions.append(question)
    return questions


def run_folder(args: argparse.Namespace, model: str) -> Path:
    """Return `--out`, or else the model's own folder beside the questions."""
    home = args.questions / "runs" if args.questions.is_dir() else args.questions.parent / "runs" / args.questions.stem
    return args.out or home / (f"{model}-first-{args.per_task}" if args.per_task else model)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise argparse.ArgumentTypeError("it takes NAME=VALUE, such as max_tokens=1024")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        if re.fullmatch(r"[a-z][\w-]*", value):  # The shell has taken the quotes from a word.
            return name, value
        raise argparse.ArgumentTypeError(f"the value of {name} is not JSON") from None


def _read(paths: list[Path], **options: Any) -> list[Recorded]:
    from medvlm_num.tasks.grounding import read_answers

    return read_answers([path / "answers.jsonl" if path.is_dir() else path for path in paths], **options)


def _score(args: argparse.Namespace) -> int:
    from medvlm_num.tasks.grounding import read_questions, report
    from medvlm_num.tasks.grounding.scoring import score_table

    questions = read_questions(args.questions, find_images=False) if args.questions else None
    result = report(_read(args.answers, questions=questions, rescale=args.rescale))
    if args.json:
        print_json(result)
    else:
        print(score_table(result))
    return 0


def _endpoint(args: argparse.Namespace) -> int:
    from medvlm_num.tasks.grounding.endpoint import INSTRUCTION, Endpoint
    from medvlm_num.tasks.grounding.endpoint_run import run_endpoint
    from medvlm_num.tasks.grounding.scoring import score_table

    endpoint = Endpoint(
        args.url,
        args.model,
        rescale=args.rescale,
        instruction=INSTRUCTION if args.instruction is None else args.instruction,
        settings=dict(args.set),
        retries=args.retries,
        timeout_s=args.timeout,
        workers=args.workers,
    )
    folder = run_folder(args, re.sub(r"[^\w.-]+", "-", endpoint.model, flags=re.ASCII)[-100:].strip(".-") or "model")
    result = run_endpoint(chosen_questions(args), endpoint, folder, score_missing=args.score_missing)
    for cause, count in Counter(result["missing"]).most_common(MAX_CAUSES_SHOWN):
        print(f"medvlm: {count} unanswered: {cause}", file=sys.stderr)
    if args.json:
        print_json(result)
    elif result["missing"] and not args.score_missing:
        print(
            f"Nothing was scored: {sum(result['missing'].values())} of {result['count']} questions have no answer. "
            "Run the command again to ask only those, or add --score-missing to count them as zero."
        )
    else:
        if "tasks" in result:
            print(score_table(result))
        for note, count in result["notes"].items():
            print(f"For {count} of the answers, {note}.")
        print(f"The results are in {result['folder']}.")
    return 1 if result["missing"] else 0


def _compare(args: argparse.Namespace) -> int:
    from medvlm_num.tasks.grounding.comparison import compare, comparison_table

    sides = ("first", "second")
    result = compare(*(_read([getattr(args, side)], rescale=args.rescale in (side, "both")) for side in sides))
    if args.json:
        print_json(result)
        return 0
    print(comparison_table(result))
    print("At IoU 0.5 the second run gains {gained} hits and loses {lost} (p = {hits_p:.2g}).".format(**result))
    for side in sides:
        if count := result[f"only_{side}"]:
            print(f"Left out: {count} of the {side} run's questions, which the other lacks.")
    for title, sign in (("gains", 1), ("losses", -1)):
        changed = [row for row in result["questions"] if sign * row["difference"] > 0]
        if shown := sorted(changed, key=lambda row: -abs(row["difference"]))[: max(args.show, 0)]:
            print(f"\nThe largest {title}:")
            print_table([["task", "answer", "first IoU", "second IoU", "first image"], *map(_cells, shown)])
    return 0


def _cells(row: dict[str, Any]) -> list[str]:
    scores = (f"{100 * row[side]:.2f}" for side in ("first", "second"))
    return [row["task"], str(row["first_number"]), *scores, "".join(row["images"][:1])]
