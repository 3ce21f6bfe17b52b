"""Time making the records, and one epoch of each bundle's recipe with the share of it that waits for examples.

Run `python -m benchmarks.training CT_FOLDER [--quick]`.
"""

from __future__ import annotations

import argparse
import re
import tempfile
import time
from pathlib import Path

from benchmarks.timing import MEDVLM, bundle, command, once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct_folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="10 steps in place of 200")
    args = parser.parse_args()
    steps = 10 if args.quick else 200
    with tempfile.TemporaryDirectory() as scratch:
        making = once(*MEDVLM, "data", args.ct_folder, "--out", scratch)
        print(f"`medvlm data` takes {making:.0f} s.\n")
        print(f"| Bundle | Seconds for {steps} steps, with start-up and export | Waiting for data |\n|---|---|---|")
        for name, source in (("ct_measurement", scratch), ("medseq_grounding", args.ct_folder / "volumes.csv")):
            options = f"--dataset_dir={source}", f"--output_dir={scratch}/{name}", f"--epoch_length={steps}"
            started = time.perf_counter()
            wait = re.findall(r"data_wait ([\d.]+)", command(*bundle(name, "train"), *options, "--max_epochs=1"))[-1]
            print(f"| {name} | {time.perf_counter() - started:.0f} | {float(wait):.0%} |", flush=True)


if __name__ == "__main__":
    main()
