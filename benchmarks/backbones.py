"""Fine-tune SmolVLM2-256M on the nodules through the bundle, and compare number codecs on validation patients.

    python -m benchmarks.backbones CT_FOLDER --out runs/backbones

What is finished stays in the output folder, so a second call goes on from where the first stopped.
"""

from __future__ import annotations

import argparse
import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from monai.bundle import ConfigParser

from benchmarks.nodule_views import FIELD_MM, Nodule, NoduleViews, read_nodules
from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import WEIGHTS, load_model
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.sources import find_model

SOURCE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
OVERLAYS = Path(__file__).parents[1] / "sample_configs"
ARMS = {
    "digits": ("Digit LoRA", "digits", "off"),
    "rned": ("RNED LoRA", "vector", "off"),
    "modix": ("RNED LoRA with MODIX", "vector", "spectral"),
}
BATCH = 16
STOCK_QUESTION = (
    f"This CT image is {FIELD_MM:.0f} mm wide. What is the longest diameter of the nodule at its centre, in mm? "
    "Answer with a number."
)


def train(arm: str, views: NoduleViews, out: Path, *, epochs: int, epoch_length: int) -> None:
    """Run the bundle's training with the second stage's overlay. Every arm sees the same examples in one order."""
    parser = ConfigParser()
    overlays = [OVERLAYS / "stage2_lora.json", OVERLAYS / "stage1_projector.json"]  # The latter names the backbone.
    parser.read_config([Path(bundle_path("ct_measurement")) / "configs/train.json", *overlays])
    _, codec, entropy = ARMS[arm]
    parser.update(
        {
            "start_from": None,
            "records": [],
            "network_def": "$@prepare(@records)",
            "export#calibration": [],
            "output_dir": str(out / arm),
            "settings#codec": {"name": codec, "low": 0, "high": 70, "gain": 0.1, "sigma": 0.8, "weight": 8},
            "settings#modix": {"entropy": entropy},
            "train#dataset": views,
            "max_epochs": epochs,
            "epoch_length": epoch_length,
            "batch_size": BATCH,
            "num_workers": 0,
            "cache_gb": 2,
        }
    )
    backbone, cache = parser.get_parsed_content("network").backbone, out / "features.pt"
    if not cache.exists():
        for start in range(0, views.count, BATCH):
            backbone.see([views[index].images[0] for index in range(start, start + BATCH)])
        torch.save(backbone.features, cache)
    backbone.features = torch.load(cache, mmap=True)
    parser.get_parsed_content("run")


def answers(model: NumberVLM, prompts: Sequence[Prompt], *, max_tokens: int) -> dict[str, list]:
    """Return each reply's first number and its interval (NaN if it has none), its tokens and its stride."""
    batches = (prompts[at : at + BATCH] for at in range(0, len(prompts), BATCH))
    replies = [reply for batch in batches for reply in generate(model, batch, max_tokens=max_tokens)]
    numbers, steps = [], []
    for reply in replies:
        spelt = re.search(r"\d+(?:\.\d+)?", reply.text)
        numbers.append(reply.numbers[0].tolist() if len(reply.numbers) else [float(spelt[0]) if spelt else np.nan] * 3)
        if len(reply.numbers):
            steps.append(len(model.backbone.answer_ids(model.codec.write("[NUM]", numbers[-1][:1])[0])))
    return {"numbers": numbers, "steps": steps, "strides": [reply.strides["stride"] for reply in replies]}


def evaluate(arm: str, nodules: Sequence[Nodule], out: Path) -> dict[str, list]:
    """Measure with a saved adapter, and once more with the images blanked. The stock model is asked in words."""
    prompts = [nodule.prompt() for nodule in nodules]
    if arm == "stock":  # In grey, in a lung window, and at its own image size.
        grey = [np.clip((nodule.hu() + 600) / 750, -1, 1)[:, None].repeat(4, 1) for nodule in nodules]
        return answers(find_model(SOURCE).load(), [Prompt(images, STOCK_QUESTION) for images in grey], max_tokens=16)
    model = load_model(out / arm)
    blank = answers(model, [replace(prompts[0], images=np.full_like(prompts[0].images, -1))], max_tokens=8)
    return answers(model, prompts, max_tokens=8) | {"blank": blank["numbers"][0][0]}


def print_table(results: dict[str, dict], nodules: Sequence[Nodule], median_mm: float) -> None:
    """Print errors, with 95% intervals from resampling patients. No number counts as the median answer."""
    truth = np.array([nodule.long_mm for nodule in nodules])
    patients = np.unique([nodule.patient for nodule in nodules], return_inverse=True)[1]
    count = patients.max() + 1
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 2000)[:, patients]

    def mean(errors: np.ndarray) -> str:
        low, high = np.quantile(weights @ errors / weights.sum(1), [0.025, 0.975])
        return f"{errors.mean():.2f} ({low:.2f} to {high:.2f})"

    print(f"{len(truth)} nodules of {count} patients\n")
    print("| Model | Mean error, mm | Median error | Blank image | Steps per number | 90% interval holds | No number |")
    print("|---|---|---|---|---|---|---|")
    print(f"| Always the median | {mean(abs(truth - median_mm))} | {np.median(abs(truth - median_mm)):.2f} | | | | |")
    errors = {}
    for arm, result in results.items():
        value, low, high = np.array(result["numbers"]).T
        errors[arm] = abs(np.nan_to_num(value, nan=median_mm) - truth)
        cells = [
            ARMS[arm][0] if arm in ARMS else "Stock",
            mean(errors[arm]),
            f"{np.median(errors[arm]):.2f}",
            f"{abs(result['blank'] - truth).mean():.2f}" if "blank" in result else "",
            f"{np.mean(result['steps']):.1f}" if result["steps"] else "",
            f"{np.mean((low <= truth) & (truth <= high)):.0%}" if (low < high).any() else "",
            str(np.isnan(value).sum()),
        ]
        print(f"| {' | '.join(cells)} |")
    for one, other in (("rned", "digits"), ("modix", "rned")):
        if one in errors and other in errors:
            print(f"\n{ARMS[one][0]} less {ARMS[other][0]}: {mean(errors[one] - errors[other])} mm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with lesions.csv")
    parser.add_argument("--out", type=Path, default=Path("runs/backbones"))
    parser.add_argument("--arms", nargs="+", choices=["stock", *ARMS], default=["stock", *ARMS])
    parser.add_argument("--epochs", type=int, default=5, help="of 50 steps")
    parser.add_argument("--quick", action="store_true", help="a few steps and nodules, to see that it runs")
    args = parser.parse_args()
    out = args.out / "quick" if args.quick else args.out
    out.mkdir(parents=True, exist_ok=True)
    training, held_out = read_nodules(args.data, "train"), read_nodules(args.data, "val")[: 4 if args.quick else None]
    views, results = NoduleViews(training, count=2 * BATCH if args.quick else 4800), {}
    for arm in args.arms:
        started, path = time.process_time(), out / f"{arm}.json"
        if arm in ARMS and not (out / arm / WEIGHTS).exists():
            train(arm, views, out, epochs=1 if args.quick else args.epochs, epoch_length=2 if args.quick else 50)
            print(f"{arm}: {time.process_time() - started:.0f} CPU seconds of training")
        if not path.exists():
            path.write_text(json.dumps(evaluate(arm, held_out, out)))
        results[arm] = json.loads(path.read_bytes())
    print_table(results, held_out, float(np.median([nodule.long_mm for nodule in training])))


if __name__ == "__main__":
    main()
