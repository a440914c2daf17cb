import json

import pytest
from hermes_gensyn_delphi.delphi import results
from hermes_gensyn_delphi.demo import Reply, address, samples
from holdings import add_position, liquidation
from insight_calls import ask, raw
from tool_rig import MARKET, ROOMY_POLICY

WALLET, OTHER = address("holder"), address("someone else")
GUEST = "telegram:7"
PORTFOLIO = "delphi_get_portfolio"


@pytest.mark.parametrize(
    ("network", "deployment"),
    [
        ("testnet", "current"),
        ("testnet", "legacy"),
        ("mainnet", "lmsr"),
        ("competition-testnet", None),
    ],
)
def test_each_value_names_its_basis_and_equals_the_contracts(
    delphi, upstream, environ, network, deployment
):
    environ.update(upstream.environ(network))
    markets = {}
    for name in ("open", "won", "lost", "expired", "awaiting", "sold", "dust", "redeemed"):
        market = upstream.world.add_market(name, network=network, deployment=deployment, k="3.5")
        market.buy(OTHER, 0, "311.7")
        market.buy(OTHER, 1, "97.3")
        market.buy(WALLET, 0, "80.123")
        markets[name] = market
    markets["won"].settle(0).redeem(OTHER)
    markets["lost"].settle(1)
    markets["expired"].buy(WALLET, 1, "7.77")
    markets["expired"].close("expired").pay_out(OTHER, 1, liquidation(markets["expired"], OTHER, 1))
    markets["awaiting"].close()
    markets["sold"].sell(WALLET, 0, "80.123")
    markets["dust"].sell(WALLET, 0, "80.1229")
    markets["redeemed"].settle(0).redeem(WALLET)

    result = ask(delphi, "get_portfolio", GUEST, wallet=WALLET)

    values = {}
    for row in result["positions"]:
        key = (row["question"]["text"], row["basis"])
        values[key] = values.get(key, 0) + raw(row["value"])
        assert row["outcome"]["text"] == ["Yes", "No"][row["outcome_idx"]]
    assert values == {
        ("open", "sell_quote"): markets["open"].curve.sell(0, raw("80.123", 18)).tokens,
        ("won", "redemption"): markets["won"].redemption(WALLET)[1],
        ("lost", "redemption"): 0,
        ("expired", "liquidation"): liquidation(markets["expired"], WALLET, 0, 1),
    }
    assert raw(result["totals"]["value"]) == sum(values.values())
    assert raw(result["totals"]["redemption"]) == values["won", "redemption"]
    unvalued = {row["question"]["text"]: row for row in result["unvalued"]}
    assert set(unvalued) == {"awaiting", "dust"}
    assert not any("value" in row for row in unvalued.values())
    assert unvalued["dust"]["reason"].endswith("below_minimum")
    if_wins = markets["awaiting"].settle(0).redeem(WALLET)
    assert abs(raw(unvalued["awaiting"]["payout_if_wins"]) - if_wins) <= 1
    assert (result["empty"], result["complete"], result["totals"]["unvalued"]) == (1, False, 2)


def test_one_guest_can_ask_all_three_questions_in_a_minute_once_the_catalogue_is_warm(delphi):
    ask(delphi, "search_markets", "telegram:8", query="fed")
    ask(delphi, "search_markets", GUEST, query="fed")
    assert "unlabelled" not in ask(delphi, "get_portfolio", GUEST, wallet=samples.WALLET)
    ask(delphi, "quote_budget", GUEST, market_id=samples.FED_CUT, outcome_idx=0, budget="50")


def test_only_the_owner_gets_the_default_wallet(delphi, upstream, environ):
    environ["DELPHI_WALLET_ADDRESS"] = samples.WALLET
    refused = delphi.call("delphi_get_portfolio", {}, GUEST)
    assert (refused["error_type"], upstream.seen) == ("forbidden", [])
    assert samples.WALLET not in json.dumps(refused)
    assert ask(delphi, "get_portfolio")["wallet"] == samples.WALLET


