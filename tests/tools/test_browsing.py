"""A search without a query, and the figures that let a reader judge a row."""

import time
from fractions import Fraction

import pytest
from cache_rig import ROOMY_GUESTS, SEARCH, fill, guest, ids
from hermes_gensyn_delphi.delphi import results
from hermes_gensyn_delphi.delphi.cache import trades_cache
from hermes_gensyn_delphi.demo import Reply, samples
from insight_calls import raw
from tool_rig import MARKET, SUBGRAPH_HOST

WALLET = samples.WALLET


@pytest.fixture(autouse=True)
def roomy(rig):
    rig.policy(ROOMY_GUESTS, "policy.toml")


def ago(hours):
    return int(time.time() - hours * 3600)


def chance(rig, market):
    (row,) = rig.ok("delphi_get_prices", market_ids=[market.id])["markets"]
    return Fraction(row["probabilities"][0])


def first(rig, **arguments):
    return guest(rig, SEARCH, **{"query": "rain", **arguments})["markets"][0]


def changes(row):
    return [outcome["change_24h"] for outcome in row["outcomes"]]


@pytest.mark.parametrize("network", ["testnet", "competition-testnet"])
def test_a_row_has_the_days_volume_and_the_change_in_probability(rig, network):
    rig.on(network)
    market = rig.world.add_market("Walrus?", network=network, age_days=3, days_left=2)
    market.buy(WALLET, 1, 200, at=ago(25))
    before = chance(rig, market)
    volume = market.buy(WALLET, 0, 400, at=ago(23)) + market.sell(WALLET, 1, 50, at=ago(1))
    moved = round(chance(rig, market) - before, 4)
    row = first(rig, query="walrus")
    assert list(map(Fraction, changes(row))) == [moved, -moved] != [0, 0]
    assert (raw(row["volume_24h"]), raw(row["pool"])) == (volume, market.pool)
    assert (row["age_hours"] // 24, row["closes_in_hours"] // 24) in ((3, 1), (3, 2))
    assert "no_activity" not in row


def test_a_trade_after_the_days_list_was_read_still_shows_in_the_change(rig, later):
    before = chance(rig, rig.market)
    assert (changes(first(rig)), first(rig)["volume_24h"]) == (["0", "0"], "0")
    later(20)
    rig.market.buy(WALLET, 0, 300, at=ago(0))
    moved = round(chance(rig, rig.market) - before, 4)
    assert (Fraction(changes(first(rig))[0]), SUBGRAPH_HOST in rig.hosts) == (moved, False)


@pytest.mark.parametrize("network", ["competition-testnet", "mainnet"])
def test_a_settled_lmsr_market_has_moved_to_1_if_it_settled_in_the_day(rig, network):
    rig.on(network)
    lmsr = {"network": network, "deployment": "lmsr" if network == "mainnet" else None}
    names = ("Old", "Undated", "Quiet", "Traded")
    markets = old, undated, quiet, traded = [rig.world.add_market(name, **lmsr) for name in names]
    for market in markets:
        market.buy(WALLET, 0, 40)
    before = chance(rig, old)
    traded.buy(WALLET, 1, 600, at=ago(3))
    for market in markets:
        market.settle(0)
    quiet.fields["settledAt"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ago(2)))
    undated.fields["settledAt"] = None
    rows = guest(rig, SEARCH, status="settled", sort="change")["markets"]
    moved = [str(float(round(sign * (1 - before), 4))) for sign in (1, -1)]
    assert {row["market_id"] for row in rows[:2]} == {quiet.id, traded.id}
    assert {row["market_id"]: (changes(row), row.get("no_activity")) for row in rows} == {
        old.id: (["0", "0"], None),
        undated.id: ([None, None], "no_settlement_time"),
        quiet.id: (moved, None),
        traded.id: (moved, None),
    }


