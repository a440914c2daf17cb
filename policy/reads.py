"""The three kinds of upstream read.

A tool makes a read from its validated arguments. The read gives the `order` that the worker gets,
the one `request` that the worker may then make, and the target and body that go on the wire.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from . import shapes
from .abi import encode_multicall
from .contracts import Argument, ContractCall
from .networks import MULTICALL
from .queries import Query
from .routes import Route

_REST_SHAPES = {
    Route.MARKETS: shapes.MARKETS,
    Route.MARKET: shapes.MARKET,
    Route.POSITIONS: shapes.POSITIONS,
}


@dataclass(frozen=True)
class RestRead:
    route: Route
    params: Mapping[str, str]
    body: ClassVar[None] = None

    @property
    def shape(self) -> shapes.Shape:
        return _REST_SHAPES[self.route]

    def order(self) -> dict[str, Any]:
        return {"read": "rest", **self.request(), "shape": self.shape}

    def request(self) -> dict[str, Any]:
        return {"route": self.route, "params": self.params}

    def target(self, path: str) -> str:
        if self.route is Route.MARKET:
            return path.format(address=quote(self.params["address"], safe=""))
        return f"{path}?{urlencode(self.params)}"


class _Posted:
    def target(self, path: str) -> str:
        return path


@dataclass(frozen=True)
class ChainRead(_Posted):
    """One `eth_call` to Multicall3, so every answer comes from the same block."""

    calls: Sequence[ContractCall]
    route: ClassVar[Route] = Route.RPC

    @cached_property
    def body(self) -> dict[str, Any]:
        call = {"to": MULTICALL, "data": encode_multicall(self.calls)}
        return {"jsonrpc": "2.0", "id": 1, "method": "eth_call", "params": [call, "latest"]}

    def order(self) -> dict[str, Any]:
        calls = [[c.to, c.function.solidity, list(map(_text, c.arguments))] for c in self.calls]
        return {"read": "chain", "multicall": MULTICALL, "calls": calls}

    def request(self) -> dict[str, Any]:
        return {"route": self.route, "body": self.body}


@dataclass(frozen=True)
class GraphRead(_Posted):
    route: Route
    query: Query
    variables: Mapping[str, str | int]

    @property
    def shape(self) -> shapes.Shape:
        return self.query.shape

    @property
    def body(self) -> dict[str, Any]:
        return {"query": self.query.document, "variables": self.variables}

    def order(self) -> dict[str, Any]:
        return {"read": "graph", "route": self.route, **self.body, "shape": self.shape}

    def request(self) -> dict[str, Any]:
        return {"route": self.route, "body": self.body}


Read = RestRead | ChainRead | GraphRead


def _text(value: Argument) -> str | list[str]:
    # JSON numbers would pass through a float in Node.
    return list(map(str, value)) if isinstance(value, tuple) else str(value)
