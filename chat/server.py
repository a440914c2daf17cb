"""Runs the routes on a socket, with a bound on what one connection can hold and for how long."""

import asyncio
import socket
from collections.abc import Sequence

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from .contract import ChatError
from .database import Database
from .routes import application
from .threads import MAX_THREADS, Threads
from .throttle import Network

REQUEST_SECONDS = 30.0
MAX_CONNECTIONS = 900  # under the usual limit of 1,024 descriptors; past it the answer is 503
_MAX_HEAD_BYTES = 16 * 1024


class _Impatient(H11Protocol):
    """uvicorn waits for ever on a client that sends its headers, or reads, a byte at a time."""

    _cutoff: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._cutoff = self.loop.call_later(REQUEST_SECONDS, transport.abort)

    def on_response_complete(self) -> None:
        self._cutoff.cancel()
        self._cutoff = self.loop.call_later(REQUEST_SECONDS, self.transport.abort)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cutoff.cancel()
        super().connection_lost(exc)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, ValueError) as error:
        raise ChatError("config", f"Cannot listen on {host} port {port}: {error}") from error
    # Inherited by each connection. Without it a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def build(
    writing: Database,
    reading: Database,
    proxies: Sequence[Network] = (),
    max_threads: int = MAX_THREADS,
) -> uvicorn.Server:
    """Start it with `.run([listener])`."""
    config = uvicorn.Config(
        application(Threads(writing, max_threads), Threads(reading), proxies),
        http=_Impatient,
        loop="asyncio",
        ws="none",
        lifespan="off",
        # uvicorn would believe X-Forwarded-For from loopback, listed or not.
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        backlog=2048,
        limit_concurrency=MAX_CONNECTIONS,
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)
