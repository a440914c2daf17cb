"""What a wallet's shares in one market would fetch now, as that market's state allows."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..gate.explain import malformed
from ..policy.contracts import Function
from ..policy.failure import Failure
from . import pricing
from .chain import Question
from .onchain import OnChain
from .reasons import Trouble, not_quotable, trouble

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


def _liquidation(market: OnChain, holdings: Sequence[Holding]) -> int:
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
    added = _liquidation(market, [*liquidated, holding]) - _liquidation(market, liquidated)
    liquidated.append(holding)
    return Worth("liquidation", added)


def value(market: OnChain, holdings: Sequence[Holding]) -> Iterator[Worth]:
    liquidated: list[Holding] = []
    for holding in holdings:
        try:
            yield _worth(market, holding, liquidated)
        except Failure as failure:
            yield Worth(why_not=trouble(failure))
