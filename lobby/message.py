"""What a door hands to the lobby, and how the lobby replies."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from ..policy.decide import Allow
from ..policy.file.callers import Caller, canonical

MAX_CHARACTERS = 4000  # of a question; a longer one is refused


class Conversation(NamedTuple):
    """What a history belongs to. Two people in one chat have one each."""

    caller: str
    chat: str
    thread: str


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

    @property
    def caller(self) -> Caller:
        name = canonical(f"{self.platform}:{self.user or '?'}")
        return Caller(name, unproven=self.unproven, overheard=not self.direct)

    def conversation(self, who: Allow) -> Conversation:
        # An id may hold a lone surrogate, which SQLite cannot store.
        chat, thread = (x.encode("unicode_escape").decode() for x in (self.chat, self.thread))
        return Conversation(who.caller.id, chat, thread)


class Channel(Protocol):
    """Where the replies to one message go. Any thread may call it, and no call waits or raises."""

    def answer(self, text: str) -> None:
        """The model's answer, in Markdown. It is sanitized, and may be longer than one message."""

    def say(self, text: str) -> None:
        """A command's answer, in plain text. It is sanitized too."""

    def refuse(self, text: str) -> None:
        """One plain line on why there is no answer. In a crowd it may be late, or be dropped."""

    def typing(self) -> None:
        """Shows for some seconds that an answer is being written. The lobby repeats it."""


class Outcome(Enum):
    ANSWERED = "answered"
    LATER = "later"  # refused for now: the same message may be answered another time
    DROPPED = "dropped"  # it will never be answered
