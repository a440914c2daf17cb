"""A mock of Discord's REST API and gateway, for Hermes's real adapter and the real discord.py.

    discord = Discord(hermes)           # a private bot: DISCORD_ALLOWED_USERS is OWNER alone
    hermes.start_gateway()
    discord.post("1001", "hello").reply()
    discord.post("1001", "hello", group=CHANNEL).reply()            # mentions the bot
    discord.post("1001", "hello", channel=CHANNEL)                  # does not
    discord.slash("1001", "delphi", args="whoami").reply("guest")

discord.py reaches the mock as a proxy, and speaks TLS to it under Discord's own host names. There
is one server, with the channels below. A user's direct channel is `direct(user)`.
"""

import asyncio
import contextlib
import itertools
import json
import re
import threading
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import required_parts
from hermes_gensyn_delphi.demo.proxy import issue
from hermes_model import PATIENCE
from hermes_namespace import spawn

OWNER = "42"
SERVER, BOT_ROLE, PATRON = "500", "501", "502"
CHANNEL, STAFF, RULES, READ_ONLY, NO_HISTORY = "600", "601", "602", "603", "604"
THREAD, STAFF_THREAD = "700", "701"
EPHEMERAL, SUPPRESS_EMBEDS = 1 << 6, 1 << 2

_HOSTS = ("discord.com", "gateway.discord.gg", "cdn.discordapp.com")
_VIEW, _SEND, _HISTORY, _SEND_IN_THREADS = 1 << 10, 1 << 11, 1 << 16, 1 << 38
_NAMES = {
    CHANNEL: "markets",
    STAFF: "staff",
    RULES: "rules",
    READ_ONLY: "news",
    NO_HISTORY: "lounge",
}
_DENIED = {READ_ONLY: _SEND, NO_HISTORY: _HISTORY}
_TIME = "2026-01-01T00:00:00+00:00"


class Event(NamedTuple):
    """Something that the bot did. `place` is a channel, or the id of an interaction."""

    kind: str  # message, file, typing, thread, download, deferred, choices, commands, done, refused
    place: str
    body: dict


def direct(user):
    return f"9{user}"


class Post:
    """One message or interaction, and what the bot has done in its place since."""

    def __init__(self, discord, payload, place):
        self.payload, self.id, self.place = payload, payload["id"], place
        self._discord, self._since = discord, len(discord.events)

    def bodies(self, kind="message"):
        return self._discord.bodies(kind, self.place, self._since)

    @property
    def text(self):
        """As it is shown, without the backslashes that keep a sign from being Markdown."""
        written = "\n".join(body.get("content") or "" for body in self.bodies())
        return re.sub(r"\\([^\w\s]|_)", r"\1", written)

    @property
    def attachments(self):
        return self.bodies("file")

    def reply(self, words=""):
        """Waits for a text that has these words."""
        self._discord.wait_until(lambda: self.text and words in self.text)
        return self.text

    def wait(self):
        """Waits for the reaction with which Hermes marks a message as finished."""
        self._discord.wait_until(lambda: {"id": self.id} in self.bodies("done"))
        return self

    def gets(self, kind="message"):
        """Waits for an event of this kind, and gives its body."""
        self._discord.wait_until(lambda: self.bodies(kind))
        return self.bodies(kind)[0]


