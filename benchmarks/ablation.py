"""Compare codecs, MODIX and rival methods on the validation nodules, at an equal short training budget.

Run `python -m benchmarks.ablation RECORDS [--quick]`, with the records of the shipped model's recipe.

One encoder is trained on the nodules, then frozen; each variant trains a new projector and decoder on its cached
features. The U-Net trains on all of those batches. Every method gets one look: a fixed field round the given point.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from scipy import ndimage
from torch import Tensor, nn

from dicom_tools import Volume
from dicom_tools.mask_geometry import length, long_axis, measure_mask, outlines
from medvlm_num.devices import has_fast_bfloat16
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import Record, read_records
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.examples import RecordExamples
from medvlm_num.tasks.measuring.looks import point_view
from medvlm_num.tasks.measuring.preparation import prepare_model
from medvlm_num.training.engine import rate_share
from medvlm_num.training.optimizer import Muon

BATCH, FIELD_MM = 32, 48.0
DEFAULT = {"modix": {"reference_mm": 2.5}, "views": {"first_field_mm": FIELD_MM}}
VARIANTS: list[tuple[str, dict[str, Any], int]] = [  # A name, changed settings, and how many seeds.
    ("Full-vector RND, MODIX by millimetres (shipped)", {}, 3),
    ("MODIX off", {"modix": {"entropy": "off"}}, 3),
    ("MODIX with one stride", {"modix": {"reference_mm": None}}, 1),
    ("MODIX with the paper's entropy", {"modix": {"entropy": "paper", "reference_mm": None}}, 1),
    ("RNE with a linear head", {"codec": {"name": "linear"}}, 2),
    ("xVal", {"codec": {"name": "xval"}}, 1),
    ("Added value", {"codec": {"name": "added"}}, 1),
    ("One embedding per value", {"codec": {"name": "individual"}}, 1),
    ("Digit tokens", {"codec": {"name": "digits"}}, 1),
    ("Digits with Number Token Loss", {"codec": {"name": "ntl"}}, 1),
    ("Abacus", {"codec": {"name": "abacus"}}, 1),
    *((f"Scalar RND, p = {p}", {"codec": {"name": "scalar", "p": p, "weight": 300}}, 1) for p in (0, 0.1, 0.25, 0.5)),
]


def train(network: nn.Module, loss_at: Callable[[int], Tensor], steps: int) -> None:
    """Run the shipped recipe's optimizer and schedule."""
    optimizer = Muon(network.train(), lr=3e-3)
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = 3e-3 * rate_share((step + 0.5) / steps, 0.03)
        with torch.autocast("cpu", enabled=has_fast_bfloat16(torch.device("cpu"))):
            loss = loss_at(step)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimizer.step()
    network.eval()


class Replay(nn.Module):
    """Stands in for a frozen encoder, and gives what it gave for the batch in hand."""

    features: tuple[Tensor, ...] = ()

    def forward(self, *_: Any) -> tuple[Tensor, ...]:
        return self.features


@torch.no_grad()
def encoded(teacher: NumberVLM, prompts: Sequence[Prompt], *, exact: bool = False) -> tuple[list[Prompt], Any]:
    """Return prompts whose images have one size, with the teacher's features, and with their pixels dropped."""
    seen = []
    hook = teacher.backbone.encoder.register_forward_hook(lambda _, __, output: seen.append(output))
    with torch.autocast("cpu", enabled=has_fast_bfloat16(torch.device("cpu")) and not exact):
        batch = teacher.batch(prompts)
        teacher.backbone.embed(batch.ids, batch.mask, batch.in_prompt, prompts)
    hook.remove()
    blank = (np.broadcast_to(np.zeros(1, np.int8), (len(p.images), 0, *p.images.shape[2:])) for p in prompts)
    return [replace(p, images=images, target_map=None) for p, images in zip(prompts, blank, strict=True)], seen[0]


def student(teacher: NumberVLM, changes: dict[str, Any], cached: Sequence[Any], steps: int, seed: int) -> NumberVLM:
    """Train a new projector and decoder on cached batches. Its `backbone.encoder` is a `Replay`."""
    torch.manual_seed(seed)
    model = NumberVLM(teacher.settings.updated(changes))
    model.backbone.encoder = replay = Replay()

    def loss_at(step: int) -> Tensor:
        prompts, replay.features = cached[step % len(cached)]
        model.progress = (step + 0.5) / steps
        return model(prompts)["loss"]

    train(model, loss_at, steps)
    return model


