"""All our HTTP requests: verified TLS, keep-alive, one deadline, a size cap, and no redirects.

Whoever calls this has already decided that the request may be sent. It uses httpcore, because a
full client would keep cookies between callers, log secret URLs and inflate a body without a cap.
"""

import logging
import ssl
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import httpcore

from ...base import forks
from ...policy.proxies import proxy_for
from ..fault import UpstreamFault
from .messages import Reply, Request
from .sockets import DEADLINE, Resolver, Sockets, remaining, system_resolver

# Connections that are kept alive between requests.
#
# httpcore makes each one, through a proxy if need be. Its own pool is not used: that polls every
# idle socket twice for each request, and keeps each tunnel whose handshake failed.

IDLE_SECONDS = 30

Connection = httpcore.ConnectionInterface


class Connections:
    """Thread-safe, for one process. Admission bounds the calls, and so these."""

    def __init__(self, maker: httpcore.ConnectionPool) -> None:
        self._maker = maker
        self._lock = threading.Lock()
        self._lent: set[Connection] = set()
        self._idle: list[tuple[float, Connection]] = []  # since when, the oldest first

    def take(self, origin: httpcore.Origin) -> Connection:
        """A connection for one request. The caller must `give_back` afterwards."""
        with self._lock:
            while self._idle and self._idle[0][0] < time.monotonic() - IDLE_SECONDS:
                self._idle.pop(0)[1].close()
            connection = self._reusable(origin) or self._maker.create_connection(origin)
            self._lent.add(connection)
            return connection

    def _reusable(self, origin: httpcore.Origin) -> Connection | None:
        for at in reversed(range(len(self._idle))):
            if self._idle[at][1].can_handle_request(origin):
                _, connection = self._idle.pop(at)
                if not connection.has_expired():  # as when the server has hung up
                    return connection
                connection.close()
        return None

    def give_back(self, connection: Connection, *, answered: bool) -> None:
        with self._lock:
            if answered and connection in self._lent and connection.is_idle():
                self._idle.append((time.monotonic(), connection))
            else:
                connection.close()
            self._lent.discard(connection)

    def close(self) -> None:
        with self._lock:
            for connection in (*self._lent, *(idle for _, idle in self._idle)):
                connection.close()
            self._lent.clear()
            self._idle.clear()


_MAX_CHUNKS = 32768  # each costs CPU, however small it is
LISTEN_SECONDS = 5.0  # for a stream of events that answers a GET
_USUAL_PORTS = {"http": 80, "https": 443}

# At DEBUG httpcore logs reply headers, where an upstream could echo the key.
logging.getLogger("httpcore.http11").addFilter(lambda record: DEADLINE.get(None) is None)


class NotConnected(UpstreamFault):
    """No connection was made, so the server has not seen the request."""


class Streamed(UpstreamFault):
    """The reply was a stream of events, and had not ended when its time was up."""


def _proxy(url: str, schemes: Sequence[str], context: ssl.SSLContext) -> httpcore.Proxy:
    try:
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname:
            raise ValueError
        address = httpcore.URL(
            scheme=parts.scheme, host=parts.hostname, port=parts.port, target="/"
        )
    except (ValueError, TypeError):
        raise UpstreamFault("proxy_setting") from None
    login = (unquote(parts.username or "").encode(), unquote(parts.password or "").encode())
    return httpcore.Proxy(
        address,
        auth=login if parts.username else None,
        ssl_context=context if parts.scheme == "https" else None,
    )


def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        if file:
            return ssl.create_default_context(cafile=file)
        if folder:
            return ssl.create_default_context(capath=folder)
        return httpcore.default_ssl_context()
    except OSError:
        raise UpstreamFault("certificate_setting") from None


def _framed(request: Request) -> httpcore.Request:
    # httpcore puts the host in the CONNECT line as it is. `Sockets` unwraps it.
    host = f"[{request.host}]" if ":" in request.host else request.host
    usual = request.port == _USUAL_PORTS[request.scheme]
    headers = [("Host", host if usual else f"{host}:{request.port}"), *request.headers]
    if request.body is not None:
        headers.append(("Content-Length", str(len(request.body))))
    url = httpcore.URL(scheme=request.scheme, host=host, port=request.port, target=request.target)
    return httpcore.Request(request.method, url, headers=[*headers], content=request.body)


