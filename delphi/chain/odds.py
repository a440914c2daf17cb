"""The odds of many markets at once.

The views that take an array revert on one index too many, and a market's outcome count comes in
the same reply. So the count is guessed where it is not yet known, and a wrong guess is made good.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from ...gate.call import Call
from ...gate.explain import malformed
from ...policy.contracts import Function
from ...policy.denials import Failure
from ..values import MAX_OUTCOMES, WAD
from .deployment_cache import DeploymentCache
from .reader import LOOKUP, MONEY, STATE, Snapshot, unread
from .state import Located, OnChain, Question, State

FUNCTIONS = (
    *LOOKUP,
    *MONEY,
    Function.STATUS,
    Function.STATE,
    Function.PROBABILITIES,
    Function.SPOT_PRICES,
    Function.SUPPLY,
    Function.BLOCK_NUMBER,
)
_USUAL_OUTCOMES = 2


@dataclass(frozen=True)
class Odds(Located):
    """One market at one block, in raw units. Position in each tuple is the outcome."""

    state: State
    probabilities: tuple[int, ...]
    spot_prices: tuple[int, ...]  # these two are empty unless asked for
    supplies: tuple[int, ...]


class _Reading:
    def __init__(self, call: Call, *, prices: bool, supplies: bool) -> None:
        self._call, self._prices, self._supplies = call, prices, supplies
        self._asked: dict[str, int] = {}
        self.miscounted: set[str] = set()

    def read(
        self, wanted: Mapping[str, int | None], prefetch: Mapping[str, int | None]
    ) -> dict[str, Odds | Failure]:
        self._asked.clear()
        snapshot = Snapshot(
            self._call,
            dict(self._questions(wanted)),
            also=(*MONEY, Function.BLOCK_NUMBER),
            prefetch=self._questions(prefetch),
        )
        found: dict[str, Odds | Failure] = {}
        for address in snapshot.found:
            try:
                market = snapshot.market(address)
                if (state := market.state()).outcomes == self._asked[address]:
                    found[address] = self._odds(market, state)
                else:
                    self.miscounted.add(address)
            except Failure as failure:
                found[address] = failure.with_traceback(None)
        return found

    def _questions(self, guesses: Mapping[str, int | None]) -> Iterator[tuple[str, list[Question]]]:
        known = self._call.cache(DeploymentCache)
        for address, guess in guesses.items():
            facts = known.facts(address)
            count = (facts and facts.outcomes) or min(guess or _USUAL_OUTCOMES, MAX_OUTCOMES)
            every = tuple(range(self._asked.setdefault(address, count)))
            questions: list[Question] = [*STATE, (Function.PROBABILITIES, every)]
            if self._prices:
                questions.append((Function.SPOT_PRICES, every))
            if self._supplies:
                questions += [(Function.SUPPLY, outcome) for outcome in every]
            yield address, questions

    def _odds(self, market: OnChain, state: State) -> Odds:
        every = tuple(range(state.outcomes))

        def array(function: Function, most: int) -> tuple[int, ...]:
            values = market.values(function, every)
            if len(values) != len(every) or max(values) > most:
                raise malformed()
            return values

        prices: tuple[int, ...] = ()
        if self._prices:
            # A share costs at most k, which is at most 100 tokens.
            prices = array(Function.SPOT_PRICES, 10 ** ((market.decimals or 18) + 6))
        return Odds(
            market.address,
            market.deployment,
            market.foreign_collateral,
            market.decimals,
            market.block,
            state,
            array(Function.PROBABILITIES, WAD),
            prices,
            tuple(market.word(Function.SUPPLY, outcome) for outcome in every if self._supplies),
        )


def read_odds(
    call: Call,
    wanted: Mapping[str, int | None],
    *,
    prefetch: Mapping[str, int | None] = MappingProxyType({}),
    prices: bool = False,
    supplies: bool = False,
) -> dict[str, Odds | Failure]:
    """Both mappings give a guess at each market's outcome count, if there is one.

    Each wanted market gets its odds or its own failure. Prefetched ones only fill the room that is
    left in a request, and are missing from the result if there was none.
    """
    reading = _Reading(call, prices=prices, supplies=supplies)
    found = reading.read(wanted, prefetch)
    failure = malformed()  # for a count that changes between two requests
    if not reading.miscounted.isdisjoint(wanted):
        # The others are read again too, so that all come from one block.
        again = {m: None for m in wanted if not isinstance(found.get(m), Failure)}
        try:
            fresh = reading.read(again, {m: n for m, n in prefetch.items() if m not in found})
            found = fresh | found | {m: o for m, o in fresh.items() if isinstance(o, Odds)}
        except Failure as stopped:
            if not any(isinstance(odds, Odds) for odds in found.values()):
                raise
            failure = unread(stopped)
    return dict.fromkeys(wanted, failure) | found
