"""Notices what the owner must hear of: a key that is rejected, and a service that stays down.

It follows reads and not results, since a tool may hide an outage behind an old copy. The owner is
told once when trouble begins, and again only if it has ended and come back.
"""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..base import forks
from ..base.once import Once
from ..policy.networks import KEYED, Network, Route
from ..sandbox.fault import UpstreamFault

Alert = Callable[[str, str], object]  # is given a topic, and a text for the owner

# A service stays down once it has failed this many calls in a row, or fewer over a longer time.
CALLS, SLOW_CALLS, SLOW_SECONDS = 5, 3, 60.0
QUIET_SECONDS = 3600.0  # so that a service which comes and goes is no flood of messages

_UPSTREAM, _MODEL = "upstream", "model"
_MAY_PASS = re.compile(r"HTTP (4(?!0[1-4])|5)\d\d?|timeout|no connection|.* could not be handled")
_SERVICES = {
    **dict.fromkeys(KEYED, "Delphi's API"),
    Route.RPC: "the chain's RPC server",
    Route.SUBGRAPH: "the subgraph",
    Route.LEGACY_SUBGRAPH: "the older subgraph",
}


@dataclass
class _Outage:
    since: float
    calls: int = 0
    lasts: bool = False
    cause: str = ""

    def __str__(self) -> str:
        return f"Requests that failed in a row: {self.calls}. The last: {self.cause}"


class UpstreamHealth:
    """How upstream and the lobby's model have been answering one profile. Thread-safe."""

    def __init__(self, alert: Alert, clock: Callable[[], float] = time.monotonic) -> None:
        self._alert, self._clock = alert, clock
        self._lock = forks.Lock()
        self._outages: dict[str, _Outage] = {}
        self._model: _Outage | None = None
        self._rejected: set[str] = set()  # the variables that hold those keys
        self._told: set[str] = set()  # topics whose trouble has not ended since
        self._recent = Once(clock)

    def rejected_keys(self) -> list[str]:
        with self._lock:
            return sorted(self._rejected)

    def note(
        self, network: Network, variable: str | None, reads: Mapping[Route, UpstreamFault | None]
    ) -> None:
        """`reads` is how one call's last read of each route went. `variable` holds its key."""
        news: dict[str, str] = {}
        with self._lock:
            for service, fault in {_SERVICES[x]: fault for x, fault in reads.items()}.items():
                key = variable if service == _SERVICES[Route.MARKETS] else None
                if key and fault and fault.status in (401, 403):
                    self._rejected.add(key)
                    news[key] = (
                        f"Delphi's API rejected the key in {key} ({fault.status}). Keys for"
                        f" {network.name} are issued at {network.keys_url}"
                    )
                elif fault and _is_outage(fault):
                    news |= self._failed(service, fault)
                else:
                    self._answered(service, None if fault else key)
            due = {topic: text for topic, text in news.items() if self._is_due(topic)}
        for topic, text in due.items():
            self._alert(topic, text)

    def note_model(self, cause: str | None) -> None:
        """How a request to the lobby's model went. `cause` is None if it was answered."""
        with self._lock:
            if cause is None:
                self._model = None
                self._told.discard(_MODEL)
                return
            self._model = outage = self._counted(self._model, cause)
            # A key that is rejected, or a bill that is unpaid, will not pass by itself.
            is_due = (outage.lasts or not _MAY_PASS.fullmatch(cause)) and self._is_due(_MODEL)
        if is_due:
            self._alert(_MODEL, f"Guests get no answer from the lobby's model. {outage}")

    def model_failure(self) -> str | None:
        return str(self._model) if self._model else None

    def _counted(self, outage: "_Outage | None", cause: str) -> "_Outage":
        now = self._clock()
        outage = outage or _Outage(now)
        outage.calls, outage.cause = outage.calls + 1, cause
        outage.lasts = outage.calls >= (SLOW_CALLS if now - outage.since >= SLOW_SECONDS else CALLS)
        return outage

    def _failed(self, service: str, fault: UpstreamFault) -> dict[str, str]:
        cause = f"HTTP {fault.status}" if fault.status else fault.cause
        outage = self._outages[service] = self._counted(self._outages.get(service), cause)
        text = (
            f"Upstream is down: {service} has failed {outage.calls} calls in a row ({cause})."
            " Send /delphi health, or run: hermes gensyn doctor --online"
        )
        return {_UPSTREAM: text} if outage.lasts else {}

    def _answered(self, service: str, accepted: str | None) -> None:
        self._outages.pop(service, None)
        if not any(outage.lasts for outage in self._outages.values()):
            self._told.discard(_UPSTREAM)
        if accepted:
            self._rejected.discard(accepted)
            self._told.discard(accepted)

    def _is_due(self, topic: str) -> bool:
        if topic in self._told or not self._recent.claim(topic, QUIET_SECONDS):
            return False
        self._told.add(topic)
        return True


def _is_outage(fault: UpstreamFault) -> bool:
    """Not what a caller can bring about by asking for too much, or for what is not there."""
    return fault.cause != "too_large" and fault.status not in (400, 404, 413, 414, 422)
