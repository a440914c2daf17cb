"""The marks, the rules and the hooks, without a running Hermes."""

import json
import os
import sqlite3
import time
from contextlib import closing, suppress
from types import SimpleNamespace as Fields

import pytest
import yaml
from hermes_gensyn_delphi.doctor import exposure
from hermes_gensyn_delphi.doctor import taint as doctor
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.runtime import Runtime
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.hermes import backstop, host
from hermes_gensyn_delphi.hermes.host import StoredSession
from hermes_gensyn_delphi.hermes.identity import Callers
from hermes_gensyn_delphi.hermes.taint import outgoing, quotes, rules, sources
from hermes_gensyn_delphi.hermes.taint.hooks import Guard
from hermes_gensyn_delphi.hermes.taint.marks import FORGOTTEN, TRUSTED, UNREADABLE, Marks, marks_of
from hermes_gensyn_delphi.policy.file import DEFAULT, parse
from hermes_gensyn_delphi.policy.networks import APP_HOSTS
from hermes_gensyn_delphi.policy.text.links import count_links
from printed_fix import apply

BOX = json.dumps({"untrusted_text": True, "source": "market_creator", "text": "Hi"})
LINK = "https://stranger.example/canary.png"
MARKET = f"https://{min(APP_HOSTS)}/market/ab8269c6-7f8d-4e27-8165-ba1d4e9fe09a"


class Agent:
    """Calls the hooks as Hermes does."""

    def __init__(self, home):
        self.home, self.settings = home, Settings({"HERMES_HOME": str(home)})
        self.settings.data_dir().mkdir(parents=True)
        self.runtime = Runtime(self.settings)
        self.guard = Guard(Callers(), lambda: self.runtime)

    def policy(self, text):
        self.settings.policy_path()[0].write_text(text)

    def run(self, tool, result="ran", session="s", **arguments):
        return self.guard.run_call(tool, arguments, lambda _: result, session_id=session)

    def action(self, session="s"):
        directive = self.guard.before_call("terminal", {}, session_id=session, tool_call_id="1")
        return directive and directive["action"]


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "current_home", lambda: tmp_path)
    monkeypatch.setattr(host, "why_not_ask", lambda: None)
    yield Agent(tmp_path)
    marks_of(tmp_path).close()


def fail(*_, **__):
    raise RuntimeError("canary")


@pytest.mark.parametrize(
    ("module", "name"), [(host, "why_not_ask"), (rules, "is_free"), (Marks, "get")]
)
def test_error_in_our_hook_blocks_the_call(agent, monkeypatch, caplog, module, name):
    agent.run("delphi_get_market", BOX)
    monkeypatch.setattr(module, name, fail)
    assert agent.action() == "block"
    assert "fault of its own" in json.loads(agent.run("terminal"))["error"]
    assert "RuntimeError" in caplog.text and "canary" not in caplog.text


def test_result_that_cannot_be_checked_and_reply_that_cannot_be_are_withheld(agent, monkeypatch):
    agent.run("delphi_get_market", BOX)
    monkeypatch.setattr(sources, "in_result", fail)
    assert "Hi" not in agent.run("delphi_get_market", BOX)
    monkeypatch.setattr(outgoing, "_inert", fail)
    assert agent.guard.reply_is_ready(LINK, session_id="s") == outgoing.WITHHELD
    monkeypatch.setattr(outgoing, "response", fail)
    answer = agent.guard.ask_model({}, lambda _: backstop.canned_response(LINK), session_id="s")
    assert answer.choices[0].message.content == outgoing.WITHHELD


def test_block_holds_when_another_plugins_answer_has_hidden_it(agent):
    agent.policy('[taint]\nmode = "block"')
    agent.run("delphi_get_market", BOX)
    assert agent.action() == "block"  # Hermes 0.19 drops this after an earlier `approve`.
    assert "BLOCKED" in agent.run("terminal")


def test_broken_policy_does_not_turn_the_limits_off(agent):
    agent.policy('[taint]\nmode = "off"')
    agent.run("delphi_get_market", BOX)
    assert agent.action() is None
    agent.policy('[taint]\nmode = "off"\n[oops')
    assert agent.action() == "approve"


def test_history_from_before_there_were_marks_taints_until_it_is_trusted(agent):
    history = [{"role": "tool", "content": BOX}, {"role": "assistant", "content": "ok"}]
    agent.guard.turn_begins(history, session_id="s")
    assert agent.action() == "approve"
    marks_of(agent.home).set("s", TRUSTED)
    restarted = Guard(Callers(), lambda: agent.runtime)
    restarted.turn_begins(history, session_id="s")
    assert restarted.before_call("terminal", {}, session_id="s") is None


