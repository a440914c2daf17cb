"""The chat client for Python, on which the shell commands and the tool are built."""

import copy
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from .client_state import FOLDER_NAME, SHELL, SessionFile, ThreadState, UnsentMessages
from .contract import (
    MAX_CURSOR,
    URL_SETTING,
    ChatError,
    Message,
    Page,
    Receipt,
    checked_client_id,
    checked_text,
    refuse_secrets,
)
from .request import TIMEOUT_SECONDS, ChatConnection

PATIENCE_SECONDS = 660.0  # a whole rate window, and the backoff after it
BACKOFF_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_HELD_CHECK_SECONDS = 1.0

T = TypeVar("T")
_RECEIPT, _PAGE = TypeAdapter(Receipt), TypeAdapter(Page)


@dataclass
class Reading:
    """A poll whose cursor is not saved yet. Lower `cursor` to a message's epoch to stop there."""

    page: Page
    cursor: int


class ChatClient:
    """One thread with the operator. Every method raises `ChatError`, and is thread-safe.

    `folder` holds the token files, and each `name` has a thread of its own. Text that contains one
    of `keys` or the environment's Delphi key is refused. On 429 and 503 the client waits, for
    `patience` seconds in all, and tells `on_wait` the cause and the length of each pause.
    """

    def __init__(
        self,
        url: str | None = None,
        folder: Path | str | None = None,
        *,
        name: str = SHELL,
        keys: Iterable[str] = (),
        environ: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT_SECONDS,
        patience: float = PATIENCE_SECONDS,
        on_wait: Callable[[ChatError, float], None] = lambda cause, seconds: None,
    ) -> None:
        environ = os.environ if environ is None else environ
        url = environ.get(URL_SETTING, "").strip() if url is None else url
        if not url:
            raise ChatError("config", f"{URL_SETTING} is not set. Set it to the server's address.")
        self._wire = ChatConnection(url, environ, timeout)
        self._file = SessionFile(Path(folder or _default_folder(environ)), self._wire.url, name)
        self._keys = (*keys, environ.get("DELPHI_API_ACCESS_KEY", "").strip())
        self._patience = patience
        self._on_wait = on_wait
        self._own: ThreadState | None = None
        self.outbox = UnsentMessages(
            self._file.path
        )  # internal: for the shell commands and the tool

    def send(
        self,
        text: str,
        client_id: str | None = None,
        *,
        while_held: Callable[[], None] | None = None,
    ) -> Receipt:
        """Repeat a send whose outcome is unknown with the same `client_id`: it is stored once.

        `while_held` is called every second of a pause, and gives the send up by raising.
        """
        refuse_secrets(checked_text(text), self._keys)
        fields = {
            "text": text,
            "client_id": checked_client_id(client_id) or secrets.token_urlsafe(16),
        }
        token = self._file.load().token

        def check() -> None:
            if self._file.load().token != token:  # nobody would read an answer in the old thread
                raise ChatError("reset", "The thread was reset while this message was held.")
            if while_held:
                while_held()

        def hold(seconds: float) -> None:
            while while_held and seconds > _HELD_CHECK_SECONDS:
                time.sleep(_HELD_CHECK_SECONDS)
                seconds -= _HELD_CHECK_SECONDS
                check()
            time.sleep(seconds)
            check()

        return _parsed(_RECEIPT, self._request(token, "/api/chat/send", fields, hold))

    def poll(self) -> Page:
        """The messages that no earlier poll gave. If `.more` is true, others are ready."""
        with self.reading() as reading:
            return reading.page

    @contextmanager
    def reading(self) -> Iterator[Reading]:
        """Like `poll`, but if the block raises, the next poll gives the same messages again."""
        session = self._file.load()
        if self._own and self._own.token == session.token:
            session = self._own
        page = self._page(session.token, session.cursor)
        reading = Reading(page, page.cursor)
        yield reading
        if self._own:
            self._own = ThreadState(session.token, max(session.cursor, reading.cursor))
        self._file.advance(session, reading.cursor)

    def history(self, *, mark_read: bool = False) -> Iterator[Message]:
        """The whole thread, both sides, oldest first. With `mark_read`, no poll repeats it."""
        session, cursor, more = self._file.load(), 0, True
        while more:
            page = self._page(session.token, cursor)
            yield from page.messages
            cursor, more = page.cursor, page.more
        if mark_read:
            self._file.advance(session, cursor)

    def has_read(self) -> bool:
        """Whether this thread ever gave a message. If so, an empty history means it was pruned."""
        return self._file.load().cursor > 0

    def with_own_cursor(self) -> Self:
        """A client whose polls also give what other processes have read from now on."""
        twin = copy.copy(self)
        twin._own = self._file.load()
        return twin

    def reset(self) -> None:
        """Starts a fresh thread. The old one stays on the server, out of this client's reach."""
        self._file.reset()

    def _page(self, token: str, since: int) -> Page:
        page = _parsed(_PAGE, self._request(token, f"/api/chat/poll?since={since}"))
        if (page.more and page.cursor <= since) or page.cursor > MAX_CURSOR:
            raise ChatError("bad_response", "The chat server gave an impossible cursor.")
        return page

    def _request(
        self,
        token: str,
        path: str,
        fields: Mapping[str, str] | None = None,
        hold: Callable[[float], None] | None = None,
    ) -> bytes:
        patience, backoff = self._patience, iter(BACKOFF_SECONDS)
        while True:
            try:
                return self._wire.request(token, path, fields)
            except ChatError as error:
                pause = _pause(error, backoff)
                if pause is None or pause > patience:
                    raise
                patience -= pause
                self._on_wait(error, pause)
                (hold or time.sleep)(pause)


def _pause(error: ChatError, backoff: Iterator[float]) -> float | None:
    step = next(backoff, None)
    if step is None or error.code not in ("rate_limited", "throttled"):
        return None
    if error.retry_after_ms is not None:
        return error.retry_after_ms / 1000
    # Jitter, or clients that were throttled together would come back together.
    return step * secrets.SystemRandom().uniform(1, 1.25)


def _default_folder(environ: Mapping[str, str]) -> Path:
    home = environ.get("HERMES_HOME", "").strip() or f"{environ.get('HOME') or '~'}/.hermes"
    return Path(home).expanduser() / "plugin-data" / "hermes-gensyn-delphi" / FOLDER_NAME


def _parsed(shape: TypeAdapter[T], body: bytes) -> T:
    try:
        return shape.validate_json(body, strict=True)
    except ValidationError:
        raise ChatError(
            "bad_response", f"The answer is not a chat server's. Is {URL_SETTING} right?"
        ) from None
