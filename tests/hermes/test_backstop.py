"""Hermes's agent asks no model for a non-owner, on a bot whose allowlist release 1.1 left open."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hermes_gensyn_delphi.gate.access import PolicyWatcher
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.hermes import backstop, host
from hermes_gensyn_delphi.hermes.backstop import ScheduledJob, doubtful_jobs
from hermes_gensyn_delphi.hermes.identity import Callers
from hermes_model import Call, Pause
from hermes_run import PYTHON, TOOLSETS, Hermes
from waiting import wait_until

OWNER = '[callers]\n"testchat:owner" = "owner"\n'
GUARDED = f'[gateway]\nguard = ["testchat"]\n{OWNER}'
# Hermes's own function stores them, with the origin that its tool gave a job under release 1.1.
SCHEDULE = """
import json, sys
from cron import jobs
for prompt, origin in json.loads(sys.argv[1]):
    deliver = "origin" if origin else "local"
    jobs.trigger_job(jobs.create_job(prompt, "every 1d", deliver=deliver, origin=origin)["id"])
"""


def origin(user, platform="testchat"):
    place = {"platform": platform, "chat_id": f"dm-{user}", "chat_name": user, "thread_id": None}
    return {**place, "user_id": user}


ORIGINS = {
    "guest": origin("scheduler"),
    "nameless": {**origin("nameless"), "user_id": None},
    "owner": origin("owner"),
    "unguarded": origin("7", "signal"),
    "terminal": None,
}


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    """Killed during a guest's turn and the owner's, and started again with the guard on."""
    with Hermes(tmp_path_factory.mktemp("backstop")) as hermes:
        chat, model = hermes.add_chat([*TOOLSETS, "delegation", "no_mcp"]), hermes.model
        plugin = hermes.home / "plugins" / "fault"
        plugin.mkdir()
        support = Path(__file__).parents[1] / "support"
        shutil.copy(support / "hermes_fault_plugin.py", plugin / "__init__.py")
        (plugin / "plugin.yaml").write_text("name: fault\n")
        hermes.configure({"plugins": {"enabled": [*hermes.config["plugins"]["enabled"], "fault"]}})
        hermes.write_policy(OWNER)
        hermes.start_gateway()
        pauses = {user: Pause("Too late.") for user in ("crashed", "owner")}
        cut = {user: model.script(pause) for user, pause in pauses.items()}
        for user, pause in pauses.items():
            chat.post(user, cut[user].prompt)
            pause.wait()
        hermes.stop_gateway(kill=True)
        for pause in pauses.values():
            pause.resume()
        model.requests.clear()

        hermes.write_policy(GUARDED)
        jobs = {name: model.script(f"The job of {name}.") for name in ORIGINS}
        due = json.dumps([(jobs[name].prompt, place) for name, place in ORIGINS.items()])
        hermes.run(due, command=[PYTHON, "-P", "-c", SCHEDULE]).check_returncode()
        hermes.start_gateway()
        yield SimpleNamespace(hermes=hermes, chat=chat, model=model, cut=cut, jobs=jobs)


def stopped(bot):
    """The callers whom the audit trail says were stopped."""
    lines = "".join(x.read_text() for x in bot.hermes.data.glob("audit.jsonl")).splitlines()
    events = [x for x in map(json.loads, lines) if x["reason"] == "backstop"]
    return {x["caller"] for x in events if x["decision"] == "refused"}


def was_sent(bot, script):
    return script.prompt in json.dumps(bot.model.requests)


def is_answered(bot, user):
    """Hermes shows no hook an event that it calls internal, so this one passes every door."""
    script = bot.model.script("From the agent.")
    text = bot.chat.ask(user, script.prompt, internal=True).text
    assert was_sent(bot, script) == ("From the agent." in text)
    return was_sent(bot, script)


def told(bot, words):
    return sum(words in text for text in bot.chat.sent("text", "dm-owner"))


@pytest.mark.gateway
def test_after_a_crash_only_the_owners_turn_is_resumed(bot):
    wait_until(lambda: was_sent(bot, bot.cut["owner"]), "the owner's resumed turn")
    wait_until(lambda: "testchat:crashed" in stopped(bot) or was_sent(bot, bot.cut["crashed"]))
    assert not was_sent(bot, bot.cut["crashed"])


@pytest.mark.gateway
def test_job_that_a_non_owner_made_gets_no_model_and_the_others_run(bot):
    file = bot.hermes.home / backstop.JOBS_FILE
    wait_until(lambda: all(job["last_run_at"] for job in json.loads(file.read_text())["jobs"]))
    ran = {name for name, script in bot.jobs.items() if was_sent(bot, script)}
    assert ran == {"owner", "unguarded", "terminal"}
    assert stopped(bot) >= {"testchat:scheduler", "testchat:dm-nameless"}
    assert bot.chat.sent("text", "dm-scheduler") == []
    assert wait_until(lambda: told(bot, "A scheduled job was stopped")) == 1

    effective = PolicyWatcher(Settings({"HERMES_HOME": str(bot.hermes.home)})).current()
    listed = [(job.creator, job.stopped) for job in doubtful_jobs(effective)]
    assert listed == [("testchat:scheduler", True), (None, True), (None, False)]


@pytest.mark.gateway
def test_message_that_passed_the_door_gets_no_model_and_the_owner_is_told_once(bot):
    assert not is_answered(bot, "ann") and not is_answered(bot, "bob")
    assert is_answered(bot, "owner")
    assert stopped(bot) >= {"testchat:ann", "testchat:bob"}
    assert wait_until(lambda: told(bot, "who is not an owner")) == 1


@pytest.mark.gateway
@pytest.mark.parametrize("policy", ["[gateway", None], ids=["broken", "lost"])
def test_backstop_holds_without_a_policy(bot, policy):
    try:
        if policy:
            bot.hermes.write_policy(policy)
        else:
            (bot.hermes.data / "policy.toml").unlink()
        assert not is_answered(bot, "cat") and is_answered(bot, "owner")
    finally:
        bot.hermes.write_policy(GUARDED)


@pytest.mark.gateway
def test_backstop_holds_when_its_own_code_fails(bot):
    def plant(function):
        order, done = f"1 fail {function}", bot.hermes.home / "fault.ack"
        (draft := bot.hermes.home / "fault.new").write_text(order)
        draft.replace(bot.hermes.home / "fault.txt")
        wait_until(lambda: done.exists() and done.read_text() == order, "the planted fault")

    try:
        plant("backstop:_refuses")
        assert not is_answered(bot, "dan") and is_answered(bot, "owner")
        assert "The backstop failed with RuntimeError" in bot.hermes.logs()
    finally:
        plant("")


@pytest.mark.gateway
def test_owner_keeps_subagents_background_turns_and_the_command_line(bot):
    child, background, typed = (bot.model.script("Done.") for _ in range(3))
    bot.chat.ask("owner", bot.model.script(Call("delegate_task", goal=child.prompt)).prompt)
    wait_until(lambda: child.requests, "the subagent's request")
    bot.chat.ask("owner", f"/bg {background.prompt}")
    wait_until(lambda: background.requests, "the background turn's request")
    assert bot.hermes.run("-z", typed.prompt).stdout.strip() == "Done."


@pytest.mark.gateway
@pytest.mark.parametrize("kind", ["subagent", "background"])
def test_work_that_someone_began_as_an_owner_stops_when_they_are_one_no_longer(bot, kind):
    pause = Pause(Call("delphi_get_positions"))
    work = bot.model.script(pause, "Never said.")
    parent = bot.model.script(Call("delegate_task", goal=work.prompt))
    try:
        bot.hermes.write_policy(f'{GUARDED}"testchat:{kind}" = "owner"')
        bot.chat.post(kind, parent.prompt if kind == "subagent" else f"/bg {work.prompt}")
        pause.wait()
    finally:
        bot.hermes.write_policy(GUARDED)
    before = bot.hermes.callers().count(f"testchat:{kind}")
    pause.resume()
    # One event is for the tool's call, and the next for the request that would have followed.
    wait_until(
        lambda: bot.hermes.callers().count(f"testchat:{kind}") > before + 1 or work.requests[1:]
    )
    assert len(work.requests) == 1


@pytest.fixture
def home(tmp_path, monkeypatch):
    settings = Settings({"HERMES_HOME": str(tmp_path)})
    settings.data_dir().mkdir(parents=True)
    settings.policy_path()[0].write_text(GUARDED)
    (tmp_path / "cron").mkdir()
    monkeypatch.setattr(host, "current_home", lambda: tmp_path)
    policies, callers, registered = PolicyWatcher(settings), Callers(), {}
    profile = SimpleNamespace(policies=policies, alert=lambda *_: None)
    ctx = SimpleNamespace(register_middleware=registered.__setitem__)
    backstop.register(ctx, callers, lambda: profile)

    def reaches_model(platform, session_id="a_new_form_of_id", **hook):
        hook |= {"session_id": session_id, "platform": platform}
        callers.hooks()["pre_llm_call"](**hook)
        ask = registered["llm_execution"]
        return ask(request={}, next_call=lambda _: "sent", **hook) == "sent"

    jobs = tmp_path / backstop.JOBS_FILE
    return SimpleNamespace(jobs=jobs, policies=policies, reaches_model=reaches_model)


def test_job_that_cannot_be_found_is_stopped_only_if_it_may_be_a_non_owners(home):
    home.jobs.write_text(json.dumps({"jobs": [{"id": "a", "origin": origin("owner")}]}))
    assert home.reaches_model("cron", api_call_count=1)
    home.jobs.write_text(json.dumps({"jobs": [{"id": "b", "origin": origin("guest")}]}))
    assert not home.reaches_model("cron", api_call_count=1)
    assert home.reaches_model("cron", api_call_count=2)
    assert not home.reaches_model("cron", "cron_b_20260101_000000", api_call_count=2)


def test_turn_with_no_sender_is_stopped_only_on_a_guarded_platform(home):
    assert not home.reaches_model("testchat")
    assert all(map(home.reaches_model, ["signal", "cli", "curator", "subagent"]))


def test_turn_that_the_owner_hands_over_from_the_terminal_runs(home):
    assert home.reaches_model("testchat", sender_id="system:handoff")
    assert not home.reaches_model("testchat", sender_id="system:other")


JOB = {"id": "a", "name": "odds", "script": "a.sh", "origin": origin("guest")}


@pytest.mark.parametrize("stored", [{"jobs": [JOB, 7]}, [JOB], {"jobs": {"a": JOB}}])
def test_jobs_are_listed_from_each_form_of_the_file(home, stored):
    assert doubtful_jobs(home.policies.current()) == []
    home.jobs.write_text(json.dumps(stored), "utf-8-sig")
    assert doubtful_jobs(home.policies.current()) == [
        ScheduledJob("a", "odds", "testchat:guest", True, True)
    ]


def test_old_job_in_the_owners_direct_chat_is_the_owners(home):
    job = {"id": "a", "origin": {"platform": "testchat", "chat_id": "owner"}}
    home.jobs.write_text(json.dumps([job]))
    assert doubtful_jobs(home.policies.current()) == []
    assert home.reaches_model("cron", "cron_a_20260101_000000")


def test_unreadable_file_of_jobs_is_an_error(home):
    home.jobs.write_text('{"jobs": 7}')
    with pytest.raises(ValueError, match="no list of jobs"):
        doubtful_jobs(home.policies.current())
