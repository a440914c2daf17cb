"""The rows of a search result: each market with its odds, pool, volume and change."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from ...gate.call import Call
from ...gate.results import Result, Sometimes
from ...policy.denials import Failure
from ...policy.networks import Deployment
from ...policy.untrusted import Untrusted
from ..cache.copies import Copy, Lifetime, allows_stale
from ..cache.entries import MarketEntry
from ..cache.odds_cache import Read, odds_cache_of, shared_odds
from ..cache.trades_cache import Found, Unknown, day_of
from ..chain.odds import Odds
from ..chain.state import Trouble, trouble, why_unread
from ..values import (
    DAY,
    YEAR_10000,
    Address,
    Decimal,
    MarketUrl,
    Status,
    Time,
    to_decimal,
    to_four_places,
)

# What lets a reader judge the markets of one search: their odds, pool, volume and change.

_MOST_RANKED = 300  # the busiest markets, whose change a sort works out
_OUR_LIMITS: dict[object, Unknown] = {"no_quota": "no_quota", "busy": "busy"}


class Activity(NamedTuple):
    """In raw units. `unknown` says why either is None."""

    volume: int | None = None
    change: tuple[int, ...] | None = None
    unknown: Unknown | None = None


class Figures:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._odds: dict[str, Read] = {}
        self._days: dict[Deployment, Found] = {}
        self._unread: Trouble = "chain_unavailable"  # why a market has no odds at all
        self.unranked: Unknown | None = None  # why a sort may have missed a market

    def read(
        self, entries: Sequence[MarketEntry], good: Callable[[float], bool] | None = None
    ) -> None:
        """The odds first, so that they get the quota if there is not enough for both."""
        # With copies off, what this call has read is still good for this call.
        due = [e for e in entries if not self._is_own(e.address)]
        try:
            self._odds |= shared_odds(self._call, {e.address: e.outcomes for e in due}, good=good)
        except Failure as failure:
            if not allows_stale(failure):
                raise
            self._unread = why_unread(failure)
        priced = list(filter(None, map(self._priced, entries)))
        for deployment in self._in_order(copy.value.deployment for copy in priced):
            here = [copy for copy in priced if copy.value.deployment == deployment]
            found = self._days.get(deployment)
            if found is None or (found.day and not (found.why or all(map(found.day.anchor, here)))):
                self._days[deployment] = day_of(self._call, deployment, here)

    def _in_order(self, deployments: Iterable[Deployment]) -> list[Deployment]:
        """Those with a subgraph first, since the logs may take all the quota that is left."""
        return sorted(dict.fromkeys(deployments), key=lambda each: each.subgraph is None)

    def odds(self, entry: MarketEntry) -> Odds | Trouble:
        if (copy := self._odds.get(entry.address)) is None:
            return self._unread
        if isinstance(copy.value, Failure):
            return trouble(copy.value)
        # With another number of labels, there is no telling which is whose.
        return copy.value if entry.outcomes == copy.value.state.outcomes else "malformed"

    def activity(self, entry: MarketEntry) -> Activity:
        if (copy := self._priced(entry)) is None:
            why = self.odds(entry)
            return Activity(unknown=_OUR_LIMITS.get(why, "chain_unavailable"))
        odds, (day, short, _) = copy.value, self._days[copy.value.deployment]
        if day is None or (anchor := day.anchor(copy)) is None:
            known = day and day.caught_up and not day.spoilt
            volume = day.volumes.get(entry.address, 0) if day and known else None
            return Activity(volume, None, short or "chain_unavailable")
        if (before := day.before(anchor)) is None:
            return Activity(unknown="inconsistent")
        volume = day.volumes.get(entry.address, 0)
        if odds.deployment.pricing == "lmsr" and odds.state.winner is not None and not volume:
            # It answers 1 and 0 from its settlement on, which may be more than a day ago.
            if entry.settled is None:
                return Activity(volume, None, "no_settlement_time")
            before = odds.probabilities if entry.settled < day.at - DAY else before
        change = zip(odds.probabilities, before, strict=True)
        return Activity(volume, tuple(now - then for now, then in change))

    def odds_read(self, entries: Iterable[MarketEntry]) -> list[tuple[float, Lifetime]]:
        life = Lifetime.of(self._call, "prices")
        return [(copy.at, life) for copy in map(self._priced, entries) if copy]

    def trades_read(self) -> list[tuple[float, Lifetime]]:
        life = Lifetime.of(self._call, "markets")
        return [(found.day.at, life) for found in self._days.values() if found.day]

    @property
    def known_since(self) -> int | None:
        """How far back the trades are known, where the logs do not yet reach back a day."""
        return max(filter(None, (each.known_since for each in self._days.values())), default=None)

    def volumes(self, entries: Collection[MarketEntry]) -> dict[str, int]:
        """The last day's volume of each market that has traded in it."""
        call, cache = self._call, odds_cache_of(self._call)
        known = [copy.value if (copy := cache.get(e.address)) else None for e in entries]
        needed = [odds.deployment for odds in known if isinstance(odds, Odds)]
        volumes: dict[str, int] = {}
        # A market whose deployment is not yet known could be on any.
        for deployment in self._in_order(call.network.deployments if None in known else needed):
            found = self._days[deployment] = self._days.get(deployment) or day_of(call, deployment)
            if found.day:
                volumes |= found.day.volumes
            else:
                self.unranked = found.why
        return {e.address: volumes[e.address] for e in entries if e.address in volumes}

    def changes(self, entries: Collection[MarketEntry]) -> dict[str, int]:
        """The largest move of any outcome, for those that have traded or settled in the day."""
        settled = (e.address for e in entries if (e.settled or 0) > time.time() - DAY)
        volumes = dict.fromkeys(settled, 0) | self.volumes(entries)
        traded = [entry for entry in entries if entry.address in volumes]
        traded.sort(key=lambda entry: -volumes[entry.address])
        if len(traded) > _MOST_RANKED:
            traded, self.unranked = traded[:_MOST_RANKED], "too_many_trades"
        # Odds as old as the trades will do for the order. Those that are shown are read again.
        self.read(traded, good=Lifetime.of(self._call, "markets").is_fresh)
        moves = {}
        for entry in traded:
            activity = self.activity(entry)
            self.unranked = activity.unknown or self.unranked
            if activity.change:
                moves[entry.address] = max(map(abs, activity.change))
        return moves

    def _is_own(self, market: str) -> bool:
        copy = self._odds.get(market)
        return bool(copy and isinstance(copy.value, Odds) and copy.at >= self._call.began)

    def _priced(self, entry: MarketEntry) -> Copy[Odds] | None:
        odds = self.odds(entry)
        return Copy(odds, self._odds[entry.address].at) if isinstance(odds, Odds) else None


