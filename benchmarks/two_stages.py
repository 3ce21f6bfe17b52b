"""The RNED paper's two stages on the real SmolVLM2-256M and real lesions, mixed with text answers, beside digits.

    python -m benchmarks.two_stages RECORDS --out runs/two_stages

RECORDS is what `medvlm data` made of the reference CT folder. A second call goes on from the last whole epoch, or the
last finished stage. Each arm's `stage2` folder serves `medvlm measure --model`.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser

from medvlm_num import Measurer
from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import WEIGHTS
from medvlm_num.evaluation.conversations import evaluate_conversations
from medvlm_num.evaluation.statistics import Resamples
from medvlm_num.files import replacing
from medvlm_num.records import Record, read_records
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring.examples import RecordExamples

OVERLAYS = Path(__file__).parents[1] / "sample_configs"
ARMS = {"rned": "vector", "digits": "digits"}
DESCRIBE, SIZE = "Describe this image.", "How large is the lesion?"
REGIONS = ("chest", "abdomen", "pelvis", "neck")
VIEWS = {"max_slices": 3, "mirrors": 1, "structure_px": 128}
# What fits an hour of one core with bfloat16: epochs of each stage, and held-out records of each kind.
EPOCHS, EPOCH_STEPS, BATCH = (2, 8), 25, 16
CALIBRATED, SCORED = 30, 50


def conversations(lesions: Sequence[Record]) -> list[Record]:
    """Word a description and a size for each lesion whose tags name a region. Those lie on whole slices."""
    talks = []
    for lesion in lesions:
        if region := next((region for region in REGIONS if region in lesion.words.split(", ")), None):
            talk = Record(lesion.case, lesion.patient, lesion.split, "conversation", lesion.image)
            seen = {"lymph node": "an enlarged lymph node"}.get(lesion.site, f"a lesion in the {lesion.site or region}")
            talks.append(replace(talk, question=DESCRIBE, answer=f"An axial CT image of the {region}, with {seen}."))
            if lesion.long_mm:
                size = " x ".join(f"{mm:.0f}" for mm in (lesion.long_mm, lesion.short_mm) if mm)
                talks.append(replace(talk, question=SIZE, answer=f"It measures {size} mm."))
    return talks


def some(records: Sequence[Record], split: str, count: int) -> list[Record]:
    """Return a seeded sample of one split."""
    own = [record for record in records if record.split == split]
    return [own[index] for index in np.random.default_rng(0).permutation(len(own))[:count]]


def train(overlay: str, changes: dict[str, Any], examples: Callable[[], RecordExamples]) -> None:
    """Run one stage through the bundle."""
    parser = ConfigParser()
    parser.read_config([Path(bundle_path("ct_measurement")) / "configs/train.json", OVERLAYS / f"{overlay}.json"])
    parser.update(changes | {"network_def": "$@prepare(@records())", "train#dataset": examples(), "num_workers": 0})
    parser.get_parsed_content("run")


def score(folder: Path, lesions: Sequence[Record], talks: Sequence[Record]) -> dict[str, Any]:
    """Measure each lesion at its point and ask each question, as a user would."""
    measurer = Measurer(folder)
    findings = [measurer.measure(lesion.read_scan(), lps=lesion.point_lps) for lesion in lesions]
    return {
        "long_mm": [finding.long_axis.value if finding.long_axis else None for finding in findings],
        "statuses": [finding.status for finding in findings],
        "description": measurer.ask(talks[0].read_scan(), DESCRIBE).text,
        "conversations": evaluate_conversations(measurer.model, talks, folder),
    }


def print_table(results: dict[str, dict[str, Any]], lesions: Sequence[Record], median_mm: float) -> None:
    """Print errors with 95% intervals over resampled patients. A declined lesion counts as the median answer."""
    truth, over = np.array([lesion.long_mm for lesion in lesions]), Resamples([lesion.patient for lesion in lesions])

    def errors(values: Any) -> str:
        each = np.abs(np.nan_to_num(np.array(values, float), nan=median_mm) - truth)
        low, high = np.quantile(over.mean(each), (0.025, 0.975))
        return f"{each.mean():.2f} ({low:.2f} to {high:.2f}) | {np.median(each):.2f}"

    names = list(next(iter(results.values()))["conversations"]["text"])
    print(f"| Numbers | Mean error, mm | Median | Declined | {' | '.join(names)} |\n" + "|---" * (4 + len(names)) + "|")
    print(f"| Always the median | {errors(median_mm)} | " + "| " * len(names) + "|")
    for arm, result in results.items():
        text = " | ".join(f"{value:.3f}" for value in result["conversations"]["text"].values())
        print(
            f"| {arm} | {errors(result['long_mm'])} | {result['statuses'].count('declined')} of {len(truth)} | {text} |"
        )
    for arm, result in results.items():
        print(f"\n{arm}, asked {DESCRIBE!r}: {result['description']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/two_stages"))
    parser.add_argument("--arms", nargs="+", choices=list(ARMS), default=list(ARMS))
    parser.add_argument("--quick", action="store_true", help="a few steps and lesions, to see that it runs")
    args = parser.parse_args()
    lesions = [record for record in read_records(args.records) if record.kind == "lesion" and record.point_lps]
    top_mm = Settings().codec.high
    talks = conversations([lesion for lesion in lesions if (lesion.long_mm or 0) < top_mm - 1])
    sized = [lesion for lesion in lesions if lesion.long_mm]
    taught, calibrated, scored = (24, 1, 2) if args.quick else (len(lesions) + len(talks), CALIBRATED, SCORED)
    training = some(lesions, "train", taught) + some(talks, "train", taught)
    held = some(sized, "calibration", calibrated) + some(
        [t for t in talks if t.question == SIZE], "calibration", calibrated
    )
    examples = cache(lambda: RecordExamples(training, Settings().updated({"views": VIEWS})))  # One for every run.
    results = {}
    for arm in args.arms:
        out = args.out / ("quick" if args.quick else "") / arm
        stages = {
            "stage1_projector": {"settings#codec#name": ARMS[arm], "settings#views": VIEWS, "export#calibration": []},
            "stage2_lora": {"start_from": str(out / "stage1"), "export#calibration": held},
        }
        for number, ((overlay, changes), epochs) in enumerate(zip(stages.items(), EPOCHS, strict=True), 1):
            if not ((folder := out / f"stage{number}") / WEIGHTS).exists():
                steps = (
                    {"max_epochs": 1, "epoch_length": 3}
                    if args.quick
                    else {"max_epochs": epochs, "epoch_length": EPOCH_STEPS}
                )
                started = time.process_time()
                common = {"records": lambda: training, "output_dir": str(folder), "batch_size": BATCH}
                train(overlay, changes | steps | common, examples)
                print(f"{arm}, stage {number}: {time.process_time() - started:.0f} CPU seconds", flush=True)
        if not (path := out / "scores.json").exists():
            started = time.process_time()
            with replacing(path) as partial:
                partial.write_text(json.dumps(score(folder, some(sized, "val", scored), some(talks, "val", scored))))
            print(f"{arm}, scoring: {time.process_time() - started:.0f} CPU seconds", flush=True)
        results[arm] = json.loads(path.read_bytes())
    print_table(
        results, some(sized, "val", scored), float(np.median([r.long_mm for r in some(sized, "train", len(sized))]))
    )


if __name__ == "__main__":
    main()
