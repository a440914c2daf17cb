"""Chain reads are lean, bounded, and survive a provider that takes less."""

import multicalls
import pytest
from hermes_gensyn_delphi.delphi.chain import deployment_cache, pricing
from hermes_gensyn_delphi.demo import Reply, samples
from hermes_gensyn_delphi.policy.networks import NETWORKS
from tool_rig import BUY, MARKET, SUBGRAPH, SUBGRAPH_HOST, TRADE

PRICES, PORTFOLIO = "delphi_get_prices", "delphi_get_portfolio"
WALLET = samples.WALLET


def mainnet(rig, count, outcomes="ab"):
    rig.on("mainnet")
    return [
        rig.world.add_market(outcomes=outcomes, network="mainnet", deployment=deployment)
        for deployment in (["current", "legacy", "lmsr"] * count)[:count]
    ]


def priced(rig, markets):
    rig.upstream.seen.clear()
    result = rig.ok(PRICES, market_ids=[market.id for market in markets])
    assert [each["market_id"] for each in result["markets"]] == [market.id for market in markets]
    return multicalls.sent(rig.upstream)


@pytest.mark.parametrize(("outcomes", "cold"), [("ab", 1), ("abcde", 2)])
def test_deployment_and_outcome_count_are_learnt_once(rig, outcomes, cold):
    markets = mainnet(rig, 20, outcomes)
    assert len(priced(rig, markets)) == cold
    (warm,) = priced(rig, markets)
    assert not multicalls.looked_up(warm)
    assert len(warm.body) < 60_000


def test_a_known_market_is_quoted_on_its_own_gateway_alone(rig):
    first = rig.ok(BUY, TRADE)["amount"]
    rig.market.buy(WALLET, 0, 100)
    assert rig.ok(BUY, TRADE)["amount"] != first
    called = {to for to, _ in multicalls.inner(rig.upstream.seen[-1])}
    assert called == {rig.market.deployment.gateway, rig.market.network.collateral}
    rig.upstream.seen.clear()
    rig.ok(SUBGRAPH, mode="trades", market_id=MARKET)
    assert rig.hosts == [SUBGRAPH_HOST]


def test_an_address_that_no_factory_claimed_is_asked_about_again(rig):
    late = samples.address("made later")
    rig.fails("market_not_quotable", BUY, TRADE, market_address=late)
    rig.world.add_market(market_id=late)
    rig.ok(BUY, TRADE, market_address=late)


def test_a_deployment_learnt_from_a_false_reply_is_forgotten(rig):
    priced(rig, [rig.market])
    moved = rig.world.add_market(market_id=MARKET, deployment="legacy", outcomes="abc")
    assert len(rig.ok(PRICES, market_ids=[moved.id])["markets"][0]["probabilities"]) == 3
    rig.world.add_market(market_id=MARKET)
    assert rig.fails("upstream", BUY, TRADE)["reason"] == "lookup_failed"
    rig.ok(BUY, TRADE)


def test_no_request_passes_256_kb_or_10m_gas(rig):
    markets = mainnet(rig, 150, "abcdefghijklmnopqrst")
    for market in markets:
        market.buy(WALLET, 0, 5)
    assert rig.ok(PORTFOLIO, wallet=WALLET)["totals"]["valued"] == 150
    requests = multicalls.sent(rig.upstream) + priced(rig, markets[:20])
    assert max(len(seen.body) for seen in requests) <= 256_000
    assert max(multicalls.gas(seen, rig.world) for seen in requests) <= 10_000_000
    assert len(requests) <= 8


@pytest.mark.parametrize("how", multicalls.REFUSALS)
def test_a_refusal_for_size_or_gas_leads_to_smaller_requests(rig, how):
    markets = mainnet(rig, 20)
    multicalls.refuse_above(rig.upstream, 30_000, how)
    priced(rig, markets)
    assert max(len(seen.body) for seen in priced(rig, markets)) <= 30_000


def test_full_requests_are_tried_again_later(rig, monkeypatch):
    monkeypatch.setattr(deployment_cache, "_SHARE_SECONDS", 0)
    markets = mainnet(rig, 20)
    multicalls.refuse_above(rig.upstream, 30_000)
    priced(rig, markets)
    rig.upstream.intercept = None
    assert len(priced(rig, markets)) == 1


def test_a_provider_that_refuses_everything_costs_few_requests_and_teaches_nothing(rig):
    markets = mainnet(rig, 20)
    multicalls.refuse_above(rig.upstream, 0, "out of gas")
    rig.fails("upstream", PRICES, market_ids=[market.id for market in markets])
    assert len(rig.upstream.seen) <= 6
    rig.upstream.intercept = None
    assert len(priced(rig, markets)) == 1


def test_a_later_request_that_fails_loses_only_its_own_markets(rig):
    markets = mainnet(rig, 20)
    priced(rig, markets)
    replies = [Reply(413), None, Reply(500)]
    rig.upstream.intercept = lambda seen: replies.pop(0)
    result = rig.ok(PRICES, market_ids=[market.id for market in markets])
    assert len(result["markets"]) >= 5
    assert {each["reason"] for each in result["unavailable"]} == {"chain_unavailable"}


def test_a_call_about_a_wallet_leaves_nothing_that_shows_in_a_later_call(rig):
    markets = mainnet(rig, 20)
    for market in markets:
        market.buy(WALLET, 0, 5)
    multicalls.refuse_above(rig.upstream, 60_000)
    assert rig.ok(PORTFOLIO, wallet=WALLET)["totals"]["valued"] == 20
    rig.ok("delphi_get_price_history", market_id=markets[0].id, wallet=WALLET)
    rig.upstream.intercept = None
    (later,) = priced(rig, markets)
    asked = [data for _, data in multicalls.inner(later) if data[:4].hex() == multicalls.LOOKUP]
    assert all(bytes.fromhex(market.id[2:]) in asked[0] for market in markets)


def test_the_memory_of_markets_is_bounded(monkeypatch):
    monkeypatch.setattr(deployment_cache, "MOST_MARKETS", 2)
    memory, facts = (
        deployment_cache.DeploymentCache(),
        deployment_cache.Facts(NETWORKS["testnet"].deployments[0], 2),
    )
    for market in "abc":
        memory.facts("a")  # which must not save it
        memory.learn(market, facts)
    assert [memory.facts(market) for market in "abc"] == [None, facts, facts]


def test_probabilities_from_supplies_are_the_contracts(rig):
    for market in mainnet(rig, 3, "abc"):
        market.buy(WALLET, 1, "321.123")
        curve = market.curve
        ours = pricing.probabilities(market.deployment.pricing, curve.depth, curve.supplies)
        assert all(abs(p - curve.probability(i)) < 10 for i, p in enumerate(ours))
