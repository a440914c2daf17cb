"""200 threads talk while the real server is killed ten times, on a clock that misbehaves."""

import http.client
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from chat_server import PATIENCE, ServerProcess, new_token, reserved_port, stored
from hermes_gensyn_delphi.chat.database import ChatDatabase
from hermes_gensyn_delphi.chat.inbox import Inbox
from waiting import wait_until

THREADS, MESSAGES, KILLS = 200, 10, 10
START_MS = 1_800_000_000_000

# The real command, on a clock that stands still: all its messages share one millisecond.
FROZEN = """
import sys, time
from hermes_gensyn_delphi.frontends.cli import main
time.time_ns = lambda: {ms} * 1_000_000
sys.exit(main())
"""


class Sender:
    def __init__(self, number, port, up):
        self.port, self.up, self.number = port, up, number
        self.headers = {
            "Authorization": f"Bearer {new_token()}",
            "X-Forwarded-For": f"192.0.2.{number + 1}",
        }
        self.acknowledged, self.delivered, self.cursor, self.cut = [], [], 0, 0

    def request(self, method, path, fields=None):
        while self.up.wait(PATIENCE):
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
            try:
                connection.request(method, path, fields and json.dumps(fields), self.headers)
                response = connection.getresponse()
                body = response.read()
            except (ConnectionError, http.client.HTTPException):
                self.cut += 1
                continue
            finally:
                connection.close()
            assert response.status == 200, body
            return json.loads(body)
        raise AssertionError("the server did not come back")

    def poll(self):
        page = self.request("GET", f"/api/chat/poll?since={self.cursor}")
        self.delivered += page["messages"]
        self.cursor = page["cursor"]

    def talk(self):
        for index in range(MESSAGES):
            text = f"{self.number}/{index}"
            receipt = self.request("POST", "/api/chat/send", {"text": text, "client_id": text})
            self.acknowledged.append((receipt["id"], receipt["epoch"], text))
            self.poll()

    def received(self, role):
        return [(m["id"], m["epoch"], m["text"]) for m in self.delivered if m["role"] == role]


def test_every_acknowledged_message_is_delivered_once_and_in_order(tmp_path):
    path, up = tmp_path / "chat.db", threading.Event()
    replies = {number: [] for number in range(THREADS)}

    def start(life):
        # Each life's clock is an hour behind the last one's.
        command = [sys.executable, "-P", "-c", FROZEN.format(ms=START_MS - life * 3_600_000)]
        return ServerProcess(path, "--trusted-proxy", "127.0.0.1/32", port=port, command=command)

    def answer_a_few():
        with ChatDatabase(path, clock=lambda: START_MS) as database:
            inbox = Inbox(database)
            for message in list(inbox.waiting())[::40]:
                receipt = inbox.reply(message.thread, "seen", message.id)
                replies[int(message.text.split("/")[0])].append((receipt.id, receipt.epoch, "seen"))

    def progress():
        for talk in talks:
            if talk.done():
                talk.result()
        return sum(len(sender.acknowledged) for sender in senders)

    with reserved_port() as port, ThreadPoolExecutor(THREADS) as pool:
        senders = [Sender(number, port, up) for number in range(THREADS)]
        talks = [pool.submit(sender.talk) for sender in senders]
        for life in range(KILLS):
            with start(life) as server:
                answer_a_few()
                goal = min(progress() + 60, THREADS * MESSAGES)
                up.set()
                wait_until(lambda goal=goal: progress() >= goal, "more sends")
                up.clear()
                server.kill()
        with start(KILLS):
            up.set()
            answer_a_few()
            for talk in talks:
                talk.result()
            list(pool.map(Sender.poll, senders))

    assert sum(sender.cut for sender in senders) >= THREADS, "the kills interrupted too little"
    assert any(replies.values())
    for sender in senders:
        assert len(sender.acknowledged) == MESSAGES
        assert sender.received("user") == sender.acknowledged
        assert sender.received("hermes") == replies[sender.number]
        epochs = [message["epoch"] for message in sender.delivered]
        assert epochs == sorted(set(epochs))
        assert epochs[0] <= START_MS
    with ChatDatabase(path) as database:
        assert len(stored(database)) == THREADS * MESSAGES
        with database.transaction() as sql:
            assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
