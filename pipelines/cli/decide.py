"""`medvlm decide`: accept, reject or describe a lesion, or import the review page's decisions."""

from __future__ import annotations

import argparse
import getpass
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.cli.fields import add_lesion_options, add_study_options, given
from pipelines.cli.stored import add_selection, chosen_entries, chosen_studies

if TYPE_CHECKING:
    from pipelines.results import ResultFolder, Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add, verdict = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("lesion", nargs="?", metavar="LESION", help="a lesion's name or tracking UID")
    verdict("--accept", action="store_true", help="accept its current reading in one study")
    verdict("--reject", action="store_true", help="leave it out of that study's sums, changes and SR")
    verdict("--undo", type=int, metavar="ID", help="take back a reading or decision that `medvlm history` lists")
    verdict("--import", dest="table", type=Path, metavar="CSV", help="add the decisions that index.html has saved")
    add("--comment", default="", help="a comment on it in that study")
    add("--state", choices=["present", "too small", "gone", "progressed"], help="how it is in that study")
    add("--name", help="its name on every date")
    add_lesion_options(parser)
    add_study_options(parser)
    add("--reader", help="who decides (default: your login name)")


def run(args: argparse.Namespace) -> int:
    from dicom_tools import InputError
    from pipelines.outputs.publish import refresh
    from pipelines.results import ResultFolder

    author = args.reader or getpass.getuser()
    with ResultFolder.existing(args.results) as folder:
        if args.table:
            return _import(folder, args.table, author)
        with folder.store.db.transaction():
            version = folder.store.version()
            key = _decide(folder.store, args, author)
            if folder.store.version() == version:
                raise InputError("say what to decide, such as --accept, --reject or --target no")
        refresh(folder, key)
    print("Recorded. The tables, the SR and the page are up to date.")
    return 0


def _decide(store: Store, args: argparse.Namespace, author: str) -> str:
    """Make the decisions, and return the key of a study that they are about."""
    from dicom_tools import InputError

    of_lesion, of_study = given(args, "name", "node", "site", "target", "new"), given(args, "visit", "baseline")
    of_entry = args.accept or args.reject or args.comment or args.state
    if not args.lesion and (of_lesion or of_entry or args.undo is not None):
        raise InputError("name the lesion: `medvlm history DIR` lists them")
    found = chosen_entries(store, args) if args.lesion else []
    keys = [result.study.key for result, _ in found] or [study.key for study in chosen_studies(store, args)]
    if len(keys) > 1 and (of_entry or of_study):
        raise InputError(f"{len(keys)} studies fit that: name one with --study")
    key, entry_id = keys[-1], found[-1][1].id if found else ""
    if of_study:
        store.set_study(key, author=author, **of_study)
    if args.undo is not None:
        if not (event := next((event for event in store.history(key, entry_id) if event.id == args.undo), None)):
            raise InputError("that lesion's history has no such id")
        store.undo(key := event.study or key, event.id, author=author)
    if of_lesion:
        store.set_lesion(key, entry_id, author=author, **of_lesion)
    if args.state:
        store.set_state(key, entry_id, args.state, author=author)
    if args.accept or args.reject:
        (store.accept if args.accept else store.reject)(key, entry_id, author=author, comment=args.comment)
    elif args.comment:
        store.comment(key, entry_id, args.comment, author=author)
    return key


def _import(folder: ResultFolder, table: Path, author: str) -> int:
    from pipelines.outputs.publish import publish, refresh
    from pipelines.results.decisions import import_decisions

    imported = import_decisions(folder.store, table, author=author)
    for key in imported.studies:
        refresh(folder, key, tables=False)
    publish(folder)
    print(f"Decisions: {imported.added} added, {imported.known} known already, {len(imported.skipped)} left out")
    for line, why in imported.skipped.items():
        print(f"medvlm: line {line}: {why}", file=sys.stderr)
    return int(bool(imported.skipped))
