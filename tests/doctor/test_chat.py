import json

import pytest
from chat_server import new_token
from hermes_gensyn_delphi.chat import ChatClient
from hermes_gensyn_delphi.chat.database import ChatDatabase
from hermes_gensyn_delphi.chat.inbox import Inbox
from hermes_gensyn_delphi.chat.threads import Threads
from hermes_gensyn_delphi.doctor import chat
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.hermes.opchat.config import TOOLSETS
from hermes_gensyn_delphi.policy.file import DEFAULT, parse
from printed_fix import apply

ROUTED = {"profile_routes": [{"platform": "opchat", "profile": "other"}]}
ON = {"platforms": {"opchat": {"enabled": True}}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plugin-data/hermes-gensyn-delphi/chat.db"


@pytest.fixture
def doctor(tmp_path):
    def run(config=None, policy=DEFAULT, **variables):
        if config:
            (tmp_path / "config.yaml").write_text(json.dumps(config))
        settings = Settings({"HERMES_HOME": str(tmp_path), **variables})
        return {check.id: check for check in chat.checks(settings, policy)}

    return run


def test_unused_chat_passes_and_nothing_is_created(doctor, tmp_path):
    assert [check.status for check in doctor().values()] == ["pass"]
    assert list(tmp_path.iterdir()) == []


def test_address_that_exposes_the_token_fails_without_being_repeated(doctor):
    assert doctor(OPERATOR_CHAT_URL="https://chat.example")["chat.url"].status == "pass"
    for url in ("http://chat.example", "https://me:hunter2@chat.example"):
        check = doctor(OPERATOR_CHAT_URL=url)["chat.url"]
        assert (check.status, "hunter2" in check.detail) == ("fail", False)


def test_readable_database_or_token_fails(doctor, path):
    ChatDatabase(path, create=True).close()
    ChatClient("https://chat.example", path.with_name("chat-tokens"), environ={}).reset()
    for file in (path, *path.parent.glob("chat-tokens/*")):
        assert doctor()["chat.files"].status == "pass"
        file.chmod(0o640)
        check = doctor()["chat.files"]
        assert (check.status, check.fix) == ("fail", f"chmod 600 {file}")
        file.chmod(0o600)


def test_database_is_judged_by_its_state(doctor, path, monkeypatch):
    def verdict(**options):
        check = doctor(ON, **options)["chat.database"]
        return f"{check.status} {check.detail} {check.fix}"

    assert verdict().startswith("warn Hermes answers from")
    with ChatDatabase(path, create=True) as database:
        Threads(database).send(new_token(), "hello")
        assert verdict().startswith("pass")
        assert "Raise turns_per_day" in verdict(policy=parse(b"[chat]\nturns_per_day = 0\n"))
        Inbox(database).leave(next(Inbox(database).waiting()))
        assert "Left for a person: 1" in verdict()
        monkeypatch.setattr(chat, "MAX_THREADS", 1)
        assert "chat prune" in verdict()
    path.write_text("damaged" * 100)
    assert verdict().startswith("fail")


def test_platform_with_other_tools_fails_and_the_fix_mends_it(doctor, tmp_path):
    import yaml

    url = {"OPERATOR_CHAT_URL": "https://chat.example"}
    check = doctor(ON, **url)["chat.tools"]
    assert (check.status, "Hermes's default tools" in check.detail) == ("fail", True)
    apply(check.fix)
    mended = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert doctor(mended, **url)["chat.tools"].status == "pass"
    assert doctor({**mended, "known_plugin_toolsets": {}}, **url)["chat.tools"].status == "fail"
    mended["platform_toolsets"]["opchat"].append("terminal")
    check = doctor(mended, **url)["chat.tools"]
    assert (check.status, "terminal" in check.detail) == ("fail", True)


def test_owners_memories_in_a_strangers_prompt_fail(doctor, tmp_path):
    assert doctor(ON)["chat.memory"].status == "pass"
    (tmp_path / "memories").mkdir()
    (tmp_path / "memories" / "USER.md").write_text("Lives in a lighthouse.")
    assert doctor(ON)["chat.memory"].status == "fail"
    # The lobby answers a guarded chat, and has neither the memories nor Hermes's tools.
    guarded = doctor(ON, parse(b'gateway.guard = ["opchat"]'))
    assert set(guarded) == {"chat.url", "chat.database"}


@pytest.mark.parametrize(
    ("config", "dotenv", "cause"),
    [
        ({"gateway": {"multiplex_profiles": True, **ROUTED}}, "", "profile_routes"),
        (ROUTED, "GATEWAY_MULTIPLEX_PROFILES=1", "profile_routes"),
        ({"gateway": {"proxy_url": "https://other.example"}}, "", "another program"),
        ({}, "GATEWAY_PROXY_URL=https://other.example", "another program"),
        ({}, "OPERATOR_CHAT_URL=https://chat.example", "hermes-gensyn-delphi-chat"),
        ({"known_plugin_toolsets": {"opchat": list(TOOLSETS)}}, "", "no Delphi tool"),
    ],
)
def test_whatever_the_adapter_would_refuse_fails(doctor, tmp_path, config, dotenv, cause):
    sound = {**ON, "platform_toolsets": {"opchat": ["no_mcp"]}}
    assert doctor(sound)["chat.tools"].status == "pass"
    (tmp_path / ".env").write_text(dotenv)
    check = doctor({**sound, **config})["chat.tools"]
    assert (check.status, cause in check.detail) == ("fail", True)
