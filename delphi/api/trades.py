"""A market's events and trades, from its subgraph."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from ...gate.call import Call
from ...gate.explain import malformed, too_large
from ...gate.results import ROW_BUDGET, Result, size
from ...policy.denials import Failure
from ...policy.networks import Deployment, Subgraph
from ...policy.reads import MOST_EVENTS, Query
from .. import upstream
from ..chain.logs import MAX_AMOUNT, Block, Trade
from ..chain.reader import OnChain
from ..results import Skipped
from ..upstream import rows
from ..values import MAX_OUTCOMES, YEAR_10000, Address, Hash, Identifier, Uint
from .market_rows import address_of, part, uint_of

# Event rows from a subgraph.

_RENAMED = {
    "block_number": "block_number",
    "timestamp": "timestamp_",
    "transaction_hash": "transactionHash_",
    "contract_id": "contractId_",
}


class SubgraphEvent(Result):
    id: Identifier
    block_number: Uint
    timestamp: Uint
    transaction_hash: Hash
    contract_id: Identifier
    market_proxy: Address


class Buy(SubgraphEvent):
    buyer: Address | None
    outcome_idx: Uint | None
    tokens_in: Uint | None
    shares_out: Uint | None


class Sell(SubgraphEvent):
    seller: Address | None
    outcome_idx: Uint | None
    shares_in: Uint | None
    tokens_out: Uint | None


class Settled(SubgraphEvent):
    winning_outcome_idx: Uint | None
    market_creator_reward: Uint | None
    refund: Uint | None
    market_creator_trading_fees_cut: Uint | None


class ResolutionRequest(SubgraphEvent):
    keeper: Address | None


class SkippedEvent(Skipped):
    collection: Identifier


_Event = TypeVar("_Event", bound=SubgraphEvent)


def deployment_of(market: OnChain | None) -> Deployment:
    """Never an empty history for a market whose history cannot be read."""
    if market is None:
        message = "History is unavailable: no known deployment on this network claims this market."
        raise Failure("unsupported_market", message, reason="no_known_deployment")
    return market.deployment


def subgraph_of(market: OnChain | None) -> Subgraph:
    if (subgraph := deployment_of(market).subgraph) is None:
        message = (
            "Raw history is unavailable: no subgraph indexes this market's deployment. "
            "delphi_get_price_history has its recent trades."
        )
        raise Failure("unsupported_market", message, reason="no_subgraph")
    return subgraph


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
# Each list: its trader, its tokens, its shares, and whether the shares are added or taken away.
SIDES = {
    "gatewayBuys": ("buyer", "tokensIn", "sharesOut", 1),
    "gatewaySells": ("seller", "tokensOut", "sharesIn", -1),
}

Stop = Literal["page_limit", "quota", "upstream"]


class TradeHistory(NamedTuple):
    trades: list[Trade]  # oldest first
    skipped: int
    stopped_by: Stop | None  # None if it reaches back as far as was asked
    since: int  # no trade after this time is missing
    head: Block | None  # the last block that the subgraph had indexed


def trade_of(raw: Mapping[str, Any], side: str, outcomes: int = MAX_OUTCOMES) -> Trade | None:
    """None for a row that cannot be read."""
    wallet, *amounts, sign = SIDES[side]
    block, time, outcome, tokens, shares = (
        uint_of(raw.get(n)) for n in ("block_number", "timestamp_", "outcomeIdx", *amounts)
    )
    market = address_of(raw.get("marketProxy"))
    if not market or block is None or time is None or outcome is None or tokens is None:
        return None
    if not shares or time >= YEAR_10000 or outcome >= outcomes or max(tokens, shares) >= MAX_AMOUNT:
        return None
    return Trade(market, block, time, outcome, tokens, sign * shares, address_of(raw.get(wallet)))


def head_of(data: Mapping[str, Any]) -> Block | None:
    """How far the subgraph has got. It need not know that block's time."""
    block = part(part(data, "_meta"), "block")
    number, time = block.get("number"), block.get("timestamp")
    if type(number) is not int or number < 0:
        return None
    return Block(number, time if type(time) is int and 0 <= time < YEAR_10000 else 0)


def _page(call: Call, subgraph: Subgraph, market: str, since: int, skip: int) -> dict[str, Any]:
    query, more = (Query.HISTORY_SINCE, {"since": str(since)}) if since else (Query.HISTORY, {})
    data = upstream.graph(call, subgraph, query, market=market, first=PAGE, skip=skip, **more)
    return data | {side: market_rows(data.get(side), market, PAGE) for side in SIDES}


def read_history(
    call: Call, subgraph: Subgraph, market: str, outcomes: int, since: int = 0
) -> TradeHistory:
    # By id, since a trade between two pages makes a row come twice.
    read: dict[str, dict[object, Trade | None]] = {side: {} for side in SIDES}
    unfinished, head = set(SIDES), None
    stop: Stop = "page_limit"
    for page in range(MAX_PAGES):
        try:
            if page and not call.afford():
                stop = "quota"
                break
            data = _page(call, subgraph, market, since, page * PAGE)
        except Failure as failure:
            if not page:
                raise
            stop = "upstream" if failure.extras.get("limit", "upstream") == "upstream" else "quota"
            break
        # The newest trades are on the first page, so a later page's head promises nothing.
        head = head if page else head_of(data)
        for side, trades in read.items():
            for raw in data[side]:
                key = raw["id"] if isinstance(raw.get("id"), str) else len(trades)
                trades[key] = trade_of(raw, side, outcomes)
            if len(data[side]) < PAGE:
                unfinished.discard(side)
        if not unfinished:
            break

    # Before the oldest row of an unfinished list, only the other side of the trading is known.
    oldest = (min((t.time or 0 for t in read[s].values() if t), default=0) for s in unfinished)
    start = max([since, *oldest])
    found = [trade for trades in read.values() for trade in trades.values()]
    kept = in_order(trade for trade in found if trade and (trade.time or 0) >= start)
    return TradeHistory(kept, found.count(None), stop if unfinished else None, start, head)


def in_order(trades: Iterable[Trade]) -> list[Trade]:
    """A subgraph gives no order within a block. With buys first, no supply falls below zero."""
    return sorted(trades, key=lambda trade: (trade.time or 0, trade.block, trade.shares < 0))