def test_an_empty_wallet_is_worth_nothing(delphi, upstream):
    result = ask(delphi, "get_portfolio", wallet=samples.EMPTY_WALLET)
    assert (result["totals"]["value"], result["complete"], len(upstream.seen)) == ("0", True, 3)
    assert (result["totals"]["profit"], result["profit_complete"]) == ("0", True)


def test_what_the_chain_cannot_value_is_listed_not_zeroed(delphi, upstream):
    add_position(upstream.world, WALLET, samples.UNKNOWN)
    upstream.world.markets[samples.SETTLED].balances[WALLET, 0] = 10**27
    add_position(upstream.world, WALLET, samples.SETTLED, 0, 10**9)
    add_position(upstream.world, WALLET, samples.EXPIRED, 7)
    add_position(upstream.world, WALLET, samples.FED_CUT, shares="many")
    result = ask(delphi, "get_portfolio", wallet=WALLET)
    reasons = {row["reason"] for row in result["unvalued"]}
    assert reasons == {"no_known_deployment", "shares_exceed_supply", "outcome_out_of_range"}
    assert (result["positions"], result["skipped"], result["complete"]) == ([], 1, False)


def test_an_rpc_outage_is_a_failure_not_an_empty_wallet(delphi, upstream):
    upstream.intercept = lambda seen: Reply(503) if seen.method == "POST" else None
    result = delphi.call("delphi_get_portfolio", {"wallet": samples.WALLET})
    assert (result["error_type"], result["retryable"]) == ("upstream", True)


def test_values_survive_missing_labels(delphi, upstream):
    whole = ask(delphi, "get_portfolio", wallet=samples.WALLET)
    upstream.intercept = lambda seen: Reply(503) if seen.path.startswith("/markets") else None
    result = ask(delphi, "get_portfolio", wallet=samples.WALLET)
    assert result["totals"] == whole["totals"]
    assert result["unlabelled"] == len(whole["positions"]) + len(whole["unvalued"])


def test_a_huge_wallet_fits_a_guests_quota_and_the_size_limit_and_says_what_it_left(
    delphi, upstream
):
    for _ in range(160):
        upstream.world.add_market("\U0001f3b2" * 300, ["\U0001f3b2" * 300] * 2).buy(WALLET, 0, 5)
    text = delphi.call_json("delphi_get_portfolio", {"wallet": WALLET}, GUEST)
    result = json.loads(text)
    assert len(text) <= 32_000
    assert len(upstream.seen) <= 10
    assert result["totals"]["valued"] == 150 == len(result["positions"]) + result["unlisted"]
    assert raw(result["totals"]["value"]) == 150 * raw(result["positions"][0]["value"])
    assert (result["unread"], result["complete"]) == (True, False)


def test_a_wallet_is_read_to_its_end_in_pages_whose_totals_add_up(rig):
    markets = [rig.world.add_market() for _ in range(170)]
    paid = sum(market.buy(WALLET, 0, 5) for market in markets)
    received = markets[-1].sell(WALLET, 0, 5) + markets[0].settle(0).redeem(WALLET)
    first = rig.ok(PORTFOLIO, wallet=WALLET, limit=1)
    last = rig.ok(PORTFOLIO, wallet=WALLET, skip=first["next_skip"])
    assert (first["next_skip"], "next_skip" in last, last["complete"]) == (150, False, False)
    assert first["totals"]["valued"] + last["totals"]["valued"] == 168
    sums = [raw(first["totals"][key]) + raw(last["totals"][key]) for key in ("cost", "proceeds")]
    assert sums == [paid, received]


@pytest.mark.parametrize("deployment", ["current", "lmsr"])
def test_a_short_page_is_not_taken_for_the_last(rig, deployment):
    rig.on("mainnet")
    for _ in range(15):
        rig.world.add_market(network="mainnet", deployment=deployment).buy(WALLET, 0, 5)

    def cut(body):
        body["positions"] = (body.get("positions") or [])[:7]

    rig.spoil("api.delphi.fyi", cut)
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert (result["totals"]["valued"], result["complete"]) == (15, True)


