"""Files that release 1.0.0 wrote, each beside what that release read from it.

Never edit a sample: a new format gets a new folder. The web terminal's sample needs Chromium, and
is opened in `tests/chat/test_browser.py`.
"""

import json
import shutil
from pathlib import Path

import pytest
from chat_server import Served
from hermes_gensyn_delphi.chat import ChatClient
from hermes_gensyn_delphi.chat.client_state import SHELL, SessionFile
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(Path(__file__).parent / "v1", tmp_path / "v1")


@pytest.fixture
def command(tmp_path, capsys):
    def run(*words):
        assert main(list(map(str, words)), Settings({"HERMES_HOME": str(tmp_path)})) == 0
        return capsys.readouterr().out

    return run


def like(released, now):
    """`now`, less the keys that were added after the release."""
    if isinstance(released, dict):
        return {key: like(value, now[key]) for key, value in released.items()}
    if isinstance(released, list):
        return [like(*pair) for pair in zip(released, now, strict=True)]
    return now


@pytest.mark.parametrize("name", ["policy-init", "policy-every-key"])
def test_policy_comes_to_what_it_did(v1, command, name):
    now = command("policy", "check", v1 / f"{name}.toml").replace(f"{v1}/", "")
    # Each released line is still there, in order. New settings may add lines between them.
    lines = (" ".join(line.split()) for line in now.splitlines())
    for line in (v1 / f"{name}.check.txt").read_text().splitlines():
        assert " ".join(line.split()) in lines


def test_audit_trail_sums_up_as_it_did(v1, command):
    released = json.loads((v1 / "audit.summary.json").read_bytes())
    assert (released["calls"], released["damaged_lines"]) == (7, 0)
    assert like(released, json.loads(command("audit", "--json", v1 / "audit.jsonl"))) == released


def test_audit_trail_of_1_1_sums_up_as_it_did_and_its_turns_have_no_price(command):
    folder = Path(__file__).parent / "v1.1"
    released = json.loads((folder / "audit.summary.json").read_bytes())
    now = json.loads(command("audit", "--json", folder / "audit.jsonl"))
    assert like(released, now) == released
    assert (now["turns_refused"], now["unpriced_tokens"], now["cost"]) == (100, 5700, 0)


def test_audit_trail_takes_new_events_after_the_old(v1, command, delphi, environ):
    (v1 / "policy.toml").write_text('audit.file = "audit.jsonl"')
    environ["DELPHI_POLICY"] = str(v1 / "policy.toml")
    delphi.call("delphi_get_market", {})
    delphi.close()
    summary = json.loads(command("audit", "--json", v1 / "audit.jsonl"))
    assert (summary["calls"], summary["damaged_lines"]) == (8, 0)


def test_chat_inbox_holds_what_it_did(v1, command):
    released = json.loads((v1 / "chat.inbox.json").read_bytes())
    now = json.loads(command("chat", "inbox", "--json", "--db", v1 / "chat.db"))
    assert like(released, now) == released != []


def test_chat_client_goes_on_with_its_thread(v1):
    (file,) = (v1 / "chat-tokens").iterdir()
    server = json.loads(file.read_bytes())["server"]
    session = SessionFile(file.parent, server, SHELL).load()
    with Served(v1 / "chat.db") as served:

        def texts(since):
            return [m["text"] for m in served.poll(session.token, since=since).json()["messages"]]

        unread = ["Unread in the client", "Still waiting"]
        assert texts(session.cursor) == unread
        served.send(session.token, "Still waiting", client_id="second").raise_for_status()
        assert texts(0) == ["Is the café open? ☕", "Read before the upgrade", *unread]
        assert served.inbox.totals().threads == 2

    # A reset sends nothing, and shows that the client itself looks in that same file.
    ChatClient(server, file.parent, environ={}).reset()
    assert json.loads(file.read_bytes())["token"] != session.token