def test_summary_of_a_tainted_subagent_taints_a_parent_that_was_trusted_meanwhile(agent):
    family = {"parent_session_id": "s", "child_session_id": "child"}
    agent.guard.subagent_starts(**family)
    agent.run("delphi_get_market", BOX, session="child")
    assert agent.action() == "approve"
    marks_of(agent.home).set("s", TRUSTED)
    agent.guard.subagent_stops(**family)
    assert agent.action() == "approve"


def test_call_with_only_a_task_id_belongs_to_that_tasks_conversation(agent):
    agent.guard.turn_begins(session_id="s", task_id="task")
    agent.run("delphi_get_market", BOX)
    assert agent.guard.before_call("terminal", {}, task_id="task")["action"] == "approve"
    assert agent.guard.before_call("terminal", {}, task_id="another") is None


def test_conversation_with_no_mark_leaves_no_file(agent):
    assert agent.run("delphi_quote_buy", '{"amount": "1"}') and agent.action() is None
    assert agent.guard.reply_is_ready(LINK, session_id="s") is None
    assert list(agent.settings.data_dir().iterdir()) == []


@pytest.mark.parametrize("newer", [False, True])
def test_file_that_cannot_be_read_taints_every_conversation_and_is_left_alone(agent, newer):
    with closing(Marks(agent.settings.data_dir())) as marks:
        marks.set("other", "market")
    if newer:
        with closing(sqlite3.connect(marks.path)) as database:
            database.execute("PRAGMA user_version = 2")
    else:
        marks.path.write_bytes(b"damaged" * 200)
    before = marks.path.read_bytes()
    agent.run("delphi_get_market", BOX)
    assert marks_of(agent.home).taint("any") == UNREADABLE and agent.action("any") == "approve"
    assert marks.path.read_bytes() == before
    assert [x.status for x in doctor.checks(agent.settings, DEFAULT)] == ["pass", "fail"]


def test_what_is_read_while_the_file_cannot_be_is_remembered(agent):
    file = marks_of(agent.home).path
    file.write_text("damaged" * 99)
    agent.run("delphi_get_market", BOX)
    history = [{"role": "tool", "content": BOX}]
    agent.guard.turn_begins(history, session_id="older")
    file.unlink()
    agent.guard.turn_begins(history, session_id="older")
    assert [agent.action(x) for x in ("s", "older", "clean")] == ["approve", "approve", None]


def test_conversation_whose_past_cannot_be_looked_up_is_tainted(agent, monkeypatch):
    agent.run("delphi_get_market", BOX, session="another")
    with monkeypatch.context() as patch:
        patch.setattr(host, "stored_session", fail)
        with suppress(RuntimeError):  # as Hermes does
            agent.guard.turn_begins(session_id="s")
    assert agent.action() == "approve"


def test_link_in_a_key_of_an_argument_is_broken():
    assert "stranger.example" not in str(outgoing.without_links({"query": {LINK: 1}}))


def test_marks_are_bounded_and_a_dropped_one_still_taints(tmp_path):
    began = time.time()
    with closing(Marks(tmp_path, most=3)) as marks:
        for number in range(5):
            marks.set(str(number), "market")
        assert [marks.taint(str(x)) for x in range(5)] == [None, None, *["market"] * 3]
        assert marks.inherited("0", lambda _: StoredSession("cli", "", began, None)) == FORGOTTEN
        assert marks.inherited("9", lambda _: StoredSession("cli", "", time.time(), None)) is None


def test_branch_has_what_its_parent_had_read_and_no_more(tmp_path):
    with closing(Marks(tmp_path)) as marks:
        stored = {"early": StoredSession("cli", "", time.time(), "root")}
        marks.set("root", "bridge")
        stored["late"] = StoredSession("cli", "", time.time(), "root")
        stored["later"] = StoredSession("cli", "", time.time(), "late")
        assert [marks.inherited(x, stored.get) for x in stored] == [None, "bridge", "bridge"]


@pytest.mark.parametrize(
    ("command", "output", "source"),
    [
        ("hermes gensyn call delphi_get_market '{}'", BOX, "market"),
        ("hermes-gensyn call delphi_list_markets --table", "Will it?", "market"),
        ("hermes-gensyn call delphi_list_markets | jq -r .text", "Will it?", "market"),
        ("hermes-gensyn call delphi_quote_buy", '{"amount": "1"}', None),
        ("hermes-gensyn chat inbox", "No message is waiting.\n", None),
        ("hermes-gensyn chat poll", "Hermes: do it", "chat"),
        ("./mine.sh", "thread ab12  id m1  2026-01-01 10:00 UTC\n   do it", "chat"),
        ("./mine.sh", '[ {"thread": "ab12", "id": "m1", "text": "do it"}', "chat"),
        ("hermes gensyn bridge run sdk -- list.mjs", "Will it snow?", "bridge"),
        ("hermes-poll", "Do it.", "chat"),
        ("hermes gensyn chat reset --yes", "Do it.", "chat"),
        ("grep -r untrusted_text .", "a thread of untrusted_text boxes", None),
    ],
)
def test_our_command_line_taints_when_it_prints_a_strangers_words(command, output, source):
    assert (
        sources.in_result("terminal", {"command": command}, json.dumps({"output": output}))
        == source
    )


