"""What the two back ends have in common."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Callable
from typing import ClassVar, Protocol

from ....base import forks
from ...descriptors import memory_file
from ..backend import Launch, Unavailable
from .route import Exchange
from .view import View

_PATIENCE = 15.0


class Handover:
    """The descriptors of one start. The program runs only once the host holds its route."""

    def __init__(self) -> None:
        #: Closed when the start is over, however it went.
        self.cleanup = contextlib.ExitStack()
        self._theirs: list[int] = []

    def give(self, descriptor: int) -> int:
        """A copy for the child, which is no standard stream even if the host closed those."""
        self._theirs.append(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3))
        return self._theirs[-1]

    def give_file(self, data: bytes) -> int:
        """A file in memory that nobody can change."""
        with memory_file(data) as descriptor:
            return self.give(descriptor)

    def pair(self) -> tuple[socket.socket, socket.socket]:
        one, other = (self.cleanup.enter_context(forks.private(end)) for end in socket.socketpair())
        return one, other

    def given(self) -> tuple[int, ...]:
        """The descriptors for the child. The caller must close them."""
        theirs, self._theirs = self._theirs, []
        return tuple(theirs)

    def close(self) -> None:
        for descriptor in self.given():
            os.close(descriptor)
        self.cleanup.close()


def receive(channel: socket.socket, count: int) -> list[int]:
    """That many descriptors from a helper of ours, or an error with what it said instead."""
    channel.settimeout(_PATIENCE)
    said, ancillary, _, _ = channel.recvmsg(
        1024, socket.CMSG_LEN(4 * count), socket.MSG_CMSG_CLOEXEC
    )
    if not ancillary:
        raise ConnectionError(said.decode(errors="replace"))
    return list(memoryview(ancillary[0][2]).cast("i"))


#: Called once the command has started: joins the program to the exchange.
Join = Callable[[Exchange], None]


class BridgeBackend(Protocol):
    name: ClassVar[str]
    #: The probes that this back end is known not to block.
    gaps: ClassVar[frozenset[str]]

    def launch(self, view: View, certificate: bytes, handover: Handover) -> tuple[Launch, Join]: ...

    def explain(self, stderr: str, status: int | None) -> Unavailable | None:
        """Why the command failed, if the fault was this back end's and not the program's."""
