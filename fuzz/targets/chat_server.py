"""Whatever strangers send, the chat server stores what it acknowledged and shows it only to them.

A case is a few HTTP requests to the real server, on a loopback port and a database of its own. Each
is held to a model of the contract. A damaged one has no model: it must only do no harm to the other
threads. Bytes are Latin-1 text.
"""

import http.client
import itertools
import json
import logging
import re
import secrets
import socket
import tempfile
import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from importlib.util import find_spec
from ipaddress import IPv4Address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...chat.database import ChatDatabase
from ...chat.inbox import Inbox
from .. import oracle
from ..generate import chat_requests
from ..oracle import draws_nothing
from ..target import CannotRun, Case, Choices, Data, Target, forbid

_PATIENCE_SECONDS = 20
_DAMAGED_SECONDS = 0.05  # a damaged request may be one that never ends


class _Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.seen.append(repr(record.exc_info[1]) if record.exc_info else record.getMessage())


class _Model:
    """What the contract says the server holds: (text, client_id, receipt) for each sender."""

    def __init__(self) -> None:
        self.threads: dict[int, list[tuple[str, object, Data]]] = {}

    def send(self, who: int, body: bytes, status: int, answer: Data) -> None:
        fields = _fields(body)
        text, client_id = fields.get("text"), fields.get("client_id")
        thread = self.threads.setdefault(who, [])
        first = next((r for _, c, r in thread if c is not None and c == client_id), None)
        spent = len(thread) >= 20 or sum(map(len, self.threads.values())) >= 40
        allowed = _refusals(body, text, client_id)
        if 200 in allowed and spent and not first:
            allowed = allowed - {200} | {429}
        forbid("wrong status", status not in allowed and f"{status}, not one of {sorted(allowed)}")
        if status == 200 and first:
            forbid("repeat stored again", answer != first and answer)
        elif status == 200:
            thread.append((str(text), client_id, answer))

    def poll(self, who: int, since: str, status: int, answer: Data) -> None:
        sound = re.fullmatch("[0-9]{1,16}", since) and int(since) < 2**53
        forbid("wrong status", status != (200 if sound else 400) and f"{status} for {since!a}")
        if sound:
            held = [(r["id"], text, r["epoch"]) for text, _, r in self.threads.get(who, ())]
            got = [(m["id"], m["text"], m["epoch"]) for m in answer["messages"]]
            wanted = [message for message in held if message[2] > int(since)]
            same = got == (wanted[: len(got)] if answer.get("more") else wanted)
            forbid("thread is not what was sent", not same and f"{got!a}, not {wanted!a}")
            last = got[-1][2] if got else int(since)
            forbid("wrong cursor", answer["cursor"] != last and answer["cursor"])


