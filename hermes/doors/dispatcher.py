"""Keeps a door on each platform of a running gateway, and decides whose each message is."""

import asyncio
import logging
import re
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from ...base.bounded import BoundedMap
from ...base.once import Once
from ...lobby import watches
from ...lobby.message import Delivery, Message, Recipient
from ...policy.file.callers import CHAT_PLATFORM
from .. import host
from ..fallback import SKIP
from ..profiles import NO_INBOX, Profile
from ..taint import quotes
from .door import Arrival, Door, Replies

log = logging.getLogger(__name__)

LOOK_EVERY = 0.05  # seconds. On Hermes 0.19 a new client has no door until the next look
FOLLOW_EVERY = 1.0
MOST_EARLY = 1000  # messages that wait for their lobby to be built
MOST_SEEN = 4096

_DELPHI = re.compile(r"/delphi(?:\s+(.*))?", re.I | re.S)
# Hermes also takes "restart the gateway" and the like for a command.
_COMMAND = re.compile(
    r"/[^\s/@]+(?:[\s@]|$)|(?:please\s+)?restart(?:\s+(?:the|hermes|gateway))+[.!?\s]*$", re.I
)
_ADDRESSED = re.compile(r"/delphi@\w+(\s.*)", re.I | re.S)


class Dispatcher:
    """With `home` it attaches only that profile's doors, and otherwise every profile's.

    A thread of its own does all that is slow. The rest runs on the event loop.
    """

    def __init__(
        self,
        classes: Mapping[str, str],
        calling_profile: Callable[[], Profile],
        on_guard: Callable[[Profile], None],
        home: Path | None,
        closed: threading.Event,
    ) -> None:
        self._classes, self._calling_profile = classes, calling_profile
        self._on_guard, self._home, self._closed = on_guard, home, closed
        self._begun: set[Path] = set()
        self._doors: dict[tuple[Path, str], Door] = {}
        self._profiles: dict[Path, Profile] = {}
        self._early: deque[tuple[Profile, Message, Replies]] = deque()
        self._seen: BoundedMap[tuple[Door, str, str], None] = BoundedMap(MOST_SEEN)
        self._said = Once()
        self._wake = threading.Event()
        threading.Thread(target=self._run, name="delphi-doors", daemon=True).start()

    def attach(self, home: Path, adapter: Any, client: Any) -> None:
        door = self._door(home, adapter)
        if door.platform in self._classes and client is not None and client not in door.attached:
            door.attach(client)
            door.attached.add(client)

    def screen(self, event: Any) -> dict[str, str] | None:
        """For `pre_gateway_dispatch`: the door of most platforms, and the net under the others."""
        source = event.source
        platform, homes = source.platform.value, host.homes_of(source)
        if not self._guards(platform, homes):
            return _mended(event)
        if platform == CHAT_PLATFORM:
            return SKIP  # Its adapter hands each thread to the lobby itself.
        door = self._door(homes[-1], host.adapter_of(source))
        arrival = door.read_event(event)
        if platform in self._classes and not self._is_mine(door.home):
            arrival = arrival._replace(for_bot=False)  # That profile's own door has answered.
        return _mended(event) if self.admit(door, arrival, homes) else SKIP

    def admit(self, door: Door, arrival: Arrival, homes: Sequence[Path]) -> bool:
        """A route cannot lead around the policy of the bot's own profile, so each is asked."""
        message = arrival.message
        caller = message.caller
        for profile in map(self._profile, homes):
            effective = profile.policies.current()
            if effective.reaches_hermes(caller, message.chat, direct=message.direct):
                continue
            if arrival.for_bot and self._is_new(door, arrival):
                message = _as_routed(message, door, profile)
                replies = Replies(
                    door, arrival.address, for_owner=effective.person(caller).is_owner
                )
                if profile.has_lobby and not self._early:
                    profile.lobby().receive(message, replies)
                elif len(self._early) < MOST_EARLY:
                    self._early.append((profile, message, replies))
                    self._wake.set()
            return False
        is_guarded = self._guards(door.platform, homes)
        if not ((message.forwarded or arrival.edited) and _COMMAND.match(message.text)):
            if arrival.for_bot:  # Hermes's own hook misses a forward that is batched.
                quotes.note_forward(message)
            if is_guarded:
                arrival.clean()
            return True
        if not is_guarded:
            return not _DELPHI.fullmatch(message.text)  # Hermes's commands are its own affair.
        if arrival.for_bot and self._is_new(door, arrival):
            Replies(door, arrival.address, for_owner=True).say("A forwarded command is not run.")
        return False

    def command(self, door: Door, arrival: Arrival, homes: Sequence[Path]) -> bool:
        """Runs an owner's `/delphi`, which Hermes would give to the model during their turn.

        False leaves the message to Hermes. So does a wildcard, which relies on its allowlist.
        """
        message, profile = arrival.message, self._profile(homes[0])
        typed, effective = _DELPHI.fullmatch(message.text), profile.policies.current()
        caller = message.caller
        is_named = caller.id in effective.policy.callers and effective.guards(door.platform)
        if not (typed and is_named and effective.person(caller).is_owner):
            return False
        message = _as_routed(message, door, profile)
        replies = Replies(door, arrival.address, for_owner=True)

        def run() -> None:
            if text := profile.command(caller, typed[1] or "", message, replies):
                replies.say(text)

        if self._is_new(door, arrival):
            door.loop.run_in_executor(None, self._try, "An owner's command", run)
        return True

    def door_to(self, home: Path, to: Recipient) -> Door | None:
        """That of the bot which this profile's recipient knows. None while it is not connected."""
        for theirs, adapter in host.adapters():
            is_theirs = theirs.name == to.bot if to.bot else theirs == home
            if is_theirs and adapter.platform.value == to.platform and adapter.is_connected:
                return self._door(theirs, adapter)
        return None

    def _guards(self, platform: str, homes: Sequence[Path]) -> bool:
        return any(self._profile(home).policies.current().guards(platform) for home in homes)

    def _is_new(self, door: Door, arrival: Arrival) -> bool:
        key = door, arrival.message.chat, arrival.id
        if arrival.id and key in self._seen:
            return False
        self._seen[key] = None
        return True

    def _is_mine(self, home: Path) -> bool:
        return self._home in (None, home)

    def _door(self, home: Path, adapter: Any) -> Door:
        platform = adapter.platform.value
        if (home, platform) not in self._doors:
            kind = Door
            if name := self._classes.get(platform):
                kind = getattr(import_module(f".{platform}", __package__), name)
            self._doors[home, platform] = kind(platform, home, self)
        door = self._doors[home, platform]
        door.latest = weakref.ref(adapter)
        return door

    def _profile(self, home: Path) -> Profile:
        if home not in self._profiles:
            self._find_profile(home)
        return self._profiles[home]

    def _find_profile(self, home: Path) -> Profile:
        with host.in_profile(home):
            profile = self._calling_profile()
        profile.post = _DoorPost(self, home)
        self._profiles[home] = profile
        return profile

    def _run(self) -> None:
        is_looking = False
        while not self._closed.is_set():
            self._wake.clear()
            if not is_looking and (loop := host.gateway_loop()):
                is_looking = True
                loop.call_soon_threadsafe(self._look)
            homes = {self._home or home for home, _ in host.adapters()}
            for home in {*homes, *self._profiles.copy()}:
                self._try("Reading the policy", partial(self._follow, home))
            while self._early:
                self._try("Starting the lobby", partial(_hand_over, *self._early[0]))
                self._early.popleft()
            self._wake.wait(FOLLOW_EVERY if homes else LOOK_EVERY)

    def _look(self) -> None:
        """Hermes 0.19 tells no plugin of a new client. On a newer one this retries a failure."""
        if self._closed.is_set():
            for door in self._doors.values():
                for client in door.attached:
                    door.detach(client)
            return
        asyncio.get_running_loop().call_later(LOOK_EVERY, self._look)
        for home, adapter in host.adapters():
            if self._is_mine(home):
                attach = partial(self.attach, home, adapter, host.client_of(adapter))
                self._try(f"Attaching the door of {adapter.platform.value}", attach)

    def _follow(self, home: Path) -> None:
        profile = self._find_profile(home)
        effective = profile.policies.current()
        doors = [door for door in self._doors.copy().values() if door.home == home]
        profile.doors = {door.platform: self._health(door) for door in doors}
        for door in doors:
            if getattr(door.adapter, "is_connected", False) and self._is_mine(home):
                follow = partial(door.follow, effective)
                door.loop.call_soon_threadsafe(self._try, "Following the policy", follow)
        is_guarded = effective.policy.gateway.guarded or effective.everywhere
        # An owner can have watches on a platform that has no guard.
        if is_guarded or (profile.data_dir / watches.FILE_NAME).exists():
            profile.lobby().watches.start()
        if not (is_guarded and self._is_mine(home)):
            return
        if effective.problem:
            text = f"Guests get no answer: the policy file is broken: {effective.problem}"
            profile.alert("policy_file", text)
        elif home not in self._begun:
            self._begun.add(home)
            with profile.entered():
                self._on_guard(profile)

    def _health(self, door: Door) -> str:
        if not getattr(door.adapter, "is_connected", False):
            return "not connected"
        client = door.client
        if door.platform in self._classes and (client is None or client not in door.attached):
            return "NOT ATTACHED, so strangers get no answer. Run: hermes gensyn doctor"
        waiting, dropped = len(door.outbox), door.outbox.dropped
        return "attached" + (
            f", {waiting} replies waiting, {dropped} lost" * bool(waiting + dropped)
        )

    def _try(self, what: str, work: Callable[[], object]) -> None:
        """The work is repeated, so each way in which it fails is logged once."""
        try:
            work()
        except Exception as error:
            line = f"{what} failed with {type(error).__name__}. Run: hermes gensyn doctor"
            if self._said.claim(line):
                log.error("%s", line)


