"""The day's trades of LMSR markets that are served only as logs."""

import json
import random
import time
from fractions import Fraction

import pytest
from cache_rig import ROOMY_GUESTS, SEARCH, guest, ids
from hermes_gensyn_delphi.delphi.cache import log_cache
from hermes_gensyn_delphi.delphi.chain import logs
from hermes_gensyn_delphi.demo import Reply, address
from hermes_gensyn_delphi.demo.market import Blocks
from insight_calls import raw

HISTORY = "delphi_get_price_history"
TRADER = address("trader")
DAY = 86_400


@pytest.fixture(autouse=True)
def mainnet(rig, monkeypatch):
    """Stops the wall clock, so that a test knows where the day starts. Gives what moves it on."""
    frozen, moved = time.time(), []
    monkeypatch.setattr(time, "time", lambda: frozen + sum(moved))
    monkeypatch.setattr(log_cache, "_READ_SECONDS", 15)  # for a busy machine
    rig.policy(ROOMY_GUESTS, "policy.toml")
    rig.on("mainnet")
    rig.world.blocks = Blocks(now())
    return moved.append


def now():
    return int(time.time())


def lmsr(rig, question="Walrus?", outcomes="ab"):
    return rig.world.add_market(question, outcomes, network="mainnet", deployment="lmsr")


def odds(market):
    return [Fraction(market.curve.probability(n), 10**18) for n in range(len(market.outcomes))]


class Trading:
    """Trades in order of time, and works out the day's figures from the market's own curve."""

    def __init__(self, rig, *markets):
        self._blocks, self._dice = rig.world.blocks, random.Random(1)
        self._markets, self._made = markets, []

    def at(self, *ages):
        for age in ages:
            for market in self._markets:
                before, outcome = odds(market), self._dice.randrange(len(market.outcomes))
                sells = market.balance(TRADER, outcome) > 90 * 10**18 and self._dice.random() < 0.5
                side = market.sell if sells else market.buy
                tokens = side(TRADER, outcome, self._dice.randrange(5, 90), at=now() - age)
                moment = self._blocks.time_of(market.logs[-1].block)
                self._made.append((market, moment, tokens, before))
        return self

    def truth(self):
        found = {}
        for market in self._markets:
            day = [(n, was) for m, at, n, was in self._made if m is market and at >= now() - DAY]
            then = day[0][1] if day else odds(market)
            change = [round(a - b, 4) for a, b in zip(odds(market), then, strict=True)]
            found[market.id] = sum(tokens for tokens, _ in day), change
        return found


def figures(result):
    return {
        row["market_id"]: row.get("no_activity")
        or (raw(row["volume_24h"]), [Fraction(each["change_24h"]) for each in row["outcomes"]])
        for row in result["markets"]
    }


def asked(rig, method):
    bodies = (json.loads(seen.body) for seen in rig.upstream.seen if seen.body)
    return [body["params"] for body in bodies if body.get("method") == method]


def ranges(rig):
    return [(int(f["fromBlock"], 16), int(f["toBlock"], 16)) for (f,) in asked(rig, "eth_getLogs")]


def serve_logs(rig, edit):
    """`edit` gets each reply to eth_getLogs, and changes it or gives another."""

    def intercept(seen):
        if b"eth_getLogs" not in seen.body:
            return None
        body = rig.upstream.answer(seen).json()
        return edit(body, json.loads(seen.body)["params"][0]) or Reply.of(body)

    rig.upstream.intercept = intercept


# Close on both sides of the day's start, where a guess at the block would go wrong.
AGES = (3 * DAY, DAY + 900, DAY + 14, DAY + 2, DAY - 2, DAY - 14, DAY - 200, 50_000, 4000, 600, 30)


@pytest.mark.parametrize(
    ("paces", "log_times", "most_calls"),
    [
        ({}, False, 1),
        ({}, True, 1),
        ({9 * DAY: "0.25"}, False, 2),
        ({9 * DAY: 12}, False, 1),
        ({9 * DAY: 1, 60_000: 30, 9000: 2}, False, 1),
        ({9 * DAY: 60, DAY + 500: 1, 70_000: 7}, False, 1),
    ],
    ids=["2s", "2s, timed logs", "0.25s", "12s", "a slow spell", "a fast spell"],
)
def test_volume_is_exact_and_change_is_right_at_any_block_time(rig, paces, log_times, most_calls):
    rig.world.log_times = log_times
    for age, seconds in paces.items():
        rig.world.blocks.change_pace(now() - age, seconds)
    trading = Trading(rig, lmsr(rig), lmsr(rig, "Seal?", "abcde")).at(*AGES)
    results = [guest(rig, SEARCH, sort="volume") for _ in range(most_calls)]
    truth = trading.truth()
    assert figures(results[-1]) == truth
    assert ids(results[-1]) == sorted(truth, key=lambda market: -truth[market][0])
    assert not {"sort_incomplete", "trades_known_since"} & results[-1].keys()
    assert all(volume and any(change) for volume, change in truth.values())


