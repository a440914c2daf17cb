"""Why the chain would not quote or price a market, as a fixed reason."""

from typing import Literal

from ..policy.failure import Failure

Reason = Literal[
    "no_known_deployment",
    "market_not_open",
    "outcome_out_of_range",
    "shares_below_minimum",
    "shares_exceed_supply",
    "remaining_supply_too_small",
    "amount_below_minimum",
    "shares_too_large",
    "unknown_revert",
]

# Each reason's sentence, and the selectors of the errors behind it, parimutuel and LMSR alike.
_REASONS: dict[Reason, tuple[str, str]] = {
    "no_known_deployment": ("no known deployment on this network claims it", "07f191fa"),
    "market_not_open": ("it is not open for trading", "c02d38cc"),
    "outcome_out_of_range": ("it has no outcome with that index", "28d202ed 68770993"),
    "shares_below_minimum": ("that is fewer shares than the smallest trade", "0e0e0ab6 91c83398"),
    "shares_exceed_supply": ("that is more shares than exist of this outcome", "10005582"),
    "remaining_supply_too_small": ("the sale would leave too few shares", "20cd6a06 f18066d9"),
    "amount_below_minimum": (
        "the trade is worth less than the minimum of 0.01 token",
        "32840eac f6bb920f 0b1a6b0b d2283c83 82388650 5fca91fa c45d652d 74653475 7b9ee2f4 a207d42a",
    ),
    "shares_too_large": (
        "that is more shares than the market will sell",
        "4e487b71 3638cd00 5986d345",
    ),
    "unknown_revert": ("its contract refused for a reason that is not known here", ""),
}
_BY_SELECTOR = {s: reason for reason, (_, selectors) in _REASONS.items() for s in selectors.split()}


def reason_for(selector: str) -> Reason:
    return _BY_SELECTOR.get(selector, "unknown_revert")


def not_quotable(reason: Reason) -> Failure:
    message = f"No quote is possible for this market: {_REASONS[reason][0]}."
    return Failure("market_not_quotable", message, reason=reason)


# Why one market has no figure, where that must not cost the caller the others.
Trouble = Literal[
    Reason,
    "awaiting_settlement",
    "lookup_failed",
    "no_contract",
    "no_decimals",
    "malformed",
    "chain_unavailable",
    "no_quota",
    "balance_changed",
]


def trouble(failure: Failure) -> Trouble:
    """For the failures that `Snapshot` and `OnChain` raise about one market."""
    reason: Trouble = failure.extras["reason"]
    return reason
