"""`medvlm demo`: make phantom DICOM studies, measure them in a batch, and set the truth beside each result."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from pipelines.cli.batch import print_summary
from pipelines.cli.describing import in_a_row
from pipelines.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("demo"), help="where to write (default: demo)")
    parser.add_argument("--json", action="store_true", help="print the truths and results as JSON")


def run(args: argparse.Namespace) -> int:
    from pipelines.batch import run_batch
    from pipelines.demo import STUDIES, compare, write_studies
    from pipelines.results import read_results

    root, worklist = write_studies(args.out)
    if not args.json:
        print(f"Wrote {len(STUDIES)} phantom studies. Now, as you would on your own:")
        print(f"  medvlm batch {root} --worklist {worklist} --out {args.out}\n", flush=True)
    summary = run_batch(root, args.out, worklist=worklist, progress=not args.json)
    comparisons = list(compare(args.out))
    if args.json:
        print_json(comparisons)
    else:
        rows = [("patient", "date", "from", "finding", "true mm", "measured", "90% interval", "status")]
        for row in comparisons:
            m, truth = row.measured, "none" if row.truth_mm is None else f"{row.truth_mm:.1f}"
            numbers = (f"{m.value:.1f}", f"{m.low:.1f} to {m.high:.1f}") if m else ("-", "-")
            rows.append((row.patient, row.date, row.source, row.finding, truth, *numbers, row.status))
        print()
        print_table(rows)
        for result in read_results(args.out):
            if surveyed := [entry for entry in result.entries if "survey" in entry.sources]:
                print(f"\nNothing was asked of {result.study.patient}, so it got a survey:")
                print_table([("structure", "status", "measured"), *map(in_a_row, surveyed)])
        print(f"\nPictures with calipers: {args.out / 'pictures'}")
        print(f"For the response of DEMO-2: medvlm response {args.out}")
        print_summary(summary)
        print(f"To read these studies: {shlex.join(['medvlm', 'view', str(root), '--out', str(args.out)])}")
    return int(bool(summary.studies.get("failed")))