def _reply(response: httpcore.Response, request: Request) -> Reply:
    try:
        headers = [(k.decode().lower(), v.decode("latin-1")) for k, v in response.headers]
        body = b""
        if response.status == 200 or request.read_errors:
            encoding = dict(headers).get("content-encoding", "").lower()
            with _patience(request, dict(headers).get("content-type", "")):
                body = _read(response.iter_stream(), encoding, request.max_reply_bytes)
        return Reply(response.status, headers, body)
    finally:
        response.close()


@contextmanager
def _patience(request: Request, content_type: str) -> Iterator[None]:
    """Events that answer a POST end with the answer. Those of a GET are seldom meant to end."""
    if not content_type.lower().startswith("text/event-stream"):
        yield
        return
    seconds = min(remaining(), LISTEN_SECONDS) if request.method == "GET" else remaining()
    reset = DEADLINE.set(time.monotonic() + seconds)
    try:
        yield
    except httpcore.TimeoutException:
        raise Streamed("deadline") from None
    finally:
        DEADLINE.reset(reset)


def _read(chunks: Iterable[bytes], encoding: str, limit: int) -> bytes:
    if encoding not in ("", "identity", "gzip"):
        raise UpstreamFault("malformed")
    inflater = zlib.decompressobj(wbits=31) if encoding == "gzip" else None
    body, received = bytearray(), 0
    for count, chunk in enumerate(chunks):
        remaining()
        received += len(chunk)
        body += inflater.decompress(chunk, limit + 1 - len(body)) if inflater else chunk
        if max(received, len(body)) > limit or count > _MAX_CHUNKS:
            raise UpstreamFault("too_large")
    if inflater and received and not inflater.eof:  # a reply to HEAD has no body to inflate
        raise UpstreamFault("malformed")
    return bytes(body)


class Transport:
    def __init__(
        self,
        environ: Mapping[str, str],
        resolver: Resolver = system_resolver,
        proxy_schemes: Sequence[str] = ("http", "https"),
    ) -> None:
        self._environ = environ
        self._resolver = resolver
        self._proxy_schemes = proxy_schemes
        self._lock = forks.Lock()
        self._pools = forks.PerProcess[dict[object, Connections]](dict)

    def send(self, request: Request, deadline: float) -> Reply:
        pool, outgoing = self.pool(request.host, private=request.private), _framed(request)
        connection, reply = None, None
        reset = DEADLINE.set(deadline)
        try:
            connection = pool.take(outgoing.url.origin)
            reply = _reply(connection.handle_request(outgoing), request)
            return reply
        # Without `from None`, a traceback would quote what upstream sent.
        except httpcore.TimeoutException:
            raise UpstreamFault("deadline") from None
        except (httpcore.ProxyError, httpcore.ConnectError) as error:
            login_refused = str(error).startswith("407 ")
            raise NotConnected("proxy_setting" if login_refused else "connection") from None
        except (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ConnectionNotAvailable):
            raise UpstreamFault("connection") from None
        except zlib.error:
            raise UpstreamFault("malformed") from None
        except ImportError:  # a SOCKS proxy, without httpcore's optional package for it
            raise UpstreamFault("proxy_setting") from None
        finally:
            if connection:
                pool.give_back(connection, answered=reply is not None)
            DEADLINE.reset(reset)

    def pool(self, host: str, *, private: bool) -> Connections:
        """The connections that serve a host. The first call is slow: it loads the authorities."""
        proxy = proxy_for(self._environ, host)
        # Behind a proxy we connect to the proxy alone, and the address check is its job.
        public_only = proxy is None and not private
        trust = (self._environ.get("SSL_CERT_FILE"), self._environ.get("SSL_CERT_DIR"))
        kind = (proxy, public_only, trust)
        with self._lock:
            pools = self._pools()
            if kind not in pools:
                context = _context(*trust)
                maker = httpcore.ConnectionPool(
                    ssl_context=context,
                    proxy=_proxy(proxy, self._proxy_schemes, context) if proxy else None,
                    network_backend=Sockets(self._resolver, public_only=public_only),
                )
                pools[kind] = Connections(maker)
            return pools[kind]

    def close(self) -> None:
        with self._lock:
            while self._pools():
                self._pools().popitem()[1].close()
