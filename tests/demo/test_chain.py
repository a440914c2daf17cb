import math

import pytest
import recorded_chain
from hermes_gensyn_delphi.demo import Revert, World, sample_world, samples, wad
from hermes_gensyn_delphi.demo.abi import ERRORS, CallData, blob, tuples, words
from hermes_gensyn_delphi.demo.chain import MAX_INNER_CALLS
from hermes_gensyn_delphi.policy.networks import MULTICALL, NETWORKS
from holdings import liquidation

BUY, SELL, STATE = "fbc05cd6", "e2395c2a", "d4dfadbf"


def encode(selector, *values):
    return bytes.fromhex(selector) + words(*(int(v, 16) if type(v) is str else v for v in values))


def aggregate(calls, may_fail=True):
    items = [words(int(to, 16), may_fail, 96) + blob(data) for to, data in calls]
    return bytes.fromhex("82ad56cb") + tuples(items)


def unpack(reply):
    items, positions = CallData(bytes.fromhex(reply["result"][2:]), 0).items(0)
    return [(items.follow(i).uint(0), f"0x{items.follow(i).blob(1).hex()}") for i in positions]


@pytest.fixture
def rpc(client):
    def rpc(method, *params, network="testnet"):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return client.post(NETWORKS[network].rpc_url, json=message).json()

    return rpc


@pytest.fixture
def call(rpc):
    def call(to, data, network="testnet"):
        request = {"to": to, "data": f"0x{data.hex()}"}
        return rpc("eth_call", request, "latest", network=network)

    return call


@pytest.fixture
def ask(upstream, call):
    """A call on a market's own gateway: the words that it returns, or its error's name."""

    def ask(selector, market_id, *values):
        market = upstream.world.markets[market_id]
        data = encode(selector, market_id, *values)
        reply = call(market.deployment.gateway, data, market.network.name)
        if "error" in reply:
            return next(
                name for name, code in ERRORS.items() if code == reply["error"]["data"][2:10]
            )
        return [int(reply["result"][i : i + 64], 16) for i in range(2, len(reply["result"]), 64)]

    return ask


@pytest.mark.parametrize("load", [recorded_chain.modelled, recorded_chain.replay])
def test_every_recorded_call_is_reproduced_byte_for_byte(upstream, call, load):
    load(upstream.world)
    recorded = recorded_chain.vectors()["calls"]
    calls = [(each["to"], bytes.fromhex(each["data"][2:])) for each in recorded]
    for each, (to, data) in zip(recorded, calls, strict=True):
        reply = call(to, data)
        assert reply.get("result") == each.get("result"), each
        assert reply.get("error", {}).get("data") == each.get("revert"), each
    together = [("result" in each, each.get("result") or each["revert"]) for each in recorded]
    assert unpack(call(MULTICALL, aggregate(calls))) == together
    assert len(together) > 80


def test_replay_makes_up_no_answer(upstream, call):
    world = recorded_chain.replay(upstream.world)
    first, *_, last = (market["market"] for market in recorded_chain.vectors()["markets"])
    current = NETWORKS["testnet"].deployments[0]
    batch = call(current.factory, encode("a70ce036", 32, 2, last, first))
    assert batch["result"] == f"0x{words(32, 2, False, True).hex()}"
    assert call(current.gateway, encode(BUY, first, 0, wad(7)))["error"]["data"] == "0x"
    assert len(world.unrecorded) == 1


def test_redemption_matches_the_one_seen_on_the_real_contracts():
    market = next(m for m in recorded_chain.modelled().markets.values() if m.status == "settled")
    market.balances[samples.WALLET, 0] = wad(80)
    assert market.redeem(samples.WALLET) == 95_534_588


def test_each_host_is_its_own_chain(rpc, call):
    assert rpc("eth_chainId")["result"] == hex(685685)
    assert rpc("eth_chainId", network="mainnet")["result"] == hex(685689)
    decimals = (NETWORKS["mainnet"].collateral, encode("313ce567"))
    assert int(call(*decimals, "mainnet")["result"], 16) == 6
    assert call(*decimals, "testnet")["result"] == "0x"


def test_other_methods_and_bad_parameters_are_refused(rpc):
    assert rpc("eth_sendRawTransaction", "0x00")["error"]["code"] == -32601
    for params in (
        [],
        [{"to": "0x12", "data": "0x"}, "latest"],
        [{"to": MULTICALL, "data": "0x123"}, "latest"],
        [{"to": MULTICALL}, 1],
    ):
        assert rpc("eth_call", *params)["error"]["code"] == -32602


