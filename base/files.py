"""The one way to write a file: whole or not at all, on the disk, and with the right owner."""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# No rename can replace a file that is a mount point, as a container's configuration often is, and
# the folder around such a file may be closed to us.
_NO_RENAME = (errno.EBUSY, errno.EROFS, errno.EACCES)


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    """A file that exists keeps its owner and its mode, and a link to it stays a link.

    Raises an OSError that names `path`, and then the file is as it was.
    """
    with _named(path):
        target = Path(os.path.realpath(path))
        try:
            with _draft(target, data, mode) as draft:
                draft.replace(target)
        except OSError as error:
            if error.errno not in _NO_RENAME or not target.is_file():
                raise
            _write_in_place(target, data)


def create_file(path: Path, data: bytes) -> None:
    """The same for a private file that must be new. Raises FileExistsError if it is not."""
    with _named(path), _draft(path, data, 0o600) as draft:
        os.link(draft, path)


def make_folder(path: Path) -> None:
    """Each folder that this makes is private, and belongs to the owner of the one above it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        give_to_folders_owner(path)


def give_to_folders_owner(path: Path) -> None:
    """For a new file. The gateway's user must be able to read what a command run as root made."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        # In a container, root may be unable to give a file away.
        with suppress(OSError):
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Other processes and threads that lock the folder wait, so that no edit in it is lost."""
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # After a fork, closing it would not be enough.
        os.close(descriptor)


@contextmanager
def _draft(path: Path, data: bytes, mode: int) -> Iterator[Path]:
    """A synced file beside `path`, for the block to put in its place."""
    make_folder(path.parent)
    descriptor, name = tempfile.mkstemp(prefix=".draft-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if path.exists():
                status = path.stat()
                mode = stat.S_IMODE(status.st_mode)
                _keep_owner(descriptor, status)
            else:
                give_to_folders_owner(Path(name))
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
    _sync(path.parent)


def _keep_owner(descriptor: int, status: os.stat_result) -> None:
    # Only root can give a file to another user. Anyone can give it to a group that they are in.
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, user, group)


def _sync(folder: Path) -> None:
    """Makes a new name last. Some file systems cannot, and the file is in place all the same."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write_in_place(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        # The part that makes the file longer goes first, so that a full disk spoils nothing.
        size = os.fstat(file.fileno()).st_size
        try:
            for offset in range(size, len(data), 512):
                if os.pwrite(file.fileno(), part := data[offset : offset + 512], offset) < len(
                    part
                ):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            file.truncate(size)
            raise
        file.write(data[:size])
        file.truncate(len(data))
        os.fsync(file.fileno())


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """An error would otherwise name the draft or, when the disk is full, no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
