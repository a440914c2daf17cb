import pytest
from hermes_gensyn_delphi.delphi.cache import catalogue
from hermes_gensyn_delphi.demo import Reply, samples
from insight_calls import ask, raw

GUEST = "telegram:7"


def found(delphi, query, **more):
    return [m["market_id"] for m in ask(delphi, "search_markets", query=query, **more)["markets"]]


def crowd(world, count, **more):
    return [world.add_market(f"Sample: filler number {n}?", **more) for n in range(count)]


def test_the_odds_on_the_fed_markets_take_one_call_of_a_guests(delphi, upstream):
    result = ask(delphi, "search_markets", GUEST, query="What are the odds on the Fed markets?")
    assert {m["market_id"] for m in result["markets"]} == {samples.FED_CUT, samples.FED_RANGE}
    for match in result["markets"]:
        supplies = upstream.world.markets[match["market_id"]].curve.supplies
        squares = sum(q * q for q in supplies)
        assert [raw(o["probability"], 18) for o in match["outcomes"]] == [
            q * q * 10**18 // squares for q in supplies
        ]
        assert match["status"] == "open"
    open_markets = [m for m in upstream.world.on("testnet") if m.status == "open"]
    assert (result["searched"], result["complete"]) == (len(open_markets), True)
    assert len(upstream.seen) == 4  # a page, the empty one after it, the odds, the day's trades


def test_different_queries_give_their_own_markets_and_no_match_gives_none(delphi):
    assert found(delphi, "inflation") == [samples.INFLATION]
    assert found(delphi, "bitcoin") == [samples.BITCOIN]
    assert found(delphi, "zeppelin") == []
    assert found(delphi, "zeppelin inflation") == []


@pytest.mark.parametrize(
    ("question", "query", "near_miss"),
    [
        ("Will it snow in São Tomé?", "SAO tome", "Will it snow in Salem?"),
        ("Will Lodz or Tromso host?", "Łódź Tromsø", "Will Oslo host?"),
        ("Will the Straße reopen?", "strasse", "Will the street reopen?"),
        ("Who wins the election?", "elections", "Who wins the selection?"),
        ("Gold above $4,000?", "gold 4000", "Gold above $40,000?"),
        ("Will the ECB cut?", "What's the ECB's odds?", "Will the S&P fall?"),
        ("Will the ECB cut?", "how likely is it that the ECB cuts", "Will the BoE cut?"),
        ("Solana above $100,000?", "solana price 100k", "Solana above $100?"),
        ("Will Solana rise?", "current solana price", "Will the price of tea rise?"),
        ("A cut of 25 bps to 7.50%?", "25bps 7.5%", "A cut of 50 bps to 7.05%?"),
        ("Will the U.S. ban GPT-5?", "US gpt5", "Will the U.K. ban GPT-4?"),
        ("Which country drops its tax?", "countries taxes", "Which county drops its taxi?"),
        ("Zinc up in Q4?", "zinc q4", "Zinc up in Q3, 4 times?"),
        ("2026年DOGE会涨吗", "doge", "2026年SOL会涨吗"),
        ("東京でサッカーが開催されるか", "サッカー", "東京でサッカリンが売られるか"),
        ("明天上海会下雨吗", "上海", "明天北京会下雨吗"),
        ("क्या दाल महंगी होगी", "दाल", "क्या दिल जीतेगा"),
    ],
)
def test_case_and_accents_are_ignored_but_spelling_is_not(
    delphi, upstream, question, query, near_miss
):
    upstream.world.add_market(near_miss)
    market = upstream.world.add_market(question)
    assert found(delphi, query) == [market.id]


def test_an_outcome_matches_and_ranks_below_a_question(delphi, upstream):
    by_outcome = upstream.world.add_market("Who wins?", ["Walrus", "Seal"], liquidity=9000)
    by_question = upstream.world.add_market("Will the walrus return?", liquidity=10)
    assert found(delphi, "walrus") == [by_question.id, by_outcome.id]
    assert found(delphi, "walrus", limit=1) == [by_question.id]


def test_text_that_a_person_is_not_shown_cannot_match(delphi, upstream):
    upstream.world.add_market("Rain? " + "x " * 200 + "walrus")
    assert found(delphi, "walrus") == []


