"""Cost, proceeds and profit: exact where they are known, and never 0 where they are not."""

import json
import threading

import pytest
from hermes_gensyn_delphi.delphi.portfolio import ledger
from hermes_gensyn_delphi.demo import Reply, address, samples
from holdings import liquidation
from insight_calls import raw
from tool_rig import API_HOST, ROOMY_POLICY, SUBGRAPH_HOST

PORTFOLIO = "delphi_get_portfolio"
WALLET, OTHER = address("holder"), address("someone else")
GUEST = "telegram:7"
FIGURES = ("cost", "proceeds", "profit")


def figures(row):
    return [row[key] and raw(row[key]) for key in FIGURES]


def by_position(result):
    rows = [*result["positions"], *result["unvalued"], *result["closed"]]
    return {(row["market_id"], row["outcome_idx"]): row for row in rows}


def unknown(result, why):
    (row,) = result["positions"]
    assert raw(row["value"]) > 0
    assert (figures(row), row["no_profit"]) == ([None] * 3, why)
    assert (figures(result["totals"]), result["totals"]["without_profit"]) == ([None] * 3, 1)
    assert (result["complete"], result["profit_complete"]) == (True, False)


@pytest.mark.parametrize(
    ("network", "deployment"),
    [("testnet", "current"), ("testnet", "legacy"), ("competition-testnet", None)],
)
def test_profit_is_what_came_back_and_what_is_left_less_what_was_paid(rig, network, deployment):
    rig.on(network)
    markets = [rig.world.add_market(network=network, deployment=deployment) for _ in range(6)]
    held, sold, won, lost, expired, awaiting = markets
    cost = {}
    for market in markets:
        cost[market] = market.buy(WALLET, 0, 60) + market.buy(WALLET, 0, "20.5")
        market.buy(OTHER, 0, 400)
    back = dict.fromkeys(markets, 0)
    back[held], back[sold] = held.sell(WALLET, 0, 30), sold.sell(WALLET, 0, "80.5")
    back[won] = won.sell(WALLET, 0, 10) + won.settle(0).redeem(WALLET)
    lost.settle(1)
    back[expired] = expired.close("expired").pay_out(WALLET, 0, liquidation(expired, WALLET, 0))
    awaiting.close()
    left = {held: held.curve.sell(0, raw("50.5", 18)).tokens}
    profit = {m: back[m] + left.get(m, 0) - cost[m] for m in markets if m is not awaiting}

    result = rig.ok(PORTFOLIO, wallet=WALLET)

    assert {key: figures(row) for key, row in by_position(result).items()} == {
        (m.id, 0): [cost[m], back[m], profit.get(m)] for m in markets
    }
    assert figures(result["totals"]) == [sum(each.values()) for each in (cost, back, profit)]
    assert (result["totals"]["closed"], result["totals"]["without_profit"]) == (3, 1)
    assert all(row["question"] for row in result["closed"])


@pytest.mark.parametrize("lost_shares", [50, 70])
def test_a_lost_outcome_counts_even_if_the_api_calls_it_paid_out(rig, lost_shares):
    lost, cost = rig.market.buy(WALLET, 0, lost_shares), rig.market.buy(WALLET, 1, 50)
    paid = rig.market.settle(1).redeem(WALLET)
    rig.spoil(API_HOST, lambda body: body.update(positions=None))
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert {outcome: figures(row) for (_, outcome), row in by_position(result).items()} == {
        0: [lost, 0, -lost],
        1: [cost, paid, paid - cost],
    }
    assert result["profit_complete"]


def liquidate_both(market, extra=0):
    """20 shares of each outcome, of which the first closed far dearer. Gives cost and proceeds."""
    cost = [market.buy(WALLET, outcome, 20) for outcome in (0, 1)]
    market.buy(OTHER, 0, 1500)
    market.close("failed")
    first, both = liquidation(market, WALLET, 0), liquidation(market, WALLET, 0, 1)
    market.liquidate(WALLET, {0: first, 1: both - first + extra})
    return cost, [first, both - first]


@pytest.mark.parametrize("network", ["testnet", "competition-testnet"])
def test_a_joint_liquidation_is_divided_by_the_closing_prices(rig, network):
    rig.on(network)
    cost, proceeds = liquidate_both(rig.world.add_market(network=network))
    assert proceeds[0] > cost[0] > proceeds[1]
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert {outcome: figures(row) for (_, outcome), row in by_position(result).items()} == {
        n: [cost[n], proceeds[n], proceeds[n] - cost[n]] for n in (0, 1)
    }
    assert result["profit_complete"]


