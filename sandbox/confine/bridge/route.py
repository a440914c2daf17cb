"""The host's side of the transparent route: the program dials a real name, and the broker answers.

A back end registers the descriptors on which the program's connections and look-ups arrive. From
there on, both back ends are served alike.
"""

import contextlib
import logging
import selectors
import socket
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ....base import forks
from . import limits

# The only name server that a bridge can reach. Every name is the broker's, and none is passed on.
#
# Names that no rule allows are answered too, so that the broker can refuse the request in words.

MOST_BYTES = 512
_HEADER = struct.Struct(">HHHHHH")
_NOT_A_QUERY = 0xF800  # the reply bit, and any operation but a query
_REPLY = 0x8580  # authoritative, recursion wanted and available, no error
_ADDRESS_QUESTION = b"\0\1\0\1"  # type A, class IN
# The question's name, A, IN, for an hour, four bytes: 127.0.0.1
_ADDRESS = struct.pack(">HHHIH4B", 0xC00C, 1, 1, 3600, 4, 127, 0, 0, 1)


def answer(query: bytes) -> bytes | None:
    """None for anything but one plain question. A question of another type has no records."""
    if len(query) < _HEADER.size:
        return None
    number, flags, questions, *_ = _HEADER.unpack_from(query)
    end = _HEADER.size
    while end < len(query) and 0 < query[end] < 64:
        end += 1 + query[end]
    if flags & _NOT_A_QUERY or questions != 1 or end + 5 > len(query) or query[end]:
        return None
    question = query[_HEADER.size : end + 5]
    records = [_ADDRESS] if question.endswith(_ADDRESS_QUESTION) else []
    return b"".join([_HEADER.pack(number, _REPLY, 1, len(records), 0, 0), question, *records])


_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BrokerRoute:
    """Where a program's connections lead."""

    #: The authority that the program is told to trust, as PEM.
    certificate: bytes
    #: Gets each connection, on a thread of its own. The route closes it when this returns.
    serve: Callable[[socket.socket], None]


class Source(Protocol):
    def fileno(self) -> int: ...
    def close(self) -> None: ...


class Exchange:
    """All that one program can reach. Only the thread that keeps the program may call it."""

    def __init__(self, route: BrokerRoute) -> None:
        self._serve = route.serve
        self._sources = selectors.PollSelector()
        self._lock = forks.Lock()  # a connection is never shut down while it is being closed
        self._connections: set[socket.socket] = set()
        self._rested_at = 0.0

    def watch(self, source: Source, ready: Callable[[], None]) -> None:
        """Call `ready` whenever `source` can be read. It is closed with the exchange."""
        self._sources.register(forks.private(source), selectors.EVENT_READ, ready)

    def drop(self, source: Source) -> None:
        self._sources.unregister(source)
        source.close()

    def has_room(self) -> bool:
        """For one more connection, and for one more look-up."""
        return max(len(self._connections), len(self._sources.get_map())) < limits.CONNECTIONS

    def connect(self, connection: socket.socket) -> None:
        """Hand a connection of the program's to the broker."""
        with self._lock:
            self._connections.add(forks.private(connection))
        try:
            threading.Thread(
                target=self._converse, args=(connection,), name="delphi-route", daemon=True
            ).start()
        except RuntimeError:
            self._hang_up(connection)

    def _converse(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):  # the program may hang up at any time
                connection.setblocking(True)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(connection)
        except Exception:
            _log.exception("A bridge's connection could not be served.")
        finally:
            self._hang_up(connection)

    def _hang_up(self, connection: socket.socket) -> None:
        with self._lock:
            self._connections.discard(connection)
            connection.close()

    def resolve(self, asker: socket.socket) -> None:
        """Answer the name look-ups that arrive on this socket."""

        def ready() -> None:
            with contextlib.suppress(BlockingIOError):
                try:
                    query, sender = asker.recvfrom(MOST_BYTES)
                except ConnectionError:
                    query, sender = b"", None
                if not (query or sender):  # the other half of a pair was closed
                    self.drop(asker)
                elif reply := answer(query):
                    asker.sendmsg([reply], [], socket.MSG_NOSIGNAL, sender)

        asker.setblocking(False)
        self.watch(asker, ready)

    def run(self, seconds: float) -> None:
        """Serve what arrives within that time, or what has already."""
        for key, _ in self._sources.select(seconds):
            with contextlib.suppress(OSError):  # it fails that one attempt of the program's
                key.data()
            # A second's worth may come at once. After that, each one is waited for.
            now = time.monotonic()
            self._rested_at = max(self._rested_at, now - 1) + 1 / limits.EVENTS_PER_SECOND
            if self._rested_at > now:
                time.sleep(self._rested_at - now)

    def close(self) -> None:
        for key in list(self._sources.get_map().values()):
            self.drop(key.fileobj)  # type: ignore[arg-type]
        with self._lock:
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
