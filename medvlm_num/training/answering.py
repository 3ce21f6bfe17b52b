"""The bundled design's second stage: with the encoders frozen, the decoder learns to answer from what they saw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tqdm import tqdm

from dicom_tools import Volume
from medvlm_num.devices import has_fast_bfloat16
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import Record
from medvlm_num.sites import SITES
from medvlm_num.tasks.lesions import judging
from medvlm_num.tasks.lesions.examples import LesionExamples
from medvlm_num.tasks.lesions.examples.staging import stage
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.organs import map_anatomy, quantities_of, reference_anatomy
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs.findings import DECODED, taught
from medvlm_num.training.engine import rate_share

BATCH, LEARNING_RATE, REPEATS = 48, 0.002, 12  # Each example is seen about `REPEATS` times.
_SLICES_PER_RECORD = 2


def lesion_prompts(backbone: OutlineBackbone, examples: LesionExamples, count: int, seed: int = 0) -> Iterator[Prompt]:
    """Measure random scenes as a user would, and yield each question with its right answer."""
    device = backbone.patch_code.device
    for index in tqdm(range(count), desc="tracing lesions", disable=None):
        rng = np.random.default_rng([seed, 1, index])
        if not ((scene := examples.scene(rng)) and (staged := stage(rng, scene))):
            continue
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
            (traced,) = judging.trace_points(backbone, staged.scan, [Marks(staged.point_lps)])
        likeliest = SITES[int(traced.sites.argmax())]
        what = staged.kind if staged.kind != "lesion" else staged.site or likeliest
        yield traced.taught(what, staged.sizes_mm, staged.box_lps)


def structure_prompts(backbone: OutlineBackbone, records: Sequence[Record], seed: int = 0) -> Iterator[Prompt]:
    """Measure each labelled structure, whole and on some slices of a noisier and clipped copy of its scan."""
    rng, by_scan = np.random.default_rng(seed), defaultdict(list)
    for record in records:
        if record.kind == "structure" and quantities_of(record.name):
            by_scan[record.image, record.series].append(record)
    for own in tqdm(by_scan.values(), desc="tracing structures", disable=None):
        scan = own[0].read_scan()
        truth = reference_anatomy(scan, {record.name: record.read_mask(scan).hu for record in own})
        # The encoder has learnt these very scans, so it is given them worse than it knows them.
        hu = scan.hu + rng.uniform(0, 40) * rng.standard_normal(scan.shape[::-1], np.float32).T
        anatomy = map_anatomy(backbone.anatomy, Volume(hu.clip(-125, 275) if rng.random() < 0.3 else hu, scan.affine))
        every = range(scan.shape[2])
        for record in own:
            known, names = record.slices or every, [name for name in quantities_of(record.name) if name in DECODED]
            asked: list[tuple[str, int | None]] = [(name, None) for name in names if len(known) == len(every) > 1]
            on_a_slice = [name for name in names if name not in s.OF_THE_WHOLE]
            asked += [(rng.choice(on_a_slice), int(k)) for k in rng.permutation(known)[:_SLICES_PER_RECORD]]
            for name, k in asked:
                true = truth.draft(record.name, str(name), k)
                if not true.declined and (draft := anatomy.draft(record.name, str(name), k)).value > 0:
                    yield taught(draft, true)


def teach_decoder(
    model: NumberVLM, kinds: Sequence[Sequence[Prompt]], *, whole: bool, steps: int, seed: int = 0
) -> None:
    """Train on some kinds of prompt, each the more often the more it has.

    Args:
        whole: Train the decoder and every projector. Otherwise the lesions' projector alone follows its encoder,
            which leaves all other answers as they were.
    """
    backbone, kinds = model.backbone, [prompts for prompts in kinds if prompts]
    assert isinstance(backbone, OutlineBackbone)
    model.requires_grad_(whole)
    for part in (backbone.lesions, backbone.anatomy, backbone.reader):
        part.requires_grad_(False)
    backbone.lesion_projector.requires_grad_()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, (0.9, 0.98), weight_decay=0.1)
    rng, shares = np.random.default_rng(seed), np.array([len(prompts) for prompts in kinds], float)
    torch.manual_seed(seed)
    model.train()
    for step in tqdm(range(steps if kinds else 0), desc="teaching the decoder", disable=None):
        model.progress = (step + 0.5) / steps
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * rate_share(model.progress, 0.03) / (1 if whole else 4)
        for prompts, count in zip(kinds, rng.multinomial(BATCH, shares / shares.sum()), strict=True):
            if count:  # Kinds differ in length, so each is padded on its own.
                (model([prompts[n] for n in rng.integers(len(prompts), size=count)])["loss"] * count / BATCH).backward()
        torch.nn.utils.clip_grad_norm_(trained, 3.0)
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
