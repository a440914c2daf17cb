"""`delphi_quote_buy` and `delphi_quote_sell`"""

from decimal import Decimal

import pytest
from fixed_contracts import override
from hermes_gensyn_delphi.demo import Revert, address
from hermes_gensyn_delphi.policy.networks import Deployment
from tool_rig import BUY, MARKET, ROOMY_POLICY, SELL, TRADE, mixed_case, payload

TOOL = {"buy": BUY, "sell": SELL}
TOKENS = {
    "testnet": {"address": "0x0724d6079b986f8e44bdafb8a09b60c0bd6a45a1", "symbol": "test USDC"},
    "mainnet": {"address": "0x5b32c997211621d55a89cc5abaf1cc21f3a6ddf5", "symbol": "USDC"},
    "competition-testnet": {
        "address": "0x8a2d75753362eb5d5669a2c22cbf394b26a0571f",
        "symbol": "TST",
    },
}
TINY, HUGE = "0.000000000000000001", "2000000000000000000"
# side, amount_raw, shares, decimals, amount, per_share, per_share_truncated, per_share_display
ARITHMETIC = [
    ("buy", 929216, "1", 6, "0.929216", "929216", False, "0.929216"),
    ("sell", 1234567, "2.5", 6, "1.234567", "493826.8", False, "0.4938268"),
    ("buy", 10**6, "3", 6, "1", "333333.333333333333333334", True, "0.333333333333333334"),
    ("sell", 10**6, "3", 6, "1", "333333.333333333333333333", True, "0.333333333333333333"),
    ("buy", 1, "524288", 6, "0.000001", "0.000001907348632813", True, "0.000000000001907349"),
    ("sell", 1, HUGE, 6, "0.000001", "0", True, "0"),
    ("buy", 1, HUGE, 6, "0.000001", TINY, True, TINY),
    ("sell", 1, "4", 18, TINY, "0.25", False, "0"),
    ("buy", 5 * 10**6, "7", None, None, "714285.714285714285714286", True, None),
    ("sell", 0, "1.50", 6, "0", "0", False, "0"),
    ("buy", 100, "1", 0, "100", "100", False, "100"),
    ("buy", 1, "1", 80, f"0.{1:080}", "1", False, TINY),
]


@pytest.mark.parametrize(
    ("side", "raw", "shares", "decimals", "amount", "per_share", "truncated", "display"), ARITHMETIC
)
def test_amounts_are_exact_and_ratios_round_against_the_trader(
    rig, side, raw, shares, decimals, amount, per_share, truncated, display
):
    override(rig.market, rig.world, "gateway", every=raw)
    override(rig.market, rig.world, "token", every=Revert() if decimals is None else decimals)
    result = rig.ok(TOOL[side], market_id=mixed_case(MARKET), outcome_idx=1, shares=shares)
    known = {
        "decimals": {"status": "known", "value": decimals},
        "amount": amount,
        "per_share_display": display,
    }
    assert "creator_notice" not in result
    assert payload(result) == {
        "market_address": MARKET,
        "outcome_idx": 1,
        "shares": shares,
        "side": side,
        "token": TOKENS["testnet"],
        "amount_raw": str(raw),
        "per_share": per_share,
        "per_share_truncated": truncated,
        "is_probability": False,
        **({"decimals": {"status": "unavailable"}} if decimals is None else known),
    }


@pytest.mark.parametrize("decimals", [81, 256, ()], ids=["too fine", "no uint8", "no code"])
def test_a_quote_survives_decimals_that_cannot_be_used(rig, decimals):
    override(rig.market, rig.world, "gateway", every=2**256 - 1)
    override(rig.market, rig.world, "token", every=decimals)
    result = rig.ok(BUY, TRADE)
    assert result["decimals"] == {"status": "unavailable"}
    assert result["amount_raw"] == result["per_share"] == str(2**256 - 1)
    assert not {"amount", "per_share_display"} & result.keys()


