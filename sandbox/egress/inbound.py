"""Answers a confined program's connections. It dials a real name, and TLS ends here."""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from ...base import forks
from ...policy.bridges.request import Asked
from ...policy.denials import Denial
from .authority import Authority, host_name, server_context
from .transport import Reply
from .wire import Wire

T = TypeVar("T")

MAX_IN_FLIGHT = 8  # each may hold a whole reply in memory
REQUEST_SECONDS = 25.0  # for a request to arrive whole, and for its reply to be taken
IDLE_SECONDS = 120.0  # longer than clients keep a connection, so that they hang up first
_LINGER_SECONDS = 1.0
_PIECE_BYTES = 65536


class Answers(Protocol):
    def answer(self, asked: Asked) -> Reply: ...

    def unreadable(self, refusal: Denial, host: str | None) -> Reply:
        """For what never became a request."""


class Inbound:
    """Serves one program. Thread-safe. The route bounds its connections, and hangs up on them."""

    def __init__(self, hosts: frozenset[str], answers: Answers) -> None:
        self._answers = answers
        self._lock = forks.Lock()  # also held inside OpenSSL, whose own locks a fork would copy
        self._in_flight = threading.Semaphore(MAX_IN_FLIGHT)
        self._named = threading.local()
        with self._lock:
            self._authority = Authority(hosts)
            self._front = server_context()
        self._front.sni_callback = self._choose
        self.certificate = self._authority.certificate

    def serve(self, connection: socket.socket) -> None:
        """Returns when the connection has ended."""
        with suppress(OSError):  # the program may hang up at any time
            self._converse(_Peer(connection, self._front, self._lock))

    def _choose(self, tls: ssl.SSLSocket | ssl.SSLObject, sni: str | None, _: object) -> int | None:
        self._named.host = host = host_name(sni)
        if not (context := self._authority.context(host) if host else None):
            return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
        tls.context = context
        return None

    def _converse(self, peer: "_Peer") -> None:
        self._named.host = None
        try:
            peer.handshake()
        except ssl.SSLEOFError:
            return  # clients open spare connections, and drop them
        except ssl.SSLError:
            message = "The program must use HTTPS, name a host, and trust the broker's certificate."
            self._answers.unreadable(Denial("bad_tls", message), self._named.host)
            peer.flush()  # the alert that says why
            return
        wire = Wire(self._named.host, peer.receive, peer.send)
        try:
            while asked := wire.read():
                with self._in_flight:
                    if not wire.write(self._answers.answer(asked)):
                        return
                peer.idle()
        except Denial as refusal:
            wire.write(self._answers.unreadable(refusal, self._named.host), last=True)
            peer.linger()


class _Peer:
    """TLS through memory buffers, so that the lock is never held while waiting for the program."""

    def __init__(self, sock: socket.socket, context: ssl.SSLContext, lock: "threading.RLock"):
        self._socket, self._lock = sock, lock
        self._received, self._unsent = ssl.MemoryBIO(), ssl.MemoryBIO()
        with lock:
            self._tls = context.wrap_bio(self._received, self._unsent, server_side=True)
        self.idle()

    def idle(self) -> None:
        self._until, self._waiting = time.monotonic() + IDLE_SECONDS, True

    def handshake(self) -> None:
        self._run(self._tls.do_handshake)
        self.idle()

    def receive(self) -> bytes:
        try:
            return self._run(lambda: self._tls.read(_PIECE_BYTES))
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return b""

    def send(self, data: bytes) -> None:
        self._until = time.monotonic() + REQUEST_SECONDS
        for at in range(0, len(data), _PIECE_BYTES):
            with self._lock:
                self._tls.write(data[at : at + _PIECE_BYTES])
            self.flush()

    def flush(self) -> None:
        if self._unsent.pending:
            self._timed().sendall(self._unsent.read())

    def linger(self) -> None:
        """Closing with bytes unread would reset the connection, and lose the refusal."""
        self._socket.shutdown(socket.SHUT_WR)
        self._until, self._waiting = time.monotonic() + _LINGER_SECONDS, False
        while self._next_bytes():
            pass

    def _run(self, step: Callable[[], T]) -> T:
        while True:
            try:
                with self._lock:
                    return step()
            except ssl.SSLWantReadError:
                self.flush()
            if data := self._next_bytes():
                self._received.write(data)
            else:
                self._received.write_eof()

    def _next_bytes(self) -> bytes:
        data = self._timed().recv(_PIECE_BYTES)
        if self._waiting:  # one deadline from a request's first byte, so that a drip cannot last
            self._until, self._waiting = time.monotonic() + REQUEST_SECONDS, False
        return data

    def _timed(self) -> socket.socket:
        if (seconds := self._until - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(seconds)
        return self._socket
