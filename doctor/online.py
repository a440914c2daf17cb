"""`--online`: one request to each route of the current network, through the broker and a worker.

No quota is charged. Of a reply, only fixed words and numbers are shown.
"""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from .. import node as scripts
from ..gate.budgets import MINUTE, Counter
from ..gate.explain import as_failure
from ..gate.quota.shared import SharedStore
from ..gate.settings import BadSetting, Settings
from ..policy.file import Policy
from ..policy.file.model import MEMORY
from ..policy.file.values import masked
from ..policy.networks import Endpoint, Network, Route, endpoints
from ..policy.reads import RPC, Fields, GraphRead, Query, RestRead, request_id
from ..sandbox.confine import Unavailable
from ..sandbox.egress.broker import Broker
from ..sandbox.fault import UpstreamFault
from ..sandbox.pool import Pool
from ..sandbox.reader import parse_reply
from .audited import Borrowed, in_env
from .check import Check, Status
from .environment import key_users

TIMEOUT = 10.0
_WORKER_SECONDS = 15.0
_RPC_THROTTLED, _RPC_FAILED = (429, -32005, -32017), -32603  # JSON-RPC error codes
NOBODY = "0x" + "0" * 40

_AGAIN = "Should this fail later, run doctor --online again before you change anything."
_OF_HERMES = ".hermes"  # after a variable's name: its value in Hermes, where the shell has another
_REACH = "Check DNS, the firewall and HTTPS_PROXY, then try again."
_CAUSES = {
    "deadline": ("did not answer in time, so it is down or blocked on the way", _REACH),
    "connection": ("could not be reached, so it is down or blocked on the way", _REACH),
    "certificate": ("has a certificate that is not trusted", "Check SSL_CERT_FILE and the clock."),
    "private_address": ("resolves to a private address", "Check DNS and the hosts file."),
    "proxy_setting": ("was not tried", "Mend HTTPS_PROXY."),
    "certificate_setting": ("was not tried", "Mend SSL_CERT_FILE or SSL_CERT_DIR."),
}
_REFUSED = "Waiting will not help. Update the plugin, in case the address has changed."
_THROTTLED = "Try again in a minute, or lower [limits]."
_ODD_REPLY = ("gave a reply of the wrong shape", "Try again later, or update the plugin.")


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    network = policy.network(settings.network())
    keys = dict(_usable_keys(settings, policy, network))
    routes = endpoints(network)
    pool = Pool(policy.sandbox.backend, settings.environ, scripts.WORKER)
    with (
        closing(pool),
        closing(Broker(settings.environ)) as broker,
        ThreadPoolExecutor(3) as threads,
    ):
        try:
            pool.ensure()
        except Unavailable as refusal:
            raise as_failure(refusal) from None
        probe = _Probe(broker, pool, network, keys)
        # Each service apart, so that one which hangs does not hold up the others.
        keyless = [threads.submit(probe.keyless, e) for e in routes.values() if not e.key]
        yield from probe.api()
        yield from _untried(settings, policy, network, keys)
        yield from (future.result() for future in keyless)
    if policy.limits.store != MEMORY:
        yield _store(policy.limits.store)


def _usable_keys(settings: Settings, policy: Policy, network: Network) -> Iterator[tuple[str, str]]:
    for variable in key_users(policy, network.name):
        try:
            if variable and (key := settings.key(variable)):
                yield variable, key
            if variable and isinstance(settings, Borrowed) and settings.same_network:
                theirs = Settings(settings.hermes).key(variable)
                if theirs and theirs != settings.key(variable):
                    yield f"{variable}{_OF_HERMES}", theirs
        except BadSetting:
            continue  # `_untried` fails it


def _untried(
    settings: Settings, policy: Policy, network: Network, tried: dict[str, str]
) -> Iterator[Check]:
    """A key that calls would send, and that was not sent here, is not known to work."""
    hermes = Settings(settings.hermes) if isinstance(settings, Borrowed) else settings
    for variable in filter(None, key_users(policy, network.name)):
        name, place = f"online.key.{variable}", in_env(settings, variable)
        theirs = (hermes.get(variable) or "").strip()
        if variable not in tried:
            detail = f"{variable} was not tried: it is not set for {network.name}, or is no key."
            fix = f"Get a key at {network.keys_url} and set {variable} in {place.file}."
            yield Check(name, "fail", detail, fix, place)
        elif theirs and theirs not in tried.values():
            detail = f"Hermes has another {variable}, which was not tried."
            yield Check(name, "fail", detail, "hermes gensyn doctor --online", place)