def test_closed_markets_are_searched_only_when_asked_for_and_show_their_winner(delphi):
    assert samples.SETTLED not in found(delphi, "fed")
    (match,) = ask(delphi, "search_markets", query="fed", status="settled")["markets"]
    assert (match["market_id"], match["status"]) == (samples.SETTLED, "settled")
    assert match["winning_outcome_idx"] == 0
    assert len(found(delphi, "fed", status="any")) == 3


def test_a_match_on_the_second_page_is_found(delphi, upstream):
    crowd(upstream.world, 110)
    last = upstream.world.add_market("Will the walrus return?", liquidity=10)
    assert found(delphi, "walrus") == [last.id]
    assert [s.query["skip"] for s in upstream.seen if s.path == "/markets"][:2] == ["0", "95"]


def test_a_scan_that_stops_early_says_how_far_it_looked_and_where_to_go_on(
    delphi, upstream, monkeypatch
):
    monkeypatch.setattr(catalogue, "MAX_PAGES", 4)
    crowd(upstream.world, 430)
    last = upstream.world.add_market("Will the walrus return?", liquidity=10)
    first = ask(delphi, "search_markets", GUEST, query="walrus")
    assert (first["markets"], first["searched"], first["complete"]) == ([], 385, False)
    assert first["stopped_by"] == "page_limit"
    assert found(delphi, "walrus", skip=first["next_skip"]) == [last.id]


def test_a_scan_that_runs_short_of_time_gives_what_it_has(delphi, upstream, monkeypatch):
    monkeypatch.setattr(catalogue, "_SECONDS_KEPT", 60)
    crowd(upstream.world, 110, liquidity=10)
    result = ask(delphi, "search_markets", query="inflation")
    assert (result["stopped_by"], result["next_skip"]) == ("time", 100)
    assert result["markets"][0]["outcomes"][0]["probability"]


def test_many_labels_share_the_text_that_is_searched(delphi, upstream):
    label = "x " * 100 + "walrus"
    few = upstream.world.add_market(outcomes=[label] * 2)
    upstream.world.add_market(outcomes=[label] * 20)
    assert found(delphi, "walrus") == [few.id]


def test_a_scan_ends_with_the_guests_quota_and_still_has_probabilities(delphi, upstream):
    crowd(upstream.world, 200, liquidity=10)
    for _ in range(7):
        ask(delphi, "query_subgraph", GUEST, mode="meta")
    result = ask(delphi, "search_markets", GUEST, query="inflation")
    assert (result["searched"], result["stopped_by"]) == (100, "quota")
    assert result["markets"][0]["outcomes"][0]["probability"]
    assert len(upstream.seen) == 10


@pytest.mark.parametrize("market", [samples.FED_RANGE, samples.SETTLED])
def test_a_link_or_an_address_finds_that_market_whatever_its_status(delphi, upstream, market):
    link = upstream.world.markets[market].url
    assert found(delphi, f"look at {link}?ref=x") == [market]
    assert found(delphi, f"{link}?ref={samples.WALLET}") == [market]
    assert found(delphi, f"what about {market.upper()}?") == [market]


def test_a_link_to_another_network_is_named_as_such(delphi, upstream):
    link = upstream.world.markets[samples.MAINNET_DPM].url
    result = delphi.call("delphi_search_markets", {"query": link})
    assert (result["error_type"], upstream.seen) == ("invalid_argument", [])
    assert "mainnet" in result["expected"]


@pytest.mark.parametrize(
    "pasted",
    [
        "https://delphi.fyi/market/{}",
        "https://app.delphi.fyi/market/{}?ref=x#top",
        "HTTPS://App.Delphi.FYI/market/{}/",
        "what is (delphi.fyi/market/{})?",
        "http://delphi.fyi/market/{}",
        "<https://delphi.fyi/market/{}|this>",
        "[this](https://delphi.fyi/market/{})",
        "\u8fd9\u4e2ahttps://delphi.fyi/market/{}\u3002",
    ],
)
def test_a_mainnet_link_is_known_by_its_host_on_every_network(delphi, upstream, environ, pasted):
    query = pasted.format(upstream.world.markets[samples.MAINNET_DPM].app_id)
    for network in ("testnet", "competition-testnet"):
        environ.update(upstream.environ(network))
        result = delphi.call("delphi_search_markets", {"query": query})
        assert result["expected"] == f"a link on {network}; this one is on mainnet"
    environ.update(upstream.environ("mainnet"))
    assert found(delphi, query) == [samples.MAINNET_DPM]


