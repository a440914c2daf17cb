"""File descriptors: running out of them, and making one for a file in memory."""

import ctypes
import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

# Running out of file descriptors, which looks like a fault of whatever was being opened.

CAUSE = "The process has run out of file descriptors."
REMEDY = "Try again. If it keeps happening, raise `ulimit -n`."


def ran_out(error: BaseException | None) -> bool:
    """Whether that is what `error`, or any error that led to it, comes down to."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return True
        error = error.__cause__ or error.__context__
    return False


def reraise(error: Exception) -> None:
    """For a handler that would blame something else: raises if descriptors ran out."""
    if ran_out(error):
        raise OSError(errno.EMFILE, CAUSE) from error


# A file that is on no disk and that nobody can change. Linux only.
#
# It goes straight to the C library, since a Python built for old systems, such as conda-forge's,
# has neither `os.memfd_create` nor these constants.

# From linux/memfd.h and linux/fcntl.h, the same on every architecture.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
_F_SEAL_SHRINK, _F_SEAL_GROW, _F_SEAL_WRITE = 2, 4, 8


@contextmanager
def memory_file(data: bytes) -> Iterator[int]:
    """Gives the descriptor of a sealed file that holds `data`, positioned at its start."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.memfd_create(b"delphi", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
        file.seek(0)
        fcntl.fcntl(file, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_WRITE)
        yield descriptor
