"""Saying a thing once, and not again for a while."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

from ..sandbox import forks

MAX_TOPICS = 20_000  # Past this the oldest is forgotten, and so may be said again early.


class Once:
    """Thread-safe, and bounded."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = forks.Lock()
        self._quiet_until: OrderedDict[Hashable, float] = OrderedDict()

    def is_quiet(self, topic: Hashable) -> bool:
        return self._clock() < self._quiet_until.get(topic, float("-inf"))

    def claim(self, topic: Hashable, seconds: float) -> bool:
        """True if it should be said now. It is then not due again for `seconds`."""
        with self._lock:
            if self.is_quiet(topic):
                return False
            self._quiet_until[topic] = self._clock() + seconds
            self._quiet_until.move_to_end(topic)
            if len(self._quiet_until) > MAX_TOPICS:
                self._quiet_until.popitem(last=False)
            return True
