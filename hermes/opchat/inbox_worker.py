"""Works through the inbox: one message of a thread at a time, within the day's model turns."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ...chat import shares
from ...chat.contract import ChatError
from ...chat.inbox import Inbox, Waiting
from ...gate.budgets import DAY
from ...gate.quota import pools
from ...lobby.message import Message, Outcome
from ..profiles import Profile
from .turn import PLATFORM, TURN, ChatTurn

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.5
# Hermes runs every platform's turns on ten threads, and most must stay free for the owner.
MAX_TURNS_AT_ONCE = 3


class _Reply:
    """The lobby's channel to a thread. It keeps the text, to be stored as the message is settled.

    A refusal is not kept, since a sender would take it for the answer and stop waiting. Nor is
    the apology that the lobby gives in place of a blank answer.
    """

    def __init__(self) -> None:
        self.parts: list[str] = []

    def answer(self, text: str) -> None:
        self.parts.append(text)

    say = answer

    def picture(self, png: bytes, caption: str) -> None:
        self.say(caption)  # A thread holds only text.

    def refuse(self, text: str) -> None:
        pass

    def typing(self) -> None:
        pass


class InboxWorker:
    """`ask` runs one turn in Hermes's agent. `ready` is asked whether to look at the inbox at all.

    `objection` is asked before each turn, and is told whether the chat is guarded.
    """

    def __init__(
        self,
        inbox: Inbox,
        profile: Profile,
        ask: Callable[[Waiting], Awaitable[str | None]],
        objection: Callable[[bool], str | None],
        ready: Callable[[], bool],
    ) -> None:
        self._inbox = inbox
        self._profile = profile
        self._ask = ask
        self._objection = objection
        self._ready = ready
        self._busy: set[str] = set()
        self._complaint = ""
        self._guarded = False  # as it was when the latest message was taken

    async def run(self) -> None:
        """Until it is cancelled. A message whose turn is cut short stays in the inbox."""
        async with asyncio.TaskGroup() as turns:
            while True:
                message = None
                if self._ready() and len(self._busy) < MAX_TURNS_AT_ONCE:
                    message = await self._take()
                if message is None:
                    await asyncio.sleep(IDLE_SECONDS)
                else:
                    self._busy.add(message.thread)
                    ask = self._ask_lobby if self._guarded else self._ask_hermes
                    turns.create_task(self._answer(message, ask))

    async def _take(self) -> Waiting | None:
        try:
            message = await asyncio.to_thread(self._begin, frozenset(self._busy))
        except Exception as error:  # whatever went wrong, no turn runs and no message is lost
            complaint = str(error) if isinstance(error, ChatError) else repr(error)
            if complaint != self._complaint:
                log.warning("The operator chat is paused, and messages wait. %s", complaint)
            self._complaint = complaint
            return None
        self._complaint = ""
        return message

    def _begin(self, busy: frozenset[str]) -> Waiting | None:
        effective = self._profile.policies.current()
        if effective.problem:
            raise ChatError("config", f"The policy file is unusable: {effective.problem}")
        policy, self._guarded = effective.policy, effective.guards(PLATFORM)
        cap = policy.chat.turns_per_day
        if self._inbox.turns_today() >= cap:
            raise ChatError("rate_limited", f"Its {cap} model turns for 24 hours are spent.")
        share = policy.chat.turns_per_address
        share = shares.default_turns(cap) if share is None else share
        while message := self._inbox.next_due(busy, share):
            if not effective.person(f"{PLATFORM}:{message.thread}").scopes:
                self._inbox.leave(message)  # a blocked thread gets no model either
            elif objection := self._objection(self._guarded):
                raise ChatError("config", objection)
            elif not self._inbox.begin_turn(message, cap, share):
                return None
            else:
                if (level := pools.chat_turns(policy, self._inbox.turns_today())).is_high:
                    self._profile.alert("chat_turns", level.warning(), DAY)
                return message
        return None

    async def _ask_lobby(self, waiting: Waiting) -> tuple[Outcome, str]:
        thread, text, reply = waiting.thread, waiting.text, _Reply()
        # As a forward it runs no command: "/var is full" is a question for the operator.
        forwarded = text.lstrip().startswith("/")
        message = Message(PLATFORM, thread, thread, text, direct=True, forwarded=forwarded)
        lobby = await asyncio.to_thread(self._profile.lobby)
        outcome = await asyncio.wrap_future(lobby.receive(message, reply))
        return outcome, "\n\n".join(reply.parts)

    async def _ask_hermes(self, message: Waiting) -> tuple[Outcome, str]:
        TURN.set(turn := ChatTurn())
        reply = await self._ask(message) or ""
        if turn.answered:
            return Outcome.ANSWERED, reply
        return Outcome.DROPPED if turn.ended else Outcome.LATER, ""

    async def _answer(
        self, message: Waiting, ask: Callable[[Waiting], Awaitable[tuple[Outcome, str]]]
    ) -> None:
        try:
            outcome, reply = await ask(message)
        except Exception as error:
            log.error("A turn for chat thread %s raised %s", message.thread, type(error).__name__)
            outcome, reply = Outcome.LATER, ""
        try:
            await asyncio.to_thread(self._settle, message, outcome, reply)
        except ChatError as error:
            log.error("The answer to chat thread %s was not stored. %s", message.thread, error)
        finally:
            self._busy.discard(message.thread)

    def _settle(self, message: Waiting, outcome: Outcome, reply: str) -> None:
        if outcome is Outcome.LATER:
            log.warning("A turn for chat thread %s failed; the message waits", message.thread)
            self._inbox.postpone(message)
        elif outcome is Outcome.ANSWERED and reply.strip():
            self._inbox.answer(message, reply)
        else:
            log.warning("The model gave chat thread %s no answer; see chat inbox", message.thread)
            self._inbox.leave(message)
