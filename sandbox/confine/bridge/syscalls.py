"""The system calls that a bridge may make: the worker's, and those below. Still no new process.

Under Landlock the program shares the host's network, so these rules alone keep it in. It holds
only sockets that the host has already connected, and no call here can aim one anywhere else.
"""

import errno
import functools
from collections.abc import Mapping

from .. import seccomp
from ..seccomp import Conditional, Numbers, among, fail, not_all_of, without_bits

ALLOWED: Mapping[str, Numbers] = {
    **seccomp.ALLOWED,
    # Finding modules
    "getdents64": (217, 61),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "lstat": (6, None),
    "faccessat2": (439, 439),
    "chdir": (80, 49),
    # Descriptors that are already open
    "readv": (19, 65),
    "preadv": (295, 69),
    "dup": (32, 23),
    "dup2": (33, None),
    "dup3": (292, 24),
    "pipe": (22, None),
    "select": (23, None),
    "pselect6": (270, 72),
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "shutdown": (48, 210),
    "getsockname": (51, 204),
    "getpeername": (52, 205),
    # Its own timers and accounts
    "alarm": (37, None),
    "setitimer": (38, 103),
    "getrusage": (98, 165),
    "times": (100, 153),
    "getppid": (110, 173),
    "umask": (95, 166),
}

_AF_UNIX, _AF_INET = 1, 2
_STREAM, _DATAGRAM = 1, 2
_SOCKET_FLAGS = (0, 0o4000, 0o2000000, 0o2004000)  # SOCK_NONBLOCK and SOCK_CLOEXEC
_SOL_SOCKET, _TCP, _UDP, _TCP_NODELAY = 1, 6, 17, 1
_MSG_FASTOPEN = 0x20000000  # makes a send connect
_MSG_OOB = 0x1
_SEND_FLAGS = _MSG_FASTOPEN | _MSG_OOB
_MAP_SHARED_ANONYMOUS, _MAP_GROWSDOWN = 0x21, 0x100  # these escape RLIMIT_DATA
_FIONREAD = 0x541B
_O_PATH = 0o10000000
_DONE = 0  # as an error number: the call does nothing, and succeeds


def _kinds(*kinds: int) -> tuple[int, ...]:
    return tuple(kind | flags for kind in kinds for flags in _SOCKET_FLAGS)


_TCP_OR_UDP = [
    *among(0, (_AF_INET,), otherwise=errno.EAFNOSUPPORT),
    *among(1, _kinds(_STREAM, _DATAGRAM)),
    *among(2, (0, _TCP, _UDP)),
]
_SOCKET, _CONNECT = (41, 198), (42, 203)

_CONDITIONAL: Conditional = {
    **seccomp.CONDITIONAL,
    "openat": ((257, 56), without_bits(2, seccomp.OPEN_TO_CHANGE, otherwise=errno.EROFS)),
    "open": ((2, None), without_bits(1, seccomp.OPEN_TO_CHANGE, otherwise=errno.EROFS)),
    "mmap": ((9, 222), without_bits(3, _MAP_GROWSDOWN) + not_all_of(3, _MAP_SHARED_ANONYMOUS)),
    "ioctl": ((16, 29), among(1, (*seccomp.IOCTL_LOCAL, _FIONREAD), otherwise=errno.ENOTTY)),
    # For an event loop to wake itself. Half of a datagram pair could send to any socket file.
    "socketpair": ((53, 199), among(0, (_AF_UNIX,)) + among(1, _kinds(_STREAM))),
    "sendto": ((44, 206), without_bits(3, _SEND_FLAGS)),
    "sendmsg": ((46, 211), without_bits(2, _SEND_FLAGS)),
    "sendmmsg": ((307, 269), without_bits(3, _SEND_FLAGS)),
    "getsockopt": ((55, 209), among(1, (_SOL_SOCKET,))),
    # Clients set options that they can do without, and give up if that fails.
    "setsockopt": (
        (54, 208),
        among(1, (_TCP,), otherwise=_DONE) + among(2, (_TCP_NODELAY,), otherwise=_DONE),
    ),
}

BY_BACKEND: Mapping[str, Conditional] = {
    # Real sockets, in a network that holds nothing but the broker.
    "bubblewrap": {**_CONDITIONAL, "socket": (_SOCKET, _TCP_OR_UDP), "connect": (_CONNECT, [])},
    # The host makes each socket, and the address that the program dials is never looked at.
    "landlock": {
        **_CONDITIONAL,
        "socket": (_SOCKET, [*_TCP_OR_UDP, seccomp.ASK_HOST]),
        "connect": (_CONNECT, [fail(_DONE)]),
    },
}

# With a scratch folder, under bubblewrap alone. There every other mount is read-only, so these
# calls change nothing outside that folder. None of them makes a device, a pipe or a socket file.
WRITING: Mapping[str, Numbers] = {
    "pwrite64": (18, 68),
    "pwritev": (296, 70),
    "ftruncate": (77, 46),
    "fsync": (74, 82),
    "fdatasync": (75, 83),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "utimensat": (280, 88),
}
_F_GETLK, _SET_LOCK = 5, (6, 7, 37, 38)  # F_SETLK, F_SETLKW, and both for an open file
WITH_SCRATCH: Conditional = {
    **BY_BACKEND["bubblewrap"],
    "openat": ((257, 56), without_bits(2, _O_PATH)),
    "open": ((2, None), without_bits(1, _O_PATH)),
    "listxattr": ((194, 11), [fail(errno.ENOTSUP)]),  # Only this error lets Python copy a file.
    # Databases insist on locks, and one process alone needs none. A real lock on a file in `read`
    # would be seen outside.
    "flock": ((73, 32), [fail(_DONE)]),
    "fcntl": (
        (72, 25),
        among(1, (*seccomp.FCNTL_LOCAL, _F_GETLK, *_SET_LOCK))
        + among(1, (*seccomp.FCNTL_LOCAL, _F_GETLK), otherwise=_DONE),
    ),
}


@functools.cache
def program(backend: str, machine: str) -> bytes:
    return seccomp.assemble(machine, ALLOWED, BY_BACKEND[backend])


@functools.cache
def program_with_scratch(machine: str) -> bytes:
    return seccomp.assemble(machine, {**ALLOWED, **WRITING}, WITH_SCRATCH)