class _DoorPost:
    """One profile's `Post`."""

    def __init__(self, dispatcher: Dispatcher, home: Path) -> None:
        self._dispatcher, self._home = dispatcher, home

    def send(self, to: Recipient, text: str, *, for_owner: bool = False) -> Future[Delivery]:
        done: Future[Delivery] = Future()
        done.set_running_or_notify_cancel()  # Only the outbox can end it.
        loop = host.gateway_loop()
        if to.platform in NO_INBOX:
            done.set_result(Delivery.CLOSED)
        elif loop and not loop.is_closed():
            loop.call_soon_threadsafe(self._put, to, text, done, for_owner)
        else:
            done.set_result(Delivery.LATER)
        return done

    def _put(self, to: Recipient, text: str, done: Future[Delivery], for_owner: bool) -> None:
        try:
            if door := self._dispatcher.door_to(self._home, to):
                door.post(to, text, done.set_result, for_owner=for_owner)
                return
        except Exception as error:
            log.error("Writing to a chat failed with %s", type(error).__name__)
        done.set_result(Delivery.LATER)


def _as_routed(message: Message, door: Door, profile: Profile) -> Message:
    # The first comparison spares each message a look at the disk.
    is_own = door.home == profile.home or door.home == profile.home.resolve()
    return message if is_own else replace(message, bot=door.home.name)


def _mended(event: Any) -> dict[str, str] | None:
    """Telegram's adapter reads "/delphi@bot help", as it is sent in a group, as "/delphihelp"."""
    typed = _ADDRESSED.fullmatch(str(getattr(event.raw_message, "text", "")))
    is_joined = typed and re.match(r"(?i)/delphi[^\s@]", event.text)
    return {"action": "rewrite", "text": f"/delphi{typed[1]}"} if typed and is_joined else None


def _hand_over(profile: Profile, message: Message, replies: Replies) -> None:
    profile.lobby().receive(message, replies)
