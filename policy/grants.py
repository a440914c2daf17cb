"""The scopes that a role can have, and what one call may reach."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum

from .contracts import Function, contracts
from .networks import KEYED, Network, Route, endpoints
from .reads import BlockRead, ChainRead, GraphRead, LogRead, Query, Read

# What a role can be allowed to do.


class Scope(StrEnum):
    LOCAL = "local"  # arithmetic that sends nothing
    MARKETS = "markets"  # market rows from the REST API; spends the key
    POSITIONS = "positions"  # a named wallet's positions; spends the key
    OWN_WALLET = "own_wallet"  # fall back on DELPHI_WALLET_ADDRESS
    CHAIN = "chain"  # quotes and prices
    HISTORY = "history"  # trades and settlements
    CHAT = "chat"  # message the operator


# What one call may reach.

_SUBGRAPHS = (Route.SUBGRAPH, Route.LEGACY_SUBGRAPH)


@dataclass(frozen=True)
class Grant:
    scopes: tuple[Scope, ...]
    routes: tuple[Route, ...] = ()
    requests: int = 0  # reserved before the first is sent
    extra_requests: int = 0  # reserved one at a time, if needed and while the quota lasts
    functions: tuple[Function, ...] = ()
    queries: tuple[Query, ...] = ()
    logs: bool = False  # the trade events of listed gateways, and the times of blocks

    @property
    def log_methods(self) -> tuple[str, ...]:
        """The JSON-RPC methods that it admits besides `eth_call`."""
        return (LogRead.method, BlockRead.method) if self.logs else ()

    @property
    def needs_key(self) -> bool:
        return not KEYED.isdisjoint(self.routes)

    @property
    def needed_routes(self) -> tuple[Route, ...]:
        """A grant that does not ask for the `history` scope can do without its subgraphs."""
        if Scope.HISTORY in self.scopes:
            return self.routes
        return tuple(route for route in self.routes if route not in _SUBGRAPHS)

    def within(self, scopes: Collection[Scope]) -> "Grant":
        """What a role with these scopes gets of it: no subgraph and no logs without `history`."""
        if Scope.HISTORY in scopes:
            return self
        return replace(self, routes=self.needed_routes, logs=False)

    @property
    def services(self) -> frozenset[str]:
        """The upstream services that the call waits on."""
        return frozenset(
            "api" if route in KEYED else "rpc" if route is Route.RPC else "subgraph"
            for route in self.needed_routes
        )

    def refusal(self, network: Network, read: Read) -> str | None:
        """Why this read is outside the grant, or None if it is inside."""
        if read.route not in self.routes or read.route not in endpoints(network):
            return "route_not_granted"
        if isinstance(read, GraphRead) and read.query not in self.queries:
            return "query_not_granted"
        if isinstance(read, LogRead | BlockRead) and not self.logs:
            return "logs_not_granted"
        if isinstance(read, LogRead):
            if read.deployment not in network.deployments:
                return "contract_not_listed"
            if not 0 <= read.first <= read.last < read.first + network.log_blocks:
                return "range_not_granted"
        if isinstance(read, ChainRead):
            listed = contracts(network)
            for call in read.calls:
                if call.function not in self.functions:
                    return "function_not_granted"
                if call.to not in listed[call.function.owner]:
                    return "contract_not_listed"
        return None
