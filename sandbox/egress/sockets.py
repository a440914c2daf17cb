"""Sockets for httpcore that share one deadline, and that can refuse private addresses.

httpcore's own time limits start again at every read, so a slow drip would never reach them.
"""

import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import httpcore

from ...base import forks
from ..fault import UpstreamFault

Resolver = Callable[[str, int], Sequence[str]]

# A connection outlives the call that opened it, so the deadline follows the caller instead.
DEADLINE: ContextVar[float] = ContextVar("deadline")

_CONNECT_SECONDS = 5.0  # for each address but the last, so that one dead address is not fatal
_READ_BYTES, _WRITE_BYTES = 65536, 16384
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def system_resolver(host: str, port: int) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.is_site_local:
            return False
        else:
            address = address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not (address.is_multicast or address.is_reserved)


def remaining() -> float:
    """The seconds left for the request in hand. Raises if there are none."""
    seconds = DEADLINE.get() - time.monotonic()
    if seconds <= 0:
        raise httpcore.TimeoutException
    return seconds


class _Stream(httpcore.NetworkStream):
    def __init__(self, inner: httpcore.NetworkStream) -> None:
        self._inner = inner
        forks.private(inner.get_extra_info("socket"))

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._inner.read(max_bytes, remaining())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for at in range(0, len(buffer), _WRITE_BYTES):
            self._inner.write(buffer[at : at + _WRITE_BYTES], remaining())

    def close(self) -> None:
        self._inner.close()

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        try:
            return _Tls(self, ssl_context, server_hostname and server_hostname.strip("[]"))
        except BaseException as error:
            self.close()
            if isinstance(error, httpcore.NetworkError):
                raise httpcore.ConnectError from error  # so far the server has seen no request
            raise

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)


class _Tls(_Stream):
    """TLS through memory buffers, so that a fork can wait for OpenSSL but not for the network.

    A child that is forked while a thread is inside OpenSSL inherits its locks, and hangs on them.
    """

    def __init__(self, inner: _Stream, context: ssl.SSLContext, name: str | None) -> None:
        self._inner, self._lock = inner, forks.Lock()
        self._received, self._unsent = ssl.MemoryBIO(), ssl.MemoryBIO()
        with self._lock:
            self._tls = context.wrap_bio(self._received, self._unsent, server_hostname=name)
        self._run(self._tls.do_handshake, httpcore.ConnectError)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._run(lambda: self._tls.read(max_bytes), httpcore.ReadError) or b""

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._run(lambda: self._tls.write(buffer), httpcore.WriteError)

    def _run(self, step: Callable[[], Any], fault: type[Exception]) -> Any:
        while True:
            try:
                with self._lock:
                    return step()
            except ssl.SSLWantReadError:
                # Sent only now, so that a request's head and body leave together.
                with suppress(httpcore.WriteError):  # the server may have answered early
                    self._inner.write(self._unsent.read())
            except ssl.SSLCertVerificationError:
                raise UpstreamFault("certificate") from None
            except ssl.SSLError as error:
                raise fault from error
            if data := self._inner.read(_READ_BYTES):
                self._received.write(data)
            elif fault is httpcore.ReadError:
                return None  # the server hung up, and HTTP decides whether that cut a reply short
            else:
                raise fault


class Sockets(httpcore.NetworkBackend):
    def __init__(self, resolver: Resolver, *, public_only: bool) -> None:
        self._resolver = resolver
        self._public_only = public_only

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        addresses = self._resolve(host.strip("[]"), port)
        if self._public_only and not all(map(is_public, addresses)):
            raise UpstreamFault("private_address")
        # Connecting to the checked address, not the name, leaves no second look-up to rebind.
        backend = httpcore.SyncBackend()
        for index, address in enumerate(addresses, start=1):
            last = index == len(addresses)
            seconds = remaining() if last else min(_CONNECT_SECONDS, remaining())
            try:
                return _Stream(backend.connect_tcp(address, port, seconds))
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                if last:
                    raise
        raise httpcore.ConnectError

    def _resolve(self, host: str, port: int) -> Sequence[str]:
        found: Future[Sequence[str]] = Future()

        def look_up() -> None:
            try:
                found.set_result(self._resolver(host, port))
            except (OSError, UnicodeError) as error:
                found.set_exception(error)

        # getaddrinfo takes no time limit.
        threading.Thread(target=look_up, name="delphi-resolver", daemon=True).start()
        try:
            return found.result(remaining())
        except TimeoutError:
            raise httpcore.ConnectTimeout from None
        except (OSError, UnicodeError):
            socket.socket().close()  # with no descriptor left, a look-up only says "unknown name"
            raise httpcore.ConnectError from None
