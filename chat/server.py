"""Runs the routes on a socket."""

import asyncio
import errno
import logging
import resource
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import h11
import psutil
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from .contract import ChatError
from .database import ChatDatabase
from .routes import Network, application
from .threads import MAX_THREADS, Threads

# Takes connections from the listener, and bounds how many are held and for how long.
#
# Every connection counts from the moment it is accepted. When there is no room for a new one, the
# one that has owed us a request for longest gets a 503 and is closed, so idle connections cannot
# shut anyone out. Only if every connection has a whole request in hand does the newcomer get the
# 503.

REQUEST_SECONDS = 30.0
MAX_CONNECTIONS = 900
_SPARE_DESCRIPTORS = 16  # for SQLite's side files, late imports and the connection being accepted
_PAUSE_SECONDS = 0.1

_BUSY_BODY = b'{"error":"unavailable","message":"The server has too many connections."}'
_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
    b"Cache-Control: no-store\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"
) % (len(_BUSY_BODY), _BUSY_BODY)

log = logging.getLogger(__name__)


class Connection(H11Protocol):
    """uvicorn alone waits for ever on a client that sends, or reads, a byte at a time."""

    def __init__(self, held: dict["Connection", asyncio.TimerHandle], **options: Any) -> None:
        super().__init__(**options)
        self._held = held

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def on_response_complete(self) -> None:
        if self._stop_clock():
            self._start_clock()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def owes_request(self) -> bool:
        """If so, closing it cannot cut short a send that is being stored."""
        return self.conn.their_state in (h11.IDLE, h11.SEND_BODY)

    def turn_away(self) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            self.transport.write(_BUSY)
        self._stop_clock()
        self.transport.abort()

    def _start_clock(self) -> None:
        self._held[self] = self.loop.call_later(REQUEST_SECONDS, self.transport.abort)

    def _stop_clock(self) -> bool:
        if clock := self._held.pop(self, None):
            clock.cancel()
        return clock is not None


class Acceptor:
    """`options` are the arguments that uvicorn would pass to a protocol."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._held: dict[Connection, asyncio.TimerHandle] = {}  # the longest wait comes first
        self._reserved = psutil.Process().num_fds() + _SPARE_DESCRIPTORS

    async def admit_from(self, listener: socket.socket) -> None:
        """Until it is cancelled.

        asyncio's own server accepts thousands before any protocol hears of them, and then logs a
        traceback for each that finds no descriptor. This accepts one at a time.
        """
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                accepted, _ = await loop.sock_accept(listener)
                if self._make_room():
                    await loop.connect_accepted_socket(self._connection, accepted)
                else:
                    _refuse(accepted)
                    await asyncio.sleep(0)  # accepting does not yield while others are queued
            except OSError as error:
                log.error("Cannot accept a connection: %s", error.strerror)
                if error.errno == errno.EMFILE:  # the limit was lowered while we ran
                    self._make_room()
                await asyncio.sleep(_PAUSE_SECONDS)

    def _connection(self) -> Connection:
        return Connection(self._held, **self._options)

    def _make_room(self) -> bool:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        descriptors = sys.maxsize if limit == resource.RLIM_INFINITY else limit
        most = max(1, min(MAX_CONNECTIONS, descriptors - self._reserved))
        while len(self._held) >= most:
            log.error("All %d connections are in use, so some get a 503.", most)
            idle = next((held for held in self._held if held.owes_request()), None)
            if idle is None:
                return False
            idle.turn_away()
        return True


def _refuse(accepted: socket.socket) -> None:
    with accepted, suppress(OSError):
        accepted.send(_BUSY)
        accepted.recv(64 * 1024)  # closing with unread data would reset the connection


_MAX_HEAD_BYTES = 16 * 1024
_REPEAT_SECONDS = 60


class _Server(uvicorn.Server):
    """uvicorn, with our `Acceptor` in place of its own accepting."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        door = Acceptor(config=self.config, server_state=self.server_state, app_state={})
        self._admitting = [asyncio.create_task(door.admit_from(each)) for each in sockets or ()]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._admitting:
            task.cancel()
        await asyncio.gather(*self._admitting, return_exceptions=True)
        await super().shutdown(sockets)


class Seldom(logging.Filter):
    """Lets each line of code log once a minute, so that strangers cannot fill the log."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._quiet_until.get(place, now):
            return False
        self._quiet_until[place] = now + _REPEAT_SECONDS
        return True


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
    writing: ChatDatabase,
    reading: ChatDatabase,
    proxies: Sequence[Network] = (),
    max_threads: int = MAX_THREADS,
    threads_per_address: int | None = None,
) -> uvicorn.Server:
    """Start it with `.run([listener])`."""
    config = uvicorn.Config(
        application(Threads(writing, max_threads, threads_per_address), Threads(reading), proxies),
        http="h11",
        loop="asyncio",
        ws="none",
        lifespan="off",
        # uvicorn would believe X-Forwarded-For from loopback, listed or not.
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        timeout_graceful_shutdown=5,
    )
    return _Server(config)
