"""Compare MODIX with fixed strides, and with none, on a stock VLM and a folder of multiple-choice questions.

    python -m benchmarks.strides QUESTIONS [--model NAME] [--from-records RECORDS]

QUESTIONS holds pictures and `questions.jsonl`, whose lines are like
{"images": ["1.png"], "question": "Which part of the body is this?", "choices": ["chest", "pelvis"], "answer": "chest"}.
"""

from __future__ import annotations

import argparse
import json
import string
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from dicom_tools import InputError, Volume
from medvlm_num.devices import pick_device
from medvlm_num.evaluation.statistics import Resamples
from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import read_records
from medvlm_num.rned.inputs import read_picture
from medvlm_num.settings import ModixSettings
from medvlm_num.sources import find_model
from medvlm_num.text.json_files import read_json_records
from medvlm_num.views import View

SOURCE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
LIST, MAX_LIST_MB = "questions.jsonl", 64
REGIONS, PER_REGION = ("chest", "abdomen", "pelvis"), 24
LEAD = "Answer:"
ARMS = {
    "None (stride 1)": ModixSettings("off"),
    **{f"Fixed, {stride:g}": ModixSettings(min_stride=stride, max_stride=stride) for stride in (0.25, 0.5, 2.0)},
    "MODIX, spectral": ModixSettings(),
    "MODIX, paper": ModixSettings("paper"),
}


def write_questions(records: Path, folder: Path) -> None:
    """Ask for the region of whole slices whose tags name just one. Each region and letter is right equally often."""
    if (folder / LIST).exists():
        raise InputError(f"{folder} already has questions: leave --from-records out")
    chosen: dict[str, dict[str, str]] = {region: {} for region in REGIONS}
    for record in read_records(records):
        named = [region for region in REGIONS if region in record.words.split(", ")]
        if len(named) == 1 and len(chosen[named[0]]) < PER_REGION and record.patient not in chosen[named[0]]:
            scan, name = record.read_scan(), f"{named[0]}_{len(chosen[named[0]])}.png"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(upright(scan).clip(0, 255))).save(folder / name)
            chosen[named[0]][record.patient] = name
    question = "Which part of the body does this CT image show?"
    lines = [
        {"images": [name], "question": question, "choices": np.roll(REGIONS, n).tolist(), "answer": region}
        | {"patient": patient}
        for region, names in chosen.items()
        for n, (patient, name) in enumerate(names.items())
    ]
    (folder / LIST).write_text("".join(json.dumps(line) + "\n" for line in lines))


def upright(scan: Volume) -> np.ndarray:
    """Return the middle slice as a viewer shows it."""
    side = int(max(scan.shape[:2]))
    centre_lps = scan.to_lps((np.array(scan.shape) - 1) / 2)
    return View.around(scan, centre_lps, field_mm=side * float(scan.spacing_mm[0]), size=side).sample()[0]


def read_questions(folder: Path) -> list[dict]:
    """Read and check the list."""
    items = read_json_records(folder / LIST, max_mb=MAX_LIST_MB, what=LIST)
    for number, item in enumerate(items, 1):
        images, choices = item.get("images"), item.get("choices")
        lists = isinstance(images, list) and images and isinstance(choices, list)
        if not (lists and item.get("question") and 2 <= len(choices) <= 26 and item.get("answer") in choices):
            raise InputError(f"question {number} needs images, a question, 2 to 26 choices, and an answer among them")
        if not all((folder / str(name)).is_file() for name in images):
            raise InputError(f"an image of question {number} is not in the folder")
    return items


def prompt_of(item: dict, folder: Path, px: int) -> Prompt:
    """Word a question so that the next token is a choice's letter."""
    pictures = [read_picture(folder / name).resize((px, px), Image.Resampling.BICUBIC) for name in item["images"]]
    images = np.float32(np.stack(pictures)).transpose(0, 3, 1, 2)[:, [0, 1, 2, 0]] / 127.5 - 1
    choices = "".join(f"{a}. {choice}\n" for a, choice in zip(string.ascii_uppercase, item["choices"], strict=False))
    text = f"Question: {item['question']}\nChoices:\n{choices}Answer with the letter."
    return Prompt(images, text.replace(NUM, "NUM"), answer=LEAD)


@torch.inference_mode()
def weigh(model: NumberVLM, prompt: Prompt, choices: int) -> tuple[np.ndarray, float]:
    """Return the log-probability of each letter among the letters, and the stride."""
    backbone, batch = model.backbone, model.batch([prompt], with_answers=True)
    given = model.decoder_input(batch, [prompt], batch.values)
    hidden = backbone.decode(given.embeddings, given.positions, batch.mask, None, given.embedded)[0, -2]
    letters = [backbone.answer_ids(f"{LEAD} {letter}")[-1] for letter in string.ascii_uppercase[:choices]]
    return backbone.logits(hidden)[letters].log_softmax(-1).cpu().numpy(), float(given.strides.stride)


def compare(model: NumberVLM, folder: Path, items: list[dict]) -> None:
    """Print each arm's figures, with 95% intervals over resampled patients, or questions if they name none."""
    model.backbone.cache_gb, rows = 1, {arm: [] for arm in ARMS}
    for item in tqdm(items, unit="question", disable=None):
        prompt, right = prompt_of(item, folder, model.backbone.image_px), item["choices"].index(item["answer"])
        model.backbone.features.clear()  # The tower runs once for all arms.
        for arm, settings in ARMS.items():
            model.settings = replace(model.settings, modix=settings)
            scores, stride = weigh(model, prompt, len(item["choices"]))
            rows[arm].append((stride, 100.0 * (scores.argmax() == right), -scores[right]))
    over = Resamples([str(item.get("patient", number)) for number, item in enumerate(items)])

    def mean(values: np.ndarray, style: str) -> str:
        value, *draws = over.mean(values)
        return f"{value:{style}}" + (
            " ({:{s}} to {:{s}})".format(*np.quantile(draws, (0.025, 0.975)), s=style) if draws else ""
        )

    print(f"{len(items)} questions; guessing scores {np.mean([1 / len(item['choices']) for item in items]):.0%}.\n")
    print(
        "| Strides | Mean stride | Right, % | Less that of none | Log loss | Less that of none |\n" + "|---" * 6 + "|"
    )
    _, plain_right, plain_loss = np.array(next(iter(rows.values()))).T
    for arm, (stride, right, loss) in ((arm, np.array(each).T) for arm, each in rows.items()):
        cells = (
            f"{right.mean():.1f}",
            mean(right - plain_right, "z.1f"),
            f"{loss.mean():.3f}",
            mean(loss - plain_loss, "z.3f"),
        )
        print(f"| {arm} | {stride.mean():.2f} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--model", default=SOURCE, help="a stock VLM's hub name or folder")
    parser.add_argument("--from-records", type=Path, help="first write the questions, from tagged whole slices")
    parser.add_argument("--quick", action="store_true", help="two questions, to see that it runs")
    args = parser.parse_args()
    try:
        if args.from_records:
            write_questions(args.from_records, args.questions)
        items, source = read_questions(args.questions)[: 2 if args.quick else None], find_model(args.model)
        if not source.stock:
            raise InputError(f"{args.model} is not a stock VLM")
        compare(source.load().to(pick_device()), args.questions, items)
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
