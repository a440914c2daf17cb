"""One confined process: start it, measure it, end it, and leave nothing behind."""

import contextlib
import io
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from ...base import forks
from .backend import Backend, Launch

# How much a worker may use.
#
# The kernel's limits hold even if this process stalls. The watch's are lower, so that it can act
# first and name the reason. On macOS, which ignores memory limits, it is the only check on memory.

MIB = 1024 * 1024

HEAP_MIB = 128  # V8's own limit: room to parse an 8 MiB reply, but Buffers do not count
DESCRIPTORS = 64

WATCH_SECONDS = 0.1  # the longest time between two looks
WATCHED_MEMORY = 320 * MIB
WATCHED_CPU_SECONDS = 5.0
WATCHED_THREADS = 32

# resource: (ulimit's option, ulimit's unit, the limit)
KernelLimits = Mapping[int, tuple[str, int, int]]
KERNEL: KernelLimits = {
    resource.RLIMIT_DATA: ("-d", 1024, 384 * MIB),
    # Each thread's stack is this big and counts as data, so a larger one can hang Node at start.
    resource.RLIMIT_STACK: ("-s", 1024, 8 * MIB),
    resource.RLIMIT_CPU: ("-t", 1, 10),
    resource.RLIMIT_FSIZE: ("-f", 1, 0),
    resource.RLIMIT_CORE: ("-c", 1, 0),
    resource.RLIMIT_NOFILE: ("-n", 1, DESCRIPTORS),
}


def watched() -> tuple[int, float, int]:
    return WATCHED_MEMORY, WATCHED_CPU_SECONDS, WATCHED_THREADS


def few_descriptors() -> bool:
    """Whether the host's hard limit leaves a worker fewer descriptors than it should have."""
    return 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < DESCRIPTORS


def limited(argv: Sequence[str], kernel: KernelLimits = KERNEL) -> list[str]:
    """`argv` under the kernel's limits, soft and hard.

    `preexec_fn` is unsafe in a host with threads, and `prlimit` from outside races with `execve`,
    which puts the old stack limit back. The shell's text is fixed: `argv` reaches it only as "$@".
    """
    steps = []
    for kind, (option, unit, limit) in kernel.items():
        if kind == resource.RLIMIT_DATA and sys.platform == "darwin":
            continue
        hard = resource.getrlimit(kind)[1]
        allowed = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        steps.append(f"ulimit {option} {allowed // unit}")
    return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh", *argv]


_PATIENCE = 2.5  # seconds for bubblewrap to collect Node, before its whole group is killed

# A child that was forked in the middle of a start would keep pipes open that we wait on.
_pipes_lock = forks.Lock()


class Confined:
    """The kernel kills it when the *thread* that made it ends, so that thread must outlive it.

    Any thread may use the pipes, one at a time. Only one thread may watch, kill and end it.
    """

    def __init__(
        self,
        prepare: Callable[[], Launch],
        kernel: KernelLimits,
        watched: Callable[[], tuple[int, float, int]],
    ) -> None:
        self._watched = watched
        self.started = time.monotonic()
        #: Set when the watch kills it: "memory", "cpu" or "threads".
        self.exceeded: str | None = None
        self._node: psutil.Process | None = None
        self._killed_at: float | None = None
        with _pipes_lock, contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            launch = prepare()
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
                limited(launch.argv, kernel),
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
            forks.private(self)

    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        if self._child.returncode is None and (self._child.poll() or 0) < 0 and self._supervised:
            # Killed by someone else as it started, bubblewrap can leave a child waiting for it.
            self._kill_group()
        return self._child.returncode

    def node(self) -> psutil.Process | None:
        """The interpreter itself; None until the supervisor has started it."""
        if self._node is None and self.status() is None:
            with contextlib.suppress(psutil.Error, OSError):
                pid = self._child.pid
                found = _child_of(pid) if self._supervised else psutil.Process(pid)
                # The process table that we can read may be that of another namespace.
                if found and os.getpgid(found.pid) == pid:
                    self._node = found
        return self._node

    def watch(self) -> None:
        """Kill it if it has used more than it may."""
        memory, cpu_seconds, threads = self._watched()
        if self.status() is not None or (node := self.node()) is None:
            return
        with contextlib.suppress(psutil.Error, OSError), node.oneshot():
            if node.status() == psutil.STATUS_ZOMBIE:
                # Its other threads may live on, but their memory can no longer be measured.
                node.kill()
            elif node.memory_info().rss > memory:
                self.exceeded = "memory"
            elif sum(node.cpu_times()[:2]) > cpu_seconds:
                self.exceeded = "cpu"
            elif node.num_threads() > threads:
                self.exceeded = "threads"
        if self.exceeded:
            self.kill()

    def end(self, wait: bool = True) -> bool:
        """Kill it, and say whether it has gone. Without `wait`, call again until it has."""
        self.kill()
        self.close()
        while wait and self.status() is None:
            time.sleep(0.001)
            self.kill()
        return self.status() is not None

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

    def kill_program(self) -> None:
        """A kill that any thread may send, once the watch has found the program."""
        if self._node:
            with contextlib.suppress(psutil.Error):
                self._node.kill()

    def ending(self) -> io.FileIO:
        """On Linux, a file that becomes readable when it ends."""
        return io.FileIO(os.pidfd_open(self._child.pid))

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)

    def close_stdin(self) -> None:
        """Let it read to the end of its input."""
        with _pipes_lock:
            if self.stdin >= 0:
                # Closes the writing end but keeps its number taken, for `close` to free.
                os.dup2(self.unread, self.stdin, inheritable=False)

    def close(self) -> None:
        """Close our ends of its pipes, and leave the process alone."""
        with _pipes_lock:
            self._pipes.close()
            self.unread = self.stdin = self.stdout = self.stderr = -1


class Process(Confined):
    """A script of ours, under the worker's profile."""

    def __init__(self, backend: Backend, script: Path, permission: str | None = None) -> None:
        super().__init__(lambda: backend.launch(script, permission), KERNEL, watched)


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


def _child_of(pid: int) -> psutil.Process | None:
    try:
        # pathlib would intern each process id, which grows Python's table of names by a megabyte.
        with open(f"/proc/{pid}/task/{pid}/children", "rb") as file:  # noqa: PTH123
            children = file.read().split()
    except OSError:  # not in every kernel; psutil reads the whole process table instead
        return next(iter(psutil.Process(pid).children()), None)
    return psutil.Process(int(children[0])) if children else None
