"""The contracts' arithmetic, where no view gives the figure. Raw integers, rounded as on chain."""

from collections.abc import Iterable, Sequence
from decimal import Context, Decimal, localcontext
from math import isqrt

from ...policy.networks import Pricing
from ..values import WAD, divide_up
from .state import State

_LMSR_MAX_SUPPLY = 30  # times b
_LMSR_SUM_MARGIN = 10**15  # each sum is moved by one part in this many
_LMSR_LN_MARGIN = 100


def _unit(decimals: int) -> int:
    """Raw shares for each raw token."""
    return int(10 ** (18 - decimals))


def _ceil_sqrt(value: int) -> int:
    return isqrt(value - 1) + 1 if value else 0


def after_fee(paid: int, fee: int) -> int:
    """What reaches the pool of a payment that includes the fee."""
    return paid * (WAD - fee) // WAD


def dpm_shares_for(budget: int, state: State, supply: int, decimals: int) -> int:
    """The exact inverse of the buy formula."""
    growth = after_fee(budget, state.fee) * WAD * _unit(decimals) // state.liquidity
    root = isqrt(state.sum_term) + growth
    return isqrt(max(0, root**2 - state.sum_term + supply**2)) - supply


def _last_supply(power: int, b: int) -> int:
    """The largest supply for which the contract's `supply / b`, a wad, is still `power`."""
    return divide_up((power + 1) * b, WAD) - 1


def lmsr_room(state: State, supply: int) -> int:
    """The shares that are left to buy, below the cap on an outcome's supply."""
    return _last_supply(_LMSR_MAX_SUPPLY * WAD, state.liquidity) - supply


def lmsr_shares_for(budget: int, state: State, supply: int, decimals: int) -> int:
    """The buy formula undone step by step, with each margin that it takes against the trader.

    The contract's exp and ln are approximate, so the last digits can be off.
    """
    b, before = state.liquidity, state.sum_term
    logarithm = after_fee(budget, state.fee) * WAD * _unit(decimals) // b - _LMSR_LN_MARGIN
    with localcontext(Context(prec=60)):

        def exp(wad: int) -> int:
            return int((Decimal(min(wad, 100 * WAD)) / WAD).exp() * WAD)

        most = exp(logarithm + 1) * (before - divide_up(before, _LMSR_SUM_MARGIN)) // WAD
        after = most * _LMSR_SUM_MARGIN // (_LMSR_SUM_MARGIN + 1)
        weight = max(after - before + exp(supply * WAD // b), WAD)
        power = int((Decimal(weight + 1) / WAD).ln() * WAD)
    return min(_last_supply(power, b) - supply, lmsr_room(state, supply))


def dpm_payout(shares: int, pool: int, outstanding: int) -> int:
    return pool * shares // outstanding


def lmsr_cost_at(probability: int, shares: int, decimals: int) -> int:
    """Raw tokens times 1e18. The spot price is the same figure, cut to the token's decimals."""
    return probability * shares // _unit(decimals)


def lmsr_payout(shares: int, decimals: int) -> int:
    return shares // _unit(decimals)


def dpm_liquidation(holdings: Iterable[tuple[int, int]], state: State, decimals: int) -> int:
    """The tokens for liquidating these (shares, the outcome's supply) pairs together."""
    weight = sum(shares * supply for shares, supply in holdings) // WAD
    return state.liquidity * weight // (_ceil_sqrt(state.sum_term) * _unit(decimals))


def lmsr_liquidation(holdings: Iterable[tuple[int, int]], decimals: int) -> int:
    """The tokens for liquidating these (shares, the outcome's closing probability) pairs."""
    return sum(shares * probability for shares, probability in holdings) // WAD // _unit(decimals)


def price_of(tokens: int, shares: int, *, up: bool = False) -> int:
    """Raw tokens for one whole share."""
    return divide_up(tokens * WAD, shares) if up else tokens * WAD // shares


def probabilities(pricing: Pricing, liquidity: int, supplies: Sequence[int]) -> tuple[int, ...]:
    """What the contract would answer at these supplies: exactly, or for LMSR to about 1e-17."""
    if pricing == "dpm":
        weights = [supply**2 for supply in supplies]
    else:
        top = max(supplies)  # taken off every power, so that none can overflow
        with localcontext(Context(prec=40)):
            weights = [int((Decimal(q - top) / liquidity).exp() * WAD**2) for q in supplies]
    total = sum(weights) or 1
    return tuple(weight * WAD // total for weight in weights)
