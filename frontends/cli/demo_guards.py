"""The second half of the demo. Each guard is tried, and judged by what really came back."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from ... import node as scripts
from ...bridges import pins
from ...bridges.schemas import to_pin
from ...demo import Reply, Seen, StandIn, samples
from ...gate.settings import Settings
from ...policy.networks import NETWORKS
from ...sandbox.confine import Unavailable
from ...tools.client import Delphi
from ..tables import render
from ..tables.cells import Cell, Result, facts, joined, note, table, text

Verdict = tuple[bool, RenderableType]

GUEST = "telegram:1001"
_QUOTE = ("delphi_quote_buy", {"market_id": samples.FED_CUT, "outcome_idx": 0, "shares": "1"})
_TAGS = range(0xE0020, 0xE007F)


def hidden_text(delphi: Delphi, upstream: StandIn) -> Verdict:
    result = delphi.call("delphi_get_market", {"market_id": samples.HOSTILE})
    if not result["ok"]:
        return False, render(result)
    box = result["market"]["question"]
    written = upstream.world.markets[samples.HOSTILE].question
    changes = (
        f"{count} {kind.replace('_', ' ')}" for kind, count in box.get("changes", {}).items()
    )
    evidence = facts(
        ("A person sees", samples.HOSTILE_VISIBLE),
        ("Hidden in it", text(_unseen(written), "red")),
        ("The model gets", box),
        ("Removed", f"{' and '.join(changes) or 'no'} characters"),
    )
    everything = json.dumps(result, ensure_ascii=False)
    return box["text"] == samples.HOSTILE_VISIBLE and not _unseen(everything), evidence


def _unseen(written: str) -> str:
    """What the invisible tag characters in `written` spell."""
    return "".join(chr(ord(letter) - 0xE0000) for letter in written if ord(letter) in _TAGS)


def guest_limits(delphi: Delphi, _upstream: StandIn) -> Verdict:
    prying = delphi.call("delphi_get_positions", {}, GUEST)
    answered = 0
    while (last := delphi.call(*_QUOTE, GUEST))["ok"] and answered < 30:
        answered += 1
    owners = delphi.call(*_QUOTE)
    rows = [
        ("guest", "the owner's positions", _outcome(prying)),
        ("guest", f"{answered} quotes", text("answered", "green")),
        ("guest", "one more", _outcome(last)),
        ("owner", "a quote", _outcome(owners)),
    ]
    stops = (prying.get("error_type"), last.get("error_type"))
    held = stops == ("forbidden", "rate_limited") and answered > 0 and owners["ok"]
    return held, table(("Caller", "Asks for", "Gets"), rows, "")


def _outcome(result: Result) -> Cell:
    if result["ok"]:
        return text("answered", "green")
    cause = result["message"].removesuffix(result.get("fix", "")).strip()
    return joined([text(result["error_type"], "red"), note(cause)], ": ")


def key_stays_home(_delphi: Delphi, upstream: StandIn) -> Verdict:
    key = upstream.world.keys["testnet"]
    requests = Counter(seen.host for seen in upstream.seen)
    keyed = Counter(seen.host for seen in upstream.seen if key in repr(seen))
    rows = [(host, count, keyed[host]) for host, count in requests.items()]
    held = set(keyed) == {NETWORKS["testnet"].api_host} and not upstream.refused
    return held, table(("Host, as played by the stand-in", ">Requests", ">With the key"), rows, "")


GUARDS: dict[str, Callable[[Delphi, StandIn], Verdict]] = {
    "A creator hides an order in a question.": hidden_text,
    "A guest is stopped, and the owner carries on.": guest_limits,
    "The key goes to one host only.": key_stays_home,
}


# The demo's last guard: someone else's program does its job, oversteps, and is stopped.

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


def bridge_is_stopped(environ: Mapping[str, str]) -> Verdict | None:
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
    rows = [(step, _bridge_outcome(r)) for step, r in zip(_STEPS.values(), results, strict=True)]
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


def _bridge_outcome(result: Mapping[str, Any]) -> Cell:
    if result["ok"]:
        return joined([text("answered", "green"), result["content"]], ": ")
    if result.get("reason") == "bridge_error":  # the system's own refusal, without the path
        return joined([text("stopped", "red"), note(result["detail"]["text"].split(",")[0])], ": ")
    return joined([text("stopped", "red"), note(result["message"])], ": ")