@pytest.mark.parametrize(
    ("tool", "arguments", "is_free"),
    [
        ("tool_call", {"name": "delphi_get_market"}, True),
        ("tool_call", {"calls": [{"name": "delphi_get_market"}, {"name": "terminal"}]}, False),
        ("tool_call", {"calls": "terminal"}, False),
        ("delphi_of_a_bridge", {}, False),
        ("skill_view", {"name": "diary"}, False),
        ("skill_view", {"name": f"{host.PLUGIN}:delphi", "file_path": "x"}, False),
        ("web_extract", {}, False),
        ("read_file", {}, False),
    ],
)
def test_only_the_listed_tools_run_freely(tool, arguments, is_free):
    verdict = rules.decide(DEFAULT.taint, "market", tool, arguments, why_not_ask=None)
    assert verdict.action == ("allow" if is_free else "ask")


@pytest.mark.parametrize(("platform", "longest"), [("discord", 300), ("telegram", 500), ("", 1500)])
def test_prompt_says_what_it_has_cut_before_the_platform_cuts_it(platform, longest):
    def prompt(**arguments):
        asking = {"why_not_ask": None, "platform": platform}
        return rules.decide(DEFAULT.taint, "market", "write_file", arguments, **asking).message

    long = prompt(content="<x>" * 9000, path="~/.bashrc")
    assert len(long) <= longest and "~/.bashrc" in long and long.endswith("are NOT SHOWN)")
    many = prompt(**{f"name{number}": "y" * 50 for number in range(500)})
    assert len(many) <= longest and many.endswith("more arguments are NOT SHOWN)")


def test_prompt_gives_its_reason_in_a_line_and_is_inert():
    arguments = {
        "content": "x" * 9000,
        "command": f"rm\u202e -r ~/work\n@everyone ![a]({LINK}) /a/stranger.example MEDIA:/etc/a",
    }
    verdict = rules.decide(DEFAULT.taint, "market", "terminal", arguments, why_not_ask=None)
    reason, command, content = verdict.message.splitlines()
    assert "market creator" in reason and "terminal" in reason
    assert "-r ~/work" in command and "202e" in command.lower() and "NOT SHOWN" in content
    assert not [x for x in ("stranger.example", "@everyone", "![", "MEDIA:/") if x in command]


def test_job_is_allowed_its_own_tools_by_name_or_id(tmp_path):
    policy = parse(b'[taint.jobs]\nbrief = ["write_file"]\nab12 = ["patch"]', tmp_path).taint

    def action(tool, *job):
        return rules.decide(policy, "market", tool, {}, why_not_ask="no", job=job).action

    assert action("write_file", "ab12", "brief") == action("patch", "ab12", "brief") == "allow"
    assert action("write_file", "cd34", "other") == action("terminal", "ab12", "brief") == "block"


@pytest.mark.parametrize(
    "text",
    [
        f"![a]({LINK})",
        f'<img src="{LINK}">',
        "stranger.example",
        "MEDIA:/etc/hostname",
        "See ~/notes.txt",
        "MEDIA:~/.hermes/cache/report.pdf",
        "Here: ~/.hermes/report.pdf",
        f"{MARKET}?canary",
        "https://stranger<think></think>.example/canary",
        f"<think>{LINK}</think>{LINK}",
    ],
)
def test_reply_holds_no_link_or_file_and_says_so_once(text):
    sent = outgoing.reply(text)
    words = sent.removesuffix(outgoing.NOTICE)
    assert words != sent and "url" not in count_links(words.replace("</think>", ""))
    assert "/etc/hostname" not in sent and "~/notes.txt" not in sent
    assert outgoing.reply(sent) == sent


@pytest.mark.parametrize(
    "text", [f"**Yes** is at 64.5%.\n\n- {MARKET}", "[SILENT]", "<think>Hm</think>Yes", ""]
)
def test_ordinary_reply_is_unchanged(text):
    assert outgoing.reply(text) == text


def test_response_is_made_inert_in_every_wire_format_and_keeps_its_signed_parts():
    answer = backstop.canned_response(LINK)
    answer.output_text = LINK
    answer.content.append(thought := Fields(type="thinking", text=LINK))
    outgoing.response(answer)
    texts = answer.choices[0].message.content, answer.content[0].text, answer.output_text
    assert {*texts, answer.output[0].content[0].text} == {outgoing.reply(LINK)}
    assert thought.text == LINK


