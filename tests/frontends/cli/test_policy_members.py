"""`policy assign`, `unassign`, `check` and `explain`, as someone with members uses them."""

import json
import os
import pwd
from datetime import timedelta

import pytest
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.file import Entry, model, parse

POLICY = """
audit.file = "audit.jsonl"
gateway = { public = ["telegram"], guard = ["discord"], price = { input = 3, output = 15 } }
roles.member = { turns_per_day = 200, toolsets = ["web"], pool_spend_per_day = 40 }
[callers]
"telegram:1" = "owner"
"irc:*" = "owner"
"discord:2" = { role = "member", until = 2020-01-01 }
"discord:3" = "member"
"""
TODAY = model.today()
MONTH = TODAY + timedelta(days=30)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "today", lambda: TODAY)
    file = tmp_path / "policy.toml"
    file.write_text(POLICY)
    return file


@pytest.fixture
def run(file, capsys):
    def run(*words):
        settings = Settings({"DELPHI_POLICY": str(file), "HERMES_HOME": str(file.parent)})
        status = main(["policy", *map(str, words)], settings)
        return status, "".join(capsys.readouterr())

    return run


def entries(file, *rules):
    return [parse(file.read_bytes()).entry(rule) for rule in rules]


def changes(file):
    trail = file.with_name("audit.jsonl")
    return [json.loads(x) for x in trail.read_text().splitlines()] if trail.exists() else []


def test_list_from_a_spreadsheet_gets_a_month_and_the_trail_says_who_gave_it(run, file):
    listed = ("\ufefftelegram:7\r", "Telegram:8\r", "telegram:8")
    assert "2 callers have" in run("assign", *listed, "member", "--until", "30d")[1]
    assert entries(file, "telegram:7", "telegram:8") == [Entry("member", MONTH)] * 2
    event = changes(file)[1]
    assert (len(changes(file)), event["caller"]) == (2, "local")
    assert event["change"] == {
        "action": "assign",
        "target": "telegram:8",
        "role": "member",
        "until": str(MONTH),
        "was": None,
        "user": pwd.getpwuid(os.getuid()).pw_name,
    }
    assert run("unassign", "telegram:7", "telegram:8")[0] == 0
    assert file.read_text() == POLICY


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("assign telegram:7 1002 member", "1002: unknown caller"),
        ("assign telegram:7 membr", 'Did you mean "member"'),
        ("assign telegram:7 member --until 2020-01-01", "has passed"),
        ("assign telegram:7 member --until 1m", "30d"),
        ("assign telegram:7 owner --until 30d", "cannot have an end date"),
        ("assign discord:role:5 owner", "cannot be the owner"),
        ("unassign telegram:7", "has no entry"),
        ("unassign", "Name a caller"),
    ],
)
def test_one_mistake_changes_nobody(run, file, words, says):
    status, said = run(*words.split())
    assert status and says in said
    assert (file.read_text(), changes(file)) == (POLICY, [])


def test_ban_from_a_shell_keeps_the_role_and_outlasts_a_renewal(run, file):
    for caller in ("discord:3", "telegram:1"):
        run("assign", caller, "blocked")
    assert "still banned" in run("assign", "discord:3", "member", "--until", MONTH)[1]
    assert "ban is lifted" in run("unassign", "discord:3", "telegram:1")[1]
    assert entries(file, "discord:3", "telegram:1") == [Entry("member", MONTH), None]
    actions = [event["change"]["action"] for event in changes(file)]
    assert actions == ["block", "block", "assign", "unblock", "unblock"]


def test_tier_that_does_not_fit_under_the_limits_is_a_warning_at_once(run, file):
    file.write_text("limits.per_minute = 30\nroles.member = {}")
    assert "The pool of guest is cut" in run("assign", "telegram:7", "telegram:8", "member")[1]
    assert "Warning" not in run("assign", "telegram:9", "member")[1]


def test_taking_a_role_back_makes_no_owner(run, file):
    run("assign", "irc:ann", "member")
    assert "now guest" in run("unassign", "irc:ann")[1]


def test_ended_entries_are_counted_and_can_be_removed(run, file):
    assert "callers  discord:3\n  ended    1" in run("check")[1]
    assert run("unassign", "--ended")[0] == 0
    assert entries(file, "discord:2", "discord:3") == [None, Entry("member")]


def test_set_is_recorded_too_but_a_draft_is_not(run, file):
    draft = file.with_name("draft.toml")
    draft.write_text(POLICY)
    run("assign", "telegram:7", "blocked", "--file", draft)
    run("set", "callers.telegram:8", '{ role = "member", until = 2999-01-01 }')
    run("set", "gateway.paused", "true")
    run("set", "roles.guest.per_day", "5")
    found = [(x["change"]["action"], x["change"]["until"]) for x in changes(file)]
    assert found == [("assign", "2999-01-01"), ("pause", None)]


