"""A bridge's tool, as the pipeline runs it.

The first failing check wins: role, name, pin, arguments, quota, `read`, a place in the queue. None
of those starts a process or spends anything. The role is checked again for as long as the call
lasts, so a ban ends it.
"""

import logging
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..base import forks
from ..gate import admission
from ..gate.budgets import Unit
from ..gate.call import Call
from ..gate.pipeline import Pipeline
from ..gate.runtime import Runtime, Runtimes
from ..policy.bridges.model import Bridge
from ..policy.decide import Allow, decide, require_bridge
from ..policy.denials import Denial, Failure, needs_rule, raise_if_spent
from ..policy.file import Policy, PolicyError, Role
from ..policy.file.callers import LOCAL, is_anonymous
from ..policy.untrusted import text_allowance
from ..sandbox.confine.bridge import BridgeSandbox
from . import pins, results, schemas
from .client import BridgeFault, Declined, Json
from .pins import ListedTool, declared, listed
from .script import Script
from .session import Session, Survey, profile_of, program_of, survey
from .session_pool import Sessions
from .traffic import Traffic

_log = logging.getLogger(__name__)


class Bridges:
    """Thread-safe. `taken` holds the names of all other tools."""

    def __init__(
        self, pipeline: Pipeline, runtimes: Runtimes[Runtime], taken: Container[str]
    ) -> None:
        self._pipeline, self._runtimes, self._taken = pipeline, runtimes, taken
        self._sessions: forks.PerProcess[Sessions[Session]] = forks.PerProcess(Sessions)
        self._profiles: dict[
            object, tuple[object, BridgeSandbox]
        ] = {}  # each remembers its self-check

    def offered(self, caller: str) -> list[dict[str, Any]]:
        """The schemas of the tools that are open to this caller."""
        try:
            policy = self._runtimes.current().policy()
        except PolicyError:
            return []
        return self.offered_to(policy, policy.roles[decide(policy, caller).role])

    def offered_to(self, policy: Policy, role: Role) -> list[dict[str, Any]]:
        tools = pins.offered(policy, self._runtimes.current().data_dir, self._taken)
        return [schema for entry, schema in tools if role.has_bridge(entry.bridge.name)]

    def find(self, policy: Policy, name: str) -> "BridgedTool | None":
        entries = listed(policy.bridges.values(), self._taken)
        return next((BridgedTool(name, x, self) for x in entries if x.name == name), None)

    def survey(self, name: str) -> Survey:
        runtime = self._runtimes.current()
        policy = runtime.policy()
        return survey(declared(policy, name), policy, runtime, self._runtimes.upstream())

    def run(self, name: str, words: Sequence[str]) -> dict[str, Any]:
        return self._pipeline.run(Script(name), words, LOCAL)

    def close(self) -> None:
        self._sessions().close()

    @contextmanager
    def session(self, call: Call, bridge: Bridge) -> Iterator[Session]:
        """This caller's own process of the bridge, once there is a place for it."""
        policy, allow, runtime, deadline = (
            call.policy,
            call.allow,
            call.runtime,
            call.trace.deadline,
        )
        profile, caller, broker = self._profile(call, bridge), allow.caller, call.upstream.broker
        queue = call.upstream.admission().queue(
            ("bridge", bridge.name), owner=allow.is_owner, role=allow.role, tiers=policy.tiers
        )
        with queue as ticket:
            ticket.wait(deadline)
            patience = time.monotonic() + admission.GUEST_WAIT_SECONDS
            with self._sessions().lend(
                # What a program remembers from a direct message must not come up in a group.
                (runtime, bridge.name, caller.id, caller.overheard),
                lambda: Session(profile, Traffic(bridge, policy, runtime, broker)),
                lambda session: session.profile is profile and session.traffic.fits(policy),
                owner=allow.is_owner,
                until=deadline if allow.is_owner else patience,
                # Many people share such an id, so what one of them leaves must not reach the next.
                keep=not is_anonymous(caller.id),
            ) as session:
                yield session

    def _profile(self, call: Call, bridge: Bridge) -> BridgeSandbox:
        key, policy = (call.runtime, bridge.name), call.policy
        made_for = program_of(bridge, policy, call.settings), policy.sandbox.backend
        if key not in self._profiles or self._profiles[key][0] != made_for:
            profile = profile_of(bridge, policy, call.settings)
            profile.check()
            self._profiles[key] = made_for, profile
        return self._profiles[key][1]


