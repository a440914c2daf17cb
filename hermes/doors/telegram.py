"""Telegram's door: a handler that sees each update before Hermes's do, and can end it there."""

import html
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from telegram import LinkPreviewOptions, ReplyParameters, TextQuote, Update
from telegram import Message as Post
from telegram.error import BadRequest, ChatMigrated, Forbidden, RetryAfter
from telegram.ext import ApplicationHandlerStop, TypeHandler

from ...gate.access import EffectivePolicy
from ...lobby.message import Message
from .. import host
from ..taint import quotes
from .door import Address, Arrival, Door, split, without_pings
from .outbox import ChatClosed, Pace, SlowDown
from .telegram_menu import COMMANDS, Menus

GROUP = -100  # of handlers. The lowest runs first, and Hermes's are in 0

_OURS = re.compile(rf"/(?:{'|'.join(COMMANDS)})(?:\s|$)", re.I)
_FENCE = re.compile(r"^ {0,3}```\w{0,20} *(?:\n|\Z)", re.M)
# A link stays as it was written, since a label would hide where it leads. Marks count only around
# whole words: taking them out of "evil**.**com" or "@**name**" would make a link or a mention.
_MARKS = re.compile(
    r"^#{1,6} +(?P<heading>[^#\n].*)"
    r"|(?<![^\s(])"
    r"(?:`(?P<code>[^`\n]+)`"
    r"|\*\*(?P<b>[^\s*](?:[^*\n]|\*(?!\*))*)\*\*"
    r"|~~(?P<s>[^~\n]+)~~"
    r"|\*(?P<i>[^\s*][^*\n]*)(?<!\s)\*)"
    r"(?=[.,:;!?)]{0,3}(?:\s|$))",
    re.M,
)


class Part(NamedTuple):
    plain: str
    html: str | None = None


class TelegramDoor(Door):
    # Telegram allows a bot 30 messages a second, one a second in a chat and 20 a minute in a group.
    pace = Pace(overall=0.05, direct=1.0, group=5.0, burst=3)
    longest_caption = 1024

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._handler: TypeHandler[Update, Any, None] = TypeHandler(Update, self._update_arrives)
        self._menus = Menus()

    def attach(self, client: Any) -> None:
        client.add_handler(self._handler, GROUP)
        self._menus.connected()

    def detach(self, client: Any) -> None:
        client.remove_handler(self._handler, GROUP)

    def follow(self, effective: EffectivePolicy) -> None:
        if client := self.client:
            self._menus.follow(client.bot, effective)

    async def _update_arrives(self, update: Update, context: Any) -> None:
        """The library would log an exception and go on to Hermes's handlers, so none escapes."""
        try:
            passes = self._screen(update, context.bot)
        except Exception as fault:
            user, chat = update.effective_user, update.effective_chat
            is_proven = user and not getattr(_post_in(update), "sender_chat", None)
            passes = self.admit_after(
                fault,
                str(user.id) if user and is_proven else "",
                str(chat.id) if chat else "",
                direct=not chat or chat.type == chat.PRIVATE,
            )
        if not passes:
            raise ApplicationHandlerStop

    def _screen(self, update: Update, bot: Any) -> bool:
        if (post := _post_in(update)) is None:
            return self.admit(self._other(update))
        arrival = self._read(post, bot)
        homes = self.homes(arrival.message)
        passes = self.decider.admit(self, arrival, homes)
        if passes and arrival.for_bot and self.decider.command(self, arrival, homes):
            return False
        if post.chat.is_forum and (passes or arrival.for_bot):
            self._menus.used_in_forum(post.chat_id, by_hermes=passes)
        return passes

    def _other(self, update: Update) -> Arrival:
        """A button, a reaction, an inline query or a kind that Telegram has yet to add."""
        user, chat = update.effective_user, update.effective_chat
        direct, where = not chat or chat.type == chat.PRIVATE, str(chat.id) if chat else ""
        topic = _topic(update.effective_message)
        who = str(user.id) if user else ""
        message = Message(self.platform, who, where, "", direct, topic, unproven=not user)
        return Arrival(message, Address(where, direct), for_bot=False)

    def read_event(self, event: Any) -> Arrival:
        if not isinstance(post := event.raw_message, Post):
            return super().read_event(event)
        return self._read(post, post.get_bot())

    def _read(self, post: Post, bot: Any) -> Arrival:
        written, replied = _written(post), post.reply_to_message
        if replied and replied.forum_topic_created:
            replied = None  # Every message in a topic replies to the topic's creation.
        name = rf"@{re.escape(bot.username)}\b"
        text = re.sub(rf"(?i)^(/\w+){name}", r"\1", written.strip())
        text = re.sub(rf"(?i)(?<!\w){name}[,:]? *", "", text).strip()
        # A post as a channel comes from one account that all channels share.
        sender = post.sender_chat or post.from_user
        direct, chat, topic = post.chat.type == post.chat.PRIVATE, str(post.chat_id), _topic(post)
        quote = post.quote or replied
        message = Message(
            self.platform,
            str(sender.id) if sender else "",
            chat,
            text,
            direct,
            topic,
            quoted=(quote.text or getattr(quote, "caption", None) or "") if quote else "",
            forwarded=bool(post.forward_origin or post.via_bot),
            unproven=bool(post.sender_chat or not sender),
            has_attachment=bool(post.effective_attachment),
            replied_user=_person(replied.from_user) if replied and not replied.sender_chat else "",
            mentioned=tuple(filter(None, (_person(entity.user) for entity in post.entities))),
        )
        is_by_machine = post.is_automatic_forward or getattr(sender, "is_bot", False)
        is_new = (written or post.effective_attachment) and not (is_by_machine or post.edit_date)
        is_addressed = (
            text != written.strip()
            or _OURS.match(text)
            or (replied and replied.from_user and replied.from_user.id == bot.id)
        )
        for_bot = is_new and (direct or self._listens(post, addressed=bool(is_addressed)))
        number = str(post.message_id)
        address = Address(chat, direct, topic, reply_to="" if direct else number)
        clean = partial(_clean, post, message)
        return Arrival(message, address, number, bool(for_bot), bool(post.edit_date), clean)

    def _listens(self, post: Post, *, addressed: bool) -> bool:
        """By the operator's rules for groups, but not to every line, as Hermes does by default."""
        takes, is_choosy = host.telegram_group_rules(self.adapter, post)
        return takes and (addressed or (is_choosy and post.chat.type != post.chat.CHANNEL))

    def split(self, text: str, *, markdown: bool) -> Sequence[Part]:
        parts, in_code = [], False
        for plain in split(without_pings(text), self.longest):
            formatted, in_code = to_html(plain, in_code=in_code) if markdown else (None, False)
            parts.append(Part(plain, formatted))
        return parts

    async def send(self, to: Address, part: Part, *, markdown: bool) -> None:
        try:
            with _refusals():
                await self.client.bot.send_message(
                    to.chat,
                    part.html or part.plain,
                    parse_mode="HTML" if part.html else None,
                    link_preview_options=LinkPreviewOptions(is_disabled=True),
                    **_within(to),
                )
        except BadRequest:
            if not part.html:
                raise
            await self.send(to, Part(part.plain), markdown=False)

    async def send_picture(self, to: Address, png: bytes, caption: Part | None) -> None:
        words = caption.plain if caption else None
        with _refusals():
            await self.client.bot.send_photo(
                to.chat, png, words, parse_mode=None, filename="chart.png", **_within(to)
            )

    async def show_typing(self, to: Address) -> None:
        topic = int(to.thread) if to.thread else None
        await self.client.bot.send_chat_action(to.chat, "typing", message_thread_id=topic)


