"""How often a sentence with a size and an image leads to the lesion that it means, on held-out patients.

python -m benchmarks.placing RECORDS [--split val] [--model DIR]
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from benchmarks.lesions import Lesion, table
from medvlm_num import Measurer
from medvlm_num.placing.reports import measure_report
from medvlm_num.records import read_records
from medvlm_num.tasks.finding.sheets import WHOLE_MM


def placing(measurer: Measurer, lesions: Sequence[Lesion]) -> dict[str, np.ndarray]:
    """Describe each lesion in a whole scan or slice by its words, sizes and image.

    Return, per group, whether each was [placed, measured on a wrong object, sent to review on a wrong object].
    """
    outcomes = defaultdict(list)
    for lesion in lesions:
        if lesion.scan.field_mm < WHOLE_MM:
            continue
        words = lesion.record.words.replace(";", ",") or f"{lesion.record.site} lesion"
        text = f"{words} measuring {lesion.long_mm:.0f} x {lesion.short_mm:.0f} mm (image {lesion.key + 1})."
        ((_, found), *_) = measure_report([lesion.scan], text, measurer)
        right = bool(found.outline) and found.kind in ("lesion", "vessel") and lesion.is_found_by(found)
        wrong = bool(found.measurements) and not right
        outcome = right, wrong and found.status == "measured", wrong and found.status == "review"
        groups = ["DeepLesion"] * lesion.record.name.startswith("DeepLesion")
        groups += ["DeepLesion with tags"] * bool(groups and lesion.record.words)
        for group in [*groups, *[lesion.record.site] * (lesion.record.site in ("liver", "lung"))]:
            outcomes[group].append(outcome)
    return {group: np.array(own) for group, own in outcomes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model")
    args = parser.parse_args()
    lesions = [Lesion.read(record) for record in read_records(args.records, args.split) if record.kind == "lesion"]
    placed = placing(Measurer(args.model), lesions).items()
    rows = ([name, len(own), *(f"{n} ({n / len(own):.0%})" for n in own.sum(0))] for name, own in placed)
    table("Reported | Lesions | Placed | Wrong object, measured | Wrong object, review", rows)


if __name__ == "__main__":
    main()
