"""The `testchat` platform as a test sees it: post as any user, in private, a group or a thread."""

import contextlib
import json
import threading
from uuid import uuid4

from hermes_model import PATIENCE
from hermes_namespace import spawn


class Chat:
    def __init__(self, listener):
        self.port = listener.getsockname()[1]
        self._events = []
        self._changed = threading.Condition()
        spawn(self._serve, listener)

    def _serve(self, listener):
        with contextlib.suppress(OSError):
            while True:
                self._adapter = listener.accept()[0]
                with contextlib.suppress(OSError), self._adapter, self._adapter.makefile() as lines:
                    for line in lines:
                        with self._changed:
                            self._events.append(tuple(json.loads(line)))
                            self._changed.notify_all()

    def post(self, user, text, *, group=None, thread=None, **fields):
        """Returns once the gateway has the message. With no group, it is a direct message.

        `fields` are further ones of Hermes's `MessageEvent`.
        """
        post = Post(self, group or f"dm-{user}", uuid4().hex, len(self._events))
        source = {
            "chat_id": post.chat,
            "chat_type": "group" if group else "dm",
            "user_id": user,
            "user_name": user,
            "thread_id": thread,
        }
        line = json.dumps({"id": post.id, "text": text, "source": source, "fields": fields})
        self._adapter.sendall(line.encode() + b"\n")
        self.wait_for(("taken", post.chat, post.id))
        return post

    def ask(self, user, text, **where):
        """Posts, and returns once the gateway has finished with the message."""
        return self.post(user, text, **where).wait()

    def wait_for(self, event):
        self.wait_until(lambda: event in self._events, event)

    def wait_until(self, condition, what):
        with self._changed:
            arrived = self._changed.wait_for(condition, PATIENCE)
        assert arrived, f"no {what} after {self._events[-10:]}"

    def sent(self, kind, chat, since=0):
        return [event[2] for event in self._events[since:] if event[:2] == (kind, chat)]


class Post:
    """One message, and what the bot has sent to its chat since."""

    def __init__(self, platform, chat, message_id, since):
        self._platform, self.chat, self.id, self._since = platform, chat, message_id, since

    def wait(self):
        self._platform.wait_for(("done", self.chat, self.id))
        return self

    def reply(self, words=""):
        """Waits for a text that has these words. The lobby does not mark a message as finished."""
        self._platform.wait_until(lambda: self.text and words in self.text, f"reply {words!r}")
        return self.text

    @property
    def text(self):
        return "\n".join(self._platform.sent("text", self.chat, self._since))

    @property
    def attachments(self):
        return self._platform.sent("attachment", self.chat, self._since)
