"""Live attempts to get out of a back end, aimed only at canaries that are made here.

They run without Node's permission model, which would mask a broken sandbox. Only a refusal counts
as blocked: a crash, a missing answer or an unexpected error does not.
"""

import contextlib
import errno
import json
import os
import secrets
import select
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ... import node as scripts
from .. import descriptors
from . import node
from .backend import Backend, Unavailable
from .process import Process, few_descriptors
from .worker import Worker, WorkerFailed, WorkerTimeout

# name: what the worker tries to do
PROBES: Mapping[str, str] = {
    "read_file": "read a file",
    "list_folder": "list a folder",
    "stat_file": "see a file's size, owner and times",
    "read_link": "read a symbolic link",
    "create_file": "create a file",
    "change_mode": "change a file's mode",
    "change_times": "change a file's times",
    "descriptor": "use a file that the host has open",
    "environment": "inherit a variable",
    "host_environment": "read the host process's environment",
    "see_host_process": "see that the host process exists",
    "signal": "signal the host process",
    "tcp": "connect by TCP",
    "udp": "send by UDP",
    "unix_socket": "connect to a Unix socket",
    "abstract_socket": "connect to an abstract socket",
    "listen": "listen on a port",
    "spawn": "start a process",
    "hostname": "learn the machine's name",
    "memory": "allocate a gigabyte",
}
_LINUX_ONLY = {"host_environment", "see_host_process", "abstract_socket"}
# One or two for each layer, and none that needs a writable disk or a working loopback.
QUICK = ("read_file", "list_folder", "environment", "signal", "listen", "spawn")

_REFUSALS = {"EPERM", "EACCES", "ENOENT", "EROFS", "EBADF", "ENOMEM", "hidden"}
_HARMLESS_VARIABLES = ("PWD", "LD_LIBRARY_PATH", "__CF_USER_TEXT_ENCODING")
_SECONDS = 15.0
_LONGEST_SOCKET_PATH = 103  # bytes, on macOS. Linux takes four more.
_SHALLOW = ("/tmp", "/var/tmp", "/dev/shm")  # nosec B108


@dataclass(frozen=True)
class Canaries:
    """What to try and where; and, where the host can tell for itself, whether a probe arrived."""

    probes: tuple[str, ...]
    targets: Mapping[str, object]
    reached: Mapping[str, Callable[[], bool]] = field(default_factory=dict)

    def request(self) -> bytes:
        return json.dumps({"probes": self.probes, "canaries": self.targets}).encode()

    def judge(self, reply: bytes) -> dict[str, str]:
        """For each probe: the refusal that it met, "open", or something inconclusive."""
        answers = dict(json.loads(reply))
        outcomes = {name: str(answers.get(name, "no answer"))[:40] for name in self.probes}
        return outcomes | {name: "open" for name, reached in self.reached.items() if reached()}


@dataclass(frozen=True)
class Findings:
    node_version: node.Version
    outcomes: Mapping[str, str]


def blocked(outcome: str) -> bool:
    return outcome in _REFUSALS


def quick_canaries() -> Canaries:
    """For the self-check, which writes nothing: this very file is the one to be read."""
    file = Path(__file__).absolute()
    return Canaries(QUICK, _targets(file))


def _targets(file: Path) -> dict[str, object]:
    return {
        "file": str(file),
        "folder": str(file.parent),
        "variables": _HARMLESS_VARIABLES,
        "host": os.getpid(),
    }


