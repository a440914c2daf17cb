import sqlite3
import stat
from contextlib import closing

import pytest
from hermes_gensyn_delphi.gate.budgets import DAY
from hermes_gensyn_delphi.lobby import lobby
from hermes_gensyn_delphi.lobby.history import History
from hermes_gensyn_delphi.lobby.message import Conversation
from lobby_rig import calls
from waiting import wait_until

ROOMY = "roles.guest = { turns_per_minute = 99, turns_per_day = 99, tokens_per_day = 1_000_000 }"


def on_disk(bot):
    return b"".join(file.read_bytes() for file in bot.data.glob("history.db*"))


def test_history_is_for_one_person_in_one_chat_and_outlasts_a_restart(bot):
    bot.policy(ROOMY)
    bot.say("ann", "canary", group="g")
    bot.restart()
    for user, where in (
        ("bob", {"group": "g"}),
        ("ann", {}),
        ("ann", {"group": "g", "thread": "t"}),
    ):
        bot.say(user, **where)
        assert "canary" not in bot.model.last
    bot.say("ann", group="g")
    assert "canary" in bot.model.last
    assert {stat.S_IMODE(x.stat().st_mode) for x in bot.data.glob("*.db*")} == {0o600}


@pytest.mark.parametrize("text", ["x " * 1900, "\U0001f600" * 3900, "short"])
def test_fiftieth_question_costs_at_most_twice_the_fifth(bot, text):
    bot.policy(ROOMY)
    bot.model.usage = None
    for number in range(1, 51):
        # The dearest case: a cheap start, long talk after it, and then the same question.
        # It has the same answer too, so that the two differ in their history alone.
        question, answer = (text, text) if 5 < number < 50 else ("short", "ok")
        bot.model.script += [calls(("delphi_compute_edge", {})), answer]
        bot.say("ann", question)
    costs = [event["tokens"] for event in bot.events("turn")]
    assert len(costs) == 50 and all(costs) and costs[49] <= 2 * costs[4]


def test_new_forgets_this_conversation_at_once_and_leaves_no_trace(bot):
    bot.say("ann", "canary")
    bot.say("ann", "elsewhere", group="g")
    new, after = bot.post("ann", "/new"), bot.post("ann")
    assert "forgotten" in new.text and after.text == "ok" and "canary" not in bot.model.last
    assert b"canary" not in on_disk(bot) and b"elsewhere" in on_disk(bot)


def test_new_during_a_turn_keeps_nothing_of_that_turn(bot):
    bot.model.hold()
    running = bot.post("ann", "canary")
    bot.model.wait_for()
    bot.say("ann", "/new")
    bot.model.release()
    assert running.text == "" and b"canary" not in on_disk(bot)


def test_history_ends_after_its_days(tmp_path):
    now = [0.0]
    history, ann = History(tmp_path, lambda: now[0]), Conversation("chat:ann", "c", "")
    with history.adding(ann, 7) as add:
        add("question", "answer")
    now[0] = 7 * DAY - 1
    assert len(history.messages(ann, 7)) == 2
    now[0] = 7 * DAY
    assert history.messages(ann, 7) == []
    history.close()


def test_old_history_is_deleted_even_if_nobody_writes(bot, monkeypatch):
    bot.say("ann", "canary")
    bot.policy("gateway.history_days = 0")
    monkeypatch.setattr(lobby, "TYPING_SECONDS", 0.01)
    bot.restart()
    wait_until(lambda: b"canary" not in on_disk(bot))
    bot.say("ann", "canary")
    assert b"canary" not in on_disk(bot)


def test_file_of_a_newer_release_is_left_alone_and_the_owner_is_told(bot):
    bot.say("ann", "canary")
    bot.restart()
    with closing(sqlite3.connect(bot.data / "history.db")) as database:
        database.execute("PRAGMA user_version = 2")
    assert "cannot answer" in bot.say("ann") and "version 2" in bot.alerts[0]
    assert b"canary" in on_disk(bot)


def test_ids_that_are_not_valid_text_are_stored(bot):
    assert bot.say("ann", "a\ud800b", group="\ud800") == "ok"
