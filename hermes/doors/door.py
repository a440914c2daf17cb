"""One platform of one profile: how its messages are read, and how replies are sent.

As it stands, `Door` serves any platform through Hermes's adapter. A door on a platform's own client
overrides `attach`, `read_event`, `send`, `send_picture` and `show_typing`.
"""

import asyncio
import logging
import re
import tempfile
import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from ...gate.access import EffectivePolicy
from ...lobby.message import Delivery, Message, Recipient
from .. import fallback, host
from ..identity import is_direct, named, sender_of
from .outbox import ChatClosed, Kind, Outbox, Pace, Report, SlowDown

log = logging.getLogger(__name__)

NO_PICTURE = "The picture could not be sent here."

_PING = re.compile(r"(?<![A-Za-z0-9])@(?=\w)")


class Address(NamedTuple):
    """Where a reply goes."""

    chat: str
    direct: bool
    thread: str = ""
    reply_to: str = ""
    extra: Any = None  # whatever else the door needs, such as an interaction to follow up


class Arrival(NamedTuple):
    message: Message
    address: Address
    id: str = ""  # unique in its chat. A message that arrives twice is answered once
    for_bot: bool = True  # False for talk in a group, a reaction and the like: the lobby gets none
    edited: bool = False  # Like a forward, an edit runs no command, an owner's either.
    # Sanitizes other people's words in the client's own message, which Hermes reads next.
    clean: Callable[[], None] = lambda: None


class Decider(Protocol):
    def admit(self, door: "Door", arrival: Arrival, homes: Sequence[Path]) -> bool: ...

    def command(self, door: "Door", arrival: Arrival, homes: Sequence[Path]) -> bool: ...


class Door:
    """It outlives a reconnect, so it keeps no client and no adapter alive."""

    pace: ClassVar[Pace] = Pace()
    longest: ClassVar[int] = 4000  # UTF-16 units in one message
    longest_caption: ClassVar[int] = 0  # A longer one follows its picture as a message.

    def __init__(self, platform: str, home: Path, decider: Decider) -> None:
        self.platform, self.home, self.decider = platform, home, decider
        self.outbox = Outbox(self.pace)
        self.loop = asyncio.get_running_loop()
        self.latest: Callable[[], Any] = lambda: None
        self.attached: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def adapter(self) -> Any:
        """Hermes's latest adapter for this platform and profile."""
        return self.latest()

    @property
    def client(self) -> Any:
        """That adapter's own client. None while it has none."""
        return host.client_of(self.adapter)

    def attach(self, client: Any) -> None:
        """Puts a handler on a new client, once. The client may not have connected yet."""

    def detach(self, client: Any) -> None:
        """Takes the handler off again, when Hermes unloads the plugin."""

    def follow(self, effective: EffectivePolicy) -> None:
        """Called on the event loop about once a second while connected, with the policy."""

    def read_event(self, event: Any) -> Arrival:
        """A message that has come through Hermes's adapter."""
        source = event.source
        user, chat, direct = sender_of(source)[1], str(source.chat_id), is_direct(source)
        thread, number = str(source.thread_id or ""), str(event.message_id or "")
        message = Message(
            self.platform,
            user,
            str(source.parent_chat_id or chat),  # A thread may be a chat of its own.
            event.text or "",
            direct,
            thread,
            quoted=getattr(event, "reply_to_text", None) or "",
            unproven=not user,
            has_attachment=bool(event.media_urls),
        )
        address = Address(chat, direct, thread, number)
        return Arrival(message, address, number, for_bot=not getattr(source, "is_bot", False))

    def split(self, text: str, *, markdown: bool) -> Sequence[Any]:
        """The parts of a reply, each of which `send` is given."""
        return split(without_pings(text), self.longest)

    async def send(self, to: Address, part: Any, *, markdown: bool) -> None:
        """Sends one message. Raises `SlowDown` or `ChatClosed` if the platform says so."""
        with host.in_profile(self.home):
            result = await self.adapter.send(
                to.chat, part, reply_to=to.reply_to or None, metadata=_metadata(to)
            )
        _require_sent(result)

    async def send_picture(self, to: Address, png: bytes, caption: Any) -> None:
        """The same for a picture. `caption` is a part from `split`, or None."""
        with tempfile.NamedTemporaryFile(prefix="chart-", suffix=".png") as file:
            file.write(png)
            file.flush()
            with host.in_profile(self.home):
                result = await self.adapter.send_image_file(
                    to.chat, file.name, reply_to=to.reply_to or None, metadata=_metadata(to)
                )
        _require_sent(result)

    def address_of(self, to: Recipient) -> Address:
        """On most platforms a user's id is also the address of their direct chat."""
        return Address(to.chat or to.user, to.direct, to.thread)

    def post(self, to: Recipient, text: str, report: Report, *, for_owner: bool) -> None:
        """Writes with no message to answer. Call it on the event loop."""
        address, parts = self.address_of(to), list(self.split(text, markdown=False))
        kind = Kind.OWNER if for_owner else Kind.NOTICE

        def go_on(delivery: Delivery) -> None:
            if parts and delivery is Delivery.SENT:
                send = partial(self.send, address, parts.pop(0), markdown=False)
                self.outbox.put(kind, address.chat, send, direct=address.direct, report=go_on)
            else:
                report(delivery)

        go_on(Delivery.SENT)

    async def show_typing(self, to: Address) -> None:
        """Some adapters go on showing it until they are told to stop, so this door does not."""

    def admit(self, arrival: Arrival, **route: str | None) -> bool:
        """Whether the message is Hermes's. If it is not, the lobby now has it.

        `route` is what else Hermes picks a profile by: `guild_id` and `parent_chat_id`.
        """
        homes = self.homes(arrival.message, **route)
        if not self.decider.admit(self, arrival, homes):
            return False
        return not (arrival.for_bot and self.decider.command(self, arrival, homes))

    def admit_after(self, fault: Exception, user: str, chat: str, *, direct: bool) -> bool:
        """The same once the door has failed. Give no user for one who is not proven."""
        log.error("The door of %s failed with %s", self.platform, type(fault).__name__)
        return fallback.lets_in([self.home], named(self.platform, user), chat, direct=direct)

    def homes(self, message: Message, **route: str | None) -> list[Path]:
        """The profile that a route gives the message to, if any, and then the bot's own."""
        if not host.shares_profiles():
            return [self.home]
        source = self.adapter.build_source(
            chat_id=message.chat,
            chat_type="dm" if message.direct else "group",
            user_id=message.user,
            thread_id=message.thread,
            **route,
        )
        return list(dict.fromkeys([host.routed_home(source) or self.home, self.home]))


