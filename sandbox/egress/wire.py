"""HTTP/1.1 from a confined program, parsed once and strictly. No socket and no TLS here.

None of the program's framing is passed on: the transport writes each request anew. h11 only reads,
with a new parser for each request. A reply always has one plain form, and is written here.
"""

import re
from collections.abc import Callable
from http import HTTPStatus

import h11

from ...policy.bridges.request import Asked
from ...policy.denials import Denial
from .transport import Reply

MAX_HEAD_BYTES = 32 * 1024
MAX_BODY_BYTES = 1024 * 1024
MAX_HEADERS = 100
_MAX_CHUNKS = 4096  # each costs CPU, however small it is

# h11 forgives these: a bare line feed, a folded line, and a length that is repeated exactly.
_HEAD = re.compile(rb"(?:[!-~][\t -~]*+\r\n)++\r\n")
_LENGTH = re.compile(rb"(?im)^(?:content-length|transfer-encoding):(.*)")
_REPLY_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]++: [^\0\r\n]*+", re.ASCII)
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Wire:
    """One connection. `receive` gives the next bytes, or none at the end."""

    def __init__(self, host: str, receive: Callable[[], bytes], send: Callable[[bytes], None]):
        self._host, self._receive, self._send = host, receive, send
        self._http = _parser()
        self._head_only = False
        self._raw = bytearray()  # all that has come since the request began

    def read(self) -> Asked | None:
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

    def _asked(self, request: h11.Request) -> Asked:
        pairs = request.headers.raw_items()
        headers = [(name.decode().lower(), value.decode()) for name, value in pairs]
        body = self._body(fields := dict(headers))
        if fields["host"].lower().removesuffix(":443").removesuffix(".") != self._host:
            raise Denial("host_mismatch", "The Host header must be the name that TLS asked for.")
        return Asked(request.method.decode(), self._host, request.target.decode(), headers, body)


def _parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)


def _too_large() -> Denial:
    return Denial(
        "request_too_large",
        f"A request may have {MAX_HEADERS} headers in {MAX_HEAD_BYTES // 1024} KiB,"
        f" and a body of {MAX_BODY_BYTES // 1024**2} MiB in {_MAX_CHUNKS} pieces.",
    )
