import random
from fractions import Fraction
from math import expm1

import pytest
import recorded_chain
from hermes_gensyn_delphi.delphi.values import to_decimal
from hermes_gensyn_delphi.demo import address, samples
from insight_calls import ask, lift_quota, raw

TRADER = address("trader")


def quote(delphi, market, budget, outcome=0, caller="local"):
    return ask(delphi, "quote_budget", caller, market_id=market, outcome_idx=outcome, budget=budget)


def test_budgets_agree_with_every_recorded_purchase(delphi, upstream, environ):
    lift_quota(environ)
    recorded_chain.modelled(upstream.world)
    cases = recorded_chain.vectors()["cases"]
    bought = [c for c in cases if c["op"] == "quote_buy" and "amount_raw" in c["expect"]]
    assert len(bought) >= 3
    for case in bought:
        budget = int(case["expect"]["amount_raw"])
        exact = quote(delphi, case["market"], to_decimal(budget, 6), case["outcome_idx"])
        short = quote(delphi, case["market"], to_decimal(budget - 1, 6), case["outcome_idx"])
        assert raw(short["shares"], 18) < int(case["shares_raw"]) <= raw(exact["shares"], 18)
        assert raw(exact["cost"]) == budget


@pytest.mark.parametrize("deployment", ["current", "lmsr"])
def test_a_quote_never_costs_more_than_the_budget_and_no_larger_one_fits(
    delphi, upstream, environ, deployment
):
    lift_quota(environ)
    environ.update(upstream.environ("mainnet"))
    chance = random.Random(8)
    for _ in range(20):
        count, liquidity = chance.randint(2, 20), 10 ** chance.randint(2, 6)
        market = upstream.world.add_market(
            outcomes=["x"] * count,
            network="mainnet",
            deployment=deployment,
            liquidity=liquidity,
            k=chance.choice(["1", "3.5", "100"]),
            fee=chance.choice(["0.005", "0.02", "0.05"]),
        )
        market.buy(TRADER, chance.randrange(count), chance.randint(10, liquidity * 3))
        outcome = chance.randrange(count)
        budget = chance.randint(20_000, chance.choice([10**6, liquidity * 10**6]))
        result = quote(delphi, market.id, to_decimal(budget, 6), outcome)
        shares = raw(result["shares"], 18)
        assert raw(result["cost"]) == market.curve.buy(outcome, shares).tokens <= budget
        assert market.curve.buy(outcome, shares + 1).tokens > budget
        assert result["limited_by"] == "budget"


@pytest.mark.parametrize("address", [samples.MAINNET_DPM, samples.MAINNET_LMSR])
def test_the_payout_is_what_the_contract_then_pays(delphi, upstream, environ, address):
    environ.update(upstream.environ("mainnet"))
    result = quote(delphi, address, "50", caller="telegram:7")
    assert len(upstream.seen) == 2
    market = upstream.world.markets[address]
    pool = market.pool
    paid = market.buy(TRADER, 0, result["shares"])
    assert (raw(result["cost"]), raw(result["fee"])) == (paid, paid - (market.pool - pool))
    redeemed = market.settle(0).redeem(TRADER)
    assert abs(raw(result["payout_if_wins"]) - redeemed) <= 1

    cost, fee, shares = (Fraction(result[key]) for key in ("cost", "fee", "shares"))
    spot = Fraction(result["probability" if result["pricing"] == "lmsr" else "spot_price"])
    for key, exact in {
        "average_price": cost / shares,
        "break_even_probability": cost / Fraction(result["payout_if_wins"]),
        "price_impact": (cost - fee) / shares / spot - 1,
    }.items():
        assert 0 <= Fraction(result[key]) - exact < Fraction(1, 10**6)


def test_a_market_that_moves_between_reads_is_quoted_afresh(delphi, upstream):
    market = upstream.world.markets[samples.FED_CUT]

    def trade_once(seen):
        if len(upstream.seen) == 2:
            market.buy(TRADER, 0, 5000)

    upstream.intercept = trade_once
    shares = raw(quote(delphi, market.id, "50")["shares"], 18)
    assert market.curve.buy(0, shares).tokens <= 50 * 10**6 < market.curve.buy(0, shares + 1).tokens
    assert len(upstream.seen) == 3


def test_a_budget_beyond_an_lmsr_markets_maximum_says_so(delphi, upstream, environ):
    environ.update(upstream.environ("competition-testnet"))
    market = upstream.world.add_market(network="competition-testnet", liquidity=10)
    result = quote(delphi, market.id, "1000000")
    assert result["limited_by"] == "market_maximum"
    assert 300 <= Fraction(result["shares"]) < Fraction("300.000001")


@pytest.mark.parametrize(
    ("market", "outcome", "budget", "reason"),
    [
        (samples.SETTLED, 0, "50", "market_not_open"),
        (samples.FED_CUT, 2, "50", "outcome_out_of_range"),
        (samples.FED_CUT, 0, "0.001", "amount_below_minimum"),
        (samples.FED_CUT, 0, "0.0000001", "amount_below_minimum"),
        (samples.UNKNOWN, 0, "50", "no_known_deployment"),
    ],
)
def test_what_cannot_be_quoted_has_a_reason(delphi, market, outcome, budget, reason):
    arguments = {"market_address": market, "outcome_idx": outcome, "budget": budget}
    result = delphi.call("delphi_quote_budget", arguments)
    assert (result["error_type"], result["reason"]) == ("market_not_quotable", reason)


