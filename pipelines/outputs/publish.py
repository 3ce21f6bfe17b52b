"""Bring a result folder's files up to date with its store."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from dicom_tools import InputError
from medvlm_num.study import Scans
from medvlm_num.text import write_table
from pipelines.outputs.review import render_page
from pipelines.outputs.tables import MEASUREMENT_COLUMNS, STUDY_COLUMNS, Row, rounded, table_rows
from pipelines.results import Files, ResultFolder, StudyResult
from pipelines.results.locating import open_scans


def refresh(folder: ResultFolder, key: str, scans: Scans | None = None, *, tables: bool = True) -> StudyResult:
    """Make every view show a change to a study, and return its result.

    The patient's other studies are seen to as well, since a lesion's name, its doubts and signatures reach them.

    Args:
        scans: The study's scans, if they are open already.
        tables: With False, the tables and index.html wait for a later `publish`.
    """
    result = update_files(folder, key, scans)
    for other in folder.store.chart(key).results.values():
        if other.study.key != key and other.made.look != other.look:
            update_files(folder, other.study.key)
    if tables:
        publish(folder)
    return result


def files_of(result: StudyResult, scans: Scans, *, key_images: bool) -> tuple[Files, dict[str, bytes]]:
    """Make a study's files in memory, on its scans as they now are."""
    from pipelines.outputs.study_files import make_files  # highdicom is slow to import.

    entries = []
    for entry in result.entries:
        try:
            entries.append(replace(entry, finding=scans.relocated(entry.finding, entry.reading.series)[1]))
        except InputError as error:  # An SR without one of the numbers would pass for the whole.
            if entry.measurements:
                raise InputError(f"{error}: put it back, or reject that finding") from None
    files, contents = make_files(replace(result, entries=tuple(entries)), scans, key_images=key_images)
    return replace(files, look=result.look), contents


def update_files(folder: ResultFolder, key: str, scans: Scans | None = None) -> StudyResult:
    """Make a study's pictures, DICOM objects and markups anew, unless they are up to date.

    Without its scan that cannot be done. Then what is out of date goes, and a later call tries again.
    """
    while not folder.has_files(result := folder.store.study(key)):
        pictures = {entry.look: entry.picture for entry in result.entries if entry.picture}
        names = tuple(name for picture in pictures.values() for name in (picture.file, picture.stack) if name)
        made = replace(result.made, look="", names=names, pictures=pictures), dict[str, bytes]()
        with suppress(InputError):
            made = files_of(result, scans or open_scans(result), key_images=result.made.key_images)
        if saved := folder.save_files(key, *made):
            return saved
    return result


def publish(folder: ResultFolder) -> None:
    """Rewrite measurements.csv, studies.csv and index.html, holding a few studies' findings in memory at a time."""

    studies: list[Row] = []

    def findings() -> Iterator[Row]:
        studies.clear()
        for study, rows in table_rows(folder.store):
            studies.append(study)
            yield from rows

    with folder.writing:
        with folder.replacing("measurements.csv", newline="", encoding="utf-8-sig", errors="replace") as file:
            write_table(file, MEASUREMENT_COLUMNS, map(rounded, findings()))
        with folder.replacing("studies.csv", newline="", encoding="utf-8-sig", errors="replace") as file:
            write_table(file, STUDY_COLUMNS, studies)
        with folder.replacing("index.html", encoding="utf-8") as file:
            file.writelines(render_page(findings(), list(studies)))
