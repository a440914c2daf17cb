"""The two kinds of file that we keep for users: a JSON document, and a SQLite database.

Each is private and carries the version of its format. A file of a newer version is refused and left
alone, so going back to an older release loses nothing. To store something new, make a `JsonFile` or
a `Database` in the module that owns the data, and list it in docs/development.md.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from .files import give_to_folders_owner, make_folder, replace_file

_LOCK_WAIT_SECONDS = 10


class StoreError(Exception):
    """The file cannot be used. `problem` completes a sentence that begins with its name."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}")
        self.problem = problem


class NewerFormat(StoreError):
    def __init__(self, path: Path, found: int, known: int) -> None:
        problem = f"has format version {found} and this release reads version {known}"
        super().__init__(path, f"{problem}. Upgrade hermes-gensyn-delphi")


class JsonFile(NamedTuple):
    path: Path
    version: int
    max_bytes: int = 16 << 20

    def read(self) -> dict[str, Any] | None:
        """None if there is no file. Raises `StoreError`."""
        try:
            with self.path.open("rb") as file:
                document = json.loads(file.read(self.max_bytes))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise StoreError(self.path, f"cannot be read ({error.strerror})") from error
        except json.JSONDecodeError as error:
            raise StoreError(self.path, f"is damaged at line {error.lineno}") from None
        except (ValueError, RecursionError):
            document = None
        match document:
            case {"version": self.version}:
                return dict(document)
            case {"version": int(version)} if version > self.version:
                raise NewerFormat(self.path, version, self.version)
        raise StoreError(self.path, "is damaged")

    def write(self, fields: Mapping[str, Any]) -> None:
        """Raises OSError."""
        text = json.dumps({"version": self.version, **fields}, indent=1)
        replace_file(self.path, f"{text}\n".encode())


class Format(NamedTuple):
    """What a database is for, and how a new one is laid out."""

    tag: bytes  # four bytes, stored as the file's application id
    version: int
    schema: Sequence[str]
    # With these, a commit survives `kill -9`, but a power cut can lose the last few.
    settings: Sequence[str] = ("synchronous = NORMAL",)


class Database:
    """One connection, opened on first use and safe to share between threads.

    Each method raises `StoreError`. Without `create`, the file must exist, and is left as it is.
    """

    def __init__(self, path: Path, format_: Format, *, create: bool = True) -> None:
        self.path, self._format, self._create = path, format_, create
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """Commits when the block ends, and stores nothing if it raises."""
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def empty_log(self, *, shrink: bool = True) -> None:
        """Deleted rows stay in SQLite's write-ahead log until this is called."""
        with self._connected() as connection:
            mode = "TRUNCATE" if shrink else "RESTART"
            connection.execute(f"PRAGMA wal_checkpoint({mode})").close()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if not self.path.exists():  # An open connection would write to a removed file.
                    self._disconnect()
                yield self._connection or self._connect()
            except (OSError, sqlite3.Error) as error:
                # The next use opens the file again, so one that was mended or removed then works.
                self._disconnect()
                raise StoreError(self.path, f"cannot be used: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        # Closing any descriptor of a file drops this process's SQLite locks on it, so a file that
        # exists is never opened here. SQLite gives its side files the mode of this one.
        if self._create and not self.path.exists():
            make_folder(self.path.parent)
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            give_to_folders_owner(self.path)
        self._connection = connection = sqlite3.connect(
            self.path.absolute().as_uri() + "?mode=rw",
            uri=True,
            timeout=_LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        for setting in ("secure_delete = ON", *self._format.settings):
            connection.execute(f"PRAGMA {setting}")
        if self._create and connection.execute("PRAGMA page_count").fetchone()[0] == 0:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that the file can shrink
        with connection:
            connection.execute("BEGIN IMMEDIATE" if self._create else "BEGIN")
            self._check_format(connection)
        if self._create:
            # Only now is the file known to be ours. A restored copy often has a wider mode.
            for file in database_files(self.path):
                file.chmod(0o600)
            connection.execute("PRAGMA journal_mode = WAL")
        return connection

    def _check_format(self, connection: sqlite3.Connection) -> None:
        run, (tag, version, schema, _) = connection.execute, self._format
        if self._create and run("SELECT 1 FROM sqlite_master").fetchone() is None:
            for statement in schema:
                run(statement)
            run(f"PRAGMA application_id = {int.from_bytes(tag)}")
            run(f"PRAGMA user_version = {version}")
        if run("PRAGMA application_id").fetchone()[0] != int.from_bytes(tag):
            raise sqlite3.DatabaseError("it was made for something else")
        if (found := run("PRAGMA user_version").fetchone()[0]) != version:
            raise sqlite3.DatabaseError(
                f"its format is version {found} and this release reads version {version}."
                " Upgrade hermes-gensyn-delphi"
            )

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def database_files(path: Path) -> list[Path]:
    """The database and those of SQLite's side files that exist. The log holds its rows too."""
    candidates = (path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm"))
    return [file for file in candidates if file.exists()]
