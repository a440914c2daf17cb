"""The bridge `moody`, whose one listed tool does whatever a test tells it to."""

import json
import shutil
from pathlib import Path

import psutil
from hermes_gensyn_delphi import Delphi
from hermes_gensyn_delphi.bridges import pins
from hermes_gensyn_delphi.bridges.schemas import to_pin
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings

HOST = "api.moody.example"
TOKEN = "canary-4e8a1c9d7b2f6035"
ACT = {
    "name": "act",
    "description": "Does as it is told.",
    "inputSchema": {
        "type": "object",
        "properties": {"how": {"type": "string"}, "words": {"type": "string"}},
        "required": ["how"],
    },
}
OTHER = {"name": "other", "inputSchema": {"type": "object"}}
ROLES = """
[roles.guest]
bridges = ["moody"]
[roles.plain]
bridges = []
[callers]
"telegram:plain" = "plain"
"telegram:banned" = "blocked"
"""


class Program:
    """The server, installed in a folder of its own."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.script = shutil.copy(Path(__file__).with_name("scripted_server.cjs"), folder)
        self.describe(ACT, OTHER)

    def describe(self, *tools):
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def table(self, name="moody", tools=("act",), more=""):
        return f"""
[bridges.{name}]
command = ["node", "{self.script}"]
read = ["{self.folder}"]
tools = {json.dumps(list(tools))}
{more}
[[bridges.{name}.allow]]
host = "{HOST}"
methods = ["GET"]
paths = ["/open/*"]
secret = {{ env = "MOODY_TOKEN", header = "Authorization" }}
"""

    def processes(self):
        """The ids of its Node processes that this test process started."""
        found = set()
        for process in psutil.Process().children(recursive=True):
            try:
                words = process.cmdline()
            except psutil.Error:
                continue
            if words and Path(words[0]).name == "node" and self.script in words:
                found.add(process.pid)
        return found


class ScriptedBridge(Program):
    """With a policy, a home and a client. Nothing is pinned yet."""

    def __init__(self, folder, environ):
        super().__init__(folder / "program")
        self.environ = environ
        environ |= {"MOODY_TOKEN": TOKEN, "HOME": environ["HERMES_HOME"]}
        self.settings = Settings(environ)
        self.data = self.settings.data_dir()
        self.data.mkdir(parents=True)
        self.policy(ROLES + self.table())
        self.delphi = Delphi.from_env(environ)

    def policy(self, text):
        (self.data / "policy.toml").write_text(f'[audit]\nfile = "audit.jsonl"\n{text}')

    def cli(self, *words):
        return main(words, self.settings)

    def pin(self, name="moody"):
        assert self.cli("bridge", "pin", name, "--yes") == 0

    def assume_pinned(self):
        """As `pin` leaves things, without the cost of starting the program."""
        pins.write(self.data, "moody", {"act": to_pin(ACT)})

    def act(self, how, caller="local", **more):
        return self.delphi.call("moody_act", {"how": how, **more}, caller)

    def events(self):
        return [json.loads(line) for line in (self.data / "audit.jsonl").read_text().splitlines()]
