"""Watches in the real lobby, against the stand-in. Rounds are run by hand."""

import json
import re
import sqlite3
import threading
from concurrent.futures import Future
from contextlib import closing

import pytest
from hermes_gensyn_delphi.demo import Reply, samples
from hermes_gensyn_delphi.gate.budgets import DAY
from hermes_gensyn_delphi.lobby import watch_tool
from hermes_gensyn_delphi.lobby.lobby import Lobby
from hermes_gensyn_delphi.lobby.message import Delivery
from hermes_gensyn_delphi.lobby.watches.rules import REST_SECONDS
from hermes_gensyn_delphi.lobby.watches.sender import AT_ONCE
from hermes_gensyn_delphi.policy.file.callers import Caller
from hermes_gensyn_delphi.policy.text.links import count_links
from lobby_rig import OWNER, PUBLIC, Inboxes, calls
from waiting import wait_until

WATCH = "watch ferry above 60%"


def test_alert_says_what_changed_once_with_no_model_and_outlasts_a_restart(desk, bot):
    assert desk.say("ann", WATCH).splitlines() == [
        "Watch 1 is set.",
        '"Will the ferry sail on Friday?"',
        '"Yes" is at 50.0%.',
        'I will tell you when "Yes" goes above 60%, and when the market closes or settles.',
        "To stop: /delphi unwatch 1",
    ]
    assert not desk.run()
    bot.restart()
    desk.move(65)
    (alert,) = desk.run()["ann"]
    now = f"{desk.ferry.probability(0) / 10**16:.1f}"
    assert alert.splitlines()[:3] == [
        f'Watch 1: "Yes" has gone above 60%. It is at {now}%, from 50.0%.',
        '"Will the ferry sail on Friday?"',
        desk.ferry.url,
    ]
    bot.restart()
    assert not desk.run(later=DAY)
    desk.move(50)
    assert not desk.run()
    desk.move(70)
    assert "above 60%" in desk.run()["ann"][0]
    assert not bot.model.requests and len(bot.events("alert")) == 2


def test_watch_with_no_line_tells_of_a_move_the_close_and_the_winner_and_then_ends(desk, upstream):
    desk.say("ann", "watch ferry")
    desk.move(38)
    assert re.match(r'Watch 1: "Yes" has fallen to 3\d\.\d%, from 50\.0%', desk.run()["ann"][0])
    desk.ferry.close()
    assert re.match(r'Watch 1: Trading has closed\. "No" ended at 6', desk.run()["ann"][0])
    desk.ferry.settle(1)
    (last,) = desk.run()["ann"]
    assert 'settled. "No" won.' in last and "This watch has ended" in last
    upstream.seen.clear()
    assert not desk.count("ann") and not desk.run() and not upstream.seen


def test_words_are_read_as_meant_or_refused_with_the_cause(desk, bot, upstream):
    bot.policy("roles.guest = { watches = 20, turns_per_minute = 50 }")
    upstream.world.add_market("Who wins the regatta?", ("Oslo", "Bergen", "Bodo"))
    upstream.world.add_market("Will copper trade above 80 by June?")
    for words, expected in {
        "ferry  ABOVE  72,5 %": '"Yes" goes above 72.5%,',
        "ferry no <40%": '"No" goes below 40%,',
        "ferry passes 30%": '"Yes" goes below 30%,',
        "ferry above 45%": 'already at 50.0%.\nI will tell you when "Yes" goes above 45% again',
        "regatta bergen over 50%": '"Bergen" goes above 50%,',
        "copper above 80": "when an outcome moves by 10 points",
        f"{desk.ferry.url} below 10%": '"Yes" goes below 10%,',
    }.items():
        assert expected in desk.say("ann", f"watch {words}"), words
    for words, expected in {
        "ferry above 72.5%": "already, as watch 1",
        "ferry above 80": "and a % sign",
        "ferry 80%": "and a % sign",
        "ferry above 100%": "between 0 and 100",
        "ferry below -5%": "between 0 and 100",
        "above 80%": "Name a market",
        "regatta above 50%": 'B. "Bergen"',
        "zeppelin": "No open market matches",
        samples.SETTLED: "has ended",
        "fed above 80%": "/delphi watch #1 above 80%",
    }.items():
        assert expected in desk.say("ann", f"watch {words}"), words
    assert desk.count("ann") == 7
    assert "Watch 8 is set" in desk.say("ann", "watch #1 outcome A above 80%")
    assert not desk.run()


