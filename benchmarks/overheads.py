"""What MODIX adds to an answer, and RND to a decoding step, timed inside real answers.

python -m benchmarks.overheads [--source HUB_NAME_OR_FOLDER] [--device cpu]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from typing import Any
from unittest import mock

import numpy as np
import torch

import medvlm_num.model
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.sources import find_model
from medvlm_num.tasks.measuring import form

SOURCE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
VALUES = (24.5, 17.3, 18.2, 37.1, 39.8, 62.4, 61.0, 13.0, 27.5, 20.0, 141.7)


def example(slices: int, seed: int = 0) -> Prompt:
    """Return the measuring question about noise, and an answer with its 11 numbers."""
    hu = np.random.default_rng(seed).normal(0, 300, (slices, 48, 48)).astype(np.float32)
    prompt = form.question_about(hu, (50.0, 50.0, 10.0), field_mm=56.0, step_mm=2.5)
    return replace(prompt, answer=form.answer_for(form.LESION), answer_values=VALUES)


def clock(device: torch.device) -> float:
    """Return seconds, on a GPU once it is idle."""
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def scripted(model: NumberVLM, answer: str) -> Iterator[None]:
    """Make a model give an answer whatever its weights, while it still does all of its work."""
    script, logits = cycle([*model.backbone.answer_ids(answer), model.backbone.end_id]), model.backbone.logits

    def forced(hidden: torch.Tensor) -> torch.Tensor:
        scores = logits(hidden)
        scores[:, next(script)].fill_(1e4)
        return scores

    with mock.patch.object(model.backbone, "logits", forced):
        yield


def _timed(function: Callable[..., Any], device: torch.device, spans: list[tuple[float, float]]) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        start = clock(device)
        result = function(*args)
        spans.append((start, clock(device)))
        return result

    return run


def overheads(model: NumberVLM, prompts: Sequence[Prompt], *, repeats: int) -> list[float]:
    """Return median seconds for an answer, its MODIX, a decoding step, and that step's RND with its share of set-up."""
    device = model.device
    answers, strides, steps, numbers, keys = ([] for _ in range(5))
    with (
        scripted(model, prompts[0].answer),
        mock.patch.object(medvlm_num.model, "modix", _timed(medvlm_num.model.modix, device, strides)),
        mock.patch.object(model.backbone, "decode", _timed(model.backbone.decode, device, steps)),
        mock.patch.object(model.codec, "decode", _timed(model.codec.decode, device, numbers)),
        mock.patch.object(model.codec, "key", _timed(model.codec.key, device, keys)),
    ):
        for _ in range(repeats):
            _timed(generate, device, answers)(model, prompts)
    answer, modix, rnd, key = (float(np.median(np.diff(spans))) for spans in (answers, strides, numbers, keys))
    return [answer, modix, float(np.median(np.diff([start for start, _ in steps]))), rnd + key / len(VALUES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", default=SOURCE)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--quick", action="store_true", help="one slice, once")
    args = parser.parse_args()
    model = find_model(args.source).load(args.device).to(args.device)
    repeats = 1 if args.quick else 9 if model.device.type == "cuda" else 2
    print("| Slices | Entropy | Answer, ms | MODIX, ms | Share | Step, ms | RND, ms | Share |\n" + "|---" * 8 + "|")
    for slices in (1,) if args.quick else (1, 4):
        for entropy in ("spectral", "paper"):
            model.settings = model.settings.updated({"modix": {"entropy": entropy, "reference_mm": 2.5}})
            answer, modix, step, rnd = (1e3 * t for t in overheads(model, [example(slices)], repeats=repeats))
            cells = f"{answer:.0f} | {modix:.1f} | {modix / answer:.2%} | {step:.1f} | {rnd:.2f} | {rnd / step:.2%}"
            print(f"| {slices} | {entropy} | {cells} |")


if __name__ == "__main__":
    main()
