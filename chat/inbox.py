"""The operator's side of the store: what waits for an answer, and whose turn it is.

Senders' text leaves this module through the sanitizer, unless a person asks for it exactly.
"""

import re
import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from . import shares
from .contract import MAX_CURSOR, MAX_REPLY, ChatError, Receipt, checked_text, cleaned
from .database import ChatDatabase
from .threads import append

DAY_MS = 24 * 60 * 60 * 1000
# The pause after each failed turn. When they run out, the message is left for a person.
RETRY_SECONDS = (15, 60, 240, 960, 3840)
MAX_ATTEMPTS = len(RETRY_SECONDS) + 1

_NO_SHARE = 2**31
_ID = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Waiting:
    thread: str
    id: str
    epoch: int
    attempts: int  # model turns that it has had
    text: str
    altered: bool = False  # the sanitizer changes what was typed


@dataclass(frozen=True)
class InboxTotals:
    threads: int
    waiting: int
    left_for_a_person: int
    turns_today: int


class Inbox:
    def __init__(self, database: ChatDatabase) -> None:
        self._database = database

    def waiting(self, *, exact: bool = False) -> Iterator[Waiting]:
        """Every unanswered message, oldest first. One text is in memory at a time."""
        with self._database.transaction() as sql:
            keys = sql.execute("SELECT thread, epoch FROM inbox ORDER BY epoch").fetchall()
        for thread, epoch in keys:
            with self._database.transaction() as sql:
                message = _load(sql, thread, epoch, exact)
            if message:
                yield message

    def reply(self, thread: str, text: str, to: str | None = None) -> Receipt:
        """A person's answer. It settles the thread's messages up to the id `to`, or all of them."""
        checked_text(text, MAX_REPLY)
        with self._database.transaction(write=True) as sql:
            known = "SELECT 1 FROM threads WHERE id = ?"
            if not (_ID.fullmatch(thread) and sql.execute(known, (thread,)).fetchone()):
                raise ChatError("not_found", "No thread has that id. `chat inbox` lists them.")
            through = MAX_CURSOR if to is None else _epoch_of(sql, thread, to)
            sql.execute("DELETE FROM inbox WHERE thread = ? AND epoch <= ?", (thread, through))
            return append(sql, thread, "hermes", text, self._database.clock(), None)

    def turns_today(self) -> int:
        with self._database.transaction() as sql:
            return _turns_today(sql, self._database.clock())

    def next_due(self, busy: Collection[str] = (), share: int = _NO_SHARE) -> Waiting | None:
        """The oldest message of a thread that is not `busy`, if its sender has a turn left.

        `share` is how many turns one address may have in a day.
        """
        with self._database.transaction() as sql:
            now = self._database.clock()
            # The thread served longest ago goes first, so a talkative one starves no other.
            heads = sql.execute(
                "SELECT thread, epoch FROM ("
                "  SELECT thread, min(epoch) AS epoch, retry_at FROM inbox"
                "  WHERE attempts < ? GROUP BY thread"
                ") JOIN threads ON id = thread LEFT JOIN inbox_addresses USING (thread, epoch) "
                "WHERE retry_at <= ? AND (address IS NULL OR address NOT IN ("
                "  SELECT address FROM address_turns WHERE started > ?"
                "  GROUP BY address HAVING count(*) >= ?"
                ")) "
                "ORDER BY last_turn, epoch LIMIT ?",
                (MAX_ATTEMPTS, now, now - DAY_MS, share, len(busy) + 1),
            ).fetchall()
            return next((_load(sql, *head) for head in heads if head[0] not in busy), None)

    def begin_turn(self, message: Waiting, turns_per_day: int, share: int = _NO_SHARE) -> bool:
        """Spends a turn before the model runs, so that neither a crash nor a restart returns it."""
        with self._database.transaction(write=True) as sql:
            now = self._database.clock()
            if _turns_today(sql, now) >= turns_per_day:
                return False
            if not shares.has_turn_left(sql, message.thread, message.epoch, now - DAY_MS, share):
                return False
            taken = sql.execute(
                "UPDATE inbox SET attempts = attempts + 1 "
                "WHERE thread = ? AND epoch = ? AND attempts = ?",
                (message.thread, message.epoch, message.attempts),
            )
            if not taken.rowcount:
                return False
            sql.execute("DELETE FROM turns WHERE started <= ?", (now - DAY_MS,))
            sql.execute("INSERT INTO turns VALUES (?)", (now,))
            shares.count_turn(sql, message.thread, message.epoch, now - DAY_MS, now)
            sql.execute("UPDATE threads SET last_turn = ? WHERE id = ?", (now, message.thread))
            return True

    def answer(self, message: Waiting, text: str) -> None:
        """The model's answer. It is dropped if someone else has answered in the meantime."""
        text = text.encode(errors="replace").decode()
        with self._database.transaction(write=True) as sql:
            settled = sql.execute(
                "DELETE FROM inbox WHERE thread = ? AND epoch = ?", (message.thread, message.epoch)
            )
            if settled.rowcount:
                for start in range(0, len(text), MAX_REPLY):
                    part = text[start : start + MAX_REPLY]
                    append(sql, message.thread, "hermes", part, self._database.clock(), None)

    def postpone(self, message: Waiting) -> None:
        pause = RETRY_SECONDS[min(message.attempts, len(RETRY_SECONDS) - 1)]
        with self._database.transaction(write=True) as sql:
            sql.execute(
                "UPDATE inbox SET retry_at = ? WHERE thread = ? AND epoch = ?",
                (self._database.clock() + pause * 1000, message.thread, message.epoch),
            )

    def leave(self, message: Waiting) -> None:
        """Keeps a message for a person: no model is offered it again."""
        with self._database.transaction(write=True) as sql:
            sql.execute(
                "UPDATE inbox SET attempts = ? WHERE thread = ? AND epoch = ?",
                (MAX_ATTEMPTS, message.thread, message.epoch),
            )

    def end_pauses(self) -> None:
        with self._database.transaction(write=True) as sql:
            sql.execute("UPDATE inbox SET retry_at = 0 WHERE retry_at > 0")

    def totals(self) -> InboxTotals:
        with self._database.transaction() as sql:
            (threads,) = sql.execute("SELECT count(*) FROM threads").fetchone()
            waiting, left = sql.execute(
                "SELECT count(*), total(attempts >= ?) FROM inbox", (MAX_ATTEMPTS,)
            ).fetchone()
            return InboxTotals(
                threads, waiting, int(left), _turns_today(sql, self._database.clock())
            )


def _turns_today(sql: sqlite3.Connection, now: int) -> int:
    # No upper bound: setting the clock back frees no turn.
    count = sql.execute("SELECT count(*) FROM turns WHERE started > ?", (now - DAY_MS,))
    return int(count.fetchone()[0])


def _epoch_of(sql: sqlite3.Connection, thread: str, message_id: str) -> int:
    query = "SELECT epoch FROM messages WHERE thread = ? AND id = ?"
    row = _ID.fullmatch(message_id) and sql.execute(query, (thread, message_id)).fetchone()
    if not row:
        raise ChatError("not_found", "That thread has no message with that id.")
    return int(row[0])


def _load(sql: sqlite3.Connection, thread: str, epoch: int, exact: bool = False) -> Waiting | None:
    row = sql.execute(
        "SELECT id, attempts, text FROM inbox JOIN messages USING (thread, epoch) "
        "WHERE thread = ? AND epoch = ?",
        (thread, epoch),
    ).fetchone()
    if row is None:
        return None
    message_id, attempts, text = row
    clean = cleaned(text)
    return Waiting(thread, message_id, epoch, attempts, text if exact else clean, clean != text)