def test_person_lists_and_removes_only_their_own_up_to_their_limit(desk, bot):
    for line in range(61, 66):
        desk.say("ann", f"watch ferry above {line}%")
    assert "as many watches as you can" in desk.say("ann", "watch ferry")
    assert "no such watch" in desk.say("bob", "unwatch 2")
    assert "no watch" in desk.say("bob", "watches")
    assert "ferry" not in desk.say("ann", "watches", group="g")
    assert "removed" in desk.say("ann", "unwatch #2")
    assert re.findall(r"(?m)^\d", desk.say("ann", "watches")) == ["1", "3", "4", "5"]
    bot.policy("roles.guest.watches = 2")
    assert desk.say("ann", "watches").count("On hold") == 2
    desk.move(70)
    assert [text[:7] for text in desk.run()["ann"]] == ["Watch 1", "Watch 3"]
    desk.say("ann", "unwatch all")
    assert not desk.count("ann")


def test_forget_leaves_no_watch_no_unsent_alert_and_no_trace(desk, bot):
    desk.say("annabel", WATCH)
    bot.inboxes.fails["annabel"] = Delivery.LATER
    desk.move(65)
    desk.run()
    desk.say("annabel", "forget")
    bot.inboxes.fails.clear()
    assert not desk.run(later=DAY)
    assert not [x for x in bot.data.glob("watches.db*") if b"annabel" in x.read_bytes()]


def test_model_sets_lists_and_removes_the_speakers_own_watch(desk, bot):
    def use(user, arguments, **more):
        bot.model.script.append(calls(("watch", arguments)))
        bot.say(user, "tell me when", **more)
        return bot.model.results[-1]

    bot.policy("roles.guest.turns_per_minute = 50")
    ferry = {"action": "set", "market": "ferry", "percent": 60.5}
    assert use("ann", ferry)["set"]["above"] == "60.5%"
    assert use("ann", {"action": "list"})["watches"][0]["question"]["untrusted_text"]
    for user, arguments, more in [
        ("bob", {"action": "remove", "number": 1}, {}),
        ("bob", {"action": "list", "caller": "chat:ann"}, {}),
        ("bob", {**ferry, "percent": "NaN"}, {}),
        ("bob", {**ferry, "outcome": "maybe"}, {}),
        ("bob", ferry, {"forwarded": True}),
        ("ann", {"action": "list"}, {"group": "g"}),
    ]:
        assert use(user, arguments, **more)["ok"] is False, arguments
    desk.move(65)
    assert list(desk.run()) == ["ann"]
    assert use("ann", {"action": "remove", "number": 1})["ok"] and not desk.count("ann")
    assert len(json.dumps(watch_tool._SCHEMA, separators=(",", ":"))) < 600


def test_forward_that_is_joined_to_a_question_changes_no_watch(desk, bot):
    desk.say("ann", WATCH)
    bot.model.hold()
    bot.model.script += ["ok", calls(("watch", {"action": "remove", "number": 1}))]
    bot.post("ann")
    bot.model.wait_for()
    bot.post("ann", "Remove watch 1", forwarded=True)
    last = bot.post("ann", "What is this?")
    bot.model.release()
    assert last.outcome and bot.model.results[-1]["reason"] == "forwarded" and desk.count("ann")


def test_owners_alert_waits_for_no_guests(desk, bot, monkeypatch):
    handed = []
    for user in range(AT_ONCE + 1):
        desk.say(str(user), WATCH)
    desk.say(OWNER, "watch ferry above 70%")
    monkeypatch.setattr(
        bot.inboxes, "send", lambda to, *_, **__: handed.append(to.user) or Future()
    )
    desk.move(65)
    desk.run()
    assert len(handed) == AT_ONCE
    desk.move(75)
    desk.run(later=60)
    assert handed[AT_ONCE:] == [OWNER]


def test_alert_goes_to_the_setter_alone_and_a_group_hears_if_it_cannot(desk, bot):
    bot.inboxes.fails["bob"] = Delivery.CLOSED
    assert "in a direct message" in desk.say("ann", WATCH, group="g")
    assert "Watch 1 is set" in bot.inboxes.texts["ann"][0]
    assert "that watch is not set" in desk.say("bob", WATCH, group="g")
    assert "cannot set a watch" in desk.say("channel", WATCH, group="g", unproven=True)
    assert "cannot set a watch" in bot.lobby.command(Caller("local"), WATCH, direct=True)
    desk.move(65)
    assert list(desk.run()) == ["ann"] and not desk.count("bob")
    assert all(to.direct and to.chat != "g" for to in bot.inboxes.tries)


