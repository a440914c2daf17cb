"""The path of a call to a bridge's tool.

The first failing check wins: policy file, role, name, pin, arguments, quota, `read`, a place in the
queue. None of those starts a process or spends anything.
"""

import logging
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..gate import admission, pipeline
from ..gate.audit import NO_ROLE
from ..gate.failure import Failure
from ..gate.pipeline import Pipeline, Shared, Trace
from ..gate.results import now
from ..gate.settings import Settings
from ..policy.bridges.model import Bridge
from ..policy.decide import Allow, decide
from ..policy.file import Policy, PolicyError, Role
from ..policy.file.callers import LOCAL, Caller, canonical, is_anonymous
from ..sandbox import forks
from ..sandbox.confine.bridge import Profile
from . import arguments, charges, confined, offer, pins, results, rights, script
from .client import Declined, Json
from .fault import BridgeFault
from .names import Listed, declared, listed
from .refused import mended_by_a_rule
from .session import Session
from .sessions import Sessions
from .survey import Survey, survey

_log = logging.getLogger(__name__)


class Bridges:
    """Thread-safe. `taken` holds the names of all other tools."""

    def __init__(self, gate: Pipeline, settings: Settings, taken: Container[str]) -> None:
        self._gate, self._settings, self._taken = gate, settings, taken
        self._sessions: forks.PerProcess[Sessions[Session]] = forks.PerProcess(Sessions)
        self._profiles: dict[object, tuple[object, Profile]] = {}  # each remembers its self-check

    def offered(self, caller: str) -> list[dict[str, Any]]:
        """The schemas of the tools that are open to this caller."""
        try:
            policy = self._gate.shared().source.current()
        except PolicyError:
            return []
        return self.offered_to(policy, policy.roles[decide(policy, caller, ()).role])

    def offered_to(self, policy: Policy, role: Role) -> list[dict[str, Any]]:
        tools = offer.offered(policy, self._settings.data_dir(), self._taken)
        return [schema for entry, schema in tools if role.has_bridge(entry.bridge.name)]

    def call(self, name: str, sent: object, caller: str) -> dict[str, Any] | None:
        """None if no bridge has a tool of that name."""
        try:
            shared = self._gate.shared()
            policy = shared.source.current()
        except PolicyError as error:
            if not any(name.startswith(f"{bridge}_") for bridge in self._ever_pinned()):
                return None
            return self._gate.run("unknown", caller, partial(_all_closed, error))
        except Failure:
            return None
        entries = listed(policy.bridges.values(), self._taken)
        if entry := next((entry for entry in entries if entry.name == name), None):
            return self._gate.run(name, caller, partial(self._call, shared, policy, entry, sent))
        return None

    def survey(self, name: str) -> Survey:
        shared, policy, bridge = self._declared(name)
        return survey(bridge, policy, self._settings, shared)

    def run(self, name: str, words: Sequence[str]) -> dict[str, Any]:
        shared, policy, bridge = self._declared(name)
        work = partial(script.run, bridge, words, policy, self._settings, shared)
        return self._gate.run(f"bridge run {name}", LOCAL, work)

    def _declared(self, name: str) -> tuple[Shared, Policy, Bridge]:
        shared = self._gate.shared()
        policy = shared.source.current()
        return shared, policy, declared(policy, name)

    def close(self) -> None:
        self._sessions().close()

    def _ever_pinned(self) -> list[str]:
        return [file.stem for file in pins.folder(self._settings.data_dir()).glob("*.json")]

    def _call(
        self, shared: Shared, policy: Policy, entry: Listed, sent: object, trace: Trace
    ) -> dict[str, Any]:
        bridge, trace.policy = entry.bridge, policy
        allow = rights.admit(policy, trace.caller, bridge)
        pin = offer.pin_of(entry, self._settings.data_dir())
        given = arguments.parse(sent, pin.parameters)
        # Asked again after the wait. Asked now, a refusal costs no wait.
        charges.check_call(shared.quotas, policy, allow, bridge)
        trace.network = self._settings.network() if bridge.preset else None
        deadline = trace.started + pipeline.DEADLINE_SECONDS
        with self._session(shared, policy, allow, bridge, deadline) as session:
            charges.check_call(shared.quotas, policy, allow, bridge)
            with session.traffic.call(policy, allow, deadline) as tally:
                trace.allowed = True
                try:
                    answer = _ask(session, entry, pin, given, deadline)
                except Failure as failure:
                    if failure.extras.get("reason") == "changed":
                        trace.allowed = False
                    raise _with_cause(failure, tally.refusal, bridge) from None
                finally:
                    trace.requests, trace.hosts = tally.requests, list(tally.hosts)
                    if not tally.requests:
                        charges.count_call(shared.quotas, policy, allow, bridge)
        envelope = {"ok": True, "tool": entry.name, "network": trace.network, "as_of": now()}
        # A program may pass a refusal off as an empty answer.
        refused = {"refused": tally.refusal.message} if tally.refusal else {}
        return {**envelope, "bridge": bridge.name, **answer, **refused}

    @contextmanager
    def _session(
        self, shared: Shared, policy: Policy, allow: Allow, bridge: Bridge, deadline: float
    ) -> Iterator[Session]:
        profile = self._profile(shared, policy, bridge)
        with shared.admission.queue(("bridge", bridge.name), owner=allow.is_owner) as ticket:
            ticket.wait(deadline)
            patience = time.monotonic() + admission.GUEST_WAIT_SECONDS
            # What a program remembers from a direct message must not come up in a group.
            in_group = isinstance(allow.caller, Caller) and allow.caller.overheard
            with self._sessions().lend(
                (shared.source, self._settings.home(), bridge.name, allow.caller, in_group),
                lambda: Session(profile, confined.traffic(bridge, policy, self._settings, shared)),
                lambda session: session.profile is profile and session.traffic.fits(policy),
                owner=allow.is_owner,
                until=deadline if allow.is_owner else patience,
                # Many people share such an id, so what one of them leaves must not reach the next.
                keep=not is_anonymous(allow.caller),
            ) as session:
                yield session

    def _profile(self, shared: Shared, policy: Policy, bridge: Bridge) -> Profile:
        key = shared.source, self._settings.home(), bridge.name
        made_for = confined.program(bridge, policy, self._settings), policy.sandbox.backend
        if key not in self._profiles or self._profiles[key][0] != made_for:
            profile = confined.profile(bridge, policy, self._settings)
            profile.check()
            self._profiles[key] = made_for, profile
        return self._profiles[key][1]


