"""Score the bundled grounding model beside simpler methods, on tasks made from the validation patients.

Run `python -m benchmarks.grounding VOLUMES.csv [--only tasks|sizes|speed|stock ...] [--quick]`.

`--second DIR` adds the classical method on the second builder's questions. `--compact BUNDLE` compares the codecs: that
compact model's encoder is frozen, and each variant trains a new projector and decoder on its cached features.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import MEDVLM, bundle, command, seconds
from medvlm_num.checkpoint import load_model
from medvlm_num.model.prompt import Prompt, Reply
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.tasks.grounding import TASKS, Question, read_answers, read_questions, report
from medvlm_num.tasks.grounding.answers import Grounded
from medvlm_num.tasks.grounding.compact_looks import Layered
from medvlm_num.tasks.grounding.confidence import RIGHT_IOU, WRONG_IOU
from medvlm_num.tasks.grounding.evidence import gather
from medvlm_num.tasks.grounding.examples import GroundingExamples
from medvlm_num.tasks.grounding.grounder import Grounder
from medvlm_num.tasks.grounding.run import GroundingRun, audit_answers
from medvlm_num.tasks.grounding.scoring import iou, parse_box, recorded
from medvlm_num.tasks.grounding.understanding import shipped_reader, understand
from medvlm_num.tasks.grounding.wording import box_text
from pipelines.grounding import make_tasks

PARTS = ("tasks", "sizes", "speed", "stock")
STOCK = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
CODECS: dict[str, dict[str, Any]] = {
    "Digit tokens": {"codec": {"name": "digits"}, "modix": {"entropy": "off"}},
    "RNED": {"modix": {"entropy": "off"}},
    "RNED with MODIX": {},
}
_SCRATCH = tempfile.TemporaryDirectory()


@cache
def made(volumes: Path, per_task: int, *, split: str = "val", size: int = 336) -> list[Question]:
    folder = Path(_SCRATCH.name) / f"{split}_{per_task}_{size}"
    make_tasks(volumes, folder, split=split, per_task=per_task, size=size)
    return read_questions(folder)


def answered(grounder: Grounder, questions: Sequence[Question]) -> list[Grounded]:
    batches = (
        questions[start : start + grounder.batch_size] for start in range(0, len(questions), grounder.batch_size)
    )
    return [answer for batch in batches for answer in grounder([(q.pictures(), q.text) for q in batch])]


def scores(questions: Sequence[Question], answers: Sequence[Grounded]) -> dict[str, Any]:
    return report(recorded(answer.text, question) for question, answer in zip(questions, answers, strict=True))


def row(name: str, questions: Sequence[Question], answers: Sequence[Grounded]) -> None:
    result = scores(questions, answers)
    cells = (f"{result['tasks'][task]['iou']:.3f}" if task in result["tasks"] else "" for task in TASKS)
    totals = f"{result['iou']:.3f} | {result['accuracy']['0.5']:.3f} | {result['strict_iou']:.3f}"
    print(f"| {name} | {result['count']} | {' | '.join(cells)} | {totals} |", flush=True)


def constant_boxes(training: Sequence[Question]) -> dict[str, Grounded]:
    """For each task, take the training truth that does best as the answer to all the others."""
    truths = {task: [q.box for q in training if q.task == task and q.box] for task in TASKS}
    return {t: Grounded(box_text(max(own, key=lambda a: sum(iou(a, b) for b in own)))) for t, own in truths.items()}


def classical(question: Question) -> Grounded:
    """Answer by difference image or template matching alone. For a label, that leaves the body in the first image."""
    pictures = question.pictures()
    (request,) = understand(shipped_reader(), [(pictures, question.text)])
    evidence = Layered.of(gather(pictures, request)[0])
    return Grounded(box_text(tuple(evidence.guess * evidence.to_pixels)))


def calibration(questions: Sequence[Question], answers: Sequence[Grounded]) -> None:
    overlaps = np.array([iou(parse_box(a.text), q.box) for q, a in zip(questions, answers, strict=True)])
    noted, confidences = np.array([(bool(answer.notes), answer.confidence) for answer in answers], float).T
    right, wrong, fifths = overlaps >= RIGHT_IOU, overlaps < WRONG_IOU, np.minimum(confidences * 5, 4).astype(int)
    print(f"\nNoted: {noted[wrong].sum():.0f} of {wrong.sum()} wrong, {noted[right].sum():.0f} of {right.sum()} right.")
    for own in (fifths == fifth for fifth in np.unique(fifths)):
        print(
            f"Of {own.sum()} with a confidence near {confidences[own].mean():.2f}, {right[own].mean():.2f} are right."
        )


def compare(grounder: Grounder, questions: Sequence[Question], training: Sequence[Question]) -> None:
    constant, answers = constant_boxes(training), answered(grounder, questions)
    row("Constant box", questions, [constant[question.task] for question in questions])
    row("Classical", questions, [classical(question) for question in questions])
    row("Bundled model", questions, answers)
    files = sorted(questions[0].images[0].parents[1].glob("Task*.json"))
    sources = [record["source"] for file in files for record in json.loads(file.read_bytes())]
    for source in ("mask", "threshold"):
        own = [index for index, found in enumerate(sources) if found == source]
        row(f"The same, {source} structures only", [questions[n] for n in own], [answers[n] for n in own])
    blanks = [grounder([([0 * picture for picture in q.pictures()], q.text)])[0] for q in questions[::10]]
    row("The same, on blank images", questions[::10], blanks)
    calibration(questions, answers)
    print(f"\n{audit_answers(questions, answers)}\n", flush=True)


def speed(grounder: Grounder, questions: Sequence[Question]) -> None:
    tasks, folder = questions[0].images[0].parents[1], Path(tempfile.mkdtemp(dir=_SCRATCH.name))
    inference = *bundle("medseq_grounding", "inference"), f"--dataset_dir={tasks}"
    jobs = {
        "Python, warm": GroundingRun(questions, grounder, folder, evaluate=False).run,
        "The command, with scores and pictures": lambda: command(*MEDVLM, "grounding", "run", tasks),
        "The bundle": lambda: command(*inference, f"--output_dir={tempfile.mkdtemp(dir=_SCRATCH.name)}"),
    }
    for name, job in jobs.items():
        print(f"{name}: {len(questions)} questions in {seconds(job, 1, warm_up=False):.1f} s.")
    lines = (folder / "answers.jsonl").read_text().splitlines()
    (folder / "many.jsonl").write_text("\n".join(lines[index % len(lines)] for index in range(10_000)))
    started = time.perf_counter()
    report(read_answers([folder / "many.jsonl"]))
    print(f"Reading and scoring 10,000 answers takes {time.perf_counter() - started:.2f} s.\n", flush=True)


def cached_batches(teacher: NumberVLM, volumes: Path, count: int) -> list[Any]:
    """Return training batches, each of one size of look, with the teacher's features."""
    from benchmarks.ablation import BATCH, encoded

    examples, waiting = GroundingExamples(volumes, teacher.settings, seed=1), defaultdict(list)
    batches: list[Any] = []
    for index in range(2 * count * BATCH):
        prompt = examples[index]
        (own := waiting[prompt.images.shape]).append(prompt)
        if len(own) == BATCH:
            light, features = encoded(teacher, waiting.pop(prompt.images.shape))
            batches.append(
                ([replace(p, target_map=full.target_map) for p, full in zip(light, own, strict=True)], features)
            )
        if len(batches) == count:
            break
    return batches


