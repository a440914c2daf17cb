"""What a crowd can take: threads, places in line, turns and tokens."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import lobby_rig
import pytest
from hermes_gensyn_delphi.gate.budgets import EXTRA_MESSAGES
from hermes_gensyn_delphi.gate.quota import shared
from hermes_gensyn_delphi.lobby.message import Outcome
from hermes_gensyn_delphi.lobby.model import Usage
from hermes_gensyn_delphi.lobby.scheduler import MAX_WAITING, PLACES_FOR_EACH_THREAD
from lobby_rig import OWNER, calls
from valkey_server import ValkeyServer
from waiting import wait_until

EDGE = ("delphi_compute_edge", {})


def test_turns_at_once_and_the_queue_are_bounded_and_commands_go_on(bot):
    bot.policy("gateway.concurrent_turns = 2")
    bot.model.hold()
    posts = [bot.post(f"u{n}") for n in range(100)]
    bot.model.wait_for(2)
    admitted = 2 + 2 * PLACES_FOR_EACH_THREAD
    for post in posts[admitted:]:
        assert "come back" in post.text and post.outcome is Outcome.LATER
    assert bot.say("u99") == ""
    assert "Role: guest" in bot.say("u99", "/delphi") and "/new" in bot.say("u99", "/help")
    assert len(bot.model.requests) == 2
    bot.model.release()
    assert {post.text for post in posts[:admitted]} == {"ok"}


def test_guests_take_neither_a_members_place_in_line_nor_every_thread(bot):
    members = [f"m{n}" for n in range(30)]
    listed = "\n".join(f'"chat:{name}" = "member"' for name in members)
    bot.policy("gateway.concurrent_turns = 3\n[roles.member]", listed)
    bot.model.hold()
    guests = [bot.post(f"u{n}") for n in range(100)]
    bot.model.wait_for(2)
    assert "come back" in guests[-1].text
    posts = [bot.post(name, "a member asks") for name in members]
    bot.model.wait_for()
    assert "a member asks" in bot.model.last and len(bot.model.requests) == 3
    bot.model.release()
    assert {post.text for post in posts} == {"ok"}
    assert sum(post.text == "ok" for post in guests) == 3 * (PLACES_FOR_EACH_THREAD + 1)


def test_a_free_thread_goes_to_each_role_in_turn(bot):
    bot.policy("gateway.concurrent_turns = 1\n[roles.member]", '"chat:ann" = "member"')
    bot.model.hold()
    guests = [bot.post(f"u{n}") for n in range(10)]
    bot.model.wait_for()
    member = bot.post("ann", "a member asks")
    bot.model.release()
    assert {post.text for post in (member, *guests)} == {"ok"}
    assert "a member asks" in str(bot.model.requests[:3])


def test_owner_in_a_group_waits_for_no_guest(bot):
    bot.policy("gateway.concurrent_turns = 1")
    bot.model.hold()
    for n in range(50):
        bot.post(f"u{n}")
    bot.model.wait_for()
    bot.post(OWNER, "the owner asks", group="g")
    bot.model.wait_for()
    assert "the owner asks" in bot.model.last


def test_messages_during_a_turn_wait_and_are_answered_together(bot):
    bot.model.hold()
    first = bot.post("ann", "one")
    bot.model.wait_for()
    later = [bot.post("ann", f"more {n}") for n in range(MAX_WAITING + 1)]
    assert "still answering" in later.pop().text and len(bot.model.requests) == 1
    bot.model.release()
    assert [post.text for post in (first, *later)] == ["ok", "", "", "ok"]
    said = [message["content"] for message in bot.model.requests[1]["messages"][1:]]
    assert said == ["one", "ok", "more 0\n\nmore 1\n\nmore 2"]


def test_waiting_messages_from_two_chats_are_not_mixed(bot):
    bot.model.hold()
    bot.post("ann", "one")
    bot.model.wait_for()
    posts = bot.post("ann", "canary"), bot.post("ann", "public", group="g")
    bot.model.release()
    assert [post.text for post in posts] == ["ok", "ok"] and "canary" not in bot.model.last


def test_stop_ends_ones_own_turn_and_nobody_elses(bot):
    bot.model.hold()
    mine, theirs = bot.post("ann", "forget this"), bot.post("bob")
    bot.model.wait_for(2)
    waiting = bot.post("ann", "and this")
    assert bot.say("eve", "/stop") == "Nothing is running."
    assert bot.say("ann", "/stop") == "Stopped."
    bot.model.release()
    assert (mine.text, waiting.text, theirs.text) == ("", "", "ok")
    bot.say("ann")
    assert [x["content"] for x in bot.model.requests[-1]["messages"][1:]] == ["hello"]


def test_closing_leaves_no_message_waiting_for_ever(bot):
    bot.policy("gateway.concurrent_turns = 1")
    bot.model.hold()
    posts = [bot.post(f"u{n}") for n in range(3)]
    bot.model.wait_for()
    bot.lobby.close()
    bot.model.release()
    assert {post.outcome for post in (*posts, bot.post("late"))} == {Outcome.LATER}


def test_commands_have_a_limit_too(bot):
    replies = [bot.say("ann", "/help") for _ in range(4 + EXTRA_MESSAGES + 3)]
    assert "Hello" in replies[-4] and "your limit" in replies[-3] and replies[-2:] == ["", ""]
    assert "Hello" in bot.say("bob", "/help")


def test_turn_past_a_limit_is_told_once_when_to_come_back(bot):
    replies = [bot.say("ann") for _ in range(6)]
    assert replies[:4] == ["ok"] * 4 and replies[5] == "" and len(bot.model.requests) == 4
    assert "You have reached your limit" in replies[4] and "seconds" in replies[4]
    assert bot.events()[-1]["reason"] == "turns_per_minute"


def test_model_that_never_stops_calling_tools_is_stopped(bot):
    bot.policy("roles.guest.steps_per_turn = 3")
    bot.model.script += [calls(*[EDGE] * 50)] * 9
    assert "too many steps" in bot.say("ann") and len(bot.model.requests) == 3
    assert len(bot.events("delphi_compute_edge")) == 16


def test_turns_in_flight_do_not_pass_the_pool(bot):
    bot.policy("roles.guest.pool_tokens_per_day = 30000")
    bot.model.usage = Usage(2000, 0, 2000)
    bot.model.hold()
    posts = [bot.post(f"u{n}") for n in range(16)]
    wait_until(lambda: len(bot.model.requests) + sum(x.done.done() for x in posts) == 16)
    bot.model.release()
    assert 0 < sum(post.text == "ok" for post in posts) * 4000 <= 30_000
    assert "This bot has reached its limit" in {x.text[:30] for x in posts}


def test_provider_that_counts_more_than_we_expect_is_allowed_for(bot):
    bot.policy("roles.guest.pool_tokens_per_day = 100000")
    bot.model.usage = Usage(30_000, 0, 0)
    bot.say("first")
    bot.model.hold()
    posts = [bot.post(f"u{n}") for n in range(8)]
    wait_until(lambda: len(bot.model.requests) - 1 + sum(x.done.done() for x in posts) == 8)
    bot.model.release()
    assert sum(post.text == "ok" for post in posts) == 2


@pytest.mark.parametrize("figure", [400_000, 10**30, -(10**6)])
def test_one_false_figure_from_the_provider_shuts_out_nobody_else(bot, figure):
    bot.model.usage = Usage(figure, 0, 0)
    assert bot.say("ann") == "ok"
    assert 0 < bot.events("turn")[-1]["tokens"] <= 400_000
    bot.model.usage = Usage(100, 0, 0)
    assert [bot.say("bob"), bot.say("bob")] == ["ok", "ok"]


def test_reservation_is_settled_to_what_was_spent_or_to_an_estimate(bot):
    bot.model.usage = Usage(100, 20, 3)
    bot.say("ann")
    assert "123 of 5,000,000 tokens" in bot.owner("stats")
    bot.model.usage = None
    bot.say("ann")
    assert bot.events("turn")[-1]["tokens"] == pytest.approx(len(bot.model.last) / 4, rel=0.05)


def test_request_that_can_never_fit_is_not_told_to_retry(bot):
    bot.policy("roles.guest.tokens_per_day = 100")
    post = bot.post("ann")
    assert "try again" not in post.text.lower() and post.outcome is Outcome.DROPPED


KILLED = """
import os, signal, sys
sys.path.insert(0, sys.argv[1])
from lobby_rig import Bot
bot = Bot(os.environ)
assert bot.say("ann") == "ok"
bot.model.hold()
bot.post("ann")
bot.model.wait_for()
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_turns_and_tokens_survive_kill_9_with_no_server(bot, environ):
    command = [sys.executable, "-P", "-c", KILLED, str(Path(lobby_rig.__file__).parent)]
    ended = subprocess.run(command, env={**os.environ, **environ}, check=False)
    assert ended.returncode == -signal.SIGKILL
    bot.policy("roles.guest.turns_per_day = 2")
    assert "reached your limit" in bot.say("ann")
    bot.policy("roles.guest.pool_tokens_per_day = 8000")  # The lost request stays reserved.
    assert "reached its limit" in bot.say("bob") and not bot.model.requests


