"""The last 24 hours of trading in every market of a subgraph, kept for everyone.

A traded price is not a probability. So the change in probability is worked out from the supplies:
today's, less the shares that the day's trades added, give those of a day ago.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from ...gate.call import Call
from ...policy.denials import Failure
from ...policy.grants import Scope
from ...policy.networks import Subgraph, subgraph_route
from ...policy.reads import MOST_EVENTS, Query
from .. import upstream
from ..api.market_rows import address_of, part, uint_of
from ..chain.odds import Odds
from ..chain.pricing import probabilities
from .copies import Copy, Lifetime, SingleFlight, allows_stale, shared
from .odds_cache import Read, odds_cache_of

DAY = 86_400
MAX_PAGES = 5  # a subgraph skips no more than 5,000 rows
_PAGE_SECONDS = 4  # the odds are in hand, and must not wait long for this
_TOGETHER_SECONDS = 3  # two reads this close are taken to show the same moment
_LAG_SECONDS, _LAG_BLOCKS = 3_600, 1_800
# Each list: its tokens, its shares, and whether the shares are added or taken away.
_SIDES = {
    "gatewayBuys": ("tokensIn", "sharesOut", 1),
    "gatewaySells": ("tokensOut", "sharesIn", -1),
}

# Why the day's volume or change is not known.
Unknown = Literal[
    "no_subgraph",
    "no_history_scope",
    "no_quota",
    "subgraph_unavailable",
    "subgraph_behind",
    "too_many_trades",
    "inconsistent",
    "chain_unavailable",
]


class RecentTrade(NamedTuple):
    market: str | None
    time: int
    outcome: int | None  # None for a row that cannot be read
    tokens: int
    shares: int  # below zero for a sale


def _trade(raw: Mapping[str, Any], side: str, now: int) -> RecentTrade:
    *names, sign = _SIDES[side]
    at, outcome, tokens, shares = (
        uint_of(raw.get(n)) for n in ("timestamp_", "outcomeIdx", *names)
    )
    market = address_of(raw.get("marketProxy"))
    if at is None or tokens is None or shares is None or max(tokens, shares) >= 2**128:
        return RecentTrade(market, now, None, 0, 0)
    return RecentTrade(market, at, outcome, tokens, sign * shares)


class Day:
    def __init__(
        self, trades: dict[object, RecentTrade], head: Mapping[str, Any], odds: dict[str, Read]
    ):
        self.at = time.time()
        self.trades = trades
        self._head = head  # the last block that the subgraph has indexed
        # Supplies that were read before the trades, so that none is missing from the list.
        self._anchors = odds
        self._before: dict[str, tuple[int, ...] | None] = {}
        self.by_market: defaultdict[str | None, list[RecentTrade]] = defaultdict(list)
        for trade in trades.values():
            self.by_market[trade.market].append(trade)
        self.volumes = {m: sum(t.tokens for t in each) for m, each in self.by_market.items() if m}

    def doubt(self, odds: Odds) -> Unknown | None:
        number, at = self._head.get("number"), self._head.get("timestamp")
        # Both, since a quiet chain or a wrong clock could give either alone.
        late = not isinstance(at, int) or self.at - at > _LAG_SECONDS
        if late and isinstance(number, int) and (odds.block or 0) - number > _LAG_BLOCKS:
            return "subgraph_behind"
        trades = self.by_market.get(odds.address, ())
        odd = any(t.outcome is None or t.outcome >= odds.state.outcomes for t in trades)
        return "inconsistent" if odd else None

    def anchor(self, now: Copy[Odds]) -> Copy[Odds] | None:
        """Supplies after which no trade can have been missed, if there are any."""
        if now.at <= self.at + _TOGETHER_SECONDS:
            self._anchors[now.value.address] = Copy(now.value, now.at)
        found = self._anchors.get(now.value.address)
        if found and isinstance(found.value, Odds) and found.at > self.at - DAY:
            return Copy(found.value, found.at)
        return None

    def change(self, now: Copy[Odds]) -> tuple[int, ...] | Unknown:
        """How far each outcome's probability has moved, scaled by 1e18."""
        odds = now.value
        if (anchor := self.anchor(now)) is None:
            return "no_quota"
        if odds.address not in self._before:
            supplies = list(anchor.value.supplies)
            for trade in self.by_market.get(odds.address, ()):
                if trade.time <= anchor.at + 1:
                    supplies[trade.outcome or 0] -= trade.shares
            self._before[odds.address] = _odds(odds, supplies) if min(supplies) >= 0 else None
        if (before := self._before[odds.address]) is None:
            return "inconsistent"
        # A settled LMSR market answers 1 and 0, which no trade brought about.
        traded = odds.probabilities if odds.state.winner is None else _odds(odds, odds.supplies)
        return tuple(after - then for after, then in zip(traded, before, strict=True))


