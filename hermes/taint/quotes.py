"""Other people's words in an owner's message: a quotation, a forward, or a channel's backfill.

Hermes gives them to the model as if the owner had typed them. `clean` sanitizes and labels them as
the message arrives. But Hermes shows no hook a message that arrives during a turn. So a door on a
platform's own client first cleans what that client's message holds. The mark depends on neither:
`are_in` reads the text that the model is about to get, and a door reports each forward.
"""

from __future__ import annotations

import re
import string
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ...base import forks
from ...base.bounded import BoundedMap
from ..identity import named, sender_of

if TYPE_CHECKING:
    from ...lobby.message import Message

LABEL = "(someone else's words)"
MOST_KNOWN = 256  # texts of owners and of their agent that a quotation is compared with
MOST_CHARACTERS = 20_000

# How Hermes puts a quotation and a backfill in front of the owner's own words. A stranger can
# write the closing signs too, so the match runs to the last of them.
_QUOTATION = re.compile(r'(\[Replying to[a-z ]*: ")(.*)("\]\n\n)', re.S)
_BACKFILL = re.compile(r".*(?:\n\n\[New message\]\n|\n\[End of thread context\]\n\n)", re.S)
_COMMAND = re.compile(r"/([^\s/@]+)(?:[\s@]|$)")  # A path is none.
_SLACK_PREVIEW = "\U0001f4ce "
# A chat shows a reply without its Markdown, and a quotation has the text as it was shown.
_NO_MARKUP = str.maketrans("", "", string.punctuation + string.whitespace)

_lock = forks.Lock()
_forwards: BoundedMap[tuple[str, str, str], None] = BoundedMap(1024)


def note_forward(message: Message) -> None:
    """For a door, with each message that it leaves to Hermes."""
    if message.forwarded:
        with _lock:
            _forwards[message.platform, message.user, message.thread or message.chat] = None


def has_forwarded(platform: str, user: str, places: Iterable[str], *, forget: bool) -> bool:
    """Whether this person has forwarded something, in one of these chats or threads."""
    with _lock:
        found = [key for place in places if (key := (platform, user, place)) in _forwards]
        for key in found if forget else ():
            _forwards.pop(key, None)
    return bool(found)


def may_be_in(text: str) -> bool:
    return LABEL in text or "[Replying to" in text or bool(_BACKFILL.match(text))


class Quotes:
    def __init__(self) -> None:
        self._known: deque[str] = deque(maxlen=MOST_KNOWN)

    def know(self, text: str) -> None:
        """An owner wrote this, or their agent did while it was not tainted."""
        self._known.append(_bare(text[:MOST_CHARACTERS]))

    def clean(self, event: Any, is_owner: Callable[[str], bool]) -> None:
        """Changes a `MessageEvent` in place. Hermes's `rewrite` reaches only its text."""
        platform, text = sender_of(event.source)[0], event.text or ""
        author, by_a_bot = _quoted_author(event)
        by_an_owner = bool(author) and is_owner(named(platform, author))
        if quoted := event.reply_to_text:
            if by_an_owner:
                self.know(quoted)
            # The bot's own message may be the lobby's, which a stranger can dictate.
            elif author and not by_a_bot:
                event.reply_to_text = labelled(quoted)
            else:
                event.reply_to_text = sanitized(quoted)
        if event.channel_context:
            event.channel_context = labelled(event.channel_context)

        # Hermes fetches the files of a quoted message, and puts a document's text in this one's.
        has_their_files = event.reply_to_message_id and event.media_urls and not by_an_owner
        if command := _COMMAND.match(text):
            # A door drops a forwarded command. An owner's own, such as /bg, can start a turn.
            if has_their_files and command[1].lower() != "delphi":
                event.text = f"{text} {LABEL}"
            elif platform == "slack":
                event.text = _clean_slack(text, event.raw_message)
        elif has_their_files or _is_forward(event):
            event.text = labelled(text)
        elif platform == "slack":
            event.text = _clean_slack(text, event.raw_message)

    def are_in(self, text: str, earlier: Iterable[str]) -> bool:
        """Whether a message for the model holds someone else's words.

        `earlier` is what the conversation already holds. To quote that is to read nothing new.
        """
        if LABEL in text or _BACKFILL.match(text):
            return True
        if not (quotation := _QUOTATION.search(text)):
            return False
        words = _bare(quotation[2])
        known = (*self._known.copy(), *map(_bare, earlier))
        return not (words and any(words in each for each in known))