def test_a_joint_liquidation_that_the_closing_prices_do_not_explain_is_not_divided(rig):
    liquidate_both(rig.market, extra=1000)
    result = rig.ok(PORTFOLIO, wallet=WALLET)
    assert (result["closed"], result["totals"]["without_profit"]) == ([], 2)


def test_a_role_without_the_history_scope_gets_values_and_no_subgraph_is_asked(rig):
    rig.market.buy(WALLET, 0, 50)
    rig.policy(f'{ROOMY_POLICY}[roles.guest]\nscopes = ["positions", "markets", "chain"]\n')
    unknown(rig.call(PORTFOLIO, {"wallet": WALLET}, GUEST), "no_history_scope")
    assert SUBGRAPH_HOST not in rig.hosts


def test_a_market_without_a_subgraph_has_no_profit(rig):
    rig.on("mainnet")
    rig.world.add_market(network="mainnet", deployment="lmsr").buy(WALLET, 0, 50)
    unknown(rig.ok(PORTFOLIO, wallet=WALLET), "no_subgraph")
    assert rig.ok(PORTFOLIO, wallet=OTHER)["totals"]["profit"] is None


def test_the_last_requests_of_a_quota_go_to_the_values(new_rig):
    new_rig.market.buy(WALLET, 0, 50)
    new_rig.policy("[roles.guest]\nper_minute = 2\n")
    result = new_rig.call(PORTFOLIO, {"wallet": WALLET}, GUEST)
    (row,) = result["positions"]
    assert (figures(row), row["no_profit"]) == ([None] * 3, "no_quota")
    assert result["totals"]["profit"] is None


@pytest.mark.parametrize("reply", [Reply(503), Reply(429), Reply.of({"errors": [{}]})])
def test_a_failing_subgraph_costs_only_the_profit(rig, reply):
    rig.market.buy(WALLET, 0, 50)
    rig.reply(reply, SUBGRAPH_HOST)
    unknown(rig.ok(PORTFOLIO, wallet=WALLET), "history_unavailable")


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda buys: buys.pop(), "history_differs"),
        (lambda buys: buys.clear(), "history_differs"),
        (lambda buys: buys.append(buys[0] | {"id": "x", "tokensIn": None}), "history_differs"),
        (lambda buys: buys[0].update(buyer=OTHER), "history_unavailable"),
        (lambda buys: buys.append(7), "history_unavailable"),
    ],
)
def test_trades_that_do_not_come_to_the_balance_give_no_cost(rig, edit, why):
    rig.market.buy(WALLET, 0, 50)
    rig.market.buy(WALLET, 0, 5)
    rig.spoil(SUBGRAPH_HOST, lambda body: (buys := body["data"]["gatewayBuys"]) and edit(buys))
    unknown(rig.ok(PORTFOLIO, wallet=WALLET), why)


def test_a_long_history_is_paged_and_a_longer_one_gives_no_false_cost(rig, monkeypatch):
    monkeypatch.setattr(ledger, "PAGE", 2)
    cost = sum(rig.market.buy(WALLET, 0, 5) for _ in range(5))
    assert raw(rig.ok(PORTFOLIO, wallet=WALLET)["totals"]["cost"]) == cost
    rig.market.buy(WALLET, 0, 5)
    unknown(rig.ok(PORTFOLIO, wallet=WALLET), "history_too_long")


def test_profit_and_loss_is_one_short_call_within_a_guests_quota(delphi):
    text = delphi.call_json(PORTFOLIO, {"wallet": samples.WALLET, "limit": 5}, GUEST)
    short, whole = json.loads(text), delphi.call(PORTFOLIO, {"wallet": samples.WALLET})
    assert short["totals"] == whole["totals"]
    assert len(text) < 3600  # about 1,100 tokens
    listed = by_position(short)
    assert len(listed) == 5
    assert all(row["question"] for row in listed.values())
    largest = max(by_position(whole).values(), key=lambda row: abs(raw(row["profit"] or "0")))
    assert largest in listed.values()


def test_a_stalled_subgraph_costs_only_the_profit(rig, monkeypatch):
    monkeypatch.setattr(ledger, "_SECONDS", 0.1)
    rig.market.buy(WALLET, 0, 50)
    done = threading.Event()
    rig.upstream.intercept = lambda seen: (seen.host == SUBGRAPH_HOST and done.wait(30)) and None
    try:
        unknown(rig.ok(PORTFOLIO, wallet=WALLET), "history_unavailable")
    finally:
        done.set()
