"""The odds that were last read for each market, kept for everyone.

A request has room for about 60 markets. The room that the wanted ones leave goes to those that
people have asked about most, then to those that other calls are waiting for, then to the rest that
have waited longest.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import TypeVar

from ...gate.call import Call
from ...policy.denials import Failure
from ...policy.networks import Route
from ..chain.odds import Odds, read_odds
from ..chain.reader import unread
from . import catalogue
from .copies import Copy, Lifetime, SingleFlight, age, allows_stale, shared

MOST_MARKETS = 6_000
_POPULAR = 20  # the markets asked about most that ride along in every request
_ASKED_SECONDS = 120
_MOST_PREFETCHED = 300

_T = TypeVar("_T")
Wanted = Mapping[str, int | None]  # each market with a guess at its number of outcomes
# The one failure that is kept says that no factory claims the market. Only a search uses it, since
# one such row in the API's list would otherwise cost every search a request.
Read = Copy[Odds | Failure]


def _put(newest_last: OrderedDict[str, _T], market: str, value: _T, most: int) -> None:
    newest_last[market] = value
    newest_last.move_to_end(market)
    if len(newest_last) > most:
        newest_last.popitem(last=False)


class OddsCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.flight = SingleFlight()
        self._copies: OrderedDict[str, Read] = OrderedDict()
        self._tried: OrderedDict[str, float] = OrderedDict()
        self._asked: OrderedDict[str, tuple[int, float]] = OrderedDict()  # how often, and when last

    def get(self, market: str) -> Read | None:
        return self._copies.get(market)

    def all(self) -> dict[str, Read]:
        with self._lock:
            return dict(self._copies)

    def ask(self, wanted: Wanted) -> None:
        with self._lock:
            for market in wanted:
                times, at = self._asked.get(market, (0, 0))
                times = times + 1 if age(at) < _ASKED_SECONDS else 1
                _put(self._asked, market, (times, time.time()), _MOST_PREFETCHED)

    def take(self, read: Mapping[str, Read]) -> None:
        with self._lock:
            for market, copy in read.items():
                _put(self._tried, market, copy.at, MOST_MARKETS)
                if _is_fact(copy.value):
                    _put(self._copies, market, copy, MOST_MARKETS)

    def prefetch(self, call: Call) -> Wanted:
        listed = {entry.address: entry.outcomes for entry in catalogue.open_markets(call)}
        with self._lock:
            asked = [(n, at, m) for m, (n, at) in self._asked.items() if age(at) < _ASKED_SECONDS]
            asked.sort(reverse=True)
            popular = [m for *_, m in asked if self._trades(m)]
            # Few, since anyone can ask about addresses that are no market.
            new = [m for *_, m in asked if m not in self._tried][:_POPULAR]
            waiting = sorted([*popular, *listed], key=lambda market: self._tried.get(market, 0))
        chosen = [*popular[:_POPULAR], *new, *waiting[:_MOST_PREFETCHED]]
        return {market: listed.get(market) for market in chosen}

    def _trades(self, market: str) -> bool:
        copy = self._copies.get(market)
        return bool(copy and isinstance(copy.value, Odds) and copy.value.state.status == "open")


def _is_fact(value: Odds | Failure) -> bool:
    if isinstance(value, Failure):
        return value.extras.get("reason") == "no_known_deployment"
    return value.decimals is not None or value.foreign_collateral


def odds_cache_of(call: Call) -> OddsCache:
    return shared(call, OddsCache, Lifetime.of(call, "prices"))


def _read(call: Call, cache: OddsCache, wanted: Wanted, prefetch: Wanted) -> dict[str, Read]:
    call.reserve(Route.RPC)
    prefetch = {market: guess for market, guess in prefetch.items() if market not in wanted}
    values = read_odds(call, wanted, prefetch=prefetch, prices=True, supplies=True)
    now = time.time()
    read = {market: Copy(value, now) for market, value in values.items()}
    cache.take(read)
    return {market: read[market] for market in wanted}


def live_odds(call: Call, wanted: Wanted) -> dict[str, Read]:
    """Reads the odds from the chain. The cache is neither asked nor changed."""
    call.reserve(Route.RPC)
    values = read_odds(call, wanted, prices=True)
    return {market: Copy(value, time.time()) for market, value in values.items()}


def shared_odds(
    call: Call,
    wanted: Wanted,
    *,
    exact: bool = False,
    good: Callable[[float], bool] | None = None,
) -> dict[str, Read]:
    """Each market's odds or its failure. Raises only if nothing is known of any.

    `exact` wants them all from one block, and takes no other call's word that a market is unknown.
    `good` says which copies need no new read, where that is not just the fresh ones.
    """
    life = Lifetime.of(call, "prices")
    cache = odds_cache_of(call)
    if good is None:
        cache.ask(wanted)

    def kept(counts: Callable[[float], bool]) -> dict[str, Read]:
        copies = {m: copy for m in wanted if (copy := cache.get(m)) and counts(copy.at)}
        return {m: copy for m, copy in copies.items() if not exact or isinstance(copy.value, Odds)}

    def enough() -> dict[str, Read]:
        copies = kept(good or life.is_fresh)
        blocks = {copy.value.block for copy in copies.values() if isinstance(copy.value, Odds)}
        return {} if exact and (len(blocks) > 1 or len(copies) < len(wanted)) else copies

    if len(found := enough()) == len(wanted):
        return found
    try:
        with cache.flight.taken(call) if life.fresh_seconds else nullcontext():
            found = enough()
            if due := {market: guess for market, guess in wanted.items() if market not in found}:
                found |= _read(call, cache, due, cache.prefetch(call) if life.fresh_seconds else {})
    except Failure as failure:
        if not allows_stale(failure) or not (found := kept(life.counts)):
            raise
        missing: Read = Copy(unread(failure), time.time())
        return {market: found.get(market, missing) for market in wanted}
    failed = {market for market, copy in found.items() if not _is_fact(copy.value)}
    return found | {market: copy for market, copy in kept(life.counts).items() if market in failed}
