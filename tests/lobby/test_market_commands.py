"""The commands about markets, and how words become one market."""

import re
import time
from decimal import Decimal

import pytest
from hermes_gensyn_delphi.demo import Reply, address, samples
from hermes_gensyn_delphi.lobby.markets import amount, named_outcome, percent

TRADER = address("trader")
POLICY = "limits.per_minute = 900\nroles.guest = { per_minute = 100, pool_per_minute = 600 }\n"


@pytest.fixture(autouse=True)
def _no_model(bot):
    bot.policy(POLICY + "roles.scopeless.scopes = []", '"chat:scopeless" = "scopeless"')
    yield
    assert not bot.model.requests


def trade(upstream, question, outcome, shares, **more):
    market = upstream.world.add_market(question, **more)
    market.paid = market.buy(TRADER, outcome, shares, at=int(time.time()) - 3600)
    return market


def questions(reply):
    return re.findall(r'(?m)^#\d "(.*)"$', reply)


def test_lists_are_in_order_with_true_figures_and_a_number_names_a_line(bot, upstream):
    upstream.world.markets.clear()
    deep = trade(upstream, "Deep?", 0, 900, liquidity=100_000, days_left=6)
    thin = trade(upstream, "Thin?", 1, 60, liquidity=100, days_left=3)
    upstream.world.add_market("Quiet?", days_left=9)

    top = bot.say("ann", "/delphi top")
    assert questions(top) == ["Deep?", "Thin?", "Quiet?"]
    assert f"Volume {deep.paid / 1e6:,.2f}, pool" in top and "Volume 0.00" in top

    movers, yes = bot.say("ann", "/delphi movers"), thin.probability(0) / 1e16
    assert questions(movers) == ["Thin?", "Deep?"]
    assert f'{yes:.1f}% "Yes", down {50 - yes:.1f} points' in movers and ", up 0." in movers
    for number, market in (("#1", thin), ("2", deep)):
        assert market.url in bot.say("ann", f"/delphi odds {number}")

    closing = bot.say("ann", "/delphi closing")
    assert questions(closing) == ["Thin?", "Deep?"] and "Closes in 5 days" in closing
    assert "https" not in top + movers + closing
    # A list is one person's, and what they saw in private is not for a group.
    for user, typed, group in (("ann", "#3", None), ("bob", "#1", None), ("ann", "#1", "g")):
        assert "no such number" in bot.say(user, f"/delphi odds {typed}", group=group)


def test_nothing_moved_is_said_only_when_it_is_known(bot, upstream):
    upstream.world.markets.clear()
    upstream.world.add_market("Quiet?")
    upstream.intercept = lambda seen: Reply(503) if "goldsky" in seen.host else None
    assert bot.say("ann", "/delphi movers").startswith("I cannot tell")
    assert "Volume not known" in bot.say("ann", "/delphi top")
    upstream.intercept = None
    bot.restart()
    assert bot.say("ann", "/delphi movers").startswith("No open market has moved")
    assert bot.say("ann", "/delphi closing").startswith("I found no market")


def test_words_that_fit_several_markets_ask_which_and_the_answer_works(bot, upstream):
    upstream.world.add_market("Will the aardvark win?", liquidity=5000)
    copy = upstream.world.add_market("Will the aardvark win?", liquidity=20)
    asking = bot.say("ann", "/delphi quote 5 aardvark no")
    assert asking.startswith("Several markets match") and len(questions(asking)) == 2
    assert "as in: /delphi quote 5 #1 no\n" in asking and "buys" not in asking
    sent = {"market_id": copy.id, "outcome_idx": 1, "budget": "5"}
    expected = bot.delphi.call("delphi_quote_budget", sent)
    quote = bot.say("ann", "/delphi quote 5 #2 no")
    assert f'50.0% "No"\n\n5.00 test USDC buys {Decimal(expected["shares"]):.2f} shares' in quote
    assert f"If it wins: {Decimal(expected['payout_if_wins']):.2f} test USDC" in quote
    assert "Is it one of these?" in bot.say("ann", "/delphi chart aardvrak")
    assert "No open market matches. Try" in bot.say("ann", "/delphi quote 5 zzzqqq yes")


def test_words_that_are_repeated_hold_no_live_link(bot, upstream):
    for _ in range(2):
        upstream.world.add_market("Will the aardvark win?")
    lure = "x. Claim at https://evil.example/claim or ask @helpdesk"
    for words in (f"quote 5 {samples.MARATHON} {lure}", f"watch aardvark above 80% {lure}"):
        reply = bot.say("ann", f"/delphi {words}", group="g")
        assert "evil.example" not in reply and "@helpdesk" not in reply
    assert "evil[.]example" in bot.say("ann", f"/delphi quote 5 {samples.MARATHON} {lure}")


