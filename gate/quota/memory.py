"""Counters in this process's memory. They keep running totals, so no step grows with a limit."""

import time
from array import array
from bisect import bisect_left, bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...base import forks
from ..budgets import Counter

MAX_CALLERS = 20_000  # with a counter of their own: the default day's budget admits no more
OVERFLOW = 4_096  # counters that further callers share
_SLOTS = 1_000  # requests within 1/1000 of a window expire together, with the last of them


class Full(NamedTuple):
    """Of the counters that had no room, the one that stays full longest."""

    counter: Counter
    wait: float  # seconds


class _Window:
    __slots__ = ("ends", "totals")

    def __init__(self) -> None:
        # Slot i expires at ends[i]. totals[i] is all that was spent before slot i.
        self.ends = array("d")
        self.totals = array("q", [0])

    def used(self, now: float) -> int:
        return self.totals[-1] - self.totals[bisect_right(self.ends, now)]

    def wait(self, now: float, keep: int) -> float:
        """Seconds until at most `keep` requests are left in the window."""
        slots = bisect_left(self.totals, self.totals[-1] - keep)
        return self.ends[slots - 1] - now if slots else 0.0

    def add(self, now: float, span: int, amount: int) -> None:
        expired = bisect_right(self.ends, now)
        del self.ends[:expired], self.totals[:expired]
        end, grain = now + span, span / _SLOTS
        if self.ends and self.ends[-1] // grain == end // grain:
            self.ends[-1] = end
            self.totals[-1] += amount
        else:
            self.ends.append(end)
            self.totals.append(self.totals[-1] + amount)


class _Callers:
    """One span's windows by caller. A live window is never evicted: that would reset a quota."""

    def __init__(self) -> None:
        self._own: OrderedDict[str, _Window] = OrderedDict()  # soonest to expire first
        self._overflow: dict[int, _Window] = {}

    def find(self, caller: str, now: float) -> _Window | None:
        if window := self._own.get(caller):
            return window
        # While a shared window is live, this caller may be among those who spent from it.
        window = self._overflow.get(hash(caller) % OVERFLOW)
        return window if window and window.ends[-1] > now else None

    def open(self, caller: str, now: float) -> _Window:
        """The window to charge. Only an admitted call gets here, so refusals take no memory."""
        window = self.find(caller, now)
        if caller in self._own:
            self._own.move_to_end(caller)
        if window:
            return window
        for _ in range(2):  # more than is added, so the table shrinks after a busy day
            if self._own and next(iter(self._own.values())).ends[-1] <= now:
                self._own.popitem(last=False)
        window = _Window()
        if len(self._own) < MAX_CALLERS:
            self._own[caller] = window
        else:
            self._overflow[hash(caller) % OVERFLOW] = window
        return window


class MemoryStore:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = forks.Lock()
        self._callers: dict[tuple[str, int], _Callers] = defaultdict(_Callers)
        self._pools: dict[tuple[str, str, int], _Window] = {}

    def reserve(self, counters: Sequence[Counter], amount: int, charge: bool = True) -> Full | None:
        with self._lock:
            now = self._clock()
            full, longest = None, 0.0
            for counter in counters:
                if amount > counter.limit:
                    return Full(counter, counter.span)
                window = self._find(counter, now)
                if window and (wait := window.wait(now, counter.limit - amount)) > longest:
                    full, longest = counter, wait
            if full:
                return Full(full, longest)
            if charge:
                self._add(counters, amount, now)
            return None

    def add(self, counters: Sequence[Counter], amount: int) -> None:
        """Count what is already spent, whatever the limits."""
        with self._lock:
            self._add(counters, amount, self._clock())

    def used(self, counters: Sequence[Counter]) -> list[int]:
        with self._lock:
            now = self._clock()
            return [w.used(now) if (w := self._find(c, now)) else 0 for c in counters]

    def _find(self, counter: Counter, now: float) -> _Window | None:
        if counter.level.startswith("caller"):
            return self._callers[counter.level, counter.span].find(counter.name, now)
        return self._pools.get(counter[:3])

    def _add(self, counters: Sequence[Counter], amount: int, now: float) -> None:
        for counter in counters:
            if counter.level.startswith("caller"):
                window = self._callers[counter.level, counter.span].open(counter.name, now)
            else:
                window = self._find(counter, now) or self._pools.setdefault(counter[:3], _Window())
            window.add(now, counter.span, amount)