def test_a_later_page_that_fails_loses_no_earlier_one(rig):
    for _ in range(60):
        rig.world.add_market().buy(WALLET, 0, 5)
    rig.upstream.intercept = lambda seen: Reply(503) if seen.query.get("skip") == "50" else None
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert (result["totals"]["valued"], result["next_skip"], result["complete"]) == (50, 50, False)


def test_the_chain_has_the_last_word_on_what_is_held(rig):
    names = ("paid out", "half sold", "bought again", "sold before the close")
    markets = paid_out, half_sold, again, closed = [rig.world.add_market(name) for name in names]
    for market in markets:
        market.buy(OTHER, 0, 300)
        market.buy(WALLET, 0, 100)
    again.sell(WALLET, 0, 100)
    stale = [row for market in markets for row in market.positions(WALLET)]
    paid_out.settle(0).redeem(WALLET)
    half_sold.sell(WALLET, 0, 50)
    again.buy(WALLET, 0, 7)
    closed.sell(WALLET, 0, 60)
    closed.settle(0)
    fresh = rig.ok(PORTFOLIO, wallet=WALLET)

    def from_before(seen):
        rows = stale[int(seen.query.get("skip", 0)) :]
        return Reply.of({"positions": rows}) if seen.path == "/positions" else None

    rig.upstream.intercept = from_before
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert {row["shares"] for row in result["positions"]} == {"50", "7", "40"}
    assert (result["totals"], result["corrected"]) == (fresh["totals"], 4)


def test_a_balance_that_keeps_changing_gets_no_value(rig):
    rig.upstream.intercept = lambda _: rig.market.buy(WALLET, 0, 5) and None
    (row,) = rig.ok(PORTFOLIO, wallet=WALLET)["unvalued"]
    assert (row["reason"], row["profit"]) == ("balance_changed", None)


def test_several_outcomes_of_one_open_market_are_flagged(rig):
    alone, ended = rig.world.add_market(), rig.world.add_market()
    for market, outcome in ((rig.market, 0), (rig.market, 1), (alone, 0), (ended, 0), (ended, 1)):
        market.buy(WALLET, outcome, 500)
    ended.settle(0)
    rows = rig.ok(PORTFOLIO, wallet=WALLET)["positions"]
    assert [row["market_id"] for row in rows if row.get("several_outcomes")] == [MARKET] * 2


def test_questions_come_from_the_catalogue_and_a_portfolio_adds_nothing_to_it(rig):
    def labelled():
        rig.upstream.seen.clear()
        assert rig.call(PORTFOLIO, {"wallet": WALLET}, GUEST)["positions"][0]["question"]
        return [seen.path for seen in rig.upstream.seen if seen.path.startswith("/markets")]

    rig.policy(f"{ROOMY_POLICY}[roles.guest]\nper_minute = 100\npool_per_minute = 100\n")
    rig.market.buy(WALLET, 0, 5)
    assert labelled() == labelled() == [f"/markets/{MARKET}"]
    assert "age_seconds" not in rig.call("delphi_get_market", {"market_id": MARKET}, GUEST)
    assert rig.call("delphi_search_markets", {"query": "rain"}, GUEST)["matched"] == 1
    assert labelled() == []


def test_closed_rows_make_way_for_a_brief_answer_and_open_ones_never_do(rig):
    markets = [rig.world.add_market() for _ in range(24)]
    for market in markets[:18]:
        market.buy(WALLET, 0, 5)
    for market in markets[:12]:
        market.sell(WALLET, 0, 5)
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert (len(result["positions"]), result["totals"]["closed"]) == (6, 12)
    assert (0 < len(result["closed"]) < 10, results.estimate(rig.text) < 1500) == (True, True)
    assert len(rig.ok(PORTFOLIO, wallet=WALLET, limit=18)["closed"]) == 12
    for market in markets[18:]:
        market.buy(WALLET, 0, 5)
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert (len(result["positions"]), len(result["closed"])) == (12, 10)
