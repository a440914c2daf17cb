"""A CONNECT proxy on loopback that ends every tunnel itself, so it can never connect out."""

import http.client
import json
import socket
import ssl
import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import parse_qsl

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

# One request as the stand-in saw it, and one reply as it will send it.


@dataclass(frozen=True)
class Seen:
    """A request after TLS. Header names are in lower case; `target` is the raw path and query."""

    host: str
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes
    target: str = ""

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    """A body of bytes goes out in one write. Any other iterable is streamed, a chunk at a time."""

    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | Iterable[bytes] = b""

    @classmethod
    def of(cls, value: object, status: int = 200) -> Self:
        """`value` as a JSON reply."""
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        # A lone surrogate has no UTF-8 form, and comes out as the JSON escape for itself.
        body = text.encode("utf-8", "backslashreplace")
        return cls(status, {"Content-Type": "application/json"}, body)

    def json(self) -> Any:
        return json.loads(self.body if isinstance(self.body, bytes) else b"".join(self.body))


# A throwaway certificate. It signs itself, and only its one server ever has its key.


def issue(hosts: Iterable[str], trust_file: Path) -> ssl.SSLContext:
    """Write a new certificate for `hosts` to `trust_file`, and return its server's context."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN=Delphi stand-in {uuid.uuid4()}")
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=2))
        # Hermes will not start with an SSL_CERT_FILE that holds no authority.
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), False)
        .sign(key, hashes.SHA256())
    )
    trust_file.write_bytes(certificate.public_bytes(Encoding.PEM))

    # The ssl module loads a key only from a file.
    key_file = trust_file.with_name("server.key")
    key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(trust_file, key_file)
    key_file.unlink()
    context.set_alpn_protocols(["http/1.1"])
    return context


_BODY_BYTES = 8 * 1024 * 1024


class Proxy(ThreadingTCPServer):
    """Serves `hosts` on port 443 through `answer`, with one thread for each connection."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self, hosts: Collection[str], tls: ssl.SSLContext, answer: Callable[[Seen], Reply]
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.hosts, self.tls, self.answer = hosts, tls, answer
        self.port: int = self.server_address[1]
        self.tunnels: list[str] = []
        self.refused: list[str] = []
        self.open: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for handle in list(self.open):
            with suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)


class _Connection(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = default_request_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _host = ""  # once the tunnel is open

    def handle(self) -> None:
        # TLS takes the socket object over, so `Proxy.close` hangs up through a second one.
        with self.request.dup() as handle:
            self.server.open.add(handle)
            with suppress(OSError):
                super().handle()
            self.server.open.remove(handle)
        self.request.close()

    def __getattr__(self, name: str) -> Callable[[], None]:
        """The base class asks for `do_GET` and the like. Every method gets the same treatment."""
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._serve if self._host else self._open_tunnel

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def _open_tunnel(self) -> None:
        host, _, port = self.path.lower().rpartition(":")
        if self.command != "CONNECT" or port != "443" or host not in self.server.hosts:
            self.server.refused.append(self.path)
            self.send_error(403)
            return
        self.server.tunnels.append(host)
        # A client waits for this before it starts TLS, so the old buffer has swallowed none of it.
        self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self.finish()
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self._host, self.close_connection = host, False

    def _serve(self) -> None:
        headers = {name.lower(): ", ".join(self.headers.get_all(name, ())) for name in self.headers}
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal():
            self.send_error(411)
        elif len(length) > 9 or int(length) > _BODY_BYTES:
            self.send_error(413)
        elif headers.get("host", "").lower().removesuffix(":443") != self._host:
            self.send_error(421)
        else:
            path, _, text = self.path.partition("?")
            query, body = (
                dict(parse_qsl(text, keep_blank_values=True)),
                self.rfile.read(int(length)),
            )
            seen = Seen(self._host, self.command, path, query, headers, body, self.path)
            reply = self.server.answer(seen)
            _send(self.request, reply)
            self.close_connection |= reply.headers.get("Connection") == "close"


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
