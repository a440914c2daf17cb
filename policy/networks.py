"""The built-in networks, read from `networks.toml`, and where each route leads on each."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal
from urllib.parse import urlsplit

# The built-in networks, read from `networks.toml`. Addresses are in lower case.

MULTICALL = "0xca11bde05977b3631167028862be2a173976ca11"
SUBGRAPH_HOST = "api.goldsky.com"
DEFAULT_NETWORK = "testnet"

Pricing = Literal["dpm", "lmsr"]
Schema = Literal["current", "legacy", "competition"]


@dataclass(frozen=True)
class Subgraph:
    name: str
    schema: Schema

    @property
    def path(self) -> str:
        # The host serves many tenants, so the project is part of the allowlist.
        return f"/api/public/project_cmnoqdag1obop01z3efnu8ssq/subgraphs/{self.name}/1.0.0/gn"


@dataclass(frozen=True)
class Deployment:
    factory: str
    gateway: str
    pricing: Pricing
    name: str = "operator"
    subgraph: Subgraph | None = None
    source: Literal["sdk", "reported", "operator"] = "operator"


@dataclass(frozen=True)
class Network:
    name: str
    chain_id: int
    api_host: str
    app_host: str
    keys_url: str
    rpc_url: str
    collateral: str
    collateral_symbol: str
    deployments: tuple[Deployment, ...]
    log_blocks: int  # the most that one `eth_getLogs` may span
    api_mode: str | None = None
    former_app_hosts: tuple[str, ...] = ()
    former_rpc_hosts: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.name)  # a call hashes it several times, and all its fields are slow

    @property
    def rpc_overridden(self) -> bool:
        return self.rpc_url != NETWORKS[self.name].rpc_url

    @property
    def subgraphs(self) -> tuple[Subgraph, ...]:
        return tuple(d.subgraph for d in self.deployments if d.subgraph)


def _deployment(table: dict[str, Any]) -> Deployment:
    subgraph = table.pop("subgraph", None)
    return Deployment(**{"source": "sdk", **table}, subgraph=subgraph and Subgraph(**subgraph))


def _load() -> Mapping[str, Network]:
    tables = tomllib.loads(Path(__file__).with_name("networks.toml").read_text("utf-8"))
    networks = {}
    for name, table in tables.items():
        deployments = tuple(map(_deployment, table.pop("deployments")))
        fields: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in table.items()}
        networks[name] = Network(name=name, deployments=deployments, **fields)
    return MappingProxyType(networks)


NETWORKS = _load()
# The name of the network that each host of Delphi's web app shows.
APP_HOSTS = {host: x.name for x in NETWORKS.values() for host in (x.app_host, *x.former_app_hosts)}


# The allowlist: every route, and where it leads on each network.
#
# The broker and `doctor` both read `endpoints`, so what is audited is what is enforced.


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
    """Where a route leads on one network. It is always reached by HTTPS."""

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
