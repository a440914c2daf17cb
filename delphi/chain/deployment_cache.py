"""What earlier calls have learnt about one network's chain, and need not ask again.

Reading changes nothing here, not even the order of eviction. So a call that only reads, as every
call about a wallet does, cannot be told from a later one.
"""

import time
from typing import NamedTuple

from ...base import forks
from ...policy.networks import Deployment

MOST_MARKETS = 20_000
_SHARE_SECONDS = 600  # a refusal may have had another cause, so full requests are tried again


class Facts(NamedTuple):
    """A market's deployment and number of outcomes, which never change."""

    deployment: Deployment
    outcomes: int | None = None


class DeploymentCache:
    def __init__(self) -> None:
        self._lock = forks.Lock()
        self._markets: dict[str, Facts] = {}
        self._share = (1.0, 0.0)  # and until when

    def facts(self, market: str) -> Facts | None:
        return self._markets.get(market)

    def learn(self, market: str, facts: Facts) -> None:
        with self._lock:
            if facts.outcomes or market not in self._markets:
                self._markets[market] = facts
            if len(self._markets) > MOST_MARKETS:
                del self._markets[next(iter(self._markets))]

    def forget(self, market: str) -> None:
        with self._lock:
            self._markets.pop(market, None)

    @property
    def share(self) -> float:
        """How much of a full request the provider is thought to take."""
        share, until = self._share
        return share if time.monotonic() < until else 1.0

    def shrink(self, share: float) -> None:
        self._share = (share, time.monotonic() + _SHARE_SECONDS)
