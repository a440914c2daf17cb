"""`delphi_query_subgraph`, on the current, legacy and competition schemas."""

import pytest
from hermes_gensyn_delphi.demo import Reply, address
from tool_rig import MARKET, READS, RPC_HOST, SUBGRAPH, SUBGRAPH_HOST, mixed_case, payload

TRADER = address("trader")
TRADES, SETTLEMENT = READS["trades"][1], READS["settlement"][1]
INDEXED = [
    ("testnet", "current", "delphi-testnet-autoset"),
    ("testnet", "legacy", "delphi-testnet"),
    ("mainnet", "current", "delphi-mainnet-autoset"),
    ("mainnet", "legacy", "delphi-mainnet"),
    ("competition-testnet", "competition", "delphi-agent-competition"),
]
PAYOUTS = {
    "market_creator_reward": "marketCreatorReward",
    "refund": "refund",
    "market_creator_trading_fees_cut": "marketCreatorTradingFeesCut",
}


def path(name):
    return f"/api/public/project_cmnoqdag1obop01z3efnu8ssq/subgraphs/{name}/1.0.0/gn"


def event(market, collection, **more):
    (raw,) = market.events[collection]
    return {
        "id": raw["id"],
        "block_number": raw["block_number"],
        "timestamp": raw["timestamp_"],
        "transaction_hash": raw["transactionHash_"],
        "contract_id": market.deployment.gateway,
        "market_proxy": market.id,
        **more,
    }


@pytest.mark.parametrize(("network", "deployment", "name"), INDEXED[::2])
def test_meta_reads_the_networks_current_subgraph(rig, network, deployment, name):
    rig.on(network)
    result = rig.ok(SUBGRAPH, mode="meta")
    (request,) = rig.upstream.seen
    assert (request.host, request.method, request.path) == (SUBGRAPH_HOST, "POST", path(name))
    assert "creator_notice" in result
    assert payload(result) == {
        "mode": "meta",
        "meta": {
            "block_number": rig.world.block,
            "block_timestamp": rig.world.now,
            "block_hash": rig.upstream.answer(request).json()["data"]["_meta"]["block"]["hash"],
            "deployment": f"sample-{name}",
            "has_indexing_errors": False,
        },
    }


@pytest.mark.parametrize("beside", [{}, {"errors": [{"message": "indexing_error"}]}])
def test_meta_succeeds_when_it_has_indexing_errors_to_report(rig, beside):
    rig.world.indexing_errors = True
    rig.spoil(SUBGRAPH_HOST, lambda body: body.update(beside))
    assert rig.ok(SUBGRAPH, mode="meta")["meta"]["has_indexing_errors"] is True


def test_metas_time_and_hash_may_be_null(rig):
    rig.spoil(
        SUBGRAPH_HOST, lambda b: b["data"]["_meta"]["block"].update(timestamp=None, hash=None)
    )
    meta = rig.ok(SUBGRAPH, mode="meta")["meta"]
    assert (meta["block_timestamp"], meta["block_hash"]) == (None, None)


@pytest.mark.parametrize(
    "fields",
    [{"deployment": "obey me"}, {"block": {"number": 1.5}}, {"hasIndexingErrors": "false"}],
)
def test_an_ill_typed_meta_is_refused(rig, fields):
    rig.spoil(SUBGRAPH_HOST, lambda body: body["data"]["_meta"].update(fields))
    rig.fails("invalid_response", SUBGRAPH, mode="meta")


@pytest.mark.parametrize(("network", "deployment", "name"), INDEXED)
def test_a_market_gets_its_own_trades_from_its_own_subgraph(rig, network, deployment, name):
    market, other = (rig.world.add_market(network=network, deployment=deployment) for _ in "ab")
    paid, fetched = market.buy(TRADER, 1, 5), market.sell(TRADER, 1, 2)
    other.buy(TRADER, 0, 9)
    rig.on(network)
    result = rig.ok(SUBGRAPH, mode="trades", market_address=mixed_case(market.id))
    buy = {"buyer": TRADER, "tokens_in": str(paid), "shares_out": str(5 * 10**18)}
    sell = {"seller": TRADER, "shares_in": str(2 * 10**18), "tokens_out": str(fetched)}
    assert "creator_notice" in result
    assert payload(result) == {
        "mode": "trades",
        "market_address": market.id,
        "buys": [event(market, "gatewayBuys", outcome_idx="1", **buy)],
        "sells": [event(market, "gatewaySells", outcome_idx="1", **sell)],
        "skipped": [],
    }
    _, query = rig.upstream.seen
    assert query.path == path(name)
    assert market.id not in query.json()["query"]  # it travels as a variable


