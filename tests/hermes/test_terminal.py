"""The real `hermes` command, with the plugin loaded from its entry point."""

import json
import re
import subprocess

import pytest
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.tools.catalog import TOOLS
from hermes_model import Call
from hermes_run import PLUGIN, PYTHON, TOOLSETS, Hermes, end

pytestmark = pytest.mark.gateway

SEARCHES = {
    "delphi odds": "delphi_search_markets",
    "prediction market odds": "delphi_search_markets",
    "search prediction markets": "delphi_search_markets",
    "gensyn delphi market rules": "delphi_get_market",
    "delphi market probabilities": "delphi_get_prices",
    "delphi price history": "delphi_get_price_history",
    "wallet profit and loss": "delphi_get_portfolio",
    "delphi buy quote": "delphi_quote_buy",
    "delphi trades": "delphi_query_subgraph",
}


@pytest.fixture
def hermes(tmp_path, upstream):
    with Hermes(tmp_path, upstream) as hermes:
        hermes.write_policy("version = 1")
        settings = {"settings": {"wallet_address": samples.WALLET}}
        hermes.configure({"plugins": {"entries": {PLUGIN: settings}}})
        hermes.configure({"platform_toolsets": {"cli": [*TOOLSETS, "delegation"]}})
        yield hermes


def test_model_calls_a_tool_and_gets_its_result_as_the_local_owner(hermes):
    hermes.environ |= {"HERMES_SESSION_PLATFORM": "telegram", "HERMES_SESSION_USER_ID": "planted"}
    hermes.set_variables(OPERATOR_CHAT_URL="http://127.0.0.1:9")
    child = hermes.model.script(Call("delphi_get_positions"))
    script = hermes.model.script(
        # First, since a script that has read a market may not delegate.
        Call("delegate_task", goal=child.prompt),
        Call("delphi_get_market", market_id=samples.FED_CUT),
        Call("delphi_compute_edge", your_probability="0.7"),
        "The Fed may cut.",
    )
    done = hermes.run("-z", script.prompt)
    assert (done.returncode, done.stdout.strip()) == (0, "The Fed may cut.")
    _, market, refused = script.results
    assert next(iter(market)) == "creator_notice"
    assert "Will the Fed cut rates" in market["market"]["question"]["text"]
    assert refused["error_type"] == "invalid_argument"
    assert child.results[0]["wallet"] == samples.WALLET
    assert hermes.callers() == ["local"] * 3
    assert "chat_hermes" in script.known


def test_terminal_that_the_gateway_started_is_not_the_owner(hermes):
    hermes.environ["_HERMES_GATEWAY"] = "1"
    script = hermes.model.script(Call("delphi_get_positions"))
    hermes.run("-z", script.prompt)
    assert script.results[0]["error_type"] == "forbidden"
    assert hermes.callers() == ["unknown"]


@pytest.mark.gateway(since="0.21.4")
def test_every_tool_is_listed_and_plain_words_find_it_on_hermess_defaults(hermes):
    script = hermes.model.script(
        *(Call("tool_search", queries=[words]) for words in SEARCHES),
        Call("tool_describe", names=["delphi_get_positions"]),
        Call("tool_call", calls=[{"name": "delphi_get_positions", "arguments": {"limit": 1}}]),
    )
    assert hermes.run("chat", "-Q", "-q", script.prompt).returncode == 0
    *found, described, positions = script.results
    assert {name for name in TOOLS if name.startswith("delphi_")} <= script.known - script.offered
    firsts = [re.findall(r"delphi_[a-z_]+", json.dumps(each))[:3] for each in found]
    missed = [x for x, first in zip(SEARCHES, firsts, strict=True) if SEARCHES[x] not in first]
    assert not missed, firsts
    assert '"wallet"' in json.dumps(described)
    assert positions["wallet"] == samples.WALLET
    assert hermes.callers() == ["local"]


@pytest.mark.gateway(since="0.21.4")
def test_tools_are_given_directly_once_tool_search_is_off(hermes):
    hermes.configure({"tools": {"tool_search": {"enabled": "off"}}})
    script = hermes.model.script("done")
    hermes.run("-z", script.prompt)
    assert {name for name in TOOLS if name.startswith("delphi_")} <= script.offered


@pytest.mark.gateway(before="0.21.4")
def test_model_finds_and_calls_a_tool_through_tool_search(hermes):
    hermes.configure({"tools": {"tool_search": {"enabled": "on"}}})
    script = hermes.model.script(
        Call("tool_search", query="delphi wallet positions"),
        Call("tool_call", name="delphi_get_positions", arguments={"limit": 1}),
    )
    assert hermes.run("chat", "-Q", "-q", script.prompt).returncode == 0
    found, positions = script.results
    assert "delphi_get_positions" in json.dumps(found)
    assert "delphi_get_positions" not in script.offered
    assert positions["wallet"] == samples.WALLET


def test_tui_has_a_caller_of_its_own(hermes):
    script = hermes.model.script(Call("delphi_get_positions"))
    server = [PYTHON, "-P", "-m", "tui_gateway.entry"]
    with hermes.start(command=server, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tui:

        def request(method, **params):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(message), file=tui.stdin, flush=True)
            return next(x for x in map(json.loads, tui.stdout) if x.get("id") == method)["result"]

        try:
            session = request("session.create")["session_id"]
            request("prompt.submit", session_id=session, text=script.prompt)
            assert script.results[0]["error_type"] == "forbidden"
        finally:
            end(tui)
    assert hermes.callers() == ["tui:local"]


def test_hermes_gensyn_is_our_own_program_with_its_own_exit_status(hermes):
    called = hermes.run("gensyn", "call", "delphi_get_positions", '{"limit": 1}')
    assert (called.returncode, json.loads(called.stdout)["wallet"]) == (0, samples.WALLET)
    misused = hermes.run("gensyn", "--no-such-flag")
    assert (misused.returncode, "COMMAND" in misused.stderr) == (2, True)
