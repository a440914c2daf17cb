"""A mock of Slack's Web API and Socket Mode, for Hermes's real Slack adapter and the real Bolt.

    with Slack(hermes) as slack:
        app = slack.install(hermes)         # a private bot: SLACK_ALLOWED_USERS is OWNER alone
        hermes.start_gateway()
        app.post("U1001", "hello", group=CHANNEL).reply("part of the answer")

The adapter has no setting for Slack's address. So the mock is Hermes's HTTPS proxy: it answers for
Slack's hosts with a certificate of its own, and hands other tunnels to the proxy that was there.
"""

import asyncio
import contextlib
import itertools
import json
import threading
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

import required_parts
from aiohttp import web
from hermes_gensyn_delphi.demo.proxy import issue
from hermes_model import PATIENCE
from hermes_namespace import spawn

OWNER, CHANNEL, GROUP_DM = "U0OWNER", "C0MARKETS", "G0FRIENDS"
TEAM, OTHER_TEAM = "T0FIRST", "T0SECOND"
HOSTS = ("slack.com", "wss-primary.slack.com", "hooks.slack.com", "files.slack.com")
RESPONSES_TO_A_COMMAND = 5  # Slack refuses a further use of one response_url

_numbers = itertools.count(1)


def bot_user(team=TEAM):
    return f"UBOT{team}"


def new_ts():
    return f"{int(time.time())}.{next(_numbers):06}"


class Request(NamedTuple):
    """One call of the Web API, one use of a command's response_url, or one download."""

    method: str
    team: str  # whose token it bore
    fields: dict


class Slack:
    def __init__(self, hermes):
        if find_spec("slack_bolt") is None:
            required_parts.missing("slack-bolt")
        self._apps, self._tunnels = {}, set()
        trusted = hermes.folder / "slack.pem"
        tls = issue(HOSTS, trusted)
        if others := hermes.environ.get("SSL_CERT_FILE"):
            trusted.write_text(trusted.read_text() + Path(others).read_text())
        self._next_proxy = urlsplit(hermes.environ.get("HTTPS_PROXY", "")).port
        listener = hermes.namespace.listen()
        hermes.environ |= {
            "HTTPS_PROXY": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "SSL_CERT_FILE": str(trusted),
            "NO_PROXY": hermes.environ.get("NO_PROXY", "127.0.0.1,localhost"),
        }
        self._loop = asyncio.new_event_loop()
        self._thread = spawn(self._loop.run_forever)
        self.run(self._start(listener, tls))

    def install(self, profile, teams=(TEAM,)):
        """Gives a profile an app of its own, installed in these workspaces."""
        name = f"A{len(self._apps)}"
        self._apps[name] = App(self, name)
        platform = {"enabled": True, "gateway_restart_notification": False}
        profile.configure({"platforms": {"slack": platform}})
        profile.set_variables(
            SLACK_BOT_TOKEN=",".join(f"xoxb-{name}-{team}" for team in teams),
            SLACK_APP_TOKEN=f"xapp-{name}-",
            SLACK_ALLOWED_USERS=OWNER,
            SLACK_HOME_CHANNEL=f"D{OWNER}",
        )
        return self._apps[name]

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, listener, tls):
        service = web.Application()
        service.router.add_route("*", "/api/{method}", self._api)
        service.router.add_get("/link/{app}", self._link)
        service.router.add_post("/commands/{app}/{command}", self._respond)
        service.router.add_get("/files/{app}/{name}", self._download)
        service.router.add_post("/upload/{app}", self._upload)
        self._runner = web.AppRunner(service, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self._proxy = await asyncio.start_server(self._tunnel, sock=listener.dup())

    async def _stop(self):
        self._proxy.close()
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)
        await self._runner.cleanup()

    async def _tunnel(self, reader, writer):
        self._tunnels.add(asyncio.current_task())
        ended = OSError, EOFError, asyncio.CancelledError
        with contextlib.suppress(*ended), contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            is_slack = head.split()[1].decode().removesuffix(":443") in HOSTS
            port = self._runner.addresses[0][1] if is_slack else self._next_proxy
            if port is None:
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            if is_slack:
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    async def _api(self, request):
        _, name, team = request.headers["Authorization"].split("-")
        is_json = request.content_type == "application/json" and request.can_read_body
        fields = {**request.query, **await (request.json() if is_json else request.post())}
        app, call = self._apps[name], Request(request.match_info["method"], team, fields)
        if app.busy.get(call.method):
            app.busy[call.method] -= 1
            error = {"ok": False, "error": "ratelimited"}
            return web.json_response(error, status=429, headers={"Retry-After": "1"})
        if fields.get("channel") in app.gone:
            return web.json_response({"ok": False, "error": "channel_not_found"})
        return web.json_response({"ok": True, **app.answer(call)})

    async def _respond(self, request):
        app, command = self._apps[request.match_info["app"]], request.match_info["command"]
        if len(app.calls("respond", command=command)) >= RESPONSES_TO_A_COMMAND:
            return web.Response(status=404, text="used_url")
        app.answer(Request("respond", "", {**await request.json(), "command": command}))
        return web.Response(text="ok")

    async def _download(self, request):
        self._apps[request.match_info["app"]].answer(Request("download", "", {}))
        return web.Response(text="the file")

    async def _upload(self, request):
        fields = {"content": await request.read()}
        self._apps[request.match_info["app"]].answer(Request("upload", "", fields))
        return web.Response(text="OK")

    async def _link(self, request):
        app, socket = self._apps[request.match_info["app"]], web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        await app.serve(socket)
        return socket


