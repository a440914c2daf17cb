"""All that one profile keeps between calls: its policy, its budgets, its caches and its alerts.

Several Hermes profiles can share a process. Each has a `Runtime` of its own, and they share only
the way upstream: the broker, the workers and the queue for them.
"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Generic, TypeVar

from ..base import forks
from ..base.once import Once
from ..policy.decide import Allow, decide, require_not_paused
from ..policy.denials import Denial
from ..policy.file import BLOCKED, DEFAULT, Policy, PolicySource
from .access import PolicyWatcher
from .quota import Quotas
from .settings import Settings
from .upstream_health import UpstreamHealth
from .whatsapp_ids import joined

if TYPE_CHECKING:
    from .lease import Upstream

ALERT_AGAIN_SECONDS = 3600.0

# What calls leave for later ones, by network and kind: (what it depends on, the thing).
Caches = dict[Hashable, tuple[object, object]]


class Runtime:
    """Thread-safe. Make it while `settings` are this profile's.

    Without `tell_owner` there is no owner to reach, as in a script, and alerts go nowhere.
    """

    def __init__(self, settings: Settings, tell_owner: Callable[[str], object] | None = None):
        self.settings, self.home, self.data_dir = settings, settings.home(), settings.data_dir()
        self._source = PolicySource(*settings.policy_path())
        self.policies = PolicyWatcher(settings, self._source)
        self.last_good_policy = DEFAULT  # It says who may read why the file is broken.
        self.quotas = Quotas(self.alert if tell_owner else None, self.data_dir)
        self.health = UpstreamHealth(self.alert)
        self.caches: forks.PerProcess[Caches] = forks.PerProcess(dict)
        self._tell_owner, self._told = tell_owner, Once()

    def policy(self) -> Policy:
        """For a call, which a broken file closes: this raises `PolicyError`.

        `policies.current()` is for a message, and gives what is left of the last good policy.
        """
        self.last_good_policy = policy = self._source.current()
        return policy

    def recheck(self, allow: Allow) -> tuple[Policy, Allow]:
        """For work in progress: the policy of this moment, and the caller's role under it.

        Raises `Denial` if they are banned or the bot is paused for them, and `PolicyError`.
        """
        policy = self.policy()
        now = decide(policy, joined(policy, allow.caller, self.home))
        if any(each.role == BLOCKED for each in (now, *now.also)):
            raise Denial("blocked", "This caller may no longer use this bot.")
        if now.caller.platform in policy.gateway.guarded:
            require_not_paused(policy, now)
        return policy, now

    def alert(self, topic: str, text: str, again_after: float = ALERT_AGAIN_SECONDS) -> None:
        """The one way to tell the owner of trouble. It never waits, and repeats no topic soon."""
        if self._tell_owner and self._told.claim(topic, again_after):
            self._tell_owner(text)

    def entered(self) -> AbstractContextManager[None]:
        """For a thread of our own: inside the block, `settings` are this profile's."""
        return nullcontext()

    def close(self) -> None:
        """The counts stay, so that closing is no way around a budget."""
        self.quotas.close()
        self.caches().clear()


_R = TypeVar("_R", bound=Runtime, covariant=True)


class Runtimes(Generic[_R]):
    """Finds the runtime that `settings` point to at this moment. Thread-safe."""

    def __init__(self, settings: Settings, make: Callable[[Settings], _R]) -> None:
        self.settings, self._make = settings, make
        self._lock = forks.Lock()
        self._known: dict[object, _R] = {}
        self._upstream: Upstream | None = None

    def current(self) -> _R:
        """Raises `Failure` if Hermes has not said which profile is asking."""
        key = self.settings.home(), self.settings.policy_path()
        with self._lock:
            if key not in self._known:
                self._known[key] = self._make(self.settings)
            return self._known[key]

    def upstream(self) -> "Upstream":
        """Loaded at the first call, since a gateway with no guard may never need it."""
        if self._upstream is None:
            from .lease import Upstream

            with self._lock:
                self._upstream = self._upstream or Upstream(self.settings.environ)
        return self._upstream

    def all(self) -> list[_R]:
        with self._lock:
            return list(self._known.values())

    def close(self) -> None:
        for runtime in self.all():
            runtime.close()
        if self._upstream:
            self._upstream.close()
