"""What the plugin keeps for each Hermes profile in this process: its policy, tools and lobby."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from ..gate.access import PolicyWatcher
from ..gate.failure import Failure
from ..gate.settings import Settings
from ..sandbox import forks
from . import host
from .alerts import AGAIN_AFTER, Alerts

if TYPE_CHECKING:
    from ..lobby.lobby import Lobby
    from ..tools.client import Delphi


class Profile:
    """Thread-safe, and usable whichever profile is the calling one. Make it inside its own."""

    def __init__(self, ctx: Any, settings: Settings) -> None:
        self.home = settings.home()
        self.data_dir = settings.data_dir()
        self.policies = PolicyWatcher(settings)
        self.doors: dict[str, str] = {}  # how each platform's door stands, kept up by the doors
        self._ctx, self._settings = ctx, settings
        self._alerts = Alerts()
        self._lock = forks.Lock()
        self._delphi: Delphi | None = None
        self._lobby: Lobby | None = None

    def entered(self) -> AbstractContextManager[None]:
        """Makes this the calling profile, whose configuration and keys Hermes then reads."""
        return host.in_profile(self.home)

    def tell_owner(self, topic: str, text: str, again_after: float = AGAIN_AFTER) -> None:
        """Logs an error and sends one owner a direct message, at most once in a while for a topic.

        It does not wait for the message to be sent.
        """
        self._alerts.tell(self.policies.current(), topic, text, again_after)

    def delphi(self) -> Delphi:
        from ..tools.client import Delphi

        with self._lock:
            self._delphi = self._delphi or Delphi(self._settings, self.tell_owner)
            return self._delphi

    def door_health(self) -> list[str]:
        """One line for each guarded platform, which says whether its door is attached."""
        absent = "not connected" if host.gateway() else "no gateway runs in this process"
        guarded = sorted(self.policies.current().policy.gateway.guarded)
        return [f"Door of {name}: {self.doors.get(name, absent)}" for name in guarded]

    def command(self, caller: str, words: str, *, direct: bool) -> str:
        """The answer to `/delphi WORDS`, for someone whom Hermes admits. It may take a while."""
        with self.entered():
            return self.lobby().command(caller, words, direct=direct)

    @property
    def has_lobby(self) -> bool:
        return self._lobby is not None

    def lobby(self) -> Lobby:
        """The first call imports much, so a gateway makes it ahead, away from its event loop."""
        if self._lobby is None:
            from ..lobby.lobby import Lobby
            from .model import HermesModel
            from .toolsets import HermesToolsets

            with self._lock, self.entered():
                self._lobby = self._lobby or Lobby(
                    self._settings,
                    self.policies,
                    self.delphi(),
                    HermesModel(self._ctx),
                    toolsets=HermesToolsets(self._ctx),
                    alert=self.tell_owner,
                    context=self.entered,
                    doors=self.door_health,
                )
        return self._lobby

    def close(self) -> None:
        for part in (self._lobby, self._delphi):
            if part is not None:
                part.close()


class Profiles:
    def __init__(self, ctx: Any, settings: Settings) -> None:
        self._ctx, self._settings = ctx, settings
        self._lock = forks.Lock()
        self._known: dict[object, Profile] = {}

    def calling(self) -> Profile:
        """Where Hermes does not say which profile is asking, the one that started the process."""
        try:
            return self._of(self._settings)
        except Failure:
            with host.in_profile(Settings().home()):
                return self._of(self._settings)

    def close(self) -> None:
        with self._lock:
            known, self._known = self._known, {}
        for profile in known.values():
            profile.close()

    def _of(self, settings: Settings) -> Profile:
        key = settings.home(), settings.policy_path()
        with self._lock:
            if key not in self._known:
                self._known[key] = Profile(self._ctx, settings)
            return self._known[key]
