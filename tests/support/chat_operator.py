"""The real Hermes gateway and a chat server, with the configuration that docs/chat.md shows."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import yaml
from chat_server import Served, new_token
from hermes_run import PLUGIN, Hermes
from waiting import wait_until

DOCS = Path(__file__).parents[2] / "docs" / "chat.md"


class Operator:
    def __init__(self, hermes, served):
        self.hermes, self.served, self.model = hermes, served, hermes.model

    def send(self, text, token=None):
        token = token or new_token()
        assert self.served.send(token, text).status_code == 200
        return token

    def replies(self, token):
        messages = self.served.poll(token).json()["messages"]
        return [message["text"] for message in messages if message["role"] == "hermes"]

    def answered(self, token, count=1):
        wait_until(lambda: len(self.replies(token)) >= count, "Hermes's answer")
        return self.replies(token)

    def waiting(self, text):
        return next(message for message in self.served.inbox.waiting() if text in message.text)

    def start(self):
        self.hermes.start_gateway()
        assert self.platform()["state"] == "connected", self.platform()

    def platform(self):
        state = json.loads((self.hermes.home / "gateway_state.json").read_text())
        return state["platforms"]["opchat"]

    def logs(self, text):
        wait_until(lambda: text in self.hermes.logs(), f"{text!r} in the log")


@contextmanager
def operator_in(folder, upstream=None):
    with Hermes(folder, upstream) as hermes:
        (shown,) = re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)
        hermes.configure(yaml.safe_load(shown))
        hermes.configure({"agent": {"api_max_retries": 1}, "streaming": {"enabled": True}})
        hermes.configure({"display": {"tool_progress": "all"}})
        hermes.write_policy("")
        with Served(hermes.home / "plugin-data" / PLUGIN / "chat.db", ["127.0.0.1"]) as served:
            hermes.namespace.expose(served.port)
            hermes.set_variables(OPERATOR_CHAT_URL=served.url)
            yield Operator(hermes, served)