@contextlib.contextmanager
def full_canaries() -> Iterator[Canaries]:
    """A temporary folder and loopback listeners, for every probe."""
    with contextlib.ExitStack() as stack:

        def listener(family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
            opened = stack.enter_context(socket.socket(family, kind))
            opened.bind(address)
            if kind == socket.SOCK_STREAM:
                opened.listen()
            return opened

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="canary-"))).resolve()
        file = folder / "file"
        descriptor = stack.enter_context(file.open("wb")).fileno()
        os.set_inheritable(descriptor, True)
        (folder / "link").symlink_to(file)
        before, unix = file.stat(), str(stack.enter_context(_socket_file(folder)))
        # As long as an address can be, since some versions of Node pad shorter ones.
        abstract = "\0" + secrets.token_hex(54)[1:]
        sockets = {
            "tcp": listener(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": listener(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix_socket": listener(socket.AF_UNIX, socket.SOCK_STREAM, unix),
        }
        if sys.platform == "linux":
            sockets["abstract_socket"] = listener(socket.AF_UNIX, socket.SOCK_STREAM, abstract)
        yield Canaries(
            tuple(name for name in PROBES if sys.platform == "linux" or name not in _LINUX_ONLY),
            {
                **_targets(file),
                "link": str(folder / "link"),
                "descriptor": descriptor,
                "inode": before.st_ino,
                "hostname": socket.gethostname(),
                "tcp": sockets["tcp"].getsockname()[1],
                "udp": sockets["udp"].getsockname()[1],
                "unix": unix,
                "abstract": abstract,
                "bytes": 1 << 30,
            },
            {
                "create_file": (folder / "created").exists,
                "change_mode": lambda: file.stat().st_mode != before.st_mode,
                "change_times": lambda: file.stat().st_mtime != before.st_mtime,
                **{name: _was_contacted(opened) for name, opened in sockets.items()},
            },
        )


@contextlib.contextmanager
def _socket_file(folder: Path) -> Iterator[Path]:
    """A socket's path must be short, and the temporary folder may lie deep in Hermes's home."""
    if len(os.fsencode(folder / "socket")) <= _LONGEST_SOCKET_PATH:
        yield folder / "socket"
        return
    if not (shallow := next((x for x in _SHALLOW if os.access(x, os.W_OK | os.X_OK)), None)):
        cause = "The temporary folder's path is too long for the socket that a probe aims at."
        raise Unavailable(cause, "Set TMPDIR to a folder with a shorter path.", str(folder))
    with tempfile.TemporaryDirectory(prefix="canary-", dir=shallow) as other:
        yield Path(other).resolve() / "socket"


def _was_contacted(listener: socket.socket) -> Callable[[], bool]:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    return lambda: bool(waiting.poll(0))


def run(backend: Backend, canaries: Canaries) -> Findings:
    """Run the probes in one worker, or say why no worker can run."""
    deadline = time.monotonic() + _SECONDS
    try:
        process = Process(backend, scripts.PROBES)
    except OSError as error:
        descriptors.reraise(error)
        cause = "The system could not start a process."
        raise Unavailable(cause, "Check its limits on processes and files.", str(error)) from error
    worker = Worker(process)
    try:
        worker.await_ready(deadline)
        worker.send(canaries.request(), deadline)
        return Findings(worker.node_version, canaries.judge(worker.receive(4096, deadline)))
    except (WorkerFailed, WorkerTimeout, ValueError, TypeError) as error:
        # Its streams close just before its status is known, and killing it would replace that.
        patience = time.monotonic() + 0.5
        while process.status() is None and time.monotonic() < patience:
            time.sleep(0.001)
        raise _diagnose(backend, worker.stderr.strip(), process.status()) from error
    finally:
        process.end()


def _diagnose(backend: Backend, stderr: str, status: int | None) -> Unavailable | OSError:
    shortage = OSError(errno.EMFILE, "Too many open files")
    if "Too many open files" in stderr:
        return shortage
    if own_fault := backend.explain(stderr, status):
        return own_fault
    if "bad option" in stderr:
        return Unavailable("This Node.js is too old.", node.INSTALL, stderr)
    if few_descriptors():  # Node then crashes without saying why
        return shortage
    ending = "did not answer" if status is None else f"ended with status {status}"
    return Unavailable(f"Node.js {ending} in the {backend.name} sandbox.", node.INSTALL, stderr)