def _odds(odds: Odds, supplies: Iterable[int]) -> tuple[int, ...]:
    return probabilities(odds.deployment.pricing, odds.state.liquidity, list(supplies))


class _Log:
    def __init__(self) -> None:
        self.flight = SingleFlight()
        self.day: Day | None = None
        self.overflowed = 0.0  # when the day was last found to hold more trades than can be read


def _logs() -> defaultdict[Subgraph, _Log]:
    return defaultdict(_Log)


def _read(call: Call, subgraph: Subgraph, log: _Log) -> Day | Unknown:
    now, odds = int(time.time()), odds_cache_of(call).all()
    known = log.day.trades if log.day else {}
    trades: dict[object, RecentTrade] = {}
    unfinished = set(_SIDES)
    for page in range(MAX_PAGES):
        if not call.requests_left or call.seconds_left < 1:
            return "no_quota"
        call.reserve(subgraph_route(subgraph))
        paging = {"first": MOST_EVENTS, "skip": page * MOST_EVENTS}
        data = upstream.graph(
            call, subgraph, Query.DAY, _PAGE_SECONDS, since=str(now - DAY), **paging
        )
        log.flight.advance()
        if part(data, "_meta").get("hasIndexingErrors"):
            return "subgraph_behind"
        for side in list(unfinished):
            rows = upstream.rows(data.get(side), MOST_EVENTS)
            if not all(isinstance(raw, dict) and isinstance(raw.get("id"), str) for raw in rows):
                return "inconsistent"
            # By id, since a trade between two pages makes a row come twice.
            trades |= {(side, hash(raw["id"])): _trade(raw, side, now) for raw in rows}
            if len(rows) < MOST_EVENTS:
                unfinished.remove(side)
            elif (side, hash(rows[-1]["id"])) in known:  # the rest was read last time
                trades = known | trades
                unfinished.remove(side)
        if not unfinished:
            recent = {key: trade for key, trade in trades.items() if trade.time >= now - DAY}
            if len(recent) <= 4 * MAX_PAGES * MOST_EVENTS:
                log.day = Day(recent, part(part(data, "_meta"), "block"), odds)
                return log.day
            break
    log.overflowed = time.time()
    return "too_many_trades"


def day_of(call: Call, subgraph: Subgraph | None, odds: Iterable[Copy[Odds]] = ()) -> Day | Unknown:
    """A day that gives the change for `odds`, or else the best that can be had."""
    if subgraph is None:
        return "no_subgraph"
    if not call.may(Scope.HISTORY):
        return "no_history_scope"
    life, odds = Lifetime.of(call, "markets"), list(odds)
    log = shared(call, _logs, life)[subgraph]

    def kept() -> Day | Unknown | None:
        if (day := log.day) and life.is_fresh(day.at) and all(map(day.anchor, odds)):
            return day
        return "too_many_trades" if life.is_fresh(log.overflowed) else None

    if found := kept():
        return found
    try:
        with log.flight.taken(call):
            found = kept() or _read(call, subgraph, log)
    except Failure as failure:
        if not allows_stale(failure):
            raise
        ours = failure.extras.get("limit", "upstream") != "upstream"
        found = "no_quota" if ours else "subgraph_unavailable"
    return log.day if isinstance(found, str) and log.day and life.counts(log.day.at) else found
