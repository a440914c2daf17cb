"""How much one chain request may hold, and how to tell that a provider found it too much.

No limit is documented for Gensyn's RPC. Other providers cap a body at 1 MB and a call at 50M gas,
so a request here stays well below both. The gas figures are estimates, set above what the
contracts were measured to use.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..policy.abi import Returned
from ..policy.contracts import ContractCall, Function
from ..policy.failure import Failure
from .onchain import Question

MAX_BYTES = 256_000
MAX_GAS = 10_000_000
MOST_LOOKED_UP = 250  # a factory's answer must stay under the decoder's cap

_MARKET_GAS = 40_000  # the first touch of a market's code and storage
_VIEW_GAS = 15_000
_COSTLIER = {Function.QUOTE_BUY: 70_000, Function.QUOTE_SELL: 70_000, Function.BALANCE: 20_000}
_PER_OUTCOME_GAS = 8_000
_WRONG_GATEWAY_GAS = 8_000
_LOOKUP_GAS = 3_000
_WORD = 64  # hex digits
# Providers have no common code for "too large" or "out of gas", and their messages are never read.
_REFUSING_STATUSES = (400, 413, 422, 504)
_REFUSING_REASONS = ("rpc_error", "too_large")


class Load(NamedTuple):
    size: int = 0
    gas: int = 0

    def plus(self, other: "Load") -> "Load":
        return Load(self.size + other.size, self.gas + other.gas)

    @property
    def share(self) -> float:
        """Of a full request."""
        return max(self.size / MAX_BYTES, self.gas / MAX_GAS)


def _size(arguments: Sequence[object]) -> int:
    """Six words frame a call in the multicall. An array adds its offset and its length."""
    return _WORD * (6 + sum(len(a) + 2 if isinstance(a, tuple) else 1 for a in arguments))


def overhead(deployments: int) -> Load:
    """The envelope, the token's decimals, the block, and two calls for each deployment."""
    calls = 2 + 2 * deployments
    return Load(400 + calls * _size([()]), 50_000 + calls * _VIEW_GAS)


def looking_up(deployments: int) -> Load:
    """Of asking every factory about one more market."""
    return Load(deployments * _WORD, deployments * _LOOKUP_GAS)


def asking(questions: Sequence[Question], gateways: int) -> Load:
    """Of one market's questions, put to its own gateway and perhaps to others."""
    gas = _MARKET_GAS + len(questions) * (gateways - 1) * _WRONG_GATEWAY_GAS
    for function, *arguments in questions:
        gas += _COSTLIER.get(function, _VIEW_GAS)
        gas += _PER_OUTCOME_GAS * sum(len(a) for a in arguments if isinstance(a, tuple))
    # A question's function stands where the market's address will.
    return Load(gateways * sum(map(_size, questions)), gas)


def may_be_too_much(failure: Failure) -> bool:
    extras = failure.extras
    return (
        extras.get("http_status") in _REFUSING_STATUSES or extras.get("reason") in _REFUSING_REASONS
    )


def starved(
    answers: Mapping[ContractCall, Returned],
    first: Sequence[ContractCall],
    last: Sequence[ContractCall],
) -> bool:
    """Whether gas ran out part of the way: the multicall succeeds, but its last calls fail mutely.

    `first` and `last` are the calls about its first and its last market.
    """
    mute = [all(answers[call].revert == "" for call in calls) for calls in (first, last)]
    return mute == [False, True]
