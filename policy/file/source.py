"""Follow the policy file on disk, so that an edit holds from the next call on."""

import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from ...base import forks
from .model import Policy
from .resolve import DEFAULT, parse
from .syntax import MAX_BYTES, PolicyError

LARGE_BYTES = 32 << 10  # A file of this size takes some milliseconds to parse.


class _Loaded(NamedTuple):
    stamp: tuple[int, ...] | None  # None while a later write could still get the same stamp
    data: bytes
    result: Policy | PolicyError


class PolicySource:
    """The defaults apply only while no file was named or seen. After that, no file closes all."""

    def __init__(self, path: Path, named: bool) -> None:
        self.path = path
        self._name = os.fspath(path)
        self._expected = named
        self._loaded: _Loaded | None = None
        self._loading = forks.Lock()  # so that a crowd parses a new file once

    def current(self) -> Policy:
        """Raises `PolicyError`. Costs one `stat` while the file is unchanged."""
        try:
            status = os.lstat(self._name)
            self._expected = True  # a dangling link counts as seen
            if stat.S_ISLNK(status.st_mode):
                status = self.path.stat()
            loaded = self._loaded
            if loaded is None or loaded.stamp != _stamp(status):
                with self._loading:
                    loaded = self._load()
        except (FileNotFoundError, NotADirectoryError):
            if self._expected:
                raise PolicyError("the file is missing. Restore it, or run: policy init") from None
            return DEFAULT
        except OSError as error:
            raise PolicyError(f"the file cannot be read ({error.strerror}).") from None
        if isinstance(loaded.result, PolicyError):
            # A new one each time: raising the same exception again would grow its traceback.
            raise PolicyError(loaded.result.problem, loaded.result.line)
        return loaded.result

    def stamp_if_large(self) -> tuple[int, ...] | None:
        """Something that changes with the file, if reading it would take a while."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return _stamp(status) if status.st_size > LARGE_BYTES else None

    def _load(self) -> _Loaded:
        now = time.time_ns()
        status, data = read(self._name)
        result: Policy | PolicyError
        if (last := self._loaded) and last.data == data:
            result = last.result
        else:
            try:
                result = parse(data, self.path.absolute().parent)
            except PolicyError as error:
                result = PolicyError(error.problem, error.line)
        # File times advance in ticks, of up to two seconds where they have no fraction.
        tick = 50_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
        settled = abs(now - status.st_ctime_ns) > tick
        self._loaded = loaded = _Loaded(_stamp(status) if settled else None, data, result)
        return loaded


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read(name: str) -> tuple[os.stat_result, bytes]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)  # a pipe must not hang the call
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise PolicyError("the path is not a regular file.")
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            return status, file.read(MAX_BYTES + 1)
    finally:
        os.close(descriptor)