def _fields(body: bytes) -> Data:
    try:
        fields = json.loads(body.decode().removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _refusals(body: bytes, text: object, client_id: object) -> set[int]:
    """The statuses that a send may get, apart from its rate."""
    if len(body) > 32 * 1024 or (isinstance(text, str) and len(text) > 4000):
        return {413}
    if not isinstance(text, str) or not text.strip() or re.search("[\ud800-\udfff]", text):
        return {400}
    if client_id is not None and not (
        isinstance(client_id, str) and 0 < len(client_id) <= 128 and client_id.isprintable()
    ):
        return {400}
    # Whether marks and symbols alone are blank is the sanitizer's to say.
    return {200} if any(c.isalnum() and not draws_nothing(c) for c in text) else {200, 400}


class ChatServer(Target):
    name = "chat"
    share = 5
    watches = ("chat/", "fuzz/generate/chat_requests")
    needs = ("requests",)
    shrinks = ("requests",)

    def prepare(self) -> None:
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise CannotRun("it needs the chat extra: pip install 'hermes-gensyn-delphi[chat]'")
        from ...chat import server

        self._errors, self._cases = _Errors(), itertools.count()
        logging.getLogger("uvicorn.error").addHandler(self._errors)
        self.stack.callback(logging.getLogger("uvicorn.error").removeHandler, self._errors)
        path = Path(self.stack.enter_context(tempfile.TemporaryDirectory()), "chat.db")
        self._database = self.stack.enter_context(ChatDatabase(path, create=True))
        with self._database.transaction() as sql:
            pass
        sql.execute("PRAGMA synchronous = OFF")  # these messages need not outlast a power cut
        listener = self.stack.enter_context(server.listen("127.0.0.1", 0))
        self._address: tuple[str, int] = listener.getsockname()
        running = server.build(self._database, self._database, [ip_network("127.0.0.1")])
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        self.stack.callback(thread.join)
        self.stack.callback(setattr, running, "should_exit", True)

    def generate(self, choices: Choices) -> Case:
        return chat_requests.conversation(choices, self.corpus)

    def check(self, data: Data) -> Iterable[str]:
        with self._database.transaction(write=True) as sql:
            sql.execute("DELETE FROM threads")
        self._errors.seen.clear()
        # An address of its own, so that no case finds its rate spent by an earlier one.
        self._sender = str(IPv4Address("10.0.0.0") + next(self._cases) % 2**24)
        self._tokens = [secrets.token_hex(16) for _ in range(chat_requests.SENDERS)]
        model, outcomes = _Model(), set()
        for request in data["requests"]:
            # Cutting a case down may leave something that is no request.
            if chat_requests.is_request(request):
                outcomes |= {self._step(model, request) for _ in range(request["times"])}
        for who in model.threads:
            self._step(model, chat_requests.plain(who, since="0"))
        for message in Inbox(self._database).waiting():
            forbid("hidden text", oracle.hidden(message.text, multiline=True))
            forbid("active text", oracle.active(message.text))
        forbid("server error", self._errors.seen)
        return sorted(outcomes)

    def _step(self, model: _Model, request: Data) -> str:
        if request["raw"]:
            return self._damaged(model, request["raw"].encode("latin-1"))
        who, body = request["who"], request["body"].encode("latin-1")
        status, answer = self._exchange(request, body)
        forbid("server error", status == 500 and (self._errors.seen or status))
        forbid("token repeated", any(token in str(answer) for token in self._tokens) and answer)
        if request["authorization"] not in chat_requests.SOUND_AUTHORIZATIONS:
            forbid("bad token accepted", status != 401 and request["authorization"])
        elif request["polls"]:
            model.poll(who, request["since"], status, answer)
        else:
            model.send(who, body, status, answer)
        return str(answer.get("error", "polled" if request["polls"] else "sent"))

    def _exchange(self, request: Data, body: bytes) -> tuple[int, Any]:
        headers = {
            "Authorization": request["authorization"].replace("{}", self._tokens[request["who"]]),
            # As a proxy that appends would send it. The claim must free no sends.
            "X-Forwarded-For": f"{request['claim']}, {self._sender}",
        }
        connection = http.client.HTTPConnection(*self._address, timeout=_PATIENCE_SECONDS)
        with closing(connection):
            if request["polls"]:
                since = quote(request["since"], safe="", errors="replace")
                connection.request("GET", f"/api/chat/poll?since={since}", headers=headers)
            else:
                halves = iter((body[: len(body) // 2], body[len(body) // 2 :]))
                content = halves if request["chunked"] else body
                connection.request("POST", "/api/chat/send", content, headers)
            response = connection.getresponse()
            return response.status, _fields(response.read())

    def _damaged(self, model: _Model, stream: bytes) -> str:
        answer = b""
        with socket.create_connection(self._address, _PATIENCE_SECONDS) as peer, suppress(OSError):
            peer.sendall(stream)
            peer.settimeout(_DAMAGED_SECONDS)
            while piece := peer.recv(65536):
                answer += piece
        ids = [receipt["id"] for thread in model.threads.values() for _, _, receipt in thread]
        forbid("another's thread shown", [each for each in ids if each.encode() in answer])
        return "damaged"