def _all_closed(error: PolicyError, trace: Trace) -> dict[str, Any]:
    trace.caller, trace.role = canonical(trace.caller), NO_ROLE
    raise error


def _ask(session: Session, entry: Listed, pin: pins.Pin, given: Json, deadline: float) -> Json:
    scrub = session.traffic.scrub
    try:
        if not session.keeps_to(entry.tool, pin, deadline):
            why = "This tool has changed since it was pinned, so it is closed."
            raise pins.closed(entry.bridge.name, why, "changed")
        return results.answer(session.call(entry.tool, given, deadline), scrub)
    except Declined as declined:
        raise results.failed(declined.words, scrub) from None
    except BridgeFault as fault:
        _log.warning("The program of the bridge %s %s.", entry.bridge.name, fault.what)
        raise


def _with_cause(failure: Failure, refusal: Failure | None, bridge: Bridge) -> Failure:
    """A tool that failed after the broker refused a request most likely failed for that."""
    if refusal is None or "detail" not in failure.extras:
        return failure
    extras = {**refusal.extras, "detail": failure.extras["detail"]}
    if mended_by_a_rule(str(extras.get("reason"))):
        extras["fix"] = f"The operator can draft a rule: hermes-gensyn bridge suggest {bridge.name}"
    return Failure(refusal.error_type, refusal.message, **extras)
