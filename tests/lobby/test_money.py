"""What the lobby's tokens cost, the cap on it, and what the owner is shown."""

import json

import pytest
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate import money
from hermes_gensyn_delphi.gate.budgets import Unit
from hermes_gensyn_delphi.gate.quota import Quotas
from hermes_gensyn_delphi.lobby.model import ProviderError, Usage
from hermes_gensyn_delphi.lobby.turn import FIRST_QUESTION_TOKENS
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import parse
from lobby_rig import calls
from waiting import wait_until

PRICE = "gateway.price = { input = 3.0, cached = 0.3, output = 15.0 }\n"
USAGE = Usage(4000, 10_000, 1000)  # 0.012 + 0.003 + 0.015
MEMBER = '"chat:mia" = "member"'


def capped(amount, more=""):
    return f"{PRICE}roles.guest.pool_spend_per_day = {amount}\n{more}"


def left(bot, unit):
    policy = bot.delphi.runtime.policy()
    return min(bot.delphi.runtime.quotas.left(policy, decide(policy, "chat:x"), unit).values())


def test_each_kind_of_token_has_its_price_and_a_new_price_rewrites_no_history(bot, capsys):
    bot.model.usage = USAGE
    bot.say("early")
    bot.policy(f"{PRICE}[roles.member]", MEMBER)
    bot.model.script.append(calls(("delphi_compute_edge", {})))
    assert (bot.say("ann"), bot.say("mia")) == ("ok", "ok")
    assert [x.get("cost") for x in bot.events("turn")] == [None, 0.06, 0.03]
    bot.policy(PRICE.replace("15.0", "99"))
    stats = bot.owner("stats")
    assert "Cost: 0.09, without 15,000 tokens that had no price" in stats
    assert "- guest: 0.06\n- member: 0.03" in stats and "cost 0.06, refused" in stats
    assert main(["audit", "--json"], bot.settings) == 0
    summary = json.loads(capsys.readouterr().out)
    kinds = [summary[f"{kind}_tokens"] for kind in ("input", "cached", "output")]
    assert (summary["cost"], kinds) == (0.09, [16_000, 40_000, 4000])


def test_the_cap_stops_a_role_outlasts_a_restart_and_spares_the_members(bot):
    bot.policy(capped(0.2, "roles.member.pool_spend_per_day = 5"), MEMBER)
    bot.model.usage = Usage(0, 0, 2000)
    replies = [bot.say(f"u{n}") for n in range(8)]
    assert replies[:5] == ["ok"] * 5 and "This bot has reached its limit" in replies[5]
    assert len(bot.model.requests) == 5 and bot.events()[-1]["reason"] == "pool_spend_per_day"
    assert "0.15 of 0.20 in money" in bot.owner("stats")
    assert any("pool_spend_per_day under [roles.guest]" in alert for alert in bot.alerts)
    bot.restart()
    assert "reached its limit" in bot.say("late") and bot.say("mia") == "ok"


def test_turns_in_flight_do_not_pass_the_cap(bot):
    bot.policy(capped(0.2))
    bot.model.usage = Usage(1000, 0, 3000)
    bot.model.hold()
    posts = [bot.post(f"u{n}") for n in range(16)]
    wait_until(lambda: len(bot.model.requests) + sum(x.done.done() for x in posts) == 16)
    bot.model.release()
    assert 0 < sum(post.text == "ok" for post in posts) * 0.048 <= 0.2


def test_a_refusal_or_a_failed_request_keeps_neither_money_nor_tokens(bot):
    bot.policy(capped(0.01))
    assert "more than your limit" in bot.say("ann")
    bot.policy(capped(1))
    bot.model.script.append(ProviderError("HTTP 500"))
    assert "could not answer" in bot.say("bob")
    bot.policy(capped(1, "roles.guest.tokens_per_day = 9000000"))  # so that the pool is the least
    assert (left(bot, Unit.MONEY), left(bot, Unit.TOKENS)) == (1_000_000, 5_000_000)


@pytest.mark.parametrize("usage", [None, Usage(5000, 0, -4000)])
def test_a_missing_or_false_figure_is_priced_by_the_bytes(bot, usage):
    bot.policy(capped(1))
    bot.model.usage = usage
    bot.say("ann")
    cost = money.millionths(bot.events("turn")[-1]["cost"])
    assert cost == 1_000_000 - left(bot, Unit.MONEY)
    assert cost == pytest.approx(len(bot.model.last) / 4 * 3, rel=0.15)


def test_a_turn_that_ends_in_a_fault_is_still_in_the_cost(bot):
    bot.policy(PRICE)
    bot.model.usage = USAGE
    bot.model.script += [calls(("delphi_compute_edge", {})), KeyError("a fault")]
    assert "cannot answer" in bot.say("ann") and "Cost: 0.03\n" in bot.owner("stats")


def test_doctor_and_the_manual_know_what_a_first_question_reserves(bot):
    bot.policy("roles.guest.tokens_per_day = 9000000")
    bot.model.hold()
    bot.post("ann")
    bot.model.wait_for()
    assert 5_000_000 - left(bot, Unit.TOKENS) == pytest.approx(FIRST_QUESTION_TOKENS, rel=0.1)


def test_a_raid_cannot_spend_the_days_money_at_once(tmp_path):
    policy, now = parse(capped(30).encode()), [0.0]
    quotas = Quotas(None, tmp_path, lambda: now[0])

    def ask(caller):
        return quotas.reserve(policy, decide(policy, caller), 500_000, Unit.MONEY)

    refusals = [ask(f"chat:{n}") for n in range(60)]
    assert refusals.count(None) == 21 and refusals[-1].code == "pool_tokens_pace"
    now[0] += 3600
    assert ask("chat:newcomer") is None
    quotas.close()


def test_a_persons_alerts_outlast_a_restart(tmp_path):
    policy = parse(b"roles.guest.watches = 1")
    for expected in (4, 0):
        quotas = Quotas(None, tmp_path)
        sent = [quotas.reserve(policy, decide(policy, "chat:a"), 1, Unit.ALERTS) for _ in range(5)]
        assert sent.count(None) == expected
        quotas.close()


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (0, "0.00"),
        (7, "0.000007"),
        (12_345, "0.0123"),
        (500_000, "0.50"),
        (1234 * 10**6, "1,234.00"),
    ],
)
def test_no_amount_is_shown_as_nothing(amount, text):
    assert money.shown(amount) == text


def test_searches_that_found_nothing_are_counted_without_their_words(bot):
    searches = [{"query": "zzcanary"}, {"query": "fed"}, {"category": "none-such"}]
    for arguments in searches:
        assert bot.delphi.call("delphi_search_markets", arguments, "chat:ann")["ok"]
    assert "Searches: 2, of which 1 found nothing" in bot.owner("stats")
    assert "canary" not in str(bot.events())


def test_health_shows_a_pause(bot):
    assert "PAUSED" not in bot.owner("health")
    bot.policy('gateway.paused = true\ngateway.pause_notice = "Back at noon."')
    (line,) = [x for x in bot.owner("health").splitlines() if x.startswith("PAUSED")]
    assert "/delphi resume" in line and "Back at noon." in line
