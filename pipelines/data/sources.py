"""Tell what each source is, and turn them all into one folder of records."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dicom_tools import InputError
from medvlm_num.records import FILE_NAME, write_records
from medvlm_num.text import Table, read_table
from pipelines.data.catalogue import TUMOURS, add_lesion_catalogue, add_volume_catalogue
from pipelines.data.collection import Choices, Collection, plain_name
from pipelines.data.conversations import add_conversations
from pipelines.data.deeplesion import add_deeplesion
from pipelines.data.dicom import add_dicom
from pipelines.data.key_slices import OUTLINES_FILE, add_key_slices
from pipelines.data.masks import MASK_COLUMNS, add_mask_folders, add_mask_table, folder_pairs
from pipelines.data.organs import ORGANS, add_organs, read_organs
from pipelines.data.splits import with_calibration

_TABLES = ("lesions.csv", "volumes.csv", "deeplesion_8bit.csv", "DL_info.csv")
_OUTLINES = (OUTLINES_FILE, TUMOURS, ORGANS)


def make_records(sources: Sequence[Path], folder: Path, choices: Choices | None = None) -> Collection:
    """Write `records.jsonl` and the files that it needs into `folder`.

    Returns:
        The records, and the counts of what was left out.

    Raises:
        InputError: If a source cannot be read or gives no record, or the folder holds records already.
    """
    if (folder / FILE_NAME).exists():
        raise InputError(f"the output folder holds a {FILE_NAME} already: choose another folder, or delete it")
    if not all(source.exists() for source in sources):
        raise InputError("a source does not exist")
    into = Collection(folder, choices or Choices())
    if into.choices.outlines and not any((into.choices.outlines / name).exists() for name in _OUTLINES):
        raise InputError(f"--outlines must be a folder that holds {' or '.join(_OUTLINES)}")
    for source in dict.fromkeys(source.absolute() for source in sources):
        _add(into, source)
    add_organs(into, read_organs(into.choices.outlines))
    into.left_out = +into.left_out
    if missing := sorted({*map(plain_name, into.choices.only)} - into.names_seen):
        raise InputError(f"no mask is named {missing[0]}: the names are {', '.join(sorted(into.names_seen)) or 'none'}")
    if not into.records:
        reasons = [f"{count} {what}" for what, count in into.left_out.items()]
        raise InputError(f"found nothing to make records from{'; left out: ' * bool(reasons)}{'; '.join(reasons)}")
    into.records = with_calibration(into.records)
    write_records(into.records, folder)
    return into


def _add(into: Collection, source: Path) -> None:
    root, suffix = into.choices.images or source.parent, source.suffix.lower()
    if source.is_file() and suffix in (".csv", ".tsv", ".txt"):
        _add_table(into, source, root)
    elif source.name == "dataset.json" and folder_pairs(source.parent):
        add_mask_folders(into, source.parent)
    elif source.is_file() and suffix in (".json", ".jsonl"):
        add_conversations(into, source, root)
    elif tables := [source / name for name in _TABLES if (source / name).is_file()]:
        for table in tables:
            _add(into, table)
        # `medvlm batch` takes a list of the same name, which is no part of a catalogue.
        if (path := source / "scans.csv").is_file() and _lists_scans(read_table(path, required=[], what=path.name)):
            _add(into, path)
    elif folder_pairs(source):
        add_mask_folders(into, source)
    else:
        add_dicom(into, source)


def _lists_scans(table: Table) -> bool:
    unlabelled = "region" in table and not any(column in table for column in MASK_COLUMNS)
    return "case" in table and ("labels_by" in table or unlabelled)


def _add_table(into: Collection, path: Path, root: Path) -> None:
    table = read_table(path, required=[("image", "File_name")], what=path.name)
    if "Measurement_coordinates" in table:
        add_deeplesion(into, table, root)
    elif all(column in table for column in ("case", "i", "j", "k")):
        add_lesion_catalogue(into, table, root)
    elif all(column in table for column in ("calipers", "box")):
        add_key_slices(into, table, root)
    elif _lists_scans(table):
        add_volume_catalogue(into, table, root)
    else:
        add_mask_table(into, table, root)