def test_the_day_is_read_once_for_everyone_and_then_only_what_is_new(rig, mainnet):
    trading = Trading(rig, lmsr(rig)).at(*AGES)
    guest(rig, SEARCH, query="walrus")
    assert (len(ranges(rig)), len(asked(rig, "eth_getBlockByNumber")) <= 6) == (22, True)
    head = max(last for _, last in ranges(rig))
    assert (figures(guest(rig, SEARCH, sort="change")), rig.hosts) == (trading.truth(), [])
    guest(rig, HISTORY, market_id=next(iter(trading.truth())), since="24h")
    assert len(rig.hosts) == 1

    for pause in (130, 130, 3000):  # Each time, more trades leave the day.
        mainnet(pause)
        trading.at(0)
        assert figures(guest(rig, SEARCH, query="walrus")) == trading.truth()
        ((first, last),) = ranges(rig)
        assert (head - 30 < first, len(asked(rig, "eth_getBlockByNumber")) <= 3) == (True, True)
        head = last

    mainnet(3 * DAY)
    trading.at(2 * DAY, DAY - 9, 0)
    assert figures(guest(rig, SEARCH, query="walrus")) == trading.truth()
    assert len(ranges(rig)) <= 23


def test_guests_read_it_between_them_and_each_is_told_how_far_it_reaches(new_rig):
    rig = new_rig
    rig.on("mainnet")
    rig.world.blocks = Blocks(now())
    rig.policy(ROOMY_GUESTS.replace("\nper_minute = 9000", "\nper_minute = 10"))
    trading, known = Trading(rig, lmsr(rig)).at(*AGES), []
    for number in range(6):
        result = rig.call(SEARCH, {"query": "walrus"}, f"slack:{number}")
        if "trades_known_since" not in result:
            break
        known.append(result["trades_known_since"])
        assert list(figures(result).values()) == ["no_quota"]
        quote = {"market_address": ids(result)[0], "outcome_idx": 0, "shares": "1"}
        assert rig.call("delphi_quote_buy", quote, f"slack:{number}")["ok"]
    assert figures(result) == trading.truth()
    assert known == sorted(set(known), reverse=True) != []
    assert len(ranges(rig)) == 22


def test_reading_the_day_leaves_other_guests_their_pool(new_rig):
    rig = new_rig
    rig.on("mainnet")
    rig.world.blocks = Blocks(now())
    market = lmsr(rig)
    Trading(rig, market).at(600)
    movers, chart = (SEARCH, {"sort": "change"}), (HISTORY, {"market_id": market.id})
    quote = "delphi_quote_buy", {"market_address": market.id, "outcome_idx": 0, "shares": "1"}
    for number, call in enumerate([movers, chart, chart, movers, movers, quote]):
        assert rig.call(*call, f"slack:{number}")["ok"], rig.text
    assert 10 <= len(ranges(rig)) + len(asked(rig, "eth_getBlockByNumber")) <= 12


def test_a_history_from_logs_says_how_far_back_it_knows(rig):
    market = lmsr(rig)
    volume, _ = Trading(rig, market).at(*AGES).truth()[market.id]
    day = rig.ok(HISTORY, market_id=market.id, since="24h")
    assert (raw(day["volume"]), day["complete"], day["times_estimated"]) == (volume, True, True)
    week = rig.ok(HISTORY, market_id=market.id, since="7d")
    assert (week["complete"], week["stopped_by"]) == (False, "log_window")
    reach = [time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now() - DAY - n)) for n in (900, 0)]
    assert reach[0] < week["known_since"] == week["probabilities"]["times"][0] <= reach[1]


def test_a_provider_with_a_smaller_range_is_asked_for_less(rig):
    rig.world.blocks.change_pace(now() - 9 * DAY, 12)
    trading = Trading(rig, lmsr(rig)).at(*AGES)

    def refuse(body, wanted):
        if int(wanted["toBlock"], 16) - int(wanted["fromBlock"], 16) >= 500:
            body["error"] = {"code": -32602}

    serve_logs(rig, refuse)
    assert figures(guest(rig, SEARCH, query="walrus")) == trading.truth()
    assert sum(last - first >= 500 for first, last in ranges(rig)) == 1


