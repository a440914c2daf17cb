"""What a door hands to the lobby, how the lobby replies, and how it writes unasked."""

from concurrent.futures import Future
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from ..policy.decide import Allow
from ..policy.file.callers import Caller, canonical, is_anonymous

MAX_CHARACTERS = 4000  # of a question; a longer one is refused


class Conversation(NamedTuple):
    """What a history belongs to. Two people in one chat have one each."""

    caller: str
    chat: str
    thread: str


class Recipient(NamedTuple):
    """Where a message goes that answers nothing: a person's direct chat, or a group."""

    platform: str
    chat: str = ""  # Empty for a direct chat of which only the user is known.
    direct: bool = True
    thread: str = ""
    user: str = ""  # in a direct chat
    workspace: str = ""  # These two are as in `Message`.
    bot: str = ""
    role: str = ""  # on Discord. The chat counts as closed if the user no longer has it

    @classmethod
    def person(cls, caller: str) -> "Recipient":
        platform, _, user = caller.partition(":")
        return cls(platform, user=user)


@dataclass(frozen=True, slots=True)
class Message:
    """One message that is meant for the bot. A door drops talk in a group that is not."""

    platform: str
    user: str  # the sender's id, or that of the channel which they wrote as
    chat: str
    text: str  # without the mention of the bot, and with a command as "/name words"
    direct: bool  # only the sender and the bot are in this chat
    thread: str = ""  # a topic or a thread, which has a history of its own
    quoted: str = ""  # the text that this message replies to
    forwarded: bool = False  # someone else's words, which run no command
    unproven: bool = False  # written as a channel or an anonymous admin, so never an owner's
    has_attachment: bool = False
    roles: tuple[str, ...] = ()  # the ids of the sender's roles on Discord
    replied_user: str = ""  # the person whose message this replies to. Never a bot or a channel
    mentioned: tuple[str, ...] = ()  # people, in order. Telegram gives no id for an @name
    workspace: str = ""  # on Slack
    bot: str = ""  # the profile whose bot took it, if a route then gave it to another profile

    @property
    def caller(self) -> Caller:
        name = canonical(f"{self.platform}:{self.user or '?'}")
        groups = tuple(f"{self.platform}:role:{role}" for role in self.roles)
        return Caller(name, unproven=self.unproven, overheard=not self.direct, groups=groups)

    @property
    def sender(self) -> Recipient:
        """The sender's direct chat, wherever this was written."""
        chat = self.chat if self.direct else ""
        return Recipient(self.platform, chat, True, "", self.user, self.workspace, self.bot)

    @property
    def place(self) -> Recipient:
        """The chat in which this was written."""
        if self.direct:
            return self.sender
        return Recipient(self.platform, self.chat, False, self.thread, "", self.workspace, self.bot)

    def conversation(self, who: Allow) -> Conversation:
        # An id may hold a lone surrogate, which SQLite cannot store.
        chat, thread = (x.encode("unicode_escape").decode() for x in (self.chat, self.thread))
        if is_anonymous(who.caller.id):  # Everyone whose id cannot be read is this one caller.
            thread += f" {self.user!a}"
        return Conversation(who.caller.id, chat, thread)


class Channel(Protocol):
    """Where the replies to one message go. Any thread may call it, and no call waits or raises."""

    def answer(self, text: str) -> None:
        """The model's answer, in Markdown. It is sanitized, and may be longer than one message."""

    def say(self, text: str) -> None:
        """A command's answer, in plain text. It is sanitized too."""

    def picture(self, png: bytes, caption: str) -> None:
        """The caption is plain text, and sanitized. It is sent even if the picture cannot be."""

    def refuse(self, text: str) -> None:
        """One plain line on why there is no answer. In a crowd it may be late, or be dropped."""

    def typing(self) -> None:
        """Shows for some seconds that an answer is being written. The lobby repeats it."""


class Delivery(Enum):
    SENT = "sent"
    LATER = "later"  # not sent, for a reason that may pass
    CLOSED = "closed"  # the chat has blocked the bot, is gone, or cannot be written to at all


class Post(Protocol):
    """Writes where nobody has asked. Any thread may call it, and no call waits or raises."""

    def send(self, to: Recipient, text: str, *, for_owner: bool = False) -> Future[Delivery]:
        """Sanitized plain text. The future ends on the event loop, so no callback may wait."""


class _NoPost:
    """Outside a gateway there is no platform to write to."""

    def send(self, to: Recipient, text: str, *, for_owner: bool = False) -> Future[Delivery]:
        done: Future[Delivery] = Future()
        done.set_result(Delivery.LATER)
        return done


NO_POST: Post = _NoPost()


class Outcome(Enum):
    ANSWERED = "answered"
    LATER = "later"  # refused for now: the same message may be answered another time
    DROPPED = "dropped"  # it will never be answered