def lagging(rig, network):
    """A small market that rose, and then fell further in the 11 minutes that are not indexed."""
    rig.on(network)
    market = rig.world.add_market("Walrus?", network=network, liquidity=50)
    volume = market.buy(WALLET, 0, 8, at=ago(5)) + market.buy(WALLET, 0, 1, at=ago(11 / 60))
    rig.world.indexed_to = rig.world.block
    return market, volume + market.buy(WALLET, 1, 30, at=ago(0))


@pytest.mark.parametrize("sort", ["relevance", "change"])
def test_the_logs_supply_what_a_lagging_subgraph_lacks(rig, sort):
    market, volume = lagging(rig, "mainnet")
    row = first(rig, query="walrus", sort=sort)
    assert Fraction(changes(row)[0]) == round(chance(rig, market) - Fraction(1, 2), 4) < 0
    assert raw(row["volume_24h"]) == volume


@pytest.mark.parametrize("network", ["testnet", "mainnet"])
def test_a_lag_that_the_logs_cannot_make_good_gives_no_figure(rig, network):
    """On testnet it is longer than one request may span. On mainnet the request fails."""
    lagging(rig, network)
    rig.upstream.intercept = lambda seen: Reply(500) if b"eth_getLogs" in seen.body else None
    row = first(rig, query="walrus")
    assert (row["no_activity"], row["volume_24h"]) == ("subgraph_behind", None)
    assert changes(row) == [None, None]
    assert (first(rig, query="walrus")["no_activity"], rig.hosts) == ("subgraph_behind", [])


def test_odds_from_before_a_lag_do_not_vouch_for_the_volume(rig, later):
    first(rig)
    rig.world.indexed_to = rig.world.block
    later(500)
    rig.market.buy(WALLET, 0, 300, at=ago(0))
    rig.world.blocks.include(ago(-0.2))
    row = first(rig, sort="volume")  # A sort reads the day before it reads the odds.
    assert (row.get("no_activity"), row["volume_24h"]) == ("subgraph_behind", None)


def test_a_spent_quota_is_not_blamed_on_the_chain(rig):
    rig.policy(ROOMY_GUESTS.replace("per_day = 9000", "per_day = 1"))
    (row,) = guest(rig, SEARCH, query="rain")["markets"]
    assert (row["no_probabilities"], row["no_activity"]) == ("no_quota", "no_quota")
    guest(rig, "delphi_get_prices", market_ids=[MARKET])
    other = rig.world.add_market()
    rig.call("delphi_get_market", {"market_id": other.id}, "slack:spent")
    result = rig.call("delphi_get_prices", {"market_ids": [MARKET, other.id]}, "slack:spent")
    assert result["unavailable"] == [{"market_id": other.id, "reason": "no_quota"}]


def test_a_copycat_comes_after_the_real_market_and_shows_its_pool(rig):
    copycat = rig.world.add_market(rig.market.question, liquidity=2)
    rows = guest(rig, SEARCH, query="rain")["markets"]
    assert [(row["market_id"], raw(row["pool"])) for row in rows] == [
        (MARKET, rig.market.pool),
        (copycat.id, copycat.pool),
    ]


def behind(rig):
    head = {"number": rig.world.block - 5000, "timestamp": ago(3)}
    rig.spoil(SUBGRAPH_HOST, lambda body: body["data"]["_meta"].update(block=head))


TROUBLES = {
    "no_history_scope": lambda rig: rig.policy(ROOMY_GUESTS + 'scopes = ["markets", "chain"]'),
    "no_quota": lambda rig: rig.policy(ROOMY_GUESTS.replace("per_day = 9000", "per_day = 2")),
    "subgraph_unavailable": lambda rig: rig.reply(Reply(500), SUBGRAPH_HOST),
    "subgraph_behind": behind,
    "inconsistent": lambda rig: rig.market.emit("gatewayBuys", ago(1), outcomeIdx=7),
}


