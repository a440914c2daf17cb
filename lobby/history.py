"""What the lobby remembers of each person: what was said in each chat, and their wallet.

Only questions and answers are kept, and only the last few: tools' results go stale, and all that is
kept is paid for again in every request.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.bounded import BoundedMap
from ..base.stored import Database, Format, StoreError
from ..gate.budgets import DAY
from ..policy.denials import Denial
from .message import Conversation
from .model import Json

FILE_NAME = "history.db"
WALLETS_FILE_NAME = "wallets.db"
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
# A file of its own, since a wallet is kept until its person says otherwise.
_WALLETS_FORMAT = Format(
    b"HGwl", 1, ("CREATE TABLE wallets (caller TEXT PRIMARY KEY, address TEXT NOT NULL)",)
)
_MOST_ERASED = 10_000


class History:
    """Thread-safe. Raises `Denial` if its file cannot be used."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._database, self._clock = Database(folder / FILE_NAME, _FORMAT), clock
        self._forgotten: set[Conversation] = set()
        self._wallets = Database(folder / WALLETS_FILE_NAME, _WALLETS_FORMAT)
        # Those erased since their last turn began. It is changed only inside a transaction.
        self._erased: BoundedMap[str, None] = BoundedMap(_MOST_ERASED)

    def messages(self, conversation: Conversation, days: int) -> list[Json]:
        """Oldest first, as a request to the model has them."""
        with self._open(days) as database:
            self._erased.pop(conversation.caller, None)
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
            if days and conversation.caller not in self._erased:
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

    def wallet(self, caller: str) -> str | None:
        if not self._wallets.path.exists():
            return None
        with _denied(), self._wallets.transaction(write=False) as database:
            found = database.execute("SELECT address FROM wallets WHERE caller = ?", (caller,))
            return next((str(address) for (address,) in found), None)

    def keep_wallet(self, caller: str, address: str) -> None:
        with _denied(), self._wallets.transaction() as database:
            database.execute("INSERT OR REPLACE INTO wallets VALUES (?, ?)", (caller, address))

    def erase(self, caller: str) -> None:
        """Deletes a person's wallet and their history in every chat, and leaves no trace of either.

        A turn of theirs that is in progress adds nothing when it ends.
        """
        with _denied():
            with self._database.transaction() as database:
                self._erased[caller] = None
                database.execute("DELETE FROM exchanges WHERE caller = ?", (caller,))
            self._database.empty_log()
            if self._wallets.path.exists():
                with self._wallets.transaction() as database:
                    database.execute("DELETE FROM wallets WHERE caller = ?", (caller,))
                self._wallets.empty_log()

    def close(self) -> None:
        self._database.close()
        self._wallets.close()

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