def test_a_testnet_link_is_not_mainnets_for_ending_in_its_host(delphi, upstream, environ):
    market = upstream.world.markets[samples.FED_CUT]
    for query in (market.url, market.app_id.upper(), f"id:{market.app_id}"):
        assert found(delphi, query) == [market.id]
    environ.update(upstream.environ("mainnet"))
    result = delphi.call("delphi_search_markets", {"query": market.url})
    assert result["expected"] == "a link on mainnet; this one is on testnet"


def test_a_link_to_another_site_is_not_vouched_for(delphi, upstream, environ):
    environ.update(upstream.environ("mainnet"))
    market = upstream.world.markets[samples.MAINNET_DPM]
    for site in (
        *("https://delphi.fyi.evil.example", "https://notdelphi.fyi", "evil-delphi.fyi"),
        *("https://delphi.fyi@evil.example", "https://evil@delphi.fyi", "https://delphi.fyi:8443"),
        *("https://evil.example/delphi.fyi", "evil.example?to=https://delphi.fyi"),
        *(
            "https://evil.example\\@delphi.fyi",
            "https://delph\u0131.fyi",
            "https://DELPH\u0130.FYI",
        ),
        *("ftp://delphi.fyi", "https://2130706433", f"{market.url} https://evil.example"),
    ):
        result = delphi.call("delphi_search_markets", {"query": f"{site}/market/{market.app_id}"})
        assert result.get("expected") == "a link on mainnet; this one is on another site", site
    assert upstream.seen == []


def test_lmsr_probabilities_are_accepted_by_the_edge(delphi, upstream, environ):
    environ.update(upstream.environ("competition-testnet"))
    (match,) = ask(delphi, "search_markets", query=samples.COMPETITION)["markets"]
    implied = match["outcomes"][0]["probability"]
    edge = ask(delphi, "compute_edge", implied_probability=implied, your_probability="1")
    assert 0 < raw(edge["edge"], 18) == 10**18 - raw(implied, 18) < 10**18


def test_matches_survive_an_rpc_outage_and_say_so(delphi, upstream):
    upstream.intercept = lambda seen: Reply(503) if seen.method == "POST" else None
    (match,) = ask(delphi, "search_markets", query="inflation")["markets"]
    assert match["no_probabilities"] == "chain_unavailable"
    assert {o["probability"] for o in match["outcomes"]} == {None}


def test_labels_that_do_not_fit_the_chain_get_no_probabilities(delphi, upstream):
    upstream.world.add_market("Walrus?", ["A", "B", "C"], metadata={"outcomes": ["Yes", "No"]})
    (match,) = ask(delphi, "search_markets", query="walrus")["markets"]
    assert match["no_probabilities"] == "malformed"


def test_odd_rows_are_counted_and_cost_no_match(delphi, upstream):
    upstream.world.add_row({"id": "nonsense", "status": "open"})
    upstream.world.add_market(metadata={"question": None})
    result = ask(delphi, "search_markets", query="inflation")
    assert (len(result["markets"]), result["unreadable"]) == (1, 2)


def test_creators_cannot_make_the_result_too_large(delphi, upstream):
    for _ in range(20):
        upstream.world.add_market("walrus " + "\U0001f3b2" * 300, ["\U0001f3b2" * 300] * 20)
    text = delphi.call_json("delphi_search_markets", {"query": "walrus", "limit": 20})
    assert len(text) <= 32_000
    assert '"matched":20' in text
    assert '"market_id"' in text


def test_a_query_without_a_word_is_refused_before_anything_is_sent(delphi, upstream):
    result = delphi.call("delphi_search_markets", {"query": " ?! "})
    assert (result["field"], result["problem"], upstream.seen) == ("query", "bad_format", [])
