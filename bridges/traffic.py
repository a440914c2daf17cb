"""The network of one bridge process: the path of each of its requests.

The first failing check wins: a call is in progress, its caller may still use the bridge, a rule
allows the request, the caller has the scope, it writes nothing to Delphi, the secret may be sent,
the host is not paused, the quota has room. None of those sends anything. What passes goes through
the same broker as a Delphi request, and its reply is scrubbed.
"""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from ..gate import audit
from ..gate.budgets import MINUTE, Counter, Unit
from ..gate.call import DEADLINE_SECONDS, delphi_keys, no_key
from ..gate.explain import as_failure
from ..gate.quota.memory import MemoryStore
from ..gate.runtime import Runtime
from ..gate.settings import BadSetting
from ..policy.bridges import delphi, placeholders
from ..policy.bridges.decide import ParsedRequest, Passed, match_rule
from ..policy.bridges.model import METHODS, Bridge
from ..policy.bridges.request import BridgeRequest, incoming_headers
from ..policy.decide import Allow, decide, key_for
from ..policy.denials import Denial, Failure, raise_if_spent
from ..policy.file import Policy, PolicyError
from ..policy.networks import DEFAULT_NETWORK, Network, Route, endpoints
from ..policy.secrets import long_words
from ..sandbox.confine import bridge as confinement
from ..sandbox.egress.broker import Broker
from ..sandbox.egress.inbound import Inbound
from ..sandbox.egress.messages import Reply, Request
from ..sandbox.egress.transport import Streamed
from . import suggest
from .keys import Keys

# What a program is told when the broker answers in the host's place.

_STATUS = {"forbidden": 403, "config": 403, "rate_limited": 429, "timeout": 504}
# Clients show the message of either code, and retry neither.
_NOT_AVAILABLE, _SERVER_ERROR = -32601, -32000


def _refusal_reply(failure: Failure, reading: ParsedRequest | None = None) -> Reply:
    status, code = _STATUS.get(failure.error_type, 502), failure.code
    opening = "Refused" if status < 500 else "Failed"
    message = f"{opening} at the hermes-gensyn-delphi broker: {failure.message}"
    headers = [("content-type", "application/json"), ("x-broker-reason", code)]
    if wait_ms := failure.extras.get("retry_after_ms"):
        headers.append(("retry-after", str(math.ceil(wait_ms / 1000))))
    # Clients look for the text under one of these two keys.
    answer: object = {"message": message, "error": message, "reason": code}
    with suppress(Denial):
        if reading and reading.asked.body and all("jsonrpc" in call for call in reading.calls):
            number = _NOT_AVAILABLE if failure.error_type == "forbidden" else _SERVER_ERROR
            error = {"code": number, "message": message}
            each = [{"jsonrpc": "2.0", "id": c.get("id"), "error": error} for c in reading.calls]
            status, answer = 200, each if isinstance(reading.json, list) else each[0]
    return Reply(status, headers, json.dumps(answer).encode())


def _only_listens(reading: ParsedRequest | None, failure: Failure) -> bool:
    """An MCP client asks each remote server for a stream of notifications, and takes 405 to mean
    that there is none. Refusing that costs the call nothing, and calls for no new rule."""
    if not (reading and reading.asked.method == "GET" and failure.code == "method_not_allowed"):
        return False
    headers = dict(reading.asked.headers)
    return "mcp-protocol-version" in headers and "text/event-stream" in headers.get("accept", "")


# Refusals cost the program nothing, so without a bound it could flush the audit trail.
RECORDED = Counter("refusals", "", MINUTE, 60)
_FLOOD = Counter("flood", "", MINUTE, 1)
_FLOOD_PAUSE_SECONDS = 0.05  # nor should it keep the host busy

_TIME_TO_REPORT = 0.5  # A request ends this much before its call, so that the call can say why.
_STREAMED = (
    "The host's reply is a stream of events that did not end. The broker passes on only whole"
    " replies, so the program must use plain requests or, for MCP, Streamable HTTP."
)

#: Gives the policy and the caller's role as they are now. Raises if the call must stop.
Recheck = Callable[[], tuple[Policy, Allow]]


@dataclass
class CallTraffic:
    """What one call's requests came to."""

    requests: int = 0
    hosts: list[str] = field(default_factory=list)
    refusal: Failure | None = None  # the last
    refused_host: str | None = None  # The program chose it, so it is for the operator alone.


@dataclass
class _Call:
    """Settings follow the calling thread, so a call reads all it needs when it begins."""

    policy: Policy
    allow: Allow
    deadline: float
    delphi_keys: dict[str, str] = field(repr=False)  # by variable
    bound: dict[str, str | BadSetting] = field(repr=False)  # by variable
    recheck: Recheck | None = None
    tally: CallTraffic = field(default_factory=CallTraffic)