def _within(to: Address) -> dict[str, Any]:
    """Where in its chat a message goes."""
    reply = to.reply_to and ReplyParameters(int(to.reply_to), allow_sending_without_reply=True)
    topic = int(to.thread) if to.thread else None
    return {"message_thread_id": topic, "reply_parameters": reply or None}


@contextmanager
def _refusals() -> Iterator[None]:
    """Puts Telegram's refusals into the outbox's terms."""
    try:
        yield
    except RetryAfter as refusal:
        wait = refusal.retry_after
        raise SlowDown(wait.total_seconds() if isinstance(wait, timedelta) else wait) from None
    except (Forbidden, ChatMigrated):
        raise ChatClosed from None
    except BadRequest as error:
        if re.search("(?i)(chat|thread) not found", error.message):
            raise ChatClosed from None
        raise


def _written(post: Post) -> str:
    """In a command, a mention reads as @id. Its text is a name that the other person chose."""
    text = post.text or post.caption or ""
    if "/delphi" not in text.lower():
        return text
    units = bytearray(text.encode("utf-16-le", "surrogatepass"))  # Telegram counts in these.
    for entity in sorted(post.entities, key=lambda x: -x.offset):
        if entity.user:
            start, end = 2 * entity.offset, 2 * (entity.offset + entity.length)
            units[start:end] = f"@{entity.user.id}".encode("utf-16-le")
    return units.decode("utf-16-le", "replace")


def _clean(post: Post, read: Message) -> None:
    if read.forwarded and (words := post.text or post.caption):
        # The label also keeps Hermes from taking a forwarded "yes" for the owner's approval.
        links = [entity.url for entity in post.entities or post.caption_entities if entity.url]
        _rewrite(post, quotes.labelled("\n".join([words, *links])))
    if (replied := post.reply_to_message) and quotes.replies_to_another(post, read.user):
        # Hermes fetches the replied message's file, and only the label shows that it is another's.
        clean = quotes.labelled if replied.effective_attachment else quotes.sanitized
        _rewrite(replied, clean(replied.text or replied.caption or ""))
        if post.quote:
            _rewrite(post.quote, clean(post.quote.text))


def _rewrite(holder: Post | TextQuote, words: str) -> None:
    """The library's objects are frozen. Their entities go, since those point into the old text."""
    text, entities = ("text", "entities") if holder.text else ("caption", "caption_entities")
    object.__setattr__(holder, text, words)
    object.__setattr__(holder, entities, ())


def _person(user: Any) -> str:
    return str(user.id) if user and not user.is_bot else ""


def _post_in(update: Update) -> Post | None:
    return (
        update.message or update.edited_message or update.channel_post or update.edited_channel_post
    )


def _topic(post: Post | None) -> str:
    """Outside a topic, the thread's id only names the message that a chain of replies began at."""
    return str(post.message_thread_id or "") if post and post.is_topic_message else ""


def to_html(markdown: str, *, in_code: bool = False) -> tuple[str, bool]:
    """Telegram's HTML, and whether the text ends inside a block of code, as it may begin."""
    pieces = []
    for piece in _FENCE.split(markdown):
        escaped = html.escape(piece, quote=False)
        if not in_code:
            pieces.append(_MARKS.sub(_tag, escaped))
        elif piece.strip():
            pieces.append(f"<pre>{escaped.rstrip()}</pre>\n")
        in_code = not in_code
    return "".join(pieces).strip(), not in_code


def _tag(mark: re.Match[str]) -> str:
    kind = str(mark.lastgroup)
    inside = mark[kind] if kind == "code" else _MARKS.sub(_tag, mark[kind])
    tag = "b" if kind == "heading" else kind
    return f"<{tag}>{inside}</{tag}>"
