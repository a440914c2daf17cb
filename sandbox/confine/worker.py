"""Frames to and from one confined process, which is assumed to be hostile.

A frame is a 4-byte big-endian length, then that many bytes. All the work happens in the caller's
thread, and every wait ends at the caller's deadline, a `time.monotonic()` value.
"""

import os
import re
import select
import time
from collections.abc import Callable

from .process import Confined

_CHUNK = 64 * 1024
_STDERR_LIMIT = 64 * 1024
_OUT_OF_MEMORY = re.compile(r"out of memory|allocation failed|bad_alloc|\bOOM\b", re.IGNORECASE)

_REASONS = {
    "died": "The worker ended without an answer.",
    "memory": "The worker used too much memory.",
    "cpu": "The worker used too much processor time.",
    "threads": "The worker started too many threads.",
    "flood": "The worker wrote more than it may.",
    "protocol": "The worker did not say that it was ready.",
    "start": "The system could not start a worker.",
    "closed": "The workers have been shut down.",
}


class WorkerTimeout(Exception):
    """The deadline passed."""


class WorkerFailed(Exception):
    """The worker is of no more use. `reason` and the message are our words, never the worker's."""

    def __init__(self, reason: str) -> None:
        super().__init__(_REASONS[reason])
        self.reason = reason


class Worker:
    """One conversation with a process that someone else starts and ends.

    `replace` may give another process for one that died before it read anything, so that the death
    of an idle worker, however recent, costs a call only time.
    """

    def __init__(
        self, process: Confined, replace: Callable[[float], Confined | None] = lambda _: None
    ) -> None:
        self._replace = replace
        self._sent: bytes | None = b""  # None once it is too late to start again
        self._attach(process)

    def _attach(self, process: Confined) -> None:
        self.process = process
        self.node_version: tuple[int, ...] = ()
        self._received = bytearray()
        self._stderr = bytearray()
        self._hung_up = False

    @property
    def stderr(self) -> str:
        """What it has printed. Untrusted: for diagnosing a self-check, never for a result."""
        return self._stderr.decode(errors="replace")

    def await_ready(self, deadline: float) -> None:
        """Read the greeting: Node's version from our prologue, then `ready` from the script."""
        try:
            version = self._frame(64, deadline)
            self.node_version = tuple(int(part) for part in re.findall(rb"\d+", version)[:3])
            if self._frame(64, deadline) != b"ready":
                raise WorkerFailed("protocol")
        except WorkerFailed:
            if not self._start_again(deadline):
                raise

    def send(self, data: bytes, deadline: float) -> None:
        frame = len(data).to_bytes(4, "big") + data
        self._sent = frame if self._sent == b"" else None
        try:
            self._write(frame, deadline)
        except WorkerFailed as failure:  # only a frame too long for the pipe notices a death here
            if not (failure.reason == "died" and self._start_again(deadline)):
                self._sent = None
                raise

    def receive(self, limit: int, deadline: float) -> bytes:
        """The next frame. One that claims more than `limit` bytes is refused unread."""
        while True:
            try:
                frame = self._frame(limit, deadline)
            except WorkerFailed as failure:
                if not (
                    failure.reason == "died" and self._unread() and self._start_again(deadline)
                ):
                    raise
            else:
                self._sent = None
                return frame

    def _unread(self) -> bool:
        waiting = select.poll()
        waiting.register(self.process.unread, select.POLLIN)
        return bool(waiting.poll(0))

    def _start_again(self, deadline: float) -> bool:
        sent = self._sent
        if sent is None or (process := self._replace(deadline)) is None:
            return False
        self._attach(process)
        self._sent = b""
        self.await_ready(deadline)
        self._sent = sent
        self._write(sent, deadline)
        return True

    def _write(self, data: bytes, deadline: float) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.process.stdin, rest) :]
            except BlockingIOError:
                self._wait(self.process.stdin, select.POLLOUT, deadline)

    def _frame(self, limit: int, deadline: float) -> bytes:
        self._fill(4, deadline)
        size = int.from_bytes(self._received[:4], "big")
        if size > limit:
            raise WorkerFailed("flood")
        self._fill(4 + size, deadline)
        frame = bytes(self._received[4 : 4 + size])
        del self._received[: 4 + size]
        return frame

    def _fill(self, size: int, deadline: float) -> None:
        while len(self._received) < size:
            if self._wait(self.process.stdout, select.POLLIN, deadline):
                chunk = os.read(self.process.stdout, _CHUNK)
                if not chunk:
                    raise self._death()
                self._received += chunk

    def _wait(self, descriptor: int, event: int, deadline: float) -> bool:
        """Wait for `descriptor`, or for standard error, which would block the worker if full."""
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise WorkerTimeout("The worker did not answer in time.")
        hung_up = self._hung_up  # then look once more: it may have answered as it left
        waiting = select.poll()
        waiting.register(descriptor, event)
        waiting.register(self.process.stderr, select.POLLIN)
        ready = dict(waiting.poll(min(remaining, 3600) * 1000))
        if self.process.stderr in ready:
            self._drain_stderr()
        if hung_up and descriptor not in ready:
            raise self._death()
        return descriptor in ready

    def _drain_stderr(self) -> None:
        try:
            chunk = os.read(self.process.stderr, _CHUNK)
        except BlockingIOError:
            return
        self._hung_up = not chunk
        self._stderr += chunk
        if len(self._stderr) > _STDERR_LIMIT:
            raise WorkerFailed("flood")

    def _death(self) -> WorkerFailed:
        self._drain_stderr()
        # An exhausted heap ends in a plain crash, which only V8's last words tell from any other.
        printed = "memory" if _OUT_OF_MEMORY.search(self.stderr) else "died"
        return WorkerFailed(self.process.exceeded or printed)
