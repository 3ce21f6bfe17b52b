"""Take the decisions that the offline page has saved into the store."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from medvlm_num.text import Row, read_table
from pipelines.results.record import Action, Decision, Reading
from pipelines.results.store import Store

_ACTIONS: dict[str, Action] = {"accepted": "accept", "accept": "accept", "rejected": "reject", "reject": "reject"}


@dataclass(frozen=True)
class Imported:
    """How many rows were added, how many the store had already, and why each other line was left out.

    Attributes:
        studies: The keys of the studies that have changed.
    """

    added: int
    known: int
    skipped: dict[int, str]
    studies: tuple[str, ...] = ()


def import_decisions(store: Store, path: str | Path, *, author: str) -> Imported:
    """Add the rows of a decisions.csv. Each decides the reading that its reader saw, unless a later verdict stands.

    Args:
        author: Who decided, where the file has no `reader` column.
    """
    table = read_table(path, required=["id", "decision"], what="the table of decisions")
    added, known, skipped = [], 0, {}
    with store.db.transaction():
        for row in (row for row in table if row["decision"]):
            if not (action := _ACTIONS.get(row["decision"].casefold())):
                raise row.error("decision", "it is neither accepted nor rejected")
            found = store.db.rows("SELECT id, study FROM readings WHERE mark = ? ORDER BY id DESC", row["id"].lower())
            if not found:
                skipped[row.line] = "this folder holds no such reading"
                continue
            (number, key), time = found[0], _time(row)
            entry = next((e for e in store.study(key).entries if any(r.id == number for r in e.history)), None)
            if not entry:
                skipped[row.line] = "that row is no longer among the results"
                continue
            verdicts = [d for d in entry.history if isinstance(d, Decision) and d.action in ("accept", "reject")]
            by_people: list[Decision | Reading] = [
                *verdicts,
                *([entry.reading] if entry.reading.source == "reader" else []),
            ]
            if any((d.action, d.about) == (action, number) and time in ("", d.time) for d in verdicts):
                known += 1
            elif any(event.time > time and event.id not in entry.undone for event in by_people):
                skipped[row.line] = "a reader has decided or corrected it since"
            else:
                details = {"study": key, "subject": entry.id, "about": number, "comment": row["comment"], "time": time}
                store.decide(key, action, row["reader"] or author, **details)
                added.append(key)
    return Imported(len(added), known, skipped, tuple(dict.fromkeys(added)))


def _time(row: Row) -> str:
    """A spreadsheet may have reworded the time. Such a row counts as older than any verdict in the store."""
    try:
        return datetime.fromisoformat(row["decided_at"]).astimezone(UTC).isoformat(timespec="seconds")
    except ValueError:
        return ""