def test_check_covers_the_lobby_and_counts_a_crowd(run):
    run("assign", *(f"telegram:{n}" for n in range(100, 200)), "member")
    said = " ".join(run("check")[1].split())
    for words in (
        "Open to anyone telegram To those listed discord",
        "and 81 more",
        "turns 4 a minute, 200 a day each, of up to 8 steps",
        "tokens 500,000 a day each, from a pool of 5,000,000 a day money 40 a day",
        "toolsets web",
    ):
        assert words in said
    assert said.count("Warning") == 1  # that anyone on IRC is an owner


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('roles.guest.toolsets = ["wbe"]', 'misspelling of "web"'),
        ('roles.guest.toolsets = ["web_search"]', 'misspelling of "web"'),
        ('roles.guest.toolsets = ["weathr"]', 'misspelling of "weather"'),
        ('roles.guest.toolsets = ["weather", "research", "mcp-weather", "tides"]', None),
        ('callers."telegram:@ann" = "blocked"', "ids on telegram are numbers"),
        ('callers."discord:role:Members" = "guest"', "Copy Role ID"),
        (
            'callers = { "discord:role:5" = "guest", "telegram:-5" = "guest", "irc:a" = "guest" }',
            None,
        ),
        ('callers."slack:YOUR_USER_ID" = "owner"', "placeholder"),
        ('gateway.public = ["telegarm"]', 'misspelling of "telegram"'),
        ("roles.guest.tokens_per_day = 6000000", "pool_tokens_per_day = 5000000"),
        ("roles.guest.per_minute = 21", "pool_per_minute = 20"),
    ],
)
def test_check_warns_of_a_slip_and_not_of_what_is_right(run, file, text, says):
    file.with_name("config.yaml").write_text("mcp_servers: {weather: {}, research: {}}")
    file.write_text(text)
    status, said = run("check")
    assert (status, said.count("Warning")) == (0, bool(says)) and (says or "") in said


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        ("discord:3", 0, "The lobby answers them"),
        ("discord:3", 0, "Turns are charged to: caller 4 a minute caller 200 a day"),
        ("discord:3", 0, "Money is charged to: pool 40"),
        ("discord:2", 1, "entry has ended: member until 2020-01-01"),
        ("discord:9 delphi_quote_buy", 0, "They get no reply"),
        ("telegram:1", 0, "they reach Hermes's own agent in a direct chat"),
        ("slack:U1", 0, "slack is not guarded"),
        ("telegram:@ann", 0, "matches nobody"),
        ("discord:3 web", 0, "web: allowed"),
        ("telegram:7 web", 1, 'add "web" to toolsets under [roles.guest]'),
        ("discord:3 terminal", 1, "never offers"),
    ],
)
def test_explain_covers_platforms_turns_tokens_and_toolsets(run, words, status, says):
    found, said = run("explain", *words.split())
    assert (found, says in " ".join(said.split())) == (status, True), said


def test_slack_ids_are_written_as_slack_has_them_or_warned_of(run, file):
    assert "Warning" not in run("assign", "slack:u0bad,slack:U2", "blocked")[1]
    assert entries(file, "slack:U0BAD", "slack:U2") == [Entry("blocked")] * 2
    assert "matches nobody" in run("assign", "slack:@bob", "blocked")[1]


def test_list_of_members_demotes_no_owner(run, file):
    status, said = run("assign", "telegram:9", "telegram:1", "member", "--until", "30d")
    assert (status, file.read_text()) == (1, POLICY) and "is an owner" in said
    assert "no longer an owner" in run("assign", "telegram:1", "member")[1]


def test_field_of_an_entry_is_not_taken_for_a_caller(run, file):
    status, said = run("set", "callers.discord:3.role", "blocked")
    assert (status, file.read_text()) == (1, POLICY) and "policy assign" in said


def test_last_holder_of_a_role_that_is_named_like_a_built_in_one_can_lose_it(run, file):
    file.write_text(f'roles.co-owner.per_day = 5\n{POLICY}"telegram:2" = "co-owner"\n')
    assert run("unassign", "telegram:2")[0] == 0 and entries(file, "telegram:2") == [None]


def test_explain_warns_of_the_roles_own_mistakes(run, file):
    file.write_text(f'roles.guest = {{ toolsets = ["wbe"], per_day = 99999 }}\n{POLICY}')
    status, said = run("explain", "telegram:5", "wbe")
    assert status == 1 and "misspelling" in said
    assert run("explain", "telegram:5")[1].count("Warning") == 2
    assert "Warning" not in run("explain", "telegram:1")[1]
