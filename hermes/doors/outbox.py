"""Messages that wait to be sent on one platform: bounded, in order of need, and at its pace."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ...lobby.message import Delivery

log = logging.getLogger(__name__)

AT_ONCE = 8  # requests in flight, which leaves most of the client's connections to Hermes
FOR_ONE_CHAT = 40  # messages that wait, of one kind
TRIES = 3
LONGEST_PAUSE = 5.0  # seconds for which one chat's "slow down" holds the other chats


class Kind(IntEnum):
    """What a waiting message is. A lower kind is sent first."""

    OWNER = 0  # anything for an owner, which waits for no limit that a crowd can use up
    ANSWER = 1
    COMMAND = 2
    NOTICE = 3  # what answers nothing, such as an alert. Its writer learns how it ended
    TYPING = 4
    REFUSAL = 5


# How many may wait, and for how many seconds.
_ROOM = {
    Kind.OWNER: (200, 600.0),
    Kind.ANSWER: (1000, 600.0),
    Kind.COMMAND: (500, 120.0),
    Kind.NOTICE: (200, 60.0),
    Kind.TYPING: (50, 2.0),
    Kind.REFUSAL: (200, 30.0),
}


class Pace(NamedTuple):
    """Seconds between messages. Stay below the platform's limits: Hermes needs the rest."""

    overall: float = 0.2
    direct: float = 1.0  # in one direct chat
    group: float = 2.0  # in one group
    burst: int = 3  # messages that a quiet chat gets with no wait


class SlowDown(Exception):
    """The platform refused a message for now."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class ChatClosed(Exception):
    """The platform will take no message for this chat: it has blocked the bot, or is gone."""


Report = Callable[[Delivery], object]


def _unreported(_: Delivery) -> None:
    pass


@dataclass(slots=True)
class _Item:
    kind: Kind
    chat: str
    gap: float
    send: Callable[[], Awaitable[object]]
    expires: float
    report: Report
    tries: int = TRIES


class Outbox:
    """Use it on the event loop only. One chat's messages of one kind keep their order."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._waiting: dict[Kind, dict[str, deque[_Item]]] = {kind: {} for kind in Kind}
        self._sizes = dict.fromkeys(Kind, 0)
        self._sending: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._rested: dict[str, float] = {}  # when each chat has its whole burst again
        self._held: dict[str, float] = {}  # until when the platform refuses each chat
        self._next = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self.dropped = 0  # answers that found no room, waited too long or were refused

    def __len__(self) -> int:
        return sum(self._sizes.values())

    def put(
        self,
        kind: Kind,
        chat: str,
        send: Callable[[], Awaitable[object]],
        *,
        direct: bool,
        report: Report = _unreported,
    ) -> None:
        """`report` is called once, with how the message ended."""
        room, patience = _ROOM[kind]
        gap = self._pace.direct if direct else self._pace.group
        item = _Item(kind, chat, gap, send, time.monotonic() + patience, report)
        if self._sizes[kind] >= room or len(self._waiting[kind].get(chat, ())) >= FOR_ONE_CHAT:
            self._drop(item)
            return
        self._waiting[kind].setdefault(chat, deque()).append(item)
        self._sizes[kind] += 1
        self._wake_at(0 if kind is Kind.OWNER else self._next)

    def _wake_at(self, moment: float) -> None:
        loop = asyncio.get_running_loop()
        when = loop.time() + max(0.0, moment - time.monotonic())
        if self._timer is None or when < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_at(when, self._work)

    def _work(self) -> None:
        self._timer, now, soonest = None, time.monotonic(), math.inf
        self._rested = {chat: when for chat, when in self._rested.items() if when > now}
        self._held = {chat: when for chat, when in self._held.items() if when > now}
        for kind, chats in self._waiting.items():
            for chat, items in list(chats.items()):
                while items and items[0].expires < now:
                    self._drop(self._take(kind, chat))
                if items and self._due(items[0]) <= now:
                    self._start(self._take(kind, chat), now)
                if items:
                    soonest = min(soonest, self._due(items[0]), items[0].expires)
        if soonest < math.inf:
            self._wake_at(soonest)

    def _due(self, item: _Item) -> float:
        """When it may go. Never, while it waits for a request to end, which wakes the outbox."""
        is_owners, held = item.kind is Kind.OWNER, self._held.get(item.chat, 0.0)
        if (item.chat, is_owners) in self._sending:
            return math.inf
        if is_owners:
            return held
        if len(self._sending) >= AT_ONCE:
            return math.inf
        if item.kind is Kind.TYPING:
            return max(held, self._next)
        # Refusals go only to a quiet chat, so that they leave its burst to the answers.
        burst = 2 if item.kind is Kind.REFUSAL else self._pace.burst
        return max(held, self._next, self._rested.get(item.chat, 0.0) - (burst - 1) * item.gap)

    def _take(self, kind: Kind, chat: str) -> _Item:
        """The chat goes to the back of the line, so that each gets a turn."""
        items = self._waiting[kind].pop(chat)
        item = items.popleft()
        if items:
            self._waiting[kind][chat] = items
        self._sizes[kind] -= 1
        return item

    def _start(self, item: _Item, now: float) -> None:
        self._next = max(self._next, now) + self._pace.overall
        if item.kind is not Kind.TYPING:
            self._rested[item.chat] = self._rested.get(item.chat, now) + item.gap
        self._sending[item.chat, item.kind is Kind.OWNER] = asyncio.create_task(self._send(item))

    async def _send(self, item: _Item) -> None:
        try:
            await asyncio.wait_for(item.send(), 30)
        except SlowDown as refusal:
            now = time.monotonic()
            self._held[item.chat] = now + refusal.seconds
            # The platform does not say whether the limit is the chat's or the bot's.
            self._next = max(self._next, now + min(refusal.seconds, LONGEST_PAUSE))
            item.tries -= 1
            if item.tries:
                self._waiting[item.kind].setdefault(item.chat, deque()).appendleft(item)
                self._sizes[item.kind] += 1
            else:
                self._drop(item)
        except ChatClosed:
            self._drop(item, Delivery.CLOSED)
        except Exception as error:
            # The type alone: the text of a client's error may hold the bot's token.
            log.info("Sending a reply failed with %s", type(error).__name__)
            self._drop(item)
        else:
            item.report(Delivery.SENT)
        finally:
            del self._sending[item.chat, item.kind is Kind.OWNER]
            self._wake_at(0)

    def _drop(self, item: _Item, delivery: Delivery = Delivery.LATER) -> None:
        self.dropped += item.kind <= Kind.COMMAND and item.report is _unreported
        item.report(delivery)
