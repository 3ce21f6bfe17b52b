"""`medvlm data`: training records from masks, annotations, or questions and answers."""

from __future__ import annotations

import argparse
import warnings
from collections import Counter
from pathlib import Path

from pipelines.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        type=Path,
        nargs="+",
        metavar="SOURCE",
        help="a CSV of image and mask; images and labels folders; DICOM with SEG, RTSTRUCT or SR; DeepLesion's "
        "DL_info.csv; conversation JSON; or a catalogue: a folder with lesions.csv and volumes.csv",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for records.jsonl and its masks")
    add("--kind", choices=("lesion", "structure"), help="what every mask is (default: its name decides)")
    add("--name", default="", help="the name of masks that have none")
    add("--only", action="append", default=[], metavar="NAME", help="keep only the masks of this name; repeatable")
    add("--partial", action="store_true", help="structures were drawn on some of their slices only")
    add("--images", type=Path, metavar="DIR", help="where the files that a CSV or JSON lists lie (default: beside it)")
    add("--outlines", type=Path, metavar="DIR", help="outlines of a catalogue's lesions and organs")
    add("--json", action="store_true", help="print the counts as JSON")


def run(args: argparse.Namespace) -> int:
    from medvlm_num.records import FILE_NAME, SPLITS
    from pipelines.data import Choices, make_records

    choices = Choices(args.kind or "", args.name, tuple(args.only), args.partial, args.images, args.outlines)
    with warnings.catch_warnings(action="ignore"):  # pydicom's quote the values of tags.
        made = make_records(args.sources, args.out, choices)
    counts = Counter((record.kind, record.name, record.split) for record in made.records)
    patients = Counter({record.patient: record.split for record in made.records}.values())
    rows = [
        {"kind": kind, "name": name, **{split: counts[kind, name, split] for split in SPLITS}}
        for kind, name in sorted({key[:2] for key in counts})
    ]
    if args.json:
        print_json(
            {"path": str(args.out / FILE_NAME), "records": rows, "patients": patients, "left_out": made.left_out}
        )
        return 0
    lines: list[tuple[str, ...]] = [("", *SPLITS)]
    lines += [(f"{row['kind']}: {row['name']}".rstrip(": "), *(str(row[split]) for split in SPLITS)) for row in rows]
    lines.append(("patients", *(str(patients[split]) for split in SPLITS)))
    print_table(lines)
    for what, count in made.left_out.items():
        print(f"Left out: {count} {what}.")
    if not patients["val"] + patients["test"]:
        print("No patient is held out for evaluation: add patients, or give a split column.")
    print(f"The records are in {args.out / FILE_NAME}.")
    return 0
