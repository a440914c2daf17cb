"""A bridge under Landlock, where there is no network namespace and a port rule is no wall.

The filter passes each `socket()` call to the host, which answers with a socket that is already
connected to the broker. The host decides from the call's registers alone and never reads the
program's memory, so there is nothing to change between the check and the use.
"""

import errno
import fcntl
import io
import os
import select
import socket
import struct
from collections.abc import Mapping
from typing import ClassVar

from ....base import forks
from .. import seccomp
from ..backend import Launch, Unavailable
from ..landlock import Landlock, launcher
from ..node import library_path
from . import syscalls
from .backend import Handover, Join, receive
from .route import Exchange
from .view import View, no_scratch

# From linux/seccomp.h, the same on x86-64 and aarch64.
_RECEIVE, _REPLY, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("<Q24x8xI36x")  # its id, and the call's second argument
_AS_THE_RESULT = 1 << 1  # SECCOMP_ADDFD_FLAG_SEND, since Linux 5.14
_KIND = 0xF


class Notified:
    name: ClassVar[str] = "landlock"
    # Module loaders resolve symbolic links, and Landlock cannot say which ones.
    gaps: ClassVar[frozenset[str]] = Landlock.gaps | {"read_link"}

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._filter = syscalls.program(self.name, seccomp.native_machine())
        self._launcher_environment = library_path(environ)

    def launch(self, view: View, certificate: bytes, handover: Handover) -> tuple[Launch, Join]:
        if view.scratch:
            raise no_scratch()
        ours, theirs = handover.pair()
        variables = view.environment(f"/dev/fd/{handover.give_file(certificate)}")
        packed = b"".join(os.fsencode(f"{name}={value}\0") for name, value in variables.items())
        argv = [
            *launcher(self._filter),
            *(f"x{path}" for path in view.executables),
            *(f"{'d' if path.is_dir() else 'r'}{path}" for path in view.readable),
            f"c{view.folder}",
            f"e{handover.give_file(packed)}",
            f"n{handover.give(theirs.fileno())}",
            *("--", *view.interpreter.argv(view.arguments)),
        ]
        theirs.close()

        def join(exchange: Exchange) -> None:
            listener = io.FileIO(receive(ours, 1)[0])
            exchange.watch(listener, lambda: _answer(listener, exchange))

        return Launch(argv, self._launcher_environment, handover.given()), join

    def explain(self, stderr: str, status: int | None) -> Unavailable | None:
        if "launcher: seccomp: Device or resource busy" in stderr:
            return Unavailable(
                "This system already intercepts system calls, and Linux allows that only once.",
                "Allow user namespaces, so that bubblewrap can be used.",
                stderr,
            )
        return Landlock.explain(stderr, status)


def _answer(listener: io.FileIO, exchange: Exchange) -> None:
    """Answer one `socket()` call. The filter has let only TCP and UDP over IPv4 get this far."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    if not any(events & select.POLLIN for _, events in waiting.poll(0)):
        return  # the program has gone, and asking for its next call could wait for ever
    notification = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, notification)
    call, kind = _NOTIFICATION.unpack(notification)
    try:
        _supply(listener, call, kind, exchange)
    except OSError as error:  # the program waits for a reply, so it must be told
        fcntl.ioctl(listener, _REPLY, struct.pack("<QqiI", call, 0, -(error.errno or errno.EIO), 0))


def _supply(listener: io.FileIO, call: int, kind: int, exchange: Exchange) -> None:
    if not exchange.has_room():
        raise OSError(errno.EMFILE, "too many sockets")
    stream = kind & _KIND == socket.SOCK_STREAM
    # Unlike a datagram socket, a packet socket ignores the address that it is sent to.
    ours, theirs = _tcp_pair() if stream else socket.socketpair(type=socket.SOCK_SEQPACKET)
    with forks.private(theirs):
        (exchange.connect if stream else exchange.resolve)(ours)
        theirs.setblocking(not kind & socket.SOCK_NONBLOCK)
        flags = os.O_CLOEXEC if kind & socket.SOCK_CLOEXEC else 0
        result = struct.pack("<QIIII", call, _AS_THE_RESULT, theirs.fileno(), 0, flags)
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, bytearray(result))


def _tcp_pair() -> tuple[socket.socket, socket.socket]:
    """Real TCP, since some clients crash on the peer name of a Unix socket."""
    with socket.create_server(("127.0.0.1", 0)) as door, socket.socket() as theirs:
        door.settimeout(1)
        theirs.settimeout(1)
        theirs.connect(door.getsockname())
        ours, peer = door.accept()
        if peer != theirs.getsockname():  # another local process got there first
            ours.close()
            raise OSError(errno.ECONNABORTED, "a stranger connected")
        return ours, socket.socket(fileno=theirs.detach())
