"""Servers that people really use, unmodified, against mocks, as a user who is not root.

They are slow to install and to start, so only `make newest` runs them. It sets
DELPHI_TEST_POPULAR.
"""

import json
import os

import confined
import ordinary_user
import pytest
import real_servers
from hermes_gensyn_delphi import Delphi
from hermes_gensyn_delphi.demo import Reply, StandIn
from operator_home import OperatorHome
from provider_rules import problems

on_both = pytest.mark.parametrize("backend", confined.BACKENDS)

KEY = "real-canary-key-7d41c09be35a"


@pytest.fixture(scope="module")
def packages():
    return real_servers.node_modules("popular")


def rule(bridge, host, method, path, more=""):
    keys = f'host = "{host}"\nmethods = ["{method}"]\npaths = ["{path}"]'
    return f"[[bridges.{bridge}.allow]]\n{keys}\n{more}\n"


def calls(operator, bridge, *wanted):
    """Each as another guest, and so in a process of its own, unless the call names one."""
    operator.run("bridge", "pin", bridge, "--yes")
    with open(operator.environ["DELPHI_POLICY"], "a") as policy:  # noqa: PTH123
        print(f'[roles.guest]\nbridges = ["{bridge}"]', file=policy)
    with Delphi.from_env(operator.environ) as delphi:
        assert {str(problems(each)) for each in delphi.bridges.offered("local")} == {"[]"}
        results = [
            delphi.call(f"{bridge}_{tool}", arguments, f"telegram:{(*who, number)[0]}")
            for number, (tool, arguments, *who) in enumerate(wanted)
        ]
    assert KEY not in json.dumps(results)
    return results


def said(result):
    assert result["ok"], result
    assert "refused" not in result, result["refused"]
    return result["content"]["text"]


def memory(folder, packages):
    operator = OperatorHome(folder, {})
    operator.bridge(
        "memory",
        'env = { MEMORY_FILE_PATH = "/bridge-home/memory.jsonl" }',
        command=[f"{packages}/.bin/mcp-server-memory"],
        read=[packages],
        tools=["create_entities", "read_graph"],
        scratch=True,
    )
    entity = {"name": "Ada", "entityType": "person", "observations": ["likes tea"]}
    create = ("create_entities", {"entities": [entity]}, "alice")
    return calls(operator, "memory", create, ("read_graph", {}, "alice"), ("read_graph", {}, "bob"))


def test_memory_keeps_each_callers_graph_in_their_own_scratch_folder(packages):
    created, hers, his = map(said, ordinary_user.call("bubblewrap", memory, packages))
    assert [text.count("likes tea") for text in (created, hers, his)] == [1, 1, 0]


def maps(folder, packages):
    place = {"geometry": {"location": {"lat": 47.11, "lng": 8}}, "formatted_address": "Main St"}
    found = Reply.of({"status": "OK", "results": [place]})
    with StandIn(others={"maps.googleapis.com": lambda _: found}) as upstream:
        operator = OperatorHome(folder, {**upstream.environ(), "GOOGLE_MAPS_API_KEY": KEY})
        operator.bridge(
            "maps",
            command=[f"{packages}/.bin/mcp-server-google-maps"],
            read=[packages],
            tools=["maps_geocode"],
            placeholders=["GOOGLE_MAPS_API_KEY"],
        )
        asked = ("maps_geocode", {"address": "Main St"})
        (first,) = calls(operator, "maps", asked)
        draft = operator.run("bridge", "suggest", "maps")
        with open(operator.environ["DELPHI_POLICY"], "a") as policy:  # noqa: PTH123
            print(draft.replace("# It sent its key. If this host issued it: ", ""), file=policy)
        second = operator.run("call", "maps_maps_geocode", json.dumps(asked[1]))
        return first, json.loads(second), [dict(seen.query) for seen in upstream.seen]


@on_both
def test_google_maps_starts_with_no_rule_and_works_with_the_suggested_one(backend, packages):
    first, second, queries = ordinary_user.call(backend, maps, packages)
    assert first.get("reason") == "host_not_allowed"
    assert "47.11" in said(second)
    assert queries == [{"address": "Main St", "key": KEY}]


def supabase(folder, packages):
    project = {"id": "abc", "ref": "abc", "name": "shop-4711", "region": "eu", "status": "ACTIVE"}
    project |= {"organization_id": "o", "organization_slug": "o", "created_at": "2026-01-01"}
    with StandIn(others={"api.supabase.com": lambda _: Reply.of([project])}) as upstream:
        operator = OperatorHome(folder, {**upstream.environ(), "SUPABASE_ACCESS_TOKEN": KEY})
        secret = 'secret = { env = "SUPABASE_ACCESS_TOKEN", header = "Authorization" }'
        operator.bridge(
            "db",
            rule("db", "api.supabase.com", "GET", "/v1/projects", secret),
            command=[f"{packages}/.bin/mcp-server-supabase", "--features=account,database"],
            read=[packages],
            tools=["list_projects", "list_tables"],
        )
        results = calls(operator, "db", ("list_projects", {}))
        return results, [seen.headers["authorization"] for seen in upstream.seen]


@on_both
def test_supabase_lists_projects(backend, packages):
    (result,), keys = ordinary_user.call(backend, supabase, packages)
    assert ("shop-4711" in said(result), keys) == (True, [f"Bearer {KEY}"])


