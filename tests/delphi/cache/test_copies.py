"""What shared copies promise, through the real gate, sandbox and stand-in."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from cache_rig import PRICES, ROOMY_GUESTS, SEARCH, fill, guest, ids
from hermes_gensyn_delphi.delphi.cache import copies, response_cache
from hermes_gensyn_delphi.demo import Reply, address, samples
from hermes_gensyn_delphi.sandbox.pool import live_stats
from tool_rig import (
    API_HOST,
    BUY,
    EDGE,
    GET,
    LIST,
    MARKET,
    POSITIONS,
    READS,
    RPC_HOST,
    TRADE,
    mixed_case,
)

SHARED = {
    GET: {"market_id": MARKET},
    LIST: {},
    PRICES: {"market_ids": [MARKET]},
    SEARCH: {"query": "rain"},
}
each_shared = pytest.mark.parametrize("tool", SHARED)


@pytest.fixture(autouse=True)
def roomy(rig):
    rig.policy(ROOMY_GUESTS, "policy.toml")


def facts(result):
    return result.get("markets") or result["market"]


@each_shared
def test_an_answer_from_a_copy_costs_no_request_worker_or_quota_and_has_its_age(rig, later, tool):
    first = guest(rig, tool, **SHARED[tool])
    assert "age_seconds" not in first
    later(10)
    workers = sum(stats.calls for stats in live_stats())
    left = rig.delphi.whoami()["remaining"]["per_day"]
    second = guest(rig, tool, **SHARED[tool])
    assert (rig.upstream.seen, sum(stats.calls for stats in live_stats())) == ([], workers)
    assert rig.delphi.whoami()["remaining"]["per_day"] == left
    assert (facts(second), "stale" in second) == (facts(first), False)
    assert second["age_seconds"] >= 10
    assert datetime.fromisoformat(second["as_of"]).timestamp() <= time.time() - 10


@each_shared
def test_a_stale_copy_is_served_only_while_no_new_one_can_be_had(rig, later, tool):
    first = guest(rig, tool, **SHARED[tool])
    later(130)
    rig.reply(Reply(500))
    old = guest(rig, tool, **SHARED[tool])
    assert (old["stale"], old["age_seconds"] >= 130, rig.upstream.seen != []) == (True, True, True)
    assert len(facts(old)) == len(facts(first))
    rig.upstream.intercept = None
    assert "stale" not in guest(rig, tool, **SHARED[tool])
    later(601)
    rig.reply(Reply(500))
    assert guest(rig, tool, **SHARED[tool])["error_type"] == "upstream"


@each_shared
def test_a_spent_quota_gives_a_stale_copy(rig, later, tool):
    guest(rig, tool, **SHARED[tool])
    later(130)
    rig.policy(ROOMY_GUESTS + "pool_per_day = 1\n", "policy.toml")
    assert (guest(rig, tool, **SHARED[tool])["stale"], rig.upstream.seen) == (True, [])


def test_a_rejected_key_is_not_hidden_behind_a_stale_copy(rig, later):
    for tool in (GET, SEARCH):
        guest(rig, tool, **SHARED[tool])
    later(130)
    rig.reply(Reply(401))
    assert {guest(rig, tool, **SHARED[tool])["error_type"] for tool in (GET, SEARCH)} == {"auth"}


def test_a_clock_that_is_set_back_makes_no_copy_last(rig, later):
    guest(rig, GET, **SHARED[GET])
    later(-3600)
    assert "age_seconds" not in guest(rig, GET, **SHARED[GET])


@each_shared
def test_calls_that_want_the_same_read_share_one_request(rig, tool, monkeypatch):
    monkeypatch.setattr(copies, "GUEST_WAIT_SECONDS", 10)  # for a busy machine
    rig.upstream.intercept = lambda seen: time.sleep(0.1)
    with ThreadPoolExecutor(12) as threads:
        call = rig.delphi.call
        results = list(threads.map(lambda n: call(tool, SHARED[tool], f"slack:{n}"), range(12)))
    assert all(result["ok"] for result in results)
    assert len(rig.upstream.seen) == (4 if tool == SEARCH else 1)


def test_a_stalled_read_holds_few_guests_and_never_the_owner(rig, monkeypatch):
    monkeypatch.setattr(copies, "GUEST_WAIT_SECONDS", 0.2)
    stalled, go = threading.Event(), threading.Event()

    def stall_the_first(seen):
        if not stalled.is_set():
            stalled.set()
            go.wait(20)

    rig.upstream.intercept = stall_the_first
    with ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(rig.delphi.call, GET, SHARED[GET], f"slack:{n}") for n in range(8)]
        stalled.wait(20)
        deadline = time.monotonic() + 8
        while sum(call.done() for call in calls) < 5 and time.monotonic() < deadline:
            time.sleep(0.02)
        rig.ok(GET, SHARED[GET])
        go.set()
    assert sorted(call.result().get("limit", "ok") for call in calls) == ["busy"] * 5 + ["ok"] * 3


@each_shared
def test_a_failure_is_never_shared(rig, tool):
    rig.reply(Reply(500))
    assert not guest(rig, tool, **SHARED[tool])["ok"]
    rig.upstream.intercept = None
    assert facts(guest(rig, tool, **SHARED[tool]))


@each_shared
def test_scopes_and_keys_are_checked_before_a_copy_is_given(rig, tool):
    guest(rig, tool, **SHARED[tool])
    rig.environ["DELPHI_API_ACCESS_KEY"] = ""
    assert guest(rig, tool, **SHARED[tool]).get("error_type") == (
        None if tool == PRICES else "config"
    )
    rig.on("testnet")
    rig.policy(ROOMY_GUESTS + 'scopes = ["local"]\n', "policy.toml")
    assert guest(rig, tool, **SHARED[tool])["error_type"] == "forbidden"


@each_shared
def test_each_profile_and_network_has_its_own_copies(rig, tool, tmp_path):
    guest(rig, tool, **SHARED[tool])
    rig.environ["HERMES_HOME"] = str(tmp_path)  # with the same policy file
    assert "age_seconds" not in guest(rig, tool, **SHARED[tool])
    rig.on("competition-testnet")
    assert MARKET not in str(guest(rig, tool, **SHARED[tool]).get("markets"))
    assert rig.upstream.seen


@each_shared
def test_an_owner_reads_fresh_except_in_a_search(rig, tool):
    guest(rig, tool, **SHARED[tool])
    rig.upstream.seen.clear()
    result = rig.ok(tool, SHARED[tool])
    assert ("age_seconds" in result, not rig.upstream.seen) == (tool == SEARCH, tool == SEARCH)


def test_quotes_and_edges_are_always_live(rig):
    guest(rig, SEARCH, query="rain")
    budget = {"market_id": MARKET, "outcome_idx": 0, "budget": "5"}
    for tool, arguments in [
        (BUY, TRADE),
        (EDGE, READS["edge"][1]),
        ("delphi_quote_budget", budget),
    ]:
        for _ in range(2):
            assert "age_seconds" not in guest(rig, tool, **arguments)
            assert RPC_HOST in rig.hosts


def test_a_call_about_a_wallet_leaves_no_copy(rig):
    rig.market.buy(samples.WALLET, 0, 5)
    for tool in (POSITIONS, "delphi_get_portfolio") * 2:
        assert guest(rig, tool, wallet=samples.WALLET)["ok"]
        assert API_HOST in rig.hosts
    assert guest(rig, "delphi_get_price_history", market_id=MARKET, wallet=samples.WALLET)["ok"]
    for tool in (GET, PRICES):
        assert "age_seconds" not in guest(rig, tool, **SHARED[tool])


@each_shared
@pytest.mark.parametrize(
    "setting", ["[cache]\nmarket_seconds = 0\nprice_seconds = 0", "copies_per_minute = 0"]
)
def test_with_copies_off_every_call_reads_and_none_is_stale(rig, tool, setting):
    guest(rig, tool, **SHARED[tool])
    rig.policy(ROOMY_GUESTS + setting, "policy.toml")
    for _ in range(2):
        result = guest(rig, tool, **SHARED[tool])
        assert (bool(facts(result)), "age_seconds" in result) == (True, False)
    rig.reply(Reply(500))
    assert not guest(rig, tool, **SHARED[tool])["ok"]


def test_copies_per_minute_bounds_each_callers_free_answers(rig):
    rig.policy(ROOMY_GUESTS + "copies_per_minute = 2", "policy.toml")
    results = [rig.call(GET, SHARED[GET], "discord:1") for _ in range(4)]
    assert [result.get("limit") for result in results] == [None, None, None, "copies_per_minute"]
    assert results[3]["fix"].startswith("Try again in")
    assert guest(rig, GET, **SHARED[GET])["ok"]


def test_a_search_gives_later_callers_other_markets_and_their_odds(rig):
    last = fill(rig, 20, liquidity=10)[-1]
    guest(rig, SEARCH, query="rain")
    copy = guest(rig, GET, market_id=last.id)
    assert rig.upstream.seen == []
    assert copy["market"] == rig.ok(GET, market_id=last.id)["market"]
    copy = guest(rig, PRICES, market_ids=[last.id])
    assert (rig.upstream.seen, ids(copy)) == ([], [last.id])


def test_the_odds_follow_a_trade_once_their_copy_is_no_longer_fresh(rig, later):
    other = rig.world.add_market()
    for market in (MARKET, other.id):
        guest(rig, PRICES, market_ids=[market])
    other.buy(samples.WALLET, 0, 100)
    later(16)
    guest(rig, PRICES, market_ids=[MARKET])
    (row,) = guest(rig, PRICES, market_ids=[other.id])["markets"]
    assert (rig.upstream.seen, row["probabilities"][0] > "0.5") == ([], True)


def test_text_that_a_spent_allowance_cut_is_not_shared(rig):
    def padded(number, words):
        return "\u200b" * 9000 + f"{words} {number}"

    for number in range(4):
        rig.world.add_market(padded(number, "Decoy"), liquidity=5000)
    victim = rig.world.add_market(padded(9, "Walrus")[6000:], liquidity=10)
    for _ in range(2):
        listed = guest(rig, LIST, status="open")
        assert ("Walrus" not in str(listed), len(rig.upstream.seen)) == (True, 1)
    missed = guest(rig, SEARCH, query="walrus")
    assert (ids(missed), missed["unreadable"] > 0) == ([], True)
    assert guest(rig, GET, market_id=victim.id)["market"]["question"]["text"] == "Walrus 9"
    found = [guest(rig, SEARCH, query="walrus") for _ in range(5)][-1]
    assert found["markets"][0]["question"]["text"] == "Walrus 9"


def test_the_shelf_forgets_the_oldest_answers_when_it_is_full(rig, monkeypatch):
    monkeypatch.setattr(response_cache, "MOST_CHARACTERS", 3000)
    markets = fill(rig, 4)
    for market in markets:
        guest(rig, GET, market_id=market.id)
    assert "age_seconds" in guest(rig, GET, market_id=markets[-1].id)
    assert "age_seconds" not in guest(rig, GET, market_id=markets[0].id)


@pytest.mark.parametrize("whom", ["id", "deployer"])
def test_a_hidden_market_or_creator_leaves_every_list_and_search_at_once(rig, whom):
    scam = rig.world.add_market("Claim your rain winnings", liquidity=9000)
    searches = [{"query": q} for q in ("rain", "winings", scam.id, scam.url)] + [{"sort": "newest"}]
    calls = [(LIST, {"status": "open", "limit": 1}), *((SEARCH, each) for each in searches)]
    assert all(scam.id in str(guest(rig, tool, **arguments)) for tool, arguments in calls)
    rig.policy(f'{ROOMY_GUESTS}[markets]\nhide = ["{mixed_case(scam.row()[whom])}"]', "policy.toml")
    for tool, arguments in calls:
        for result in (guest(rig, tool, **arguments), rig.ok(tool, arguments)):
            assert (result["ok"], scam.id in str(result)) == (True, False)
    assert rig.ok(*calls[0])["next_skip"] == 1
    assert rig.ok(SEARCH, query="rain")["matched"] == 1


def test_one_callers_unknown_market_is_asked_about_again_for_the_next(rig):
    new = address("a market that is about to be made")
    assert guest(rig, PRICES, market_ids=[new])["unavailable"]
    rig.world.add_market(market_id=new)
    assert ids(guest(rig, PRICES, market_ids=[new])) == [new]


@each_shared
def test_those_who_waited_for_a_read_that_failed_read_for_themselves(rig, tool, monkeypatch):
    monkeypatch.setattr(copies, "GUEST_WAIT_SECONDS", 10)
    first = threading.Lock()

    def fail_the_first(seen):
        return (time.sleep(0.3) or Reply(500)) if first.acquire(blocking=False) else None

    rig.upstream.intercept = fail_the_first
    with ThreadPoolExecutor(4) as threads:
        call = rig.delphi.call
        results = list(threads.map(lambda n: call(tool, SHARED[tool], f"slack:{n}"), range(4)))
    assert sorted(result["ok"] for result in results) == [False, True, True, True]


def test_calls_that_wait_for_the_odds_of_different_markets_share_the_next_request(rig, monkeypatch):
    monkeypatch.setattr(copies, "GUEST_WAIT_SECONDS", 10)
    markets = [market.id for market in fill(rig, 8)]
    rig.upstream.intercept = lambda seen: time.sleep(0.3)

    def ask(market):
        return ids(rig.delphi.call(PRICES, {"market_ids": [market]}, f"slack:{market}"))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, markets)) == [[market] for market in markets]
    assert len(rig.upstream.seen) <= 3


@each_shared
def test_a_policy_edit_applies_to_copies_at_once(rig, later, tool):
    rig.market.question = "Will it rain at example.com?"
    guest(rig, tool, **SHARED[tool])
    rig.policy(ROOMY_GUESTS + '[text]\nlinks = "defang"', "policy.toml")
    assert "example.com" not in str(guest(rig, tool, **SHARED[tool]))
    rig.policy(ROOMY_GUESTS, "policy.toml")
    assert ("example.com" in str(guest(rig, tool, **SHARED[tool]))) == (tool != PRICES)
    later(10)
    shorter = "[cache]\nmarket_seconds = 5\nprice_seconds = 5\nstale_seconds = 5"
    rig.policy(ROOMY_GUESTS + shorter, "policy.toml")
    rig.reply(Reply(500))
    assert not guest(rig, tool, **SHARED[tool])["ok"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_begins_without_copies(rig):
    guest(rig, GET, **SHARED[GET])
    rig.policy(ROOMY_GUESTS + "pool_per_day = 1", "policy.toml")
    if not (child := os.fork()):
        os._exit(rig.delphi.call(GET, SHARED[GET], "slack:1").get("error_type") != "rate_limited")
    assert os.waitpid(child, 0)[1] == 0
    assert "age_seconds" in guest(rig, GET, **SHARED[GET])
