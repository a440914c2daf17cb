"""The last 24 hours of trading in every market of a deployment, kept for everyone.

The odds of a day ago are worked out from a market's supplies, less the shares that the day's
trades added. That is right only if the trades reach the very block at which the supplies were
read: in a small pool, one missing trade turns a fall into a rise. So a `Day` knows the last block
that it covers, and the chain's logs supply the blocks that a subgraph has not indexed yet.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Literal, NamedTuple

from ...gate.call import Call
from ...policy.denials import Failure
from ...policy.grants import Scope
from ...policy.networks import Deployment, Route, Subgraph, subgraph_route
from ...policy.reads import MOST_EVENTS, Query
from .. import upstream
from ..api.market_rows import address_of, part
from ..api.trades import SIDES, head_of, in_order, trade_of
from ..chain.logs import Inconsistent, Trade, read_trades, undone
from ..chain.odds import Odds
from ..chain.pricing import probabilities
from ..values import DAY
from .copies import Copy, Lifetime, SingleFlight, allows_stale, shared, stop_for
from .log_cache import Stop, logged_since
from .odds_cache import Read, odds_cache_of

MAX_PAGES = 5  # a subgraph skips no more than 5,000 rows
_PAGE_SECONDS = 4  # the odds are in hand, and must not wait long for this
_RECENT_SECONDS = 30  # odds this new show where the chain stood when the day was read

# Why the day's volume or change is not known.
Unknown = Literal[
    "no_history_scope",
    "no_quota",
    "busy",
    "still_reading",
    "subgraph_unavailable",
    "subgraph_behind",
    "too_many_trades",
    "inconsistent",
    "chain_unavailable",
    "no_settlement_time",
]
_STOPS: dict[Stop, Unknown] = {
    "quota": "no_quota",
    "busy": "busy",
    "time": "still_reading",
    "page_limit": "still_reading",
    "upstream": "chain_unavailable",
    "too_many_trades": "too_many_trades",
}


class Day:
    """Every trade of the 24 hours before `at`, up to block `through`."""

    def __init__(
        self,
        at: float,
        trades: list[Trade],
        through: int,
        odds: Mapping[str, Read],
        spoilt: frozenset[str | None] = frozenset(),
    ) -> None:
        self.at, self.trades, self.through = at, trades, through
        self.spoilt = spoilt  # markets with a row that cannot be read; None for a row of no market
        self.by_market: defaultdict[str, list[Trade]] = defaultdict(list)
        for trade in trades:
            self.by_market[trade.market].append(trade)
        self.volumes = {m: sum(t.tokens for t in each) for m, each in self.by_market.items()}
        # Until it is seen to reach the block of recent odds, it may be that of a stalled subgraph.
        self.caught_up = False
        self._anchors: dict[str, Odds] = {}
        self._before: dict[str, tuple[int, ...] | None] = {}
        for copy in odds.values():
            if isinstance(copy.value, Odds) and copy.at > at - DAY / 2:
                self.anchor(Copy(copy.value, copy.at))

    def anchor(self, now: Copy[Odds]) -> Odds | None:
        """The market's supplies at a block that the trades reach, if any are known."""
        odds = now.value
        if odds.block is not None and odds.block <= self.through:
            self.caught_up |= now.at > self.at - _RECENT_SECONDS
            self._anchors[odds.address] = odds
            return odds
        return self._anchors.get(odds.address) if self.caught_up else None

    def before(self, anchor: Odds) -> tuple[int, ...] | None:
        """The probabilities of a day ago, or None if the trades do not fit the supplies."""
        market, liquidity = anchor.address, anchor.state.liquidity
        if market in self.spoilt or None in self.spoilt:
            return None
        if market not in self._before:
            trades = [t for t in self.by_market.get(market, ()) if t.block <= (anchor.block or 0)]
            try:
                *_, supplies = undone(anchor.supplies, liquidity, trades)
                self._before[market] = probabilities(anchor.deployment.pricing, liquidity, supplies)
            except Inconsistent:
                self._before[market] = None
        return self._before[market]


class Found(NamedTuple):
    """`why` is the reason that there is no day, or none as new as was wanted."""

    day: Day | None
    why: Unknown | None = None
    known_since: int | None = None  # how far back the logs reach, while that is less than a day


class _Kept:
    def __init__(self) -> None:
        self.flight = SingleFlight()
        self.day: Day | None = None
        self.rows: dict[object, Trade] = {}  # the subgraph's, by id
        self.refused: Copy[Unknown] | None = None  # what asking again so soon would not change


def _stores() -> defaultdict[Deployment, _Kept]:
    return defaultdict(_Kept)


