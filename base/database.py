"""A private SQLite file that knows what it is for, and which version of its format it holds."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_LOCK_WAIT_SECONDS = 10


class Format(NamedTuple):
    tag: bytes  # four bytes, stored as the file's application id
    version: int
    schema: Sequence[str]


class DatabaseError(Exception):
    """The file cannot be used. The text names it, and the cause."""


class Database:
    """One connection, opened on first use and safe to share between threads.

    A commit survives `kill -9`. It is not synced, so a power cut can lose the last few.
    """

    def __init__(self, path: Path, format_: Format) -> None:
        self.path, self._format = path, format_
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Commits when the block ends, and stores nothing if it raises."""
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def empty_log(self) -> None:
        """Deleted rows stay in SQLite's write-ahead log until this is called."""
        with self._connected() as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").close()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._connection or self._connect()
            except (OSError, sqlite3.Error) as error:
                # The next use opens the file again, so one that was mended or removed then works.
                self._disconnect()
                raise DatabaseError(f"{self.path} cannot be used: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing any descriptor of a file drops this process's SQLite locks on it, so a file that
        # exists is never opened here. SQLite gives its side files the mode of this one.
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._connection = connection = sqlite3.connect(
            self.path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            self._check_format(connection)
        self.path.chmod(0o600)  # A restored copy often has a wider mode.
        for setting in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
            connection.execute(f"PRAGMA {setting}")
        return connection

    def _check_format(self, connection: sqlite3.Connection) -> None:
        run, (tag, version, schema) = connection.execute, self._format
        if run("SELECT 1 FROM sqlite_master").fetchone() is None:
            for statement in schema:
                run(statement)
            run(f"PRAGMA application_id = {int.from_bytes(tag)}")
            run(f"PRAGMA user_version = {version}")
        if run("PRAGMA application_id").fetchone()[0] != int.from_bytes(tag):
            raise sqlite3.DatabaseError("it was made for something else")
        if (found := run("PRAGMA user_version").fetchone()[0]) != version:
            raise sqlite3.DatabaseError(
                f"its format is version {found} and this release reads version {version}."
                " Upgrade hermes-gensyn-delphi"
            )

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
