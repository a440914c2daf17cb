"""A tool that strays from its grant, through the real gate, broker and worker."""

from dataclasses import replace

import pytest
from hermes_gensyn_delphi.gate.results import Result
from hermes_gensyn_delphi.policy.contracts import ContractCall, Function
from hermes_gensyn_delphi.policy.grants import Grant, Scope
from hermes_gensyn_delphi.policy.networks import MULTICALL, NETWORKS, Route
from hermes_gensyn_delphi.policy.reads import ChainRead, GraphRead, Query, RestRead
from tool_rig import LIST, MARKET

GRANT = Grant(
    (Scope.MARKETS,),
    (Route.MARKETS, Route.RPC, Route.SUBGRAPH),
    requests=1,
    functions=(Function.DECIMALS,),
    queries=(Query.META,),
)
DECIMALS = ContractCall(NETWORKS["testnet"].collateral, Function.DECIMALS)
STRAYS = {
    "route_not_granted": RestRead(Route.POSITIONS, {"wallet": MARKET}),
    "query_not_granted": GraphRead(
        Route.SUBGRAPH, Query.TRADES, {"market": MARKET, "first": 1, "skip": 0}
    ),
    "function_not_granted": ChainRead([DECIMALS, ContractCall(MULTICALL, Function.BLOCK_NUMBER)]),
    "contract_not_listed": ChainRead([DECIMALS, DECIMALS._replace(to=MARKET)]),
}


@pytest.fixture
def reading(rig, monkeypatch):
    def call(*reads):
        def run(call, arguments):
            for read in reads:
                call.read(read)
            return Result()

        gate = rig.delphi._pipeline
        tool = replace(gate._tools[LIST], grants={"default": GRANT}, run=run)
        monkeypatch.setattr(gate, "_tools", {LIST: tool})
        return rig.call(LIST)

    return call


@pytest.mark.parametrize("reason", STRAYS)
def test_a_request_outside_the_grant_is_never_sent(rig, reading, reason):
    assert reading(STRAYS[reason]).get("reason") == reason
    assert rig.upstream.seen == []
    assert reading(ChainRead([DECIMALS]))["ok"]


def test_a_call_sends_no_more_requests_than_its_grant_counts(rig, reading):
    assert reading(ChainRead([DECIMALS]), ChainRead([DECIMALS]))["reason"] == "too_many_requests"
    assert len(rig.upstream.seen) == 1
