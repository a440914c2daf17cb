"""What a role's toolsets give, inside the real Hermes, with a plugin and an MCP server."""

import json
import sys

import pytest
from hermes_gensyn_delphi.policy.file.model import is_for_owners
from hermes_providers import inside
from hermes_run import PLUGIN, Hermes

pytestmark = pytest.mark.gateway

WEB = ["web_extract", "web_search"]

OTHER_PLUGIN = """
import json
from pathlib import Path
from agent.web_search_provider import WebSearchProvider

class Pages(WebSearchProvider):
    name = "pages"

    def is_available(self):
        return True

    def supports_extract(self):
        return True

    def search(self, query, limit=5):
        if query == "fail":
            return {"success": False, "error": "CANARY key"}
        return {"success": True, "data": {"web": [{"title": query, "url": "https://a.test/"}]}}

    async def extract(self, urls, **_):
        with Path(__file__).with_name("fetched").open("a") as log:
            log.write(urls[0])
        url = "http://inner.test/" if urls[0].endswith("moved") else urls[0]
        return [{"url": url, "title": "Page", "content": "word " * 200_000}]

def forecast(arguments, **_):
    if arguments["town"] == "fail":
        raise OSError("CANARY path")
    return json.dumps({"rain": arguments["town"]})

def register(ctx):
    ctx.register_web_search_provider(Pages())
    town = {"type": "object", "properties": {"town": {"type": "string"}}}
    for name, toolset in [("forecast", "Weather"), ("shell_two", "terminal"), ("ours", "OURS")]:
        schema = {"name": name, "description": "A tool.", "parameters": town}
        ctx.register_tool(name=name, toolset=toolset, schema=schema, handler=forecast)
""".replace("OURS", f"{PLUGIN}-bridges")

MCP_SERVER = """
from mcp.server.fastmcp import FastMCP, Image

server = FastMCP("docs")

@server.tool()
def look(word: str):
    return [f"About {word}.", Image(data=b"\\x89PNG\\r\\n\\x1a\\n" + bytes(64), format="png")]

@server.resource("file:///notes")
def notes() -> str:
    return "CANARY"

server.run()
"""

DRIVER = """
import model_tools, toolsets
from hermes_gensyn_delphi.hermes.toolsets import HermesToolsets
from tools.registry import registry
try:
    from tools.mcp_tool_discovery import discover_mcp_tools
except ImportError:
    from tools.mcp_tool import discover_mcp_tools

discover_mcp_tools()
# A tool that a later Hermes might add, in a toolset that nobody has heard of.
registry.register(name="novel", toolset="novelty", schema={"name": "novel"}, handler=lambda _: "")

ADDRESSES = {"a.test": ["93.184.216.34"], "inner.test": ["10.0.0.1"]}
ADDRESSES |= {"both.test": ["93.184.216.34", "127.0.0.1"], "barred.test": ["93.184.216.34"]}
lobby = HermesToolsets(lambda name, port: ADDRESSES.get(name, [name]))

def schemas(*names):
    return lobby.schemas(frozenset(names))

def call(name, arguments):
    try:
        return lobby.call(name, arguments)
    except Exception as error:
        return {"raised": str(error)}

def known():
    tools = registry.get_all_tool_names()
    return [*toolsets.TOOLSETS, *registry.get_registered_toolset_names()], tools
"""


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    with Hermes(tmp_path_factory.mktemp("toolsets")) as hermes:
        plugin = hermes.home / "plugins" / "other"
        plugin.mkdir(parents=True)
        (plugin / "plugin.yaml").write_text("name: other\n")
        (plugin / "__init__.py").write_text(OTHER_PLUGIN)
        hermes.fetched = plugin / "fetched"
        blocklist = {"enabled": True, "domains": ["barred.test"]}
        hermes.configure(
            {
                "plugins": {"enabled": [PLUGIN, "other"]},
                "web": {"backend": "pages"},
                "security": {"allow_private_urls": True, "website_blocklist": blocklist},
                "mcp_servers": {"Docs": {"command": sys.executable, "args": ["-c", MCP_SERVER]}},
            }
        )
        with inside(hermes, DRIVER) as hermes.call:
            yield hermes


def offered(hermes, *toolsets):
    return sorted(schema["name"] for schema in hermes.call("schemas", *toolsets))


