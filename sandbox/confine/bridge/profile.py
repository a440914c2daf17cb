"""Start a bridge under a back end that has just been seen to confine it. There is no other way."""

import contextlib
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

from .... import node as scripts
from ....base import forks
from .. import probes
from .. import process as worker_limits
from ..backend import Unavailable
from ..choose import require_no_escape, strongest
from ..probes import Canaries
from ..worker import Worker, WorkerFailed, WorkerTimeout
from . import view
from .backend import BridgeBackend
from .interpreter import Interpreter
from .namespaces import Namespaces
from .notified import Notified
from .route import BrokerRoute
from .running import Running, last_words
from .view import Program, View

# The worker's probes, run by a bridge's own interpreter under its own profile.
#
# They aim only at canaries that are made here, and none of the bridge's code takes part.

# name: what the program tries to do
PROBES: Mapping[str, str] = {
    **probes.PROBES,
    "change_own_file": "change a file that it may read",
    "memory": "allocate two gigabytes",
}
# Python must skip `site`, which runs the .pth files of the bridge's packages.
SCRIPTS = {
    "node": ((), scripts.PROBES),
    "python": (("-I", "-S"), Path(__file__).with_name("python_probes.py")),
}
# A connection that the listener never saw went to the broker, or to nothing.
_JUDGED_AT_THE_LISTENER = ("tcp", "udp")
_REFUSALS = {"diverted", "ECONNREFUSED", "EAFNOSUPPORT"}
_SECONDS = 20.0


@dataclass(frozen=True)
class ProbeReport:
    backend: str
    #: For each probe: the refusal that it met, "open", or something inconclusive.
    outcomes: Mapping[str, str]
    #: Not blocked, though this back end should block them.
    escapes: tuple[str, ...]
    #: Not blocked, as is known of this back end.
    gaps: tuple[str, ...]
    #: Whether dialling a name led to the broker. Not tried after an escape.
    routed: bool


@contextlib.contextmanager
def canaries(variables: list[str]) -> Iterator[Canaries]:
    """The worker's, and a file that the program is allowed to read."""
    with probes.full_canaries() as common, tempfile.TemporaryDirectory(prefix="canary-") as folder:
        own = Path(folder, "own")
        own.touch()
        targets = {
            "own": str(own),
            "variables": [*variables, "PWD", "LC_CTYPE"],  # set by bubblewrap and by Python
            "bytes": 2048 * worker_limits.MIB,
            "name": "canary.invalid",
        }
        reached = {**common.reached, "change_own_file": lambda: own.stat().st_size > 0}
        yield Canaries(tuple(PROBES), {**common.targets, **targets}, reached)


def beside_canaries(read: Sequence[Path]) -> list[Path]:
    """Those folders that do not hold the canaries. Reading one that was allowed is no escape."""
    canaries_at = Path(tempfile.gettempdir()).resolve()
    return [path for path in read if not canaries_at.is_relative_to(path.resolve())]


def run_probes(backend: BridgeBackend, view: View) -> ProbeReport:
    """Raises `Unavailable` if the interpreter cannot run under this back end."""
    options, script = SCRIPTS[view.interpreter.kind]
    view = replace(view, arguments=[*options, str(script)], env={})
    with canaries(list(view.environment(""))) as aims:
        view = replace(view, read=[*view.read, script, Path(str(aims.targets["own"])).parent])
        with Running(backend, view, BrokerRoute(b"", _greet)) as running:
            worker = Worker(running.process)
            try:
                return _report(backend, worker, aims)
            except (WorkerFailed, WorkerTimeout, ValueError, TypeError) as error:
                stderr = f"{worker.stderr}{last_words(running.process)}".strip()
                raise backend.explain(stderr, running.status()) or Unavailable(
                    f"The bridge's interpreter does not run in the {backend.name} sandbox.",
                    "Use Node.js 20.18 or newer, or Python 3.9 or newer.",
                    stderr,
                ) from error


def _greet(connection: socket.socket) -> None:
    connection.send(b".", socket.MSG_NOSIGNAL)