class Replies:
    """The lobby's `Channel` to one address. Any thread may call it."""

    def __init__(self, door: Door, to: Address, *, for_owner: bool = False) -> None:
        self._door, self._to, self._for_owner = door, to, for_owner

    def answer(self, text: str) -> None:
        self._write(Kind.ANSWER, text)

    def say(self, text: str) -> None:
        self._write(Kind.COMMAND, text)

    def picture(self, png: bytes, caption: str) -> None:
        door, kind = self._door, Kind.OWNER if self._for_owner else Kind.COMMAND
        fits = len(caption.encode("utf-16-le", "replace")) <= 2 * door.longest_caption
        parts = door.split(caption, markdown=False) if fits else ()
        inside = parts[0] if len(parts) == 1 else None

        async def send() -> None:
            try:
                await door.send_picture(self._to, png, inside)
            except (SlowDown, ChatClosed):
                raise
            except Exception as error:  # Often the bot may write in a group, but attach nothing.
                log.info("Sending a picture failed with %s", type(error).__name__)
                self.say(f"{caption}\n\n{NO_PICTURE}" if inside else NO_PICTURE)

        self._put(kind, send)
        if inside is None:
            self.say(caption)

    def refuse(self, text: str) -> None:
        self._write(Kind.REFUSAL, text)

    def typing(self) -> None:
        if type(self._door).show_typing is not Door.show_typing:
            self._put(Kind.TYPING, partial(self._door.show_typing, self._to))

    def _write(self, kind: Kind, text: str) -> None:
        to, markdown = self._to, kind is Kind.ANSWER
        try:
            for part in self._door.split(text, markdown=markdown):
                send = partial(self._door.send, to, part, markdown=markdown)
                self._put(Kind.OWNER if self._for_owner else kind, send)
                to = to._replace(reply_to="")
        except Exception as error:
            log.error("Writing a reply failed with %s", type(error).__name__)

    def _put(self, kind: Kind, send: Callable[[], Awaitable[object]]) -> None:
        door, to = self._door, self._to
        if not door.loop.is_closed():
            put = partial(door.outbox.put, kind, to.chat, send, direct=to.direct)
            door.loop.call_soon_threadsafe(put)


def without_pings(text: str) -> str:
    """Many platforms notify whoever is named after an @, and cannot be told not to."""
    return _PING.sub("\uff20", text)


def split(text: str, longest: int) -> list[str]:
    """Parts of at most `longest` UTF-16 units, cut between paragraphs, lines or words."""
    parts, start = [], 0
    while start < len(text):
        units = text[start : start + longest].encode("utf-16-le", "replace")[: 2 * longest]
        part = units.decode("utf-16-le", "ignore")
        if start + len(part) < len(text):
            # Half a link would lead to another host, so the last resort is to cut before one.
            cuts = (part.rfind(gap, len(part) // 2) for gap in ("\n\n", "\n", " ", "https://"))
            part = part[: next((cut for cut in cuts if cut > 0), None)]
        # The space at a cut goes, but the first line keeps its indentation.
        parts.append((part.removeprefix(" ") if start else part).strip("\n"))
        start += len(part)
    return [part for part in parts if part.strip()]


def _require_sent(result: Any) -> None:
    if result.success:
        return
    if seconds := getattr(result, "retry_after", None):
        raise SlowDown(seconds)
    raise ChatClosed if getattr(result, "error_kind", None) == "forbidden" else ConnectionError


def _metadata(to: Address) -> dict[str, str] | None:
    return {"thread_id": to.thread} if to.thread else None
