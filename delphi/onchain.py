"""What a gateway said about one market, read strictly."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..gate.explain import malformed, no_contract
from ..policy.abi import Returned
from ..policy.contracts import Argument, ContractCall, Function
from ..policy.failure import Failure
from ..policy.networks import Deployment
from .reasons import not_quotable, reason_for
from .values import MAX_OUTCOMES, STATUSES, Status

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
