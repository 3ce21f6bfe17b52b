"""Compare the position options on grounding and measuring, at an equal short budget, on validation patients.

Run `python -m benchmarks.positions [--volumes VOLUMES.csv --compact BUNDLE] [--records RECORDS] [--quick]`.

The encoder is frozen, and each option trains a new projector and decoder on its cached features.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchmarks.ablation import FIELD_MM, Replay, Trial, student, train
from benchmarks.grounding import StudentGrounder, answered, cached_batches, made, scores
from medvlm_num.checkpoint import load_model
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.positions import POSITIONS, FreezePositions
from medvlm_num.tasks.grounding.run import audit_answers
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.looks import point_view

GRID, OTHER_PX, OFF_CENTRE_MM = 3, 64, 12.0  # On the shipped 2 x 2 grid, every patch is equally far from the centre.
FROZEN = "frozen early"
OPTIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "none, second seed": {},
    "none, 2 x 2 grid (shipped)": {"grid": 2},
    **{name: {"positions": name} for name in POSITIONS},
    "position-aware loss": {"edge_weight": 0.3},
    FROZEN: {"positions": "relative"},
}


def frozen_early(
    teacher: NumberVLM, changes: dict[str, Any], cached: Sequence[Any], steps: int, seed: int
) -> NumberVLM:
    torch.manual_seed(seed)
    model, freeze = NumberVLM(teacher.settings.updated(changes)), FreezePositions()
    model.backbone.encoder = replay = Replay()

    def loss_at(step: int) -> Tensor:
        (prompts, replay.features), model.progress = cached[step % len(cached)], (step + 0.5) / steps
        return model(prompts)["loss"]

    with register_optimizer_step_pre_hook(lambda *_: freeze(SimpleNamespace(model=model))):
        train(model, loss_at, steps)
    return model


def students(teacher: NumberVLM, cached: Sequence[Any]) -> Iterator[tuple[str, NumberVLM, str]]:
    """Yield each option's name, its trained model, and the cells for its time and its parameters."""
    for name, options in OPTIONS.items():
        started, learn = time.process_time(), frozen_early if name == FROZEN else student
        model = learn(teacher, {"backbone": {"grid": GRID, **options}}, cached, len(cached), int("seed" in name))
        added = sum(weight.numel() for key, weight in model.named_parameters() if ".position." in key)
        yield name, model, f"{1000 * (time.process_time() - started) / len(cached):.0f} | {added}"


def grounding(volumes: Path, compact: Path, steps: int, per_task: int) -> None:
    teacher, questions = load_model(compact), made(volumes, per_task)
    print(f"| Option | IoU | Outer error / centre | IoU, {OTHER_PX} px looks | ms a step | Parameters |\n{'|---' * 6}|")
    for name, model, cost in students(teacher, cached_batches(teacher, volumes, steps)):
        answers = answered(StudentGrounder(model, teacher), questions)
        ratio = 1 + audit_answers(questions, answers).imbalance.get("error", np.nan)
        model.settings = model.settings.updated({"views": {"lesion_px": OTHER_PX}})
        resized = scores(questions, answered(StudentGrounder(model, teacher), questions))["iou"]
        print(
            f"| {name} | {scores(questions, answers)['iou']:.3f} | {ratio:.2f} | {resized:.3f} | {cost} |", flush=True
        )


class MappedTrial(Trial):
    """Keeps the cached examples' target maps, which the position-aware loss reads."""

    def __init__(self, folder: str, *, encoder_steps: int, decoder_steps: int) -> None:
        self.maps: dict[int, list[Any]] = {}
        super().__init__(folder, encoder_steps=encoder_steps, decoder_steps=decoder_steps)
        for step, (prompts, _) in enumerate(self.cached, encoder_steps):
            prompts[:] = [replace(p, target_map=known) for p, known in zip(prompts, self.maps[step], strict=True)]

    def batch(self, step: int) -> list[Prompt]:
        prompts = super().batch(step)
        self.maps[step] = [prompt.target_map for prompt in prompts]
        return prompts

    def varied(self, *, shift_mm: float = 0.0, **views: int) -> list[Prompt]:
        """Return the validation prompts, with the view moved off the nodule in turning directions, or resized."""
        prompts, settings = [], replace(self.teacher.settings.views, **views)
        for turn, record in enumerate(self.val):
            centre_lps = record.point_lps + shift_mm * np.array([np.cos(turn), np.sin(turn), 0])
            view = point_view(record.read_scan(), centre_lps, settings, field_mm=FIELD_MM)
            point = view.point_of(record.point_lps)
            prompts.append(form.question_about(view.sample(), point, field_mm=FIELD_MM, step_mm=view.step_mm))
        return prompts


def measuring(records: str, encoder_steps: int, steps: int) -> None:
    trial = MappedTrial(records, encoder_steps=encoder_steps, decoder_steps=steps)
    views = trial.prompts, trial.varied(shift_mm=OFF_CENTRE_MM), trial.varied(lesion_px=OTHER_PX)
    print(
        f"| Option | Error, mm | Off centre / centre | Error, {OTHER_PX} px | ms a step | Parameters |\n{'|---' * 6}|"
    )
    for name, model, cost in students(trial.teacher, trial.cached):
        centre, edge, resized = (trial.error_mm(trial.long_mm(model, prompts)) for prompts in views)
        print(f"| {name} | {centre:.2f} | {edge / centre:.2f} | {resized:.2f} | {cost} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--volumes", type=Path, help="the list of scans, for grounding")
    parser.add_argument("--compact", type=Path, help="a grounding model with a compact backbone, such as release 0.1's")
    parser.add_argument("--records", help="the records of the measuring model's recipe, for measuring")
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    if bool(args.volumes) != bool(args.compact):
        parser.error("grounding takes both --volumes and --compact")
    if args.volumes:
        grounding(args.volumes, args.compact, *((2, 1) if args.quick else (200, 30)))
    if args.records:
        measuring(args.records, *((2, 2) if args.quick else (300, 150)))


if __name__ == "__main__":
    main()