def test_crowded_blocks_are_read_in_smaller_ranges(rig, monkeypatch):
    monkeypatch.setattr(logs, "MOST_LOGS", 3)
    rig.world.blocks.change_pace(now() - 9 * DAY, 12)
    trading = Trading(rig, lmsr(rig)).at(*range(9000, 0, -1000))
    assert figures(guest(rig, SEARCH, query="walrus")) == trading.truth()


def test_a_day_with_more_trades_than_are_kept_is_unknown_and_is_not_read_again(rig, monkeypatch):
    monkeypatch.setattr(log_cache, "MOST_TRADES", 2)
    Trading(rig, lmsr(rig)).at(9000, 600, 300, 30)
    for _ in range(2):
        assert list(figures(guest(rig, SEARCH, query="walrus")).values()) == ["too_many_trades"]
    assert rig.hosts == []


def test_a_trade_that_the_chain_takes_back_leaves_the_day(rig, mainnet):
    market = lmsr(rig)
    market.buy(TRADER, 0, 50, at=now() - 4)
    assert figures(guest(rig, SEARCH, query="walrus"))[market.id][0] > 0
    market.logs.clear()
    market.curve.supplies[0] = 0
    mainnet(130)
    volume = market.buy(TRADER, 1, 20, at=now())
    assert figures(guest(rig, SEARCH, query="walrus"))[market.id][0] == volume


FALSE_LOGS = {
    "another address": (lambda log: log.update(address=TRADER), "chain_unavailable"),
    "another event": (
        lambda log: log["topics"].__setitem__(0, "0x" + "0" * 64),
        "chain_unavailable",
    ),
    "another block": (lambda log: log.update(blockNumber="0x1"), "chain_unavailable"),
    "short data": (lambda log: log.update(data=log["data"][:-64]), "chain_unavailable"),
    "a false time": (lambda log: log.update(blockTimestamp="0xffffffff"), "chain_unavailable"),
    "left out": (lambda log: log.update(removed=True), "inconsistent"),
}


@pytest.mark.parametrize(("spoil", "reason"), FALSE_LOGS.values(), ids=FALSE_LOGS)
def test_a_false_log_gives_no_figure(rig, spoil, reason):
    rig.world.blocks.change_pace(now() - 9 * DAY, 60)
    market = lmsr(rig)
    for age in (900, 600, 300):
        market.buy(TRADER, 0, 50, at=now() - age)
    serve_logs(rig, lambda body, _: spoil(body["result"][1]) if body["result"] else None)
    result = guest(rig, SEARCH, query="walrus")
    assert (figures(result), result["markets"][0]["volume_24h"]) == ({market.id: reason}, None)


def test_a_false_latest_block_is_got_over(rig, mainnet):
    trading = Trading(rig, lmsr(rig)).at(900, 600)
    header = {"number": hex(2**40), "timestamp": hex(now() + DAY)}

    def lie(seen):
        if b'["latest",false]' not in seen.body:
            return None
        return Reply.of({"id": seen.json()["id"], "result": header})

    rig.upstream.intercept = lie
    assert list(figures(guest(rig, SEARCH, query="walrus")).values()) == ["chain_unavailable"]
    rig.upstream.intercept = None
    mainnet(130)
    assert figures(guest(rig, SEARCH, query="walrus")) == trading.truth()


def test_a_log_that_comes_twice_counts_once(rig):
    rig.world.blocks.change_pace(now() - 9 * DAY, 60)
    trading = Trading(rig, lmsr(rig)).at(900, 600)
    serve_logs(rig, lambda body, _: body.update(result=body["result"] * 2))
    assert figures(guest(rig, SEARCH, query="walrus")) == trading.truth()


def test_an_outage_keeps_what_was_read_and_costs_the_next_caller_nothing(rig, mainnet):
    trading = Trading(rig, lmsr(rig)).at(*AGES)
    serve_logs(rig, lambda *_: Reply(500) if len(ranges(rig)) > 10 else None)
    result = guest(rig, SEARCH, query="walrus")
    assert (*figures(result).values(), "trades_known_since" in result) == (
        "chain_unavailable",
        True,
    )
    guest(rig, SEARCH, query="walrus")
    assert rig.hosts == []
    rig.upstream.intercept = None
    mainnet(31)
    assert (figures(guest(rig, SEARCH, query="walrus")), len(ranges(rig))) == (trading.truth(), 12)


def test_a_role_without_the_history_scope_reads_no_logs(rig):
    market = lmsr(rig)
    rig.policy(ROOMY_GUESTS + 'scopes = ["markets", "chain"]')
    assert figures(guest(rig, SEARCH, query="walrus")) == {market.id: "no_history_scope"}
    assert ranges(rig) == []
