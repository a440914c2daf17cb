"""Answers a confined program's connections. It dials a real name, and TLS ends here."""

import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol, TypeVar

import h11

from ...base import forks
from ...policy.bridges.request import BridgeRequest
from ...policy.denials import Denial
from .authority import Authority, host_name, server_context
from .messages import Reply

# HTTP/1.1 from a confined program, parsed once and strictly. No socket and no TLS here.
#
# None of the program's framing is passed on: the transport writes each request anew. h11 only
# reads, with a new parser for each request. A reply always has one plain form, and is written here.

MAX_HEAD_BYTES = 32 * 1024
MAX_BODY_BYTES = 1024 * 1024
MAX_HEADERS = 100
_MAX_CHUNKS = 4096  # each costs CPU, however small it is

# h11 forgives these: a bare line feed, a folded line, and a length that is repeated exactly.
_HEAD = re.compile(rb"(?:[!-~][\t -~]*+\r\n)++\r\n")
_LENGTH = re.compile(rb"(?im)^(?:content-length|transfer-encoding):(.*)")
_REPLY_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]++: [^\0\r\n]*+", re.ASCII)
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class RequestReader:
    """One connection. `receive` gives the next bytes, or none at the end."""

    def __init__(self, host: str, receive: Callable[[], bytes], send: Callable[[bytes], None]):
        self._host, self._receive, self._send = host, receive, send
        self._http = _parser()
        self._head_only = False
        self._raw = bytearray()  # all that has come since the request began

    def read(self) -> BridgeRequest | None:
        """The next request, or None at the end. After a `Denial`, reply once and hang up."""
        self._head_only = False
        try:
            request = self._request()
            return self._asked(request) if request else None
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise _too_large() from None
            raise Denial("bad_http", "The request is not well-formed HTTP/1.1.") from None

    def write(self, reply: Reply, *, last: bool = False) -> bool:
        """Sends the reply, and says whether another request can follow."""
        lines = [f"{name}: {value}" for name, value in reply.headers]
        if reply.status < 200 or not all(map(_REPLY_LINE.fullmatch, lines)):
            return False  # such as a header whose name was a secret
        bodiless = self._head_only or reply.status in (204, 304)
        if not bodiless:
            lines.append(f"content-length: {len(reply.body)}")
        if not (again := not last and self._http.their_state is h11.DONE):
            lines.append("connection: close")
        status = f"HTTP/1.1 {reply.status} {_PHRASES.get(reply.status, '')}"
        head = "\r\n".join([status, *lines, "", ""]).encode("latin-1")
        self._send(head if bodiless else head + reply.body)
        return again

    def _request(self) -> h11.Request | None:
        early = self._http.trailing_data[0]
        self._http, self._raw = _parser(), bytearray(early)
        if early:  # to h11, empty bytes mean the end
            self._http.receive_data(early)
        event = self._next_event()
        if not isinstance(event, h11.Request):
            return None
        self._head_only = event.method == b"HEAD"
        head = _HEAD.match(self._raw)
        if not head or event.http_version != b"1.1":
            raise Denial("bad_http", "The request must be HTTP/1.1 in ASCII, with CRLF line ends.")
        if head.end() > MAX_HEAD_BYTES or len(event.headers) > MAX_HEADERS:
            raise _too_large()
        lengths = _LENGTH.findall(head[0])
        if len(lengths) > 1 or any(b"," in length for length in lengths):
            raise Denial("bad_http", "The request states its length more than once.")
        return event

    def _body(self, fields: dict[str, str]) -> bytes:
        if int(fields.get("content-length", 0)) > MAX_BODY_BYTES:
            raise _too_large()
        if self._http.they_are_waiting_for_100_continue:
            self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        body, chunks = bytearray(), 0
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
            chunks += 1  # of HTTP, or of TLS
            if len(body) > MAX_BODY_BYTES or chunks > _MAX_CHUNKS:
                raise _too_large()
        if "transfer-encoding" in fields:
            end = len(self._raw) - len(self._http.trailing_data[0])
            if event != h11.EndOfMessage() or self._raw[end - 4 : end] != b"\r\n\r\n":
                raise Denial("bad_http", "A chunked body must end in CRLF, with no more headers.")
        return bytes(body)

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(data := self._receive())
            self._raw += data
            if len(self._raw) > 2 * MAX_BODY_BYTES:  # chunks can carry comments
                raise _too_large()
        return event

    def _asked(self, request: h11.Request) -> BridgeRequest:
        pairs = request.headers.raw_items()
        headers = [(name.decode().lower(), value.decode()) for name, value in pairs]
        body = self._body(fields := dict(headers))
        if fields["host"].lower().removesuffix(":443").removesuffix(".") != self._host:
            raise Denial("host_mismatch", "The Host header must be the name that TLS asked for.")
        return BridgeRequest(
            request.method.decode(), self._host, request.target.decode(), headers, body
        )


def _parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)


def _too_large() -> Denial:
    return Denial(
        "request_too_large",
        f"A request may have {MAX_HEADERS} headers in {MAX_HEAD_BYTES // 1024} KiB,"
        f" and a body of {MAX_BODY_BYTES // 1024**2} MiB in {_MAX_CHUNKS} pieces.",
    )


T = TypeVar("T")

MAX_IN_FLIGHT = 8  # each may hold a whole reply in memory
REQUEST_SECONDS = 25.0  # for a request to arrive whole, and for its reply to be taken
IDLE_SECONDS = 120.0  # longer than clients keep a connection, so that they hang up first
_LINGER_SECONDS = 1.0
_PIECE_BYTES = 65536


class Answers(Protocol):
    def answer(self, asked: BridgeRequest) -> Reply: ...

    def unreadable(self, refusal: Denial, host: str | None) -> Reply:
        """The reply to bytes that could not be read as a request."""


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
        wire = RequestReader(self._named.host, peer.receive, peer.send)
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
