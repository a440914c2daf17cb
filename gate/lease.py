"""A call's lease on the way upstream: a place in the queue, a confined worker, and paid requests.

The checks run in this order: pause, quota, sandbox, a place in the queue, a worker. None sends
anything, and the quota is charged once all have passed. A call that never opens its lease costs
none of these.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from .. import node as scripts
from ..base import forks
from ..policy.decide import Allow
from ..policy.denials import Denial, raise_if_spent
from ..policy.file import Policy
from ..policy.grants import Grant
from ..policy.networks import Endpoint, Network, Route, endpoints
from ..policy.reads import Read
from ..sandbox.confine.worker import WorkerFailed, WorkerTimeout
from ..sandbox.egress.broker import Broker
from ..sandbox.fault import UpstreamFault, Violation
from ..sandbox.pool import Pool
from ..sandbox.reader import Reader
from .admission import Admission
from .quota import Quotas


class Upstream:
    """What all calls in a process share, whichever profile they are for. Thread-safe."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.broker = Broker(environ)
        self.admission = forks.PerProcess(Admission)
        self._environ = environ
        self._lock = forks.Lock()
        self._pools: forks.PerProcess[dict[str, Pool]] = forks.PerProcess(dict)

    def pool(self, backend: str) -> Pool:
        with self._lock:
            pools = self._pools()
            if backend not in pools:
                pools[backend] = Pool(backend, self._environ, scripts.WORKER)
            return pools[backend]

    def close(self) -> None:
        with self._lock:
            pools = list(self._pools().values())
            self._pools().clear()
        for pool in pools:
            pool.close()
        self.broker.close()


@dataclass
class UpstreamLease:
    policy: Policy
    allow: Allow
    grant: Grant
    network: Network
    deadline: float
    quotas: Quotas
    upstream: Upstream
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

    def pool(self) -> Pool:
        return self.upstream.pool(self.policy.sandbox.backend)

    def open(self, routes: Iterable[Route] = ()) -> Reader:
        """Takes a place and a worker, unless one of `routes` is paused or the quota is spent."""
        if self._reader:
            return self._reader
        owner, routes = self.allow.is_owner, tuple(routes)
        owed = max(self.grant.requests - self.paid, 0)
        # Both are asked again after the wait. Asked now, a refusal costs no process and no wait.
        self.check_pauses(routes)
        raise_if_spent(self.quotas.check(self.policy, self.allow, owed))
        known = endpoints(self.network)
        self.upstream.broker.prepare(
            next(known[route] for route in self.grant.routes if route in known)
        )
        pool = self.pool()
        pool.ensure()
        with ExitStack() as held:
            ticket = held.enter_context(
                self.upstream.admission().queue(
                    self.grant.services, owner=owner, role=self.allow.role, tiers=self.policy.tiers
                )
            )
            ticket.wait(self.deadline)
            self.check_pauses(routes)
            worker = held.enter_context(pool.worker(self.deadline))
            raise_if_spent(self.quotas.reserve(self.policy, self.allow, owed))
            self.paid += owed
            self._held = held.pop_all()
        self._reader = Reader(
            worker,
            self.upstream.broker,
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
                self.upstream.broker.check_pause(endpoint, owner=self.allow.is_owner)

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
