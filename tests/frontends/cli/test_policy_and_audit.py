import io
import json
import stat

import pytest
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.audit import AuditEvent, record
from hermes_gensyn_delphi.gate.settings import Settings


@pytest.fixture
def settings(tmp_path):
    return Settings({"HERMES_HOME": str(tmp_path)})


@pytest.fixture
def run(settings, capsys):
    def run(*words):
        status = main([str(word) for word in words], settings)
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def path(settings):
    settings.data_dir().mkdir(parents=True)
    return settings.policy_path()[0]


def test_init_writes_a_private_valid_file_and_never_overwrites(run, settings):
    path = settings.policy_path()[0]
    assert "defaults apply" in run("policy", "check")[1]
    assert run("policy", "init")[0] == 0
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "is valid" in run("policy", "check")[1]
    path.write_text("mine")
    assert run("policy", "init")[0] == 1
    assert path.read_text() == "mine"


def test_check_names_the_file_the_line_and_the_nearest_word(run, tmp_path):
    draft = tmp_path / "draft.toml"
    assert run("policy", "check", draft)[0] == 1
    draft.write_text("[limits]\nper_minit = 3")
    status, _, errors = run("policy", "check", draft)
    assert status == 1
    assert 'draft.toml: line 2: unknown key "per_minit". Did you mean "per_minute"?' in errors


def test_check_warns_and_masks_urls(run, path):
    path.write_text("""
        limits = { per_minute = 5, store = "valkey://:canary@store.example.org" }
        networks.mainnet.rpc_url = "https://rpc.example.org/canary"
    """)
    status, output, _ = run("policy", "check")
    assert status == 0
    assert "leave the owner nothing" in output
    assert "rpc.example.org/***" in output
    assert "canary" not in output


@pytest.mark.parametrize(
    ("caller", "tool", "status", "says"),
    [
        ("local", "delphi_get_positions", 0, ": allowed\n"),
        ("telegram:1", "delphi_get_positions", 0, "lacks the scope own_wallet"),
        ("discord:1", "delphi_quote_buy", 1, 'blocked, by "discord:*"'),
        ("slack:1", "List_Markets", 1, "no key that may be sent for testnet"),
        ("opchat:1", "delphi_quote_buy", 0, "3,000 a day"),
        ("local", "delphi_qoute_buy", 2, 'Did you mean "delphi_quote_buy"?'),
    ],
)
def test_explain_gives_the_decision_and_its_reason(run, path, caller, tool, status, says):
    path.write_text("""
        callers = { "discord:*" = "blocked", "slack:1" = "friend" }
        roles.friend.key = []
    """)
    found, output, errors = run("policy", "explain", caller, tool)
    assert found == status
    assert says in output + errors


def test_audit_sums_up_by_caller_tool_and_refusal_across_rotated_files(run, path):
    path.write_text('audit.file = "audit.jsonl"')
    file = path.with_name("audit.jsonl")
    found = {"0xabc": {"bidi": 2}}
    record(AuditEvent("a:1", "guest", "x", "allowed", "granted", requests=2, findings=found), file)
    file.rename(path.with_name("audit.jsonl.1"))
    record(AuditEvent("a:1", "guest", "x", "refused", "scope", outcome="forbidden"), file)
    record(AuditEvent("local", "owner", "y", "allowed", "timeout", outcome="timeout"), file)
    summary = json.loads(run("audit", "--json")[1])
    figures = {"calls": 2, "ok": 1, "failed": 0, "refused": 1, "requests": 2}
    assert summary["callers"][0] == {"caller": "a:1", "role": "guest", **figures}
    assert summary["tools"][0] == {"tool": "x", **figures}
    assert summary["refusals"] == [{"reason": "scope", "calls": 1}]
    assert (summary["calls"], summary["failed"], summary["findings"]) == (3, 1, found)
    assert "1 ok, 1 failed, 1 refused" in run("audit")[1]


def test_a_callers_id_stays_text_in_the_terminal(run, tmp_path):
    file = tmp_path / "audit.jsonl"
    record(AuditEvent("a:[b]\x1b[2J\u202e", "guest", "x", "refused", "scope"), file)
    assert "a:[b]\\x1b[2J\\u202e" in run("audit", file)[1]


def test_audit_says_when_there_is_no_trail_or_it_is_newer(run, tmp_path):
    assert "[audit]" in run("audit")[2]
    file = tmp_path / "audit.jsonl"
    assert run("audit", file)[0] == 1
    file.write_text('{"version":2}')
    status, _, errors = run("audit", file)
    assert status == 1
    assert "newer version" in errors


def test_a_strangers_id_that_the_terminal_cannot_encode_is_escaped(settings, path, monkeypatch):
    caller = "irc:\U0001f600"
    path.write_text(f'audit.file = "a.jsonl"\ncallers."{caller}" = "blocked"', "utf-8")
    event = AuditEvent(caller, "blocked", "delphi_get_market", "refused", "scope")
    record(event, path.with_name("a.jsonl"))
    for words in (["audit"], ["policy", "check"]):
        terminal = io.TextIOWrapper(io.BytesIO(), "latin-1")
        monkeypatch.setattr("sys.stdout", terminal)
        assert main(words, settings) == 0
        assert rb"irc:\U0001f600" in terminal.buffer.getvalue()


def test_a_database_in_nobodys_home_is_an_error_and_not_a_crash(run):
    status, _, said = run("chat", "inbox", "--db", "~no-such-user/chat.db")
    assert (status, "home folder" in said) == (1, True)
