"""What a gateway said about one market, read strictly, or why it would not say."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ...gate.explain import malformed, no_contract
from ...policy.abi import Returned
from ...policy.contracts import Argument, ContractCall, Function
from ...policy.denials import Failure
from ...policy.networks import Deployment
from ..values import MAX_OUTCOMES, STATUSES, Status

# Why the chain would not quote or price a market, as a fixed reason.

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
    "busy",
    "balance_changed",
]


def trouble(failure: Failure) -> Trouble:
    """For the failures that `Snapshot` and `OnChain` raise about one market."""
    reason: Trouble = failure.extras["reason"]
    return reason


def why_unread(failure: Failure) -> Literal["no_quota", "busy", "chain_unavailable"]:
    """Tells a limit of our own from a fault or a limit upstream."""
    limit = failure.extras.get("limit", "upstream")
    return "chain_unavailable" if limit == "upstream" else "busy" if limit == "busy" else "no_quota"


# What a gateway said about one market, read strictly.

# A gateway function, and its arguments after the market's address.
Question = tuple[Function, *tuple[Argument, ...]]


@dataclass(frozen=True)
class State:
    """`getMarket` and `marketStatus`. Raw units throughout."""

    status: Status
    outcomes: int
    liquidity: int  # k in a parimutuel market, b in an LMSR one
    fee: int
    pool: int
    sum_term: int  # parimutuel: the sum of the squared supplies
    winner: int | None
    closes: int  # the trading deadline, in Unix seconds


@dataclass(frozen=True)
class Located:
    """A market, the deployment that made it, and the block at which it was read."""

    address: str
    deployment: Deployment
    foreign_collateral: bool  # its gateway names a token other than the network's
    decimals: int | None  # None if not asked for, unreadable or foreign
    block: int | None  # None if not asked for or unreadable

    def known_decimals(self) -> int:
        # The gateways accept no other collateral.
        if self.decimals is None or not 6 <= self.decimals <= 18:
            message = "The collateral token's decimals could not be read."
            may_pass = not self.foreign_collateral
            raise Failure("upstream", message, reason="no_decimals", retryable=may_pass)
        return self.decimals


@dataclass(frozen=True)
class OnChain(Located):
    """What its own gateway said about one market."""

    _answers: Mapping[ContractCall, Returned]

    def returned(self, function: Function, *arguments: Argument) -> Returned:
        call = ContractCall(self.deployment.gateway, function, (self.address, *arguments))
        return self._answers[call]

    def values(self, function: Function, *arguments: Argument) -> tuple[int, ...]:
        returned = self.returned(function, *arguments)
        if returned.revert is not None:
            raise not_quotable(reason_for(returned.revert))
        if not returned.values:
            raise malformed() if returned.values is None else no_contract()
        return returned.values

    def word(self, function: Function, *arguments: Argument) -> int:
        return self.values(function, *arguments)[0]

    def state(self) -> State:
        status, words = self.word(Function.STATUS), self.values(Function.STATE)
        dpm = self.deployment.pricing == "dpm"
        # The first LMSR version lacks one word in the middle, so later ones count from the end.
        if len(words) not in ((11,) if dpm else (9, 10)) or status >= len(STATUSES):
            raise malformed()
        count, liquidity, fee = words[:3]
        winner = words[-1] if STATUSES[status] == "settled" else None
        if not 2 <= count <= MAX_OUTCOMES or (winner or 0) >= count:
            raise malformed()
        if not liquidity or fee >= 10**18:
            raise malformed()
        pool = words[6] if dpm else words[-4]
        return State(STATUSES[status], count, liquidity, fee, pool, words[-2], winner, words[3])