@pytest.mark.parametrize("reason", TROUBLES)
def test_what_cannot_be_known_says_why_and_is_never_zero(rig, reason):
    TROUBLES[reason](rig)
    caller = f"slack:{reason}"
    (row,) = rig.call(SEARCH, {"query": "rain"}, caller)["markets"]
    assert (row["no_activity"], row["volume_24h"], changes(row)) == (reason, None, [None, None])
    assert row["outcomes"][0]["probability"] == "0.5"
    assert (SUBGRAPH_HOST in rig.hosts) == (not reason.startswith("no_"))
    assert rig.call(SEARCH, {"sort": "change"}, caller)["sort_incomplete"] == reason


def test_a_busy_day_is_paged_then_topped_up_and_too_busy_a_day_is_unknown(rig, later, monkeypatch):
    monkeypatch.setattr(trades_cache, "MOST_EVENTS", 3)
    volume = sum(rig.market.buy(WALLET, 0, 1, at=ago(10 - n)) for n in range(7))
    assert (raw(first(rig)["volume_24h"]), rig.hosts.count(SUBGRAPH_HOST)) == (volume, 3)
    later(121)
    volume += rig.market.buy(WALLET, 0, 1, at=ago(0))
    assert (raw(first(rig)["volume_24h"]), rig.hosts.count(SUBGRAPH_HOST)) == (volume, 1)
    later(601)
    for _ in range(16):
        rig.market.buy(WALLET, 0, 1, at=ago(0.1))
    monkeypatch.setattr(trades_cache, "MAX_PAGES", 1)
    assert first(rig)["no_activity"] == "too_many_trades"
    assert (first(rig)["volume_24h"], rig.hosts) == (None, [])


def test_each_common_question_is_one_short_call_of_a_default_guests(new_rig):
    rig, add = new_rig, new_rig.world.add_market
    fill(rig, 120, liquidity=5000)
    soon = [add(days_left=days) for days in (6, 2, 4)]
    add(days_left=-1)
    deep, thin = add(liquidity=4000), add(liquidity=50)
    deep.buy(WALLET, 0, 500, at=ago(2))
    thin.buy(WALLET, 1, 40, at=ago(2))
    newest = add(age_days=0)
    settled = [add(age_days=days).settle(0) for days in (9, 3, 6)]
    teams = [f"Team number {n}" for n in range(8)]
    sports = [add(outcomes=teams, category="sports", liquidity=900 - n) for n in range(5)]
    guest(rig, SEARCH, query="rain")
    for arguments, best in [
        ({"closes_within_hours": 168}, [soon[1], soon[2], soon[0]]),
        ({"sort": "change"}, [thin, deep]),
        ({"sort": "volume"}, [deep, thin]),
        ({"sort": "settled"}, [settled[1], settled[2], settled[0]]),
        ({"category": "sports"}, sports[:2]),
        ({"sort": "newest"}, [newest]),
        ({"sort": "closing", "category": "miscellaneous"}, [soon[1]]),
    ]:
        result = guest(rig, SEARCH, **arguments)
        assert ids(result)[: len(best)] == [market.id for market in best], arguments
        assert (result["complete"], "sort_incomplete" in result) == (True, False)
        assert "no_probabilities" not in rig.text
        assert results.estimate(rig.text) < 1500
    assert guest(rig, SEARCH, closes_within_hours=168)["matched"] == 3
    assert len(guest(rig, SEARCH, category="sports", limit=5)["markets"]) == 5


def test_a_list_is_brief_in_any_script_and_with_any_number_of_outcomes(rig):
    labels = [f"{n} " + "上海" * 10 for n in range(4)]
    first = rig.world.add_market("明天" * 120, labels, liquidity=9000)
    fill(rig, 5, outcomes=[f"Team number {n}" for n in range(20)], category="sports")
    assert ids(guest(rig, SEARCH))[0] == first.id
    assert results.estimate(rig.text) < 1500
    assert len(guest(rig, SEARCH, category="sports")["markets"][0]["outcomes"]) == 20
    assert results.estimate(rig.text) < 1500
