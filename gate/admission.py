"""Bounds the calls that hold a worker, and the calls that wait for one.

Calls that depend on the same upstream services share a lane, so a slow service fills only its own
lanes. In each lane one place is kept for the owner, who also goes first. Each role waits in a
queue of its own, and where the policy has tiers, no one role holds all of the other places.

Every call holds a thread of the host, and Hermes has ten for the whole bot. So guests get few
places, and wait only briefly.
"""

import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..policy.denials import Denial

LANE_WIDTH = 4
GUEST_WIDTH = 3
GUEST_PLACES = 4  # in all lanes together, though a lane with no guest in it always takes one
GUEST_WAIT_SECONDS = 2.0
QUEUE_LENGTH = 64  # in each lane, for each role


def busy() -> Denial:
    """The queue is full, or a guest's turn did not come in time."""
    message = "Too many calls are running. Nothing was spent; try again shortly."
    return Denial("busy", message, retry_after_ms=1000)


@dataclass(eq=False)
class Ticket:
    lane: Hashable
    owner: bool
    role: str = ""
    width: int = GUEST_WIDTH  # the most of a lane that its role may hold
    admitted: threading.Event = field(default_factory=threading.Event)

    def wait(self, deadline: float) -> None:
        left = deadline - time.monotonic()
        if not self.admitted.wait(left if self.owner else min(left, GUEST_WAIT_SECONDS)):
            raise TimeoutError if self.owner else busy()


class Admission:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owners: Counter[Hashable] = Counter()  # running, by lane
        self._guests: Counter[Hashable] = Counter()
        self._roles: Counter[tuple[Hashable, str]] = Counter()  # the same, by lane and role
        self._waiting: list[Ticket] = []

    @contextmanager
    def queue(
        self, lane: Hashable, *, owner: bool, role: str = "", tiers: frozenset[str] = frozenset()
    ) -> Iterator[Ticket]:
        """Takes a place in the queue at once, or raises `Denial`. The ticket waits for its turn."""
        ticket = Ticket(lane, owner, role, GUEST_WIDTH - bool(tiers - {role}))
        with self._lock:
            alike = ((t.lane, t.owner, t.role) == (lane, owner, role) for t in self._waiting)
            if sum(alike) >= QUEUE_LENGTH:
                raise busy()
            self._waiting.append(ticket)
            self._advance()
        try:
            yield ticket
        finally:
            with self._lock:
                if ticket.admitted.is_set():
                    (self._owners if owner else self._guests)[lane] -= 1
                    self._roles[lane, role] -= not owner
                    self._advance()
                else:
                    self._waiting.remove(ticket)

    def _advance(self) -> None:
        for ticket in sorted(
            self._waiting, key=lambda t: (not t.owner, self._roles[t.lane, t.role])
        ):
            if self._has_room(ticket):
                (self._owners if ticket.owner else self._guests)[ticket.lane] += 1
                self._roles[ticket.lane, ticket.role] += not ticket.owner
                self._waiting.remove(ticket)
                ticket.admitted.set()

    def _has_room(self, ticket: Ticket) -> bool:
        guests = self._guests[ticket.lane]
        if guests + self._owners[ticket.lane] >= LANE_WIDTH:
            return False
        if ticket.owner or not guests:
            return True
        if guests >= GUEST_WIDTH or self._roles[ticket.lane, ticket.role] >= ticket.width:
            return False
        # A role with nothing running does not wait for the places that others hold in other lanes.
        is_idle = not any(n for (_, role), n in self._roles.items() if role == ticket.role)
        return is_idle or self._guests.total() < GUEST_PLACES
