"""The daily digest, in the real lobby."""

import time

import pytest
from hermes_gensyn_delphi.demo import Reply, StandIn, World
from hermes_gensyn_delphi.gate.budgets import DAY
from hermes_gensyn_delphi.hermes.doors.discord import DiscordDoor
from hermes_gensyn_delphi.lobby.message import Delivery
from hermes_gensyn_delphi.policy.networks import SUBGRAPH_HOST
from hermes_gensyn_delphi.policy.text.links import count_links
from lobby_rig import OWNER

HOUR = 3600


@pytest.fixture
def upstream():
    with StandIn(World(int(time.time()))) as stand_in:
        yield stand_in


def in_an_hour(desk, user=OWNER):
    return desk.say(user, time.strftime("digest %H:%M", time.gmtime(desk.now() + HOUR)), group="g")


def test_digest_comes_once_a_day_with_no_small_market_no_link_and_no_ping(desk, bot, upstream):
    world, recently = upstream.world, upstream.world.now - HOUR
    for number in range(25):
        dust = world.add_market(f"Dust {number}?", liquidity=1, days_left=1)
        dust.buy(dust.id[:-1] + "0", 0, 3, at=recently)
    desk.move(65, at=recently)
    bait = [f"Kayak {n} @everyone https://prize.example " + "long " * 40 for n in range(8)]
    for question in bait:
        market = world.add_market(question, ("t.me/x" + "y" * 60, "No"), days_left=1)
        desk.move(55, market, at=recently)
    assert "gets a digest daily at" in in_an_hour(desk)
    assert not desk.run() and not upstream.seen
    bot.restart()
    (text,) = desk.run(later=HOUR)["g"]
    movers, closing = text.split("Closing within 24 hours:")
    assert movers.index("ferry") < movers.index("Kayak") and '"Yes", +15.' in movers
    assert closing.count("Kayak") == 3 and "ferry" not in closing and "Dust" not in text
    urls = [market.url for market in world.on("testnet")]
    assert not count_links(" ".join(word for word in text.split() if word not in urls))
    assert "could not be read" not in text and len(text) < DiscordDoor.longest
    bot.restart()
    assert not desk.run(later=HOUR) and len(desk.run(later=DAY)["g"]) == 1
    assert not bot.model.requests
    assert "no digest" in desk.say(OWNER, "digest OFF", group="g") and not desk.run(later=DAY)


def test_only_an_owner_has_a_digest_and_only_while_they_are_one(desk, bot):
    assert "Only an owner" in in_an_hour(desk, "ann")
    assert "time in UTC" in desk.say(OWNER, "digest 24:00", group="g")
    assert "no digest" in desk.say(OWNER, "digest", group="g")
    bot.policy(callers='"chat:ann" = "owner"')
    assert "daily" in in_an_hour(desk, "ann")
    bot.policy()
    assert not desk.run(later=HOUR) and "no digest" in desk.say(OWNER, "digest", group="g")


def test_digest_waits_out_a_pause_or_an_outage_but_is_never_a_day_late(desk, bot, upstream):
    in_an_hour(desk)
    bot.policy("gateway.paused = true")
    assert not desk.run(later=HOUR)
    bot.policy()
    upstream.intercept = lambda _: Reply(body=b"<html>")
    assert not desk.run() and "digest is late" in bot.alerts[-1]
    upstream.intercept = None
    assert len(desk.run(later=HOUR)["g"]) == 1
    assert not desk.run(later=DAY + 13 * HOUR)
    bot.inboxes.fails["g"] = Delivery.CLOSED
    desk.run(later=11 * HOUR)
    assert "may not write there" in bot.alerts[-1]
    assert "no digest" in desk.say(OWNER, "digest", group="g")


def test_digest_that_lacks_a_source_is_tried_again_and_then_says_so(desk, upstream):
    desk.move(65, at=upstream.world.now - HOUR)
    in_an_hour(desk)
    upstream.intercept = lambda seen: Reply(body=b"<html>") if seen.host == SUBGRAPH_HOST else None
    assert not desk.run(later=HOUR) and not desk.run(later=61)
    assert "Some markets could not be read" in desk.run(later=61)["g"][0]
