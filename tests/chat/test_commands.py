import io
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from chat_server import PATIENCE, Scripted, ServerProcess, new_token, program
from hermes_gensyn_delphi.frontends.cli import chat_sender as command

KEY = "sample-0123456789abcdef"


def test_installed_programs_hold_a_conversation_on_the_default_paths(tmp_path):
    def run(name, *words):
        options = {"env": environ, "timeout": PATIENCE, "encoding": "utf-8"}
        return subprocess.check_output([program(name), *words], **options)

    with ServerProcess(tmp_path / "plugin-data/hermes-gensyn-delphi/chat.db") as server:
        assert server.url.startswith("http://127.0.0.1:")
        environ = {"OPERATOR_CHAT_URL": server.url, "HERMES_HOME": str(tmp_path), "LANG": "C"}
        sent = run("hermes-gensyn", "chat", "send", "May I", "deploy?")
        assert re.fullmatch(r"📨 Sending…\n✅ sent id=\w+ epoch=\d+\n", sent)
        assert run("hermes-poll") == "⏳ waiting for Hermes\n"
        (message,) = json.loads(run("hermes-gensyn", "chat", "inbox", "--json"))
        assert message["text"] == "May I deploy?"
        run("hermes-gensyn", "chat", "reply", message["thread"], "Yes.")
        assert run("hermes-poll") == "🤖 Yes.\n"
        assert run("hermes-history") == "👤 May I deploy?\n🤖 Yes.\n"
        assert "fresh thread" in run("hermes-reset")


def test_only_the_server_needs_the_chat_extra(served, variables):
    script = (
        "import sys; sys.modules.update(starlette=None, uvicorn=None)\n"
        "from hermes_gensyn_delphi.frontends.cli import main\n"
        "for words in ('send hi', 'poll', 'inbox --db chat.db', 'serve --port 0'):\n"
        "    print('status', main(['chat', *words.split()]))"
    )
    options = {"env": variables, "cwd": served.path.parent, "timeout": PATIENCE}
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, **options)
    assert re.findall(rb"status (\d)", done.stdout) == [b"0", b"0", b"0", b"1"]
    assert b"pip install 'hermes-gensyn-delphi[chat]'" in done.stderr


def test_reply_cannot_drive_the_terminal_or_forge_a_line(chat, served):
    honest = "\u26a0\ufe0f \U0001f9d1\u200d\U0001f373 [bold]a[/bold] <b>"
    chat("send", "hello")
    served.reply(f"{honest}\r\n✅ sent id=1 epoch=1\n\x1b]0;x\x07\x9b2J\ra\u202eb\u2028c")
    assert chat("poll").split("\n") == [
        f"🤖 {honest}",
        "   ✅ sent id=1 epoch=1",
        "   \\x1b]0;x\\x07\\x9b2J\\ra\\u202eb\\u2028c",
        "",
    ]
    assert chat("poll") == "📭 no new replies\n"


def test_servers_error_text_cannot_drive_the_terminal(chat, variables):
    with Scripted((400, '{"error": "bad_request", "message": "a\\u001b[2J\\nb"}')) as server:
        variables["OPERATOR_CHAT_URL"] = server.url
        assert chat("send", "hi", status=1).endswith("❌ bad_request: a\\x1b[2J\\nb\n")


@pytest.mark.parametrize(
    ("status", "fields", "advice"),
    [
        (401, {"error": "bad_token"}, "Run hermes-reset."),
        (429, {"error": "rate_limited", "retry_after_ms": 90_000}, "Try again in 90 s."),
        (503, {}, "not your mistake"),
        (507, {"error": "thread_limit"}, "Tell the operator."),
    ],
)
def test_refusal_comes_with_the_contracts_advice(chat, variables, status, fields, advice):
    with Scripted((status, json.dumps({"message": "No.", **fields}))) as server:
        variables["OPERATOR_CHAT_URL"] = server.url
        sending, failure = chat("send", "--wait", 0, "hi", status=1).splitlines()
    assert (sending, failure[0], advice in failure) == ("📨 Sending…", "❌", True)


