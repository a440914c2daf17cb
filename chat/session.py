"""What a client remembers: its token and its cursor, in a file that only its user can read."""

import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..base import files
from ..base.stored import JsonFile, NewerFormat, StoreError
from .contract import MAX_CURSOR, TOKEN, ChatError

VERSION = 1
FOLDER_NAME = "chat-tokens"
SHELL = "shell"
_MAX_BYTES = 16 * 1024


@dataclass(frozen=True)
class Session:
    token: str = field(repr=False)
    cursor: int = 0


class SessionFile:
    """There is one for each server and name, so a token goes only to the server it was made for."""

    def __init__(self, folder: Path, server: str, name: str) -> None:
        self._server = server
        digest = hashlib.sha256(json.dumps([server, name]).encode()).hexdigest()
        self.path = folder / f"{digest[:32]}.json"
        self._file = JsonFile(self.path, VERSION, _MAX_BYTES)

    def load(self) -> Session:
        """Makes a token on first use. It is on disk before it is ever sent."""
        with locked(self.path.parent):
            return self._read() or self._write(_fresh())

    def advance(self, session: Session, cursor: int) -> None:
        if cursor <= session.cursor:
            return
        with locked(self.path.parent):
            # Another process may have read further, or reset the thread, since `session` was read.
            current = self._read()
            if current and current.token == session.token and current.cursor < cursor:
                self._write(Session(session.token, cursor))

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

    def _read(self) -> Session | None:
        match self._fields():
            case None:
                return None
            case {"server": self._server, "token": str(token), "cursor": int(at)} if (
                TOKEN.fullmatch(token) and 0 <= at <= MAX_CURSOR
            ):
                return Session(token, at)
        raise ChatError(
            "bad_token", "The chat token file is damaged, or was made for another server."
        )

    def _write(self, session: Session) -> Session:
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


def _fresh() -> Session:
    return Session(secrets.token_urlsafe(32))
