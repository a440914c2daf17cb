"""A person's saved wallet, and `/delphi forget`."""

from decimal import Decimal

import pytest
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.policy.file.callers import Caller
from lobby_rig import calls

WALLET = samples.WALLET
POLICY = "limits.per_minute = 900\nroles.guest = { per_minute = 100, pool_per_minute = 600 }\n"


@pytest.fixture(autouse=True)
def _policy(bot):
    bot.policy(POLICY)


def how_am_i_doing(bot, user, sent=None, **where):
    bot.model.script.append(calls(("delphi_get_portfolio", sent or {"limit": 5})))
    bot.say(user, "how am I doing?", **where)
    return bot.model.results[0]


def stored(bot):
    return b"".join(file.read_bytes() for file in bot.data.glob("*.db*"))


def test_saved_wallet_outlasts_a_restart_and_answers_only_its_person_in_private(bot, environ):
    environ["DELPHI_WALLET_ADDRESS"] = samples.EMPTY_WALLET
    assert "no wallet for you" in bot.say("ann", "/delphi wallet")
    assert bot.say("ann", f"/delphi wallet {WALLET.upper()}").startswith("Saved.")
    bot.restart()
    totals = bot.delphi.call("delphi_get_portfolio", {"wallet": WALLET})["totals"]
    reply = bot.say("ann", "/delphi wallet")
    assert f"Worth now: {Decimal(totals['value']):,.2f} test USDC" in reply
    assert f"Profit: {Decimal(totals['profit']):+,.2f}\n" in reply and not bot.model.requests
    assert how_am_i_doing(bot, "ann")["wallet"] == WALLET
    other = {"wallet": samples.EMPTY_WALLET}
    assert how_am_i_doing(bot, "ann", other)["wallet"] == samples.EMPTY_WALLET
    for user, group in (("ann", "g"), ("bob", None)):
        assert "0x" not in bot.say(user, "/delphi wallet", group=group)
        assert "/delphi wallet ADDRESS" in how_am_i_doing(bot, user, group=group)["message"]
    assert samples.EMPTY_WALLET in bot.owner("wallet")


def test_wallet_is_saved_after_its_file_was_removed(bot):
    bot.say("bob", f"/delphi wallet {WALLET}")
    (bot.data / "wallets.db").unlink()
    bot.say("ann", f"/delphi wallet {WALLET}")
    assert how_am_i_doing(bot, "ann")["ok"]


def test_only_an_address_is_saved_and_only_for_one_known_person_in_private(bot):
    for typed in ("0x" + "ab" * 32, "correct horse battery", WALLET[:-1], f"{WALLET} x"):
        reply = bot.say("ann", f"/delphi wallet {typed}")
        assert "Nothing was saved" in reply and typed not in reply
    assert "not saved" in bot.say("ann", f"/delphi wallet {WALLET}", group="g")
    for words in (f"wallet {WALLET}", "forget"):
        assert "cannot tell who" in bot.lobby.command(Caller("unknown"), words, direct=True)
        assert "cannot tell who" in bot.say("channel", f"/delphi {words}", unproven=True)
    assert not (bot.data / "wallets.db").exists()


def test_forget_leaves_no_trace_of_one_person_even_from_a_turn_in_progress(bot):
    bot.say("ann", f"/delphi wallet {WALLET}")
    bot.say("bob", f"/delphi wallet {samples.EMPTY_WALLET}")
    bot.say("ann", "/delphi top")
    for user in ("ann", "bob"):
        bot.say(user, "/delphi watch fed cut above 80%")
        assert "Sample" in bot.say(user, "/delphi watches")
    bot.say("ann", "canary in private")
    bot.say("ann", "canary in a group", group="g")
    bot.say("bob", "bobs words")
    assert b"canary" in stored(bot) and WALLET.encode() in stored(bot)
    bot.model.hold()
    late = bot.post("ann", "canary in flight")
    bot.model.wait_for()
    assert bot.say("ann", "/delphi forget").startswith("I have deleted")
    bot.model.release()
    assert late.text == "ok"
    assert b"canary" not in stored(bot) and WALLET.encode() not in stored(bot)
    assert b"bobs words" in stored(bot) and samples.EMPTY_WALLET in bot.say("bob", "/delphi wallet")
    assert "no such number" in bot.say("ann", "/delphi odds #1")
    assert ["Sample" in bot.say(user, "/delphi watches") for user in ("ann", "bob")] == [
        False,
        True,
    ]
    bot.say("ann", "afresh")
    bot.say("ann", "and again")
    assert "afresh" in bot.model.last and "canary" not in bot.model.last


def test_damaged_file_is_left_alone_and_forget_does_not_claim_success(bot):
    (bot.data / "wallets.db").write_bytes(b"not a database" * 99)
    for words in ("wallet", f"wallet {WALLET}", "forget"):
        assert bot.say("ann", f"/delphi {words}").startswith("This bot cannot answer")
    assert (bot.data / "wallets.db").read_bytes() == b"not a database" * 99
    assert sum("wallets.db" in alert for alert in bot.alerts) == 1
