"""Score the question reader, and time it.

python -m benchmarks.questions [QUESTIONS.jsonl] [--reader STATE.pt] [--misses]

Each line has "question", "structures", "quantities" and "image". Empty lists mean that it must be declined.
The default file is model-written, and the shipped reader's cut-off was fitted on it.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from pathlib import Path

import torch

from medvlm_num import Measurer
from medvlm_num.questions import QuestionReader
from medvlm_num.questions.images import references
from medvlm_num.questions.training import LabelledQuestion, read_cases

RIGHT, DECLINED, OTHER = "Right", "Declined, but answerable", "Answered as another question"


def outcome(reader: QuestionReader, case: LabelledQuestion) -> str:
    """An answer is right if its structures, quantities and image all are."""
    intent = reader.read(case.question)
    if intent is None:
        return RIGHT if case.agrees(None) else DECLINED
    return RIGHT if case.agrees(intent) and references(case.question).images == {case.image} - {None} else OTHER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path, nargs="?", default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--reader", type=Path, help="a reader's state dict, in place of the shipped model's")
    parser.add_argument("--misses", action="store_true", help="also list the questions that were not right")
    parser.add_argument("--quick", action="store_true", help="read the first 20 questions")
    args = parser.parse_args()
    if args.reader:
        reader = QuestionReader().eval()
        reader.load_state_dict(torch.load(args.reader, weights_only=True))
    else:
        reader = Measurer().model.backbone.reader
    cases = read_cases(args.questions)[: 20 if args.quick else None]
    reader.read("liver volume")  # Builds the tokenizer.
    start = time.process_time()
    outcomes = [outcome(reader, case) for case in cases]
    each_ms = 1000 * (time.process_time() - start) / len(cases)
    counts = Counter(outcomes)
    shares = " | ".join(f"{counts[name] / len(cases):.1%} ({counts[name]})" for name in (RIGHT, DECLINED, OTHER))
    print(f"| Questions | {RIGHT} | {DECLINED} | {OTHER} | CPU ms each |\n|---|---|---|---|---|")
    print(f"| {len(cases)} | {shares} | {each_ms:.1f} |")
    for case, name in zip(cases, outcomes, strict=True):
        if args.misses and name != RIGHT:
            intent, confidence = reader.guess(case.question)
            print(f"{name}: {case.question!r} was read as {intent}, with confidence {confidence:.2f}")


if __name__ == "__main__":
    main()
