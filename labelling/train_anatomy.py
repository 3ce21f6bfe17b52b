"""Train the anatomy encoder alone: `python -m labelling.train_anatomy RECORDS OUT.pt`."""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path

import torch

from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.records import read_records
from medvlm_num.tasks.organs.examples import AnatomyExamples
from medvlm_num.tasks.organs.structures import STRUCTURES

BATCH, WARM_UP_STEPS, SAVE_EVERY = 24, 40, 100


def train(
    encoder: AnatomyEncoder, examples: AnatomyExamples, out: Path, *, steps: int, rate: float, minutes: float = math.inf
) -> None:
    """Train with Muon on the inner convolutions and AdamW on the rest, and save in half precision as it goes.

    The rate falls to zero when the steps or the minutes run out, whichever is first.
    """
    inner = [p for p in encoder.parameters() if p.ndim == 4 and p.shape[1] > 8]
    rest = [p for p in encoder.parameters() if not any(p is other for other in inner)]
    matrices = [p.detach().permute(0, 2, 3, 1).view(len(p), -1) for p in inner]  # Muon takes only matrices.
    optimizers = (
        torch.optim.Muon(matrices, rate, weight_decay=0.03, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, rate, betas=(0.9, 0.98), weight_decay=0, fused=True),
    )
    total, start = 0.0, time.monotonic()
    for step in range(steps):
        done = min(max(step / steps, (time.monotonic() - start) / 60 / minutes), 1)
        with torch.autocast("cpu", torch.bfloat16):
            loss = encoder.loss([examples[step * BATCH + n] for n in range(BATCH)])
        encoder.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(encoder.parameters(), 1)
        for matrix, p in zip(matrices, inner, strict=True):
            matrix.grad = p.grad.permute(0, 2, 3, 1).reshape(matrix.shape)  # type: ignore[union-attr]
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate * min((step + 1) / WARM_UP_STEPS, 1, 1.6 * (1 - done))
            optimizer.step()
        total += loss.item()
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps or done == 1:
            print(f"step {step + 1}: loss {total / (step % SAVE_EVERY + 1):.3f}, {time.process_time():.0f} CPU s")
            torch.save({name: value.half() for name, value in encoder.state_dict().items()}, out.with_suffix(".part"))
            out.with_suffix(".part").replace(out)
            total = 0.0
        if done == 1:
            return


def main() -> None:
    """Train from the ImageNet trunk, or from saved weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records")
    parser.add_argument("out", type=Path)
    parser.add_argument("--start", help="weights to go on from")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--minutes", type=float, default=math.inf)
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    encoder = AnatomyEncoder(STRUCTURES)
    if args.start:
        encoder.load_state_dict(torch.load(args.start, weights_only=True))
    else:
        encoder.trunk.start_pretrained()
    examples = AnatomyExamples.from_records(read_records(args.records, "train"), STRUCTURES, args.seed)
    train(encoder, examples, args.out, steps=args.steps, rate=args.rate, minutes=args.minutes)


if __name__ == "__main__":
    main()