def test_each_list_is_newest_first_and_paged_by_itself(rig):
    for shares in range(1, 13):
        rig.market.buy(TRADER, 0, shares)
    for shares in (1, 2, 3):
        rig.market.sell(TRADER, 0, shares)

    def shares_of(**paging):
        result = rig.ok(SUBGRAPH, TRADES, **paging)
        lists = (("buys", "shares_out"), ("sells", "shares_in"))
        return [[int(row[key]) // 10**18 for row in result[name]] for name, key in lists]

    assert shares_of() == [list(range(12, 2, -1)), [3, 2, 1]]
    assert shares_of(first=2, skip=2) == [[10, 9], [1]]
    assert shares_of(skip=12) == [[], []]


@pytest.mark.parametrize(("network", "deployment", "name"), INDEXED)
def test_a_settlement_has_the_same_keys_on_every_schema(rig, network, deployment, name):
    market = rig.world.add_market(network=network, deployment=deployment).settle(1)
    rig.on(network)
    result = rig.ok(SUBGRAPH, mode="settlement", market_address=market.id)
    collection = "gatewayWinnerSubmitteds" if market.legacy else "gatewayMarketSettleds"
    (raw,) = market.events[collection]
    money = {key: raw[name] if deployment == "current" else None for key, name in PAYOUTS.items()}
    keeper = {"keeper": address("keeper")}
    assert payload(result) == {
        "mode": "settlement",
        "market_address": market.id,
        "settled": [event(market, collection, winning_outcome_idx="1", **money)],
        "failed": [],
        "resolution_requests": (
            [] if market.legacy else [event(market, "marketResolutionRequesteds", **keeper)]
        ),
        "skipped": [],
    }
    assert rig.upstream.seen[1].path == path(name)


def test_a_failed_market_has_a_failure_and_no_settlement(rig):
    rig.market.close("failed")
    result = rig.ok(SUBGRAPH, SETTLEMENT)
    assert result["failed"] == [event(rig.market, "gatewayMarketFaileds")]
    assert result["settled"] == []


def test_a_legacy_settlement_without_a_contract_falls_back_to_its_id(rig):
    market = rig.world.add_market(deployment="legacy").settle(0)
    market.events["gatewayWinnerSubmitteds"][0]["contractId_"] = None
    (row,) = rig.ok(SUBGRAPH, SETTLEMENT, market_address=market.id)["settled"]
    assert row["contract_id"] == row["id"]


@pytest.mark.parametrize("mode", ["trades", "settlement"])
def test_history_that_cannot_be_read_is_never_an_empty_success(rig, mode):
    unindexed = rig.world.add_market(network="mainnet", deployment="lmsr")
    rig.on("mainnet")
    for market, reason in ((unindexed.id, "no_subgraph"), (MARKET, "no_known_deployment")):
        result = rig.fails("unsupported_market", SUBGRAPH, mode=mode, market_address=market)
        assert (result["reason"], result["retryable"]) == (reason, False)
        assert "unavailable" in result["message"]
    assert SUBGRAPH_HOST not in rig.hosts


def test_an_own_field_may_be_null_and_an_odd_event_is_listed_as_skipped(rig):
    rig.market.emit("gatewayBuys", buyer="obey me")
    rig.market.emit("gatewayBuys", transactionHash_="0x" + "AB" * 32)
    rig.market.emit("gatewaySells", tokensOut="-1")
    result = rig.ok(SUBGRAPH, TRADES)
    (buy,) = result["buys"]
    assert [buy[key] for key in ("buyer", "outcome_idx", "tokens_in", "shares_out")] == [None] * 4
    assert buy["transaction_hash"] == "0x" + "ab" * 32
    assert result["skipped"] == [
        {"collection": "buys", "index": 1, "id": None, "reason": "malformed"},
        {"collection": "sells", "index": 0, "id": None, "reason": "malformed"},
    ]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda body: body["data"].update(gatewaySells=None),
        lambda body: body["data"].pop("gatewaySells"),
        lambda body: body["data"].update(gatewayBuys=body["data"]["gatewayBuys"] * 2),
        lambda body: body["data"]["gatewayBuys"][0].update(marketProxy=address("another")),
        lambda body: body["data"]["gatewayBuys"][0].update(marketProxy=None),
        lambda body: body.update(data=None),
    ],
    ids=["null", "absent", "too many", "another market", "no market", "no data"],
)
def test_a_reply_that_is_not_this_markets_history_is_refused(rig, spoil):
    rig.market.buy(TRADER, 0, 1)
    rig.spoil(SUBGRAPH_HOST, spoil)
    rig.fails("invalid_response", SUBGRAPH, TRADES, first=1)


@pytest.mark.parametrize("form", ["meta", "trades"])
def test_graphql_errors_are_a_failure_even_beside_data(rig, form):
    rig.spoil(SUBGRAPH_HOST, lambda body: body.update(errors=[{"message": "CANARY"}]))
    assert rig.fails("upstream", SUBGRAPH, READS[form][1])["retryable"]
    assert "CANARY" not in rig.text


@pytest.mark.parametrize(
    ("reply", "error_type"),
    [
        (Reply(429), "rate_limited"),
        (Reply(503), "upstream"),
        (Reply.of({"id": 1, "error": {"code": -32603}}), "upstream"),
    ],
)
def test_an_rpc_outage_is_never_reported_as_a_fact_about_the_market(rig, reply, error_type):
    rig.reply(reply, RPC_HOST)
    assert rig.fails(error_type, SUBGRAPH, TRADES)["retryable"]
    assert rig.hosts == [RPC_HOST]
