"""`medvlm response`: the RECIST 1.1 response per patient and time point."""

from __future__ import annotations

import argparse
import datetime
from pathlib import Path

from pipelines.cli.output import print_json, print_table


def _date(text: str) -> str:
    try:
        return text and datetime.date.fromisoformat(text).isoformat()
    except ValueError:
        raise argparse.ArgumentTypeError("expected a date as YYYY-MM-DD") from None


def _days(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("expected a whole number of days")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "lesions",
        type=Path,
        nargs="+",
        help="a CSV with columns patient, date, lesion, node, long_mm and short_mm, or folders of our results",
    )
    add = parser.add_argument
    add(
        "--baseline",
        type=_date,
        default="",
        metavar="DATE",
        help="take the last time point up to this date as baseline",
    )
    add("--confirm-days", type=_days, default=0, metavar="N", help="a best CR or PR must be seen again N days later")
    add("--stable-days", type=_days, default=0, metavar="N", help="a best SD must be seen N days after the baseline")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the sum over time as .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    from pipelines.response import assess_response, read_lesions

    rules = {"baseline": args.baseline, "confirm_days": args.confirm_days, "stable_days": args.stable_days}
    visits = assess_response(read_lesions(*args.lesions), **rules)
    if args.plot:
        from pipelines.response.plot import plot_response

        plot_response(visits, args.plot)
    if args.json:
        print_json(visits)
        return 0
    rows = [("patient", "date", "sum mm", "overall", "best", "why", "Fleischner mean mm")]
    for visit in visits:
        total = "-" if visit.sum_mm is None else f"{visit.sum_mm:.1f}"
        means = ", ".join(f"{name}: {mean}" for name, mean in visit.fleischner_mean_mm.items())
        overall = visit.overall + " (provisional)" * (visit.provisional and not visit.is_baseline)
        rows.append((visit.patient, visit.date, total, overall, visit.best, visit.reason, means))
    print_table(rows)
    return 0
