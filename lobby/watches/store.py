"""`watches.db`: each person's watches, each chat's digest, and the notices that are yet to be sent.

A notice is stored in the same transaction as the change that caused it, and is deleted only once
the platform has taken it. So a crash loses none.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ...base.stored import Database, Format, StoreError
from ...policy.denials import Denial
from ...policy.file.callers import Caller
from ..message import Recipient
from . import FILE_NAME
from .rules import Threshold, WatchState

_FORMAT = Format(
    b"HGwa",
    1,
    (
        # An id is never used twice, so that a late reading cannot change somebody else's row.
        """CREATE TABLE watches (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            caller TEXT NOT NULL,
            number INTEGER NOT NULL,
            setter TEXT NOT NULL,
            market TEXT NOT NULL,
            state TEXT NOT NULL,
            UNIQUE (caller, number)
        )""",
        """CREATE TABLE digests (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            chat TEXT NOT NULL UNIQUE,
            caller TEXT NOT NULL,
            setter TEXT NOT NULL,
            due REAL NOT NULL
        )""",
        """CREATE TABLE notices (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            watch INTEGER REFERENCES watches ON DELETE CASCADE,
            digest INTEGER REFERENCES digests ON DELETE CASCADE,
            made REAL NOT NULL,
            text TEXT NOT NULL
        )""",
        "CREATE INDEX of_a_watch ON notices (watch)",
    ),
    ("synchronous = NORMAL", "foreign_keys = ON"),
)


class Setter(NamedTuple):
    """Who asked, and where they are told. Their role is looked up anew each time."""

    caller: Caller
    to: Recipient


class WatchedMarket(NamedTuple):
    """Its creator's words are stored as they are shown: sanitized, quoted and with no link."""

    network: str
    address: str
    url: str | None
    question: str
    labels: list[str]


class Watch(NamedTuple):
    id: int
    number: int  # among its setter's, who names it by this
    setter: Setter
    market: WatchedMarket
    state: WatchState


class Digest(NamedTuple):
    id: int
    setter: Setter
    due: float  # The next is a day later.


class Notice(NamedTuple):
    id: int
    watch: int | None  # One of these two is its source.
    digest: int | None
    made: float
    text: str
    setter: Setter


class Store:
    """Thread-safe. Raises `Denial` if its file cannot be used."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / FILE_NAME, _FORMAT)

    @property
    def exists(self) -> bool:
        return self._database.path.exists()

    @contextmanager
    def open(self, *, write: bool = True) -> Iterator["Rows"]:
        """One transaction."""
        with _denied(), self._database.transaction(write=write) as connection:
            yield Rows(connection)

    def wipe_deleted(self) -> None:
        with _denied():
            self._database.empty_log()

    def close(self) -> None:
        self._database.close()


class Rows:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute

    def watches(self, caller: str | None = None) -> list[Watch]:
        """Everyone's, or one person's, oldest first."""
        rows = self._run(
            "SELECT id, number, caller, setter, market, state FROM watches"
            " WHERE ?1 IS NULL OR caller = ?1 ORDER BY id",
            (caller,),
        )
        return [
            Watch(
                key,
                number,
                _setter(whose, setter),
                WatchedMarket(**json.loads(market)),
                _state(state),
            )
            for key, number, whose, setter, market, state in rows
        ]

    def add_watch(self, setter: Setter, market: WatchedMarket, state: WatchState) -> Watch:
        caller, stored = setter.caller.id, _stored_setter(setter)
        last = self._run("SELECT max(number) FROM watches WHERE caller = ?", (caller,)).fetchone()
        number = (last[0] or 0) + 1
        added = self._run(
            "INSERT INTO watches VALUES (NULL, ?, ?, ?, ?, ?)",
            (caller, number, stored, json.dumps(market._asdict()), _stored_state(state)),
        )
        return Watch(added.lastrowid or 0, number, setter, market, state)

    def set_state(self, watch: int, state: WatchState) -> None:
        self._run("UPDATE watches SET state = ? WHERE id = ?", (_stored_state(state), watch))

    def remove_watch(self, watch: int) -> None:
        self._run("DELETE FROM watches WHERE id = ?", (watch,))

    def remove_if_ended(self, watch: int) -> None:
        """A watch outlives its market until the last alert has been sent."""
        self._run(
            "DELETE FROM watches WHERE id = ?1"
            " AND json_extract(state, '$.status') NOT IN ('open', 'awaiting_settlement')"
            " AND NOT EXISTS (SELECT 1 FROM notices WHERE watch = ?1)",
            (watch,),
        )

    def remove_watches_of(self, caller: str) -> int:
        return self._run("DELETE FROM watches WHERE caller = ?", (caller,)).rowcount

    def digests(self) -> list[Digest]:
        rows = self._run("SELECT id, caller, setter, due FROM digests ORDER BY id")
        return [Digest(key, _setter(caller, setter), due) for key, caller, setter, due in rows]

    def digest_in(self, chat: Recipient) -> Digest | None:
        return next((x for x in self.digests() if _key(x.setter.to) == _key(chat)), None)

    def add_digest(self, setter: Setter, due: float) -> None:
        self._run(
            "INSERT INTO digests VALUES (NULL, ?, ?, ?, ?)",
            (_key(setter.to), setter.caller.id, _stored_setter(setter), due),
        )

    def set_due(self, digest: int, due: float) -> bool:
        """False if the digest has been removed."""
        return bool(self._run("UPDATE digests SET due = ? WHERE id = ?", (due, digest)).rowcount)

    def remove_digest(self, digest: int) -> None:
        self._run("DELETE FROM digests WHERE id = ?", (digest,))

    def notices(self) -> list[Notice]:
        """Oldest first."""
        rows = self._run(
            "SELECT n.id, watch, digest, made, text,"
            " coalesce(w.caller, d.caller), coalesce(w.setter, d.setter) FROM notices n"
            " LEFT JOIN watches w ON w.id = watch LEFT JOIN digests d ON d.id = digest"
            " ORDER BY n.id"
        )
        return [Notice._make((*row[:5], _setter(*row[5:]))) for row in rows]

    def add_notice(
        self, text: str, made: float, *, watch: int | None = None, digest: int | None = None
    ) -> None:
        self._run("INSERT INTO notices VALUES (NULL, ?, ?, ?, ?)", (watch, digest, made, text))

    def remove_notice(self, notice: int) -> None:
        self._run("DELETE FROM notices WHERE id = ?", (notice,))


@contextmanager
def _denied() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        alert = f"Watches do not work: {error}. Mend it, or remove it to start afresh."
        raise Denial("watch_store", alert=alert) from None


def _key(chat: Recipient) -> str:
    return json.dumps([chat.platform, chat.chat, chat.thread])


def _stored_setter(setter: Setter) -> str:
    return json.dumps({"groups": setter.caller.groups, "to": setter.to._asdict()})


def _setter(caller: str, stored: str) -> Setter:
    fields = json.loads(stored)
    return Setter(Caller(caller, groups=tuple(fields["groups"])), Recipient(**fields["to"]))


def _stored_state(state: WatchState) -> str:
    return json.dumps(asdict(state), default=str)


def _state(stored: str) -> WatchState:
    fields = json.loads(stored)
    line = fields["line"] and Threshold(fields["line"][0], Decimal(fields["line"][1]))
    return WatchState(**{**fields, "line": line, "told": tuple(map(Decimal, fields["told"]))})