class Trial:
    """The nodules, a trained encoder and its cached features."""

    def __init__(self, folder: str, *, encoder_steps: int, decoder_steps: int) -> None:
        nodules = [record for record in read_records(folder) if record.name == "lung nodule"]
        self.val, own = ([r for r in nodules if r.split == split] for split in ("val", "train"))
        self.median_mm = float(np.median([record.long_mm for record in own]))
        self.encoder_steps, self.decoder_steps = encoder_steps, decoder_steps
        self.teacher = prepare_model(own, settings=DEFAULT)
        self.examples = RecordExamples(own, self.teacher.settings)
        train(self.teacher, lambda step: self.teacher(self.batch(step))["loss"], encoder_steps)
        self.cached = [encoded(self.teacher, self.batch(encoder_steps + step)) for step in range(decoder_steps)]
        self.truth_mm = np.array([record.long_mm for record in self.val])
        self.prompts = [self.prompt(record.read_scan(), record) for record in self.val]

    def batch(self, step: int) -> list[Prompt]:
        return [self.examples[step * BATCH + n] for n in range(BATCH)]

    def prompt(self, scan: Volume, record: Record) -> Prompt:
        view = point_view(scan, np.array(record.point_lps), self.teacher.settings.views, field_mm=FIELD_MM)
        return form.question_about(
            view.sample(), view.point_of(record.point_lps), field_mm=FIELD_MM, step_mm=view.step_mm
        )

    def train(self, changes: dict[str, Any], seed: int = 0) -> NumberVLM:
        return student(self.teacher, changes, self.cached, self.decoder_steps, seed)

    def long_mm(self, model: NumberVLM, prompts: Sequence[Prompt] = ()) -> np.ndarray:
        """Return a student's long axes. An answer without a number counts as the median."""
        light, model.backbone.encoder.features = encoded(self.teacher, prompts or self.prompts, exact=True)
        replies = generate(model, light, max_tokens=12, never_open_with=model.backbone.answer_ids(form.NOTHING)[0])
        return np.array([r.numbers[0, 0] * FIELD_MM / 100 if len(r.numbers) else self.median_mm for r in replies])

    def error_mm(self, values_mm: Iterable[float]) -> float:
        return float(np.abs(np.fromiter(values_mm, float) - self.truth_mm).mean())


def mask_long_mm(probability: np.ndarray, prompt: Prompt) -> float:
    """Measure the part of a predicted mask [slices, y, x] that lies nearest to the point."""
    parts, count = ndimage.label(probability > min(0.5, 0.9 * probability.max()))
    own = parts == 1 + np.argmax(ndimage.maximum(prompt.images[:, 3], parts, range(1, count + 1)))
    kept = probability * ndimage.binary_dilation(own, np.ones((1, 3, 3)))
    return max((length(long_axis(c)) for image in kept if (c := outlines(image))), default=0.0) * prompt.pixel_mm


def with_neighbours(prompt: Prompt) -> Tensor:
    padded = np.pad(prompt.images, ((1, 1), (0, 0), (0, 0), (0, 0)), mode="edge")
    return torch.from_numpy(np.concatenate([padded[:-2, :3], prompt.images, padded[2:, :3]], 1))


def unet_long_mm(trial: Trial) -> list[float]:
    """Train a MONAI U-Net on each slice with its neighbours, and measure its masks."""
    torch.manual_seed(0)
    network = UNet(2, 10, 1, (32, 64, 96, 128), (2, 2, 2), num_res_units=2, norm="batch", act="relu")
    network, dice = network.to(memory_format=torch.channels_last), DiceCELoss(sigmoid=True, batch=True)

    def loss_at(step: int) -> Tensor:
        prompts = trial.batch(step)
        images = torch.cat([with_neighbours(p) for p in prompts]).contiguous(memory_format=torch.channels_last)
        return dice(network(images).float(), torch.from_numpy(np.concatenate([p.target_map for p in prompts]))[:, None])

    train(network, loss_at, trial.encoder_steps + trial.decoder_steps)
    with torch.no_grad():
        return [mask_long_mm(network(with_neighbours(p))[:, 0].sigmoid().numpy(), p) for p in trial.prompts]


def grown_long_mm(record: Record, default_mm: float) -> float:
    """Grow a region above -500 HU from the point."""
    scan = record.read_scan()
    parts, _ = ndimage.label(scan.hu > -500)
    seed = parts[tuple(scan.to_voxel(record.point_lps).round().astype(int))]
    return measure_mask(parts == seed, scan.affine).long_mm if seed else default_mm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records")
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    started, steps = time.process_time(), (3, 2) if args.quick else (600, 400)
    trial = Trial(args.records, encoder_steps=steps[0], decoder_steps=steps[1])
    print("| Method | Long-axis error, mm | Range over seeds |\n|---|---|---|")

    def row(name: str, *errors: float) -> None:
        spread = f"{min(errors):.2f} to {max(errors):.2f} ({len(errors)})" if len(errors) > 1 else ""
        print(f"| {name} | {np.mean(errors):.2f} | {spread} |", flush=True)

    for name, changes, seeds in VARIANTS:
        models = [trial.train(changes, seed) for seed in range(seeds)]
        row(name, *(trial.error_mm(trial.long_mm(model)) for model in models))
        if not changes:
            scans = (record.read_scan() for record in trial.val)
            blanks = [trial.prompt(Volume(0 * s.hu - 800, s.affine), r) for s, r in zip(scans, trial.val, strict=True)]
            row("The same on blank images", *(trial.error_mm(trial.long_mm(model, blanks)) for model in models))
    maps = generate(trial.teacher, trial.prompts, max_tokens=1)
    row(
        "The encoder's attention map, measured",
        trial.error_mm(map(mask_long_mm, (m.focus for m in maps), trial.prompts)),
    )
    row("MONAI U-Net, its mask measured", trial.error_mm(unet_long_mm(trial)))
    row("Region growing above -500 HU", trial.error_mm(grown_long_mm(r, trial.median_mm) for r in trial.val))
    row("The training median", trial.error_mm([trial.median_mm] * len(trial.val)))
    print(f"\n{steps[0]} + {steps[1]} steps of {BATCH}; {(time.process_time() - started) / 60:.0f} CPU minutes in all.")


if __name__ == "__main__":
    main()
