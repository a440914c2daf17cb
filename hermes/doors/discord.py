"""Discord's door, on the discord.py client that Hermes's adapter has made.

discord.py gives each event to every listener, and one cannot stop another. But it first runs the
checks of `wait_for`. The door is such a check, which never matches. It marks what is not Hermes's
in a way that Hermes ignores, so Hermes makes no thread, downloads nothing and sends no reply.
"""

import asyncio
import io
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import discord

from ...lobby.message import Message, Recipient
from .. import host
from ..taint import quotes
from .door import Address, Arrival, Door, split
from .outbox import ChatClosed, Pace

log = logging.getLogger(__name__)

_TALK = (discord.MessageType.default, discord.MessageType.reply)
# Hermes ignores notices such as "a message was pinned", whoever caused them.
_NOT_TALK = discord.MessageType.pins_add
_SLASH = (discord.InteractionType.application_command, discord.InteractionType.autocomplete)
_MAY_NOT_REPLY = 160002  # Discord's error for a bot that may not read the channel's history
# Its errors for an unknown channel, member or user, a channel that the bot may not see or write in,
# and a user who has blocked the bot or shares no server with it.
_CLOSED = (10003, 10007, 10013, 50001, 50013, 50007, 50278)

_CODE_BLOCK = re.compile(r"(```.*?(?:```|\Z))", re.S)
_OPENING = re.compile(r"```(?:[\w+-]{0,20}\n)?")
_ROOM_FOR_FENCES = 30
_MARKUP = re.compile(r"(https?://[\w./%?=&#:+-]+)|[\\*_~|`#<>\[\]]")


class _Slash(NamedTuple):
    interaction: discord.Interaction
    acknowledged: asyncio.Event  # Discord takes no reply before that


class _User(NamedTuple):
    """A user's id is not that of their direct channel, which Discord must be asked for."""

    id: str
    role: str  # that they must still have, if any