# A row of a search result. A figure that is not known is null, never 0, and the row says why.

_HOUR = 3_600


class OutcomeOdds(Result):
    label: Untrusted
    probability: Decimal | None
    change_24h: Decimal | None


class Match(Result):
    market_id: Address
    market_url: MarketUrl | None
    question: Untrusted | None
    status: Status | None
    resolves_at: Time | None
    outcomes: list[OutcomeOdds]
    pool: Decimal | None = Field(
        description="The tokens that back the shares, without fees or the creator's refund. "
        "After settlement, only what is still unclaimed."
    )
    volume_24h: Decimal | None
    age_hours: int | None
    closes_in_hours: Sometimes[int] = None  # while it trades
    settled_hours_ago: Sometimes[int] = None
    winning_outcome_idx: Sometimes[int] = None
    no_probabilities: Sometimes[Trouble] = None
    no_activity: Sometimes[Unknown] = None


def _hours_since(moment: float | None) -> int | None:
    return None if moment is None else max(int((time.time() - moment) // _HOUR), 0)


def match_of(entry: MarketEntry, figures: Figures, limit: int) -> Match:
    odds, activity, texts = figures.odds(entry), figures.activity(entry), entry.shown(limit)
    row: dict[str, Any] = {"status": entry.status, "winning_outcome_idx": entry.winner}
    closes, probabilities, pool, volume = entry.closes, None, None, None
    if isinstance(odds, Odds):
        state, probabilities = odds.state, odds.probabilities
        closes = min(state.closes, YEAR_10000)
        if state.status != "open":  # the chain is ahead of the API
            row = {"status": state.status, "winning_outcome_idx": state.winner}
        if odds.decimals is not None:
            pool = to_decimal(state.pool, odds.decimals)
            volume = None if activity.volume is None else to_decimal(activity.volume, odds.decimals)
    else:
        row["no_probabilities"] = odds
    if row["status"] == "open" and closes is not None:
        row["closes_in_hours"] = max(int((closes - time.time()) // _HOUR), 0)
    return Match(
        market_id=entry.address,
        market_url=entry.url,
        question=texts.question,
        resolves_at=entry.resolves_at,
        outcomes=[
            OutcomeOdds(
                label=label,
                probability=to_decimal(probabilities[index]) if probabilities else None,
                change_24h=to_four_places(activity.change[index]) if activity.change else None,
            )
            for index, label in enumerate(texts.labels)
        ],
        pool=pool,
        volume_24h=volume,
        age_hours=_hours_since(entry.created),
        settled_hours_ago=_hours_since(entry.settled),
        no_activity=activity.unknown or ("chain_unavailable" if volume is None else None),
        **row,
    )
