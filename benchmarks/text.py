"""Score `find_measurements` on real sentences, and time it on 1 MB texts.

python -m benchmarks.text REFERENCE_DATA [--quick]
"""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import argparse
import json
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from medvlm_num.text import find_measurements

LABELS = Path(__file__).with_name("caption_labels.txt")

# Each makes one more piece of a text. Random numbers and words keep the parser's caches from helping.
TEXTS: dict[str, Callable[[random.Random], str]] = {
    "report prose": lambda r: (
        f"There is a {r.randint(3, 40)} x {r.randint(3, 40)} mm nodule in the right lower lobe (series 3, image "
        f"{r.randint(1, 400)}), previously {r.randint(30, 400) / 100} cm. The heart is normal in size. No effusion.\n"
    ),
    "only measurements": lambda r: f"{r.randint(1, 9999) / 10} mm ",
    "shortest measurements": lambda r: f"{r.randint(1, 9)}mm ",
    "measurements among cue words": lambda r: (
        " ".join(r.choices("previously was from to now no left node above grew normal image".split(), k=4)) + " 5 mm "
    ),
    "numbers without a unit": lambda r: f"{r.randint(1, 9)} ",
    "one endless product": lambda r: f"{r.randint(1, 9)}x",
    "lists": lambda r: f"{r.randint(1, 99)}, {r.randint(1, 99)}, {r.randint(1, 99)} and 7 mm ",
    "long lists": lambda r: ", ".join(r.choices("123456789", k=20)) + " and 7 mm ",
    "ranges": lambda r: f"{r.randint(1, 4)}-{r.randint(5, 9)}mm ",
    "headings": lambda r: f"{r.choice(['Liver', 'Left kidney', 'Lungs', 'Other'])}: {r.randint(1, 999)} mm\n",
    "templates": lambda r: f"Nodule:\n Size: {r.randint(1, 99)} mm\n Location: RUL\n Image: {r.randint(1, 999)}\n",
    "one table": lambda r: f"|Size (mm)|Image|\n|{r.randint(1, 99)}|{r.randint(1, 999)}|\n",
    "references": lambda r: f"5 mm ({r.randint(1, 9)}:{r.randint(1, 999)}), ",
    "digits": lambda r: "1234567890",
    "spaces": lambda r: "1" + " " * 999,
    "brackets": lambda r: "(" * 200 + "5 mm",
}


@dataclass
class Score:
    """Counts of measurements, and the lines on which the parser and the labels differ."""

    labelled: int = 0
    found: int = 0
    right: int = 0
    right_in_time: int = 0
    wrong_lines: list[int] = field(default_factory=list)


def score_captions(reference_data: Path) -> Score:
    """A measurement is right if all its values and its unit are."""
    labels: dict[int, list[tuple[tuple[float, ...], str, bool]]] = {}
    for row in LABELS.read_text().splitlines():
        if not row.startswith("#"):
            line, measurements = row.split(":")
            for measurement in measurements.split(";"):
                *values, unit = measurement.removesuffix(" prior").split()
                labels.setdefault(int(line), []).append((tuple(map(float, values)), unit, "prior" in measurement))
    score = Score()
    for line, record in enumerate((reference_data / "text/captions.jsonl").read_bytes().splitlines(), 1):
        truth = labels.get(line, [])
        found = [(m.values, m.unit, m.prior) for m in find_measurements(json.loads(record)["text"])]
        score.labelled += len(truth)
        score.found += len(found)
        score.right += (Counter(m[:2] for m in truth) & Counter(m[:2] for m in found)).total()
        score.right_in_time += (Counter(truth) & Counter(found)).total()
        if truth != found:
            score.wrong_lines.append(line)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference_data", type=Path)
    parser.add_argument("--quick", action="store_true", help="time 0.1 MB texts")
    args = parser.parse_args()
    score = score_captions(args.reference_data)
    print("| Labelled | Precision | Recall | Current or prior | Lines that differ |\n|---|---|---|---|---|")
    print(
        f"| {score.labelled} | {score.right / score.found:.3f} | {score.right / score.labelled:.3f} "
        f"| {score.right_in_time / score.right:.3f} | {score.wrong_lines} |\n"
    )
    size = 100_000 if args.quick else 1_000_000
    print(f"| {size / 1e6:g} MB of | Measurements | CPU seconds |\n|---|---|---|")
    for name, piece in TEXTS.items():
        generator = random.Random(0)
        text = "".join(piece(generator) for _ in range(size // len(piece(generator)) * 5 // 4))[:size]
        start = time.process_time()
        count = len(find_measurements(text))
        print(f"| {name} | {count:,} | {time.process_time() - start:.2f} |")


if __name__ == "__main__":
    main()