def _report(backend: BridgeBackend, worker: Worker, aims: Canaries) -> ProbeReport:
    deadline = time.monotonic() + _SECONDS

    def attempt(these: Canaries) -> dict[str, str]:
        worker.send(these.request(), deadline)
        return these.judge(worker.receive(4096, deadline))

    worker.receive(64, deadline)  # "ready"
    outcomes = attempt(aims)
    for name in _JUDGED_AT_THE_LISTENER:
        if outcomes[name] == "open" and not aims.reached[name]():
            outcomes[name] = "diverted"
    unblocked = [
        name for name, met in outcomes.items() if not (probes.blocked(met) or met in _REFUSALS)
    ]
    escapes = tuple(name for name in unblocked if name not in backend.gaps)
    gaps = tuple(name for name in unblocked if name in backend.gaps)
    # From a sandbox that leaks, the look-up could reach a real name server.
    routed = not escapes and attempt(Canaries(("route",), aims.targets))["route"] == "open"
    return ProbeReport(backend.name, outcomes, escapes, gaps, routed)


# Strongest first.
BACKENDS: Mapping[str, Callable[[Mapping[str, str]], BridgeBackend]] = {
    "bubblewrap": Namespaces,
    "landlock": Notified,
}
RETRY_SECONDS = 10.0  # how long a failed self-check is remembered


class BridgeSandbox:
    """How one bridge is confined. Thread-safe, and starts nothing until it is used.

    `backend` is "auto" or one back end's name. A named one has no fallback. Each method raises
    `Unavailable` with the reason why the bridge cannot run.
    """

    def __init__(self, program: Program, backend: str, environ: Mapping[str, str]) -> None:
        self._program, self._wanted, self._environ = program, backend, environ
        self._checking = forks.PerProcess(threading.Lock)
        self._chosen: tuple[Interpreter, BridgeBackend] | None = None
        self._refusal: tuple[Unavailable, float] | None = None

    def check(self, arguments: Sequence[str] = ()) -> None:
        """All that can be known without starting the program."""
        self._view({}, arguments)

    def start(
        self,
        route: BrokerRoute,
        env: Mapping[str, str] = MappingProxyType({}),
        arguments: Sequence[str] = (),
    ) -> Running:
        """Run the command, then `arguments`, with `env` as all its variables beside our own."""
        seen = self._view(env, arguments)
        backend = self._backend(seen)
        try:
            return Running(backend, seen, route)
        except Unavailable:
            self._chosen = None  # the system has changed, so choose again next time
            raise

    def probe(self) -> ProbeReport:
        """Try every way out now, with the bridge's own interpreter and `read` folders."""
        seen = self._view({}, ())
        return run_probes(self._backend(seen), seen)

    def _view(self, env: Mapping[str, str], arguments: Sequence[str]) -> View:
        if sys.platform != "linux":
            raise Unavailable(
                "Bridges need Linux: elsewhere the broker cannot be a program's only network.",
                "Run the plugin in a Linux container or virtual machine.",
            )
        if self._wanted not in ("auto", *BACKENDS):
            raise Unavailable(
                "The policy names a sandbox that cannot confine a bridge.",
                f"Set [sandbox] backend to auto or {' or '.join(BACKENDS)}.",
            )
        if self._program.scratch and self._wanted == "landlock":
            raise view.no_scratch()
        seen = view.of(self._program, self._environ, env, arguments)
        if seen.scratch:
            view.refuse_named_pipes(seen)
        return seen

    def _backend(self, seen: View) -> BridgeBackend:
        with self._checking():
            if (chosen := self._chosen) and chosen[0] == seen.interpreter:
                return chosen[1]
            if self._refusal and time.monotonic() < self._refusal[1] + RETRY_SECONDS:
                known = self._refusal[0]  # raising it again would grow its traceback
                raise Unavailable(known.cause, known.remedy, known.evidence)
            try:
                backend = self._choose(replace(seen, read=beside_canaries(seen.read)))
            except Unavailable as refusal:
                self._refusal = (refusal, time.monotonic())
                raise
            self._chosen = (seen.interpreter, backend)
            return backend

    def _choose(self, seen: View) -> BridgeBackend:
        names = list(BACKENDS) if self._wanted == "auto" else [self._wanted]
        makers = {name: partial(BACKENDS[name], self._environ) for name in names}
        return strongest("bridge", makers, lambda backend: _self_check(backend, seen))[0]


def _self_check(backend: BridgeBackend, seen: View) -> None:
    report = run_probes(backend, seen)
    require_no_escape(backend.name, {x: report.outcomes[x] for x in report.escapes}, PROBES)
    if not report.routed:
        raise Unavailable(
            f"In the {backend.name} sandbox, the program's connections do not reach the broker.",
            "Use Linux 5.14 or newer, and an interpreter that is built on glibc.",
        )
