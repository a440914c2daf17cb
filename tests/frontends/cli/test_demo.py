import io
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hermes_gensyn_delphi.demo import Reply, StandIn, samples
from hermes_gensyn_delphi.frontends.cli import demo, demo_bot, demo_guards, main
from hermes_gensyn_delphi.frontends.tables import terminal
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.lobby import services, toolbox, turn
from hermes_gensyn_delphi.policy import untrusted
from hermes_gensyn_delphi.policy.text import Cleaned
from hermes_gensyn_delphi.policy.untrusted import Untrusted
from hermes_gensyn_delphi.tools.catalog import TOOLS


def test_demo_shows_every_tool_and_uses_nothing_of_the_users(tmp_path):
    (tmp_path / "policy.toml").write_text("this does not parse")
    scratch, chart = tmp_path / "scratch", tmp_path / "chart.png"
    scratch.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as users_proxy:
        environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(scratch),
            "HERMES_HOME": str(scratch),
            "TMPDIR": str(scratch),
            "COLUMNS": "80",
            "DELPHI_API_ACCESS_KEY": "the-users-own-canary",
            "DELPHI_NETWORK": "mainnet",
            "DELPHI_POLICY": str(tmp_path / "policy.toml"),
            "https_proxy": f"http://127.0.0.1:{users_proxy.getsockname()[1]}",
        }
        command = [Path(sys.executable).with_name("hermes-gensyn"), "demo", "--chart", chart]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=300)
        users_proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            users_proxy.accept()
    assert (done.returncode, done.stderr) == (0, "")
    assert [name for name in TOOLS if name.startswith("delphi_") and name not in done.stdout] == []
    others = ("the taint", "the bridge", "the watch")
    assert done.stdout.count("  held") == len([*demo_guards.GUARDS, *demo_bot.SCENES, *others])
    assert chart.read_bytes().startswith(b"\x89PNG") and str(chart) in done.stdout
    assert "sample data" in done.stdout.splitlines()[0]
    assert list(scratch.iterdir()) == []


def test_demo_fails_when_a_step_does(monkeypatch, capsys):
    monkeypatch.setattr(StandIn, "answer", lambda self, request: Reply(503))
    assert main(["demo"]) == 1
    assert "The demo failed" in capsys.readouterr().out


def test_demo_without_node_says_so_once(tmp_path, capsys):
    assert main(["demo"], Settings({"PATH": str(tmp_path)})) == 1
    shown = capsys.readouterr().out
    assert shown.count("config:") == 1
    assert "Node" in shown


def test_demo_fails_when_hidden_text_gets_through(monkeypatch, capsys):
    monkeypatch.setattr(demo, "TOUR", {"One": demo.TOUR["The seven tools"][:1]})
    monkeypatch.setattr(demo, "GUARDS", {"Hidden": demo_guards.hidden_text})
    monkeypatch.setattr(demo_bot, "SCENES", {})
    monkeypatch.setattr(untrusted, "sanitize", lambda text, *_, **__: Cleaned(text, False, {}))
    assert main(["demo"]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_guest_guard_fails_when_the_guest_gets_the_owners_wallet(
    delphi, environ, upstream, tmp_path
):
    policy = tmp_path / "policy.toml"
    policy.write_text(
        '[roles.guest]\nscopes = ["chain", "positions", "own_wallet"]\nper_minute = 2'
    )
    environ.update(DELPHI_POLICY=str(policy), DELPHI_WALLET_ADDRESS=samples.WALLET)
    assert not demo_guards.guest_limits(delphi, upstream)[0]


@pytest.mark.parametrize(
    ("owner", "name", "fault", "failing"),
    [
        (StandIn, "answer", lambda *_: Reply(503), ["odds", "limits", "commands"]),
        (toolbox.Toolbox, "_run", lambda *_: Untrusted("KEY=1"), ["owners_tools"]),
        (turn, "sanitize", lambda text, *_, **__: Cleaned(text, False, {}), ["dictated_reply"]),
        (turn, "defang_reply", lambda text, *_: text, ["dictated_reply"]),
        (turn, "raise_if_spent", lambda _: None, ["limits"]),
        (services, "require_admitted", lambda *_: None, ["limits"]),
    ],
)
def test_each_scene_of_the_lobby_fails_when_its_guard_does(
    monkeypatch, environ, owner, name, fault, failing
):
    monkeypatch.setattr(owner, name, fault)
    with demo_bot.opened(environ) as chat:
        assert [x.__name__ for x in demo_bot.SCENES.values() if not x(chat)[0]] == failing


def test_key_guard_fails_when_another_host_gets_the_key(delphi, upstream):
    assert delphi.call("delphi_list_markets")["ok"]
    assert demo_guards.key_stays_home(delphi, upstream)[0]
    upstream.seen.append(replace(upstream.seen[0], host="api.goldsky.com"))
    assert not demo_guards.key_stays_home(delphi, upstream)[0]


def test_terminal_that_lacks_a_letter_does_not_crash(monkeypatch):
    narrow = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", narrow)
    terminal().print("São Paulo")
    assert narrow.buffer.getvalue() == b"S?o Paulo\n"
