import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio
import jsonschema
import pytest
from hermes_gensyn_delphi.demo import samples
from insight_calls import lift_quota
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

MARKET = {"market_id": samples.FED_CUT}
TRADE = {**MARKET, "outcome_idx": 0}
CALLS = [
    ("delphi_list_markets", {"limit": 50}),
    ("delphi_get_market", {"market_id": samples.RECEIPT}),
    ("delphi_get_positions", {"wallet": samples.WALLET}),
    ("delphi_query_subgraph", {"mode": "meta"}),
    ("delphi_query_subgraph", {"mode": "trades", **MARKET}),
    ("delphi_query_subgraph", {"mode": "settlement", "market_id": samples.SETTLED}),
    ("delphi_compute_edge", {"your_probability": "0.7", "implied_probability": "0.6"}),
    ("delphi_compute_edge", {"your_probability": "0.7", **TRADE}),
    ("delphi_quote_buy", {**TRADE, "shares": "2"}),
    ("delphi_quote_sell", {**TRADE, "shares": "2"}),
    ("delphi_search_markets", {"query": "lighthouse"}),
    ("delphi_get_prices", {"market_ids": [samples.FED_CUT, samples.UNKNOWN]}),
    ("delphi_get_portfolio", {"wallet": samples.WALLET}),
    ("delphi_quote_budget", {**TRADE, "budget": "50"}),
    ("delphi_get_price_history", MARKET),
]


@asynccontextmanager
async def connected(environ, *flags):
    command = str(Path(sys.executable).with_name("hermes-gensyn"))
    server = StdioServerParameters(command=command, args=["mcp", *flags], env=environ)
    async with stdio_client(server, sys.__stderr__) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        yield session


def as_sent(model):
    """Under the protocol's names, which mcp 1 and 2 spell differently in Python."""
    return SimpleNamespace(**model.model_dump(by_alias=True))


def converse(environ, calls, *flags):
    """The listed tools and the results, through the official client, which checks each schema."""

    async def run():
        async with connected(environ, *flags) as session:
            tools = (await session.list_tools()).tools
            results = [await session.call_tool(*call) for call in calls]
            return {t.name: as_sent(t) for t in tools}, list(map(as_sent, results))

    return anyio.run(run)


def test_the_official_client_lists_and_calls_every_tool(environ):
    lift_quota(environ)
    tools, results = converse(environ, CALLS)
    assert set(tools) == {name for name, _ in CALLS}
    for (name, arguments), result in zip(CALLS, results, strict=True):
        tool = tools[name]
        assert (result.isError, tool.annotations["readOnlyHint"]) == (False, True)
        assert json.loads(result.content[0]["text"]) == result.structuredContent
        jsonschema.validate(arguments, tool.inputSchema)
        output = jsonschema.Draft202012Validator(tool.outputSchema)
        assert output.is_valid(result.structuredContent)
        envelope = {k: result.structuredContent[k] for k in ("ok", "tool", "as_of", "network")}
        assert not output.is_valid(envelope)


def test_refusals_are_typed_errors_and_follow_the_named_caller(environ):
    environ["DELPHI_WALLET_ADDRESS"] = samples.WALLET
    calls = [("delphi_get_positions", {}), ("delphi_list_markets", {"limit": "CANARY"})]
    tools, results = converse(environ, calls, "--as", "telegram:7")
    for (name, _), result in zip(calls, results, strict=True):
        assert result.isError
        assert "CANARY" not in result.content[0]["text"]
        jsonschema.validate(result.structuredContent, tools[name].outputSchema)
    assert [r.structuredContent["error_type"] for r in results] == ["forbidden", "invalid_argument"]


def test_the_chat_tool_is_listed_only_with_its_server_and_not_as_read_only(environ):
    tools, _ = converse({**environ, "OPERATOR_CHAT_URL": "http://127.0.0.1:9"}, [])
    assert tools["chat_hermes"].annotations["readOnlyHint"] is False


def test_an_unknown_tool_is_a_protocol_error(environ):
    async def run():
        async with connected(environ) as session:
            with pytest.raises(Exception, match="no such tool") as raised:
                await session.call_tool("CANARY", {})
            return raised.value.error

    error = anyio.run(run)
    assert (error.code, "CANARY" in error.message) == (-32602, False)
