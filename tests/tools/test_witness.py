"""The trusted side reads a reply as Node does, or an honest worker would be taken for a liar."""

import pytest
from hermes_gensyn_delphi.demo import Reply
from tool_rig import BUY, LIST, MARKET, RPC_HOST, TRADE


@pytest.mark.parametrize(
    "edit",
    [lambda body: {"id": 2}, lambda body: {"result": f"0x {body['result'][2:]}"}],
    ids=["another request's", "spaced"],
)
def test_an_odd_rpc_reply_is_upstreams_fault(rig, edit):
    rig.spoil(RPC_HOST, lambda body: body.update(edit(body)))
    rig.fails("invalid_response", BUY, TRADE)


def test_hex_in_capitals_reads_the_same(rig):
    amount = rig.ok(BUY, TRADE)["amount"]
    rig.spoil(RPC_HOST, lambda body: body.update(result=f"0x{body['result'][2:].upper()}"))
    assert rig.ok(BUY, TRADE)["amount"] == amount
    refused = rig.fails("market_not_quotable", BUY, TRADE, outcome_idx=9)
    assert refused["reason"] == "outcome_out_of_range"


@pytest.mark.parametrize("number", ["9007199254740993", "1e300", "1e999", "-0", "1.0", "0.1"])
def test_no_number_in_a_creators_metadata_sets_the_two_sides_apart(rig, number):
    row = f'{{"id": "{MARKET}", "metadata": {{"version": {number}}}}}'
    rig.reply(Reply(body=f'{{"markets": [{row}]}}'.encode()))
    assert "metadata_version" in rig.ok(LIST)["markets"][0]["unreadable"]