class _Probe:
    def __init__(self, broker: Broker, pool: Pool, network: Network, keys: dict[str, str]) -> None:
        self._broker = broker
        self._pool = pool
        self._network = network
        self._keys = keys
        self._market = NOBODY  # until the list names a real one

    def api(self) -> Iterator[Check]:
        """The first key tries each route. Each further key tries the list."""
        routes = [e for e in endpoints(self._network).values() if e.key]
        if not self._keys:
            fix = "Set a key, as the api_key check says."
            yield from (
                Check(f"online.{e.route}", "warn", "Not tried: no key.", fix) for e in routes
            )
        for index, variable in enumerate(self._keys):
            for endpoint in routes[:1] if index else routes:
                name = f"online.{endpoint.route}" + (f".{variable}" if index else "")
                yield Check(name, *self._ask(endpoint, variable))

    def keyless(self, endpoint: Endpoint) -> Check:
        status, detail, fix = self._ask(endpoint, None)
        if endpoint.route is Route.RPC and status != "pass" and "rpc_url" not in fix:
            fix = f"{fix} {self._other_rpc(endpoint)}"
        return Check(f"online.{endpoint.route}", status, detail, fix)

    def _other_rpc(self, rpc: Endpoint) -> str:
        setting = f"rpc_url under [networks.{self._network.name}]"
        if rpc.host in self._network.former_rpc_hosts:
            return f"Gensyn has left this host: remove {setting} from the policy."
        if rpc.overridden:
            return f"Or correct {setting} in the policy, or remove it to use the public RPC."
        return f"Or set {setting} in the policy to another node of chain {self._network.chain_id}."

    def _ask(self, endpoint: Endpoint, variable: str | None) -> tuple[Status, str, str]:
        target, body, shape = self._request(endpoint)
        try:
            with self._pool.worker(time.monotonic() + _WORKER_SECONDS) as worker:
                raw = self._broker.fetch(
                    endpoint,
                    target,
                    body,
                    key=self._keys[variable] if variable else None,
                    secrets=list(self._keys.values()),
                    deadline=time.monotonic() + TIMEOUT,
                    owner=True,
                )
                reply = parse_reply(worker, raw, shape, time.monotonic() + _WORKER_SECONDS)
            # A server that refuses a request unread cannot repeat its id, and gives no result.
            if body and "result" in reply and reply.get("id") != body.get("id"):
                raise UpstreamFault("malformed")
            status, what, fix = self._judge(endpoint.route, reply, variable)
        except UpstreamFault as fault:
            status, what, fix = self._explain(endpoint.route, fault, variable)
        return status, f"{endpoint.host} {what}.", fix

    def _request(self, endpoint: Endpoint) -> tuple[str, dict[str, Any] | None, Fields]:
        if endpoint.route is Route.RPC:
            body = {"jsonrpc": "2.0", "id": request_id(), "method": "eth_chainId", "params": []}
            return endpoint.path, body, RPC
        if not endpoint.key:
            return endpoint.path, GraphRead(endpoint.route, Query.META, {}).body, Query.META.shape
        params = {
            Route.MARKETS: {"limit": "1"},
            Route.MARKET: {"address": self._market},
            Route.POSITIONS: {"wallet": NOBODY, "limit": "1"},
        }
        read = RestRead(endpoint.route, params[endpoint.route])
        return read.target(endpoint.path), None, read.shape

    def _judge(self, route: Route, reply: object, variable: str | None) -> tuple[Status, str, str]:
        match route, reply:
            case Route.RPC, {"error": {"code": int(code)}} if abs(code) < 2**31:
                if code in _RPC_THROTTLED:
                    return "warn", f"is throttling us (JSON-RPC error {code})", _THROTTLED
                if code == _RPC_FAILED:
                    return "fail", f"is down (JSON-RPC error {code})", "Try again later."
                return "fail", f"is up, but refuses us (JSON-RPC error {code})", _REFUSED
            case Route.RPC, {"result": str(chain)} if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", chain):
                found, name, wanted = int(chain, 16), self._network.name, self._network.chain_id
                fix = f"rpc_url under [networks.{name}], if set, must be a node of chain {wanted}."
                if found != wanted:
                    return "fail", f"serves chain {found}, not {wanted}", fix
                return "pass", f"serves chain {found}", fix
            case (
                Route.SUBGRAPH | Route.LEGACY_SUBGRAPH,
                {"data": {"_meta": {"block": {"number": int(block)}} as meta}},
            ) if 0 <= block < 2**64:
                if meta.get("hasIndexingErrors"):
                    return "warn", "reports indexing errors", "Only Gensyn can mend the subgraph."
                return "pass", f"has indexed up to block {block}", _AGAIN
            case Route.MARKETS, {"markets": [{"id": str(market)}, *_]}:
                if re.fullmatch(r"0x[0-9a-fA-F]{40}", market):
                    self._market = market
            case (
                (Route.MARKETS, {"markets": list() | None})
                | (Route.MARKET, {"id": str()})
                | (Route.POSITIONS, {"positions": list() | None})
            ):
                pass
            case _:
                return "fail", *_ODD_REPLY
        return "pass", f"accepts {variable}", _AGAIN

    def _explain(
        self, route: Route, fault: UpstreamFault, variable: str | None
    ) -> tuple[Status, str, str]:
        if variable and fault.status in (401, 403):
            fix = f"Keys belong to one network. Get one for {self._network.name} at "
            return "fail", f"refuses {variable} ({fault.status})", fix + self._network.keys_url
        if route is Route.MARKET and self._market == NOBODY and fault.status == 404:
            return "pass", "answers, with no listed market to ask about", _AGAIN
        if fault.cause == "throttled":
            return "warn", "is throttling us (429)", _THROTTLED
        if fault.status and (fault.status >= 500 or fault.status in (408, 425)):
            return "fail", f"is down (HTTP {fault.status})", "Try again later."
        if fault.status:
            return "fail", f"is up, but refuses us (HTTP {fault.status})", _REFUSED
        return "fail", *_CAUSES.get(fault.cause, _ODD_REPLY)


def _store(url: str) -> Check:
    fix = "store under [limits] must name a running Valkey or Redis that lets us run scripts."
    try:
        with closing(SharedStore(url)) as store:
            store.used([Counter("total", "", MINUTE, 0)])
    except ConnectionError as error:
        detail = f"{masked(url)} cannot be used ({error}), so every guest is refused."
        return Check("online.store", "fail", detail, fix)
    return Check("online.store", "pass", f"{masked(url)} answers.", fix)