@dataclass(frozen=True)
class BridgedTool:
    name: str
    entry: ListedTool
    bridges: Bridges

    def parse(self, sent: object) -> object:
        """They are checked later, so that only a role with the bridge learns its schema."""
        return sent

    def scopes(self, sent: object) -> tuple[()]:
        """A request to Delphi needs one, and is checked when the program makes it."""
        return ()

    def answer(self, call: Call, sent: object) -> dict[str, Any]:
        bridge, quotas, trace = self.entry.bridge, call.runtime.quotas, call.trace
        one_call = call.policy, call.allow, 1, Unit.BRIDGE_CALLS, bridge
        require_bridge(call.policy, call.allow, bridge.name)
        pin = pins.pin_of(self.entry, call.runtime.data_dir)
        given = schemas.parse_arguments(pins.shown(self.entry, pin).restored(sent), pin.parameters)
        # It is asked again after the wait. Asked now, a refusal costs no wait.
        raise_if_spent(quotas.check(*one_call))
        trace.network = call.settings.network() if bridge.preset else None
        recheck, links = partial(_recheck, call, bridge), bridge.links or call.policy.links
        with (
            self.bridges.session(call, bridge) as session,
            text_allowance(lambda: links == "defang"),
        ):
            recheck()
            raise_if_spent(quotas.check(*one_call))
            session.watch = recheck
            with session.traffic.call(call.policy, call.allow, trace.deadline, recheck) as tally:
                trace.allowed = True
                try:
                    answer = _ask(session, self.entry, pin, given, trace.deadline)
                    recheck()
                except Failure as failure:
                    trace.allowed = not isinstance(failure, Denial)
                    raise _with_cause(failure, tally.refusal, session) from None
                finally:
                    trace.requests, trace.hosts = tally.requests, list(tally.hosts)
                    if not tally.requests:
                        quotas.reserve(*one_call)
        # A program may pass a refusal off as an empty answer.
        refused = {"refused": tally.refusal.message} if tally.refusal else {}
        return {"bridge": bridge.name, **answer, **refused}


def _recheck(call: Call, bridge: Bridge) -> tuple[Policy, Allow]:
    policy, allow = call.runtime.recheck(call.allow)
    require_bridge(policy, allow, bridge.name)
    if policy.bridges.get(bridge.name) != bridge:
        raise Denial("changed", "The bridge's table was edited during the call.", retryable=True)
    return policy, allow


def _ask(session: Session, entry: ListedTool, pin: pins.Pin, given: Json, deadline: float) -> Json:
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


def _with_cause(failure: Failure, refusal: Failure | None, session: Session) -> Failure:
    """A tool that failed after the broker refused a request most likely failed for that."""
    detail = failure.extras.get("detail")
    if not (detail or isinstance(failure, BridgeFault)):
        return failure
    if refusal is None:
        if hint := session.hint(detail["text"] if detail else session.last_words):
            failure.extras["fix"] = hint
        return failure
    if not detail:  # The process is gone, which its caller must still be told.
        failure.extras["refused"] = refusal.message
        return failure
    extras = {**refusal.extras, "detail": detail, "omitted": failure.extras["omitted"]}
    name = session.traffic.bridge.name
    if needs_rule(refusal):
        extras["fix"] = f"The operator can draft a rule: hermes-gensyn bridge suggest {name}"
    return Failure(refusal.error_type, refusal.message, **extras)
