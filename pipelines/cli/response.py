"""`medvlm response`: the RECIST 1.1 target response per patient and date."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipelines.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "lesions",
        type=Path,
        nargs="+",
        help="a CSV with columns patient, date, lesion, node, long_mm and short_mm, or folders of our results",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the sum over time as .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    from pipelines.response import assess_response, read_lesions

    visits = assess_response(read_lesions(*args.lesions))
    if args.plot:
        from pipelines.response.plot import plot_response

        plot_response(visits, args.plot)
    if args.json:
        print_json(visits)
        return 0
    rows = [("patient", "date", "sum mm", "response", "why", "Fleischner mean mm")]
    for visit in visits:
        total = "-" if visit.sum_mm is None else f"{visit.sum_mm:.1f}"
        means = ", ".join(f"{name}: {mean}" for name, mean in visit.fleischner_mean_mm.items())
        rows.append((visit.patient, visit.date, total, visit.response, visit.reason, means))
    print_table(rows)
    return 0
