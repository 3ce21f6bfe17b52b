"""The options by which a user says what a lesion or a study is."""

from __future__ import annotations

import argparse
from typing import Any


def _yes_or_no(text: str) -> bool:
    if text.casefold() not in ("yes", "no"):
        raise argparse.ArgumentTypeError("expected yes or no")
    return text.casefold() == "yes"


def _add_flag(parser: argparse.ArgumentParser, name: str, meaning: str) -> None:
    parser.add_argument(name, type=_yes_or_no, nargs="?", const=True, metavar="yes|no", help=meaning)


def add_lesion_options(parser: argparse.ArgumentParser) -> None:
    _add_flag(parser, "--node", "it is a lymph node, so RECIST takes its short axis")
    parser.add_argument("--site", help='the organ that it lies in, such as "liver"')
    _add_flag(parser, "--target", "it is a RECIST target; with no, a non-target lesion")
    _add_flag(parser, "--new", "it was not there at baseline; with no, it was")


def add_study_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--visit", metavar="NAME", help="the time point that the study belongs to")
    _add_flag(parser, "--baseline", "the study's time point is the RECIST baseline")


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the options that the user gave."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}
