"""Training and inference throughput on a GPU, beside a stock transformers + peft loop, and agreement with the CPU.

    python -m benchmarks.gpu [--source HUB_NAME_OR_FOLDER] [--data CT_FOLDER]

The source is a SmolVLM or Idefics3 model. Both sides see the same slices at the model's own size, in bfloat16,
and train the projector and LoRA of rank 16 on every linear layer of the decoder with fused AdamW. The stock loop
spells its numbers out, and gets its inputs ready on the GPU; ours prepares them in every step.
"""

from __future__ import annotations

import argparse
import gc
import io
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from ignite.engine import Events
from peft import LoraConfig, get_peft_model

from benchmarks.nodules import nodule_rows, read_nodule
from benchmarks.overheads import SOURCE, clock, example, scripted
from medvlm_num import Measurer
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import Settings
from medvlm_num.training.engine import NumberTrainer
from medvlm_num.training.stages import prepare_stage

CUDA = torch.device("cuda")
SLICES, WARM_UP = 3, 3


def build(source: str, codec: str = "vector") -> NumberVLM:
    """Return the model with MODIX, in bfloat16 on the GPU."""
    backbone = {"name": "pretrained", "source": source, "dtype": "bfloat16"}
    return NumberVLM(Settings().updated({"backbone": backbone, "codec": {"name": codec, "gain": 0.1}})).to(CUDA).eval()


def adamw(model: torch.nn.Module) -> torch.optim.AdamW:
    """Return the optimizer that both sides use."""
    return torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-5, fused=True)


def step_seconds(step: Callable[[], object], steps: int) -> float:
    """Return a step's mean time after warming up. The GPU is waited for only at the end, as in a real run."""
    for _ in range(WARM_UP):
        step()
    start = clock(CUDA)
    for _ in range(steps):
        step()
    return (clock(CUDA) - start) / steps


def stock_inputs(source: str, prompts: Sequence[Prompt]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a stock model's inputs for training and for generation."""
    model = build(source, "digits")
    taught, asked = model.batch(prompts, with_answers=True), model.batch(prompts)
    pixels = {"pixel_values": torch.stack([model.backbone.pixels(prompt.images) for prompt in prompts])}
    labels = taught.ids.masked_fill(taught.in_prompt, -100)
    return (
        pixels | {"input_ids": taught.ids, "attention_mask": taught.mask, "labels": labels, "use_cache": False},
        pixels | {"input_ids": asked.ids, "attention_mask": asked.mask, "use_cache": True},
    )


def stock_model(source: str) -> Any:
    """Return the stock model, in bfloat16 on the GPU."""
    return transformers.AutoModelForImageTextToText.from_pretrained(source, dtype=torch.bfloat16).to(CUDA)


def train_stock(source: str, prompts: Sequence[Prompt], steps: int) -> float:
    """Time a plain loop."""
    inputs, _ = stock_inputs(source, prompts)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*_proj", modules_to_save=["connector"])
    model = get_peft_model(stock_model(source), lora).train()
    optimizer = adamw(model)

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 10.0)
        optimizer.step()
        optimizer.zero_grad()

    return step_seconds(step, steps)


def train_ours(model: NumberVLM, prompts: Sequence[Prompt], steps: int, **options: Any) -> float:
    """Time the bundle's own trainer."""
    marks, total = [], WARM_UP + steps
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        trainer = NumberTrainer(
            network=model,
            dataset=list(prompts) * total,
            optimizer=adamw(model),
            device=CUDA,
            output_dir=folder,
            max_epochs=1,
            epoch_length=total,
            batch_size=len(prompts),
            **options,
        )
        trainer.add_event_handler(Events.ITERATION_COMPLETED(once=[WARM_UP, total]), lambda: marks.append(clock(CUDA)))
        trainer.run()
    return (marks[1] - marks[0]) / steps


def training(source: str, batch: int, steps: int) -> None:
    """Print examples per second, and the most memory used."""
    prompts = [example(SLICES, seed) for seed in range(batch)]

    def ours(cache_gb: float = 0, **options: Any) -> float:
        return train_ours(prepare_stage(build(source), lora={"rank": 16}, cache_gb=cache_gb), prompts, steps, **options)

    runs = {
        "transformers + peft": lambda: train_stock(source, prompts, steps),
        "medvlm-num": ours,
        "with cached features": lambda: ours(cache_gb=4),
        "with compiled layers": lambda: ours(compile_layers=True),
        "with both": lambda: ours(cache_gb=4, compile_layers=True),
        "with activation checkpointing": lambda: ours(activation_checkpointing=True),
        "the bundled model": lambda: train_ours(Measurer().model, prompts, steps),
    }
    print(f"\n| Training, batch {batch} | Examples/s | GB |\n|---|---|---|")
    for name, run in runs.items():
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        print(f"| {name} | {batch / run():.0f} | {torch.cuda.max_memory_allocated() / 1e9:.1f} |")


def inference(source: str, batches: Sequence[int], steps: int) -> None:
    """Print answers per second, for an answer of 11 numbers."""
    stock, model = stock_model(source).eval(), build(source)
    print("\n| Batch | transformers, answers/s | medvlm-num, answers/s | Ratio |\n|---|---|---|---|")
    for batch in batches:
        prompts = [example(SLICES, seed) for seed in range(batch)]
        taught, asked = stock_inputs(source, prompts)
        tokens = int((taught["labels"][0] != -100).sum())
        asked |= {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}
        theirs = step_seconds(lambda asked=asked: stock.generate(**asked), steps)
        with scripted(model, prompts[0].answer):
            ours = step_seconds(lambda prompts=prompts: generate(model, prompts, draft=prompts[0].answer), steps)
        print(f"| {batch} | {batch / theirs:.1f} | {batch / ours:.1f} | {theirs / ours:.1f} |")
    print(f"\nAn answer takes {tokens} steps in digits. RNED takes one for each number, and one to end.")


def agreement(data: Path) -> None:
    """Print how far the bundled model's results on the GPU lie from those on the CPU, for validation nodules."""
    cases = [read_nodule(data, row) for row in nodule_rows(data, "val")]
    found = [
        [measurer.measure(volume, voxel=voxel) for volume, _, voxel in cases]
        for measurer in (Measurer(device="cpu"), Measurer(device="cuda"))
    ]
    pairs = list(zip(*found, strict=True))
    gaps = [
        np.abs(np.subtract(*([f.long_axis.value, f.short_axis.value, *f.box.min_lps, *f.box.max_lps] for f in pair)))
        for pair in pairs
        if all(f.long_axis and f.box for f in pair)
    ]
    print(
        f"\nCPU against CUDA on {len(pairs)} nodules: {sum(a.status != b.status for a, b in pairs)} differ in status; "
        f"the axes and box faces of the {len(gaps)} measured differ by at most {np.max(gaps):.4f} mm."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", default=SOURCE)
    parser.add_argument("--data", type=Path, help="the folder with lesions.csv, to compare CPU and CUDA on")
    parser.add_argument("--quick", action="store_true", help="small batches and few steps")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers.__version__}")
    if args.data:
        agreement(args.data)
    for batch in (4,) if args.quick else (32, 96):
        training(args.source, batch, 2 if args.quick else 10)
    inference(args.source, (1,) if args.quick else (1, 32), 1 if args.quick else 3)


if __name__ == "__main__":
    main()
