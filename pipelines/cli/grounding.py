"""`medvlm grounding`: make, answer or score MedSeq-format tasks."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from pipelines.cli.output import print_json
from pipelines.cli.scoring import add_actions, chosen_questions, run_folder
from pipelines.collector import collector_paused


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the actions."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, function: Any, summary: str) -> Any:
        own = actions.add_parser(name, help=summary, description=summary)
        own.set_defaults(action=function)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
        return own.add_argument

    add = action("make", _make, "make the eight tasks from CT, MR or PET scans and their masks")
    add("volumes", type=Path, metavar="VOLUMES.csv", help="a list with the columns image, labels, modality and split")
    add("--split", help="use only the rows of this split, such as val")
    add("--per-task", type=int, default=100, metavar="N", help="questions for each task (default: 100)")
    add("--seed", type=int, default=0, metavar="K", help="another seed gives other questions (default: 0)")
    add("--size", type=int, default=336, metavar="PX", help="the longer side of an image (default: 336)")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for Task*.json and the images")

    add = action("run", _run, "answer questions and score the answers; run it again to resume")
    add("questions", type=Path, metavar="DIR", help="a folder of Task*.json, or one test or training file")
    add("--model", help="a bundle folder, or a pretrained VLM's hub name or folder (default: the bundled model)")
    add("--device", help="cpu, cuda or cuda:N")
    add("--root", type=Path, metavar="DIR", help="where the images are (default: beside the questions)")
    add("--per-task", type=int, metavar="N", help="answer only the first N questions of each task")
    add("--out", type=Path, metavar="DIR", help="for the answers, scores and pictures (default: DIR/runs/MODEL)")

    add_actions(action)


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
    return 1 if result["skipped"] else 0


def _run(args: argparse.Namespace) -> int:
    questions = chosen_questions(args)
    with collector_paused():
        from medvlm_num.tasks.grounding.grounder import Grounder
        from medvlm_num.tasks.grounding.run import GroundingRun

    grounder = Grounder(args.model, device=args.device)
    result = GroundingRun(questions, grounder, run_folder(args, grounder.name), show=not args.json).run()
    if args.json:
        print_json(result)
    return 0
