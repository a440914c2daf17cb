"""What a wallet holds by the chain's word, and what that is worth.

The API and the subgraph only say where to look. Their share counts are sent along for the sell
quotes, so that one request is enough unless they are wrong.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ..gate.call import Call
from ..policy.contracts import Function
from ..policy.failure import Failure
from . import valuation
from .chain import MONEY, STATE, Question, Snapshot
from .onchain import OnChain, State
from .reasons import Trouble, trouble
from .valuation import Holding, Worth

Shares = Mapping[int, int]  # by outcome

# Measured in positions, on the network with the most deployments.
_IN_ONE_REQUEST = 16
_IN_A_LEAN_REQUEST = 45


class Appraisal(NamedTuple):
    """One market. If it could not be read, the holdings are as claimed, and have no value."""

    holdings: dict[Holding, Worth]
    market: OnChain | None = None
    state: State | None = None


def requests_for(positions: int) -> int:
    """About how many chain requests it takes to value this many."""
    return 1 if positions <= _IN_ONE_REQUEST else 1 - (-positions // _IN_A_LEAN_REQUEST)


def _held(shares: Shares) -> list[Holding]:
    return [Holding(outcome, count) for outcome, count in shares.items() if count]


def _questions(wallet: str, market: str, shares: Shares) -> Iterator[Question]:
    yield from STATE
    yield from ((Function.BALANCE, wallet, outcome) for outcome in shares)
    yield from valuation.questions(market, _held(shares))


def _unvalued(shares: Shares, why: Trouble) -> dict[Holding, Worth]:
    return dict.fromkeys(_held(shares), Worth(why_not=why))


def _appraise(snapshot: Snapshot, wallet: str, address: str, asked: Shares) -> Appraisal:
    try:
        market = snapshot.market(address)
        state = market.state()
        market.known_decimals()
        balances = {
            outcome: market.word(Function.BALANCE, wallet, outcome)
            for outcome in asked
            if outcome < state.outcomes
        }
    except Failure as failure:
        return Appraisal(_unvalued(asked, trouble(failure)))
    beyond = {outcome: count for outcome, count in asked.items() if outcome not in balances}
    holdings = _unvalued(beyond, "outcome_out_of_range")
    held = _held(balances)
    # Only a sell quote depends on the count that was sent, but nothing is asked about no shares.
    exact = state.status == "open"
    if any(h.shares != asked[h.outcome] if exact else not asked[h.outcome] for h in held):
        holdings |= _unvalued(balances, "balance_changed")
    else:
        holdings |= zip(held, valuation.value(market, held), strict=True)
    return Appraisal(holdings, market, state)


def _round(call: Call, wallet: str, claimed: Mapping[str, Shares]) -> dict[str, Appraisal]:
    questions = {market: _questions(wallet, market, shares) for market, shares in claimed.items()}
    snapshot = Snapshot(call, questions, also=MONEY, learn=False)
    return {market: _appraise(snapshot, wallet, market, claimed[market]) for market in claimed}


def appraise(call: Call, wallet: str, claimed: Mapping[str, Shares]) -> dict[str, Appraisal]:
    """Outcomes of which the wallet holds nothing are left out."""
    found = _round(call, wallet, claimed)
    wrong = {
        market: {holding.outcome: holding.shares for holding in each.holdings}
        for market, each in found.items()
        if any(worth.why_not == "balance_changed" for worth in each.holdings.values())
    }
    with suppress(Failure):
        found |= {m: each for m, each in _round(call, wallet, wrong).items() if each.market}
    return found