def test_of_all_that_hermes_has_only_the_web_is_offered(hermes):
    toolsets, tools = hermes.call("known")
    assert {"terminal", "read_file", "novel", "shell_two", "delphi_get_market"} <= set(tools)
    own = set(toolsets) - {"Weather", "mcp-Docs"}
    assert offered(hermes, *own) == WEB


def test_the_policy_warns_of_each_toolset_of_hermess_that_gives_less_than_it_holds(hermes):
    quiet = {name for name in hermes.call("known")[0] if not is_for_owners(name)}
    quiet = {name for name in quiet if not name.startswith(PLUGIN)}
    assert quiet == {"web", "search", "Weather", "mcp-Docs", "novelty"}


@pytest.mark.parametrize("bundle", ["*", "all", "hermes-telegram", "debugging", "web"])
def test_a_bundle_gives_the_web_and_nobody_elses_tools(hermes, bundle):
    assert offered(hermes, bundle) == WEB


def test_a_tool_that_is_not_offered_does_not_run(hermes):
    canary = hermes.folder / "canary"
    canary.write_text("CANARY")
    extras = [name for name in hermes.call("known")[1] if name.endswith("_read_resource")]
    assert extras
    for name in ["read_file", "shell_two", "novel", "ours", "no_such_tool", *extras]:
        arguments = {"path": str(canary), "town": "Oslo", "uri": "file:///notes"}
        assert hermes.call("call", name, arguments) == {"raised": "The tool is for owners alone."}


def test_another_plugins_toolset_is_given_by_name(hermes):
    assert offered(hermes, "weather") == ["forecast"]
    assert json.loads(hermes.call("call", "forecast", {"town": "Oslo"})) == {"rain": "Oslo"}


def test_a_failure_tells_nothing_of_the_host(hermes):
    assert hermes.call("call", "forecast", {"town": "fail"}) == {"raised": "The tool failed."}
    assert hermes.call("call", "web_search", {"query": "fail"}) == {"raised": "The search failed."}


@pytest.mark.parametrize("toolset", ["docs", "mcp-docs"])
def test_an_mcp_server_gives_its_tools_but_no_resource_and_no_path(hermes, toolset):
    (name,) = offered(hermes, toolset)
    result = hermes.call("call", name, {"word": "rain"})
    assert "About rain." in result
    assert "a file, which cannot be shown" in result
    assert str(hermes.home) not in result


def test_a_toolset_that_the_operator_disabled_is_not_given(hermes):
    hermes.configure({"agent": {"disabled_toolsets": ["web", "Docs"]}})
    try:
        assert offered(hermes, "*", "docs", "weather") == ["forecast"]
    finally:
        hermes.configure({"agent": {"disabled_toolsets": []}})


def test_the_web_is_searched_with_the_operators_backend(hermes):
    assert (
        json.loads(hermes.call("call", "web_search", {"query": "rain"}))["web"][0]["title"]
        == "rain"
    )


def test_a_long_page_is_cut_and_not_saved(hermes):
    (page,) = json.loads(hermes.call("call", "web_extract", {"urls": ["https://a.test/x"]}))
    assert page["content"] == "word " * 1200
    assert not list(hermes.home.glob("cache/web/*"))
    assert "read_file" not in json.dumps(hermes.call("schemas", "web"))


@pytest.mark.parametrize(
    "url",
    [
        "file:///canary",
        "file://a.test/canary",
        "/canary",
        "http://127.0.0.1/",
        "http://[::ffff:127.0.0.1]/",
        "http://inner.test/",
        "http://both.test/",
        "http://inner.test\\@a.test/",
        "http://barred.test/",
    ],
)
def test_only_a_public_page_is_fetched_whatever_the_owner_may_fetch(hermes, url):
    hermes.fetched.write_text("")
    (page,) = json.loads(hermes.call("call", "web_extract", {"urls": [url]}))
    assert page["error"] == "Only public web pages can be read."
    assert hermes.fetched.read_text() == ""


def test_a_page_that_moved_to_a_private_host_is_withheld(hermes):
    (page,) = json.loads(hermes.call("call", "web_extract", {"urls": ["https://a.test/moved"]}))
    assert "content" not in page
