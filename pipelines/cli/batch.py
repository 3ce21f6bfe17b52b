"""`medvlm batch`: measure many studies into CSV, DICOM SR and a review page."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.cli.output import print_json

if TYPE_CHECKING:
    from pipelines.batch import BatchSummary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", type=Path, metavar="ROOT", help="a folder of studies, which is only read")
    add("--out", type=Path, metavar="DIR", required=True, help="the result folder; the same one again resumes")
    add("--worklist", type=Path, metavar="CSV", help="points, questions or reports for each study")
    add("--settings", type=Path, metavar="TOML", help="the site's settings")
    add("--model", help="a bundle folder or hub name (default: the bundled model)")
    add("--device", help="cpu, cuda or cuda:N")
    add("--workers", type=int, metavar="N", help="local processes (default: one per core, up to 8)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--send", metavar="URL", help="send the DICOM results to https://HOST/dicom-web or dicom://TITLE@HOST:PORT")
    add("--dry-run", action="store_true", help="only list what would be measured")
    add("--json", action="store_true", help="print the summary as JSON")


def run(args: argparse.Namespace) -> int:
    from pipelines.batch import Model, read_settings, run_batch

    summary = run_batch(
        args.root,
        args.out,
        worklist=args.worklist,
        settings=args.settings and read_settings(args.settings),
        model=Model(args.model, args.device),
        workers=args.workers,
        scheduler=args.scheduler,
        send=args.send,
        dry_run=args.dry_run,
        progress=sys.stderr.isatty() or not args.json,
    )
    (print_json if args.json else print_summary)(summary)
    return int(bool(summary.studies.get("failed") or summary.not_sent))


def print_summary(summary: BatchSummary) -> None:
    """Print the counts, and last the page."""

    def counts(by_status: dict[str, int]) -> str:
        words = {"review": "to review"}
        return ", ".join(f"{n} {words.get(status, status)}" for status, n in sorted(by_status.items()) if n) or "none"

    for row in summary.planned:
        print(f"{row['study'] or row['key']}  {row['work']}")
    print(f"Studies: {counts(summary.studies)}" + (f" ({summary.up_to_date} up to date)" if summary.up_to_date else ""))
    if not summary.page:
        return
    print(f"Findings: {counts(summary.findings)}")
    if summary.studies.get("failed"):
        print("studies.csv says why each failed. The same command tries them again.")
    if summary.sent:
        print(f"Studies sent: {summary.sent}")
    for reason, count in summary.not_sent.items():
        print(f"Studies not sent: {count}, as {reason}. The same command sends them without measuring again.")
    print(f"Review page: {summary.page}")