class Traffic:
    def __init__(self, bridge: Bridge, policy: Policy, runtime: Runtime, broker: Broker) -> None:
        self.bridge, self._broker, self._quotas = bridge, broker, runtime.quotas
        self._alert = runtime.alert
        self._settings = settings = runtime.settings
        self._network = self._current(policy)
        self._rules = delphi.rules_of(bridge, self._network)
        self._keys = Keys(settings)
        self._refused: Path = suggest.refused_file(settings, bridge.name)
        self._recorded = MemoryStore()
        self._call: _Call | None = None  # the latest, which may be over
        self._stand_ins: dict[str, str] = {}
        self._scrubber = placeholders.Scrubber({})
        held = (*bridge.placeholders, *(rule.secret.seen_as for rule in self._rules if rule.secret))
        self._placeholders = {variable: placeholders.new() for variable in held}

        self.env = {
            **delphi.preset_variables(bridge, self._network),
            **bridge.env,
            **self._placeholders,
        }
        inbound = Inbound(frozenset(rule.host for rule in self._rules), self)
        self.route = confinement.BrokerRoute(inbound.certificate, inbound.serve)

    def fits(self, policy: Policy) -> bool:
        """Whether the process was started for what the policy now says."""
        same = policy.bridges.get(self.bridge.name) == self.bridge
        return same and self._current(policy) == self._network

    @contextmanager
    def call(
        self, policy: Policy, allow: Allow, deadline: float, recheck: Recheck | None = None
    ) -> Iterator[CallTraffic]:
        """Lets requests through on this caller's behalf. Enter it on the caller's thread."""
        call = _Call(policy, allow, deadline, delphi_keys(self._settings, policy), {}, recheck)
        known = dict.fromkeys(call.delphi_keys.values(), "[redacted]")
        if self._network.rpc_overridden:  # providers put the customer's token in the URL
            path = unquote(endpoints(self._network)[Route.RPC].path)
            known |= dict.fromkeys(long_words(path), "[redacted]")
        for rule in self._rules:
            if not (secret := rule.secret):
                continue
            placeholder = self._placeholders[secret.seen_as]
            if rule.host in delphi.API_HOSTS:
                known |= dict.fromkeys(call.delphi_keys.values(), placeholder)
                continue
            try:
                value = self._keys.bound(secret, call.delphi_keys.values())
                call.bound[secret.env], known[value] = value, placeholder
            except BadSetting as problem:
                call.bound[secret.env] = problem
        if not known.items() <= self._stand_ins.items():
            self._stand_ins |= known  # a replaced secret may still be valid, and still be echoed
            self._scrubber = placeholders.Scrubber(self._stand_ins)
        self._call = call
        try:
            yield call.tally
        finally:
            call.deadline = 0

    def scrub(self, text: str) -> str:
        """The program's own output, without any secret. Raises `Failure`."""
        data = text.encode(errors="surrogatepass")
        return self._scrubbed(data, "result").decode(errors="surrogatepass")

    def answer(self, asked: BridgeRequest) -> Reply:
        reading, call = ParsedRequest(asked), self._call
        sent: list[Request] = []
        try:
            if not call or call.deadline <= time.monotonic():
                raise Denial("no_call")
            if call.recheck:
                call.policy, call.allow = call.recheck()
            return self._relay(match_rule(self._rules, reading), reading, call, sent)
        except Streamed:
            failure = Failure("invalid_response", _STREAMED, reason="streamed")
        except PolicyError:  # Its words may quote the file, which the program must not read.
            failure = Denial("policy_file")
        except Exception as error:
            failure = as_failure(error)
        self._record(failure, call, asked.host, reading, sent=bool(sent))
        reply = _refusal_reply(failure, reading)
        return reply._replace(status=405) if _only_listens(reading, failure) else reply

    def unreadable(self, refusal: Denial, host: str | None) -> Reply:
        self._record(refusal, self._call, host)
        return _refusal_reply(refusal)

    def _relay(
        self, passed: Passed, reading: ParsedRequest, call: _Call, sent: list[Request]
    ) -> Reply:
        needs = delphi.needs(reading, call.policy.networks.values())
        if needs and passed.rule.preset and needs.network not in (None, self._network.name):
            raise Denial("bad_header", "X-Delphi-Mode must be that of the bridge's network.")
        if needs:
            # It is the caller's own request, so a bridge is no way around their role or quota.
            decide(call.policy, call.allow.caller, needs.scopes)
            passed = delphi.read_only(passed, reading)
        filled = self._with_secret(passed, call, needs)
        request = self._addressed(filled, preset_rpc=passed.rule.preset and bool(passed.rule.rpc))
        self._broker.check_pause(request, owner=call.allow.is_owner)
        count = needs.requests if needs else len(reading.calls) if passed.rule.rpc else 1
        unit, bridge = (Unit.REQUESTS, None) if needs else (Unit.BRIDGE_REQUESTS, self.bridge)
        raise_if_spent(self._quotas.reserve(call.policy, call.allow, count, unit, bridge))

        sent.append(request)
        call.tally.requests += count
        if request.host not in call.tally.hosts:
            call.tally.hosts.append(request.host)
        deadline = min(call.deadline - _TIME_TO_REPORT, time.monotonic() + DEADLINE_SECONDS)
        reply = self._broker.send(request, deadline, owner=call.allow.is_owner)

        kept = incoming_headers(reply.headers, signed_in=filled is not passed.request)
        block = "\n".join(f"{name}:{value}" for name, value in kept).encode("latin-1")
        lines = self._scrubbed(block, "reply").decode("latin-1").split("\n") if kept else []
        returned = [(name, value) for name, _, value in (line.partition(":") for line in lines)]
        return Reply(reply.status, returned, self._scrubbed(reply.body, "reply"))

    def _with_secret(
        self, passed: Passed, call: _Call, needs: delphi.Needs | None
    ) -> BridgeRequest:
        request, secret = passed.request, passed.rule.secret
        if not secret:
            return request
        placeholder = self._placeholders[secret.seen_as]
        if not placeholders.holds(placeholders.given(request, secret), placeholder):
            return request
        if needs and needs.network:
            value: str | BadSetting = _delphi_key(call, needs.network)
        else:
            value = call.bound[secret.env]
        if isinstance(value, BadSetting):
            raise value
        return placeholders.swap(request, secret, placeholder, value)

    def _addressed(self, asked: BridgeRequest, *, preset_rpc: bool) -> Request:
        request = Request(
            asked.method,
            asked.host,
            target=asked.target,
            headers=[*asked.headers, ("accept-encoding", "gzip")],
            body=asked.body if asked.body or asked.method in ("POST", "PUT", "PATCH") else None,
            read_errors=True,
        )
        if not preset_rpc:
            return request
        # The operator's own RPC takes the public one's place, and the program never learns of it.
        rpc = endpoints(self._network)[Route.RPC]
        return request._replace(
            host=rpc.host, port=rpc.port, target=rpc.path, private=rpc.overridden
        )

    def _scrubbed(self, data: bytes, what: str) -> bytes:
        try:
            return self._scrubber.scrub(data, "utf-8" if what == "result" else "ascii")
        except placeholders.Leak:
            name = self.bridge.name
            self._alert(
                f"bridge_secret:{name}",
                f"A {what} of the bridge {name} held part of a secret, and was withheld. Its host"
                " echoes the secret, or someone is guessing at it. If this recurs, replace it.",
            )
            message = f"The {what} was withheld, because it held part of a secret."
            raise Failure("internal", message, reason=f"secret_in_{what}") from None

    def _record(
        self,
        failure: Failure,
        call: _Call | None,
        host: str | None,
        reading: ParsedRequest | None = None,
        *,
        sent: bool = False,
    ) -> None:
        if not call:
            return
        reason, matters = failure.code, not _only_listens(reading, failure)
        if matters:
            call.tally.refusal, call.tally.refused_host = failure, host
        if self._recorded.reserve([RECORDED], 1):
            if self._recorded.reserve([_FLOOD], 1):
                time.sleep(_FLOOD_PAUSE_SECONDS)
                return
            reason, reading = "too_many_refusals", None
        method = reading.asked.method if reading and reading.asked.method in METHODS else None
        audit.note(
            call.policy,
            call.allow,
            f"bridge:{self.bridge.name}",
            failure,
            decision="allowed" if sent and reason != "private_address" else "refused",
            reason=reason,
            request={"host": host, "method": method},
        )
        if (
            matters
            and reading
            and (described := suggest.describe_refused(reading, failure, self._placeholders))
        ):
            suggest.keep_refused(self._refused, described)

    def _current(self, policy: Policy) -> Network:
        """Only the preset needs the setting to be right."""
        with suppress(*() if self.bridge.preset else (BadSetting,)):
            return policy.network(self._settings.network())
        return policy.network(DEFAULT_NETWORK)


def _delphi_key(call: _Call, network: str) -> str | BadSetting:
    variable = key_for(call.policy, call.allow, network)
    return call.delphi_keys.get(variable) or no_key(variable, call.policy.network(network))
