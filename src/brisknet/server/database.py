"""The SQLite file, and the steps that bring an older one up to date."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from brisknet.errors import BrisknetError

MIGRATIONS = (
    """
    CREATE TABLE files (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        bytes INTEGER NOT NULL,
        created REAL NOT NULL
    );
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        state TEXT NOT NULL,
        name TEXT NOT NULL,
        request TEXT NOT NULL,
        created REAL NOT NULL,
        started REAL,
        ended REAL,
        worker TEXT,
        setbacks INTEGER NOT NULL DEFAULT 0,
        kills INTEGER NOT NULL DEFAULT 0,
        error TEXT,
        result TEXT,
        output TEXT
    );
    CREATE INDEX jobs_by_state ON jobs (state, id);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        content TEXT NOT NULL
    );
    CREATE INDEX events_by_job ON events (job, number);
    """,
)
"""The schema's version is the number of these that a file has had. Add to them; never edit one."""
_SETTINGS = (
    "journal_mode = TRUNCATE",  # a write-ahead log keeps deleted rows, and is unsafe on NFS
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, a plain sync stops at the disk's cache
    "secure_delete = ON",
    "foreign_keys = ON",
)


class Database:
    """A connection that threads share, to a file that keeps nothing of deleted rows."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, check_same_thread=False)
        self._connection.row_factory = sqlite3.Row
        try:
            self._prepare(path)
        except BaseException:
            self.close()
            raise

    def _prepare(self, path: Path) -> None:
        try:
            if (version := self.rows("PRAGMA user_version")[0][0]) > len(MIGRATIONS):
                raise BrisknetError(f"{path} was written by a newer brisknet. Upgrade to open it.")
            for setting in _SETTINGS:
                self.rows(f"PRAGMA {setting}")
            for reached, script in enumerate(MIGRATIONS[version:], version + 1):
                self._connection.executescript(
                    f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT"
                )
        except sqlite3.Error as error:
            raise BrisknetError(f"{path} cannot be opened: {error}") from error
        self._rebuild()

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def changing(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction. No other thread sees the database until it ends."""
        with self._lock, self._connection:
            yield self._connection

    def change(self, statement: str, *values: Any) -> sqlite3.Cursor:
        with self.changing() as connection:
            return connection.execute(statement, values)

    def erase(self, statement: str, *values: Any) -> None:
        """Delete rows so that nothing of them stays in the file."""
        self.change(statement, *values)
        self._rebuild()

    def _rebuild(self) -> None:
        """Drop the stale copies of rows that pages keep even under `secure_delete`.

        If the disk has no room for that, the next deletion or start does it.
        """
        with suppress(sqlite3.OperationalError):
            self.rows("VACUUM")

    def close(self) -> None:
        with self._lock:
            self._connection.close()
