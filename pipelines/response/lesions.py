"""Read lesion sizes from a user's table, or from our own measurements.csv."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from dicom_tools import InputError
from medvlm_num.text import Row, name_key, read_table
from pipelines.response.recist import Lesion

COLUMNS = ("patient", "date", "lesion", "node", "long_mm")
MAX_SIZE_MM = 1000

_SIZES_IN_WORDS: dict[str, float | None] = {
    **dict.fromkeys(("tstm", "too small", "too small to measure"), 5.0),
    **dict.fromkeys(("gone", "absent", "resolved"), 0.0),
    **dict.fromkeys(("ne", "not evaluable", "not measured", "not found", "missing"), None),
}


def read_lesions(*paths: str | Path) -> list[Lesion]:
    """Read lesion tables; or our own results, each as its measurements.csv or its folder.

    Names match whatever their case, spacing and punctuation. In our own results a lesion is known by its tracking
    UID, and one that was not followed from the baseline is no target: nothing shows that it is new.
    """
    files = (Path(path) / "measurements.csv" if Path(path).is_dir() else path for path in paths)
    tables = [read_table(file, required=COLUMNS, what="the lesion table") for file in files]
    ours, *mixed = {"tracking_uid" in table and "status" in table for table in tables}
    if mixed:
        raise InputError("give either medvlm's results or lesion tables of your own: they name lesions differently")
    rows = [row for table in tables for row in table if not ours or _is_tracked_lesion(row)]
    if not rows:
        raise InputError("the lesion table has no lesions")
    if ours and not all(row["patient"] and row["date"] for row in rows):
        raise InputError("a scan has no patient ID or date, as in NIfTI: fill them in a copy of measurements.csv")
    patients: dict[str, str] = {}
    found = []
    for row in rows:
        patient = row.text("patient")
        found.append((row, _lesion(row, patients.setdefault(patient if ours else name_key(patient), patient))))
    found += _from_earlier_dates(found) if ours else []

    series: dict[tuple[str, str], dict[str, tuple[Row, Lesion]]] = {}
    baselines: dict[str, str] = {}
    for row, lesion in found:
        identity = row["tracking_uid"] if ours else name_key(lesion.lesion)
        first_row, same = series.setdefault((lesion.patient, identity), {}).setdefault(lesion.date, (row, lesion))
        if replace(same, lesion=lesion.lesion) != lesion:
            raise row.error("lesion", f"line {first_row.line} gives this lesion another size on the same date")
        baselines[lesion.patient] = min(lesion.date, baselines.get(lesion.patient, lesion.date))

    lesions: list[Lesion] = []
    names: set[tuple[str, str]] = set()
    for (patient, _), dates in series.items():
        first_row, first = dates[min(dates)]
        node = any(lesion.node for _, lesion in dates.values())
        if node and "short_mm" not in first_row.table:
            raise InputError("the lesion table has a node, but no column named short_mm")
        for row, _ in dates.values():
            if node and not ours and row.flag("node") is False:
                raise row.error("node", "this lesion is a node on another date")
        name = f"{first.lesion} (line {first_row.line})" if (patient, first.lesion) in names else first.lesion
        names.add((patient, name))
        target = all(lesion.target for _, lesion in dates.values())
        if ours:
            target = target and first.date == baselines[patient] and first.long_mm is not None
        lesions += [replace(lesion, lesion=name, node=node, target=target) for _, lesion in dates.values()]
    return lesions


def _is_tracked_lesion(row: Row) -> bool:
    return bool(row["tracking_uid"]) and name_key(row["kind"]) == "lesion"


def _from_earlier_dates(found: list[tuple[Row, Lesion]]) -> list[tuple[Row, Lesion]]:
    """Return the sizes that followed lesions had on dates whose own results were not given."""
    given, earlier = {(lesion.patient, lesion.date) for _, lesion in found}, []
    for row, lesion in found:
        if row["prior_date"] and (lesion.patient, date := row.date("prior_date").isoformat()) not in given:
            long_mm, short_mm = _size(row, "prior_long_mm"), _size(row, "prior_short_mm")
            earlier.append((row, replace(lesion, date=date, long_mm=long_mm, short_mm=short_mm, doubtful=False)))
    return earlier


def _lesion(row: Row, patient: str) -> Lesion:
    is_gone = name_key(row["outcome"]) == "gone"
    sizes = (0.0, 0.0) if is_gone else (_size(row, "long_mm"), _size(row, "short_mm"))
    return Lesion(
        patient,
        row.date("date").isoformat(),
        row.text("lesion"),
        bool(row.flag("node")),
        *sizes,
        target=row.flag("target") is not False,
        doubtful=name_key(row["status"]) == "review" or is_gone,
    )


def _size(row: Row, column: str) -> float | None:
    if (words := row[column].casefold()) in _SIZES_IN_WORDS:
        return _SIZES_IN_WORDS[words]
    size = row.number(column, unit="mm")
    if size is not None and not 0 <= size <= MAX_SIZE_MM:
        raise row.error(column, f"a size must be from 0 to {MAX_SIZE_MM} mm")
    return size