def has_any(event: Any) -> bool:
    """Whether `clean` could have anything to do."""
    fields = ("reply_to_text", "reply_to_message_id", "channel_context")
    is_quoting = any(getattr(event, name, None) for name in fields)
    return is_quoting or _is_forward(event) or sender_of(event.source)[0] == "slack"


def withhold(event: Any) -> None:
    """For when `clean` has failed."""
    event.reply_to_text = event.reply_to_text and LABEL
    event.channel_context = event.channel_context and LABEL
    if not _COMMAND.match(text := event.text or ""):
        event.text = f"{LABEL} {text.replace('@', '@ ')}"


def clean_request(request: Mapping[str, Any]) -> dict[str, Any]:
    """A model's request, in any wire format, with the quotations that `clean` never saw cleaned."""
    conversations = {name: request.get(name) for name in ("messages", "input")}
    cleaned = {
        name: [_clean_row(row) for row in rows]
        for name, rows in conversations.items()
        if isinstance(rows, list)
    }
    return {**request, **cleaned}


def _clean_row(row: Any) -> Any:
    if not isinstance(row, dict) or row.get("role") != "user":
        return row
    if isinstance(content := row.get("content"), str):
        return {**row, "content": _clean_message(content)}
    if not isinstance(content, list):
        return row
    parts = [
        {**part, "text": _clean_message(part["text"])}
        if isinstance(part, dict) and isinstance(part.get("text"), str)
        else part
        for part in content
    ]
    return {**row, "content": parts}


def _clean_message(text: str) -> str:
    if backfill := _BACKFILL.match(text):
        return f"{sanitized(backfill[0]).rstrip()}\n{text[backfill.end() :]}"
    return _QUOTATION.sub(lambda found: found[1] + sanitized(found[2]) + found[3], text)


def _clean_slack(text: str, raw: Any) -> str:
    """Slack's adapter puts a thread's backfill before the text, and shared things after it."""
    before = after = ""
    if backfill := _BACKFILL.match(text):
        before, text = f"{labelled(backfill[0])}\n\n", text[backfill.end() :]
    if isinstance(raw, dict) and raw.get("attachments"):
        text, sign, shared = text.partition(_SLACK_PREVIEW)
        is_command = text.startswith("!") or _COMMAND.match(text)
        after = labelled(shared) if sign else f"\n{LABEL}" * (not is_command)
    return before + text + after


def _quoted_author(event: Any) -> tuple[str, bool]:
    """Who wrote the quoted words, and whether that is a bot. Empty where that is not certain."""
    is_the_bots = bool(getattr(event, "reply_to_is_own_message", False))
    return _replied_to(event.raw_message) or (str(event.reply_to_author_id or ""), is_the_bots)


def replies_to_another(raw: Any, user: str) -> bool:
    """Whether a client's own message is a reply to words that this user may not have written."""
    replied = _replied_to(raw)
    return replied is not None and replied[0] != user


def _replied_to(raw: Any) -> tuple[str, bool] | None:
    if post := getattr(raw, "reply_to_message", None):  # Telegram
        relayed = post.forward_origin or post.via_bot or post.sender_chat or not post.from_user
        return ("", False) if relayed else (str(post.from_user.id), post.from_user.is_bot)
    replied = getattr(getattr(raw, "reference", None), "resolved", None)
    if author := getattr(replied, "author", None):  # Discord
        relayed = getattr(replied, "message_snapshots", None)
        return ("", False) if relayed else (str(author.id), author.bot)
    return None


def _is_forward(event: Any) -> bool:
    # Hermes joins messages that come together, and keeps the signs of the first alone.
    places = [str(getattr(event.source, name, "")) for name in ("chat_id", "thread_id")]
    if has_forwarded(*sender_of(event.source), places, forget=False):
        return True
    signs = ("forward_origin", "via_bot", "message_snapshots")
    return any(getattr(event.raw_message, sign, None) for sign in signs)


def labelled(text: str) -> str:
    words = text.removeprefix(LABEL)  # A door may have labelled it already.
    return f"{LABEL} {sanitized(words)}" if words.strip() else LABEL


@lru_cache(maxsize=64)
def sanitized(text: str) -> str:
    from ...policy.text import sanitize

    if not text.strip(" \n"):
        return text  # The sanitizer would write "(blank)", and so make a quotation of nothing.
    # A plugin can add kinds of reference that the sanitizer does not know, as @name:value.
    cleaned = sanitize(text, MOST_CHARACTERS, multiline=True).text
    return re.sub(r"(?<![\w/])@(?=[A-Za-z][\w-]*:\S)", "@ ", cleaned)


def _bare(text: str) -> str:
    return text.translate(_NO_MARKUP)
