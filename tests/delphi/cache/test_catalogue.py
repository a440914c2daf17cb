"""Filling the catalogue: across calls, within the quota, and past pages that fail."""

import random
import time
from dataclasses import replace
from itertools import count
from string import ascii_lowercase

import pytest
from cache_rig import ROOMY_GUESTS, SEARCH, fill, guest, ids, pages
from hermes_gensyn_delphi.delphi.cache import catalogue
from hermes_gensyn_delphi.delphi.cache.catalogue import Catalogue
from hermes_gensyn_delphi.demo import Reply
from tool_rig import API_HOST, MARKET, RPC_HOST


@pytest.fixture(autouse=True)
def roomy(rig):
    rig.policy(ROOMY_GUESTS, "policy.toml")


def serve_pages(rig, edit):
    """`edit` gets each list request's query, and gives a reply or a changed query."""

    def intercept(seen):
        if seen.host != API_HOST:
            return None
        made = edit(seen.query)
        return rig.upstream.answer(replace(seen, query=made)) if isinstance(made, dict) else made

    rig.upstream.intercept = intercept


def test_a_short_page_is_not_taken_for_the_last(rig):
    fill(rig, 19)
    last = rig.world.add_market("Will the lighthouse reopen?", liquidity=10)
    serve_pages(rig, lambda query: query | {"limit": "20"})
    result = guest(rig, SEARCH, query="lighthouse")
    assert (ids(result), result["complete"], pages(rig)) == ([last.id], True, [0, 15, 16])


def test_a_server_that_refuses_large_pages_is_asked_for_usual_ones(rig):
    fill(rig, 60)
    serve_pages(rig, lambda query: Reply(400) if int(query["limit"]) > 50 else None)
    result = guest(rig, SEARCH, query="rain")
    assert (result["searched"], result["complete"]) == (61, True)


def test_a_server_that_ignores_skip_is_not_followed_for_ever(rig):
    fill(rig, 7)
    serve_pages(rig, lambda query: query | {"skip": "0"})
    result = guest(rig, SEARCH, query="rain")
    assert (ids(result), result["complete"], len(pages(rig)) <= 3) == ([MARKET], False, True)


def test_guests_fill_it_between_them_and_each_keeps_quota_for_the_odds(rig, later):
    fill(rig, 349)
    rig.policy(ROOMY_GUESTS.replace("per_day = 9000", "per_day = 4"), "policy.toml")
    first = guest(rig, SEARCH, query="rain")
    assert (first["searched"], first["stopped_by"], first["next_skip"]) == (195, "quota", 195)
    assert first["markets"][0]["outcomes"][0]["probability"]
    later(200)
    second = guest(rig, SEARCH, query="rain")
    assert (second["searched"], second["complete"], second["stale"]) == (350, False, True)
    assert second["age_seconds"] == second["catalogue_age_seconds"] >= 200
    # A first pass that took several calls is checked by a second, in the order of creation.
    assert [guest(rig, SEARCH, query="rain")["complete"] for _ in range(3)] == [False, False, True]


def test_markets_that_close_between_two_calls_make_it_miss_none(rig, monkeypatch):
    markets = fill(rig, 159)
    with monkeypatch.context() as patch:
        patch.setattr(catalogue, "MAX_PAGES", 1)
        guest(rig, SEARCH, query="rain")
    for market in markets[:30]:
        market.close()
    result = guest(rig, SEARCH, query="filler 110")
    assert (ids(result), result["complete"]) == ([markets[110].id], True)


def before_page(rig, number, change):
    """Makes `change` just before the list's page of that number is served, counting from 1."""
    served = count(1)
    serve_pages(rig, lambda _: change() if next(served) == number else None)


def close(markets):
    for market in markets:
        market.close()


def rise(market):
    market.buy(MARKET, 0, 500)


@pytest.mark.parametrize("closing", [1, 5, 30, 99])
@pytest.mark.parametrize("status", ["open", "awaiting_settlement"])
def test_markets_that_leave_between_two_pages_make_it_miss_none(rig, status, closing):
    markets = [rig.market, *fill(rig, 219)]
    if status != "open":
        close(markets)
    before_page(rig, 2, lambda: [market.settle(0) for market in markets[:closing]] and None)
    result = guest(rig, SEARCH, query="filler 99", status=status)
    assert (ids(result), result["complete"]) == ([markets[100].id], True)
    assert listed(rig) >= {market.id for market in markets[closing:]}


def listed(rig):
    caches = rig.delphi.runtime.caches()
    (found,) = (kept for _, kept in caches.values() if isinstance(kept, Catalogue))
    return {address for listing in found.listings() for address in listing.rows}


def test_a_market_that_rises_between_two_pages_is_not_missed(rig):
    markets = fill(rig, 159)
    before_page(rig, 2, lambda: rise(markets[140]))
    result = guest(rig, SEARCH, query="filler 140")
    assert (ids(result), result["complete"]) == ([markets[140].id], True)
    assert ids(guest(rig, SEARCH, limit=2)) == [MARKET, markets[0].id]


@pytest.mark.parametrize("closing", [0, 1])
def test_a_market_that_rises_between_two_calls_is_not_missed(rig, monkeypatch, closing):
    """With one market closed too, every other row stays where it was."""
    markets = fill(rig, 159)
    with monkeypatch.context() as patch:
        patch.setattr(catalogue, "MAX_PAGES", 1)
        guest(rig, SEARCH, query="rain")
    rise(markets[140])
    close(markets[:closing])
    result = guest(rig, SEARCH, query="filler 140")
    assert (ids(result), result["complete"]) == ([markets[140].id], True)


