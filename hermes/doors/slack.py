"""The door of Slack: a global middleware of Bolt, which runs before each of Hermes's listeners."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from slack_bolt import BoltResponse
from slack_sdk.errors import SlackApiError
from slack_sdk.webhook.async_client import AsyncWebhookClient

from ...base.bounded import BoundedMap
from ...lobby.message import Message, Recipient
from .. import host
from ..taint import quotes
from ..taint.outgoing import each_text
from .door import Address, Arrival, Door
from .outbox import ChatClosed, Pace, SlowDown

MOST_THREADS = 4096  # in which someone may go on with no mention

Json = Mapping[str, Any]

# The subtypes of a message that a person wrote. The others are joins, pins, topics and the like.
_WRITTEN = (None, "file_share", "thread_broadcast", "me_message")
_COMMAND = r"(?=(?i:delphi|help|start|new|stop)(?:\s|$))"
_ENTITY = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_MARKDOWN = re.compile(
    r"(?P<code>`[^`\n]+`)"
    r"|^\#{1,6}[ ]+(?P<heading>\S.*)"
    r"|^(?P<bullet>[ ]*)[*+-](?=[ ])"
    r"|(?<![^\s(])(?P<mark>\*{1,3}|~~)(?P<words>[^\s*~][^*~\n]*)(?<!\s)(?P=mark)(?![\w*])",
    re.MULTILINE,
)
_MARKS = {"*": "_{}_", "**": "*{}*", "***": "*_{}_*", "~~": "~{}~"}
_FENCE = "```"
_MENTION = re.compile(r"<@([A-Z0-9]+)(?:\|[^<>]*)?>")
# Slack's errors for a chat that will take no message from the bot.
_CLOSED = (
    "cannot_dm_bot",
    "channel_not_found",
    "is_archived",
    "messages_tab_disabled",
    "not_in_channel",
    "user_disabled",
    "user_not_found",
)


@dataclass(slots=True)
class _Return:
    """What a reply needs beyond its chat and thread."""

    team: str
    response_url: str = ""  # of a slash command, whose answer only its sender sees
    user: str = ""  # who sent that command
    wants_status: bool = True


class _Limits(NamedTuple):
    """Where the operator has told Hermes's adapter to stay silent. The lobby does too."""

    allowed_channels: frozenset[str]
    ignored_channels: frozenset[str]
    disable_dms: bool
    always_mention: bool

    def permit(self, chat: str) -> bool:
        if self.ignored_channels & {chat, "*"}:
            return False
        if _is_direct(chat):
            return not self.disable_dms
        return not self.allowed_channels or chat in self.allowed_channels


