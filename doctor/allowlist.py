"""The allowlist as rows: what our tools and each bridge may reach, and with which secrets."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from urllib.parse import urlsplit

from ..bridges.keys import Keys
from ..chat.contract import URL_SETTING, ChatError
from ..chat.request import server_url
from ..gate.call import delphi_keys
from ..gate.settings import BadSetting, Settings
from ..policy.bridges import delphi, risks
from ..policy.bridges.model import Bridge, Rule, Secret
from ..policy.denials import Failure
from ..policy.file import Policy
from ..policy.file.values import masked
from ..policy.networks import DEFAULT_NETWORK, Network, Route, endpoints
from ..policy.secrets import long_words, without_tokens
from ..tools.catalog import TOOLS
from .check import Check, Place

# The allowlist as rows: the broker's own table, with the tools that are granted each route.


@dataclass(frozen=True)
class AllowlistRow:
    network: str
    route: str
    host: str
    method: str
    path: str
    key: bool
    port: int
    tools: tuple[str, ...]
    overridden: bool


def delphi_rows(policy: Policy) -> Iterator[AllowlistRow]:
    for network in policy.networks.values():
        for route, endpoint in endpoints(network).items():
            # RPC providers put the customer's token in the path or the query.
            secret = endpoint.overridden and endpoint.path != "/"
            yield AllowlistRow(
                network=network.name,
                route=route.value,
                host=endpoint.host,
                method=endpoint.method,
                path="/***" if secret else endpoint.path,
                key=endpoint.key,
                port=endpoint.port,
                tools=tuple(
                    tool.name
                    for tool in TOOLS.values()
                    if any(route in grant.routes for grant in tool.grants.values())
                ),
                overridden=endpoint.overridden,
            )


# What each bridge may reach, with which secrets, and the rules that look riskier than meant.


@dataclass(frozen=True)
class BridgeRow(AllowlistRow):
    bridge: str
    secret: dict[str, str] | None  # the variable, and the header or the query, never the value
    rpc: tuple[str, ...] | None
    contracts: tuple[str, ...] | None
    graphql: bool
    only_reads: bool

    def terms(self) -> Iterator[str]:
        """What the rule says beyond method, host and path."""
        if self.secret:
            place = self.secret.get("header") or f"?{self.secret['query']}"
            yield f"{self.secret['env']} in {place}"
        if self.rpc:
            yield ", ".join(self.rpc)
        if self.contracts:
            yield f"only to {', '.join(self.contracts)}"
        if self.graphql:
            yield "GraphQL queries only"
        if self.only_reads:
            yield "said only to read"


def bridge_rows(settings: Settings, policy: Policy) -> Iterator[BridgeRow]:
    """One for each method and path of each rule that the broker enforces."""
    network = _network(settings, policy)
    rpc = endpoints(network)[Route.RPC]
    for bridge in policy.bridges.values():
        for rule in delphi.rules_of(bridge, network):
            secret, rerouted = rule.secret, rule.preset and bool(rule.rpc) and rpc.overridden
            for method, path in product(rule.methods, rule.paths):
                shown = path if rule.preset else without_tokens(path)
                yield BridgeRow(
                    network=network.name if rule.preset else "any",
                    route="preset" if rule.preset else "rule",
                    host=rpc.host if rerouted else rule.host,
                    method=method,
                    path=("/" if rpc.path == "/" else "/***") if rerouted else shown,
                    key=rule.secret is not None,
                    port=rpc.port if rerouted else 443,
                    tools=tuple(f"{bridge.name}_{tool}" for tool in bridge.tools),
                    overridden=rerouted,
                    bridge=bridge.name,
                    secret=_described(secret) if secret else None,
                    rpc=rule.rpc,
                    contracts=rule.contracts,
                    graphql=rule.graphql,
                    only_reads=rule.only_reads and method == "POST",
                )


def _described(secret: Secret) -> dict[str, str]:
    keys = {"env": secret.env, "header": secret.header, "query": secret.query}
    return {key: value for key, value in keys.items() if value}


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    network, keys = _network(settings, policy), Keys(settings)
    for bridge in policy.bridges.values():
        rules = delphi.rules_of(bridge, network)
        for risk in risks.of(bridge, rules):
            yield Check(
                risk.code, "warn", risk.detail, risk.fix, Place(None, ("bridges", bridge.name))
            )
        yield from _secrets(bridge, rules, keys, delphi_keys(settings, policy).values())


def _secrets(
    bridge: Bridge, rules: Sequence[Rule], keys: Keys, ours: Collection[str]
) -> Iterator[Check]:
    check = f"bridge.{bridge.name}.secrets"
    sent, problems = set(), set()
    for rule in rules:
        if not (secret := rule.secret):
            continue
        is_delphis = rule.host in delphi.API_HOSTS
        what = "The caller's Delphi key" if is_delphis else secret.env
        sent.add(f"{what} goes to {rule.host}, in {secret.place}.")
        try:
            if not is_delphis:
                keys.bound(secret, ours)
        except BadSetting as problem:
            problems.add(problem.message)
    for variable, value in bridge.env.items():
        # Hermes's variables also hold settings, which a program may well share.
        if long_words(value) and (kind := keys.held_as(value, ours)):
            problems.add(f"{variable} under env hands the program {kind}.")
    if problems:
        fix = "A bridge's secret is a key issued for it alone, and named in a rule's secret."
        yield Check(
            check, "fail", " ".join(sorted(problems)), fix, Place(None, ("bridges", bridge.name))
        )
    else:
        detail = " ".join(sorted(sent)) or "It is given no secret."
        yield Check(check, "pass", detail, "Nothing to do.")


def _network(settings: Settings, policy: Policy) -> Network:
    with suppress(BadSetting):  # another check reports it
        return policy.network(settings.network())
    return policy.network(DEFAULT_NETWORK)


# Every host that this install connects to on its current network, for a firewall or a proxy.


def hosts(settings: Settings, policy: Policy) -> list[str]:
    """Sorted, and with a port only where it is not 443."""
    network = settings.network()
    rows = [row for row in delphi_rows(policy) if row.network == network]
    found = {(row.host, row.port) for row in (*rows, *bridge_rows(settings, policy))}
    if url := settings.get(URL_SETTING):
        try:
            chat = urlsplit(server_url(url))
        except ChatError as error:
            raise Failure("config", error.message) from None
        found.add((chat.hostname or "", chat.port or (443 if chat.scheme == "https" else 80)))
    store = urlsplit(masked(policy.limits.store))
    if store.hostname and store.hostname != "***":
        found.add((store.hostname, store.port or 6379))
    bracketed = ((f"[{host}]" if ":" in host else host, port) for host, port in found)
    return sorted(host if port == 443 else f"{host}:{port}" for host, port in bracketed)