def test_a_known_market_is_not_dropped_for_rising_while_another_closes(rig, later):
    markets = fill(rig, 159)
    guest(rig, SEARCH, query="rain")
    later(121)
    before_page(rig, 2, lambda: (rise(markets[140]), close(markets[:1]))[1])
    assert ids(guest(rig, SEARCH, query="filler 140")) == [markets[140].id]
    assert markets[0].id not in listed(rig)


@pytest.mark.parametrize("page", [1, 2, 3])
def test_one_empty_page_does_not_end_the_list(rig, later, page):
    fill(rig, 249)
    for _ in range(2):  # with no catalogue yet, and then with a whole one
        before_page(rig, page, lambda: Reply.of({"markets": None}))
        result = guest(rig, SEARCH, query="rain")
        assert (result["searched"], result["complete"]) == (250, True)
        later(121)


def test_pages_that_stay_empty_leave_it_incomplete_and_are_not_asked_for_without_end(rig):
    fill(rig, 249)
    serve_pages(rig, lambda q: Reply.of({"markets": []}) if int(q["skip"]) > 0 else None)
    result = guest(rig, SEARCH, query="rain")
    assert (result["complete"], result["stopped_by"]) == (False, "upstream")
    assert len(pages(rig)) <= 10


def test_a_new_sweep_adds_new_markets_and_drops_closed_ones(rig, later):
    guest(rig, SEARCH, query="rain")
    rig.market.close()
    new = rig.world.add_market("More rain?")
    assert ids(guest(rig, SEARCH, query="rain")) == [MARKET]
    later(121)
    assert ids(guest(rig, SEARCH, query="rain")) == [new.id]


def test_a_stalled_page_loses_no_other_and_is_read_by_the_next_call(rig, monkeypatch):
    monkeypatch.setattr(catalogue, "_PAGE_SECONDS", 1.5)
    markets = fill(rig, 219)
    serve_pages(rig, lambda query: time.sleep(2) if query["skip"] == "95" else None)
    result = guest(rig, SEARCH, query="filler 210")
    assert (ids(result), result["searched"]) == ([markets[210].id], 125)
    assert (result["stopped_by"], result["next_skip"]) == ("upstream", 100)
    rig.upstream.intercept = None
    assert (guest(rig, SEARCH, query="rain")["searched"], pages(rig)[0]) == (220, 95)


def test_an_oversized_row_loses_only_itself(rig):
    fill(rig, 119)
    huge = Reply(body=b" " * (9 << 20))
    serve_pages(rig, lambda q: huge if 0 <= 70 - int(q["skip"]) < int(q["limit"]) else None)
    result = [guest(rig, SEARCH, query="rain") for _ in range(2)][-1]
    assert (result["searched"], result["unreadable"], result["complete"]) == (119, 1, True)


def test_after_an_outage_the_list_is_whole_again(rig):
    rig.reply(Reply(500))
    for _ in range(6):
        assert (guest(rig, SEARCH, query="rain")["ok"], len(pages(rig))) == (False, 1)
    rig.upstream.intercept = None
    result = guest(rig, SEARCH, query="rain")
    assert (ids(result), result["complete"]) == ([MARKET], True)


@pytest.mark.parametrize(("bound", "value"), [("MOST_MARKETS", 30), ("MOST_BYTES", 100_000)])
def test_past_its_bounds_it_says_so_and_skip_reaches_the_rest(rig, monkeypatch, bound, value):
    monkeypatch.setattr(catalogue, bound, value)
    fill(rig, 35)
    last = rig.world.add_market("Will the walrus return?", liquidity=10)
    first = guest(rig, SEARCH, query="walrus")
    assert (ids(first), first["stopped_by"]) == ([], "page_limit")
    rest = guest(rig, SEARCH, query="walrus", skip=first["next_skip"])
    assert (ids(rest), first["searched"] + rest["searched"]) == ([last.id], 37)


def test_a_paused_api_still_lets_the_odds_be_read(rig, later):
    guest(rig, SEARCH, query="rain")
    later(130)
    rig.reply(Reply(429, {"Retry-After": "60"}), API_HOST)
    guest(rig, SEARCH, query="rain")
    later(20)
    assert (guest(rig, SEARCH, query="rain")["stale"], rig.hosts) == (True, [RPC_HOST])


def test_five_thousand_wordy_markets_are_within_its_bounds(rig):
    dice = random.Random(0)
    known = ["".join(dice.choices(ascii_lowercase, k=7)) for _ in range(400)]

    def text(count):
        return " ".join(dice.choices(known, k=count))

    for _ in range(50):
        rules = {"model": {"prompt_context": text(300)}}
        rig.world.add_market(text(28), [text(2) for _ in range(8)], metadata=rules)
    rig.market.close()
    guest(rig, SEARCH, query="rain")
    caches = rig.delphi.runtime.caches()
    (found,) = (kept for _, kept in caches.values() if isinstance(kept, Catalogue))
    (read,) = found.listings()
    rows = read.weight - read.index.weight
    assert (len(read.rows), 100 * rows + 50 * read.index.weight < catalogue.MOST_BYTES) == (
        50,
        True,
    )


@pytest.mark.parametrize("slow", [["0"], ["0", "95", "106", "195"]])
def test_an_api_that_is_slow_from_the_first_page_still_fills_it(rig, monkeypatch, slow):
    monkeypatch.setattr(catalogue, "_PAGE_SECONDS", 0.3)
    markets = len(fill(rig, 110 if slow[1:] else 3)) + 1
    serve_pages(rig, lambda query: time.sleep(0.5) if query["skip"] in slow else None)
    assert ids(guest(rig, SEARCH, query="rain")) == [MARKET]
    result = guest(rig, SEARCH, query="rain")
    assert (result["searched"], result["complete"]) == (markets, True)
