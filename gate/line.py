"""A call's line to upstream: a place in the queue, a ready confined worker, and paid requests.

The checks run in this order: pause, quota, sandbox, a place in the queue, a worker. None sends
anything, and the quota is charged once all have passed. A call that never opens its line costs none
of these.
"""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ..policy.decide import Allow
from ..policy.file import Policy
from ..policy.grants import Grant
from ..policy.networks import Network
from ..policy.reads import Read
from ..policy.routes import Endpoint, Route, endpoints
from ..sandbox.confine.worker import WorkerFailed, WorkerTimeout
from ..sandbox.egress.broker import Broker
from ..sandbox.fault import UpstreamFault, Violation
from ..sandbox.pool import Pool
from ..sandbox.reader import Reader
from .admission import Admission
from .denials import Denial
from .explain import within
from .quota import Quotas


@dataclass
class Line:
    policy: Policy
    allow: Allow
    grant: Grant
    network: Network
    deadline: float
    quotas: Quotas
    broker: Broker
    admission: Admission
    pool: Callable[[], Pool]
    key: str | None = field(repr=False)
    secrets: Collection[str] = field(repr=False)
    sent: list[Endpoint]
    paid: int = 0  # requests that the quota has been charged for
    reads: dict[Route, UpstreamFault | None] = field(default_factory=dict)  # each route's last
    _reader: Reader | None = None
    _held: ExitStack = field(default_factory=ExitStack)

    @property
    def requests_left(self) -> int:
        return self.grant.requests + self.grant.extra_requests - len(self.sent)

    def open(self, routes: Iterable[Route] = ()) -> Reader:
        """Takes a place and a worker, unless one of `routes` is paused or the quota is spent."""
        if self._reader:
            return self._reader
        owner, routes = self.allow.is_owner, tuple(routes)
        owed = max(self.grant.requests - self.paid, 0)
        # Both are asked again after the wait. Asked now, a refusal costs no process and no wait.
        self.check_pauses(routes)
        within(self.quotas.check(self.policy, self.allow, owed))
        known = endpoints(self.network)
        self.broker.prepare(next(known[route] for route in self.grant.routes if route in known))
        pool = self.pool()
        pool.ensure()
        with ExitStack() as held:
            ticket = held.enter_context(self.admission.queue(self.grant.services, owner=owner))
            ticket.wait(self.deadline)
            self.check_pauses(routes)
            worker = held.enter_context(pool.worker(self.deadline))
            within(self.quotas.reserve(self.policy, self.allow, owed))
            self.paid += owed
            self._held = held.pop_all()
        self._reader = Reader(
            worker,
            self.broker,
            self.network,
            self.grant,
            self.deadline,
            self.key,
            self.secrets,
            self.sent,
            owner=owner,
        )
        return self._reader

    def check_pauses(self, routes: Iterable[Route]) -> None:
        for route in routes:
            if endpoint := endpoints(self.network).get(route):
                self.broker.check_pause(endpoint, owner=self.allow.is_owner)

    def shortfall(self, requests: int) -> Denial | None:
        """Why the quota would not cover this many more requests. Charges nothing."""
        return self.quotas.check(self.policy, self.allow, len(self.sent) + requests - self.paid)

    def pay(self, requests: int) -> Denial | None:
        """Has this many more requests paid for, or says why not."""
        if not self._reader and (spent := self.shortfall(requests)):
            return spent
        self.open()
        owed = max(len(self.sent) + requests - self.paid, 0)
        spent = self.quotas.reserve(self.policy, self.allow, owed)
        self.paid += 0 if spent else owed
        return spent

    def read(self, read: Read, seconds: float | None) -> dict[str, Any]:
        reader = self.open([read.route])
        reader.extra = min(self.paid - self.grant.requests, self.grant.extra_requests)
        sent = len(self.sent)
        try:
            reply = reader.read(read, None if seconds is None else time.monotonic() + seconds)
        except UpstreamFault as fault:
            if len(self.sent) > sent:  # and not held back by a pause
                self.reads[read.route] = fault
            raise
        except (WorkerFailed, WorkerTimeout, Violation) as error:
            self.release(error)  # so that no later read goes to this worker
            raise
        self.reads[read.route] = None
        return reply

    def release(self, error: Exception | None = None) -> None:
        """Gives up the place and ends the worker. What was paid for stays paid."""
        self._reader = None
        self._held.__exit__(type(error) if error else None, error, None)
