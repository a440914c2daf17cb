"""A market's trades from its subgraph, buys and sells merged, over a span that has no gaps."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ..gate.call import Call
from ..policy.failure import Failure
from ..policy.networks import Subgraph
from ..policy.queries import MOST_EVENTS, Query
from . import upstream
from .events import market_rows
from .market_rows import address_of, uint_of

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


class History(NamedTuple):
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
) -> History:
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
    return History(kept, found.count(None), stop if unfinished else None)
