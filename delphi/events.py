"""Event rows from a subgraph."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from ..gate.encoding import ROW_BUDGET, size
from ..gate.explain import malformed, too_large
from ..gate.results import Result
from ..policy.failure import Failure
from ..policy.networks import Subgraph
from .chain import OnChain
from .market_rows import address_of
from .results import Skipped
from .upstream import rows
from .values import Address, Hash, Identifier, Uint

_RENAMED = {
    "block_number": "block_number",
    "timestamp": "timestamp_",
    "transaction_hash": "transactionHash_",
    "contract_id": "contractId_",
}


class Event(Result):
    id: Identifier
    block_number: Uint
    timestamp: Uint
    transaction_hash: Hash
    contract_id: Identifier
    market_proxy: Address


class Buy(Event):
    buyer: Address | None
    outcome_idx: Uint | None
    tokens_in: Uint | None
    shares_out: Uint | None


class Sell(Event):
    seller: Address | None
    outcome_idx: Uint | None
    shares_in: Uint | None
    tokens_out: Uint | None


class Settled(Event):
    winning_outcome_idx: Uint | None
    market_creator_reward: Uint | None
    refund: Uint | None
    market_creator_trading_fees_cut: Uint | None


class ResolutionRequest(Event):
    keeper: Address | None


class SkippedEvent(Skipped):
    collection: Identifier


_Event = TypeVar("_Event", bound=Event)


def subgraph_of(market: OnChain | None) -> Subgraph:
    """Never an empty history for a market whose history cannot be read."""
    if market is None:
        message = "History is unavailable: no known deployment on this network claims this market."
        raise Failure("unsupported_market", message, reason="no_known_deployment")
    if market.deployment.subgraph is None:
        message = "History is unavailable: no subgraph indexes this market's deployment."
        raise Failure("unsupported_market", message, reason="no_subgraph")
    return market.deployment.subgraph


def market_rows(value: object, market: str, first: int) -> list[dict[str, Any]]:
    """A collection's rows. One about another market means that the filter was not applied."""
    found = rows(value, first)
    if any(not isinstance(r, dict) or address_of(r.get("marketProxy")) != market for r in found):
        raise malformed()
    return found


def _upstream_name(name: str) -> str:
    first, *rest = name.split("_")
    return _RENAMED.get(name) or first + "".join(map(str.title, rest))


class EventReader:
    def __init__(self, data: Mapping[str, Any], market: str, first: int) -> None:
        self._data, self._market, self._first = data, market, first
        self._room = ROW_BUDGET
        self.skipped: list[SkippedEvent] = []

    def read(self, model: type[_Event], collection: str, shown_as: str) -> list[_Event]:
        names = {name: _upstream_name(name) for name in model.model_fields}
        events = []
        found = market_rows(self._data.get(collection), self._market, self._first)
        for index, raw in enumerate(found):
            row = {name: raw.get(source) for name, source in names.items()}
            if collection == "gatewayWinnerSubmitteds":
                row["contract_id"] = row["contract_id"] or row["id"]
            try:
                events.append(model.model_validate(row))
            except ValidationError:
                self.skipped.append(
                    SkippedEvent(collection=shown_as, index=index, reason="malformed")
                )
        # The lists share one `skip`, so none can end early. Ordinary rows never come near this.
        self._room -= sum(map(size, events))
        if self._room < sum(map(size, self.skipped)):
            raise too_large()
        return events
