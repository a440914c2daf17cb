"""The audit file: JSON Lines, mode 0600, rotated, shared by any number of writers.

Each event opens the file anew, so it can be moved or removed at any time.
"""

import errno
import fcntl
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from ...base.files import give_to_folders_owner, make_folder

VERSION = 1
MAX_BYTES = 16 << 20
KEPT = 5  # older files, named <file>.1 (the newest) to <file>.5

_OPENING = b'{"version":'
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK


class AuditFileError(Exception):
    """Completes the sentence "The audit file ..."."""


def generations(path: Path) -> list[Path]:
    """The file and its rotated copies, newest first."""
    return [path, *(path.with_name(f"{path.name}.{n}") for n in range(1, KEPT + 1))]


def append(path: Path, line: str) -> None:
    try:
        while not _try_append(path, line.encode("ascii") + b"\n"):
            pass
    except OSError as error:
        raise _unwritable(error) from None


def inspect(path: Path) -> None:
    """Raise what `append` would, without writing."""
    try:
        descriptor = os.open(path, _FLAGS)
    except FileNotFoundError:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not os.access(folder, os.W_OK | os.X_OK):
            raise AuditFileError("is in a folder that cannot be written") from None
        return
    except OSError as error:
        raise _unwritable(error) from None
    try:
        _check_ours(descriptor, os.fstat(descriptor))
    finally:
        os.close(descriptor)


def _unwritable(error: OSError) -> AuditFileError:
    cause = "a symbolic link" if error.errno == errno.ELOOP else error.strerror
    return AuditFileError(f"cannot be written ({cause})")


def _try_append(path: Path, data: bytes) -> bool:
    """False if the file was rotated, by us or by another writer."""
    try:
        descriptor = os.open(path, _FLAGS | os.O_CREAT, 0o600)
    except FileNotFoundError:
        make_folder(path.parent)
        descriptor = os.open(path, _FLAGS | os.O_CREAT, 0o600)
    try:
        locked = _lock(descriptor)
        status = os.fstat(descriptor)
        if not _is_at(path, status):
            return False
        _check_ours(descriptor, status)
        if status.st_size == 0:
            give_to_folders_owner(path)
        if stat.S_IMODE(status.st_mode) != 0o600:
            os.fchmod(descriptor, 0o600)
        # Without the lock one append is still whole. Only rotating and mending need it.
        if locked and status.st_size:
            if status.st_size + len(data) > MAX_BYTES:
                _rotate(path)
                return False
            if os.pread(descriptor, 1, status.st_size - 1) != b"\n":
                data = b"\n" + data  # a crash or a full disk cut the last line short
        if os.write(descriptor, data) < len(data):
            raise AuditFileError("cannot be written (the disk is full)")
        return True
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork has copied it
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    """Never waits: whoever holds the lock may be suspended, and a caller waits for this event."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_at(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.lstat(), status)
    except FileNotFoundError:
        return False


def _check_ours(descriptor: int, status: os.stat_result) -> None:
    """A mistyped name must not append to some other file, and later rotate it away."""
    if not stat.S_ISREG(status.st_mode):
        raise AuditFileError("is not a regular file")
    start = os.pread(descriptor, 32, 0).lstrip(b"\n").partition(b"\n")[0]
    version = re.match(rb'\{"version": ?(\d+)', start)
    if version and int(version[1]) > VERSION:
        raise AuditFileError("was written by a newer version of this plugin")
    if not version and not _OPENING.startswith(start):
        raise AuditFileError("holds something other than audit events")


def _rotate(path: Path) -> None:
    files = generations(path)
    for older, newer in zip(files[:0:-1], files[-2::-1], strict=True):
        with suppress(FileNotFoundError):
            newer.replace(older)
