"""A client's messages that the server has not confirmed: one private file each, beside its token.

A message is on disk before it is sent, and its file is locked while a process sends it. So a file
that nobody has locked holds a send that failed or was cut short. Sending the same text again takes
that file over, with its `client_id`, and the server stores the message once.
"""

import fcntl
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..base.stored import JsonFile, NewerFormat, StoreError
from .contract import ChatError
from .session import locked

VERSION = 1
_SUFFIX = ".unsent.json"
_MAX_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Unsent:
    path: Path | None  # None if the disk would not take it
    text: str
    client_id: str

    def drop(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def is_kept(self) -> bool:
        return self.path is not None and self.path.exists()


class Outbox:
    def __init__(self, session_file: Path) -> None:
        self._folder, self._stem = session_file.parent, session_file.stem

    def messages(self) -> list[Unsent]:
        """Oldest first, with those that are being sent."""
        with locked(self._folder):
            return list(self._messages())

    @contextmanager
    def sending(self, text: str, client_id: str | None = None) -> Iterator[Unsent]:
        """Keeps the message unless the block ends well, or drops it."""
        with ExitStack() as claims:
            with locked(self._folder):
                message = self._take_over(text, client_id, claims)
                message = message or self._add(text, client_id or secrets.token_urlsafe(16), claims)
            yield message
            with locked(self._folder):
                message.drop()

    def _take_over(self, text: str, client_id: str | None, claims: ExitStack) -> Unsent | None:
        for message in self._messages():
            same = message.text == text and client_id in (None, message.client_id)
            # Given its id, it is this very message even while another process is sending it.
            if same and message.path and (_claim(message.path, claims) or client_id):
                return message
        return None

    def _add(self, text: str, client_id: str, claims: ExitStack) -> Unsent:
        path = self._folder / f"{self._stem}.{time.time_ns():020}{_SUFFIX}"
        try:
            JsonFile(path, VERSION).write({"text": text, "client_id": client_id})
        except OSError:
            # It goes all the same: a full disk may be just what the operator needs to hear of.
            return Unsent(None, text, client_id)
        _claim(path, claims)
        return Unsent(path, text, client_id)

    def _messages(self) -> Iterator[Unsent]:
        for path in sorted(self._folder.glob(f"{self._stem}.*{_SUFFIX}")):
            try:
                fields = JsonFile(path, VERSION, _MAX_BYTES).read()
            except NewerFormat as error:
                raise ChatError("config", f"An unsent message {error.problem}.") from None
            except StoreError:
                continue  # It was cut short before it was ever sent.
            match fields:
                case {"text": str(text), "client_id": str(client_id)}:
                    yield Unsent(path, text, client_id)


def _claim(path: Path, claims: ExitStack) -> bool:
    try:
        fcntl.flock(claims.enter_context(path.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
