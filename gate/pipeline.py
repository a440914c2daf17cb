"""The path of every call.

The first failing check wins: arguments, policy file, scope, network, wallet, key. Then come the
checks of the call's `Line`: at once, or for a tool that may answer from a copy, at its first read.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import node as scripts
from ..policy.allowance import text_allowance
from ..policy.decide import Allow, Deny, decide, key_for, key_variable, key_variables
from ..policy.file import DEFAULT, OWNER, Policy, PolicyError, PolicySource
from ..policy.file.callers import canonical
from ..policy.routes import Endpoint
from ..policy.scopes import Scope
from ..sandbox import forks
from ..sandbox.egress.broker import Broker
from ..sandbox.pool import Pool
from .admission import Admission
from .arguments import Arguments
from .audit import NO_ROLE, AuditEvent, AuditTrail
from .budgets import Unit
from .call import Call, Kept
from .declaration import Tool
from .encoding import ordered
from .explain import allowed, as_failure, for_guest, forbidden, unknown_tool, within
from .failure import Failure
from .inspection import holds_secret
from .line import Line
from .people import joined, needs_joining
from .quota import Quotas
from .results import Result, now, timestamp
from .settings import WALLET, BadSetting, Settings
from .trouble import Alert, Trouble

DEADLINE_SECONDS = 25.0

# What the sanitizer changed in a result: by whose text it was, then by class.
Findings = Callable[[dict[str, Any]], Mapping[str, Mapping[str, int]]]


@dataclass
class _Tenant:
    """What belongs to one policy file. Hermes profiles that share a process have one each."""

    source: PolicySource
    quotas: Quotas
    trouble: Trouble
    last_good: Policy = DEFAULT  # says who may read why the file is broken
    kept: forks.PerProcess[Kept] = field(default_factory=lambda: forks.PerProcess(dict))

    def policy(self) -> Policy:
        self.last_good = policy = self.source.current()
        return policy


@dataclass
class Trace:
    """What the audit event needs, filled in as the call goes."""

    caller: str
    started: float
    policy: Policy = DEFAULT
    role: str = ""
    network: str | None = None
    allowed: bool = False
    requests: int = 0
    sent: list[Endpoint] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)  # a bridge's, which have no route


class Shared(NamedTuple):
    """What a bridge's calls share with all others, so that a bridge is no way around a limit."""

    source: PolicySource
    quotas: Quotas
    broker: Broker
    audit: AuditTrail
    admission: Admission
    trouble: Trouble


