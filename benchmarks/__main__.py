"""Run every timing, each beside its peer: `python -m benchmarks REFERENCE_DATA [--quick]`."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference_data", type=Path)
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that everything runs")
    args = parser.parse_args()
    parts = {
        "reading": [],
        "measuring": [],
        "organs": [],
        "interfaces": [],
        "batch": [],
        "listening": [],
        "page": [],
        "store": [],
        "text": [args.reference_data],
        "questions": [],
        "followup": [args.reference_data, "--only", "pairs"],
        "grounding": [args.reference_data / "ct/volumes.csv", "--only", "speed"],
        "training": [args.reference_data / "ct"],
        "overheads": [],
        "rned": [],
        "gpu": [],
    }
    for name, words in parts.items():
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *words, *["--quick"] * args.quick], check=True)


if __name__ == "__main__":
    main()