def test_multicall_takes_thousands_of_calls_but_not_any_number(upstream, call):
    block = (MULTICALL, encode("42cbb15c"))
    answer = (True, f"0x{upstream.world.block:064x}")
    assert unpack(call(MULTICALL, aggregate([block] * 3000))) == [answer] * 3000
    assert call(MULTICALL, aggregate([block] * (MAX_INNER_CALLS + 1)))["error"]["code"] == -32000


def test_multicall_reverts_on_a_call_that_may_not_fail_and_on_cut_data(call):
    data = aggregate([(MULTICALL, b"none")], may_fail=False)
    assert b"call failed".hex() in call(MULTICALL, data)["error"]["data"]
    assert call(MULTICALL, data[:100])["error"]["data"] == "0x"


def test_redemption_pays_a_share_of_the_pool_that_the_chain_shows(upstream, ask):
    (supply,) = ask("346e6c0e", samples.SETTLED, 0)
    (own,) = ask("e93119d9", samples.SETTLED, samples.SETTLED, 0)
    share = ask(STATE, samples.SETTLED)[6] * wad(80) // (supply - own)
    assert upstream.world.markets[samples.SETTLED].redeem(samples.WALLET) == share
    assert upstream.world.markets[samples.MAINNET_LMSR_SETTLED].redeem(samples.WALLET) == 50 * 10**6


def test_liquidation_pays_about_the_closing_price(upstream, ask):
    (price,) = ask("89b603c2", samples.EXPIRED, 1)
    tokens = liquidation(upstream.world.markets[samples.EXPIRED], samples.WALLET, 1)
    assert 0 <= tokens - 60 * price <= 60


def test_lmsr_quotes_are_three_words_and_follow_the_cost_function(upstream, ask):
    supplies = [q / 1e18 for q in upstream.world.markets[samples.MAINNET_LMSR].curve.supplies]

    def cost(change):
        return 1e9 * math.log(
            math.exp((supplies[0] + change) / 1000) + math.exp(supplies[1] / 1000)
        )

    paid, _, _ = ask(BUY, samples.MAINNET_LMSR, 0, wad(40))
    received, _, _ = ask(SELL, samples.MAINNET_LMSR, 0, wad(40))
    assert 0 <= paid - (cost(40) - cost(0)) / 0.98 < 3
    assert 0 <= (cost(0) - cost(-40)) * 0.98 - received < 3
    assert len(ask(STATE, samples.MAINNET_LMSR)) == 10
    assert len(ask(STATE, samples.COMPETITION)) == 9


def test_lmsr_has_its_own_errors_in_its_own_order(upstream, ask):
    market = samples.MAINNET_LMSR
    supply = upstream.world.markets[market].curve.supplies[0]
    assert ask(BUY, samples.MAINNET_LMSR_SETTLED, 9, 1) == "MarketNotOpen"
    assert ask(BUY, market, 9, 1) == "OutcomeIsOutOfBounds"
    assert ask(BUY, samples.FED_CUT, 9, 1) == "SharesOutBelowMinDelta"
    assert ask(BUY, market, 0, 10**16 - 1) == "SharesOutBelowMinDelta"
    assert ask(BUY, market, 0, 10**16) == "TokensInBelowMinTokensDelta"
    assert ask(BUY, market, 0, wad(30_000)) == "ExpInputTooBig"
    assert ask(SELL, market, 0, 10**16) == "TokensOutBelowMinTokensDelta"
    assert ask(SELL, market, 0, supply - 1) == "OutcomeNewSupplyBelowMinDelta"
    assert ask(SELL, market, 0, supply + 1) == "SharesInExceedSupply"


def test_sample_histories_add_up_to_the_chain_state():
    for market in sample_world().markets.values():
        supplies, money = [market.creator_shares] * len(market.outcomes), market.initial_pool
        for buy in market.events.get("gatewayBuys", ()):
            supplies[int(buy["outcomeIdx"])] += int(buy["sharesOut"])
            money += int(buy["tokensIn"])
        for sale in market.events.get("gatewaySells", ()):
            supplies[int(sale["outcomeIdx"])] -= int(sale["sharesIn"])
            money -= int(sale["tokensOut"])
        assert supplies == market.curve.supplies
        assert market.status == "settled" or money == market.pool + market.fees


def test_world_refuses_what_could_not_happen():
    market = World().add_market()
    with pytest.raises(ValueError, match="does not hold"):
        market.sell(samples.WALLET, 0, 1)
    with pytest.raises(Revert, match="MarketNotOpen"):
        market.close().buy(samples.WALLET, 0, 1)
