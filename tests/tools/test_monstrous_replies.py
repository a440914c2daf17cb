import pytest
from hermes_gensyn_delphi.sandbox.witness import MAX_VALUES
from tool_rig import LIST, MARKET, SUBGRAPH, SUBGRAPH_HOST


@pytest.mark.parametrize(
    ("metadata", "question"),
    [
        ({"unused": [0] * MAX_VALUES}, "Wide?"),
        (dict.fromkeys(map(str, range(MAX_VALUES)), 0), None),
    ],
    ids=["one long array", "countless keys"],
)
def test_one_creators_metadata_costs_only_that_market(rig, metadata, question):
    wide = rig.world.add_market("Wide?", metadata=metadata)
    rows = {row["id"]: row["question"] for row in rig.ok(LIST)["markets"]}
    assert rows[MARKET]["text"] == rig.market.question
    assert (rows[wide.id] and rows[wide.id]["text"]) == question


def test_a_reply_of_countless_rows_is_refused(rig):
    rig.reply({"markets": [0] * (MAX_VALUES + 1)})
    assert rig.fails("invalid_response", LIST)["reason"] == "too_large"


@pytest.mark.parametrize("word", ["SILENT", "NO_REPLY", "a.MEDIA:"])
def test_an_id_cannot_be_a_directive(rig, word):
    rig.market.buy(MARKET, 0, 1)
    rig.spoil(SUBGRAPH_HOST, lambda body: body["data"]["gatewayBuys"][0].update(id=word))
    result = rig.ok(SUBGRAPH, mode="trades", market_address=MARKET)
    assert (result["buys"], len(result["skipped"])) == ([], 1)
