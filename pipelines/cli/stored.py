"""How the commands that work on a result folder name what is in it."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipelines.results import Entry, Store, StudyId, StudyResult


def add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, metavar="DIR", help="the result folder")
    add("--patient", help="a patient ID, or a patient_key from studies.csv")
    add("--study", help="a study's UID, accession number, date, path or key")


def chosen_studies(store: Store, args: argparse.Namespace) -> list[StudyId]:
    """Return the studies that --patient and --study leave; all of them, if neither is given."""
    from dicom_tools import InputError

    if "" in (args.patient, args.study):
        raise InputError("--patient or --study is empty")
    place = args.study and os.path.abspath(args.study)  # noqa: PTH100 (the store keeps paths with their links)
    found = [
        study
        for study in store.studies()
        if args.patient in (None, study.patient, study.patient_key)
        and (args.study in (None, study.key, study.uid, study.accession, study.date) or place == study.path)
    ]
    if not found:
        raise InputError("the result folder holds no such study or patient")
    return found


def chosen_entries(store: Store, args: argparse.Namespace) -> list[tuple[StudyResult, Entry]]:
    """Return the lesion or structure that LESION names, in each chosen study of its one patient, by date."""
    from dicom_tools import InputError
    from medvlm_num.text import name_key

    results = sorted((store.study(study.key) for study in chosen_studies(store, args)), key=lambda r: r.study.date)
    found = [
        (result, entry)
        for result in results
        for entry in result.entries
        if args.lesion == entry.id
        or name_key(args.lesion) == name_key(entry.finding.tracking_id or entry.finding.label)
    ]
    # A report's lesion is named after its organ, which a survey may have measured too.
    found = [(result, entry) for result, entry in found if entry.lesion] or found
    if not found:
        raise InputError("there is no such lesion: `medvlm history DIR` lists them")
    if len({(result.study.patient_key, entry.id) for result, entry in found}) > 1:
        raise InputError("several lesions have that name: give --patient, or the lesion's tracking UID")
    return found