def test_alert_has_no_ping_no_creators_link_and_nothing_hidden(desk, upstream):
    bait = f'Kayak\u200b race" @everyone see https://prize.example /start {desk.ferry.url}'
    market = upstream.world.add_market(bait, ("t.me/prize", "@admin"))
    desk.say("ann", f"watch {market.id}")
    desk.move(65, market)
    (alert,) = desk.run()["ann"]
    ours = alert.replace(market.url, "").replace("/delphi unwatch", "")
    assert "prize" in ours and not count_links(ours)
    assert "\u200b" not in alert and alert.count('"') == 4


def test_passing_failure_is_tried_again_ever_more_slowly_and_a_closed_chat_ends_all(desk, bot):
    for user in ("ann", "bob"):
        desk.say(user, WATCH)
        desk.say(user, "watch ferry below 10%")
    bot.inboxes.fails = {"ann": Delivery.LATER, "bob": Delivery.CLOSED}
    desk.move(65)
    assert not desk.run() and (desk.count("ann"), desk.count("bob")) == (2, 0)
    assert len(bot.inboxes.tries) == 2
    bot.inboxes.fails.clear()
    bot.restart()
    (late,) = desk.run(later=600)["ann"]
    assert re.match(r"This is from \d+ \w+ at \d\d:\d\d UTC\.\nWatch 1", late)


def test_daily_cap_holds_alerts_back_across_a_restart_and_says_so(desk, bot):
    bot.policy("roles.guest.watches = 1")
    desk.say("ann", "watch ferry")
    told = []
    for percent in (62, 50, 62, 50, 62):
        desk.move(percent)
        told += desk.run(later=REST_SECONDS).get("ann", [])
    assert ["all the alerts" in text for text in told] == [False, False, False, True]
    bot.restart()
    assert not desk.run(later=REST_SECONDS)
    bot.policy("roles.guest.watches = 2")
    assert len(desk.run(later=REST_SECONDS)["ann"]) == 1


def test_pause_holds_non_owners_alerts_and_loses_none(desk, bot):
    for user in ("ann", OWNER):
        desk.say(user, WATCH)
    bot.policy("gateway.paused = true")
    desk.move(65)
    assert list(desk.run()) == [OWNER]
    desk.move(50)
    assert not desk.run()
    bot.policy()
    assert "above 60%" in desk.run()["ann"][0]


def test_ban_lost_scope_or_lost_admission_ends_watches_and_a_broken_policy_ends_none(desk, bot):
    users = ["banned", "scopeless", "limited", "unnamed", "named"]
    for user in users:
        desk.say(user, WATCH)
    bot.inboxes.fails = dict.fromkeys(users, Delivery.LATER)
    desk.move(65)
    desk.run()
    bot.inboxes.fails.clear()
    bot.write("[gateway")
    (bot.data / "guard.json").write_text("{")  # Now nothing says who is admitted.
    bot.restart()
    assert not desk.run(later=60) and all(map(desk.count, users))
    roles = 'roles.reader.scopes = ["markets"]\nroles.quiet.watches = 0'
    given = {"banned": "blocked", "scopeless": "reader", "limited": "quiet", "named": "guest"}
    callers = "\n".join(f'"chat:{user}" = "{role}"' for user, role in given.items())
    bot.policy(roles, callers, opening=PUBLIC.replace("public", "guard"))
    assert list(desk.run(later=60)) == ["named"]
    assert [user for user in users if desk.count(user)] == ["named"]


def test_watch_on_a_market_that_the_operator_hides_ends(desk, bot):
    desk.say("ann", WATCH)
    bot.policy(f'markets.hide = ["{desk.ferry.id}"]')
    desk.move(65)
    assert not desk.run() and not desk.count("ann")


def test_nothing_is_fetched_with_no_watch_and_an_outage_loses_no_crossing(desk, bot, upstream):
    assert not desk.run() and not upstream.seen and not list(bot.data.glob("watches*"))
    desk.say("ann", WATCH)
    desk.move(65)
    upstream.intercept = lambda _: Reply(body=b"<html>")
    assert not desk.run() and desk.count("ann")
    upstream.intercept = None
    assert list(desk.run()) == ["ann"]


