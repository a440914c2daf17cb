"""Counters in a SQLite file, so that a restart or a crash refills no budget."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ...base.stored import Database, Format, StoreError
from ..budgets import Counter
from .memory import Full

FILE_NAME = "budgets.db"
SLOTS = 288  # What is spent within 1/288 of a window expires together: five minutes, of a day.

_FORMAT = Format(
    b"HGbu",
    1,
    (
        """CREATE TABLE slots (
            level TEXT NOT NULL,
            name TEXT NOT NULL,
            span INTEGER NOT NULL,
            slot INTEGER NOT NULL,
            ends REAL NOT NULL,
            amount INTEGER NOT NULL,
            PRIMARY KEY (level, name, span, slot)
        ) WITHOUT ROWID""",
        "CREATE INDEX expiry ON slots (ends)",
    ),
)


class Slot(NamedTuple):
    age: float  # seconds since the last of it was spent
    amount: int


class FileStore:
    """Thread-safe, and safe between processes. Raises `ConnectionError`, as Valkey's store does."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._database, self._clock = Database(folder / FILE_NAME, _FORMAT), clock

    def reserve(self, counters: Sequence[Counter], amount: int, charge: bool = True) -> Full | None:
        with self._open() as (database, now):
            waits = (Full(x, _wait(x, _slots(database, x, now), amount)) for x in counters)
            full = max(waits, key=lambda full: full.wait)
            if charge and not full.wait:
                _add(database, counters, amount, now)
        return full if full.wait else None

    def add(self, counters: Sequence[Counter], amount: int) -> None:
        """Counts what is already spent, whatever the limits. A negative amount is given back."""
        with self._open() as (database, now):
            if amount > 0:
                _add(database, counters, amount, now)
            else:
                for counter in counters:
                    _give_back(database, counter, -amount)

    def used(self, counters: Sequence[Counter]) -> list[int]:
        return [sum(slot.amount for slot in self.slots(counter)) for counter in counters]

    def slots(self, counter: Counter) -> list[Slot]:
        """When the counter was charged and by how much, oldest first."""
        if not self._database.path.exists():
            return []
        with self._open() as (database, now):
            return _slots(database, counter, now)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _open(self) -> Iterator[tuple[sqlite3.Connection, float]]:
        try:
            with self._database.transaction() as database:
                now = self._clock()
                database.execute("DELETE FROM slots WHERE ends <= ?", (now,))
                yield database, now
        except StoreError as error:
            raise ConnectionError(str(error)) from None


def _slots(database: sqlite3.Connection, counter: Counter, now: float) -> list[Slot]:
    # If the clock has stepped back, a slot would otherwise stay for longer than a window.
    database.execute(
        "UPDATE slots SET ends = :last"
        " WHERE (level, name, span) = (:level, :name, :span) AND ends > :last",
        {**counter._asdict(), "last": now + counter.span},
    )
    rows = database.execute(
        "SELECT ends, amount FROM slots WHERE (level, name, span) = (?, ?, ?) ORDER BY ends",
        counter[:3],
    )
    return [Slot(now + counter.span - ends, amount) for ends, amount in rows]


def _wait(counter: Counter, slots: Sequence[Slot], amount: int) -> float:
    if amount > counter.limit:
        return counter.span
    excess, wait = sum(slot.amount for slot in slots) + amount - counter.limit, 0.0
    for slot in slots:
        if excess <= 0:
            break
        excess, wait = excess - slot.amount, counter.span - slot.age
    return wait


def _add(
    database: sqlite3.Connection, counters: Sequence[Counter], amount: int, now: float
) -> None:
    database.executemany(
        "INSERT INTO slots VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (level, name, span, slot)"
        " DO UPDATE SET ends = excluded.ends, amount = amount + excluded.amount",
        [(*x[:3], int(now * SLOTS / x.span), now + x.span, amount) for x in counters],
    )


def _give_back(database: sqlite3.Connection, counter: Counter, amount: int) -> None:
    """From the newest slots, which is where a reservation lies."""
    rows = database.execute(
        "SELECT slot, amount FROM slots WHERE (level, name, span) = (?, ?, ?) ORDER BY ends DESC",
        counter[:3],
    )
    for slot, held in rows.fetchall():
        if amount <= 0:
            return
        database.execute(
            "UPDATE slots SET amount = ? WHERE (level, name, span, slot) = (?, ?, ?, ?)",
            (max(held - amount, 0), *counter[:3], slot),
        )
        amount -= held