def test_no_key_of_the_policy_can_be_sent_or_put_in_a_reply(chat, served, variables, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('[keys.guests]\nenv = "DELPHI_GUEST_KEY"\n')
    variables |= {"DELPHI_POLICY": str(policy), "DELPHI_GUEST_KEY": KEY}
    chat("send", "hello")
    thread = next(served.inbox.waiting()).thread
    for words in (["send"], ["reply", "--db", served.path, thread]):
        output = chat(*words, f"it is {KEY}", status=1)
        assert "contains the API key" in output
        assert KEY not in output
    assert served.stored() + served.stored("hermes") == ["hello"]


def test_message_can_come_from_standard_input(chat, served, monkeypatch):
    for data, status in [(b"\xef\xbb\xbfa\r\nb\r\n", 0), (b"\xff", 1), (b"x" * 10**6, 1)]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        chat("send", "-", status=status)
    assert served.stored() == ["a\nb"]


def test_watch_prints_each_reply_and_each_change_of_state_once(chat, served, monkeypatch):
    def break_the_table(old, new):
        with served.database.transaction(write=True) as sql:
            sql.execute(f"ALTER TABLE {old} RENAME TO {new}")

    def interrupt():
        raise KeyboardInterrupt

    steps = iter(
        [
            lambda: None,
            lambda: break_the_table("messages", "gone"),
            lambda: break_the_table("gone", "messages"),
            lambda: served.reply("Yes"),
            lambda: None,
            interrupt,
        ]
    )
    chat("send", "hello")
    monkeypatch.setattr("hermes_gensyn_delphi.chat.client.BACKOFF_SECONDS", ())
    monkeypatch.setattr(command, "time", SimpleNamespace(sleep=lambda seconds: next(steps)()))
    assert [line[0] for line in chat("watch", status=130).splitlines()] == ["⏳", "❌", "⏳", "🤖"]


def test_inbox_is_sanitized_and_a_reply_clears_only_what_it_answers(chat, served, token):
    db = ("--db", served.path)
    assert json.loads(chat("inbox", "--json", *db)) == []
    first = served.send(token, "one\x1b[2J\u200b\nthread 0000").json()
    served.send(token, "two")
    served.send(new_token(), "three")
    listing = chat("inbox", *db)
    assert len(re.findall("^thread ", listing, re.MULTILINE)) == 3
    assert "   one[2J\n   thread 0000\n" in listing
    thread = json.loads(chat("inbox", "--json", *db))[0]["thread"]
    assert thread not in token

    chat("reply", thread, "ok", "--to", first["id"], *db)
    assert sorted(m["text"] for m in json.loads(chat("inbox", "--json", *db))) == ["three", "two"]
    chat("reply", f"opchat:{thread.upper()}", "ok", *db)
    assert [m["text"] for m in json.loads(chat("inbox", "--json", *db))] == ["three"]


@pytest.mark.parametrize(
    ("typed", "exact"),
    [
        ("<b>bold</b>", "<b>bold</b>"),
        ("a\u202eb\U000e0041\r\nthread 0\x1b[2J", "a\\u202eb\\U000e0041\\r\n   thread 0\\x1b[2J"),
        ("see @file:notes", "see @file:notes"),
    ],
    ids=["markup", "hidden", "reference"],
)
def test_inbox_says_when_it_altered_text_and_can_show_it_as_typed(chat, served, typed, exact):
    db = ("--db", served.path)
    served.send(new_token(), "Plain,\nhonest ☕")
    assert "altered" not in chat("inbox", *db)
    served.send(new_token(), typed)
    assert chat("inbox", *db).count("altered: --exact") == 1
    assert chat("inbox", "--exact", *db).endswith(f" UTC\n   {exact}\n")
    assert [m["altered"] for m in json.loads(chat("inbox", "--json", *db))] == [False, True]
    listing = chat("inbox", "--json", "--exact", *db)
    assert (json.loads(listing)[1]["text"], listing.isascii()) == (typed, True)


def test_operators_mistakes_are_named_and_change_nothing(chat, served, token, tmp_path):
    served.send(token)
    db, thread = ("--db", served.path), next(served.inbox.waiting()).thread
    for words, cause in [
        (("inbox", "--db", tmp_path / "typo.db"), "no chat database"),
        (("reply", "0" * 16, "ok", *db), "No thread"),
        (("reply", os.fsdecode(b"\xff"), "ok", *db), "No thread"),
        (("reply", thread, "ok", "--to", "0" * 16, *db), "no message"),
        (("reply", thread, " ", *db), "blank"),
        (("reply", thread, "x" * 16_001, *db), "Shorten"),
        (("serve", "--port", served.port, *db), "Cannot listen"),
        (("serve", "--port", 0, "--db", tmp_path), "cannot be used"),
    ]:
        assert cause in chat(*words, status=1)
    assert chat("prune", "--days", 1, *db) == "Threads deleted: 0\n"
    assert not (tmp_path / "typo.db").exists()
    assert (served.stored("hermes"), served.inbox.totals().waiting) == ([], 1)
