"""Score a model on the second set: `python -m benchmarks.second_builder.score DIR --out RUNS [RUN_OPTIONS]`.

Other options, such as `--model`, go to `medvlm grounding run`, which answers the questions and their paraphrases.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.timing import MEDVLM

POOR_IOU = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args, options = parser.parse_known_args()
    runs = []
    for name, folder in (("plain", args.questions), ("paraphrased", args.questions / "paraphrased")):
        words = [*MEDVLM, "grounding", "run", folder, "--out", args.out / name, *options]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        runs.append([json.loads(line) for line in (args.out / name / "answers.jsonl").read_bytes().splitlines()])
    records = [record for file in sorted(args.questions.glob("Task*.json")) for record in json.loads(file.read_bytes())]
    rows = defaultdict(list)
    for record, *answers in zip(records, *runs, strict=True):
        for key in ((record["task"], ""), (record["task"], record["kind"]), ("all", "")):
            rows[key].append([answer["iou"] for answer in answers])
    print("| Task | Kind | n | IoU | Paraphrased |\n|---|---|---|---|---|")
    for (task, kind), values in sorted(rows.items()):
        print("| {} | {} | {} | {:.3f} | {:.3f} |".format(task, kind, len(values), *np.mean(values, 0)))
    poor = [answer for answer in runs[0] if answer["iou"] < POOR_IOU]
    print(f"\nOf {len(poor)} answers under {POOR_IOU}, {sum(bool(answer['notes']) for answer in poor)} carry a note.")


if __name__ == "__main__":
    main()