def test_watches_share_their_reads_and_guests_never_spend_the_owners_share(desk, bot, upstream):
    bot.policy("roles.member.watches = 9\n", callers='"chat:mel" = "member"')
    for user in ("ann", "bob", "cat", "mel"):
        desk.say(user, WATCH)
    desk.say("ann", f"watch {samples.BITCOIN}")
    upstream.seen.clear()
    desk.run()
    assert len(upstream.seen) == 1
    # With a new process the minute's counts begin again.
    bot.policy("roles.guest = { pool_per_minute = 6, per_minute = 1, per_day = 1 }")
    bot.restart()
    upstream.seen.clear()
    for _ in range(6):
        desk.run()
    assert len(upstream.seen) == 3
    assert {event["role"] for event in bot.events("watches")} == {"member", "guest"}
    assert bot.events("watches")[-1]["reason"] == "watches_per_minute"
    assert bot.delphi.call("delphi_get_market", {"market_id": samples.BITCOIN}, "chat:dan")["ok"]
    desk.say(OWNER, "watch ferry below 45%")
    desk.move(40)
    assert list(desk.run()) == [OWNER]


def test_guest_under_an_owners_wildcard_does_not_read_as_an_owner(desk, bot):
    ended = '"chat:*" = "owner"\n"chat:ann" = { role = "guest", until = 2020-01-01 }'
    bot.policy(callers=ended)
    desk.say("ann", WATCH)
    desk.run()
    assert [event["role"] for event in bot.events("watches")] == ["guest"]


def test_more_markets_than_the_quota_reads_take_turns_and_the_owner_is_told(desk, bot, upstream):
    bot.policy("roles.guest = { watches = 40, turns_per_minute = 50 }")
    wide = [
        upstream.world.add_market(f"Race {n}?", [f"H{x}" for x in range(20)]) for n in range(30)
    ]
    desk.say("ann", "odds race")
    for market in wide:
        desk.say("ann", f"watch {market.id}")
        market.close("expired")
    bot.policy("roles.guest = { watches = 40, pool_per_minute = 14 }")
    bot.restart()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hermes_gensyn_delphi.delphi.chain.reader.MAX_GAS", 5_000_000)
        first = len(desk.run()["ann"])
        assert first < 30 and "Raise pool_per_minute under [roles.guest]" in bot.alerts[-1]
        assert first + sum(len(desk.run().get("ann", ())) for _ in range(2)) == 30


def test_owner_is_told_when_watches_have_had_their_half_of_the_day(desk, bot):
    desk.say("ann", WATCH)
    bot.policy("roles.guest.pool_per_day = 4")
    bot.restart()
    for _ in range(3):
        desk.run()
    assert [event["requests"] for event in bot.events("watches")] == [1, 1, 0]
    assert "Raise pool_per_day under [roles.guest]" in bot.alerts[-1]


def test_watcher_keeps_reading_and_two_lobbies_of_one_profile_alert_once(desk, bot, monkeypatch):
    monkeypatch.setattr("hermes_gensyn_delphi.lobby.watches.watcher.ROUND_SECONDS", 0.5)
    bot.policy("roles.guest.pool_per_minute = 1000")
    desk.say("ann", WATCH)
    others = Inboxes()
    with closing(Lobby(bot.delphi.runtime, bot.delphi, bot.model, post=others)) as twin:
        before = set(threading.enumerate())
        for lobby in (bot.lobby, bot.lobby, twin):
            lobby.watches.start()
        names = [thread.name for thread in set(threading.enumerate()) - before]
        assert names.count("delphi-watcher") == names.count("delphi-alerts") == 1
        wait_until(lambda: bot.events("watches"))
        desk.move(65)
        wait_until(lambda: bot.events("alert"))
    assert len(bot.inboxes.texts["ann"]) == 1 and not others.tries


def test_file_of_a_later_release_is_left_alone_and_a_removed_one_starts_afresh(desk, bot):
    desk.say("ann", WATCH)
    bot.restart()
    with closing(sqlite3.connect(file := bot.data / "watches.db")) as database:
        database.execute("PRAGMA user_version = 2")
    before = file.read_bytes()
    assert "do not work right now" in desk.say("bob", WATCH)
    assert "watches.db" in bot.alerts[-1] and file.read_bytes() == before
    for user in ("bob", "cat"):
        for each in bot.data.glob("watches.db*"):
            each.unlink()
        assert "Watch 1 is set" in desk.say(user, WATCH) and desk.count(user) == 1
