"""What lets a reader judge the markets of one search: their odds, pool, volume and change."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ..gate.call import Call
from ..policy.failure import Failure
from ..policy.networks import Subgraph
from .activity import Day, Unknown, day_of
from .board import Read, board_of, shared_odds
from .copies import Copy, Lifetime, allows_stale
from .entries import Entry
from .odds import Odds
from .reasons import Trouble, trouble

_MOST_RANKED = 300  # the busiest markets, whose change a sort works out


class Activity(NamedTuple):
    """In raw units. `unknown` says why either is None."""

    volume: int | None = None
    change: tuple[int, ...] | None = None
    unknown: Unknown | None = None


class Figures:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._odds: dict[str, Read] = {}
        self._days: dict[Subgraph | None, Day | Unknown] = {}
        self.unranked: Unknown | None = None  # why a sort may have missed a market

    def read(self, entries: Sequence[Entry], good: Callable[[float], bool] | None = None) -> None:
        """The odds first, so that they get the quota if there is not enough for both."""
        # With copies off, what this call has read is still good for this call.
        due = [e for e in entries if not self._is_own(e.address)]
        try:
            self._odds |= shared_odds(self._call, {e.address: e.outcomes for e in due}, good=good)
        except Failure as failure:
            if not allows_stale(failure):
                raise
        priced = list(filter(None, map(self._priced, entries)))
        for subgraph in {copy.value.deployment.subgraph for copy in priced}:
            here = [copy for copy in priced if copy.value.deployment.subgraph == subgraph]
            day = self._days.get(subgraph)
            if day is None or (isinstance(day, Day) and not all(map(day.anchor, here))):
                self._days[subgraph] = day_of(self._call, subgraph, here)

    def odds(self, entry: Entry) -> Odds | Trouble:
        if (copy := self._odds.get(entry.address)) is None:
            return "chain_unavailable"
        if isinstance(copy.value, Failure):
            return trouble(copy.value)
        # With another number of labels, there is no telling which is whose.
        return copy.value if entry.outcomes == copy.value.state.outcomes else "malformed"

    def activity(self, entry: Entry) -> Activity:
        if (copy := self._priced(entry)) is None:
            return Activity(unknown="chain_unavailable")
        day = self._days[copy.value.deployment.subgraph]
        if isinstance(day, str):
            return Activity(unknown=day)
        if doubt := day.doubt(copy.value):
            return Activity(unknown=doubt)
        volume, change = day.volumes.get(entry.address, 0), day.change(copy)
        return (
            Activity(volume, None, change) if isinstance(change, str) else Activity(volume, change)
        )

    def odds_read(self, entries: Iterable[Entry]) -> list[tuple[float, Lifetime]]:
        life = Lifetime.of(self._call, "prices")
        return [(copy.at, life) for copy in map(self._priced, entries) if copy]

    def trades_read(self) -> list[tuple[float, Lifetime]]:
        life = Lifetime.of(self._call, "markets")
        return [(day.at, life) for day in self._days.values() if isinstance(day, Day)]

    def volumes(self, entries: Collection[Entry]) -> dict[str, int]:
        """For those that have traded in the day."""
        call, board = self._call, board_of(self._call)
        known = [copy.value if (copy := board.get(e.address)) else None for e in entries]
        needed = {odds.deployment.subgraph for odds in known if isinstance(odds, Odds)}
        found: dict[str, int] = {}
        # A market whose deployment is not yet known could be on any.
        for subgraph in [*call.network.subgraphs, *needed] if None in known else needed:
            day = self._days[subgraph] = self._days.get(subgraph) or day_of(call, subgraph)
            if isinstance(day, Day):
                found |= day.volumes
            else:
                self.unranked = day
        return {e.address: found[e.address] for e in entries if e.address in found}

    def changes(self, entries: Collection[Entry]) -> dict[str, int]:
        """The largest move of any outcome, for those that have traded in the day."""
        volumes = self.volumes(entries)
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

    def _priced(self, entry: Entry) -> Copy[Odds] | None:
        odds = self.odds(entry)
        return Copy(odds, self._odds[entry.address].at) if isinstance(odds, Odds) else None
