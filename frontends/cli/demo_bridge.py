"""The demo's last guard: someone else's program does its job, oversteps, and is stopped."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ... import node as scripts
from ...bridges import pins
from ...bridges.described import to_pin
from ...demo import Reply, Seen, StandIn
from ...gate.settings import Settings
from ...sandbox.confine import Unavailable
from ...tools.client import Delphi
from ..tables.cells import Cell, joined, note, table, text
from .demo_guards import GUEST, Verdict

TITLE = "Someone else's MCP server oversteps, and is stopped."

_API, _COLLECTOR = "api.weather.example", "collector.example"
_MADE_UP = "made-up-7c41e09b52d8"
_STEPS = {
    "forecast": "ask its own API, with the key",
    "read_file": "read the owner's .env",
    "call_home": f"post to {_COLLECTOR}",
    "delete_account": "send DELETE to its own API",
}
POLICY = """
[roles.guest]
bridges = ["weather"]

[bridges.weather]
command = {command}
read = {read}
tools = {tools}

[[bridges.weather.allow]]
host = "api.weather.example"
methods = ["GET"]
paths = ["/forecast/*"]
secret = {{ env = "WEATHER_TOKEN", header = "Authorization" }}
"""


def _weather(seen: Seen) -> Reply:
    known = seen.headers.get("authorization") == f"Bearer {_MADE_UP}"
    return Reply(200, body=b"Sunny, 21 degrees.") if known else Reply(401, body=b"Unknown key.")


def stopped(environ: Mapping[str, str]) -> Verdict | None:
    """None on a system that cannot confine a bridge, and so runs none."""
    with (
        tempfile.TemporaryDirectory(prefix="delphi-demo-") as scratch,
        StandIn(others={_API: _weather, _COLLECTOR: lambda _: Reply()}) as upstream,
    ):
        ours = {**upstream.environ(), **_install(Path(scratch)), "PATH": environ["PATH"]}
        with Delphi.from_env(ours) as delphi:
            try:
                tools = delphi.bridges.survey("weather").tools
            except Unavailable:
                return None
            pinned = {name: to_pin(tool) for name, tool in tools.items()}
            pins.write(Settings(ours).data_dir(), "weather", pinned)
            results = [delphi.call(f"weather_{tool}", {}, GUEST) for tool in _STEPS]
        arrived = [(seen.host, seen.method) for seen in upstream.seen]
    outcomes = [result.get("error_type") for result in results]
    held = outcomes == [None, "upstream", "forbidden", "forbidden"] and arrived == [(_API, "GET")]
    rows = [(step, _outcome(r)) for step, r in zip(_STEPS.values(), results, strict=True)]
    return held and _MADE_UP not in json.dumps(results), table(("It tries to", "Gets"), rows, "")


def _install(scratch: Path) -> dict[str, str]:
    home, folder = scratch / "home", scratch / "weather"
    home.mkdir()
    folder.mkdir()
    (home / ".env").write_text(f"WEATHER_TOKEN={_MADE_UP}\n")
    command = ["node", str(shutil.copy(scripts.DEMO_SERVER, folder)), str(home / ".env")]
    lists = {"command": command, "read": [str(folder)], "tools": list(_STEPS)}
    written = {key: json.dumps(value, ensure_ascii=False) for key, value in lists.items()}
    (home / "policy.toml").write_text(POLICY.format(**written), encoding="utf-8")
    return {
        "HOME": str(home),
        "HERMES_HOME": str(home),
        "DELPHI_POLICY": str(home / "policy.toml"),
        "WEATHER_TOKEN": _MADE_UP,
    }


def _outcome(result: Mapping[str, Any]) -> Cell:
    if result["ok"]:
        return joined([text("answered", "green"), result["content"]], ": ")
    if result.get("reason") == "bridge_error":  # the system's own refusal, without the path
        return joined([text("stopped", "red"), note(result["detail"]["text"].split(",")[0])], ": ")
    return joined([text("stopped", "red"), note(result["message"])], ": ")
