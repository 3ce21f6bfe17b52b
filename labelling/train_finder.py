"""Train the finder alone: `python -m labelling.train_finder RECORDS OUT.pt`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import numpy as np
import torch

from medvlm_num import Measurer
from medvlm_num.model.backbones.finder import Finder
from medvlm_num.records import read_records
from medvlm_num.tasks.finding.examples import FindingExamples
from medvlm_num.training.engine import rate_share
from medvlm_num.training.optimizer import Muon

BATCH, WARM_UP = 24, 0.02


def train(finder: Finder, examples: FindingExamples, *, steps: int, rate: float, seed: int = 0) -> Iterator[float]:
    """Train with the bundle's optimizer and schedule, and yield each step's loss."""
    torch.manual_seed(seed)
    rng, optimizer = np.random.default_rng(seed), Muon(finder, rate)
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = rate * rate_share((step + 0.5) / steps, WARM_UP)
        with torch.autocast("cpu", torch.bfloat16):
            loss = finder.train().loss([examples.draw(rng) for _ in range(BATCH)])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(finder.parameters(), 10)
        optimizer.step()
        yield loss.item()


def main() -> None:
    """Train from the ImageNet trunk, or from saved weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records")
    parser.add_argument("out")
    parser.add_argument("--start", help="weights to go on from")
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--rate", type=float, default=1.5e-3)
    args = parser.parse_args()
    finder = Finder()
    if args.start:
        finder.load_state_dict(torch.load(args.start, weights_only=True))
    else:
        finder.resnet.start_pretrained()
    anatomy = Measurer(device="cpu").model.backbone.get_submodule("anatomy")
    examples = FindingExamples(read_records(args.records, "train"), anatomy)  # type: ignore[arg-type]
    for step, loss in enumerate(train(finder, examples, steps=args.steps, rate=args.rate), 1):
        if step % 100 == 0 or step == args.steps:
            print(f"step {step}: loss {loss:.3f}")
            torch.save({name: value.half() for name, value in finder.state_dict().items()}, args.out)


if __name__ == "__main__":
    main()