def test_valkey_shares_turns_between_machines_and_its_outage_closes_the_lobby(
    bot, environ, tmp_path, monkeypatch
):
    monkeypatch.setattr(shared, "TIMEOUT", 30)
    other = lobby_rig.Bot({**environ, "HERMES_HOME": str(tmp_path / "other")})
    with ValkeyServer(tmp_path) as valkey:
        for each in (bot, other):
            each.policy(
                f'limits.store = "{valkey.url}"\ngateway.price = {{ input = 100, output = 100 }}\n'
                "roles.guest = { turns_per_day = 1, pool_spend_per_day = 1 }"
            )
        assert bot.say("ann") == "ok" and "reached your limit" in other.say("ann")
        assert "100 of 5,000,000 tokens" in other.owner("stats")
        assert "0.01 of 1.00 in money" in other.owner("stats")
        valkey.kill()
        assert bot.post("bob").outcome is Outcome.LATER and len(bot.model.requests) == 1
    other.close()
    assert "quota store is down" in bot.alerts[0]


def test_damaged_file_of_counts_refills_nothing(bot):
    (bot.data / "budgets.db").write_text("not a database " * 100)
    assert bot.post("ann").outcome is Outcome.LATER and not bot.model.requests
    assert "budgets.db" in bot.alerts[0]
