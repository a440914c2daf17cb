"""One confined process: start it, measure it, end it, and leave nothing behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil

from . import limits
from .backend import Backend

_PATIENCE = 2.5  # seconds for bubblewrap to collect Node, before its whole group is killed

# A child forked from the host must not keep our pipes open, or no worker would see its end of file.
_descriptors_lock = threading.RLock()
_open: set[Process] = set()


class Process:
    """The kernel kills it when the *thread* that made it ends, so that thread must outlive it.

    Any thread may use the pipes, one at a time. Only one thread may watch, kill and reap.
    """

    def __init__(self, backend: Backend, script: Path, permission: str | None = None) -> None:
        self.started = time.monotonic()
        #: Set when the watch kills it: "memory", "cpu" or "threads".
        self.exceeded: str | None = None
        self._node: psutil.Process | None = None
        self._killed_at: float | None = None
        with _descriptors_lock, contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            launch = backend.launch(script, permission)
            for descriptor in launch.descriptors:
                theirs.callback(os.close, descriptor)
            # We keep both ends of its input: a write then never raises SIGPIPE in the host, and we
            # can tell whether a dead worker had read anything.
            self.unread, self.stdin = _pipe(ours, ours)
            self.stdout, stdout = _pipe(ours, theirs)
            self.stderr, stderr = _pipe(ours, theirs)
            for descriptor in (self.stdin, self.stdout, self.stderr):
                os.set_blocking(descriptor, False)
            self._child = subprocess.Popen(  # nosec B603
                limits.limited(launch.argv),
                stdin=self.unread,
                stdout=stdout,
                stderr=stderr,
                pass_fds=launch.descriptors,
                env=launch.environment,
                cwd="/",
                start_new_session=True,
            )
            self._supervised = launch.supervised
            self._pipes = ours.pop_all()
            _open.add(self)

    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        if self._child.returncode is None and (self._child.poll() or 0) < 0 and self._supervised:
            # Killed by someone else as it started, bubblewrap can leave a child waiting for it.
            self._kill_group()
        return self._child.returncode

    def node(self) -> psutil.Process | None:
        """Node itself; None until the supervisor has started it."""
        if self._node is None and self.status() is None:
            with contextlib.suppress(psutil.Error, OSError):
                pid = self._child.pid
                found = _child_of(pid) if self._supervised else psutil.Process(pid)
                # The process table that we can read may be that of another namespace.
                if found and os.getpgid(found.pid) == pid:
                    self._node = found
        return self._node

    def watch(self) -> None:
        """Kill it if it has used more than `limits` allows."""
        if self.status() is not None or (node := self.node()) is None:
            return
        with contextlib.suppress(psutil.Error, OSError), node.oneshot():
            if node.memory_info().rss > limits.WATCHED_MEMORY:
                self.exceeded = "memory"
            elif sum(node.cpu_times()[:2]) > limits.WATCHED_CPU_SECONDS:
                self.exceeded = "cpu"
            elif node.num_threads() > limits.WATCHED_THREADS:
                self.exceeded = "threads"
        if self.exceeded:
            self.kill()

    def reap(self) -> bool:
        """Kill it and, without waiting, say whether it has gone. Call again until it has."""
        if self.status() is None:
            self.kill()
            return False
        self._close()
        return True

    def end(self) -> None:
        """Kill it and wait until it has gone."""
        while not self.reap():
            time.sleep(0.001)

    def kill(self) -> None:
        self._killed_at = self._killed_at or time.monotonic()
        if self.status() is not None:
            return
        if not self._supervised or time.monotonic() - self._killed_at > _PATIENCE:
            self._kill_group()
        elif node := self.node():
            # Node alone, so that bubblewrap collects it. Killed together, Node would be an orphan,
            # and orphans stay zombies in a container whose first process collects none.
            with contextlib.suppress(psutil.Error):
                node.kill()  # psutil first checks that the id has not been reused

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)

    def _close(self) -> None:
        with _descriptors_lock:
            self._pipes.close()
            _open.discard(self)

    def disown(self) -> None:
        """In a forked child: let go of a process that belongs to the parent."""
        self._child.returncode = 0
        self._close()
        self.unread = self.stdin = self.stdout = self.stderr = -1


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


def _child_of(pid: int) -> psutil.Process | None:
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_bytes().split()
    except OSError:  # not in every kernel; psutil reads the whole process table instead
        return next(iter(psutil.Process(pid).children()), None)
    return psutil.Process(int(children[0])) if children else None


def _after_fork() -> None:
    for process in list(_open):
        process.disown()
    _descriptors_lock.release()


os.register_at_fork(
    before=_descriptors_lock.acquire,
    after_in_parent=_descriptors_lock.release,
    after_in_child=_after_fork,
)