class StudentGrounder(Grounder):
    """Answers with a student's decoder on its teacher's encoder."""

    def __init__(self, student: NumberVLM, teacher: NumberVLM) -> None:
        super().__init__(student, device="cpu")
        self.teacher, self.batch_size = teacher, 128

    def _generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        from benchmarks.ablation import encoded

        replies: dict[int, Reply] = {}
        for shape in {prompt.images.shape for prompt in prompts}:
            rows = [index for index, prompt in enumerate(prompts) if prompt.images.shape == shape]
            light, self.model.backbone.encoder.features = encoded(self.teacher, [prompts[n] for n in rows], exact=True)
            replies.update(zip(rows, super()._generate(light), strict=True))
        return [replies[index] for index in range(len(prompts))]


def codecs(teacher: NumberVLM, volumes: Path, questions: Sequence[Question], steps: int) -> None:
    from benchmarks.ablation import student

    cached = cached_batches(teacher, volumes, steps)
    for name, changes in CODECS.items():
        grounder = StudentGrounder(student(teacher, changes, cached, steps, 0), teacher)
        row(f"{name}, {steps} steps", questions, answered(grounder, questions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volumes", type=Path)
    parser.add_argument("--second", type=Path, metavar="DIR")
    parser.add_argument("--compact", type=Path, metavar="BUNDLE")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    grounder, count = Grounder(device="cpu"), 4 if args.quick else 200
    print(f"| Method | n | {' | '.join(TASKS)} | Mean | Acc@0.5 | Strict |\n{'|---' * (len(TASKS) + 5)}|")
    if args.second:
        second = read_questions(args.second)
        row("Classical, second set", second, [classical(question) for question in second])
    if "tasks" in args.only:
        compare(grounder, made(args.volumes, count), made(args.volumes, count // 2, split="train"))
    for per_task in sorted({4, count}) if "speed" in args.only else ():
        speed(grounder, made(args.volumes, per_task))
    if args.compact:
        codecs(load_model(args.compact), args.volumes, made(args.volumes, count), 2 if args.quick else 600)
    for size in (256, 768) if "sizes" in args.only else ():
        questions = made(args.volumes, count // 4, size=size)
        row(f"Bundled model, {size} px", questions, answered(grounder, questions))
    if "stock" in args.only:
        questions = made(args.volumes, 1 if args.quick else 5)
        row("Stock SmolVLM2-256M", questions, answered(Grounder(STOCK), questions))


if __name__ == "__main__":
    main()