@pytest.mark.parametrize(
    ("network", "deployment"),
    [
        *(("testnet", name) for name in ("current", "legacy")),
        *(("mainnet", name) for name in ("current", "legacy", "lmsr")),
        ("competition-testnet", "competition"),
    ],
)
def test_a_quote_is_what_the_trade_then_costs_and_takes_one_keyless_call(rig, network, deployment):
    market = rig.world.add_market(outcomes="abc", network=network, deployment=deployment)
    rig.on(network)
    del rig.environ["DELPHI_API_ACCESS_KEY"]
    for tool, trade, shares in ((BUY, market.buy, "12.5"), (SELL, market.sell, "3")):
        result = rig.ok(tool, market_address=market.id, outcome_idx=2, shares=shares)
        tokens = trade(address("trader"), 2, shares)
        assert (result["amount_raw"], Decimal(result["amount"]) * 10**6) == (str(tokens), tokens)
        assert (result["network"], result["token"]) == (network, TOKENS[network])

    mainnet, testnet = "rpc-gensyn-mainnet.t.conduit.xyz/", "gensyn-testnet.g.alchemy.com/public"
    asked = [seen.host + seen.path for seen in rig.upstream.seen]
    assert asked == [mainnet if network == "mainnet" else testnet] * 2
    for request in rig.upstream.seen:
        message = request.json()
        assert message["method"] == "eth_call"
        assert message["params"][0].keys() == {"to", "data"}  # no sender, and so no signer
        assert message["params"][0]["to"] == "0xca11bde05977b3631167028862be2a173976ca11"


def test_an_operators_deployment_is_quoted_but_not_in_a_token_that_it_does_not_use(rig):
    factory, gateway = address("factory"), address("gateway")
    rig.world.deployments["testnet"].append(Deployment(factory, gateway, "lmsr", "operator"))
    market = rig.world.add_market(deployment="operator")
    rig.fails("market_not_quotable", BUY, TRADE, market_address=market.id)

    table = f'factory = "{factory}"\ngateway = "{gateway}"\npricing = "lmsr"\n'
    rig.policy(f"{ROOMY_POLICY}[[networks.testnet.deployments]]\n{table}")
    assert rig.ok(BUY, TRADE, market_address=market.id)["token"] == TOKENS["testnet"]

    override(market, rig.world, "gateway", TOKEN=int(address("another token"), 16))
    result = rig.ok(BUY, TRADE, market_address=market.id)
    assert (result["token"], result["decimals"]) == (None, {"status": "unavailable"})


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        (BUY, {"outcome_idx": 2}, "outcome_out_of_range"),
        (BUY, {"shares": "0.009"}, "shares_below_minimum"),
        (BUY, {"shares": "0.01"}, "amount_below_minimum"),
        (SELL, {"shares": "0.01"}, "amount_below_minimum"),
        (BUY, {"shares": "31000"}, "shares_too_large"),
        (SELL, {"shares": "11"}, "shares_exceed_supply"),
        (SELL, {"shares": "9.995"}, "remaining_supply_too_small"),
        (BUY, {"market_address": MARKET}, "no_known_deployment"),  # it is on testnet
    ],
)
def test_an_lmsr_revert_has_its_reason(rig, tool, arguments, reason):
    market = rig.world.add_market(network="mainnet", deployment="lmsr")
    market.buy(address("trader"), 0, 10)
    rig.on("mainnet")
    result = rig.fails(
        "market_not_quotable", tool, TRADE | {"market_address": market.id} | arguments
    )
    assert (result["reason"], result["retryable"]) == (reason, False)


@pytest.mark.parametrize("status", ["awaiting_settlement", "expired", "failed"])
def test_a_closed_market_is_said_to_be_closed(rig, status):
    rig.market.close(status)
    assert rig.fails("market_not_quotable", BUY, TRADE)["reason"] == "market_not_open"


@pytest.mark.parametrize("data", [b"", b"\x01", b"\xde\xad\xbe\xefCANARY"])
def test_an_unknown_revert_is_readable_and_not_repeated(rig, data):
    override(rig.market, rig.world, "gateway", every=Revert(data))
    assert rig.fails("market_not_quotable", SELL, TRADE)["reason"] == "unknown_revert"
    assert "CANARY" not in rig.text


def test_a_factory_that_fails_is_never_taken_to_have_said_no(rig):
    legacy = rig.world.add_market(deployment="legacy")
    override(rig.market, rig.world, "factory", every=Revert())
    assert rig.fails("upstream", BUY, TRADE)["retryable"]
    rig.ok(BUY, TRADE, market_address=legacy.id)


def test_only_the_gateway_whose_factory_claims_the_market_is_believed(rig):
    legacy = rig.world.add_market(deployment="legacy")
    override(rig.market, rig.world, "gateway", every=7)
    result = rig.ok(BUY, TRADE, market_address=legacy.id)
    assert result["amount_raw"] == str(legacy.buy(address("trader"), 0, 1))


@pytest.mark.parametrize("contract", ["factory", "gateway"])
def test_an_address_without_code_is_blamed_on_the_chain_and_not_the_market(rig, contract):
    override(rig.market, rig.world, contract, every=())
    result = rig.fails("upstream", BUY, TRADE)
    assert (result["reason"], result["retryable"]) == ("no_contract", False)
