"""The runtime of each Hermes profile in this process, with its lobby."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ..base import forks
from ..gate.runtime import Runtime, Runtimes
from ..gate.settings import Settings
from ..policy.failure import Failure
from ..policy.file.callers import Caller
from . import host
from .alerts import tell_owner

if TYPE_CHECKING:
    from ..lobby.lobby import Lobby
    from ..tools.client import Delphi


class Profile(Runtime):
    """It can be used whichever profile is the calling one."""

    def __init__(self, settings: Settings, delphi: Callable[[], Delphi]) -> None:
        super().__init__(settings, lambda text: tell_owner(self.policies.current(), text))
        self.doors: dict[str, str] = {}  # how each platform's door stands, kept up by the doors
        self._delphi = delphi
        self._lock = forks.Lock()
        self._lobby: Lobby | None = None

    def entered(self) -> AbstractContextManager[None]:
        return host.in_profile(self.home)

    def door_health(self) -> list[str]:
        """One line for each guarded platform, which says whether its door is attached."""
        absent = "not connected" if host.gateway() else "no gateway runs in this process"
        guarded = sorted(self.policies.current().policy.gateway.guarded)
        return [f"Door of {name}: {self.doors.get(name, absent)}" for name in guarded]

    def command(self, caller: Caller, words: str, *, direct: bool) -> str:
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

            delphi = self._delphi()
            with self._lock, self.entered():
                self._lobby = self._lobby or Lobby(
                    self, delphi, HermesModel(), HermesToolsets(), self.door_health
                )
        return self._lobby

    def close(self) -> None:
        lobby, self._lobby = self._lobby, None
        if lobby:
            lobby.close()
        super().close()


class Profiles(Runtimes[Profile]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, lambda settings: Profile(settings, self.delphi))
        self._delphi: Delphi | None = None

    def calling(self) -> Profile:
        """Where Hermes does not say which profile is asking, the one that started the process."""
        try:
            return self.current()
        except Failure:
            with host.in_profile(Settings().home()):
                return self.current()

    def delphi(self) -> Delphi:
        """The tools of every profile: each call runs in the runtime of the one that makes it."""
        from ..tools.client import Delphi

        with self._lock:
            self._delphi = self._delphi or Delphi(self.settings, self)
            return self._delphi

    def unload(self) -> None:
        (self._delphi or self).close()
