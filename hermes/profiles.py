"""The runtime of each Hermes profile in this process, with its lobby."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base import forks
from ..gate.access import EffectivePolicy
from ..gate.runtime import Runtime, Runtimes
from ..gate.settings import Settings
from ..lobby.message import NO_POST, Channel, Delivery, Message, Recipient
from ..policy.denials import Failure
from ..policy.file.callers import Caller
from . import host
from .identity import is_direct, named, sender_of

if TYPE_CHECKING:
    from ..lobby.lobby import Lobby
    from ..tools.client import Delphi

# Lifts the taint of the conversation that a message belongs to, in the given home.
Lift = Callable[[Path, Message | None], bool]

# Tells the owner of trouble: one line in Hermes's error log, and one direct message.

log = logging.getLogger(__name__)

RETRIES = (2, 10, 60)  # seconds; as the gateway starts, the owner's platform may connect last
NO_INBOX = ("webhook", "msgraph_webhook", "api_server", "opchat")


def tell_owner(profile: Profile, text: str) -> None:
    """Never waits for the message to be sent."""
    log.error("%s", text)
    if loop := host.gateway_loop():
        sending = _send(profile, profile.policies.current(), f"Delphi plugin. {text}")
        asyncio.run_coroutine_threadsafe(sending, loop)


async def _send(profile: Profile, effective: EffectivePolicy, text: str) -> None:
    for pause in (0, *RETRIES):
        await asyncio.sleep(pause)
        try:
            # These need no door, so they also work when the trouble is with the doors.
            for adapter, chat in await asyncio.to_thread(_used_inboxes, effective):
                with host.in_profile(effective.home):
                    if (await adapter.send(chat, text)).success:
                        return
            for owner in await asyncio.to_thread(_named_owners, effective):
                sent = profile.send(owner, text, for_owner=True)
                if await asyncio.wrap_future(sent) is Delivery.SENT:
                    return
        except Exception as error:
            log.warning("Sending to the owner failed with %s", type(error).__name__)
        if not pause:
            log.warning("No owner was reached. An owner must first send the bot a direct message.")


def _used_inboxes(effective: EffectivePolicy) -> list[tuple[Any, str]]:
    """Direct chats that an owner has used, newest first. A home channel may be a group."""
    home, found = effective.home.resolve(), []
    for source in host.session_origins():
        is_owners = is_direct(source) and effective.person(named(*sender_of(source))).is_owner
        if is_owners and home in host.homes_of(source):
            found.append((sender_of(source)[0], host.adapter_of(source), source.chat_id))
    return [(adapter, chat) for name, adapter, chat in found if adapter and name not in NO_INBOX]


def _named_owners(effective: EffectivePolicy) -> list[Recipient]:
    owners = (rule for rule in effective.policy.owners if effective.person(rule).is_owner)
    return [to for to in map(Recipient.person, owners) if to.user not in ("", "*")]


class Profile(Runtime):
    """It can be used whichever profile is the calling one."""

    def __init__(self, settings: Settings, delphi: Callable[[], Delphi], lift: Lift) -> None:
        super().__init__(settings, lambda text: tell_owner(self, text))
        self.post = NO_POST  # until a gateway's doors give it theirs
        self.doors: dict[str, str] = {}  # how each platform's door stands, kept up by the doors
        self._delphi, self._lift = delphi, lift
        self._lock = forks.Lock()
        self._lobby: Lobby | None = None

    def entered(self) -> AbstractContextManager[None]:
        return host.in_profile(self.home)

    def send(self, to: Recipient, text: str, *, for_owner: bool = False) -> Future[Delivery]:
        """The lobby's `Post`. The lobby may be built before the doors are."""
        return self.post.send(to, text, for_owner=for_owner)

    def door_health(self) -> list[str]:
        """One line for each guarded platform, which says whether its door is attached."""
        absent = "not connected" if host.gateway() else "no gateway runs in this process"
        guarded = sorted(self.policies.current().policy.gateway.guarded)
        return [f"Door of {name}: {self.doors.get(name, absent)}" for name in guarded]

    def command(self, caller: Caller, words: str, message: Message, channel: Channel) -> str:
        """The answer to `/delphi WORDS`, for someone whom Hermes admits. It may take a while."""
        with self.entered():
            return self.lobby().command(
                caller, words, direct=message.direct, message=message, channel=channel
            )

    def trust(self, message: Message | None) -> bool:
        """For `/delphi trust`."""
        return self._lift(self.home, message)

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
                    self, delphi, HermesModel(), HermesToolsets(), self.door_health, self
                )
        return self._lobby

    def close(self) -> None:
        lobby, self._lobby = self._lobby, None
        if lobby:
            lobby.close()
        super().close()


class Profiles(Runtimes[Profile]):
    def __init__(self, settings: Settings, lift: Lift) -> None:
        super().__init__(settings, lambda settings: Profile(settings, self.delphi, lift))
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
