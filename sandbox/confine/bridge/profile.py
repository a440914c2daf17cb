"""Start a bridge under a back end that has just been seen to confine it. There is no other way."""

import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from ....base import forks
from ..backend import Unavailable
from ..choose import require_no_escape, strongest
from . import probes, view
from .backend import Backend
from .interpreter import Interpreter
from .namespaces import Namespaces
from .notified import Notified
from .route import Route
from .running import Running
from .view import Program, View

# Strongest first.
BACKENDS: Mapping[str, Callable[[Mapping[str, str]], Backend]] = {
    "bubblewrap": Namespaces,
    "landlock": Notified,
}
RETRY_SECONDS = 10.0  # how long a failed self-check is remembered


class Profile:
    """How one bridge is confined. Thread-safe, and starts nothing until it is used.

    `backend` is "auto" or one back end's name. A named one has no fallback. Each method raises
    `Unavailable` with the reason why the bridge cannot run.
    """

    def __init__(self, program: Program, backend: str, environ: Mapping[str, str]) -> None:
        self._program, self._wanted, self._environ = program, backend, environ
        self._checking = forks.PerProcess(threading.Lock)
        self._chosen: tuple[Interpreter, Backend] | None = None
        self._refusal: tuple[Unavailable, float] | None = None

    def check(self, arguments: Sequence[str] = ()) -> None:
        """All that can be known without starting the program."""
        self._view({}, arguments)

    def start(
        self,
        route: Route,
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

    def probe(self) -> probes.Report:
        """Try every way out now, with the bridge's own interpreter and `read` folders."""
        seen = self._view({}, ())
        return probes.run(self._backend(seen), seen)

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
        return view.of(self._program, self._environ, env, arguments)

    def _backend(self, seen: View) -> Backend:
        with self._checking():
            if (chosen := self._chosen) and chosen[0] == seen.interpreter:
                return chosen[1]
            if self._refusal and time.monotonic() < self._refusal[1] + RETRY_SECONDS:
                known = self._refusal[0]  # raising it again would grow its traceback
                raise Unavailable(known.cause, known.remedy, known.evidence)
            try:
                backend = self._choose(replace(seen, read=probes.beside_canaries(seen.read)))
            except Unavailable as refusal:
                self._refusal = (refusal, time.monotonic())
                raise
            self._chosen = (seen.interpreter, backend)
            return backend

    def _choose(self, seen: View) -> Backend:
        names = list(BACKENDS) if self._wanted == "auto" else [self._wanted]
        makers = {name: partial(BACKENDS[name], self._environ) for name in names}
        return strongest("bridge", makers, lambda backend: _self_check(backend, seen))[0]


def _self_check(backend: Backend, seen: View) -> None:
    report = probes.run(backend, seen)
    require_no_escape(backend.name, {x: report.outcomes[x] for x in report.escapes}, probes.PROBES)
    if not report.routed:
        raise Unavailable(
            f"In the {backend.name} sandbox, the program's connections do not reach the broker.",
            "Use Linux 5.14 or newer, and an interpreter that is built on glibc.",
        )
