"""What a chat client keeps on disk: its token, its cursor and its unsent messages."""

import fcntl
import hashlib
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..base import files
from ..base.stored import JsonFile, NewerFormat, StoreError
from .contract import MAX_CURSOR, TOKEN, ChatError

# What a client remembers: its token and its cursor, in a file that only its user can read.

VERSION = 1
FOLDER_NAME = "chat-tokens"
SHELL = "shell"
_MAX_BYTES = 16 * 1024


@dataclass(frozen=True)
class ThreadState:
    token: str = field(repr=False)
    cursor: int = 0


class SessionFile:
    """There is one for each server and name, so a token goes only to the server it was made for."""

    def __init__(self, folder: Path, server: str, name: str) -> None:
        self._server = server
        digest = hashlib.sha256(json.dumps([server, name]).encode()).hexdigest()
        self.path = folder / f"{digest[:32]}.json"
        self._file = JsonFile(self.path, VERSION, _MAX_BYTES)

    def load(self) -> ThreadState:
        """Makes a token on first use. It is on disk before it is ever sent."""
        with locked(self.path.parent):
            return self._read() or self._write(_fresh())

    def advance(self, session: ThreadState, cursor: int) -> None:
        if cursor <= session.cursor:
            return
        with locked(self.path.parent):
            # Another process may have read further, or reset the thread, since `session` was read.
            current = self._read()
            if current and current.token == session.token and current.cursor < cursor:
                self._write(ThreadState(session.token, cursor))

    def reset(self) -> None:
        with locked(self.path.parent):
            self._fields()  # a damaged file is replaced; one from a newer release is not
            self._write(_fresh())

    def _fields(self) -> dict[str, object] | None:
        """Empty if the file is damaged."""
        with suppress(OSError):
            if self.path.stat().st_mode & 0o077:
                self.path.chmod(0o600)
        try:
            return self._file.read()
        except NewerFormat as error:
            raise ChatError("config", f"The chat token file {error.problem}.") from None
        except StoreError as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            return {}

    def _read(self) -> ThreadState | None:
        match self._fields():
            case None:
                return None
            case {"server": self._server, "token": str(token), "cursor": int(at)} if (
                TOKEN.fullmatch(token) and 0 <= at <= MAX_CURSOR
            ):
                return ThreadState(token, at)
        raise ChatError(
            "bad_token", "The chat token file is damaged, or was made for another server."
        )

    def _write(self, session: ThreadState) -> ThreadState:
        self._file.write({"server": self._server, "token": session.token, "cursor": session.cursor})
        return session


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        with files.locked(folder):
            yield
    except OSError as error:
        raise ChatError(
            "config", f"Cannot use the chat token file in {folder.name}: {error.strerror}."
        ) from error


def tool_name(caller: str) -> str:
    """Never the shell's name, or `hermes-poll` would take the replies meant for a model."""
    return f"tool:{caller}"


def _fresh() -> ThreadState:
    return ThreadState(secrets.token_urlsafe(32))


# A client's messages that the server has not confirmed: one private file each, beside its token.
#
# A message is on disk before it is sent, and its file is locked while a process sends it. So a file
# that nobody has locked holds a send that failed or was cut short. Sending the same text again
# takes that file over, with its `client_id`, and the server stores the message once.

UNSENT_VERSION = 1
_SUFFIX = ".unsent.json"
_MAX_UNSENT_BYTES = 1024 * 1024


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


class UnsentMessages:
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
            JsonFile(path, UNSENT_VERSION).write({"text": text, "client_id": client_id})
        except OSError:
            # It goes all the same: a full disk may be just what the operator needs to hear of.
            return Unsent(None, text, client_id)
        _claim(path, claims)
        return Unsent(path, text, client_id)

    def _messages(self) -> Iterator[Unsent]:
        for path in sorted(self._folder.glob(f"{self._stem}.*{_SUFFIX}")):
            try:
                fields = JsonFile(path, UNSENT_VERSION, _MAX_UNSENT_BYTES).read()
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
