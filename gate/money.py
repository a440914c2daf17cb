"""What tokens cost. Amounts are whole millionths of the operator's currency, so sums are exact.

A price is for a million tokens, so tokens times a price is already in millionths.
"""

import math
from decimal import Decimal

from ..policy.file.model import Price

MILLION = 1_000_000


def cost(price: Price, uncached: int, cached: int, output: int) -> int:
    return math.ceil(uncached * price.input + cached * price.cached + output * price.output)


def dearest(price: Price) -> Decimal:
    """The most that one token can cost."""
    return max(price.input, price.cached, price.output)


def millionths(amount: Decimal | float) -> int:
    return round(amount * MILLION)


def shown(amount: int) -> str:
    """With two decimals, or more where the amount is so small that two would hide it."""
    decimals = 2 if amount >= MILLION else 4 if amount >= 100 else 6
    whole, fraction = f"{Decimal(amount) / MILLION:,.{decimals}f}".split(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"
