"""Files that release 1.1.0 wrote. Never edit a sample: a new format gets a new folder.

Its lock has a test file of its own, and its web terminal's state is opened in
`tests/chat/test_browser.py`.
"""

import json
import shutil
from pathlib import Path

import pytest
from chat_server import Served, stored
from hermes_gensyn_delphi.chat import ChatClient
from hermes_gensyn_delphi.gate.access import PolicyWatcher
from hermes_gensyn_delphi.gate.settings import Settings
from scripted_bridge import ScriptedBridge

SAMPLES = Path(__file__).parent / "v1.1"


@pytest.fixture
def bridge(tmp_path, environ):
    made = ScriptedBridge(tmp_path, environ)
    for folder in ("pins", "refused"):
        shutil.copytree(SAMPLES / folder, made.data / folder)
    with made.delphi:
        yield made


def test_pinned_tool_is_still_open(bridge):
    assert "hello" in bridge.act("note", words="hello")["content"]["text"]


def test_refused_requests_give_the_rules_that_they_did(bridge, capsys):
    assert bridge.cli("bridge", "suggest", "moody") == 0
    lines = iter(capsys.readouterr().out.splitlines())
    released = (SAMPLES / "suggest.txt").read_text().splitlines()
    assert all(line in lines for line in released if line and not line.startswith("#"))


def test_guard_state_keeps_the_owner_in_and_strangers_out_with_no_policy(tmp_path):
    settings = Settings({"HERMES_HOME": str(tmp_path)})
    settings.data_dir().mkdir(parents=True)
    shutil.copy(SAMPLES / "opened-home/guard.json", settings.data_dir())
    effective = PolicyWatcher(settings).current()
    reaches = [effective.reaches_hermes(f"telegram:{x}", x, direct=True) for x in ("42", "43")]
    assert reaches == [True, False]


def test_unsent_message_of_the_shell_client_is_still_listed(tmp_path):
    folder = shutil.copytree(SAMPLES / "chat-tokens", tmp_path / "tokens")
    server = json.loads(min(folder.iterdir(), key=lambda x: len(x.name)).read_bytes())["server"]
    (message,) = ChatClient(server, folder, environ={}).outbox.messages()
    assert (message.text, message.client_id) == (
        "Unsent in the shell \u2615",
        "k7m2nDhVdbgrheoICLwFfQ",
    )


def test_chat_database_holds_its_message(tmp_path):
    with Served(Path(shutil.copy(SAMPLES / "chat.db", tmp_path))) as served:
        assert stored(served.database) == ["Waiting since 1.1"]
        assert [message.text for message in served.inbox.waiting()] == ["Waiting since 1.1"]
