"""The path of every call, to one of our tools or to a bridge's.

The first failing check wins: the tool's name, its arguments, the policy file, the caller's scopes.
Then the tool makes its own checks and does its work. However it ends, there is one audit event.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..policy.decide import Allow, decide
from ..policy.denials import Denial, Failure
from ..policy.file import DEFAULT, Policy, PolicyError
from ..policy.file.callers import Caller
from ..policy.grants import Scope
from ..policy.untrusted import text_allowance
from . import audit
from .call import Call, Trace
from .declaration import Tool
from .explain import as_failure, for_guest, unknown_tool
from .results import now, ordered, timestamp
from .runtime import Runtime, Runtimes
from .settings import BadSetting
from .whatsapp_ids import joined

# What the sanitizer changed in a result: by whose text it was, then by class.
Findings = Callable[[dict[str, Any]], Mapping[str, Mapping[str, int]]]


class Operation(Protocol):
    """What the pipeline can run: a `Tool`, a bridge's tool, or a bridge's script."""

    @property
    def name(self) -> str: ...

    def parse(self, sent: object) -> Any: ...

    def scopes(self, arguments: Any) -> Iterable[Scope]: ...

    def answer(self, call: Call, arguments: Any) -> dict[str, Any]: ...


@dataclass
class _Attempt:
    """How far a call has come."""

    caller: Caller
    tool: str = "unknown"
    policy: Policy | None = None  # None while the file is broken
    trace: Trace = field(default_factory=Trace)


class Pipeline:
    """`find_bridged` gives the tool of a name that is not among `tools`, if a bridge has one."""

    def __init__(
        self,
        runtimes: Runtimes[Runtime],
        tools: Mapping[str, Tool[Any]],
        find_bridged: Callable[[Policy, str], Operation | None],
        findings: Findings,
    ) -> None:
        self._runtimes, self._tools = runtimes, tools
        self._find_bridged, self._findings = find_bridged, findings

    def call(self, name: object, sent: object, caller: Caller | str) -> dict[str, Any]:
        """Never raises: a failure is a result too."""
        return self.run(name if isinstance(name, str) else "", sent, caller)

    def run(self, tool: Operation | str, sent: object, caller: Caller | str) -> dict[str, Any]:
        """The same for a tool, or its name."""
        attempt, failure = _Attempt(Caller.of(caller)), None
        try:
            with text_allowance(lambda: bool(attempt.policy and attempt.policy.links == "defang")):
                result = self._answer(tool, sent, attempt)
        except Exception as error:
            failure = self._explained(error, attempt.caller)
            result = failure.result(attempt.tool)
        if isinstance(failure, BadSetting):
            result["needed_for"] = attempt.tool
            with suppress(OSError):  # This loads the other tools, which takes descriptors.
                keyless = [x.name for x in self._tools.values() if x.works_without_key]
                result["works_without_key"] = keyless
        self._record(attempt, result, failure)
        shown: dict[str, Any] = ordered(result)
        return shown

    def whoami(self, caller: Caller | str) -> dict[str, Any]:
        try:
            runtime = self._runtimes.current()
            policy = runtime.policy()
            allow = decide(policy, joined(policy, caller, runtime.home))
            remaining = runtime.quotas.remaining(policy, allow)
        except Exception as error:
            return self._explained(error, Caller.of(caller)).result("whoami")
        return {
            "ok": True,
            "caller": allow.caller.id,
            "role": allow.role,
            "reason": allow.reason,
            "scopes": [scope.value for scope in Scope if scope in allow.scopes],
            "remaining": remaining,
        }

    def _answer(self, tool: Operation | str, sent: object, attempt: _Attempt) -> dict[str, Any]:
        if isinstance(tool, str) and tool in self._tools:
            attempt.tool = tool
            tool = self._tools[tool]
        elif not isinstance(tool, str):
            attempt.tool = tool.name
        try:
            # It is read before the arguments, since it names the file that records their refusal.
            runtime = self._runtimes.current()
            attempt.policy = policy = runtime.policy()
        except (PolicyError, Failure):
            if not isinstance(tool, str):
                tool.parse(sent)  # A mistake in the arguments is still reported first.
            raise
        attempt.caller = joined(policy, attempt.caller, runtime.home)
        found = self._find_bridged(policy, tool) if isinstance(tool, str) else tool
        if found is None:
            raise unknown_tool(self._tools)
        attempt.tool, arguments = found.name, found.parse(sent)
        allow = decide(policy, attempt.caller, found.scopes(arguments))
        call = Call(allow, policy, runtime, self._runtimes.upstream(), attempt.trace)
        result = found.answer(call, arguments)
        as_of = now() if call.as_of is None else timestamp(call.as_of)
        envelope = {"ok": True, "tool": found.name, "network": call.trace.network, "as_of": as_of}
        # The edge repeats the time inside its result, so it may bring its own `as_of`.
        return envelope | result

    def _explained(self, error: Exception, caller: Caller) -> Failure:
        failure = as_failure(error)
        if (plain := for_guest(failure)) is failure:
            return failure
        runtime = self._runtimes.current()
        if isinstance(error, PolicyError):
            runtime.alert("policy_file", failure.message)
        return failure if decide(runtime.last_good_policy, caller).is_owner else plain

    def _record(self, attempt: _Attempt, result: dict[str, Any], failure: Failure | None) -> None:
        policy, trace = attempt.policy or DEFAULT, attempt.trace
        if not audit.is_listening(policy):
            return
        if attempt.policy is None:
            who = Allow(attempt.caller, audit.NO_ROLE, "", frozenset())
        else:
            about = failure.about if isinstance(failure, Denial) else None
            suspect = next((x for x in attempt.caller.suspects if x.id == about), None)
            who = decide(policy, suspect or attempt.caller)
        audit.note(
            policy,
            who,
            attempt.tool,
            failure,
            decision="allowed" if trace.allowed else "refused",
            network=trace.network,
            routes=list(dict.fromkeys(endpoint.route.value for endpoint in trace.sent)),
            hosts=list(dict.fromkeys([*(endpoint.host for endpoint in trace.sent), *trace.hosts])),
            requests=trace.requests,
            findings=self._findings(result),
            matched=trace.matched,
            duration_ms=(time.monotonic() - trace.started) * 1000,
        )