class Discord:
    """One bot. For a second profile's: `Discord(hermes, profile, beside=first)`."""

    def __init__(self, hermes, profile=None, beside=None):
        if find_spec("discord") is None:
            required_parts.missing("discord.py")
        self._service = beside._service if beside else _Service(hermes)
        self.id = str(7 + len(self._service.bots))
        self.user, self.mention = _user(self.id, bot=True), f"<@{self.id}>"
        self.events, self.commands, self.sessions = [], {}, 0
        self.roles = {}  # by user: the ids of their roles in the server
        self.blockers = set()  # users who take no direct message from the bot
        self.on_connect = lambda: None  # called as soon as a new session can take an event
        self._threads = {THREAD: CHANNEL, STAFF_THREAD: STAFF}
        self._changed = threading.Condition()
        self._socket, self._sequence = None, itertools.count(1)
        token = f"made-up-{self.id}"
        self._service.bots[token] = self
        profile = profile or hermes
        platform = {"enabled": True, "gateway_restart_notification": False}
        profile.configure({"platforms": {"discord": platform}})
        profile.set_variables(
            DISCORD_BOT_TOKEN=token,
            DISCORD_ALLOWED_USERS=OWNER,
            DISCORD_HOME_CHANNEL=direct(OWNER),
            DISCORD_PROXY=self._service.url,
            # Hermes would otherwise register one command every few seconds.
            DISCORD_COMMAND_SYNC_POLICY="bulk",
        )

    def post(self, user, text, *, group=None, channel=None, reply_to=None, bot=False, **fields):
        """With no channel, a direct message. `fields` are further ones of Discord's message."""
        if group:
            channel, text = group, f"{self.mention} {text}"
        message = self._message(channel or direct(user), _user(user, bot), text) | fields
        if reply_to:
            reference = {"message_id": reply_to["id"], "channel_id": message["channel_id"]}
            message |= {"type": 19, "message_reference": reference, "referenced_message": reply_to}
        post = Post(self, message, message["channel_id"])
        self.dispatch("MESSAGE_CREATE", message)
        return post

    def forward(self, user, text, **where):
        snapshot = self._message(CHANNEL, _user("1"), text)
        reference = {"type": 1, "message_id": snapshot["id"], "channel_id": CHANNEL}
        fields = {"message_reference": reference, "message_snapshots": [{"message": snapshot}]}
        return self.post(user, "", **fields, **where)

    def edit(self, post, text):
        self.dispatch("MESSAGE_UPDATE", post.payload | {"content": text, "edited_timestamp": _TIME})

    def attachment(self):
        url = f"https://cdn.discordapp.com/attachments/{self.id}/notes.txt"
        file = {"id": self._new_id(), "filename": "notes.txt", "content_type": "text/plain"}
        return file | {"size": 5, "url": url, "proxy_url": url}

    def slash(self, user, name, /, *, channel=None, typing=False, **options):
        """Runs a native command. With `typing`, asks for its first option to be completed."""
        self.wait_until(lambda: name in self.commands)
        declared = {option["name"] for option in self.commands[name].get("options", ())}
        assert set(options) <= declared
        given = [{"type": 3, "name": key, "value": value} for key, value in options.items()]
        if typing:
            given[0]["focused"] = True
        data = {"id": "1", "type": 1, "name": name, "options": given}
        return self._interact(user, channel or direct(user), 4 if typing else 2, data)

    def press(self, user, message, label):
        """Presses a button of a message that the bot sent."""
        buttons = [button for row in message["components"] for button in row["components"]]
        (button,) = [each for each in buttons if re.search(label, each["label"])]
        data = {"component_type": 2, "custom_id": button["custom_id"]}
        return self._interact(user, message["channel_id"], 3, data, message=message)

    def dispatch(self, name, data):
        frame = {"op": 0, "t": name, "s": next(self._sequence), "d": data}
        self._service.run(self._socket.send_json(frame))

    def hang_up(self, code):
        """Closes the gateway, and waits for the bot to be back. discord.py resumes after 4000.

        After 4010 it gives up, and Hermes makes a new adapter and a new client.
        """
        sessions = self.sessions
        self._service.run(self._socket.close(code=code))
        self.wait_until(lambda: self.sessions > sessions)

    def bodies(self, kind, place=None, since=0):
        events = self.events[since:]
        return [x.body for x in events if x.kind == kind and place in (None, x.place)]

    def wait_until(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, PATIENCE), f"after {self.events[-6:]}"

    def close(self):
        """Call it once the gateway has stopped."""
        self._service.close()

    def _new_id(self):
        """Discord's ids hold the time, and discord.py reads an interaction's age from its id."""
        return str((int(time.time() * 1000) - 1420070400000 << 22) + next(self._service.numbers))

    def _record(self, kind, place, body):
        with self._changed:
            self.events.append(Event(kind, place, body))
            self._changed.notify_all()

    def _message(self, channel, author, text):
        named = re.findall(r"<@!?(\d+)>", text)
        message = {
            "id": self._new_id(),
            "channel_id": channel,
            "author": author,
            "type": 0,
            "content": text,
            "timestamp": _TIME,
            "edited_timestamp": None,
            "tts": False,
            "pinned": False,
            "attachments": [],
            "embeds": [],
            "mention_everyone": "@everyone" in text,
            "mentions": [_user(each, bot=each == self.id) for each in named],
            "mention_roles": re.findall(r"<@&(\d+)>", text),
        }
        if "guild_id" in self._channel(channel):
            message |= {"guild_id": SERVER, "member": self._member_of(author["id"])}
        return message

    def _member_of(self, number, **more):
        return _member(roles=self.roles.get(number, []), **more)

    def _interact(self, user, channel, kind, data, **more):
        number, place = self._new_id(), self._channel(channel)
        who = {"user": _user(user), "context": 1}
        if "guild_id" in place:
            who = {
                "member": self._member_of(user, user=_user(user)),
                "guild_id": SERVER,
                "context": 0,
            }
        interaction = {
            "id": number,
            "token": f"{self.id}-{number}",
            "application_id": self.id,
            "type": kind,
            "data": data,
            "version": 1,
            "attachment_size_limit": 1,
            "channel": place,
            "channel_id": channel,
            **who,
            **more,
        }
        post = Post(self, interaction, number)
        self.dispatch("INTERACTION_CREATE", interaction)
        return post

    def _channel(self, number):
        if number in self._threads:
            state = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": _TIME}
            return {
                "id": number,
                "type": 11,
                "guild_id": SERVER,
                "name": "thread",
                "parent_id": self._threads[number],
                "owner_id": OWNER,
                "message_count": 0,
                "member_count": 1,
                "thread_metadata": state,
            }
        if number in _NAMES:
            denied = {"id": SERVER, "type": 0, "allow": "0", "deny": str(_DENIED.get(number, 0))}
            channel = {"id": number, "type": 0, "guild_id": SERVER, "name": _NAMES[number]}
            return channel | {"position": 0, "permission_overwrites": [denied]}
        return {"id": number, "type": 1, "recipients": [_user(number[1:])]}

    def _server(self):
        everyone = str(_VIEW | _SEND | _HISTORY | _SEND_IN_THREADS)
        return {
            "id": SERVER,
            "name": "Forecasters",
            "owner_id": OWNER,
            "member_count": 1,
            "roles": [
                {"id": SERVER, "name": "@everyone", "permissions": everyone},
                {"id": BOT_ROLE, "name": "Delphi", "managed": True, "tags": {"bot_id": self.id}},
                {"id": PATRON, "name": "Patron"},
            ],
            "members": [_member(user=self.user, roles=[BOT_ROLE])],
            "channels": [self._channel(number) for number in _NAMES],
            "threads": [self._channel(number) for number in self._threads],
        }

    async def _greet(self, socket, resumed):
        events = {"RESUMED": {}}
        if not resumed:
            ready = {"user": self.user, "guilds": [{"id": SERVER, "unavailable": True}]}
            ready |= {"session_id": "a", "resume_gateway_url": "wss://gateway.discord.gg/"}
            events = {"READY": ready, "GUILD_CREATE": self._server()}
        for name, data in events.items():
            await socket.send_json({"op": 0, "t": name, "s": next(self._sequence), "d": data})
        with self._changed:
            self._socket, self.sessions = socket, self.sessions + 1
            self._changed.notify_all()
        spawn(self.on_connect)

    def _answer(self, method, path, body):
        """The status and the JSON of the answer to one request."""
        match method, *path:
            case "GET", "users", "@me":
                return 200, self.user
            case "GET", "oauth2", "applications", "@me":
                about = {"id": self.id, "name": "Delphi", "description": "", "icon": None}
                about |= {"bot_public": True, "bot_require_code_grant": False, "verify_key": ""}
                return 200, about | {"owner": _user(OWNER)}
            case "PUT", "applications", _, "commands":
                self.commands = {command["name"]: command for command in body}
                self._record("commands", "", {})
                return 200, [{"id": "1", "application_id": self.id, **each} for each in body]
            case "POST", "users", "@me", "channels":
                return 200, self._channel(direct(body["recipient_id"]))
            case "GET", "guilds", _, "members", user:
                return 200, self._member_of(user, user=_user(user))
            case _, "channels", channel, *rest:
                return self._answer_in(channel, method, rest, body)
            case "POST", "interactions", number, _, "callback":
                return self._take_response(number, body)
            case "DELETE", "webhooks", *_:
                return 204, None
            case _, "webhooks", _, token, *_:
                return self._take_followup(token.partition("-")[2], body)
        return 404, {"code": 0, "message": "404: Not Found"}

    def _answer_in(self, channel, method, path, body):
        match method, *path:
            case ["GET"]:
                return 200, self._channel(channel)
            case "GET", "messages":
                return 200, []
            case "GET", "messages", number:
                return 200, self._message(channel, _user(OWNER), "") | {"id": number}
            case ("POST", "messages") | ("PATCH", "messages", _):
                return self._take_message(channel, channel, body)
            case "PUT", "messages", number, "reactions", sign, _ if sign != "\N{EYES}":
                # The session is busy a moment longer. Eyes mark the start of the work.
                threading.Timer(0.05, self._record, ("done", channel, {"id": number})).start()
            case "POST", "typing":
                self._record("typing", channel, {})
            case "POST", *_, "threads":
                number = path[1] if len(path) == 3 else self._new_id()
                self._threads[number] = channel
                self._record("thread", channel, {"id": number})
                return 200, self._channel(number)
        return 204, None

    def _take_followup(self, number, body):
        if not any(event.place == number for event in self.events):
            return self._refuse(number, 404, 10015, "Unknown Webhook")
        return self._take_message(number, CHANNEL, body)

    def _take_message(self, place, channel, body):
        text, denied = body.get("content") or "", _DENIED.get(place)
        if len(text.encode("utf-16-le")) > 4000:
            return self._refuse(place, 400, 50035, "Must be 2000 or fewer in length.")
        if not (text.strip() or body.keys() & {"embeds", "components", "file"}):
            return self._refuse(place, 400, 50006, "Cannot send an empty message")
        if place in map(direct, self.blockers):
            return self._refuse(place, 403, 50007, "Cannot send messages to this user")
        if denied == _SEND:
            return self._refuse(place, 403, 50013, "Missing Permissions")
        if denied == _HISTORY and body.get("message_reference"):
            return self._refuse(place, 400, 160002, "Cannot reply without read message history")
        message = self._message(channel, self.user, text)
        message["components"] = body.get("components") or []
        self._record("file" if "file" in body else "message", place, body | {"sent": message})
        if place == channel:  # Discord tells a bot of its own messages too.
            frame = {"op": 0, "t": "MESSAGE_CREATE", "s": next(self._sequence), "d": message}
            self._service.start(self._socket.send_json(frame))
        return 200, message

    def _take_response(self, number, body):
        if any(event.place == number for event in self.events):
            return self._refuse(number, 400, 40060, "Interaction has already been acknowledged.")
        kind = {5: "deferred", 6: "deferred", 8: "choices"}.get(body["type"], "message")
        self._record(kind, number, body.get("data") or {})
        return 200, {"interaction": {"id": number, "type": 2}}

    def _refuse(self, place, status, code, message):
        self._record("refused", place, {"message": message})
        return status, {"code": code, "message": message}


