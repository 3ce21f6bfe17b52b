"""`medvlm remove`: erase a study or a patient from a result folder."""

from __future__ import annotations

import argparse

from pipelines.cli.stored import add_selection, chosen_studies


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--dry-run", action="store_true", help="only count what would be erased")


def run(args: argparse.Namespace) -> int:
    from dicom_tools import InputError
    from pipelines.outputs.publish import publish, update_files
    from pipelines.results import ResultFolder

    if args.patient is None and args.study is None:
        raise InputError("say what to erase: --study or --patient")
    folder = ResultFolder.existing(args.results)
    studies = chosen_studies(folder.store, args)
    if len({study.patient_key for study in studies}) > 1 or (args.study and len(studies) > 1):
        raise InputError(f"{len(studies)} studies fit that: give a key or a patient_key from studies.csv")
    count = sum(len(folder.store.study(study.key).entries) for study in studies)
    what = f"{len(studies)} {'study' if len(studies) == 1 else 'studies'} with {count} finding(s) and their decisions"
    if args.dry_run:
        print(f"This would erase {what}.")
        return 0
    with folder, folder.sole_batch():
        folder.remove([study.key for study in studies])
        for result in folder.store.patient(studies[0].patient_key):
            update_files(folder, result.study.key)
        publish(folder)
    print(f"Erased {what}. The scans are untouched, so a batch over them would measure them again.")
    return 0
