"""The real lobby with no gateway: a scripted model, the stand-in, and chats that keep replies."""

import json
import threading
from collections import defaultdict, deque
from concurrent.futures import Future

from hermes_gensyn_delphi.gate import audit
from hermes_gensyn_delphi.gate.runtime import Runtime, Runtimes
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.lobby.lobby import Lobby
from hermes_gensyn_delphi.lobby.message import Delivery, Message
from hermes_gensyn_delphi.lobby.model import Answer, ToolCall, Usage
from hermes_gensyn_delphi.policy.file.callers import Caller
from hermes_gensyn_delphi.tools.client import Delphi

PATIENCE = 60
OWNER = "owner"
PUBLIC = 'gateway.public = ["chat"]\naudit.file = "audit.jsonl"\n'


def calls(*wanted):
    """An answer that calls each (tool, arguments)."""
    made = [
        ToolCall(f"c{n}", name, sent if isinstance(sent, str) else json.dumps(sent))
        for n, (name, sent) in enumerate(wanted)
    ]
    return Answer("", made)


class Model:
    """Gives what `script` holds, then "ok". With `hold`, requests wait until `release`."""

    def __init__(self):
        self.script, self.requests, self.usage = deque(), [], Usage(90, 0, 10)
        self._open, self._arrived = threading.Event(), threading.Semaphore(0)
        self._open.set()

    def hold(self):
        self._open.clear()
        self._arrived = threading.Semaphore(0)

    def wait_for(self, count=1):
        for _ in range(count):
            assert self._arrived.acquire(timeout=PATIENCE)

    def release(self):
        self._open.set()

    def ask(self, messages, tools, max_tokens):
        self.requests.append({"messages": list(messages), "tools": tools, "cap": max_tokens})
        self._arrived.release()
        assert self._open.wait(PATIENCE)
        step = self.script.popleft() if self.script else "ok"
        if isinstance(step, Exception):
            raise step
        answer = Answer(step) if isinstance(step, str) else step
        return answer._replace(usage=answer.usage or self.usage)

    @property
    def last(self):
        return json.dumps(self.requests[-1])

    @property
    def offered(self):
        return {tool["name"] for tool in self.requests[-1]["tools"]}

    @property
    def results(self):
        messages = self.requests[-1]["messages"]
        return [json.loads(each["content"]) for each in messages if each["role"] == "tool"]


class Post:
    """One message that was sent, and the channel for its replies."""

    def __init__(self):
        self.replies, self.pictures, self.typed, self.done = [], [], 0, None

    def answer(self, text):
        self.replies.append(text)

    say = refuse = answer

    def picture(self, png, caption):
        self.pictures.append(png)
        self.replies.append(caption)

    def typing(self):
        self.typed += 1

    @property
    def outcome(self):
        return self.done.result(PATIENCE)

    @property
    def text(self):
        assert self.outcome
        return "\n".join(self.replies)


class Inboxes:
    """The lobby's `Post`. It keeps what was sent unasked, by user or by group."""

    def __init__(self):
        self.texts, self.tries = defaultdict(list), []
        self.fails = {}  # the `Delivery` for a user or a group, if it is not SENT

    def send(self, to, text, *, for_owner=False):
        done, where = Future(), to.user or to.chat
        self.tries.append(to)
        done.set_result(self.fails.get(where, Delivery.SENT))
        if done.result() is Delivery.SENT:
            self.texts[where].append(text)
        return done


class Bot:
    def __init__(self, environ, toolsets=None):
        self.settings, self.toolsets = Settings(environ), toolsets
        self.data = self.settings.data_dir()
        self.data.mkdir(parents=True, exist_ok=True)
        self.file = self.data / "policy.toml"
        self.model, self.alerts, self.doors, self._edits = Model(), [], [], 0
        self.inboxes = Inboxes()
        self.policy()
        self.start()

    def start(self):
        runtimes = Runtimes(self.settings, lambda x: Runtime(x, self.alerts.append))
        self.delphi = Delphi(self.settings, runtimes)
        self.lobby = Lobby(
            self.delphi.runtime,
            self.delphi,
            self.model,
            self.toolsets,
            lambda: self.doors,
            self.inboxes,
        )

    def close(self):
        self.model.release()
        self.lobby.close()
        self.delphi.close()
        audit.flush()

    def restart(self):
        self.close()
        self.start()

    def policy(self, text="", callers="", opening=PUBLIC):
        self.write(f'{opening}{text}\n[callers]\n"chat:{OWNER}" = "owner"\n{callers}\n')

    def write(self, text):
        draft = self.file.with_name("draft")
        draft.write_text(text)
        draft.replace(self.file)

    def post(self, user, text="hello", group=None, platform="chat", **more):
        post = Post()
        message = Message(platform, user, group or f"dm-{user}", text, group is None, **more)
        post.done = self.lobby.receive(message, post)
        return post

    def say(self, user, text="hello", **more):
        return self.post(user, text, **more).text

    def owner(self, words):
        """`/delphi` as Hermes hands it over."""
        return self.lobby.command(Caller(f"chat:{OWNER}"), words, direct=True)

    def events(self, tool=None):
        audit.flush()
        events = map(json.loads, (self.data / "audit.jsonl").read_text().splitlines())
        return [event for event in events if tool in (None, event["tool"])]