class Pipeline:
    def __init__(
        self, tools: Mapping[str, Tool[Any]], settings: Settings, findings: Findings
    ) -> None:
        self.alert: Alert | None = None  # tells the owner of trouble; set it before any call
        self._tools = tools
        self._findings = findings
        self._settings = settings
        self._broker = Broker(settings.environ)
        self._admission = forks.PerProcess(Admission)
        self._audit = AuditTrail()
        self._lock = forks.Lock()
        self._tenants: dict[object, _Tenant] = {}
        self._pools: forks.PerProcess[dict[str, Pool]] = forks.PerProcess(dict)

    def call(self, name: object, sent: object, caller: str) -> dict[str, Any]:
        tool = self._tools.get(name) if isinstance(name, str) else None
        label = tool.name if tool else "unknown"
        return self.run(label, caller, lambda trace: self._call(tool, sent, trace))

    def run(
        self, label: str, caller: str, work: Callable[[Trace], dict[str, Any]]
    ) -> dict[str, Any]:
        """The result of `work`, or of its failure, with one audit event either way."""
        trace = Trace(self._person(caller), time.monotonic())
        try:
            with text_allowance(lambda: trace.policy.links == "defang"):
                result = work(trace)
        except Exception as error:
            result = self._failure(error, trace.caller).result(label)
        self._record(label, result, trace)
        shown: dict[str, Any] = ordered(result)
        return shown

    def shared(self) -> Shared:
        tenant = self._tenant()
        parts = self._broker, self._audit, self._admission()
        return Shared(tenant.source, tenant.quotas, *parts, tenant.trouble)

    def whoami(self, caller: str) -> dict[str, Any]:
        try:
            tenant = self._tenant()
            policy = tenant.policy()
            allow = allowed(decide(policy, self._person(caller), ()))
            remaining = tenant.quotas.remaining(policy, allow)
        except Exception as error:
            return self._failure(error, caller).result("whoami")
        return {
            "ok": True,
            "caller": allow.caller,
            "role": allow.role,
            "reason": allow.reason,
            "scopes": [scope.value for scope in Scope if scope in allow.scopes],
            "remaining": remaining,
        }

    def close(self) -> None:
        """Ends workers, connections and copies. Counters stay, so it is no way round a quota."""
        with self._lock:
            pools = self._pools().copy()
            self._pools().clear()
            tenants = list(self._tenants.values())
        for pool in pools.values():
            pool.close()
        for tenant in tenants:
            tenant.quotas.close()
            tenant.kept().clear()
        self._broker.close()

    def _call(self, tool: Tool[Any] | None, sent: object, trace: Trace) -> dict[str, Any]:
        # Read ahead of the arguments, since it names the file that records their refusal.
        closed: Exception | None = None
        try:
            tenant = self._tenant()
            trace.policy = tenant.policy()
        except (PolicyError, Failure) as error:
            closed = error
            trace.caller, trace.role = canonical(trace.caller), NO_ROLE
        if tool is None:
            raise unknown_tool(self._tools)
        arguments: Arguments = tool.arguments.parse(sent)
        if closed:
            raise closed
        grant = tool.grants[arguments.form]
        decision = decide(trace.policy, trace.caller, grant.scopes)
        trace.caller, trace.role = decision.caller, decision.role
        allow = allowed(decision)
        try:
            trace.network = self._settings.network()
        except BadSetting:
            if grant.routes:
                raise

        secrets = self._secrets(trace.policy)
        call = Call(allow, trace.policy, self._settings, secrets, tenant.kept())
        if Scope.OWN_WALLET in grant.scopes:
            call.own_wallet = self._own_wallet()
        if grant.routes:
            answer = self._run_confined(tool, arguments, call, tenant, trace)
        else:
            trace.allowed = True
            answer = tool.run(call, arguments)

        result = answer.model_dump()
        if holds_secret(result, call.secrets):
            message = "The result was withheld, because it held part of the API key."
            raise Failure("internal", message, reason="secret_in_result")
        as_of = now() if call.as_of is None else timestamp(call.as_of)
        # The edge repeats this time inside its result, so it may bring its own.
        return {"ok": True, "tool": tool.name, "network": trace.network, "as_of": as_of, **result}

    def _run_confined(
        self, tool: Tool[Any], arguments: Arguments, call: Call, tenant: _Tenant, trace: Trace
    ) -> Result:
        policy, allow, quotas = call.policy, call.allow, tenant.quotas
        grant = tool.grants[arguments.form].within(allow.scopes)
        network = policy.network(str(trace.network))
        line = Line(
            policy,
            allow,
            grant,
            network,
            trace.started + DEADLINE_SECONDS,
            quotas,
            self._broker,
            self._admission(),
            lambda: self._pool(policy.sandbox.backend),
            self._key(policy, allow, network.name) if grant.needs_key else None,
            call.secrets,
            trace.sent,
        )
        call.connect(line)
        try:
            if tool.copies:
                within(quotas.check(policy, allow, 1, Unit.COPIES))
            else:
                line.open(grant.needed_routes)
            answer = tool.run(call, arguments)
        finally:
            line.release()
            trace.allowed, trace.requests = bool(line.paid), line.paid
            tenant.trouble.note(network, key_variable(policy, allow.role, network.name), line.reads)
        if not line.paid:
            within(quotas.reserve(policy, allow, 1, Unit.COPIES))
        trace.allowed = True
        return answer

    def _failure(self, error: Exception, caller: str) -> Failure:
        failure = as_failure(error)
        if (plain := for_guest(failure)) is failure:
            return failure
        if isinstance(error, PolicyError) and self.alert:
            self.alert("policy", failure.message)
        is_owner = decide(self._tenant().last_good, caller, ()).role == OWNER
        return failure if is_owner else plain

    def _person(self, caller: str) -> str:
        if not needs_joining(caller):
            return caller
        try:
            return joined(self._tenant().source.current(), caller, self._settings.home)
        except (PolicyError, Failure):
            return caller  # the call meets the same fault, and reports it

    def _tenant(self) -> _Tenant:
        where = self._settings.policy_path()
        with self._lock:
            if where not in self._tenants:
                trouble = Trouble(self.alert or (lambda *_: None))
                quotas = Quotas(self.alert, self._settings.data_dir())
                self._tenants[where] = _Tenant(PolicySource(*where), quotas, trouble)
            return self._tenants[where]

    def _pool(self, backend: str) -> Pool:
        with self._lock:
            pools = self._pools()
            if backend not in pools:
                pools[backend] = Pool(backend, self._settings.environ, scripts.WORKER)
            return pools[backend]

    def _secrets(self, policy: Policy) -> frozenset[str]:
        keys = set()
        for variable in key_variables(policy):
            try:
                keys.add(self._settings.key(variable))
            except BadSetting:
                continue  # never sent, and reported by the calls that need it
        return frozenset(filter(None, keys))

    def _key(self, policy: Policy, allow: Allow, network: str) -> str:
        variable = key_for(policy, allow, network)
        if isinstance(variable, Deny):
            raise forbidden(variable)
        if key := self._settings.key(variable):
            return key
        fix = f"Keys for {network} are issued at {policy.network(network).keys_url}"
        raise BadSetting(variable, "absent", fix)

    def _own_wallet(self) -> str:
        if wallet := self._settings.wallet():
            return wallet
        raise BadSetting(WALLET, "absent", "Set it to a public address, or pass `wallet`.")

    def _record(self, tool: str, result: dict[str, Any], trace: Trace) -> None:
        if not self._audit.listening(trace.policy.audit.file):
            return
        if not trace.role:
            decision = decide(trace.policy, trace.caller, ())
            trace.caller, trace.role = decision.caller, decision.role
        outcome = result.get("error_type", "ok")
        detail = result.get("limit") or result.get("reason") or outcome
        event = AuditEvent(
            caller=trace.caller,
            role=trace.role,
            tool=tool,
            decision="allowed" if trace.allowed else "refused",
            reason="granted" if result["ok"] else detail,
            outcome=outcome,
            network=trace.network,
            routes=list(dict.fromkeys(endpoint.route.value for endpoint in trace.sent)),
            hosts=list(dict.fromkeys([*(endpoint.host for endpoint in trace.sent), *trace.hosts])),
            requests=trace.requests,
            findings=self._findings(result),
            duration_ms=(time.monotonic() - trace.started) * 1000,
        )
        self._audit.record(event, trace.policy.audit.file)
