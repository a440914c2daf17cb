"""The one way to charge a budget, and the three stores that keep the counts.

An amount is charged to all of a caller's counters or to none, before the work is done. Requests are
never refunded. Tokens and money are reserved before a request to the model, and settled after it.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base import forks
from ...base.once import Once
from ...policy.bridges.model import Bridge
from ...policy.decide import Allow
from ...policy.denials import ASK_OPERATOR, TELL_OPERATOR, Denial, in_words
from ...policy.file import Policy
from ...policy.file.model import MEMORY
from .. import money
from ..budgets import (
    DAY,
    OUTLAST_A_RESTART,
    PERIODS,
    Counter,
    Unit,
    counters,
    daily_pools,
    is_daily_pool,
)
from ..upstream_health import Alert
from .memory import Full, MemoryStore
from .pools import SMALLEST_BUCKET, Level, seconds_to_wait

if TYPE_CHECKING:
    from .file import FileStore
    from .shared import SharedStore

STORE_RETRY_MS = 1000

_WHOSE = {
    "caller": "This caller's quota",
    "chat": "The operator chat's pool",
    "role": "The pool of the role {role}",
    "non_owners": "The share of all callers but the owner",
    "all": "The budget of all callers",
    "bridge": "The bridge's pool",
    "watches": "The watches' half of the pool of the role {role}",
}


class Quotas:
    """Thread-safe. `alert` hears of each daily pool that is nearly spent, at most once a day.

    What must outlast a restart is kept in `folder`, unless the policy names a shared store.
    """

    def __init__(
        self,
        alert: Alert | None = None,
        folder: Path | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._alert, self._folder, self._clock = alert, folder, clock
        self._warned = Once()
        self._memory = MemoryStore()
        self._opened: forks.PerProcess[dict[str, FileStore | SharedStore]] = forks.PerProcess(dict)
        self._lock = forks.Lock()
        self._pacing = forks.PerProcess(threading.Lock)

    def reserve(
        self,
        policy: Policy,
        allow: Allow,
        amount: int,
        unit: Unit = Unit.REQUESTS,
        bridge: Bridge | None = None,
        *,
        charge: bool = True,
    ) -> Denial | None:
        """Charges `amount`, or charges nothing and says why."""
        charged = counters(policy, allow, unit, bridge) if amount > 0 else []
        if not charged:
            return None
        try:
            if unit in (Unit.TOKENS, Unit.MONEY):
                # Without the lock, turns that ask together would all see the same room.
                with self._pacing():
                    if too_fast := self._pace(policy, allow, charged, amount):
                        return too_fast
                    full = self._reserve(policy, charged, amount, allow.is_owner, charge)
            else:
                full = self._reserve(policy, charged, amount, allow.is_owner, charge)
        except ConnectionError as error:
            alert = f"the quota store is down ({error}). Run: hermes gensyn doctor --online"
            return Denial(
                "store_down", alert=alert, retry_after_ms=STORE_RETRY_MS, fix=TELL_OPERATOR
            )
        # A pool can be full without a charge here: another process spent it, or its limit was cut.
        if is_daily_pool(full.counter) if full else charge:
            self._warn(policy, charged)
        return _denial(full, allow, amount, bridge) if full else None

    def check(
        self,
        policy: Policy,
        allow: Allow,
        amount: int,
        unit: Unit = Unit.REQUESTS,
        bridge: Bridge | None = None,
    ) -> Denial | None:
        """What `reserve` would say now. Charges nothing, and so promises nothing."""
        return self.reserve(policy, allow, amount, unit, bridge, charge=False)

    def settle(self, policy: Policy, allow: Allow, difference: int, unit: Unit) -> None:
        """Corrects a reservation of turns, tokens or money, up or down, whatever the limits."""
        if difference and (charged := counters(policy, allow, unit)):
            # If the store has gone down meanwhile, the reservation stands.
            with suppress(ConnectionError):
                self._store(policy, unit).add(charged, difference)
            self._warn(policy, charged)

    def levels(self, policy: Policy, pools: Sequence[Counter] | None = None) -> list[Level]:
        """How full these daily pools are, or all of the policy's. Raises ConnectionError."""
        return [
            Level.of(pool, self._store(policy, pool.budget.unit).used([pool])[0])
            for pool in (daily_pools(policy) if pools is None else pools)
        ]

    def left(self, policy: Policy, allow: Allow, unit: Unit) -> dict[Counter, int]:
        """What is left on each of this caller's counters of a unit. Raises `ConnectionError`."""
        charged = counters(policy, allow, unit)
        used = self._store(policy, unit).used(charged) if charged else []
        return {x: max(0, x.limit - n) for x, n in zip(charged, used, strict=True)}

    def remaining(self, policy: Policy, allow: Allow) -> dict[str, Any]:
        """The requests this caller could send now: the least left on any of their counters."""
        charged = counters(policy, allow)
        try:
            store = "memory" if policy.limits.store == MEMORY else "shared"
            used = self._store(policy, Unit.REQUESTS).used(charged)
        except ConnectionError:
            store = "down"
            used = self._memory.used(charged) if allow.is_owner else [x.limit for x in charged]
        left = [(c.span, max(0, c.limit - n)) for c, n in zip(charged, used, strict=True)]
        return {
            "per_minute": min(n for _, n in left),
            "per_day": min(n for span, n in left if span == DAY),
            "store": store,
        }

    def close(self) -> None:
        with self._lock:
            while self._opened():
                self._opened().popitem()[1].close()

    def _reserve(
        self, policy: Policy, charged: Sequence[Counter], amount: int, owner: bool, charge: bool
    ) -> Full | None:
        """While a store is down only an owner goes on, from what this process has counted."""
        store = self._store(policy, charged[0].budget.unit)
        try:
            full = store.reserve(charged, amount, charge)
        except ConnectionError:
            if not owner:
                raise
            return self._memory.reserve(charged, amount, charge)
        if charge and not full and store is not self._memory and policy.limits.store != MEMORY:
            self._memory.add(charged, amount)
        return full

    def _pace(
        self, policy: Policy, allow: Allow, charged: Sequence[Counter], amount: int
    ) -> Denial | None:
        store = self._lasting_store(policy)
        # The narrowest counter of tokens says how much this caller has used.
        used: float = sum(store.used(counters(policy, allow, Unit.TOKENS)[:1]))
        smallest: float = SMALLEST_BUCKET
        if charged[0].budget.unit is Unit.MONEY and (price := policy.gateway.price):
            used, smallest = used * float(price.input), smallest * float(money.dearest(price))
        for pool in filter(is_daily_pool, charged):
            wait = seconds_to_wait(pool.limit, store.slots(pool), used, smallest)
            # Where a budget is used up too, that is the truer reason and the longer wait.
            if wait and not store.reserve(charged, amount, False):
                return Denial("pool_tokens_pace", retry_after_ms=math.ceil(wait * 1000))
        return None

    def _warn(self, policy: Policy, charged: Sequence[Counter]) -> None:
        if self._alert is None:
            return
        pools = [x for x in charged if is_daily_pool(x) and not self._warned.is_quiet(x)]
        try:
            levels = dict(zip(pools, self.levels(policy, pools), strict=True))
        except ConnectionError:
            return
        high = [x for x in pools if levels[x].is_high and self._warned.claim(x, DAY)]
        if high:  # Pools that fill together get one message, which names the narrowest.
            self._alert(repr(high[0]), levels[high[0]].warning())

    def _store(self, policy: Policy, unit: Unit) -> "MemoryStore | FileStore | SharedStore":
        # Messages are counted on the gateway's event loop, which must not wait for a server.
        if unit is Unit.MESSAGES or (
            policy.limits.store == MEMORY and unit not in OUTLAST_A_RESTART
        ):
            return self._memory
        return self._lasting_store(policy)

    def _lasting_store(self, policy: Policy) -> "FileStore | SharedStore":
        from .file import FileStore
        from .shared import SharedStore

        url = policy.limits.store
        with self._lock:
            if url not in self._opened():
                self.close()
                if url != MEMORY:
                    self._opened()[url] = SharedStore(url)
                elif self._folder:
                    self._opened()[url] = FileStore(self._folder, self._clock)
                else:
                    raise ValueError("turns and tokens need a folder")
            return self._opened()[url]


def _denial(full: Full, allow: Allow, amount: int, bridge: Bridge | None) -> Denial:
    counter, budget = full.counter, full.counter.budget
    whose = _WHOSE[budget.shared_by].format(role=allow.role)
    limit, needed = f"{counter.limit} {budget.unit.value}", str(amount)
    if budget.unit is Unit.MONEY:
        limit, needed = f"{money.shown(counter.limit)} in money", money.shown(amount)
    what = f"{whose}, {limit} a {PERIODS[counter.span]},"
    setting = budget.setting.format(role=allow.role, bridge=bridge and bridge.name)
    raise_it = f"The operator can raise {setting} in the policy file."
    if amount > counter.limit:  # No wait would help, so the caller is not told to try again.
        fix = raise_it if allow.is_owner else ASK_OPERATOR
        message = f"{what} is less than the {needed} needed. {fix}"
        return Denial("budget", message, limit=budget.code, retryable=False, fix=fix)
    wait = min(max(1, math.ceil(full.wait * 1000)), counter.span * 1000)
    fix = raise_it if allow.is_owner else f"Try again in {in_words(wait / 1000)}."
    return Denial(
        "budget", f"{what} is used up. {fix}", limit=budget.code, retry_after_ms=wait, fix=fix
    )
