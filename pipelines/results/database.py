"""The store's SQLite file: its tables, and transactions that a kill or a full disk cannot tear."""

from __future__ import annotations

import errno
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dicom_tools import InputError
from pipelines.results.record import FORMAT_VERSION

WAIT_S = 120  # For another process's transaction, which as a rule takes milliseconds.

# Each of these has the columns `patient` and `study`, by which an excerpt and a removal find their rows.
STUDY_TABLES = ("studies", "log", "places", "runs", "readings", "decisions", "deliveries", "files", "table_rows")
_UNCHANGING = ("patients", "studies", "lesions", "log", "places", "runs", "readings", "decisions", "deliveries")
_SCHEMA = (
    "TABLE patients (patient TEXT PRIMARY KEY, patient_id TEXT)",
    """TABLE studies (study TEXT PRIMARY KEY, patient TEXT, uid TEXT, accession TEXT, date TEXT,
        patient_id TEXT, said TEXT)""",
    "TABLE lesions (patient TEXT, uid TEXT, name TEXT, PRIMARY KEY (patient, uid))",
    "TABLE log (id INTEGER PRIMARY KEY AUTOINCREMENT, patient TEXT, study TEXT, time TEXT)",
    "TABLE places (id INTEGER PRIMARY KEY, patient TEXT, study TEXT, path BLOB, content TEXT, supplied TEXT)",
    "TABLE runs (id INTEGER PRIMARY KEY, patient TEXT, study TEXT, body TEXT)",
    "TABLE readings (id INTEGER PRIMARY KEY, patient TEXT, study TEXT, lesion TEXT, mark TEXT, body TEXT)",
    "TABLE decisions (id INTEGER PRIMARY KEY, patient TEXT, study TEXT, lesion TEXT, body TEXT)",
    "TABLE deliveries (id INTEGER PRIMARY KEY, patient TEXT, study TEXT, objects TEXT, receiver TEXT, problem TEXT)",
    # These three are made from the others, or from the latest worklist, and are replaced.
    "TABLE files (study TEXT PRIMARY KEY, patient TEXT, body TEXT)",
    "TABLE table_rows (study TEXT PRIMARY KEY, patient TEXT, version TEXT, body TEXT)",
    "TABLE unmatched (id INTEGER PRIMARY KEY, body TEXT)",
    *(f"INDEX {table}_study ON {table} (study)" for table in ("places", "runs", "readings", "decisions", "deliveries")),
    *(f"INDEX {table}_patient ON {table} (patient)" for table in ("studies", "log", "decisions")),
    "INDEX readings_lesion ON readings (patient, study, lesion) WHERE lesion != ''",
    "INDEX readings_mark ON readings (mark)",
    "INDEX studies_patient_id ON studies (patient_id)",
    "INDEX places_path ON places (path)",
    "INDEX places_content ON places (content)",
    *(
        f"TRIGGER {table}_stay BEFORE UPDATE ON {table} BEGIN SELECT RAISE(ABORT, 'the store only grows'); END"
        for table in _UNCHANGING
    ),
)


class Database:
    """One connection, which threads may share. Other processes may have the same file open.

    It keeps SQLite's rollback journal: a write-ahead log does not work on a network share or in a read-only folder.

    Args:
        path: The file. Without one, the database lives in memory.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._lock = threading.RLock()
        self.rollbacks = 0  # After one, an id may be given out again.
        self._connection = sqlite3.connect(path or ":memory:", WAIT_S, isolation_level=None, check_same_thread=False)
        version = self.value("PRAGMA user_version")
        self._connection.execute("PRAGMA secure_delete = ON")  # A removed patient must not linger in free pages.
        self._connection.execute("PRAGMA journal_mode = TRUNCATE")  # Deleting the journal costs each commit a sync.
        if version > FORMAT_VERSION:
            raise InputError(f"the store has format {version}, and this medvlm-num reads {FORMAT_VERSION}: upgrade it")
        if not version:
            with self.transaction():
                for statement in _SCHEMA if not self.value("PRAGMA user_version") else ():
                    self.rows(f"CREATE {statement}")
                self.rows(f"PRAGMA user_version = {FORMAT_VERSION}")

    def close(self) -> None:
        """Close the file."""
        self._connection.close()

    @contextmanager
    def transaction(self, *, write: bool = True, keep: bool = True) -> Iterator[None]:
        """Make all that the block does happen, or none of it. Inside another, it is part of that one.

        Args:
            write: Shut other writers out from the start, so that what the block has read stays true.
            keep: With False, it is all taken back at the end.
        """
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            committed = False
            try:
                self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
                if keep:
                    self._connection.commit()
                    committed = True
            except sqlite3.Error as error:
                raise _in_words(error) from error
            finally:
                self._connection.rollback()
                self.rollbacks += not committed

    def rows(self, sql: str, *values: Any) -> list[Any]:
        """Run a statement, and return its rows."""
        with self.transaction(write=False):
            return self._connection.execute(sql, values).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        """Return the first cell of a query's result, or None."""
        return next((row[0] for row in self.rows(sql, *values)), None)

    def insert(self, table: str, *values: Any) -> None:
        """Add a row."""
        self.rows(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", *values)

    def next_id(self, patient: str, study: str, time: str = "") -> tuple[int, str]:
        """Note that something of a patient changes, and return the id and the time of that change."""
        time = time or datetime.now(UTC).isoformat(timespec="seconds")
        self.insert("log", None, patient, study, time)
        return self.value("SELECT last_insert_rowid()"), time


def _in_words(error: sqlite3.Error) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return OSError(errno.ENOSPC, "No space left on device")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return InputError("the result folder's store is damaged: restore it from a backup")
    return OSError(f"the result folder's store cannot be used: {error}")