class DiscordDoor(Door):
    # Discord allows a bot 50 requests a second, and about five messages in 5 s in one channel.
    pace = Pace(overall=0.05, direct=1.0, group=1.25)
    longest = longest_caption = 2000

    _allowed: frozenset[str] = frozenset()
    _ignored: frozenset[str] = frozenset()
    _waiting: Sequence[asyncio.Task[Any]] = ()

    def attach(self, client: Any) -> None:
        self._allowed, self._ignored = map(self._channels, ("allowed_channels", "ignored_channels"))
        self.detach(None)  # from an earlier client
        checks: dict[str, Callable[[Any], None]] = {
            "message": self._see_message,
            "interaction": self._see_interaction,
        }
        self._waiting = [
            asyncio.create_task(client.wait_for(event, check=partial(_unmatched, see)))
            for event, see in checks.items()
        ]
        # This is discord.py's own place for a check of every slash command and autocompletion.
        client.tree.interaction_check = partial(self._check_slash, client.tree.interaction_check)

    def detach(self, client: Any) -> None:
        for task in self._waiting:
            task.cancel()
        self._waiting = ()

    def read_event(self, event: Any) -> Arrival:
        raw = event.raw_message
        if isinstance(raw, discord.Message):
            return self._read_message(raw)
        if isinstance(raw, discord.Interaction):
            return self._read_slash(raw)
        return super().read_event(event)._replace(for_bot=False)  # speech in a voice channel

    def split(self, text: str, *, markdown: bool) -> Sequence[str]:
        if markdown:
            return split_markdown(text, self.longest)
        return split(_MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", text), self.longest)

    def address_of(self, to: Recipient) -> Address:
        if to.direct:
            return Address(to.chat or to.user, True, extra=_User(to.user, to.role))
        return Address(to.thread or to.chat, False)

    async def send(self, to: Address, part: Any, *, markdown: bool) -> None:
        await self._send(to, part, None)

    async def send_picture(self, to: Address, png: bytes, caption: Any) -> None:
        await self._send(to, caption, png)

    async def _send(self, to: Address, text: str | None, png: bytes | None) -> None:
        def fields() -> dict[str, Any]:
            """Made anew for each try, since sending uses up a file."""
            quietly = {"suppress_embeds": True, "allowed_mentions": discord.AllowedMentions.none()}
            return quietly | ({"file": discord.File(io.BytesIO(png), "chart.png")} if png else {})

        try:
            if isinstance(to.extra, _Slash):
                await to.extra.acknowledged.wait()
                await to.extra.interaction.followup.send(
                    text or "", ephemeral=not to.direct, **fields()
                )
                return
            if isinstance(to.extra, _User):
                await self._require_role(to.extra)
                channel = await self.client.create_dm(discord.Object(int(to.extra.id)))
            else:
                channel = self.client.get_partial_messageable(int(to.chat))
            if to.reply_to:
                question = channel.get_partial_message(int(to.reply_to))
                reference = question.to_reference(fail_if_not_exists=False)
                try:
                    await channel.send(text, reference=reference, **fields())
                    return
                except discord.HTTPException as error:
                    if error.code != _MAY_NOT_REPLY:
                        raise
            await channel.send(text, **fields())
        except discord.HTTPException as error:
            if error.code in _CLOSED and not png:
                raise ChatClosed from None
            raise

    async def _require_role(self, user: _User) -> None:
        if not user.role:
            return
        guilds = self.client.guilds
        if holder := next((x for x in guilds if x.get_role(int(user.role))), None):
            if (await holder.fetch_member(int(user.id))).get_role(int(user.role)):
                return
        elif not self.client.is_ready() or any(guild.unavailable for guild in guilds):
            raise ConnectionError
        raise ChatClosed

    async def show_typing(self, to: Address) -> None:
        if not to.extra:
            await self.client.get_partial_messageable(int(to.chat)).typing()

    def _see_message(self, message: discord.Message) -> None:
        read, direct = partial(self._read_message, message), _is_direct(message)
        if not self._admit(read, _person(message), message.channel, direct=direct):
            message.type = _NOT_TALK

    def _see_interaction(self, interaction: discord.Interaction) -> None:
        """Hermes refuses a press by nobody, even while it is set to admit everyone."""
        if interaction.type in _SLASH:
            return
        # An owner may press a button wherever it is, so the press counts as a direct message.
        user, (chat, thread) = str(interaction.user.id), _place(interaction.channel)
        message = Message(self.platform, user, chat, "", True, thread)
        press = Arrival(message, Address(chat, True), for_bot=False)
        if not self._admit(lambda: press, user, interaction.channel, direct=True):
            interaction.user = None  # type: ignore[assignment]

    async def _check_slash(self, earlier_check: Any, interaction: discord.Interaction) -> bool:
        read, direct = partial(self._read_slash, interaction), _is_direct(interaction)
        user, is_attached = str(interaction.user.id), bool(self._waiting)
        acknowledged = interaction.extras[__name__] = asyncio.Event()
        try:
            if not is_attached or self._admit(read, user, interaction.channel, direct=direct):
                return bool(await earlier_check(interaction))
            if interaction.type is discord.InteractionType.autocomplete:
                await interaction.response.autocomplete([])
            elif self._is_open(interaction.channel):
                await interaction.response.defer(ephemeral=not direct)
        except discord.HTTPException as error:
            log.info("Discord refused the answer to a slash command, with code %d", error.code)
        finally:
            acknowledged.set()
        return False

    def _admit(self, read: Callable[[], Arrival], user: str, channel: Any, *, direct: bool) -> bool:
        try:
            guild, parent = getattr(channel, "guild", None), getattr(channel, "parent_id", None)
            return self.admit(
                read(), guild_id=guild and str(guild.id), parent_chat_id=parent and str(parent)
            )
        except Exception as error:
            return self.admit_after(error, user, _place(channel)[0], direct=direct)

    def _read_message(self, raw: discord.Message) -> Arrival:
        channel, direct = raw.channel, _is_direct(raw)
        chat, thread = _place(channel)
        text = "\n".join(forward.content for forward in raw.message_snapshots) or raw.content
        replied = raw.reference and raw.reference.resolved
        replied = replied if isinstance(replied, discord.Message) else None
        holders: list[Any] = [raw, *raw.message_snapshots]
        message = Message(
            self.platform,
            str(raw.author.id),
            chat,
            re.sub("|".join(_mentions(channel)), "", text).strip(),
            direct,
            thread,
            quoted=replied.content if replied else "",
            forwarded=bool(raw.message_snapshots),
            unproven=not _person(raw),
            has_attachment=any(x.attachments or x.stickers for x in holders),
            roles=self._roles(raw.author),
            replied_user=_person(replied) if replied else "",
            mentioned=_mentioned(text, _me(channel).id),
        )
        # Another bot gets no answer, since it might answer that in turn.
        for_bot = raw.type in _TALK and not message.unproven
        if for_bot and not direct:
            for_bot = _is_addressed(raw, replied) and self._is_open(channel) and _may_send(channel)
        address = Address(thread or chat, direct, reply_to="" if direct else str(raw.id))
        return Arrival(message, address, str(raw.id), for_bot, clean=partial(_clean, raw, replied))

    def _read_slash(self, raw: discord.Interaction) -> Arrival:
        data: Any = raw.data
        user, direct, (chat, thread) = str(raw.user.id), _is_direct(raw), _place(raw.channel)
        words = [str(option.get("value", "")) for option in data.get("options", ())]
        text = " ".join([f"/{data['name']}", *words])
        if __name__ not in raw.extras:  # The door missed it, and Hermes has acknowledged it.
            raw.extras[__name__] = asyncio.Event()
            raw.extras[__name__].set()
        # The reply is not a message of the channel's, so it is paced by its user.
        address = Address(user, direct, extra=_Slash(raw, raw.extras[__name__]))
        is_command = raw.type is discord.InteractionType.application_command
        roles, mentioned = self._roles(raw.user), _mentioned(text, raw.application_id)
        message = Message(
            self.platform, user, chat, text, direct, thread, roles=roles, mentioned=mentioned
        )
        return Arrival(message, address, str(raw.id), is_command and self._is_open(raw.channel))

    def _roles(self, user: Any) -> tuple[str, ...]:
        """In a direct message they are known only if the bot keeps lists of members."""
        members = [user]
        if (
            not isinstance(user, discord.Member)
            and (client := self.client)
            and client.intents.members
        ):
            members = [guild.get_member(user.id) for guild in client.guilds]
        roles = (role for member in members for role in getattr(member, "roles", ()))
        return tuple(str(role.id) for role in roles if not role.is_default())

    def _is_open(self, channel: Any) -> bool:
        """The operator's lists of channels hold for the lobby as they do for Hermes."""
        if getattr(channel, "guild", None) is None:
            return True
        keys = {"*", *_place(channel)}
        for each in (channel, getattr(channel, "parent", None)):
            if name := getattr(each, "name", None):
                keys |= {name, f"#{name}"}
        return not keys & self._ignored and (not self._allowed or bool(keys & self._allowed))

    def _channels(self, key: str) -> frozenset[str]:
        with host.in_profile(self.home):
            listed = (
                host.secret(f"DISCORD_{key.upper()}")
                or self.adapter.config.extra.get(key)
                or (host.config().get("discord") or {}).get(key)
            )
        return frozenset(filter(None, (x.strip(" '\"[]") for x in str(listed or "").split(","))))


def split_markdown(text: str, longest: int) -> list[str]:
    """A code block stays in one message if it fits. If not, each part of it has its own fences."""
    parts = [""]
    for piece in _CODE_BLOCK.split(text):
        if _units(parts[-1] + piece) <= longest:
            parts[-1] += piece
        elif _units(piece) <= longest:
            parts.append(piece)
        elif opening := _OPENING.match(piece):
            code = piece[opening.end() :].removesuffix("```")
            lines = split(code, longest - _ROOM_FOR_FENCES)
            parts += [f"{opening[0].rstrip()}\n{some}\n```" for some in lines]
        else:
            parts += split(piece, longest)
    return [part.strip("\n") for part in parts if part.strip()]


def _clean(raw: discord.Message, replied: discord.Message | None) -> None:
    # The label also keeps Hermes from taking a forwarded "yes" for the owner's approval.
    for forward in raw.message_snapshots:
        forward.content = quotes.labelled(forward.content)
    if replied and quotes.replies_to_another(raw, str(raw.author.id)):
        # Hermes fetches the replied message's files, and only the label shows whose they are.
        clean = quotes.labelled if replied.attachments else quotes.sanitized
        replied.content = clean(replied.content)


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def _unmatched(see: Callable[[Any], None], event: Any) -> bool:
    """discord.py forgets a check that matches or raises."""
    try:
        see(event)
    except Exception as error:
        log.error("The door of discord failed with %s", type(error).__name__)
    return False


def _person(message: discord.Message) -> str:
    """The author's id. Empty for a bot or a webhook, which is never an owner."""
    return "" if message.author.bot or message.webhook_id else str(message.author.id)


def _mentioned(text: str, bot: int) -> tuple[str, ...]:
    """From the text, since Discord's own list has no order and includes whoever is replied to."""
    return tuple(dict.fromkeys(x for x in re.findall(r"<@!?([0-9]{1,20})>", text) if x != str(bot)))


def _place(channel: Any) -> tuple[str, str]:
    """The channel, and the thread in it."""
    number, parent = str(getattr(channel, "id", "")), getattr(channel, "parent_id", None)
    return (str(parent), number) if parent else (number, "")


def _is_direct(event: discord.Message | discord.Interaction) -> bool:
    if isinstance(event, discord.Message):
        return isinstance(event.channel, discord.DMChannel)
    # A user who has installed the app can also run its commands in a chat with other people.
    return event.guild_id is None and not event.context.private_channel


def _me(channel: Any) -> Any:
    guild = getattr(channel, "guild", None)
    return guild.me if guild else channel.me


def _mentions(channel: Any) -> list[str]:
    """Discord offers the bot's role under the bot's name, so people mention either."""
    guild, me = getattr(channel, "guild", None), _me(channel)
    role = [guild.self_role.mention] if guild and guild.self_role else []
    return [f"<@{me.id}>", f"<@!{me.id}>", *role]


def _is_addressed(message: discord.Message, replied: discord.Message | None) -> bool:
    named = [*message.mentions, *message.role_mentions, *([replied.author] if replied else [])]
    return not {each.mention for each in named}.isdisjoint(_mentions(message.channel))


def _may_send(channel: Any) -> bool:
    """An answer that cannot be sent wastes a turn, and Discord bans a bot that is often refused."""
    if isinstance(channel, discord.Thread):
        return (
            not channel.parent or channel.permissions_for(channel.guild.me).send_messages_in_threads
        )
    is_known = not isinstance(channel, discord.PartialMessageable)
    return not is_known or bool(channel.permissions_for(channel.guild.me).send_messages)
