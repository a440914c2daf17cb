"""Which requests of a bridge go to Delphi. Whichever rule allows one, it needs the caller's scopes,
and it may only read: no scope writes, and this plugin never trades.
"""

from typing import NamedTuple
from urllib.parse import urlsplit

from ..denials import Denial
from ..networks import NETWORKS, SUBGRAPH_HOST, Network
from ..scopes import Scope
from . import jsonrpc, paths
from .decide import Passed, Reading, rewritten
from .model import READING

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


def hosts(current: Network) -> frozenset[str | None]:
    return _HOSTS | {urlsplit(current.rpc_url).hostname}


def needs(reading: Reading, current: Network) -> Needs | None:
    """None for a host that is not Delphi's. Raises `Denial`."""
    asked = reading.asked
    if asked.host in API_HOSTS:
        scope = _API_SCOPES.get((paths.segments(asked.path) or [""])[0])
        scopes = (scope,) if scope else (Scope.MARKETS, Scope.POSITIONS)
        return Needs(scopes, network=_network(asked.host, asked.header("x-delphi-mode")))
    if asked.host == SUBGRAPH_HOST:
        return Needs((Scope.HISTORY,))
    if asked.host in hosts(current):  # a chain's RPC
        # Logs are the same trades that the subgraph lists.
        logs = any("Logs" in call["method"] or "Filter" in call["method"] for call in reading.calls)
        return Needs((Scope.CHAIN, Scope.HISTORY) if logs else (Scope.CHAIN,), len(reading.calls))
    return None


def read_only(passed: Passed, reading: Reading) -> Passed:
    """For a request that has `needs`. Raises `Denial`."""
    rule, sent = passed
    if sent.method in READING:
        return passed
    reads = sent.method == "POST" and sent.host not in API_HOSTS
    if reads and sent.host == SUBGRAPH_HOST:
        reading.check_graphql()
    elif not (reads and all(jsonrpc.reads(call["method"]) for call in reading.calls)):
        raise Denial("read_only", "A bridge only reads from Delphi and its chains, by any rule.")
    return passed if rule.reads_body else Passed(rule, rewritten(sent, reading))


def _network(host: str, mode: str | None) -> str:
    """Two networks share one host, and a key may be meant for only one of them."""
    for network in NETWORKS.values():
        if (network.api_host, network.api_mode) == (host, mode):
            return network.name
    raise Denial("bad_header", "X-Delphi-Mode names no network of that host.")
