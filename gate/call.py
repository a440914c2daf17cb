"""What a tool's `run` is given: the caller, the network, and reads through the sandbox."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from ..base import forks
from ..policy.decide import Allow, key_for, key_variable, key_variables
from ..policy.denials import raise_if_spent
from ..policy.file import Policy
from ..policy.grants import Grant, Scope
from ..policy.networks import Endpoint, Network, Route
from ..policy.reads import Read
from ..sandbox.confine import Unavailable
from ..sandbox.fault import UpstreamFault
from .budgets import Unit
from .explain import as_failure, explain
from .lease import Upstream, UpstreamLease
from .runtime import Runtime
from .settings import WALLET, BadSetting, Settings

DEADLINE_SECONDS = 25.0

_T = TypeVar("_T")


@dataclass
class Trace:
    """What the audit event needs, filled in as the call goes."""

    started: float = field(default_factory=time.monotonic)
    network: str | None = None
    allowed: bool = False
    requests: int = 0
    sent: list[Endpoint] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)  # a bridge's, which have no route
    matched: int | None = None  # how many markets a search found

    @property
    def deadline(self) -> float:
        return self.started + DEADLINE_SECONDS


@dataclass
class Call:
    allow: Allow
    policy: Policy
    runtime: Runtime
    upstream: Upstream
    trace: Trace
    own_wallet: str | None = None  # only where the grant has that scope
    began: float = 0  # by the wall clock
    as_of: float | None = None  # for an answer from a copy: when that was read
    _lease: UpstreamLease | None = field(default=None, init=False)

    @property
    def settings(self) -> Settings:
        return self.runtime.settings

    @forks.cached
    def secrets(self) -> frozenset[str]:
        """Every Delphi key, so that none is passed on."""
        return frozenset(delphi_keys(self.settings, self.policy).values())

    @contextmanager
    def granted(self, grant: Grant, *, copies: bool) -> Iterator[None]:
        """Inside the block the call can read what `grant` lists, and nothing else.

        With `copies` the answer may come from a cache, so the lease opens only at the first read.
        """
        policy, allow, quotas, trace = self.policy, self.allow, self.runtime.quotas, self.trace
        with suppress(*() if grant.routes else (BadSetting,)):
            trace.network = self.settings.network()
        if Scope.OWN_WALLET in grant.scopes:
            self.own_wallet = self._own_wallet()
        if not grant.routes:
            trace.allowed = True
            yield
            return
        grant, network = grant.within(allow.scopes), policy.network(str(trace.network))
        key = self._key(network) if grant.needs_key else None
        parts = trace.deadline, quotas, self.upstream, key, self.secrets, trace.sent
        self._lease = lease = UpstreamLease(policy, allow, grant, network, *parts)
        self.began = time.time()
        try:
            if copies:
                raise_if_spent(quotas.check(policy, allow, 1, Unit.COPIES))
            else:
                lease.open(grant.needed_routes)
            yield
        finally:
            lease.release()
            trace.allowed, trace.requests = bool(lease.paid), lease.paid
            variable = key_variable(policy, allow.role, network.name)
            self.runtime.health.note(network, variable, lease.reads)
        if not lease.paid:
            raise_if_spent(quotas.reserve(policy, allow, 1, Unit.COPIES))
        trace.allowed = True

    def _key(self, network: Network) -> str:
        variable = key_for(self.policy, self.allow, network.name)
        if key := self.settings.key(variable):
            return key
        raise no_key(variable, network)

    def _own_wallet(self) -> str:
        if wallet := self.settings.wallet():
            return wallet
        raise BadSetting(WALLET, "absent", "Set it to a public address, or pass `wallet`.")

    @property
    def _open(self) -> UpstreamLease:
        if self._lease is None:
            raise RuntimeError("the grant has no routes")
        return self._lease

    @property
    def network(self) -> Network:
        return self._open.network

    def may(self, scope: Scope) -> bool:
        return scope in self.allow.scopes

    def cache(self, kind: Callable[[], _T], *settings: object) -> _T:
        """This profile's and network's one `kind()`. It is made anew when `settings` change."""
        caches = self.runtime.caches()
        name, depends = (self.network.name, kind), (self.network, settings)
        found = caches.get(name) or caches.setdefault(name, (depends, kind()))
        if found[0] != depends:
            found = caches[name] = (depends, kind())
        return cast(_T, found[1])

    def afford(self, requests: int = 1) -> bool:
        """Whether the call can still send this many. Reserves what its grant allows, if needed."""
        with _explained():
            return requests <= self.requests_left and self._open.pay(requests) is None

    def could_afford(self, requests: int) -> bool:
        """The same, but it reserves nothing, and so promises nothing."""
        return requests <= self.requests_left and self._open.shortfall(requests) is None

    def reserve(self, route: Route) -> None:
        """Has the next request paid for, or raises the pause or the quota that is in the way."""
        with _explained():
            self._open.check_pauses([route])
            raise_if_spent(self._open.pay(1))

    def stand_by(self) -> None:
        """For a call about to wait for another: frees its place and worker until its next read."""
        self._open.release()
        with _explained():
            self._open.pool().ensure()  # the first self-check is slow, and no sign of a stall

    @property
    def requests_left(self) -> int:
        """How many more requests the grant allows. The quota may end sooner."""
        return self._open.requests_left

    @property
    def requests_sent(self) -> int:
        return len(self._open.sent)

    @property
    def seconds_left(self) -> float:
        return self._open.deadline - time.monotonic()

    def read(self, read: Read, seconds: float | None = None) -> dict[str, Any]:
        """`seconds` gives up on a reply sooner than the call's deadline would."""
        with _explained(read):
            return self._open.read(read, seconds)


def delphi_keys(settings: Settings, policy: Policy) -> dict[str, str]:
    """Each Delphi key that is set, by its variable."""
    found = {}
    for variable in key_variables(policy):
        # An invalid one is never sent, and the calls that need it say so.
        with suppress(BadSetting):
            if key := settings.key(variable):
                found[variable] = key
    return found


def no_key(variable: str, network: Network) -> BadSetting:
    return BadSetting(
        variable, "absent", f"Keys for {network.name} are issued at {network.keys_url}"
    )


@contextmanager
def _explained(read: Read | None = None) -> Iterator[None]:
    try:
        yield
    except UpstreamFault as fault:
        raise explain(fault, read) from None
    except (Unavailable, TimeoutError) as error:
        raise as_failure(error) from None