def tavily(folder, packages):
    hit = {"title": "Delphi", "url": "https://news.example.org/a", "content": "Odds", "score": 1}
    with StandIn(others={"api.tavily.com": lambda _: Reply.of({"results": [hit]})}) as upstream:
        operator = OperatorHome(folder, {**upstream.environ(), "TAVILY_API_KEY": KEY})
        more = 'only_reads = true\nsecret = { env = "TAVILY_API_KEY", header = "Authorization" }'
        operator.bridge(
            "web",
            rule("web", "api.tavily.com", "POST", "/search", more) + '[text]\nlinks = "defang"',
            command=[f"{packages}/.bin/tavily-mcp"],
            read=[packages],
            tools=["tavily_search"],
            links="label",
        )
        results = calls(operator, "web", ("tavily_search", {"query": "delphi"}))
        return results, [[x.headers["authorization"], x.body.decode()] for x in upstream.seen]


@on_both
def test_tavily_searches_by_a_post_and_its_links_stay_whole(backend, packages):
    (result,), ((header, body),) = ordinary_user.call(backend, tavily, packages)
    assert "https://news.example.org/a" in said(result)
    assert (header, KEY in body) == (f"Bearer {KEY}", False)


def remote_server(seen):
    """Streamable HTTP, which answers each request with a short stream of events."""
    asked = seen.json()
    if seen.headers.get("authorization") != f"Bearer {KEY}":
        return Reply(401)
    if "id" not in asked:
        return Reply(202)
    hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "docs", "version": "1"}}
    results = {
        "initialize": {**hello, "protocolVersion": "2025-06-18"},
        "tools/list": {"tools": [{"name": "look_up", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "page 4711"}]},
    }
    answer = {"error": {"code": -32601, "message": "No such method"}}
    answer = {"result": results[asked["method"]]} if asked["method"] in results else answer
    event = json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer})
    return Reply(200, {"Content-Type": "text/event-stream"}, f"data: {event}\n\n".encode())


def remote(folder, packages):
    with StandIn(others={"mcp.canary.invalid": remote_server}) as upstream:
        operator = OperatorHome(folder, {**upstream.environ(), "DOCS_KEY": KEY})
        entry = {
            "url": "https://mcp.canary.invalid/mcp",
            "headers": {"Authorization": "Bearer ${DOCS_KEY}"},
            "tools": {"include": ["look_up"]},
        }
        (operator.home / "config.yaml").write_text(json.dumps({"mcp_servers": {"docs": entry}}))
        draft = operator.run("bridge", "import", "docs")
        (operator.home / "policy.toml").write_text(
            draft.replace("/opt/mcp", os.path.dirname(packages))  # noqa: PTH120
        )
        return calls(operator, "docs", ("look_up", {}))


@on_both
def test_a_remote_server_works_as_import_drafts_it(backend, packages):
    (result,) = ordinary_user.call(backend, remote, packages)
    assert said(result) == "page 4711"


def atlassian(folder, environment):
    issue = {"id": "1", "key": "SHOP-1", "fields": {"summary": "Order 4711 is late"}}

    def jira(seen):
        return Reply.of(issue if seen.path.endswith("/SHOP-1") else [])

    with StandIn(others={"jira.canary.invalid": jira}) as upstream:
        operator = OperatorHome(folder, {**upstream.environ(), "JIRA_PERSONAL_TOKEN": KEY})
        secret = 'secret = { env = "JIRA_PERSONAL_TOKEN", header = "Authorization" }'
        operator.bridge(
            "work",
            'env = { JIRA_URL = "https://jira.canary.invalid", '
            'FASTMCP_CHECK_FOR_UPDATES = "off" }\n'
            + rule("work", "jira.canary.invalid", "GET", "/rest/api/**", secret),
            command=[f"{environment}/bin/mcp-atlassian"],
            tools=["jira_get_issue", "jira_search"],
        )
        asked = ("jira_get_issue", {"issue_key": "SHOP-1", "comment_limit": 0})
        results = calls(operator, "work", asked, asked)
        return results, sorted({seen.headers["authorization"] for seen in upstream.seen})


def test_atlassian_keeps_to_its_pin_in_every_process():
    results, keys = ordinary_user.call("bubblewrap", atlassian, real_servers.python_env("popular"))
    assert ["Order 4711" in said(result) for result in results] == [True, True]
    assert keys == [f"Bearer {KEY}"]


# The official SDK speaks every revision. This turns its handshake down before it can see it.
STATELESS = """
import json, os
from mcp.server.mcpserver import MCPServer
from mcp_types import InputRequiredResult

hello = json.loads(b"".join(iter(lambda: os.read(0, 1), b"\\n")))
error = {"code": -32022, "message": "Only 2026-07-28"}
print(json.dumps({"jsonrpc": "2.0", "id": hello["id"], "error": error}))
server = MCPServer("new")

@server.tool()
def add(a: int, b: int) -> int:
    return a + b

@server.tool()
def ask() -> str | InputRequiredResult:
    return InputRequiredResult(request_state="later")

server.run()
"""


def stateless(folder, environment):
    operator = OperatorHome(folder, {})
    (script := folder / "server.py").write_text(STATELESS)
    command = [f"{environment}/bin/python", script]
    operator.bridge("new", command=command, read=[script], tools=["add", "ask"])
    return calls(operator, "new", ("add", {"a": 4700, "b": 11}, "alice"), ("ask", {}, "alice"))


def test_the_official_sdk_answers_in_the_revision_of_2026_07_28():
    total, asked = ordinary_user.call("bubblewrap", stateless, real_servers.python_env())
    assert (said(total), asked["reason"]) == ("4711", "bridge_input_required")
