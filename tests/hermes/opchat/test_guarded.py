"""The lobby answers a guarded chat, in a gateway whose agent has every tool and admits nobody."""

import json
import re

import pytest
from chat_operator import operator_in
from hermes_gensyn_delphi.chat.inbox import MAX_ATTEMPTS
from hermes_gensyn_delphi.demo import StandIn
from hermes_model import Call, Fail, Pause
from waiting import wait_until

pytestmark = pytest.mark.gateway

GUARDED = '[gateway]\nguard = ["opchat"]\n'


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with StandIn() as upstream, operator_in(tmp_path_factory.mktemp("guarded"), upstream) as made:
        made.hermes.configure({"platform_toolsets": None, "known_plugin_toolsets": None})
        made.hermes.write_policy(GUARDED)
        (made.hermes.home / "SOUL.md").write_text("canary-soul")
        made.start()
        yield made


def test_thread_gets_the_lobby_and_nothing_of_it_enters_hermes(running):
    script = running.model.script(
        Call("terminal", command="cat SOUL.md"), Call("delphi_list_markets", limit=2), "Two."
    )
    token = running.send(script.prompt)
    assert running.answered(token) == ["Two."]
    assert [result["ok"] for result in script.results] == [False, True]
    assert {tool.partition("_")[0] for tool in script.offered} == {"delphi"}
    assert "canary" not in json.dumps(script.requests)
    assert all(re.fullmatch(r"opchat:[0-9a-f]{16}", x) for x in running.hermes.callers())
    kept = b"".join(file.read_bytes() for file in running.hermes.home.glob("state.db*"))
    assert script.prompt.encode() not in kept

    same, other = running.model.script("Again."), running.model.script("Hello.")
    running.answered(running.send(same.prompt, token), 2)
    running.answered(running.send(other.prompt))
    assert script.prompt in json.dumps(same.requests)
    assert script.prompt not in json.dumps(other.requests)


def test_message_that_starts_with_a_slash_is_a_question(running):
    script = running.model.script("Yes, you may.")
    token = running.send(f"/tmp is full. May I empty it? {script.prompt}")
    assert running.answered(token) == ["Yes, you may."]


def test_message_that_the_lobby_does_not_answer_stays_in_the_inbox(running):
    scripts = blank, failed = (
        running.model.script("\u200b"),
        running.model.script(Fail(500, "down")),
    )
    tokens = [running.send(script.prompt) for script in scripts]
    thread = running.waiting(failed.prompt).thread
    running.logs(f"chat thread {thread} failed")
    assert running.waiting(failed.prompt).attempts < MAX_ATTEMPTS
    running.served.inbox.reply(thread, "From a person.")
    wait_until(lambda: running.waiting(blank.prompt).attempts == MAX_ATTEMPTS, "giving up")
    assert [running.replies(token) for token in tokens] == [[], ["From a person."]]


def test_lost_policy_does_not_hand_the_chat_to_hermes(running):
    script = running.model.script("Back again.")
    try:
        (running.hermes.data / "policy.toml").unlink()
        running.logs("The policy file is unusable")
        token = running.send(script.prompt)
        assert running.waiting(script.prompt).attempts == 0
    finally:
        running.hermes.write_policy(GUARDED)
    assert running.answered(token) == ["Back again."]


def test_after_a_crash_each_message_is_answered_once(running):
    hermes, pause = running.hermes, Pause("Answered after the crash.")
    limited = running.send("within the limit")
    running.answered(limited)
    try:
        hermes.write_policy(f"{GUARDED}[roles.guest]\nturns_per_day = 1")
        running.send("past the limit", limited)
        running.logs(f"chat thread {running.waiting('past the limit').thread} failed")
    finally:
        hermes.write_policy(GUARDED)
    cut = running.send(running.model.script(pause).prompt)
    pause.wait()
    hermes.stop_gateway(kill=True)
    pause.resume()
    running.send("sent while Hermes was down", cut)
    running.start()
    assert running.answered(cut, 2) == ["Answered after the crash.", "ok"]
    assert running.answered(limited, 2) == ["ok", "ok"]
    assert all(message.attempts == MAX_ATTEMPTS for message in running.served.inbox.waiting())