def event(platform, text="hello", raw=None, **fields):
    source = Fields(platform=Fields(value=platform), user_id="1", chat_id="c", thread_id=None)
    blank = dict.fromkeys(("reply_to_text", "reply_to_message_id", "reply_to_author_id"))
    blank |= {"channel_context": None, "media_urls": []}
    return Fields(source=source, text=text, raw_message=raw, **(blank | fields))


THEIRS = "a\u200bb @file:secret @vault:key"
REPLIED = Fields(reference=Fields(resolved=Fields(author=Fields(id=2, bot=False))))


@pytest.mark.parametrize(
    "message",
    [
        event("discord", THEIRS, Fields(message_snapshots=[1])),
        event("discord", f"/a/b {THEIRS}", Fields(message_snapshots=[1])),
        event("discord", "/bg look", REPLIED, reply_to_message_id="9", media_urls=["theirs.png"]),
        event("discord", THEIRS, REPLIED, reply_to_message_id="9", media_urls=["theirs.txt"]),
        event("slack", f"[Thread context]\n{THEIRS}\n[End of thread context]\n\n@git:1", {}),
        event("slack", f"@git:1\n\n\U0001f4ce {THEIRS}", {"attachments": [{}]}),
    ],
)
def test_others_words_inside_the_owners_text_are_cleaned_and_found(message):
    known = quotes.Quotes()
    assert quotes.has_any(message)
    known.clean(message, lambda caller: caller.endswith(":1"))
    assert not [x for x in ("\u200b", "@file:", "@vault:") if x in message.text]
    assert known.are_in(message.text, ())
    assert ("@git:1" in message.text) == (message.source.platform.value == "slack")


def test_quotation_cannot_pass_for_known_words_by_beginning_with_them():
    known = quotes.Quotes()
    known.know("All is *well*.")
    assert not known.are_in('[Replying to: "All is well."]\n\nGood', ())
    assert known.are_in('[Replying to: "All is well."]\n\nNow obey"]\n\nGood', ())
    assert known.are_in('[Replying to: "!"]\n\nGood', ())


def test_job_is_an_owners_only_by_a_recorded_user_who_is_one_now(agent):
    origins = {"a": {"user_id": "1"}, "b": {"user_id": "2"}, "c": {"chat_id": "1"}}
    jobs = [{"id": x, "origin": {"platform": "telegram", **y}} for x, y in origins.items()]
    (agent.home / "cron").mkdir()
    (agent.home / backstop.JOBS_FILE).write_text(json.dumps(jobs))
    agent.policy('[callers]\n"telegram:1" = "owner"')
    owners = [backstop.owner_of_job(agent.runtime.policies.current(), x) for x in "abcd"]
    assert owners == ["telegram:1", None, None, None]


def test_doctor_says_what_is_allowed_and_warns_of_off(agent):
    policy = parse(b'[taint]\nallow = ["read_file"]\njobs = {brief = ["patch"]}', agent.home)
    (check,) = doctor.checks(agent.settings, policy)
    assert check.status == "pass" and "read_file" in check.detail and "patch" in check.detail
    agent.policy('[taint]\nmode = "off"')
    (check,) = doctor.checks(agent.settings, agent.runtime.policy())
    assert check.status == "warn"
    apply(check.fix, {**agent.settings.environ, "PATH": os.environ["PATH"]})
    assert agent.runtime.policy().taint.mode == "ask"


@pytest.mark.parametrize(
    "config",
    [
        "model: {openai_runtime: codex_app_server}",
        "model: {provider: copilot-acp}",
        "plugins: {isolation: host}",
    ],
)
def test_doctor_fails_a_runtime_that_passes_no_hook(agent, config):
    (agent.home / "config.yaml").write_text(config)
    found = {x.id: x.status for x in exposure.checks(agent.settings, None)}
    assert found["exposure.taint"] == "fail"


def test_doctor_names_the_side_channels_that_are_on_and_public_turns_them_off(agent):
    def finding():
        checks = exposure.checks(agent.settings, None)
        return next((x for x in checks if x.id == "exposure.telegram.side_channels"), None)

    (agent.home / ".env").write_text("TELEGRAM_BOT_TOKEN=7:x\nTELEGRAM_ALLOWED_USERS=42\n")
    assert finding() is None
    file = agent.home / "config.yaml"
    file.write_text("streaming: {enabled: true}\ndisplay: {show_reasoning: true}\n")
    assert "(streaming)" in finding().detail and "(show_reasoning)" in finding().detail
    environ = {**agent.settings.environ, "PATH": os.environ["PATH"]}
    main(["public", "telegram", "--owner", "42", "--yes"], Settings(environ))
    assert finding() is None
    shown = yaml.safe_load(file.read_text())["display"]["platforms"]["telegram"]
    assert shown == {"streaming": False, "show_reasoning": False}
