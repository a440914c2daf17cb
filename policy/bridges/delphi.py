"""Which requests of a bridge go to Delphi. Whichever rule allows one, it needs the caller's scopes,
and it may only read: no scope writes, and this plugin never trades.
"""

from collections.abc import Iterable
from secrets import token_hex
from typing import NamedTuple
from urllib.parse import urlsplit

from ..contracts import contracts
from ..denials import Denial
from ..grants import Scope
from ..networks import NETWORKS, SUBGRAPH_HOST, Network
from . import bodies, request
from .decide import ParsedRequest, Passed, rewritten
from .model import READING, Bridge, Rule, Secret

API_HOSTS = frozenset(network.api_host for network in NETWORKS.values())
_PUBLIC_RPC_HOSTS = frozenset(
    host
    for network in NETWORKS.values()
    for host in (urlsplit(network.rpc_url).hostname, *network.former_rpc_hosts)
)
_HOSTS = _PUBLIC_RPC_HOSTS | API_HOSTS | {SUBGRAPH_HOST}
_API_SCOPES = {"health": Scope.MARKETS, "markets": Scope.MARKETS, "positions": Scope.POSITIONS}


class Needs(NamedTuple):
    scopes: tuple[Scope, ...]
    requests: int = 1  # of the Delphi quota
    network: str | None = None  # whose key the API would want


def hosts(networks: Iterable[Network]) -> frozenset[str | None]:
    """Of every network, in use or not: a transaction is as real on one as on another."""
    return _HOSTS | {(urlsplit(each.rpc_url).hostname or "").rstrip(".") for each in networks}


def needs(reading: ParsedRequest, networks: Iterable[Network]) -> Needs | None:
    """None for a host that is not Delphi's. Raises `Denial`."""
    asked = reading.asked
    if asked.host in API_HOSTS:
        scope = _API_SCOPES.get((request.path_segments(asked.path) or [""])[0])
        scopes = (scope,) if scope else (Scope.MARKETS, Scope.POSITIONS)
        return Needs(scopes, network=_network(asked.host, asked.header("x-delphi-mode")))
    if asked.host == SUBGRAPH_HOST:
        return Needs((Scope.HISTORY,))
    if asked.host in hosts(networks):  # a chain's RPC
        # Logs are the same trades that the subgraph lists.
        logs = any("Logs" in call["method"] or "Filter" in call["method"] for call in reading.calls)
        return Needs((Scope.CHAIN, Scope.HISTORY) if logs else (Scope.CHAIN,), len(reading.calls))
    return None


def read_only(passed: Passed, reading: ParsedRequest) -> Passed:
    """Raises `Denial` unless this request to Delphi only reads."""
    rule, sent = passed
    if sent.method in READING:
        return passed
    reads = sent.method == "POST" and sent.host not in API_HOSTS
    if reads and sent.host == SUBGRAPH_HOST:
        reading.check_graphql()
    elif not (reads and all(bodies.only_reads(call["method"]) for call in reading.calls)):
        raise Denial("read_only", "A bridge only reads from Delphi and its chains, by any rule.")
    return passed if rule.reads_body else Passed(rule, rewritten(rule, sent, reading))


def _network(host: str, mode: str | None) -> str:
    """Two networks share one host, and a key may be meant for only one of them."""
    for network in NETWORKS.values():
        if (network.api_host, network.api_mode) == (host, mode):
            return network.name
    raise Denial("bad_header", "X-Delphi-Mode names no network of that host.")


# `preset = "delphi"`: what Gensyn's SDK and scripts read on one network. Nothing in it writes.

# The variable only names the placeholder. The key that is sent is the one of the caller's role.
KEY = Secret("DELPHI_API_ACCESS_KEY", "x-api-key", "DELPHI_API_ACCESS_KEY")
READ_METHODS = (
    *("eth_call", "eth_chainId", "net_version", "eth_blockNumber", "eth_gasPrice"),
    *("eth_getBalance", "eth_getCode", "eth_getTransactionCount", "eth_getLogs"),
    *("eth_getBlockByNumber", "eth_getTransactionByHash", "eth_getTransactionReceipt"),
)


def rules_of(bridge: Bridge, network: Network) -> tuple[Rule, ...]:
    """All the rules of a bridge: those of its preset, then its own."""
    if not bridge.preset:
        return bridge.allow
    # The program dials the public RPC, even where the operator has chosen another.
    rpc = urlsplit(NETWORKS[network.name].rpc_url)
    rpc_paths = (rpc.path or "/",)
    listed = tuple(sorted(set().union(*contracts(network).values())))
    subgraphs = tuple(subgraph.path for subgraph in network.subgraphs)
    return (
        Rule(network.api_host, ("GET",), ("/health",), preset=True),
        Rule(
            network.api_host, ("GET",), ("/markets", "/markets/*", "/positions"), KEY, preset=True
        ),
        Rule(rpc.netloc, ("POST",), rpc_paths, rpc=READ_METHODS, contracts=listed, preset=True),
        Rule(SUBGRAPH_HOST, ("POST",), subgraphs, graphql=True, preset=True),
        *bridge.allow,
    )


def preset_variables(bridge: Bridge, network: Network) -> dict[str, str]:
    if not bridge.preset:
        return {}
    return {
        "DELPHI_NETWORK": network.name,
        # SDK 2.1.0 would dial mainnet's former RPC. The operator's own URL may hold a secret.
        "GENSYN_RPC_URL": NETWORKS[network.name].rpc_url,
        # The SDK will not even read without a signer. This wallet is new, and holds nothing.
        "DELPHI_SIGNER_TYPE": "private_key",
        "WALLET_PRIVATE_KEY": f"0x{token_hex(32)}",
    }
