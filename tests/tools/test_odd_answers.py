"""Answers that no honest chain or API gives cost one figure, and are never shown as true."""

import pytest
from fixed_contracts import override
from hermes_gensyn_delphi.delphi.api import trades
from hermes_gensyn_delphi.demo import Reply, samples
from tool_rig import API_HOST, MARKET, RPC_HOST, SUBGRAPH_HOST

SEARCH, PRICES = "delphi_search_markets", "delphi_get_prices"
PORTFOLIO, BUDGET = "delphi_get_portfolio", "delphi_quote_budget"
HISTORY = "delphi_get_price_history"
WALLET = samples.WALLET
FIFTY = {"market_id": MARKET, "outcome_idx": 0, "budget": "50"}


@pytest.mark.parametrize(
    "answer",
    [{"spotImpliedProbabilities": (32, 2, 0, 10**18 + 1)}, {"spotPrices": (32, 2, 0, 10**40)}],
)
def test_prices_past_what_a_contract_can_give_are_unavailable(rig, answer):
    override(rig.market, rig.world, "gateway", **answer)
    result = rig.ok(PRICES, market_ids=[MARKET])
    assert result["unavailable"] == [{"market_id": MARKET, "reason": "malformed"}]


def test_prices_in_another_token_are_not_worth_a_retry(rig):
    rig.on("mainnet")
    market = rig.world.add_market(network="mainnet", deployment="lmsr")
    override(market, rig.world, "gateway", TOKEN=1)
    result = rig.fails("upstream", PRICES, market_ids=[market.id])
    assert (result["reason"], result["retryable"]) == ("no_decimals", False)


@pytest.mark.parametrize("array", [(32, 1, 5), (32, 2, 0, 10**18 + 1)])
def test_a_search_shows_no_impossible_probabilities(rig, array):
    override(rig.market, rig.world, "gateway", spotImpliedProbabilities=array)
    assert rig.ok(SEARCH, query="rain")["markets"][0]["no_probabilities"] == "malformed"


def test_a_search_takes_the_chains_word_that_a_market_has_closed(rig):
    rig.market.settle(1)
    rig.market.fields.update(status="open", winningOutcomeIdx=None)
    (match,) = rig.ok(SEARCH, query="rain", status="any")["markets"]
    assert (match["status"], match["winning_outcome_idx"]) == ("settled", 1)


def test_a_search_counts_a_row_that_contradicts_its_filter(rig):
    rig.spoil(API_HOST, lambda body: [m.update(status="expired") for m in body["markets"] or ()])
    result = rig.ok(SEARCH, query="rain")
    assert (result["markets"], result["unreadable"]) == ([], 1)


def test_a_search_fails_with_its_first_page_and_survives_a_later_one(rig):
    for _ in range(100):
        rig.world.add_market()
    rig.reply(Reply(503))
    rig.fails("upstream", SEARCH, query="rain", status="any")
    rig.upstream.intercept = lambda seen: Reply(503) if seen.query.get("skip") == "95" else None
    result = rig.ok(SEARCH, query="rain")
    assert (result["stopped_by"], result["next_skip"], result["matched"]) == ("upstream", 100, 100)


def test_a_portfolio_counts_each_live_row_once(rig):
    rig.market.buy(WALLET, 0, 50)
    honest = rig.ok(PORTFOLIO, wallet=WALLET)

    def add_rows(body):
        for row in list(body.get("positions", ())):
            body["positions"] += [
                row,
                row | {"id": "left-by-an-earlier-exit", "shares": "0"},
                row | {"id": "paid", "redeemedOrLiquidated": True},
                row | {"id": "odd", "outcomeIdx": str(2**200)},
            ]

    rig.spoil(API_HOST, add_rows)
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert (result["totals"], result["empty"], result["skipped"]) == (honest["totals"], 2, 1)


def test_a_portfolio_survives_a_closed_market_without_supply(rig):
    rig.market.buy(WALLET, 0, 50)
    state = (2, 10**18, *[0] * 9)
    override(rig.market, rig.world, "gateway", marketStatus=3, getMarket=state)
    assert rig.ok(PORTFOLIO, wallet=WALLET)["unvalued"][0]["reason"] == "malformed"


@pytest.mark.parametrize("odd", [{"outcomeIdx": "2"}, {"tokensIn": str(2**128)}])
def test_a_history_skips_an_impossible_trade(rig, odd):
    rig.market.buy(WALLET, 0, 50)
    rig.spoil(SUBGRAPH_HOST, lambda body: body["data"]["gatewayBuys"][0].update(odd))
    result = rig.ok(HISTORY, market_id=MARKET)
    assert (result["trades"], result["skipped"]) == (0, 1)


def test_a_history_counts_once_a_row_that_a_new_trade_moves_to_the_next_page(rig, monkeypatch):
    monkeypatch.setattr(trades, "PAGE", 2)
    for _ in range(3):
        rig.market.buy(WALLET, 0, 50)

    def trade_once(_):
        if rig.hosts == [RPC_HOST, SUBGRAPH_HOST, SUBGRAPH_HOST]:
            rig.market.buy(WALLET, 0, 50)

    rig.upstream.intercept = trade_once
    assert rig.ok(HISTORY, market_id=MARKET)["trades"] == 3


def test_a_budget_quote_shows_no_impossible_probability(rig):
    override(rig.market, rig.world, "gateway", spotImpliedProbability=10**18 + 1)
    rig.fails("invalid_response", BUDGET, FIFTY)


def test_a_budget_quote_ends_within_its_grant_while_the_market_keeps_moving(rig):
    rig.upstream.intercept = lambda _: rig.market.buy(WALLET, 0, 10) and None
    assert rig.ok(BUDGET, FIFTY)["limited_by"] == "search"
    assert len(rig.hosts) == 4


def test_the_largest_budget_gets_a_quote(rig):
    assert rig.ok(BUDGET, FIFTY, budget="9" * 59)["limited_by"] != "budget"
