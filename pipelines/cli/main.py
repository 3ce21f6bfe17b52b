"""Choose the subcommand, and turn unusable input into one line and exit code 2."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

# Each is a module beside this one, with `add_arguments(parser)` and `run(args) -> exit code`.
COMMANDS = {
    "demo": "make phantom DICOM studies, measure them and write the review page",
    "studies": "list studies and series, and which would be used",
    "measure": "survey a scan, measure a lesion, answer a question, or check a report or an earlier scan",
    "batch": "measure many studies into CSV, DICOM SR and a review page",
    "view": "open the reading page: click lesions, correct their calipers and sign the response",
    "pacs": "list or fetch a PACS's studies, or send it results",
    "listen": "receive studies by C-STORE, and measure them",
    "response": "give the RECIST 1.1 response per patient and time point",
    "decide": "accept, reject or describe a lesion, or import the review page's decisions",
    "history": "list the lesions of a result folder, or every reading and decision about one",
    "remove": "erase a study or a patient from a result folder",
    "grounding": "make, answer or score MedSeq-format tasks",
    "data": "make training records from masks, annotations or questions and answers",
    "bundle": "print a shipped bundle's folder, or copy it",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version  # It would double the time of --help.

        print(f"medvlm-num {version('medvlm-num')}")
        parser.exit()


def _attach_negative_points(argv: Sequence[str]) -> list[str]:
    """Join `--lps -12,5,3` into one word: argparse would take the point for an option."""
    words: list[str] = []
    for word in argv:
        if words and words[-1].startswith("--") and "=" not in words[-1] and re.match(r"-\.?\d", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def main(argv: Sequence[str] | None = None) -> int:
    """Run `medvlm`. Exit codes: 0 done, 1 some studies failed, 2 unusable input."""
    words = _attach_negative_points(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="medvlm", description="Measure things on CT. Research software, not a medical device.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # Only the chosen command is imported, which keeps start-up short.
            command = import_module(f"pipelines.cli.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args = parser.parse_args(words)

    from dicom_tools import InputError
    from medvlm_num.files import check_folder, in_words
    from pipelines.collector import skip_last_collection

    skip_last_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    mask = os.umask(0o077)  # Whatever a command writes may hold patient data.
    try:
        if out := getattr(args, "out", None):
            check_folder(out)
        return args.run(args)
    except (InputError, OSError) as error:
        print(f"medvlm: {in_words(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        os.umask(mask)
