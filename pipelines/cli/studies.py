"""`medvlm studies`: list studies and series, and which would be used."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.cli.output import print_json, printable

if TYPE_CHECKING:
    from dicom_tools.study import Study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("path", type=Path, help="a folder tree, zip archive, DICOMDIR or single file")
    parser.add_argument("--series", help="show the effect of choosing this series: its label, number or UID")
    parser.add_argument("--json", action="store_true", help="print the listing as JSON")


def run(args: argparse.Namespace) -> int:
    """Print the listing. Patient names and IDs are left out, since listings end up in logs."""
    from dicom_tools.discovery import index_studies
    from dicom_tools.reading import choose, nothing_usable

    entries = index_studies(args.path)
    if not entries:
        raise nothing_usable([], args.path)
    studies: Any = (entry.load() for entry in entries)
    if args.series is not None:
        studies = list(studies)
        study, chosen = choose(studies, args.series, args.path)
        chosen.read()
        for candidate in study.candidates:
            candidate.reason = "" if candidate is chosen else candidate.problem or "not the series asked for"
        study.default = chosen
    listings = (_listing(study, index, len(entries)) for index, study in enumerate(studies))
    if args.json:
        print_json(list(listings))
    else:
        for index, listing in enumerate(listings):
            print("\n" * (index > 0) + "\n".join(map(printable, _lines(listing))))
    return 0


def _listing(study: Study, index: int, count: int) -> dict[str, Any]:
    from dicom_tools import InputError, Series
    from dicom_tools.reading import full_label

    candidates = []
    for candidate in study.candidates:
        notes, series = [], candidate.series or Series()
        try:  # For DICOM this reads no pixels. Other formats show their faults only when read.
            notes = [] if candidate.problem else candidate.read().notes
        except InputError as error:
            candidate.problem = candidate.reason = str(error)
        candidates.append(
            {
                "label": full_label(index, count, candidate),
                "number": series.number,
                "series_uid": series.series_uid,
                "description": series.description,
                "summary": candidate.summary,
                "default": candidate is study.default and not candidate.problem,
                "usable": not candidate.problem,
                "reason": candidate.reason,
                "notes": notes,
            }
        )
    return {
        "path": study.path,
        "study_uid": study.identity.study_uid,
        "study_date": study.identity.study_date,
        "problem": study.problem,
        "candidates": candidates,
        **{kind: list(map(str, getattr(study, kind))) for kind in ("reports", "segmentations", "structure_sets")},
    }


def _lines(listing: dict[str, Any]) -> list[str]:
    lines = ["  ".join(filter(None, ["Study", listing["study_date"], listing["study_uid"], listing["path"]]))]
    candidates = listing["candidates"]
    widths = {key: max((len(c[key]) for c in candidates), default=0) for key in ("label", "description", "summary")}
    for candidate in candidates:
        cells = "  ".join(candidate[key].ljust(width) for key, width in widths.items() if width)
        mark, verdict = ("*", "would be used") if candidate["default"] else (" ", candidate["reason"])
        lines.append(f"  {mark} {cells}  {verdict}")
        lines += [f"{'':{widths['label'] + 6}}note: {note}" for note in candidate["notes"]]
    return lines if candidates else [*lines, f"    {listing['problem']}"]
