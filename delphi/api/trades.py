"""A market's events and trades, from its subgraph."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from ...gate.call import Call
from ...gate.explain import malformed, too_large
from ...gate.results import ROW_BUDGET, Result, size
from ...policy.denials import Failure
from ...policy.networks import Subgraph
from ...policy.reads import MOST_EVENTS, Query
from .. import upstream
from ..chain.reader import OnChain
from ..results import Skipped
from ..upstream import rows
from ..values import Address, Hash, Identifier, Uint
from .market_rows import address_of, uint_of

# Event rows from a subgraph.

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


# A market's trades from its subgraph, buys and sells merged, over a span that has no gaps.

PAGE = MOST_EVENTS
MAX_PAGES = 3
_YEAR_10000 = 253_402_300_800
_COLLECTIONS = {
    "gatewayBuys": ("buyer", "tokensIn", "sharesOut"),
    "gatewaySells": ("seller", "tokensOut", "sharesIn"),
}

Stop = Literal["page_limit", "quota", "upstream"]


class Trade(NamedTuple):
    time: int
    outcome: int
    tokens: int
    shares: int
    wallet: str | None


class TradeHistory(NamedTuple):
    trades: list[Trade]  # oldest first
    skipped: int
    stopped_by: Stop | None  # None if it reaches back as far as was asked


def _trade(raw: Mapping[str, Any], collection: str, outcomes: int) -> Trade | None:
    wallet, *amounts = _COLLECTIONS[collection]
    time, outcome, tokens, shares = (
        uint_of(raw.get(n)) for n in ("timestamp_", "outcomeIdx", *amounts)
    )
    if time is None or outcome is None or tokens is None or not shares:
        return None
    if time >= _YEAR_10000 or outcome >= outcomes or tokens >= 2**128:
        return None
    return Trade(time, outcome, tokens, shares, address_of(raw.get(wallet)))


def _page(
    call: Call, subgraph: Subgraph, market: str, since: int, skip: int
) -> dict[str, list[dict[str, Any]]]:
    query, more = (Query.HISTORY_SINCE, {"since": str(since)}) if since else (Query.HISTORY, {})
    data = upstream.graph(call, subgraph, query, market=market, first=PAGE, skip=skip, **more)
    return {name: market_rows(data.get(name), market, PAGE) for name in _COLLECTIONS}


def read_history(
    call: Call, subgraph: Subgraph, market: str, outcomes: int, since: int = 0
) -> TradeHistory:
    # By id, since a trade between two pages makes a row come twice.
    read: dict[str, dict[object, Trade | None]] = {name: {} for name in _COLLECTIONS}
    unfinished = set(_COLLECTIONS)
    stop: Stop = "page_limit"
    for page in range(MAX_PAGES):
        try:
            if page and not call.afford():
                stop = "quota"
                break
            lists = _page(call, subgraph, market, since, page * PAGE)
        except Failure:
            if not page:
                raise
            stop = "upstream"
            break
        for name, trades in read.items():
            for raw in lists[name]:
                key = raw["id"] if isinstance(raw.get("id"), str) else len(trades)
                trades[key] = _trade(raw, name, outcomes)
            if len(lists[name]) < PAGE:
                unfinished.discard(name)
        if not unfinished:
            break

    # Before the oldest row of an unfinished list, only the other side of the trading is known.
    oldest = (min((t.time for t in read[name].values() if t), default=0) for name in unfinished)
    start = max([since, *oldest])
    found = [trade for trades in read.values() for trade in trades.values()]
    kept = sorted((t for t in found if t and t.time >= start), key=lambda trade: trade.time)
    return TradeHistory(kept, found.count(None), stop if unfinished else None)
