import time

import pytest
from hermes_gensyn_delphi.demo import address
from hermes_gensyn_delphi.demo.market import wad


class Desk:
    """A bot with a clock that can be moved on, and markets whose odds can be set."""

    def __init__(self, bot, upstream):
        self.bot, self.upstream, self.ahead = bot, upstream, 0
        self.ferry = upstream.world.add_market("Will the ferry sail on Friday?")

    def now(self):
        return time.time() + self.ahead

    def say(self, user, words, **where):
        self.bot.lobby.watches.clock = self.now
        return self.bot.say(user, f"/delphi {words}", **where)

    def move(self, percent, market=None, at=None):
        """Buys until the first outcome has just reached this."""
        market, target = market or self.ferry, wad(percent) // 100
        outcome = int(market.probability(0) > target)
        while (market.probability(0) > target) if outcome else (market.probability(0) < target):
            step = max(max(market.curve.supplies) // wad(200), 1)
            market.buy(address("trader"), outcome, step, at=at or self.upstream.world.now)

    def run(self, later=0):
        """What is sent in one round, this many seconds on, by user or group."""
        self.ahead += later
        self.bot.inboxes.texts.clear()
        self.bot.lobby.watches.clock = self.now
        self.bot.lobby.watches.run_now()
        return dict(self.bot.inboxes.texts)

    def count(self, user):
        return len(self.bot.lobby.watches.of(f"chat:{user}"))


@pytest.fixture
def desk(bot, upstream):
    return Desk(bot, upstream)
