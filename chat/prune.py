"""Deletes the threads that have gone silent, even when the disk is full.

SQLite must write to its log before it can delete anything. So this gives up the disk reserve, and
works in steps that are small enough for that room.
"""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from .contract import ChatError
from .database import ChatDatabase, keep_disk_reserve, release_disk_reserve, wall_clock
from .inbox import DAY_MS
from .threads import ROW_BYTES

_STEP_ROWS = 1024


def prune(path: Path, days: int, clock: Callable[[], int] = wall_clock) -> int:
    """Says how many threads it deleted."""
    before = max(0, clock() - days * DAY_MS)
    pruning = _Pruning(before)
    try:
        with _opened(path) as database:
            try:
                release_disk_reserve(path)
                pruning.run(database)
            finally:
                keep_disk_reserve(path)
    except ChatError as error:
        if not _is_out_of_room(error):
            raise
        raise ChatError(
            "unavailable",
            f"The disk is too full to prune more than {pruning.deleted} threads. Nothing else was"
            " changed. Free 1 MiB on it, and run this again.",
        ) from None
    return pruning.deleted


def _opened(path: Path) -> ChatDatabase:
    try:
        return ChatDatabase(path)
    except ChatError as error:
        if not _is_out_of_room(error):
            raise
    release_disk_reserve(path)  # even to open it, SQLite needs room for the index of its log
    return ChatDatabase(path)


class _Pruning:
    def __init__(self, before: int) -> None:
        self._before = before
        self.deleted = 0

    def run(self, database: ChatDatabase) -> None:
        rows = _STEP_ROWS
        for step in (self._delete, _give_back):
            more = True
            while more:
                database.empty_log()  # so that each step uses the same room in the log
                try:
                    more = step(database, rows)
                except ChatError as error:
                    if rows == 1 or not _is_out_of_room(error):
                        raise
                    rows //= 2
        database.empty_log(shrink=True)

    def _delete(self, database: ChatDatabase, rows: int) -> bool:
        deleted = 0
        with database.transaction(write=True) as sql:
            # Asked afresh at each step: a thread that speaks meanwhile loses nothing more.
            silent = sql.execute(
                "SELECT id FROM threads WHERE last_epoch < ? LIMIT ?", (self._before, rows)
            ).fetchall()
            for (thread,) in silent:
                rows -= _delete_oldest(sql, thread, rows)
                if rows == 0:
                    break
                deleted += sql.execute("DELETE FROM threads WHERE id = ?", (thread,)).rowcount
        self.deleted += deleted
        return bool(silent)


def _delete_oldest(sql: sqlite3.Connection, thread: str, most: int) -> int:
    oldest = sql.execute(
        "SELECT epoch, length(CAST(text AS BLOB)) + ? FROM messages WHERE thread = ? "
        "ORDER BY epoch LIMIT ?",
        (ROW_BYTES, thread, most),
    ).fetchall()
    if oldest:
        through, freed = (thread, oldest[-1][0]), sum(size for _, size in oldest)
        sql.execute("DELETE FROM inbox WHERE thread = ? AND epoch <= ?", through)
        sql.execute("DELETE FROM messages WHERE thread = ? AND epoch <= ?", through)
        sql.execute("UPDATE threads SET size = size - ? WHERE id = ?", (freed, thread))
    return len(oldest)


def _give_back(database: ChatDatabase, pages: int) -> bool:
    """Shrinks the file. One that release 1.0 made cannot shrink, and reuses its free pages."""
    with database.transaction(write=True) as sql:
        (free,) = sql.execute("PRAGMA freelist_count").fetchone()
        for _ in range(min(free, pages)):
            sql.execute("PRAGMA incremental_vacuum(1)").close()
        return bool(sql.execute("PRAGMA freelist_count").fetchone()[0] < free)


def _is_out_of_room(error: ChatError) -> bool:
    # SQLite reports a quota, and a full disk under its log's index, as I/O errors.
    code = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