def _indexed(call: Call, subgraph: Subgraph, kept: _Kept, life: Lifetime) -> Day | Unknown:
    """The day as far as the subgraph has indexed it."""
    now, head = time.time(), None
    start, unfinished = int(now) - DAY, set(SIDES)
    known = kept.rows if kept.day and life.counts(kept.day.at) and not kept.day.spoilt else {}
    rows: dict[object, Trade] = {}
    spoilt: set[str | None] = set()
    for page in range(MAX_PAGES):
        if not call.requests_left or call.seconds_left < 1:
            return "still_reading"
        call.reserve(subgraph_route(subgraph))
        paging = {"first": MOST_EVENTS, "skip": page * MOST_EVENTS}
        data = upstream.graph(call, subgraph, Query.DAY, _PAGE_SECONDS, since=str(start), **paging)
        kept.flight.advance()
        # The newest trades are on the first page, so a later page's head promises nothing.
        head = head or head_of(data)
        if head is None or part(data, "_meta").get("hasIndexingErrors"):
            return "subgraph_behind"
        for side in list(unfinished):
            listed = upstream.rows(data.get(side), MOST_EVENTS)
            if not all(isinstance(raw, dict) and isinstance(raw.get("id"), str) for raw in listed):
                return "inconsistent"
            for raw in listed:
                if trade := trade_of(raw, side):
                    # By id, since a trade between two pages makes a row come twice.
                    rows[side, hash(raw["id"])] = trade
                else:
                    spoilt.add(address_of(raw.get("marketProxy")))
            if len(listed) < MOST_EVENTS:
                unfinished.remove(side)
            elif (side, hash(listed[-1]["id"])) in known:  # the rest was read last time
                rows = known | rows
                unfinished.remove(side)
        if not unfinished:
            rows = {key: trade for key, trade in rows.items() if (trade.time or 0) >= start}
            if len(rows) > 4 * MAX_PAGES * MOST_EVENTS:
                break
            kept.rows, trades = rows, in_order(t for t in rows.values() if t.block <= head.number)
            return Day(now, trades, head.number, odds_cache_of(call).all(), frozenset(spoilt))
    return "too_many_trades"


def _lacking(day: Day, odds: list[Copy[Odds]]) -> int:
    """The newest block that `odds` need and the day does not reach, or 0."""
    return max((copy.value.block or 0 for copy in odds if not day.anchor(copy)), default=0)


def _from_subgraph(
    call: Call, deployment: Deployment, subgraph: Subgraph, kept: _Kept, odds: list[Copy[Odds]]
) -> Found:
    life, day, most = Lifetime.of(call, "markets"), kept.day, call.network.log_blocks
    if kept.refused and life.is_fresh(kept.refused.at):
        return Found(None, kept.refused.value)
    if not (day and life.is_fresh(day.at) and _lacking(day, odds) <= day.through + most):
        read = _indexed(call, subgraph, kept, life)
        if isinstance(read, str):
            if read in ("too_many_trades", "subgraph_behind"):
                kept.refused = Copy(read, time.time())
            return Found(None, read)
        kept.day = day = read
    if not (block := _lacking(day, odds)):
        return Found(day)
    try:
        if block <= day.through + most and call.requests_left:
            call.reserve(Route.RPC)
            newer = read_trades(call, deployment, day.through + 1, block, _PAGE_SECONDS)
            cached = odds_cache_of(call).all()
            kept.day = Day(day.at, day.trades + newer, block, cached, day.spoilt)
            kept.day.caught_up |= day.caught_up
            return Found(kept.day)
    except Failure as failure:
        if not allows_stale(failure) or stop_for(failure) != "upstream":
            raise
    kept.refused = Copy("subgraph_behind", time.time())
    return Found(None, "subgraph_behind")


def _from_logs(call: Call, deployment: Deployment, kept: _Kept, odds: list[Copy[Odds]]) -> Found:
    life, day, now = Lifetime.of(call, "markets"), kept.day, time.time()
    # A day that only lacks the newest blocks keeps its start, which took requests to find.
    at = day.at if day and life.is_fresh(day.at) else now
    through = max((copy.value.block or 0 for copy in odds), default=0)
    logged = logged_since(call, deployment, int(at) - DAY, through)
    if isinstance(logged, str):
        return Found(None, _STOPS[logged])
    if not logged.whole:
        return Found(None, _STOPS[logged.stopped_by or "time"], logged.since)
    kept.day = Day(at, logged.trades, logged.through, odds_cache_of(call).all())
    kept.day.caught_up = True
    return Found(kept.day)


def day_of(call: Call, deployment: Deployment, odds: Iterable[Copy[Odds]] = ()) -> Found:
    """A day that gives the change for `odds`, or else the best that can be had."""
    if not call.may(Scope.HISTORY):
        return Found(None, "no_history_scope")
    life, odds, subgraph = Lifetime.of(call, "markets"), list(odds), deployment.subgraph
    kept = shared(call, _stores, life)[deployment]

    def enough() -> Found | None:
        day = kept.day
        return Found(day) if day and life.is_fresh(day.at) and not _lacking(day, odds) else None

    if found := enough():
        return found
    try:
        with kept.flight.taken(call) if subgraph else nullcontext():  # the logs have their own
            found = enough() or (
                _from_subgraph(call, deployment, subgraph, kept, odds)
                if subgraph
                else _from_logs(call, deployment, kept, odds)
            )
    except Failure as failure:
        if not allows_stale(failure):
            raise
        stop = stop_for(failure)
        found = Found(None, "subgraph_unavailable" if stop == "upstream" else _STOPS[stop])
    if not found.day and kept.day and life.counts(kept.day.at):
        return Found(kept.day, found.why)
    return found
