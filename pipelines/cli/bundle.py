"""`medvlm bundle`: print a shipped bundle's folder, or copy it."""

from __future__ import annotations

import argparse
from pathlib import Path

from pipelines.cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command's arguments."""
    parser.add_argument("name", help="ct_measurement or medseq_grounding")
    parser.add_argument("--copy", metavar="DIR", help="copy the bundle into this new or empty folder")
    parser.add_argument("--json", action="store_true", help="print the folder as JSON")


def run(args: argparse.Namespace) -> int:
    """Print the folder of the bundle, or of its copy."""
    from medvlm_num.bundles import bundle_path, copy_bundle

    folder = bundle_path(args.name)
    if args.copy:
        copy_bundle(args.name, args.copy)
        folder = str(Path(args.copy).resolve())
    if args.json:
        print_json({"name": args.name, "path": folder})
    else:
        print(folder)
    return 0
