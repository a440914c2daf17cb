"""What a tool's `run` is given: the caller, the network, and reads through the sandbox."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..policy.abi import Returned
from ..policy.contracts import ContractCall
from ..policy.networks import Network, Subgraph
from ..policy.queries import Query
from ..policy.reads import ChainRead, GraphRead, Read, RestRead
from ..policy.routes import Route, subgraph_route
from ..sandbox.bridge import Bridge
from ..sandbox.fault import UpstreamFault
from .failure import Failure
from .faults import explain, malformed
from .settings import Settings


@dataclass
class Call:
    caller: str
    settings: Settings
    secrets: frozenset[str] = field(repr=False)  # for a tool that must refuse to pass a key on
    own_wallet: str | None = None  # only where the grant has that scope
    _bridge: Bridge | None = field(default=None, init=False)

    def connect(self, bridge: Bridge, reserve_one: Callable[[], bool]) -> None:
        self._bridge = bridge
        self._reserve_one = reserve_one

    @property
    def _open(self) -> Bridge:
        if self._bridge is None:
            raise RuntimeError("the grant has no routes")
        return self._bridge

    @property
    def network(self) -> Network:
        return self._open.network

    def afford(self, requests: int = 1) -> bool:
        """Whether the call can still send this many. Reserves what its grant allows, if needed."""
        bridge = self._open
        while bridge.grant.requests + bridge.extra - len(bridge.sent) < requests:
            if self.requests_left < requests or not self._reserve_one():
                return False
            bridge.extra += 1
        return True

    @property
    def requests_left(self) -> int:
        """By the grant. The quota may end sooner."""
        bridge = self._open
        return bridge.grant.requests + bridge.grant.extra_requests - len(bridge.sent)

    @property
    def seconds_left(self) -> float:
        return self._open.deadline - time.monotonic()

    def market(self, address: str) -> dict[str, Any]:
        row: dict[str, Any] = self._read(RestRead(Route.MARKET, {"address": address}))
        if not isinstance(row.get("id"), str) or row["id"].lower() != address:
            raise malformed()
        return row

    def page(self, route: Route, *, limit: int, **filters: str | int | None) -> list[Any] | None:
        """The rows of a REST list, or None where the API says null for none."""
        params = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in {**filters, "limit": limit}.items()
            if value is not None
        }
        body = self._read(RestRead(route, params))
        if route not in body or body.get("error") is not None or _has_errors(body):
            raise malformed()
        return None if body[route] is None else rows(body[route], limit)

    def chain(self, calls: Sequence[ContractCall]) -> dict[ContractCall, Returned]:
        unique = list(dict.fromkeys(calls))
        return dict(zip(unique, self._read(ChainRead(unique)), strict=True))

    def graph(self, subgraph: Subgraph, query: Query, **variables: str | int) -> dict[str, Any]:
        body = self._read(GraphRead(subgraph_route(subgraph), query, variables))
        data = body.get("data")
        # A subgraph with indexing errors may send `errors` beside the very news that meta is for.
        news = query is Query.META and isinstance(data, dict) and data.get("_meta")
        if _has_errors(body) and not (isinstance(news, dict) and news.get("hasIndexingErrors")):
            raise Failure("upstream", "The subgraph could not answer the query.")
        if not isinstance(data, dict) or body.get("error") is not None:
            raise malformed()
        return data

    def _read(self, read: Read) -> Any:
        try:
            return self._open.read(read)
        except UpstreamFault as fault:
            raise explain(fault, read) from None


def _has_errors(body: dict[str, Any]) -> bool:
    # An object here has been narrowed to {}, so emptiness says nothing.
    return body.get("errors") not in (None, [])


def rows(value: object, limit: int) -> list[Any]:
    if not isinstance(value, list) or len(value) > limit:
        raise malformed()
    return value
