"""The allowlist: every route, and where it leads on each network.

The broker and `doctor` both read `endpoints`, so what is audited is what is enforced.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from types import MappingProxyType
from urllib.parse import urlsplit

from .networks import SUBGRAPH_HOST, Network, Subgraph


class Route(StrEnum):
    MARKETS = "markets"
    MARKET = "market"
    POSITIONS = "positions"
    RPC = "rpc"
    SUBGRAPH = "subgraph"
    LEGACY_SUBGRAPH = "legacy_subgraph"


_REST_PATHS = {
    Route.MARKETS: "/markets",
    Route.MARKET: "/markets/{address}",
    Route.POSITIONS: "/positions",
}
KEYED = frozenset(_REST_PATHS)


@dataclass(frozen=True)
class Endpoint:
    """Always HTTPS."""

    route: Route
    method: str
    host: str
    path: str  # with its query, if the operator's URL has one
    port: int = 443
    headers: tuple[tuple[str, str], ...] = ()
    # An operator's own RPC may be on a private address, and its path may be a secret.
    overridden: bool = False

    @property
    def key(self) -> bool:
        """Whether requests here carry the API key."""
        return self.route in KEYED


def subgraph_route(subgraph: Subgraph) -> Route:
    return Route.LEGACY_SUBGRAPH if subgraph.schema == "legacy" else Route.SUBGRAPH


@lru_cache(maxsize=32)
def endpoints(network: Network) -> Mapping[Route, Endpoint]:
    mode = (("X-Delphi-Mode", network.api_mode),) if network.api_mode else ()
    rpc = urlsplit(network.rpc_url)
    listed = [
        *(
            Endpoint(route, "GET", network.api_host, path, headers=mode)
            for route, path in _REST_PATHS.items()
        ),
        Endpoint(
            Route.RPC,
            "POST",
            rpc.hostname or "",
            (rpc.path or "/") + (f"?{rpc.query}" if rpc.query else ""),
            port=rpc.port or 443,
            overridden=network.rpc_overridden,
        ),
        *(Endpoint(subgraph_route(s), "POST", SUBGRAPH_HOST, s.path) for s in network.subgraphs),
    ]
    return MappingProxyType({endpoint.route: endpoint for endpoint in listed})
