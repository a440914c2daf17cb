"""`delphi_compute_edge`, from an argument and live."""

from decimal import Decimal

import pytest
from fixed_contracts import override
from hermes_gensyn_delphi.demo import Revert, address
from tool_rig import API_HOST, EDGE, MARKET, READS, RPC_HOST, box, payload

LIVE = READS["edge"][1]
LMSR = "This tool does not return a probability for an lmsr market."


def edge_keys(result, yours, implied, edge, relation, source):
    summary = {"action": "compute_edge", "edge": edge, "relation": relation}
    return {
        "your_probability": yours,
        "implied_probability": implied,
        "edge": edge,
        "relation": relation,
        "probability_source": source,
        "learning_summary": {**summary, "timestamp": result["as_of"]},
    }


@pytest.mark.parametrize(
    ("yours", "implied", "edge", "relation"),
    [
        ("0.7", "0.6", "0.1", "above"),
        ("0.25", "0.400", "-0.15", "below"),
        ("1.000", "1", "0", "equal"),
        ("0.12345678901234567", "0.12345678901234568", "-0.00000000000000001", "below"),
        ("0", "0.0", "0", "equal"),
        ("1", "0", "1", "above"),
        ("0", "1", "-1", "below"),
    ],
)
def test_the_edge_is_the_exact_difference(rig, yours, implied, edge, relation):
    result = rig.ok(EDGE, your_probability=yours, implied_probability=implied)
    assert "creator_notice" not in result
    assert payload(result) == edge_keys(result, yours, implied, edge, relation, "argument")


def test_the_argument_form_needs_no_key_network_worker_or_quota(new_rig, started):
    arguments = {"your_probability": "0.7", "implied_probability": "0.6"}
    del new_rig.environ["DELPHI_API_ACCESS_KEY"]
    assert {new_rig.ok(EDGE, arguments)["network"] for _ in range(31)} == {"testnet"}
    new_rig.environ["DELPHI_NETWORK"] = "tesnet"
    assert new_rig.ok(EDGE, arguments)["network"] is None
    assert (started, new_rig.upstream.tunnels) == ([], [])


@pytest.mark.parametrize(
    ("wad", "implied", "edge", "relation"),
    [
        (10**11, "0.0000001", "0.4999999", "above"),
        (1, "0.000000000000000001", "0.499999999999999999", "above"),
        (219616046038046159, "0.219616046038046159", "0.280383953961953841", "above"),
        (0, "0", "0.5", "above"),
        (10**18, "1", "-0.5", "below"),
    ],
)
def test_the_live_probability_is_the_chains_integer(rig, wad, implied, edge, relation):
    override(rig.market, rig.world, "gateway", spotImpliedProbability=wad)
    result = rig.ok(EDGE, LIVE, outcome_idx=1)
    assert payload(result) == {
        **edge_keys(result, "0.5", implied, edge, relation, "sdk_live"),
        "market_id": MARKET,
        "outcome_idx": 1,
        "outcome": box("No"),
        "market_status": "open",
        "market_open": True,
    }
    assert rig.hosts == [API_HOST, RPC_HOST]
    assert rig.ok(EDGE, your_probability="0.5", implied_probability=implied)["edge"] == edge


@pytest.mark.parametrize(
    ("network", "deployment", "count"),
    [("testnet", "legacy", 2), ("mainnet", "current", 20), ("mainnet", "legacy", 25)],
)
def test_the_last_outcome_of_any_parimutuel_market_has_an_edge(rig, network, deployment, count):
    labels = [f"No. {index}" for index in range(count)]
    market = rig.world.add_market(outcomes=labels, network=network, deployment=deployment)
    market.buy(address("trader"), count - 1, 33)
    rig.on(network)
    result = rig.ok(EDGE, LIVE, market_id=market.id, outcome_idx=count - 1)
    assert Decimal(result["implied_probability"]) * 10**18 == market.curve.probability(count - 1)
    assert result["outcome"] == box(labels[-1])


@pytest.mark.parametrize(
    ("chain", "api", "status"),
    [
        ("expired", "expired", "expired"),
        ("failed", "open", "failed"),
        ("open", "settled", "settled"),
    ],
)
def test_a_market_that_either_source_calls_closed_is_flagged(rig, chain, api, status):
    rig.market.status, rig.market.fields["status"] = chain, api
    result = rig.ok(EDGE, LIVE)
    assert (result["market_open"], result["market_status"]) == (False, status)


@pytest.mark.parametrize("claimed", ["lmsr", "dpm", None])
@pytest.mark.parametrize(("network", "name"), [("mainnet", "lmsr"), ("competition-testnet", None)])
def test_an_lmsr_market_is_refused_whatever_its_creator_calls_it(rig, network, name, claimed):
    market = rig.world.add_market(network=network, deployment=name)
    market.metadata["mechanism_type"] = claimed
    rig.on(network)
    result = rig.fails("unsupported_market", EDGE, LIVE, market_id=market.id)
    assert (result["message"], result["retryable"]) == (LMSR, False)


def test_an_index_past_the_outcomes_is_told_how_many_there_are(rig):
    market = rig.world.add_market(outcomes="abcde")
    result = rig.fails("invalid_argument", EDGE, LIVE, market_id=market.id, outcome_idx=5)
    assert (result["field"], result["problem"]) == ("outcome_idx", "out_of_range")
    assert "5 outcomes" in result["expected"]


@pytest.mark.parametrize(
    "fields",
    [{"id": address("another")}, {"metadata": None}, {"metadata": {"outcomes": ["a", "b", "c"]}}],
)
def test_a_row_that_does_not_describe_the_market_on_chain_is_refused(rig, fields):
    rig.market.fields.update(fields)
    rig.fails("invalid_response", EDGE, LIVE)


@pytest.mark.parametrize(
    ("answers", "error_type"),
    [
        ({"spotImpliedProbability": 10**18 + 1}, "invalid_response"),
        ({"marketStatus": 5}, "invalid_response"),
        ({"spotImpliedProbability": ()}, "upstream"),
        ({"spotImpliedProbability": Revert()}, "market_not_quotable"),
    ],
)
def test_no_edge_comes_of_a_bad_answer_from_the_chain(rig, answers, error_type):
    override(rig.market, rig.world, "gateway", **answers)
    rig.fails(error_type, EDGE, LIVE)
