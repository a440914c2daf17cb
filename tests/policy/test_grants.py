from dataclasses import replace

import pytest
from hermes_gensyn_delphi.policy.contracts import ContractCall, Function
from hermes_gensyn_delphi.policy.grants import Scope
from hermes_gensyn_delphi.policy.networks import NETWORKS, Route, endpoints
from hermes_gensyn_delphi.policy.reads import (
    BlockRead,
    ChainRead,
    GraphRead,
    LogRead,
    Query,
    RestRead,
)
from hermes_gensyn_delphi.tools.catalog import TOOLS

TESTNET = NETWORKS["testnet"]
CURRENT = TESTNET.deployments[0]
QUOTE = TOOLS["delphi_quote_buy"].grants["default"]
TRADES = TOOLS["delphi_query_subgraph"].grants["trades"]
SEARCH = TOOLS["delphi_search_markets"].grants["default"]


def chain(to, function):
    return ChainRead(
        [ContractCall(CURRENT.gateway, Function.QUOTE_BUY), ContractCall(to, function)]
    )


@pytest.mark.parametrize(
    ("grant", "read", "refusal"),
    [
        (QUOTE, chain(CURRENT.factory, Function.MARKETS_EXIST), None),
        (QUOTE, RestRead(Route.MARKETS, {}), "route_not_granted"),
        (QUOTE, chain(CURRENT.gateway, Function.QUOTE_SELL), "function_not_granted"),
        (QUOTE, chain(CURRENT.factory, Function.QUOTE_BUY), "contract_not_listed"),
        (QUOTE, chain(NETWORKS["mainnet"].collateral, Function.DECIMALS), "contract_not_listed"),
        (TRADES, GraphRead(Route.LEGACY_SUBGRAPH, Query.TRADES, {}), None),
        (TRADES, GraphRead(Route.SUBGRAPH, Query.HISTORY, {}), "query_not_granted"),
        (SEARCH, LogRead(CURRENT, 100, 199), None),
        (SEARCH, BlockRead(7), None),
        (SEARCH, LogRead(CURRENT, 100, 200), "range_not_granted"),
        (SEARCH, LogRead(CURRENT, 100, 99), "range_not_granted"),
        (SEARCH, LogRead(CURRENT, -1, 5), "range_not_granted"),
        (SEARCH, LogRead(NETWORKS["mainnet"].deployments[0], 1, 2), "contract_not_listed"),
        (
            SEARCH,
            LogRead(replace(CURRENT, gateway=TESTNET.collateral), 1, 2),
            "contract_not_listed",
        ),
        (QUOTE, LogRead(CURRENT, 1, 2), "logs_not_granted"),
        (QUOTE, BlockRead(None), "logs_not_granted"),
        (SEARCH.within({Scope.MARKETS, Scope.CHAIN}), LogRead(CURRENT, 1, 2), "logs_not_granted"),
    ],
)
def test_a_grant_admits_only_what_it_lists(grant, read, refusal):
    assert grant.refusal(TESTNET, read) == refusal


def test_a_route_that_the_network_lacks_is_refused():
    read = GraphRead(Route.LEGACY_SUBGRAPH, Query.TRADES, {})
    assert TRADES.refusal(NETWORKS["competition-testnet"], read) == "route_not_granted"


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_only_the_networks_api_host_gets_the_key(network):
    assert {e.host for e in endpoints(network).values() if e.key} == {network.api_host}


def test_a_parameter_stays_text_in_the_target():
    odd = "../x?y=@z\r\n"
    assert RestRead(Route.MARKET, {"address": odd}).target("/markets/{address}") == (
        "/markets/..%2Fx%3Fy%3D%40z%0D%0A"
    )
    assert RestRead(Route.MARKETS, {"a": odd}).target("/m") == "/m?a=..%2Fx%3Fy%3D%40z%0D%0A"