def test_lmsr_budgets_buy_what_the_contracts_sold_to_the_last_unit(rig):
    rig.on("mainnet")
    recording = recorded_chain.vectors("lmsr")
    markets = {each["market"]: each for each in recording["markets"]}
    assert len(recording["budgets"]) == 4
    for case in recording["budgets"]:
        recorded = markets[case["market"]]
        market = rig.world.add_market(
            outcomes="x" * recorded["outcome_count"],
            network="mainnet",
            deployment="lmsr",
            market_id=case["market"],
            liquidity=recorded["b"],
            fee=recorded["fee"],
        )
        market.curve.supplies[:] = map(int, recorded["supplies_raw"])
        result = quote(rig.delphi, market.id, case["budget"], case["outcome_idx"])
        assert str(raw(result["shares"], 18)) == case["expect"]["shares_raw"]
        assert str(raw(result["cost"])) == case["expect"]["cost_raw"]
        capped = case["expect"]["one_more"] == "ExpInputTooBig"
        assert result["limited_by"] == ("market_maximum" if capped else "budget")


@pytest.mark.parametrize("lead", [9_000_000, 15_000_000])
def test_the_price_impact_of_a_long_shot_is_not_the_rounding_of_its_spot_price(rig, lead):
    rig.on("mainnet")
    market = rig.world.add_market(network="mainnet", deployment="lmsr", liquidity=1_000_000)
    market.buy(TRADER, 0, lead)
    result = quote(rig.delphi, market.id, "0.02", 1)
    growth = float(result["shares"]) / 1_000_000
    assert float(result["price_impact"]) == pytest.approx(expm1(growth) / growth - 1, abs=1e-4)


@pytest.mark.parametrize("bought", ["300", "299.995", "299.985"])
@pytest.mark.parametrize("budget", ["0.5", "50"])
def test_a_buy_at_the_supply_cap_is_not_called_too_small(rig, bought, budget):
    rig.on("mainnet")
    market = rig.world.add_market(network="mainnet", deployment="lmsr", liquidity=10)
    market.buy(TRADER, 0, bought)
    market.buy(TRADER, 1, 300)
    arguments = {"market_id": market.id, "outcome_idx": 0, "budget": budget}
    result = rig.fails("market_not_quotable", "delphi_quote_budget", arguments)
    assert result["reason"] == "shares_too_large"


def test_words_name_the_market_and_the_outcome_in_one_call(delphi):
    named = ask(delphi, "quote_budget", "telegram:1", query="marathon", outcome="pena", budget="5")
    assert (named["outcome"]["text"], named["outcome_idx"]) == ("José Peña", 1)
    assert "marathon" in named["question"]["text"] and "creator_notice" in named
    plain = quote(delphi, samples.MARATHON, "5", 1)
    assert {key: named[key] for key in plain} == {**plain, "as_of": named["as_of"]}


def test_words_that_fit_no_one_market_or_outcome_get_no_quote(delphi, upstream, environ, tmp_path):
    hidden = upstream.world.add_market("Will the aardvark win?")
    copies = [upstream.world.add_market("Will the wombat win?").id for _ in range(2)]
    policy = tmp_path / "hiding.toml"
    policy.write_text(f'markets.hide = ["{hidden.id}"]')
    environ["DELPHI_POLICY"] = str(policy)
    for query, outcome, reason, listed in (
        ("wombat", "yes", "several_markets", copies),
        ("aardvark", "yes", "no_market", []),
        (hidden.id, "yes", "no_market", []),
        ("marathon", "yes", "which_outcome", [samples.MARATHON]),
        ("marathon", None, "which_outcome", [samples.MARATHON]),
    ):
        result = ask(delphi, "quote_budget", query=query, outcome=outcome, budget="5")
        assert (result["quoted"], result["reason"]) == (False, reason) and "shares" not in result
        assert sorted(row["market_id"] for row in result["markets"]) == sorted(listed)


@pytest.mark.parametrize(
    ("sent", "field", "problem"),
    [
        ({"market_id": samples.FED_CUT}, "outcome_idx", "missing"),
        ({"market_id": samples.FED_CUT, "outcome": "yes"}, "outcome", "conflict"),
        ({"market_id": samples.FED_CUT, "query": "fed"}, "input", "conflict"),
        ({"query": "fed", "outcome": "yes", "outcome_idx": 1}, "input", "conflict"),
        ({"query": "!!!", "outcome": "yes"}, "query", "bad_format"),
        ({"query": "fed cut", "outcome_idx": 2}, "outcome_idx", "out_of_range"),
    ],
)
def test_mixed_forms_are_refused(delphi, sent, field, problem):
    result = delphi.call("delphi_quote_budget", {**sent, "budget": "5"})
    assert (result["field"], result["problem"]) == (field, problem)


def test_words_need_the_markets_scope(delphi, upstream, environ, tmp_path):
    policy = tmp_path / "chain.toml"
    policy.write_text('roles.guest.scopes = ["chain"]')
    environ["DELPHI_POLICY"] = str(policy)
    sent = {"query": "fed cut", "outcome": "yes", "budget": "5"}
    assert delphi.call("delphi_quote_budget", sent, "telegram:1")["scope"] == "markets"
    assert not upstream.seen and quote(delphi, samples.FED_CUT, "5", caller="telegram:1")["ok"]
