"""The SQLite file: its format, its permissions, and transactions on it.

The server, the gateway adapter and the operator's commands share nothing but this file.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from ..base.stored import Database, Format, StoreError
from . import shares
from .contract import ChatError

VERSION = 1
FILE_NAME = "chat.db"

_SCHEMA = (
    """CREATE TABLE threads (
        id TEXT PRIMARY KEY,
        token_hash BLOB NOT NULL UNIQUE,
        last_epoch INTEGER NOT NULL DEFAULT 0,
        awaiting INTEGER NOT NULL DEFAULT 0,
        size INTEGER NOT NULL DEFAULT 0,
        last_turn INTEGER NOT NULL DEFAULT 0
    )""",
    """CREATE TABLE messages (
        thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
        epoch INTEGER NOT NULL,
        id TEXT NOT NULL,
        role TEXT NOT NULL CHECK (role IN ('user', 'hermes')),
        client_id TEXT,
        text TEXT NOT NULL,
        PRIMARY KEY (thread, epoch)
    )""",
    "CREATE UNIQUE INDEX repeats ON messages (thread, client_id) WHERE client_id IS NOT NULL",
    # The senders' messages that nobody has answered yet.
    """CREATE TABLE inbox (
        thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE,
        epoch INTEGER NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        retry_at INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (thread, epoch)
    ) WITHOUT ROWID""",
    # One row for each model turn of the last day.
    "CREATE TABLE turns (started INTEGER NOT NULL)",
)
_SETTINGS = (
    # FULL syncs the log at each commit: a message is on disk before it is acknowledged.
    *("synchronous = FULL", "fullfsync = ON", "foreign_keys = ON"),
    # A short log, so that the disk reserve is always enough to move it into the database.
    "wal_autocheckpoint = 64",
)


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class ChatDatabase:
    """Safe to share between threads. `clock` gives milliseconds since 1970."""

    def __init__(
        self, path: Path, *, create: bool = False, clock: Callable[[], int] = wall_clock
    ) -> None:
        self.path, self.clock = path, clock
        if not (create or _exists(path)):
            raise ChatError(
                "config", f"There is no chat database at {path}. Name the server's with --db."
            )
        self._file = Database(path, Format(b"HGch", VERSION, _SCHEMA, _SETTINGS), create=create)
        with _reported("config"), self._file.transaction(write=create) as sql:
            # A file that release 1.0 made lacks these tables, and gains them here.
            for statement in shares.SCHEMA if create else ():
                sql.execute(statement)
        if create:
            keep_disk_reserve(path)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with _reported("unavailable"), self._file.transaction(write=write) as sql:
            yield sql

    def empty_log(self, *, shrink: bool = False) -> None:
        with _reported("unavailable"):
            self._file.empty_log(shrink=shrink)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        raise ChatError("config", f"The chat database {path} cannot be used: {error}.") from None


@contextmanager
def _reported(code: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        # A sender may be shown why the database is unavailable, so that names no path.
        what = error.problem if code == "unavailable" else error
        raise ChatError(code, f"The chat database {what}.") from error.__cause__


def expanded(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ChatError("config", f"{path} is in a home folder that does not exist.") from None


# A file beside the database that holds room on the disk for `chat prune`.
#
# SQLite must write to its log before it can delete anything, so a full disk would stop it.

DISK_RESERVE_BYTES = 1024 * 1024


def keep_disk_reserve(database: Path) -> None:
    """Takes at most half of what is free. If the disk has nothing to give, the chat still runs."""
    with suppress(OSError), open(_reserve_path(database), "ab", opener=_private) as file:
        wanted = min(DISK_RESERVE_BYTES - file.tell(), shutil.disk_usage(database).free // 2)
        # Random, because a disk that compresses would store zeros in no room at all.
        file.write(os.urandom(max(0, wanted)))


def release_disk_reserve(database: Path) -> None:
    with suppress(OSError):
        _reserve_path(database).unlink()


def _reserve_path(database: Path) -> Path:
    real = database.resolve()
    return real.with_name(f"{real.name}-spare")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
