"""Why one market has no figure, where that must not cost the caller the others."""

from typing import Literal

from ..failure import Failure
from ..reverts import Reason

Trouble = Literal[
    Reason,
    "awaiting_settlement",
    "lookup_failed",
    "no_contract",
    "no_decimals",
    "malformed",
    "chain_unavailable",
]


def trouble(failure: Failure) -> Trouble:
    """For the failures that `Snapshot` and `OnChain` raise about one market."""
    reason: Trouble = failure.extras["reason"]
    return reason