class SlackDoor(Door):
    pace = Pace(overall=0.2, direct=1.0, group=1.2)  # Slack takes one message a second in a chat.
    longest = 3800

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._known_limits: _Limits | None = None
        self._threads: BoundedMap[tuple[str, str, str], None] = BoundedMap(MOST_THREADS)
        self._is_unloaded = False

    def attach(self, client: Any) -> None:
        self._known_limits = None
        client.middleware(self._screen)

    def detach(self, client: Any) -> None:
        self._is_unloaded = True  # Bolt cannot take a middleware off.

    async def _screen(self, body: Json, next_: Callable[[], Awaitable[object]]) -> Any:
        """Bolt passes arguments by name, and goes on to Hermes only if `next_` is called."""
        user = chat = ""
        try:
            user, chat = _origin(body)
            is_for_hermes = self._is_unloaded or self._is_for_hermes(body)
        except Exception as fault:
            is_for_hermes = self.admit_after(fault, user, chat, direct=_is_direct(chat))
        if is_for_hermes:
            await next_()
            if "event" not in body:
                return None  # Hermes's listener has something to say in the acknowledgement.
        # Slack sends again what is not acknowledged, and in the end stops sending events at all.
        return BoltResponse(status=HTTPStatus.OK)

    def _is_for_hermes(self, body: Json) -> bool:
        team = _team(body)
        return self.admit(self._read(body, team), scope_id=team)

    def read_event(self, event: Any) -> Arrival:
        plain, raw = super().read_event(event), event.raw_message
        if isinstance(raw, dict):
            body = raw if "command" in raw else {"event": raw}
            arrival = self._read(body, event.source.scope_id or "")
            if arrival.message.user in (plain.message.user, ""):
                return arrival
        return plain._replace(for_bot=False)

    def _read(self, body: Json, team: str) -> Arrival:
        user, chat = _origin(body)
        event, direct = _event(body), _is_direct(chat)
        if user and "command" in body and self._limits().permit(chat):
            text, named = _slash_text(body), _mentioned(body.get("text") or "")
            message = Message(
                self.platform, user, chat, text, direct, mentioned=named, workspace=team
            )
            address = Address(chat, direct, extra=_Return(team, body["response_url"], user))
            return Arrival(message, address, body.get("trigger_id", ""))
        is_message = event.get("type") in ("message", "app_mention")
        if user and is_message and event.get("subtype") in _WRITTEN:
            return self._read_message(event, team)
        message = Message(self.platform, user, chat, "", direct, unproven=not user)
        return Arrival(message, Address(chat, direct), for_bot=False)

    def _read_message(self, event: Json, team: str) -> Arrival:
        user, chat, number = event["user"], event["channel"], event["ts"]
        direct, bot = _is_direct(chat), host.slack_workspace(self.adapter, team)[1]
        # An answer in a channel opens a thread. In a direct chat it stays where the question is.
        thread = event.get("thread_ts") or ("" if direct else number)
        typed, mentions = re.subn(rf"<@{bot}(?:\|[^<>]*)?>", "", event.get("text") or "")
        typed, place = typed.strip(), (chat, thread, user)
        parent = event.get("parent_user_id") or ""  # who began the thread
        is_reply = place in self._threads or parent == bot
        goes_on = is_reply and not (typed.startswith("<@") or self._limits().always_mention)
        is_edit = "edited" in event
        for_bot = (direct or mentions or goes_on) and self._limits().permit(chat) and not is_edit
        if for_bot and not direct:
            self._threads[place] = None
        # Slack takes no slash command in a thread, so Hermes has "!name" too.
        text = re.sub("^!" if is_edit else f"^!{_COMMAND}", "/", _plain(typed))
        shares = [x for x in event.get("attachments") or () if x.get("is_msg_unfurl")]
        shared = _plain("\n".join(x.get("text") or "" for x in shares))
        message = Message(
            self.platform,
            user,
            chat,
            text or shared,
            direct,
            thread,
            quoted=shared if text else "",
            forwarded=not text and bool(shared),
            has_attachment=bool(event.get("files")),
            replied_user="" if parent == bot else parent,
            mentioned=_mentioned(typed),
            workspace=team,
        )
        address = Address(chat, direct, thread, extra=_Return(team))
        return Arrival(message, address, number, bool(for_bot), is_edit, partial(_clean, event))

    def _limits(self) -> _Limits:
        def listed(key: str) -> frozenset[str]:
            value = self.adapter.config.extra.get(key)
            value = host.secret(f"SLACK_{key.upper()}") if value is None else value
            return frozenset(re.findall(r"[\w*]+", str(value or "")))

        def is_on(key: str) -> bool:
            return any(word.lower() in ("true", "1", "yes", "on") for word in listed(key))

        if self._known_limits is None:
            with host.in_profile(self.home):
                self._known_limits = _Limits(
                    listed("allowed_channels"),
                    listed("ignored_channels"),
                    is_on("disable_dms"),
                    is_on("strict_mention") or is_on("thread_require_mention"),
                )
        return self._known_limits

    def split(self, text: str, *, markdown: bool) -> Sequence[str]:
        parts = super().split(text, markdown=markdown)
        # Every ping and every link with a label is written between < and >.
        return [
            part.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            for part in (_mrkdwn(parts) if markdown else parts)
        ]

    def address_of(self, to: Recipient) -> Address:
        return super().address_of(to)._replace(extra=_Return(to.workspace))

    async def send(self, to: Address, part: str, *, markdown: bool) -> None:
        client = host.slack_workspace(self.adapter, to.extra.team)[0]
        fields = {"text": part, "mrkdwn": markdown, "link_names": False}
        fields |= {"unfurl_links": False, "unfurl_media": False}
        to.extra.wants_status = False  # Only a reply clears a status, so none may follow the last.
        answer: Any
        if to.extra.response_url:
            hook = AsyncWebhookClient(to.extra.response_url, ssl=client.ssl)
            hook.proxy = client.proxy  # Given None as an argument, it would pick a proxy itself.
            answer = await hook.send_dict({**fields, "response_type": "ephemeral"})
            is_sent = answer.status_code == HTTPStatus.OK
        else:
            try:
                await client.chat_postMessage(
                    channel=to.chat, thread_ts=to.thread or None, **fields
                )
                return
            except SlackApiError as error:
                if error.response.get("error") in _CLOSED:
                    raise ChatClosed from None
                answer, is_sent = error.response, False
        if not is_sent:
            raise _failure(answer)

    async def send_picture(self, to: Address, png: bytes, caption: None) -> None:
        """A file cannot be shown to one person in a channel, so a slash command's goes to them."""
        client, chat = host.slack_workspace(self.adapter, to.extra.team)[0], to.chat
        try:
            if to.extra.response_url:
                chat = (await client.conversations_open(users=to.extra.user))["channel"]["id"]
            await client.files_upload_v2(
                channel=chat, thread_ts=to.thread or None, file=png, filename="chart.png"
            )
        except SlackApiError as error:
            raise _failure(error.response) from None

    async def show_typing(self, to: Address) -> None:
        """Only a thread has a status. It lasts until the reply, so it is set once."""
        if to.thread and to.extra.wants_status:
            to.extra.wants_status = False
            await host.slack_workspace(self.adapter, to.extra.team)[0].assistant_threads_setStatus(
                channel_id=to.chat, thread_ts=to.thread, status="is thinking..."
            )