async def _copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)


class App:
    """One bot, as its users and Slack see it."""

    def __init__(self, slack, name):
        self.requests = []
        self.busy = {}  # by method: how many more calls get a 429
        self.gone = set()  # chats that take no message
        self.connections = 0
        self._slack, self._name = slack, name
        self._socket, self._waiting, self._acks = None, {}, {}
        self._changed = threading.Condition()

    def message(self, user, text, *, group=None, thread=None, team=TEAM, **fields):
        """The event for what someone typed. With no group, it is a direct message."""
        channel = group or f"D{user}"
        kind = {"D": "im", "G": "mpim", "C": "channel"}[channel[0]]
        event = {"type": "message", "user": user, "text": text, "ts": new_ts(), "team": team}
        event |= {"channel": channel, "channel_type": kind, "client_msg_id": str(uuid4())}
        return event | ({"thread_ts": thread} if thread else {}) | fields

    def post(self, user, text, *, mention=True, team=TEAM, wait=True, **fields):
        """Outside a direct message it mentions the bot, and so comes as two events."""
        mention = mention and fields.get("group")
        text = f"<@{bot_user(team)}> {text}" if mention else text
        event = self.message(user, text, team=team, **fields)
        post = Post(self, event, channel=event["channel"])
        self.event(event, team=team, wait=wait)
        if mention:
            twin = {key: value for key, value in event.items() if key != "channel_type"}
            self.event(twin | {"type": "app_mention"}, team=team, wait=wait)
        return post

    def event(self, event, *, team=TEAM, retry=0, wait=True):
        installed = {"team_id": team, "user_id": bot_user(team), "is_bot": True}
        payload = {"type": "event_callback", "team_id": team, "api_app_id": self._name}
        payload |= {"event": event, "event_id": f"Ev{uuid4().hex}", "authorizations": [installed]}
        self.send("events_api", payload, wait=wait, retry_attempt=retry)

    def slash(self, user, line, *, group=None, team=TEAM):
        (name, _, text), command = line.partition(" "), uuid4().hex
        payload = {"command": name, "text": text, "user_id": user, "team_id": team}
        payload |= {"channel_id": group or f"D{user}", "trigger_id": command}
        payload["response_url"] = f"https://hooks.slack.com/commands/{self._name}/{command}"
        post = Post(self, payload, command=command)
        post.ack = self.send("slash_commands", payload)
        return post

    def interact(self, user, kind, *, group=None, **fields):
        """A button, a shortcut or a view."""
        payload = {"type": kind, "user": {"id": user, "name": user}, "team": {"id": TEAM}}
        where = {"channel": {"id": group}} if group else {}
        return self.send("interactive", payload | where | fields)

    def file(self, name="notes.txt"):
        address = f"https://files.slack.com/files/{self._name}/{name}"
        fields = {"id": "F1", "name": name, "mimetype": "text/plain", "size": 8}
        return fields | {"url_private": address, "url_private_download": address}

    def send(self, kind, payload, *, wait=True, **fields):
        """Gives what the acknowledgement carried. An envelope waits for a connection."""
        name = uuid4().hex
        envelope = {"type": kind, "envelope_id": name, "payload": payload, **fields}
        self._slack.run(self._deliver(envelope))
        if not wait:
            return None
        self.wait_for(lambda: name in self._acks, f"an acknowledgement of {payload}")
        return self._acks[name]

    def hang_up(self):
        """Ends the connection, as Slack does every few hours."""
        self._slack.run(self._hang_up())

    @contextlib.contextmanager
    def holding_envelopes(self):
        """What is sent in this block is the first thing that the next connection gets."""
        before, self._socket = self.connections, None
        yield
        self.wait_for(lambda: self.connections > before, "a new connection")

    def calls(self, method, since=0, **fields):
        return [
            request
            for request in self.requests[since:]
            if request.method == method and fields.items() <= request.fields.items()
        ]

    def wait_for(self, condition, what):
        with self._changed:
            found = self._changed.wait_for(condition, PATIENCE)
        assert found, f"waited in vain for {what}, after {self.requests[-5:]}"
        return found

    def answer(self, request):
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
        method, team, fields = request
        if method == "auth.test":
            bot = {"user_id": bot_user(team), "user": "delphi", "bot_id": f"B{team}"}
            return {"team_id": team, "team": team, **bot}
        if method == "apps.connections.open":
            return {"url": f"wss://wss-primary.slack.com/link/{self._name}"}
        if method == "users.info":
            return {"user": {"id": fields["user"], "name": fields["user"], "profile": {}}}
        if method == "conversations.info":
            return {"channel": {"id": fields["channel"], "name": "markets"}}
        if method == "files.getUploadURLExternal":
            return {"upload_url": f"https://files.slack.com/upload/{self._name}", "file_id": "F2"}
        if method == "files.completeUploadExternal":
            return {"files": [{"id": "F2"}]}
        if method == "conversations.open":
            return {"channel": {"id": f"D{fields['users']}"}}
        return {"ts": new_ts(), "channel": fields.get("channel"), "messages": [], "channels": []}

    async def serve(self, socket):
        with self._changed:
            self._socket, self.connections = socket, self.connections + 1
            self._changed.notify_all()
        for envelope in list(self._waiting.values()):
            await socket.send_json(envelope)
        async for frame in socket:
            if frame.type is web.WSMsgType.TEXT:
                ack = json.loads(frame.data)
                with self._changed:
                    self._waiting.pop(ack["envelope_id"], None)
                    self._acks[ack["envelope_id"]] = ack.get("payload")
                    self._changed.notify_all()

    async def _deliver(self, envelope):
        # Like Slack, the mock sends again on the next connection what was not acknowledged.
        self._waiting[envelope["envelope_id"]] = envelope
        if self._socket is not None and not self._socket.closed:
            with contextlib.suppress(ConnectionError):
                await self._socket.send_json(envelope)

    async def _hang_up(self):
        socket, self._socket = self._socket, None
        await socket.send_json({"type": "disconnect", "reason": "refresh_requested"})


class Post:
    """A message or a slash command, and what the bot has sent in return since."""

    def __init__(self, app, sent, **place):
        self.sent, self.ts = sent, sent.get("ts")
        self._app, self._since, self._place = app, len(app.requests), place

    @property
    def replies(self):
        method = "respond" if "command" in self._place else "chat.postMessage"
        return self._app.calls(method, self._since, **self._place)

    @property
    def texts(self):
        return [reply.fields["text"] for reply in self.replies]

    @property
    def text(self):
        return "\n".join(self.texts)

    @property
    def attachments(self):
        return [x for x in self._app.requests[self._since :] if x.method.startswith("files.")]

    def reply(self, words=""):
        """All that was said in return, once it has these words."""
        self._app.wait_for(lambda: self.texts and words in self.text, f"a reply with {words!r}")
        return self.text

    def wait(self):
        """Until Hermes's agent is done with the message, which it shows with a reaction."""
        done = {"timestamp": self.ts, "name": "white_check_mark"}
        self._app.wait_for(lambda: self._app.calls("reactions.add", **done), "Hermes to finish")
        return self