def _user(number, bot=False):
    name = f"user{number}"
    return {"id": str(number), "username": name, "discriminator": "0", "avatar": None, "bot": bot}


def _member(**more):
    return {"roles": [], "joined_at": _TIME, "flags": 0, **more}


class _Service:
    """The proxy, and Discord behind it, on an event loop of its own."""

    def __init__(self, hermes):
        from aiohttp import web

        self.bots, self.numbers, self._web = {}, itertools.count(1), web
        trusted = hermes.folder / "discord.pem"
        self._tls = issue(_HOSTS, trusted)
        if others := hermes.environ.get("SSL_CERT_FILE"):
            trusted.write_text(trusted.read_text() + Path(others).read_text())
        hermes.environ |= {
            "SSL_CERT_FILE": str(trusted),
            "HERMES_DISCORD_TEXT_BATCH_DELAY_SECONDS": "0.05",
        }
        self._loop = asyncio.new_event_loop()
        self._thread = spawn(self._loop.run_forever)
        self._server = web.Server(self._handle, loop=self._loop, access_log=None)
        listener = hermes.namespace.listen()
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        spawn(self._accept, listener)

    def start(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work):
        return self.start(work).result(PATIENCE)

    def close(self):
        self.run(self._finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish(self):
        await self._server.shutdown(0.1)
        rest = asyncio.all_tasks() - {asyncio.current_task()}
        for task in rest:
            task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                spawn(self._tunnel, listener.accept()[0])

    def _tunnel(self, client):
        with contextlib.suppress(OSError, RuntimeError), client:  # The loop may have closed.
            with client.makefile("rb") as lines:
                while lines.readline().strip():
                    pass
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            self.run(self._loop.connect_accepted_socket(self._server, client.dup(), ssl=self._tls))

    async def _handle(self, request):
        path = request.path.strip("/").split("/")
        if request.host.startswith("gateway."):
            return await self._gateway(request)
        if request.host.startswith("cdn."):
            self.bots[f"made-up-{path[1]}"]._record("download", "", {})
            return self._web.Response(text="notes")
        body = {}
        if request.content_type.startswith("multipart"):
            body = json.loads((await request.post())["payload_json"]) | {"file": True}
        elif request.can_read_body:
            body = await request.json()
        token = request.headers.get("Authorization", "").removeprefix("Bot ")
        if path[2] in ("interactions", "webhooks"):  # These are known by the token in their path.
            token = f"made-up-{path[4].partition('-')[0]}"
        status, answer = self.bots[token]._answer(request.method, path[2:], body)
        if answer is None:
            return self._web.Response(status=status)
        # discord.py takes only this exact type for JSON.
        kind = {"Content-Type": "application/json"}
        return self._web.Response(status=status, body=json.dumps(answer).encode(), headers=kind)

    async def _gateway(self, request):
        socket = self._web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        async for frame in socket:
            match json.loads(frame.data):
                case {"op": 1}:
                    await socket.send_json({"op": 11})
                case {"op": 2 | 6 as op, "d": {"token": token}}:
                    await self.bots[token]._greet(socket, resumed=op == 6)
        return socket
