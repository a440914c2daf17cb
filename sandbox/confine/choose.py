"""Picks a back end that has just been seen to confine a process. Nothing else may start one.

`strongest` is the choice for both profiles, the worker's and a bridge's. `choose` makes it for the
worker, and picks a Node too.
"""

import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from ... import node as scripts
from .. import descriptors
from . import node, probes
from .backend import Backend, Unavailable
from .bubblewrap import Bubblewrap
from .landlock import Landlock
from .seatbelt import Seatbelt

_log = logging.getLogger(__name__)

# By platform, strongest first.
BACKENDS: Mapping[str, Mapping[str, Callable[[node.Node, Mapping[str, str]], Backend]]] = {
    "linux": {"bubblewrap": Bubblewrap, "landlock": Landlock},
    "darwin": {"seatbelt": Seatbelt},
}
_MOST_NODES = 4  # each one that is tried costs a start

_B = TypeVar("_B")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Confinement:
    backend: Backend
    binary: Path
    node_version: node.Version
    #: The stronger back ends that did not work, and why.
    passed_over: Mapping[str, Unavailable]

    @property
    def permission(self) -> str:
        return node.permission_flag(self.node_version)

    def is_outdated(self, stderr: str) -> bool:
        """Whether a worker that failed to start blames a change in Node or in the system."""
        changed_node = "bad option" in stderr or "shared librar" in stderr
        return changed_node or self.backend.explain(stderr, None) is not None


def choose(wanted: str, environ: Mapping[str, str]) -> Confinement:
    """`wanted` is "auto" or one back end's name. A named one has no fallback."""
    offered = BACKENDS.get(sys.platform, {})
    if not offered:
        raise Unavailable("There is no sandbox for this system.", "Use Linux, WSL 2 or macOS.")
    if wanted != "auto" and wanted not in offered:
        raise Unavailable(
            "The policy names a sandbox that this system does not have.",
            f"Set [sandbox] backend to auto or {' or '.join(offered)}.",
        )
    if not (scripts.PROBES.is_file() and scripts.WORKER.is_file()):
        raise Unavailable("The worker's script is missing.", "Reinstall the package.")
    names = [name for name in offered if wanted in ("auto", name)]
    failures = []
    for binary in node.binaries(environ)[:_MOST_NODES]:
        try:
            return _confine(node.describe(binary, environ), names, environ)
        except Unavailable as failure:
            failures.append(failure)
            if node.INSTALL not in failure.remedy:  # another Node would fare no better
                raise
    raise failures[0]


def _confine(runtime: node.Node, names: list[str], environ: Mapping[str, str]) -> Confinement:
    def self_check(backend: Backend) -> probes.Findings:
        if isinstance(backend, Seatbelt):
            backend.check_process_privacy()
        findings = probes.run(backend, probes.quick_canaries())
        escapes = {x: how for x, how in findings.outcomes.items() if not probes.blocked(how)}
        require_no_escape(backend.name, escapes, probes.PROBES)
        return findings

    makers = {name: partial(BACKENDS[sys.platform][name], runtime, environ) for name in names}
    backend, findings, passed_over = strongest("worker", makers, self_check)
    if (version := findings.node_version) < node.OLDEST:
        raise Unavailable(f"Node.js {'.'.join(map(str, version))} is too old.", node.INSTALL)
    return Confinement(backend, runtime.binary, version, passed_over)


def strongest(
    subject: str, makers: Mapping[str, Callable[[], _B]], self_check: Callable[[_B], _T]
) -> tuple[_B, _T, dict[str, Unavailable]]:
    """The first back end that passes `self_check`, what that found, and why earlier ones failed."""
    refusals: dict[str, Unavailable] = {}
    for name, make in makers.items():
        try:
            backend = make()
            found = _checked(backend, self_check)
        except Unavailable as refusal:
            # Running out of descriptors will pass, so it is no reason for a weaker sandbox.
            descriptors.reraise(refusal)
            refusals[name] = refusal
            continue
        for stronger, why in refusals.items():
            line = "Using the weaker %s sandbox for a %s, in place of %s. %s"
            _log.warning(line, name, subject, stronger, why)
        return backend, found, refusals
    raise Unavailable.of_all(f"The {subject} cannot be confined, so it is not run.", refusals)


def _checked(backend: _B, self_check: Callable[[_B], _T]) -> _T:
    try:
        return self_check(backend)
    except Unavailable as refusal:
        # Some systems refuse an option of bubblewrap's that it can do without.
        adapt = getattr(backend, "adapt", None)
        if not (adapt and adapt(refusal.evidence)):
            raise
    return self_check(backend)


def require_no_escape(
    backend: str, escapes: Mapping[str, str], attempts: Mapping[str, str]
) -> None:
    """`escapes` has the outcome of each probe that got out, and `attempts` says what each tries."""
    if escapes:
        raise Unavailable(
            f"The {backend} sandbox failed its self-check: it did not stop an attempt to "
            f"{', '.join(attempts[name] for name in escapes)}.",
            "Check that nothing wraps or replaces the sandbox program.",
            ", ".join(f"{name}: {outcome}" for name, outcome in escapes.items()),
        )
