"""Runs the routes on a socket."""

import asyncio
import logging
import socket
import time
from collections.abc import Sequence

import uvicorn

from .connections import Door
from .contract import ChatError
from .database import ChatDatabase
from .routes import application
from .threads import MAX_THREADS, Threads
from .throttle import Network

_MAX_HEAD_BYTES = 16 * 1024
_REPEAT_SECONDS = 60


class _Server(uvicorn.Server):
    """uvicorn, with our `Door` in place of its own accepting."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        door = Door(config=self.config, server_state=self.server_state, app_state={})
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
