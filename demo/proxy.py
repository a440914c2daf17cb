"""A CONNECT proxy on loopback that ends every tunnel itself, so it can never connect out."""

from __future__ import annotations

import contextlib
import http.client
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Collection
from typing import IO
from urllib.parse import parse_qsl

from .exchange import Reply, Seen

_LINE_BYTES = 16 * 1024
_HEADERS = 100
_BODY_BYTES = 8 * 1024 * 1024


class _Malformed(Exception):
    """A request that a web server would answer with this status before hanging up."""

    def __init__(self, status: int) -> None:
        self.status = status


class Proxy:
    """Serves `hosts` on port 443 through `answer`, with one thread for each connection."""

    def __init__(
        self, hosts: Collection[str], tls: ssl.SSLContext, answer: Callable[[Seen], Reply]
    ) -> None:
        self._hosts, self._tls, self._answer = hosts, tls, answer
        self.tunnels: list[str] = []
        self.refused: list[str] = []
        self._lock = threading.Lock()
        self._open: dict[threading.Thread, socket.socket] = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._alarm, self._bell = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name="stand-in", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._bell.send(b"x")
        self._acceptor.join()
        for own in (self._listener, self._alarm, self._bell):
            own.close()
        with self._lock:
            threads = list(self._open)
            for handle in self._open.values():
                with contextlib.suppress(OSError):
                    handle.shutdown(socket.SHUT_RDWR)
        # A thread that an injected fault holds asleep is not worth waiting for.
        deadline = time.monotonic() + 0.2
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                try:
                    client, _ = self._listener.accept()
                except (BlockingIOError, ConnectionError):
                    continue
                client.setblocking(True)
                thread = threading.Thread(
                    target=self._serve, args=(client,), name="stand-in connection", daemon=True
                )
                with self._lock:
                    # TLS takes the socket object over; `close` hangs up through this second one.
                    self._open[thread] = client.dup()
                thread.start()

    def _serve(self, client: socket.socket) -> None:
        try:
            with client, contextlib.suppress(OSError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if host := self._open_tunnel(client):
                    with self._tls.wrap_socket(client, server_side=True) as tunnel:
                        self._converse(host, tunnel)
        finally:
            with self._lock:
                self._open.pop(threading.current_thread()).close()

    def _open_tunnel(self, client: socket.socket) -> str | None:
        # A client waits for our answer before it starts TLS, so this buffer swallows none of it.
        with client.makefile("rb") as stream:
            try:
                head = _read_head(stream)
            except _Malformed as error:
                _send(client, Reply(error.status))
                return None
        if head is None:
            return None
        method, target, _ = head
        host, _, port = target.lower().rpartition(":")
        if method != "CONNECT" or port != "443" or host not in self._hosts:
            self.refused.append(target)
            _send(client, Reply(403))
            return None
        self.tunnels.append(host)
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return host

    def _converse(self, host: str, tunnel: socket.socket) -> None:
        with tunnel.makefile("rb") as stream:
            try:
                while request := _read_request(host, stream):
                    reply = self._answer(request)
                    _send(tunnel, reply)
                    wishes = (request.headers.get("connection"), reply.headers.get("Connection"))
                    if "close" in wishes:
                        return
            except _Malformed as error:
                _send(tunnel, Reply(error.status, {"Connection": "close"}))


def _read_head(stream: IO[bytes]) -> tuple[str, str, dict[str, str]] | None:
    first = stream.readline(_LINE_BYTES)
    if not first:
        return None
    words = first.decode("latin-1").split()
    if len(words) != 3 or not words[2].startswith("HTTP/1."):
        raise _Malformed(400)
    headers: dict[str, str] = {}
    for _ in range(_HEADERS):
        line = stream.readline(_LINE_BYTES)
        if line == b"\r\n":
            return words[0], words[1], headers
        name, colon, value = line.decode("latin-1").partition(":")
        if not colon or not line.endswith(b"\r\n"):
            raise _Malformed(400)
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    raise _Malformed(431)


def _read_request(host: str, stream: IO[bytes]) -> Seen | None:
    head = _read_head(stream)
    if head is None:
        return None
    method, target, headers = head
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or not length.isdecimal():
        raise _Malformed(411)
    if len(length) > 9 or int(length) > _BODY_BYTES:
        raise _Malformed(413)
    if headers.get("host", "").lower().removesuffix(":443") != host:
        raise _Malformed(421)
    path, _, query = target.partition("?")
    parameters = dict(parse_qsl(query, keep_blank_values=True))
    return Seen(host, method, path, parameters, headers, stream.read(int(length)), target)


def _send(peer: socket.socket, reply: Reply) -> None:
    headers = dict(reply.headers)
    # A fault may state a length of its own, true or false.
    framed = any(name.lower() == "content-length" for name in headers)
    if not framed and isinstance(reply.body, bytes):
        headers["Content-Length"] = str(len(reply.body))
    elif not framed:
        headers["Transfer-Encoding"] = "chunked"
    lines = [f"HTTP/1.1 {reply.status} {http.client.responses.get(reply.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    head = "\r\n".join([*lines, "", ""]).encode("latin-1")
    if isinstance(reply.body, bytes):
        peer.sendall(head + reply.body)
        return
    peer.sendall(head)
    for chunk in filter(None, reply.body):
        peer.sendall(chunk if framed else b"%x\r\n%b\r\n" % (len(chunk), chunk))
    if not framed:
        peer.sendall(b"0\r\n\r\n")
