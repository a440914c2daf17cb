"""The sender's side of the store: add a message to a token's thread, and read that thread."""

import hashlib
import secrets
import sqlite3
from collections.abc import Callable

from . import shares
from .contract import ChatError, Message, OwnMessage, Page, Receipt
from .database import ChatDatabase

MAX_THREADS = 10_000
THREAD_BYTES = 1024 * 1024
PAGE_MESSAGES = 200
PAGE_BYTES = 512 * 1024
ROW_BYTES = 256  # charged beside the text, so that tiny messages fill a thread too


class Threads:
    def __init__(
        self, database: ChatDatabase, max_threads: int = MAX_THREADS, per_address: int | None = None
    ) -> None:
        self._database = database
        self._max_threads = max_threads
        self._per_address = per_address or shares.default_threads(max_threads)

    def send(
        self,
        token: str,
        text: str,
        client_id: str | None = None,
        admit: Callable[[str], None] = lambda thread: None,
        address: str | None = None,
    ) -> Receipt:
        """`admit` gets the thread's id just before a new message is stored, and may refuse it."""
        with self._database.transaction(write=True) as sql:
            row = sql.execute(
                "SELECT id, size FROM threads WHERE token_hash = ?", (_hashed(token),)
            ).fetchone()
            thread, size = row or (self._start(sql, token, address), 0)
            first = sql.execute(
                "SELECT id, epoch FROM messages WHERE thread = ? AND client_id = ?",
                (thread, client_id),
            ).fetchone()
            if first:
                return Receipt(*first)
            if size + _cost(text) > THREAD_BYTES:
                raise ChatError("thread_full", "This thread is full. Start a fresh one.")
            admit(thread)
            receipt = append(sql, thread, "user", text, self._database.clock(), client_id)
            sql.execute("INSERT INTO inbox (thread, epoch) VALUES (?, ?)", (thread, receipt.epoch))
            if address:
                shares.note_sender(sql, thread, receipt.epoch, address)
            return receipt

    def poll(self, token: str, since: int = 0, client_ids: bool = False) -> Page:
        with self._database.transaction() as sql:
            row = sql.execute(
                "SELECT id, awaiting, last_epoch FROM threads WHERE token_hash = ?",
                (_hashed(token),),
            ).fetchone()
            if row is None:
                return Page(False, (), since)
            thread, awaiting, last_epoch = row
            rows = sql.execute(
                "SELECT id, role, text, epoch, client_id FROM messages "
                "WHERE thread = ? AND epoch > ? ORDER BY epoch LIMIT ?",
                (thread, since, PAGE_MESSAGES),
            )
            messages, room = [], PAGE_BYTES
            for message_id, role, text, epoch, client_id in rows:
                message = Message(message_id, role, text, epoch)
                if client_ids and client_id and role == "user":
                    message = OwnMessage(message_id, role, text, epoch, client_id)
                room -= _cost(message.text)
                if room < 0:
                    break
                messages.append(message)
            rows.close()
        cursor = messages[-1].epoch if messages else since
        return Page(bool(awaiting), tuple(messages), cursor, more=cursor < last_epoch)

    def _start(self, sql: sqlite3.Connection, token: str, address: str | None) -> str:
        if sql.execute("SELECT count(*) FROM threads").fetchone()[0] >= self._max_threads:
            raise ChatError("thread_limit", "The server has no room for a new thread.")
        thread = secrets.token_hex(8)
        sql.execute("INSERT INTO threads (id, token_hash) VALUES (?, ?)", (thread, _hashed(token)))
        if address:
            shares.count_thread(sql, thread, address, self._per_address)
        return thread


def append(
    sql: sqlite3.Connection, thread: str, role: str, text: str, now: int, client_id: str | None
) -> Receipt:
    """The one place where a message gets its epoch. The caller holds a write transaction."""
    (last,) = sql.execute("SELECT last_epoch FROM threads WHERE id = ?", (thread,)).fetchone()
    # A cursor would skip a message that shared its millisecond or followed a step of the clock.
    # The id is random because a counter would tell strangers how busy the other threads are.
    receipt = Receipt(secrets.token_hex(8), max(now, last + 1))
    sql.execute(
        "INSERT INTO messages (thread, epoch, id, role, client_id, text) VALUES (?, ?, ?, ?, ?, ?)",
        (thread, receipt.epoch, receipt.id, role, client_id, text),
    )
    sql.execute(
        "UPDATE threads SET last_epoch = ?, awaiting = ?, size = size + ? WHERE id = ?",
        (receipt.epoch, role == "user", _cost(text), thread),
    )
    return receipt


def _hashed(token: str) -> bytes:
    # A token is long and random, unlike a password, so a fast unsalted hash is enough.
    return hashlib.sha256(token.encode("ascii")).digest()


def _cost(text: str) -> int:
    return len(text.encode()) + ROW_BYTES
