"""Saying a thing once, and not again for a while."""

import math
import time
from collections.abc import Callable, Hashable

from . import forks
from .bounded import BoundedMap

MAX_TOPICS = 20_000  # Past this the oldest is forgotten, and so may be said again early.


class Once:
    """Thread-safe, and bounded."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = forks.Lock()
        self._quiet_until: BoundedMap[Hashable, float] = BoundedMap(MAX_TOPICS)

    def is_quiet(self, topic: Hashable) -> bool:
        return self._clock() < self._quiet_until.get(topic, -math.inf)

    def claim(self, topic: Hashable, seconds: float = math.inf) -> bool:
        """True if it should be said now. It is then not due again for `seconds`."""
        with self._lock:
            if self.is_quiet(topic):
                return False
            self._quiet_until[topic] = self._clock() + seconds
            return True
