"""`medvlm grounding`: make, answer or score MedSeq-format tasks."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from medvlm_num.collector import collector_paused
from pipelines.cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the three actions."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, function: Any, summary: str) -> Any:
        own = actions.add_parser(name, help=summary, description=summary)
        own.set_defaults(action=function)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
        return own.add_argument

    add = action("make", _make, "make the eight tasks from CT and masks; cross-modal means across CT windows")
    add("volumes", type=Path, metavar="VOLUMES.csv", help="a list with the columns image, labels and split")
    add("--split", help="use only the rows of this split, such as val")
    add("--per-task", type=int, default=100, metavar="N", help="questions for each task (default: 100)")
    add("--seed", type=int, default=0, metavar="K", help="another seed gives other questions (default: 0)")
    add("--size", type=int, default=336, metavar="PX", help="the side of an image (default: 336)")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for Task*.json and the images")

    add = action("run", _run, "answer questions and score the answers; run it again to resume")
    add("questions", type=Path, metavar="DIR", help="a folder of Task*.json, or one test or training file")
    add("--model", help="a bundle folder, or a pretrained VLM's hub name or folder (default: the bundled model)")
    add("--device", help="cpu, cuda or cuda:N")
    add("--root", type=Path, metavar="DIR", help="where the images are (default: beside the questions)")
    add("--per-task", type=int, metavar="N", help="answer only the first N questions of each task")
    add("--out", type=Path, metavar="DIR", help="for the answers, scores and pictures (default: DIR/runs/MODEL)")

    add = action("score", _score, "score any model's recorded answers as MedSG-Bench does")
    add("answers", type=Path, nargs="+", metavar="ANSWERS", help="JSON or JSON Lines of answers, or a run's folder")
    add("--questions", type=Path, metavar="DIR", help="take the truths from these questions, in order")
    add("--rescale", action="store_true", help="the boxes run from 0 to 1, or from 0 to 1000, not in pixels")


def run(args: argparse.Namespace) -> int:
    """Run the chosen action."""
    return args.action(args)


def _make(args: argparse.Namespace) -> int:
    from pipelines.grounding import make_tasks

    result = make_tasks(
        args.volumes, args.out, split=args.split, per_task=args.per_task, seed=args.seed, size=args.size
    )
    for why in result["skipped"].values():
        print(f"medvlm: {why}", file=sys.stderr)
    if args.json:
        print_json(result)
    else:
        print(f"Wrote {args.per_task} questions for each of {len(result['tasks'])} tasks to {args.out}.")
        print("The cross-modal task compares CT windows of one slice, not two modalities.")
    return 1 if result["skipped"] else 0


def _run(args: argparse.Namespace) -> int:
    from dicom_tools import InputError
    from medvlm_num.tasks.grounding import read_questions

    if args.per_task is not None and args.per_task < 1:
        raise InputError("--per-task must be at least 1")
    questions, seen = [], Counter[str]()
    for question in read_questions(args.questions, root=args.root):
        seen[question.task] += 1
        if args.per_task is None or seen[question.task] <= args.per_task:
            questions.append(question)

    with collector_paused():
        from medvlm_num.tasks.grounding.grounder import Grounder
        from medvlm_num.tasks.grounding.run import GroundingRun

    grounder = Grounder(args.model, device=args.device)
    home = args.questions / "runs" if args.questions.is_dir() else args.questions.parent / "runs" / args.questions.stem
    name = f"{grounder.name}-first-{args.per_task}" if args.per_task else grounder.name
    result = GroundingRun(questions, grounder, args.out or home / name, show=not args.json).run()
    if args.json:
        print_json(result)
    return 0


def _score(args: argparse.Namespace) -> int:
    from medvlm_num.tasks.grounding import read_answers, read_questions, report
    from medvlm_num.tasks.grounding.scoring import score_table

    questions = read_questions(args.questions, find_images=False) if args.questions else None
    files = [path / "answers.jsonl" if path.is_dir() else path for path in args.answers]
    result = report(read_answers(files, questions=questions, rescale=args.rescale))
    if args.json:
        print_json(result)
    else:
        print(score_table(result))
    return 0
