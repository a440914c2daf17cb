"""A mock of Telegram's Bot API, for Hermes's real Telegram adapter. Used like `hermes_chat.Chat`.

    telegram = Telegram(hermes)         # a private bot: TELEGRAM_ALLOWED_USERS is OWNER alone
    hermes.start_gateway()
    telegram.ask("1001", "hello", group=GROUP).text

In a group, each message mentions the bot. The adapter marks a finished message with a reaction,
which is how `ask` knows that no more is coming. For the lobby's answer, use `post(...).reply()`.
"""

import contextlib
import itertools
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from urllib.parse import parse_qsl

import required_parts
from hermes_chat import Chat, Post
from hermes_namespace import spawn

OWNER, GROUP = "42", "-100777"
FORWARD = {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}
BOT = {"id": 7, "is_bot": True, "first_name": "Delphi", "username": "delphi_bot"}


class Telegram(Chat):
    def __init__(self, hermes):
        if find_spec("telegram") is None:
            required_parts.missing("python-telegram-bot")
        self._events, self._updates, self._numbers = [], [], itertools.count(1)
        self._changed = threading.Condition()
        self._menus, self._confirmed = {}, 0
        self.messages = []  # the fields of each sendMessage
        self.photos = []  # those of each sendPhoto, and `is_png`
        self.calls = Counter()  # by method
        self.refusal = lambda method, fields: None  # or an error's fields, to answer with
        listener = hermes.namespace.listen()
        self._server = ThreadingHTTPServer(listener.getsockname(), _Handler, False)
        self._server.socket.close()
        self._server.socket, self._server.telegram = listener, self
        spawn(self._server.serve_forever, 0.05)
        extra = {"base_url": f"http://127.0.0.1:{listener.getsockname()[1]}/bot"}
        platform = {"enabled": True, "gateway_restart_notification": False, "extra": extra}
        hermes.configure({"platforms": {"telegram": platform}})
        hermes.set_variables(TELEGRAM_BOT_TOKEN="7:made-up", TELEGRAM_ALLOWED_USERS=OWNER)
        hermes.environ |= {
            "TELEGRAM_REACTIONS": "true",
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "true",
            "HERMES_TELEGRAM_TEXT_BATCH_DELAY_SECONDS": "0.08",
        }

    def post(self, user, text, *, group=None, thread=None, **fields):
        """`fields` are further ones of the Bot API's `Message`."""
        command = re.match(r"/\w+", text)
        if group and command:
            text = re.sub(r"^(/\w+)(@\w+)?", rf"\1@{BOT['username']}", text)
        elif group:
            text = f"@{BOT['username']} {text}"
        return self.chatter(user, text, group, thread=thread, **fields)

    def chatter(self, user, text, group=None, *, thread=None, kind="message", **fields):
        """A message just as it is given, so in a group it need not be meant for the bot."""
        message = {**self._message(group or user), "from": _user(user), **fields}
        if text:
            message["text"] = text
        if thread:
            message |= {"message_thread_id": thread, "is_topic_message": True}
            message["chat"]["is_forum"] = True
        if first := re.match(r"[/@][\w@]+", text):
            entity = "bot_command" if text[0] == "/" else "mention"
            opening = {"type": entity, "offset": 0, "length": first.end()}
            message["entities"] = [opening, *fields.get("entities", ())]
        post = Post(self, group or user, str(message["message_id"]), len(self._events))
        self.update(**{kind: message})
        return post

    def edit(self, user, text, group=None):
        return self.chatter(user, text, group, kind="edited_message", edit_date=int(time.time()))

    def menu(self, chat=None, scope="all_private_chats"):
        """The names of the commands that Telegram would show in a chat."""
        commands = self._menus.get(("chat", chat)) or self._menus.get((scope, None), [])
        return [command["command"] for command in commands]

    def press(self, user, chat, data, answered=True):
        """Presses a button of the bot's, and gives what the bot says to that."""
        number, message = str(next(self._numbers)), {**self._message(chat), "from": BOT}
        query = {"id": number, "from": _user(user), "chat_instance": chat, "data": data}
        self.update(callback_query={**query, "message": message})
        if not answered:
            return None
        self.wait_for(("pressed", number, None))
        return self.sent("answer", number)[0]

    def together(self):
        """Messages that are posted in this block reach the adapter at once."""
        return self._changed

    def close(self):
        self._server.shutdown()

    def _message(self, chat):
        kind = {"type": "supergroup", "title": "Markets"} if chat.startswith("-") else {}
        chat = {"id": int(chat), "type": "private", **kind}
        return {"message_id": next(self._numbers), "date": int(time.time()), "chat": chat}

    def update(self, **content):
        with self._changed:
            self._updates.append({"update_id": len(self._updates) + 1, **content})
            self._changed.notify_all()

    def _record(self, *event):
        with self._changed:
            self._events.append(event)
            self._changed.notify_all()

    def answer(self, method, fields):
        chat = fields.get("chat_id", "0")
        self.calls[method] += 1
        if method == "getMe":
            return BOT
        if method == "getUpdates":
            with self._changed:
                seen = self._confirmed = max(self._confirmed, int(fields.get("offset", 0)) - 1)
                self._changed.wait_for(lambda: self._updates[seen:], 1)
                return self._updates[seen : seen + 100]
        if method == "getWebhookInfo":
            return {"url": "", "has_custom_certificate": False, "pending_update_count": 0}
        if method == "setMessageReaction" and "\\ud83d\\udc40" not in fields.get("reaction", ""):
            # The session is busy a moment longer. Eyes mark the start of the work.
            threading.Timer(0.05, self._record, ("done", chat, fields["message_id"])).start()
        elif method.endswith("MyCommands"):
            return self._commands(method, fields)
        elif method == "sendChatAction":
            self._record("typing", chat, fields["action"])
        elif method == "getFile":
            self._record("download", None, fields["file_id"])
        elif method == "answerCallbackQuery":
            self._record("answer", fields["callback_query_id"], fields.get("text", ""))
            self._record("pressed", fields["callback_query_id"], None)
        elif method in ("sendMessage", "editMessageText"):
            self.messages.append(fields)
            self._record("text", chat, re.sub(r"\\(.)", r"\1", fields["text"]))
            for data in re.findall(r'"callback_data": "([^"]*)"', fields.get("reply_markup", "")):
                self._record("button", chat, data)
            return self._message(chat)
        elif method.startswith("send"):
            self.photos += [fields] * (method == "sendPhoto")
            self._record("attachment", chat, method)
            return self._message(chat)
        return True

    def _commands(self, method, fields):
        scope = json.loads(fields.get("scope", '{"type": "default"}'))
        key = scope["type"], scope.get("chat_id") and str(scope["chat_id"])
        if method == "getMyCommands":
            return self._menus.get(key, [])
        self._menus[key] = json.loads(fields.get("commands", "[]"))
        self._record("menu", None, fields.get("commands"))
        return True


def _user(user):
    return {"id": int(user), "is_bot": False, "first_name": f"User {user}"}


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        fields = dict(parse_qsl(body))
        if "multipart" in self.headers.get("Content-Type", ""):
            fields = dict(re.findall(r'(?s)name="(\w+)"\r\n\r\n(.*?)\r\n--', body))
            fields["is_png"] = "PNG\r\n\x1a\n" in body
        telegram, method = self.server.telegram, self.path.rpartition("/")[2]
        error = telegram.refusal(method, fields)
        result = error or {"result": telegram.answer(method, fields)}
        text = json.dumps({"ok": not error, **result}).encode()
        with contextlib.suppress(OSError):
            self.send_response(result.get("error_code", 200))
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

    def log_message(self, *_):
        pass