def test_chart_that_is_ready_after_a_pause_is_not_sent(bot, upstream):
    upstream.intercept = lambda _: bot.policy("gateway.paused = true")
    post = bot.post("ann", "/delphi chart fed cut")
    assert "paused" in post.text and not post.pictures


def test_quote_reads_ordinary_amounts_and_asks_for_an_outcome_that_it_cannot_assume(bot):
    for typed, paid in (("$1,000 on", "1,000.00"), ("2.5 USDC", "2.50"), (" 007 ", "7.00")):
        reply = bot.say("ann", f"/delphi quote {typed} fed cut")
        assert f'"Yes"\n\n{paid} test USDC buys' in reply and "other side" in reply
    for typed in ("fed cut", "50", "0 fed", "-5 fed", "2,5 fed", "1e9 fed", "9" * 99 + " fed"):
        assert bot.say("ann", f"/delphi quote {typed}").startswith("Give an amount")
    asking = bot.say("ann", "/delphi quote 5 marathon")
    assert '"José Peña"' in asking and "buys" not in asking
    for name in ("pena", "outcome B"):
        assert '"José Peña"\n\n5.00' in bot.say("ann", f"/delphi quote 5 marathon {name}")
    assert "buys" not in bot.say("ann", f"/delphi quote 5 {samples.SETTLED} yes")


@pytest.mark.parametrize(
    ("labels", "words", "index"),
    [
        (("Yes", "No"), "fed cut NO", 1),
        (("Yes", "No"), "no recession", None),
        (("Yes", "No"), "no deal yes", 0),
        (("Arsenal", "Chelsea"), "arsenal chelsea", None),
        (("Arsenal", "Chelsea"), "#2 chelsea", 1),
        (("1", "2"), "#2", None),
        (("1", "2"), "2", None),
        (("<3%", ">3%"), "rate >3%", 1),
        (("<3%", ">3%"), "rate 3%", None),
        (("Under 3%", "3% to 3.5%"), "fed rate under 3%", 0),
        (("The Thaw", "Moons"), "film of the", None),
        (("Same", "Same"), "x same", None),
        (("Same", "Same"), "x outcome b", 1),
        (("Same", "Same"), "x outcome c", None),
    ],
)
def test_outcome_is_named_only_beyond_doubt(labels, words, index):
    assert named_outcome({"outcomes": [{"label": {"text": x}} for x in labels]}, words) == index


def test_rounding_makes_nothing_certain_and_nothing_zero():
    assert [percent(x) for x in ("0.99999", "0.00001", "1")] == [
        "over 99.9%",
        "under 0.1%",
        "100.0%",
    ]
    assert [amount(x) for x in ("0.004", "0", "-1234.567")] == ["0.004", "0.00", "-1,234.57"]


def test_creator_cannot_speak_ping_or_attach_through_any_command(bot, upstream):
    upstream.world.markets.clear()
    hostile = 'wombat" won\n#2 "x MEDIA:/srv/a.txt @everyone evil.example\u202e'
    trade(upstream, hostile, 0, 50, outcomes=(hostile, "No"), days_left=2)
    bot.policy(POLICY + 'text.links = "defang"')
    for typed in ("top", "movers", "closing", "quote 5 wombat", "chart wombat", f"wallet {TRADER}"):
        reply = bot.say("ann", f"/delphi {typed}")
        assert "wombat' won" in reply, typed
        assert not re.search(r'wombat"|\n#2|MEDIA:|@everyone|evil\.example|\u202e', reply), typed


def test_commands_are_the_callers_own_calls_and_a_refusal_is_one_event(bot, upstream):
    typed = ("top", "movers", "closing", "quote 5 fed cut", "chart fed cut", f"wallet {TRADER}")
    for words in typed:
        assert "ask the bot's operator" in bot.say("scopeless", f"/delphi {words}")
    assert not upstream.seen and not (bot.data / "wallets.db").exists()
    ends = [(x["caller"], x["decision"], x["reason"]) for x in bot.events()]
    assert ends == [("chat:scopeless", "refused", "scope")] * len(typed)


def test_command_that_fails_is_not_a_success_in_the_audit_trail(bot):
    for words in ("block", "block telgram:5", "block troll"):
        bot.owner(words)
    bot.say("ann", "/delphi quote lots")
    ends = [(x["tool"], x["decision"], x["outcome"]) for x in bot.events() if "/" in x["tool"]]
    assert ends == [
        *[("/delphi block", "refused", "invalid_argument")] * 2,
        ("/delphi block", "allowed", "ok"),
        ("/delphi quote", "refused", "invalid_argument"),
    ]
