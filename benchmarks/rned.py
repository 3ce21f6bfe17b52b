"""Teach a two-layer cut of SmolLM2-135M-Instruct which of two lengths is larger, as the tutorial does.

python -m benchmarks.rned [--rates 1e-4 3e-4 1e-3] [--seeds 0 1 2]
"""

from __future__ import annotations

import argparse
import itertools
import random
import time
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from medvlm_num import apply_rned

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, BATCH, QUESTIONS = 200, 16, 200


def example(rng: random.Random) -> dict[str, Any]:
    """Return a question about two lengths from 1 to 99 mm, its answer, and that as a number."""
    a, b = (round(rng.uniform(1, 99), 1) for _ in range(2))
    return {"prompt": f"Which is larger, {a} mm or {b} mm?", "answer": f"It is {max(a, b)} mm.", "truth": max(a, b)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3], help="AdamW's learning rates")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--quick", action="store_true", help="a few steps, to see that it runs")
    args = parser.parse_args()
    print("| Rate | Seed | Median error | Mean error | Answered | Interval holds | CPU seconds |\n" + "|---" * 7 + "|")
    for rate, seed in itertools.product(args.rates, args.seeds):
        rng, started = random.Random(seed), time.process_time()
        model = AutoModelForCausalLM.from_pretrained(SOURCE, num_hidden_layers=2, dtype=torch.float32)
        rned = apply_rned(model, AutoTokenizer.from_pretrained(SOURCE), low=0, high=100)
        optimizer = torch.optim.AdamW(rned.parameters(), lr=rate, fused=True)
        for _ in range(2 if args.quick else STEPS):
            rned(**rned.collate([example(rng) for _ in range(BATCH)])).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        asked = [example(rng) for _ in range(BATCH if args.quick else QUESTIONS)]
        said = [
            (r.numbers[0], q["truth"])
            for r, q in zip(rned.answer(asked, max_tokens=8), asked, strict=True)
            if r.numbers
        ]
        errors = [abs(number.value - truth) for number, truth in said] + [np.inf] * (len(asked) - len(said))
        held = sum(number.low <= truth <= number.high for number, truth in said)
        figures = (
            f"{np.median(errors):.2f} | {np.mean(errors):.2f} | {len(said) / len(asked):.0%} | {held / len(asked):.0%}"
        )
        print(f"| {rate:g} | {seed} | {figures} | {time.process_time() - started:.0f} |", flush=True)


if __name__ == "__main__":
    main()