def _failure(answer: Any) -> Exception:
    if answer.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        return SlowDown(float(answer.headers.get("Retry-After", 1)))
    return ConnectionError()


def _clean(event: Json) -> None:
    """A preview holds a page's words. Hermes shows its footer, so the label goes there."""
    for preview in event.get("attachments") or ():
        footer = quotes.labelled(preview.get("footer") or "")
        preview.update(each_text(preview, quotes.sanitized), footer=footer)


def _mentioned(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_MENTION.findall(text)))


def _event(body: Json) -> Json:
    """What a request is about. For an edit, that is the message as it now stands."""
    event: Json = body.get("event", body)
    if event.get("subtype") == "message_changed":
        return {"edited": {}, **event["message"], "channel": event["channel"]}
    return event


def _origin(body: Json) -> tuple[str, str]:
    """The person behind a request of any kind, and its chat. Either may be empty."""
    event = _event(body)
    # An app that posts with a person's token has that person's id, and does not speak for them.
    is_apps = event.get("bot_id") or (event.get("app_id") and not event.get("client_msg_id"))
    places = [event, *(event.get(key) for key in ("assistant_thread", "item", "container"))]

    def find(key: str) -> str:
        values = (x.get(key) or x.get(f"{key}_id") for x in places if isinstance(x, dict))
        value = next(filter(None, values), "")
        return str(value.get("id", "") if isinstance(value, dict) else value)

    user = find("user")
    return "" if is_apps or user == "USLACKBOT" else user, find("channel")


def _team(body: Json) -> str:
    """The workspace whose bot got the request. In a shared channel the sender's may be another."""
    for place in (*body.get("authorizations", ()), body):
        if team := place.get("team_id"):
            return str(team)
    return str((body.get("team") or {}).get("id", ""))


def _is_direct(chat: str) -> bool:
    """A message to several people has a channel's id. A shortcut or a view has no chat at all."""
    return chat[:1] in ("D", "")


def _slash_text(command: Json) -> str:
    words = _plain(command.get("text") or "").strip()
    if command["command"] != "/hermes":
        return f"{command['command']} {words}".strip()
    return re.sub(f"^{_COMMAND}", "/", words or "help")


def _plain(text: str) -> str:
    """What the sender saw, without Slack's markup for links, people and channels."""

    def shown(entity: re.Match[str]) -> str:
        target, label = entity[1], entity[2] or ""
        if target.startswith(("@", "#", "!")):
            return target[1:]
        return target if label in target else f"{label} ({target})"

    text = _ENTITY.sub(shown, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _mrkdwn(parts: Sequence[str]) -> list[str]:
    """Markdown in Slack's dialect. A block of code that is cut goes on in the next part."""
    converted, in_code = [], False
    for part in parts:
        pieces = (f"{_FENCE}\n{part}" if in_code else part).split(_FENCE)
        pieces[::2] = [_MARKDOWN.sub(_restyled, prose) for prose in pieces[::2]]
        # Slack would show the name of the language as the first line of code.
        pieces[1::2] = [re.sub(r"\A[a-z][\w+-]{0,19}\n", "\n", code) for code in pieces[1::2]]
        in_code = len(pieces) % 2 == 0
        converted.append(_FENCE.join(pieces) + (f"\n{_FENCE}" if in_code else ""))
    return converted


def _restyled(found: re.Match[str]) -> str:
    if found["heading"]:
        return f"*{found['heading'].strip('* ')}*"
    if found["mark"]:
        return _MARKS[found["mark"]].format(found["words"])
    return found["code"] or f"{found['bullet']}\u2022"
