"""What a wallet's shares in one market would fetch now, as that market's state allows."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from ...gate.call import Call
from ...gate.explain import malformed
from ...policy.contracts import Function
from ...policy.denials import Failure
from ..chain import pricing
from ..chain.reader import MONEY, STATE, Snapshot
from ..chain.state import OnChain, Question, State, Trouble, not_quotable, trouble

Basis = Literal["sell_quote", "redemption", "liquidation"]

FUNCTIONS = (
    Function.STATUS,
    Function.STATE,
    Function.QUOTE_SELL,
    Function.SUPPLY,
    Function.BALANCE,
    Function.PROBABILITY,
)


class Holding(NamedTuple):
    outcome: int
    shares: int


class Worth(NamedTuple):
    """A basis and raw tokens, or else why there are none."""

    basis: Basis | None = None
    tokens: int | None = None
    why_not: Trouble | None = None
    if_wins: int | None = None


def questions(market: str, holdings: Sequence[Holding]) -> Iterator[Question]:
    """Enough for any state and either pricing model, since neither is known yet."""
    for outcome, shares in holdings:
        yield (Function.QUOTE_SELL, outcome, shares)
        yield (Function.SUPPLY, outcome)
        yield (Function.BALANCE, market, outcome)
        yield (Function.PROBABILITY, outcome)


def _payout(market: OnChain, holding: Holding, *, settled: bool) -> int:
    if market.deployment.pricing == "lmsr":
        return pricing.lmsr_payout(holding.shares, market.known_decimals())
    outstanding = market.word(Function.SUPPLY, holding.outcome)
    if settled:
        # The market itself holds the creator's shares and the redeemed ones, all paid for already.
        outstanding -= market.word(Function.BALANCE, market.address, holding.outcome)
    if holding.shares > outstanding:
        raise not_quotable("shares_exceed_supply")
    return pricing.dpm_payout(holding.shares, market.state().pool, outstanding)


def liquidation(market: OnChain, holdings: Sequence[Holding]) -> int:
    """What the contract pays for these shares together, at the closing state."""
    decimals = market.known_decimals()
    if market.deployment.pricing == "lmsr":
        odds = [(h.shares, market.word(Function.PROBABILITY, h.outcome)) for h in holdings]
        return pricing.lmsr_liquidation(odds, decimals)
    if not market.state().sum_term:
        raise malformed()
    supplies = [(h.shares, market.word(Function.SUPPLY, h.outcome)) for h in holdings]
    return pricing.dpm_liquidation(supplies, market.state(), decimals)


def _worth(market: OnChain, holding: Holding, liquidated: list[Holding]) -> Worth:
    state = market.state()
    if state.status == "open":
        return Worth("sell_quote", market.word(Function.QUOTE_SELL, *holding))
    if state.status == "awaiting_settlement":
        return Worth(why_not="awaiting_settlement", if_wins=_payout(market, holding, settled=False))
    if state.status == "settled":
        won = holding.outcome == state.winner
        return Worth("redemption", _payout(market, holding, settled=True) if won else 0)
    # The contract rounds once for all outcomes, so each gets what it adds to the joint figure.
    added = liquidation(market, [*liquidated, holding]) - liquidation(market, liquidated)
    liquidated.append(holding)
    return Worth("liquidation", added)


def value(market: OnChain, holdings: Sequence[Holding]) -> Iterator[Worth]:
    liquidated: list[Holding] = []
    for holding in holdings:
        try:
            yield _worth(market, holding, liquidated)
        except Failure as failure:
            yield Worth(why_not=trouble(failure))


# What a wallet holds by the chain's word, and what that is worth.
#
# The API and the subgraph only say where to look. Their share counts are sent along for the sell
# quotes, so that one request is enough unless they are wrong.

Shares = Mapping[int, int]  # by outcome
Gone = Mapping[str, Collection[int]]  # by market, the outcomes that were liquidated together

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


def _questions(wallet: str, market: str, shares: Shares, gone: Iterable[int]) -> Iterator[Question]:
    yield from STATE
    yield from (
        (each, outcome) for outcome in gone for each in (Function.SUPPLY, Function.PROBABILITY)
    )
    yield from ((Function.BALANCE, wallet, outcome) for outcome in shares)
    yield from questions(market, _held(shares))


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
        holdings |= zip(held, value(market, held), strict=True)
    return Appraisal(holdings, market, state)


def _round(
    call: Call, wallet: str, claimed: Mapping[str, Shares], gone: Gone
) -> dict[str, Appraisal]:
    questions = {m: _questions(wallet, m, shares, gone.get(m, ())) for m, shares in claimed.items()}
    snapshot = Snapshot(call, questions, also=MONEY, learn=False)
    return {market: _appraise(snapshot, wallet, market, claimed[market]) for market in claimed}


def appraise(
    call: Call, wallet: str, claimed: Mapping[str, Shares], gone: Gone
) -> dict[str, Appraisal]:
    """Outcomes of which the wallet holds nothing are left out.

    The markets are also asked what `liquidation` needs to know of the outcomes in `gone`.
    """
    found = _round(call, wallet, claimed, gone)
    wrong = {
        market: {holding.outcome: holding.shares for holding in each.holdings}
        for market, each in found.items()
        if any(worth.why_not == "balance_changed" for worth in each.holdings.values())
    }
    with suppress(Failure):
        found |= {m: each for m, each in _round(call, wallet, wrong, gone).items() if each.market}
    return found
