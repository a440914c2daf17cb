"""The built-in networks, read from `networks.toml`. Addresses are in lower case."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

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
