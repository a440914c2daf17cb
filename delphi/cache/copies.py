"""What all shared copies have in common: how long one counts, and who reads while the rest wait.

A copy is *fresh*, then *stale*, then gone. A fresh one is served as it is. A stale one is served
only when the quota or upstream will not give a new one. Only a call ever reads: no thread does.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from ...gate.admission import GUEST_WAIT_SECONDS, GUEST_WIDTH, busy
from ...gate.call import Call
from ...gate.results import Result, Sometimes
from ...policy.denials import Failure

_T = TypeVar("_T")
_LONGEST_WAIT_SECONDS = 12  # for another call's reads, however well they are going


class Copy(NamedTuple, Generic[_T]):
    value: _T
    at: float  # when it was read. By the wall clock, which also runs while the machine sleeps


def age(at: float) -> float:
    """Endless for a time that the clock has been set back from."""
    seconds = time.time() - at
    return max(seconds, 0) if seconds > -1 else math.inf


class Lifetime(NamedTuple):
    fresh_seconds: float  # 0: no copy is kept or served
    stale_seconds: float

    @classmethod
    def of(cls, call: Call, kind: Literal["markets", "prices"]) -> "Lifetime":
        cache = call.policy.cache
        fresh = cache.market_seconds if kind == "markets" else cache.price_seconds
        if not fresh or call.policy.roles[call.allow.role].copies_per_minute == 0:
            return cls(0, 0)
        return cls(fresh, max(fresh, cache.stale_seconds))

    def is_fresh(self, at: float) -> bool:
        return age(at) < self.fresh_seconds

    def counts(self, at: float) -> bool:
        return age(at) < self.stale_seconds


def shared(call: Call, kind: Callable[[], _T], life: Lifetime) -> _T:
    """The profile's and network's store of this kind, or with copies off, one for this call."""
    if not life.fresh_seconds:
        return kind()
    return call.cache(kind, call.policy.links, call.settings.competition())


def allows_stale(failure: Failure) -> bool:
    """A rejected key, a missing market and a fault of ours are never papered over."""
    return failure.error_type in ("rate_limited", "timeout", "upstream", "invalid_response")


def stop_for(failure: Failure) -> Literal["quota", "busy", "upstream"]:
    """What kept a call from reading on: a limit of our own, or a fault or a limit upstream."""
    limit = failure.extras.get("limit", "upstream")
    return "upstream" if limit == "upstream" else "busy" if limit == "busy" else "quota"


class Aged(Result):
    """A result that may come from copies."""

    age_seconds: Sometimes[int] = None
    stale: Sometimes[Literal[True]] = None


def stamp(call: Call, parts: Iterable[tuple[float, Lifetime]]) -> dict[str, Any]:
    """The keys of `Aged` for a result whose parts were read at these times. Sets its `as_of`."""
    parts = list(parts)
    oldest = min((at for at, _ in parts), default=math.inf)
    if not parts or (oldest >= call.began and call.requests_sent):
        return {}
    call.as_of = oldest
    stale = any(call.began - at >= life.fresh_seconds for at, life in parts)
    return {"age_seconds": int(max(time.time() - oldest, 0)), "stale": stale or None}


def _patience() -> threading.Semaphore:
    """Guests who may wait out a slow read: with its reader, as many as a lane would have run."""
    return threading.Semaphore(GUEST_WIDTH - 1)


class SingleFlight:
    """Lets one call read. The others wait, and then look again at what it has left them.

    A waiting call holds a thread of the host, so it gives up on a reader that makes no progress:
    a guest is told `busy`, and an owner reads alongside. A failure is never passed on.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._readers = 0
        self._progress = 0.0

    def advance(self) -> None:
        """For a reader with more to read: it has had a reply."""
        self._progress = time.monotonic()

    @contextmanager
    def taken(self, call: Call) -> Iterator[None]:
        if self._readers:
            call.stand_by()
        with self._changed:
            if not self._wait(call) and not call.allow.is_owner:
                raise busy()
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    def _wait(self, call: Call) -> bool:
        began = time.monotonic()
        end = began + min(_LONGEST_WAIT_SECONDS, call.seconds_left / 2)
        while self._readers:
            left = min(max(began, self._progress) + GUEST_WAIT_SECONDS, end) - time.monotonic()
            if left <= 0:
                break
            self._changed.wait(left)
        patience = call.cache(_patience)
        if self._readers and not call.allow.is_owner and patience.acquire(blocking=False):
            self._changed.wait_for(lambda: not self._readers, end - time.monotonic())
            patience.release()
        return not self._readers
