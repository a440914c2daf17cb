"""Which conversations are tainted, by Hermes's session id. The file holds no text of theirs.

A conversation is in one of three states: it has no row, it is tainted, or an owner has trusted it.
A branch has a new id and its parent's history, and so may a compressed conversation. One with no
row therefore takes the state of the conversation that it continues.

The file is bounded. Once a row has been dropped, every conversation that began before it was last
written counts as tainted until it is trusted, since it may be the one that was dropped.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...base import forks
from ...base.stored import Database, Format, StoreError
from ...gate.settings import Settings
from ..host import StoredSession

FILE_NAME = "taint.db"
MOST_MARKS = 50_000
MOST_ANCESTORS = 1000

TRUSTED = "trusted"
FORGOTTEN = "forgotten"
UNREADABLE = "unreadable"

FORMAT = Format(
    b"DTnt",
    1,
    (
        "CREATE TABLE marks (number INTEGER PRIMARY KEY AUTOINCREMENT,"
        " session TEXT NOT NULL UNIQUE, source TEXT NOT NULL,"
        " since REAL NOT NULL, written REAL NOT NULL)",
        "CREATE TABLE dropped (until REAL NOT NULL)",
        "INSERT INTO dropped VALUES (0)",
    ),
    settings=("synchronous = FULL",),  # A mark that a power cut loses is a limit lifted.
)


class Mark(NamedTuple):
    source: str  # a key of `sources.NAMES`, or TRUSTED
    since: float  # when the conversation first had a mark

    @property
    def taint(self) -> str | None:
        return None if self.source == TRUSTED else self.source


class Marks:
    """One profile's. Thread-safe, and other processes share the file."""

    def __init__(self, folder: Path, most: int = MOST_MARKS) -> None:
        self.path, self._most = folder / FILE_NAME, most
        self._database = forks.PerProcess(lambda: Database(self.path, FORMAT))
        self._unsaved: dict[str, Mark] = {}

    def get(self, session: str) -> Mark | None:
        """A file that cannot be read may hold any mark, so it taints every conversation."""
        if session in self._unsaved:
            return self._unsaved[session]
        if not self.path.exists():
            return None
        try:
            with self._database().transaction(write=False) as database:
                query = "SELECT source, since FROM marks WHERE session = ?"
                row = database.execute(query, (session,)).fetchone()
        except StoreError:
            return Mark(UNREADABLE, 0)
        return Mark(*row) if row else None

    def taint(self, session: str) -> str | None:
        """What tainted the conversation. None if nothing has, or it is trusted."""
        mark = self.get(session)
        return mark.taint if mark else None

    def inherited(self, session: str, stored: Callable[[str], StoredSession | None]) -> str | None:
        """The taint that a conversation with no row has from its past."""
        if not (self._unsaved or self.path.exists()):
            return None
        record = stored(session)
        for _ in range(MOST_ANCESTORS):
            if record is None:
                return None
            mark = self.get(record.continues) if record.continues else None
            # What the parent read after the two had parted is not in this history.
            if mark and mark.since <= record.started:
                return mark.taint
            if record.started <= self._dropped_until():
                return FORGOTTEN
            record = stored(record.continues) if record.continues else None
        return FORGOTTEN

    def set(self, session: str, source: str) -> None:
        """Raises `StoreError`. A taint then still holds, for as long as this process lives."""
        now = time.time()
        if source != TRUSTED:
            self._unsaved[session] = Mark(source, 0)
        with self._database().transaction() as database:
            run = database.execute
            first = run("SELECT since FROM marks WHERE session = ?", (session,)).fetchone()
            row = session, source, first[0] if first else now, now
            added = run("INSERT OR REPLACE INTO marks VALUES (NULL, ?, ?, ?, ?)", row)
            old = ((added.lastrowid or 0) - self._most,)
            newest = "SELECT coalesce(max(written), 0) FROM marks WHERE number <= ?"
            run("UPDATE dropped SET until = max(until, ?)", run(newest, old).fetchone())
            run("DELETE FROM marks WHERE number <= ?", old)
        self._unsaved.pop(session, None)

    def close(self) -> None:
        self._database().close()

    def _dropped_until(self) -> float:
        with suppress(StoreError), self._database().transaction(write=False) as database:
            return float(database.execute("SELECT until FROM dropped").fetchone()[0])
        return time.time()


@cache
def marks_of(home: Path) -> Marks:
    return Marks(Settings({"HERMES_HOME": str(home)}).data_dir())
