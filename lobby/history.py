"""What each person and the lobby said to each other, in each chat.

Only questions and answers are kept, and only the last few: tools' results go stale, and all that is
kept is paid for again in every request.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.stored import Database, Format, StoreError
from ..gate.budgets import DAY
from ..policy.denials import Denial
from .message import Conversation
from .model import Json

FILE_NAME = "history.db"
MAX_EXCHANGES = 6
MAX_BYTES = 6000  # of all the exchanges that go into one request
_MAX_TEXT_BYTES = MAX_BYTES // 2  # So the last exchange always fits.

_FORMAT = Format(
    b"HGlb",
    1,
    (
        """CREATE TABLE exchanges (
            id INTEGER PRIMARY KEY,
            caller TEXT NOT NULL,
            chat TEXT NOT NULL,
            thread TEXT NOT NULL,
            time REAL NOT NULL,
            question TEXT NOT NULL,
            answer TEXT NOT NULL
        )""",
        "CREATE INDEX conversations ON exchanges (caller, chat, thread)",
        "CREATE INDEX expiry ON exchanges (time)",
    ),
)


class History:
    """Thread-safe. Raises `Denial` if its file cannot be used."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._database, self._clock = Database(folder / FILE_NAME, _FORMAT), clock
        self._forgotten: set[Conversation] = set()

    def messages(self, conversation: Conversation, days: int) -> list[Json]:
        """Oldest first, as a request to the model has them."""
        with self._open(days) as database:
            rows = database.execute(
                "SELECT question, answer FROM exchanges WHERE (caller, chat, thread) = (?, ?, ?)"
                " ORDER BY id DESC",
                conversation,
            ).fetchall()
        messages: list[Json] = []
        room = MAX_BYTES
        for question, answer in rows:
            if (room := room - len(question.encode()) - len(answer.encode())) < 0:
                break
            messages[:0] = (
                {"role": "user", "content": question},
                {"role": "assistant", "content": answer},
            )
        return messages

    @contextmanager
    def adding(self, conversation: Conversation, days: int) -> Iterator[Callable[[str, str], None]]:
        """Gives a function that adds an exchange. Nothing is forgotten inside the block."""

        def add(question: str, answer: str) -> None:
            if days:
                database.execute(
                    "INSERT INTO exchanges VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    (*conversation, self._clock(), _shortened(question), _shortened(answer)),
                )
                database.execute(
                    "DELETE FROM exchanges WHERE id IN (SELECT id FROM exchanges"
                    " WHERE (caller, chat, thread) = (?, ?, ?) ORDER BY id DESC LIMIT -1 OFFSET ?)",
                    (*conversation, MAX_EXCHANGES),
                )

        with self._open(days) as database:
            yield add

    def forget(self, conversation: Conversation) -> None:
        """Touches no file. The rows are deleted before anything is next read, or by `prune`."""
        self._forgotten.add(conversation)

    def prune(self, days: int) -> None:
        """Deletes what is too old or was forgotten, and leaves no trace of it in the files."""
        if self._database.path.exists():
            with self._open(days):
                pass
            with _denied():
                self._database.empty_log()
        else:
            self._forgotten.clear()

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _open(self, days: int) -> Iterator[sqlite3.Connection]:
        with _denied(), self._database.transaction() as database:
            forgotten = list(self._forgotten)
            database.executemany(
                "DELETE FROM exchanges WHERE (caller, chat, thread) = (?, ?, ?)", forgotten
            )
            database.execute("DELETE FROM exchanges WHERE time <= ?", (self._clock() - days * DAY,))
            yield database
            self._forgotten.difference_update(forgotten)


@contextmanager
def _denied() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Denial("history", alert=f"{error}. Mend it, or remove it to start afresh.") from None


def _shortened(text: str) -> str:
    return text.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")
