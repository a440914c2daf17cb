"""Which processes are running: one for each caller and bridge, and few in all.

A place is lent to one call at a time, and is idle between calls. Owners and the rest have separate
places, so no crowd can take an owner's. When one kind is full, the longest idle of that kind is
ended. One thread ends those that stay idle, and runs only while there is one to end.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from ..gate.admission import busy

PLACES = 8  # for owners, and as many again for all other callers together
IDLE_SECONDS = 120.0


class _Endable(Protocol):
    def interrupt(self) -> None: ...
    def end(self) -> None: ...


S = TypeVar("S", bound=_Endable)


@dataclass(eq=False)
class _Place(Generic[S]):
    owner: bool
    session: S | None = None
    idle_since: float = math.inf  # while it is lent


class Sessions(Generic[S]):
    """Thread-safe, for one process. Starts nothing until used."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._places: dict[Hashable, _Place[S]] = {}
        self._reaper: threading.Thread | None = None

    @contextmanager
    def lend(
        self,
        key: Hashable,
        make: Callable[[], S],
        fits: Callable[[S], bool],
        *,
        owner: bool,
        until: float,
        keep: bool = True,
    ) -> Iterator[S]:
        """The session for `key`: a new one, if there is none that `fits`. Raises `Denial` if its
        place is not free by `until`."""
        key = key, owner
        place, ousted = self._take(key, owner, until)
        try:
            if ousted:
                ousted.end()
            if (old := place.session) and not fits(old):
                place.session = None
                old.end()
            place.session = place.session or make()
            yield place.session
        finally:
            self._give_back(key, place, keep)

    def _take(self, key: Hashable, owner: bool, until: float) -> tuple[_Place[S], S | None]:
        with self._changed:
            while True:
                if place := self._places.get(key):
                    if place.idle_since < math.inf:
                        place.idle_since = math.inf
                        return place, None
                else:
                    kind = {k: p.idle_since for k, p in self._places.items() if p.owner == owner}
                    full = len(kind) >= PLACES
                    if not full or min(kind.values()) < math.inf:
                        ousted = self._places.pop(min(kind, key=kind.__getitem__)) if full else None
                        place = self._places[key] = _Place(owner)
                        return place, ousted.session if ousted else None
                if not self._changed.wait(until - time.monotonic()):
                    raise busy()

    def _give_back(self, key: Hashable, place: _Place[S], keep: bool) -> None:
        with self._changed:
            self._changed.notify_all()
            if self._places.get(key) is place:
                if keep and place.session:
                    place.idle_since = time.monotonic()
                    if self._reaper is None:
                        reaper = threading.Thread(target=self._reap, name="bridges", daemon=True)
                        reaper.start()
                        self._reaper = reaper
                    return
                del self._places[key]
        if place.session:
            place.session.end()

    def _reap(self) -> None:
        while True:
            with self._changed:
                idle = {k: p.idle_since for k, p in self._places.items() if p.idle_since < math.inf}
                if not idle:
                    self._reaper = None
                    return
                oldest = min(idle, key=idle.__getitem__)
                if (left := idle[oldest] + IDLE_SECONDS - time.monotonic()) > 0:
                    self._changed.wait(left)
                    continue
                session = self._places.pop(oldest).session
                self._changed.notify_all()
            if session:
                session.end()

    def close(self) -> None:
        """Ends every process. A call in flight fails, and ends its own session as it leaves."""
        with self._changed:
            places = [(place.session, place.idle_since) for place in self._places.values()]
            self._places.clear()
            self._changed.notify_all()
        for session, idle_since in places:
            if session:
                session.end() if idle_since < math.inf else session.interrupt()
