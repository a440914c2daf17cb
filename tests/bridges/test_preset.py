"""Requests to Delphi's hosts: the preset, and the caller's own scopes, key and quota."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import confined
import pytest
import required_parts
from bridge_traffic import Dialer
from hermes_gensyn_delphi.demo import Reply, StandIn, samples
from hermes_gensyn_delphi.policy.networks import MULTICALL, NETWORKS, SUBGRAPH_HOST
from hermes_gensyn_delphi.sandbox.confine.bridge import BridgeSandbox, Program

TESTNET = NETWORKS["testnet"]
API, RPC = TESTNET.api_host, TESTNET.rpc_url.removeprefix("https://")
OLD_RPC, NEW_RPC = "gensyn-mainnet.g.alchemy.com", "rpc-gensyn-mainnet.t.conduit.xyz"
GRAPH = SUBGRAPH_HOST + TESTNET.subgraphs[0].path
KEY = "DELPHI_API_ACCESS_KEY"
PRESET = '[bridges.x]\ncommand = ["node"]\npreset = "delphi"\nper_minute = 0\n'
# The same hosts, by rules that the operator wrote as widely as they could.
BY_HAND = '[bridges.x]\ncommand = ["node"]\nper_minute = 0\n' + "".join(
    f'[[bridges.x.allow]]\nhost = "{url.partition("/")[0]}"\nmethods = ["GET", "POST"]\n'
    f'paths = ["/**"]\n{more}\n'
    for url, more in (
        (API, f'secret = {{ env = "{KEY}", header = "X-API-Key" }}'),
        (RPC, ""),
        (GRAPH, ""),
    )
)
CHAIN_ID = {"jsonrpc": "2.0", "id": 1, "method": "eth_chainId"}
READS = {
    "markets": ("GET", f"{API}/markets/{samples.FED_CUT}", None),
    "positions": ("GET", f"{API}/positions?wallet={samples.WALLET}", None),
    "chain": ("POST", RPC, CHAIN_ID),
    "history": ("POST", GRAPH, {"query": "{ _meta { deployment } }"}),
}
either_way = pytest.mark.parametrize("policy", [PRESET, BY_HAND], ids=["preset", "by hand"])


@pytest.fixture
def dialer(environ):
    with ExitStack() as stack:
        yield lambda policy, caller="slack:a": stack.enter_context(Dialer(policy, environ, caller))


def send(program, method, url, body=None, **more):
    headers = {"X-API-Key": program.env[KEY], "Content-Type": "application/json", **more}
    return program.ask(method, url, headers, body)


@pytest.mark.parametrize("backend", confined.BACKENDS)
def test_a_viem_script_gets_a_quote_and_its_transaction_is_never_sent(
    dialer, delphi, upstream, environ, backend
):
    node = Path(__file__).parents[1] / "node"
    if not (node / "node_modules" / "viem").exists():
        required_parts.missing("viem: run npm ci in tests/node")
    asked = {"market_address": samples.FED_CUT, "outcome_idx": 0, "shares": "1"}
    expected = delphi.call("delphi_quote_buy", asked)["amount_raw"]
    upstream.seen.clear()

    confined.confinement(backend)
    program = dialer(PRESET, "local")
    places = [TESTNET.rpc_url, MULTICALL, TESTNET.deployments[0].gateway, samples.FED_CUT]
    confining = Program(["node", str(node / "preset.mjs")], [node], [])
    route = program.traffic.route
    with BridgeSandbox(confining, backend, environ).start(route, program.env, places) as running:
        assert running.wait(120) == 0, os.read(running.stderr, 9999)
        said = json.loads(os.read(running.stdout, 9999))

    assert (said["quote"], said["multicall"]) == (expected, expected)
    assert said["batch"] == f"{expected},{TESTNET.chain_id}"
    assert "a contract that is not listed" in said["unlisted"]
    assert all("JSON-RPC method is not one of" in said[way] for way in ("sent", "hidden"))
    assert len(upstream.seen) == 4
    assert not any(b"eth_send" in seen.body for seen in upstream.seen)
    reasons = [event["reason"] for event in program.events()]
    assert reasons == ["contract_not_allowed", "rpc_not_allowed", "rpc_not_allowed"]


@either_way
@pytest.mark.parametrize("lacking", READS)
def test_a_bridge_is_no_way_around_a_scope(dialer, upstream, policy, lacking):
    scopes = json.dumps([scope for scope in READS if scope != lacking])
    program = dialer(f"{policy}[roles.guest]\nscopes = {scopes}")
    replies = {scope: send(program, *read) for scope, read in READS.items()}
    assert replies.pop(lacking).reason == "scope"
    assert {(reply.status, reply.reason) for reply in replies.values()} == {(200, None)}
    assert len(upstream.seen) == 3


def test_another_spelling_or_route_needs_no_less(dialer, upstream):
    program = dialer(f'{BY_HAND}[roles.guest]\nscopes = ["markets", "chain"]')
    for path in ("%70ositions", "Positions", "v2/positions"):
        assert send(program, "GET", f"{API}/{path}").reason == "scope"
    assert send(program, "POST", RPC, {**CHAIN_ID, "method": "eth_getLogs"}).reason == "scope"
    assert upstream.seen == []


@pytest.mark.parametrize("method", ["eth_sendRawTransaction", "eth_sign", "wallet_sendCalls"])
@pytest.mark.parametrize("named", [False, True])
def test_no_rule_lets_a_transaction_reach_delphis_chain(dialer, upstream, method, named):
    rule = f'[[bridges.x.allow]]\nhost = "{RPC.partition("/")[0]}"\nmethods = ["POST"]\n'
    rule += 'paths = ["/**"]\n' + f'rpc = ["eth_chainId", "{method}"]' * named
    program, write = dialer(PRESET + rule, "local"), {**CHAIN_ID, "method": method}
    for body in (write, [CHAIN_ID, write]):
        assert send(program, "POST", RPC, body).reason == "read_only"
    assert (upstream.seen, program.events()[0]["reason"]) == ([], "read_only")


def test_no_rule_lets_anything_else_be_written_to_delphi(dialer, upstream):
    program = dialer(BY_HAND, "local")
    assert send(program, "POST", f"{API}/markets", {}).reason == "read_only"
    assert send(program, "POST", GRAPH, {"query": "mutation { a }"}).reason == "graphql_not_a_query"
    assert send(program, "POST", f"{RPC}?method=eth_sign", CHAIN_ID).reason == "bad_path"
    assert upstream.seen == []
    send(program, "POST", RPC, b'{ "id": 1, "method": "eth_chain\\u0049d" }')
    assert upstream.seen[0].body == b'{"id":1,"method":"eth_chainId"}'


@either_way
def test_a_bridge_is_no_way_around_the_delphi_quota_even_in_a_batch(dialer, upstream, policy):
    program = dialer(f"{policy}[roles.guest]\nper_minute = 5")
    assert send(program, "POST", RPC, [CHAIN_ID] * 6).reason == "caller_per_minute"
    assert send(program, "POST", RPC, [CHAIN_ID] * 4).reason is None
    assert [send(program, *READS["markets"]).status for _ in range(2)] == [200, 429]
    assert (len(upstream.seen), program.tally.requests) == (2, 5)
    assert program.quotas.remaining(program.policy, program.allow)["per_minute"] == 0


@either_way
def test_the_key_is_the_callers_and_goes_to_the_api_alone(dialer, upstream, environ, policy):
    environ["GUEST_KEY"] = "the-guests-own-7Kd2Wn5Bc9"
    upstream.intercept = lambda seen: Reply.of([seen.headers["x-api-key"], environ[KEY]])
    program = dialer(f'{policy}[roles.guest]\nkey = "g"\n[keys.g]\nenv = "GUEST_KEY"')
    echoed = {text for read in READS.values() for text in send(program, *read).json()}
    assert echoed == {program.env[KEY]}
    sent = [seen.headers["x-api-key"] for seen in upstream.seen]
    assert sent == [environ["GUEST_KEY"]] * 2 + [program.env[KEY]] * 2


def test_a_key_is_not_sent_for_a_network_that_it_does_not_cover(dialer, upstream):
    competition = {"X-Delphi-Mode": "competition"}
    program = dialer(f'{BY_HAND}[keys.default]\nnetworks = ["testnet"]')
    assert send(program, *READS["markets"], **competition).reason == "key_scope"
    assert send(program, *READS["markets"], X_Delphi_Mode="competition").reason == "key_scope"
    assert send(dialer(PRESET), *READS["markets"], **competition).reason == "bad_header"
    assert upstream.seen == []


def test_without_a_key_only_the_api_is_closed(dialer, environ):
    del environ[KEY]
    program = dialer(PRESET)
    assert f"{KEY} is not set" in send(program, *READS["markets"]).json()["message"]
    assert send(program, *READS["chain"]).json()["result"] == hex(TESTNET.chain_id)


def test_the_preset_reaches_the_current_network_and_nothing_else(dialer, upstream, environ):
    environ.update(upstream.environ("mainnet"))
    program, mainnet = dialer(PRESET), NETWORKS["mainnet"]
    assert all(send(program, *read).reason.endswith("_not_allowed") for read in READS.values())
    assert send(program, "POST", f"{mainnet.api_host}/markets").reason == "method_not_allowed"
    graph = SUBGRAPH_HOST + mainnet.subgraphs[0].path
    assert send(program, "POST", graph, {"query": "mutation { a }"}).status == 403
    assert (upstream.seen, program.env["DELPHI_NETWORK"]) == ([], "mainnet")
    assert send(program, "GET", f"{mainnet.api_host}/markets").status == 200
    environ["DELPHI_NETWORK"] = "testnet"
    assert not program.traffic.fits(program.policy)


def test_the_preset_points_the_sdk_at_mainnets_new_rpc(dialer, upstream, environ):
    environ.update(upstream.environ("mainnet"))
    program = dialer(PRESET)
    assert program.env["GENSYN_RPC_URL"] == f"https://{NEW_RPC}"
    assert send(program, "POST", f"{NEW_RPC}/", CHAIN_ID).json()["result"] == hex(685689)
    assert send(program, "POST", f"{NEW_RPC}/other", CHAIN_ID).reason == "path_not_allowed"
    assert [(seen.host, seen.path) for seen in upstream.seen] == [(NEW_RPC, "/")]


@pytest.mark.parametrize("host", [OLD_RPC, NEW_RPC])
def test_mainnets_old_and_new_rpc_are_both_delphis(dialer, upstream, host):
    policy = BY_HAND.replace(RPC.partition("/")[0], host)
    write = {**CHAIN_ID, "method": "eth_sendRawTransaction"}
    assert send(dialer(policy, "local"), "POST", f"{host}/public", write).reason == "read_only"
    guest = dialer(f'{policy}[roles.guest]\nscopes = ["markets"]')
    assert send(guest, "POST", f"{host}/public", CHAIN_ID).reason == "scope"
    assert (upstream.seen, upstream.refused) == ([], [])


def test_the_program_never_learns_the_operators_own_rpc(environ):
    token = "7Kd2Wn5Bc9Hs4Jy6Zq8X"
    policy = f'{PRESET}[networks.testnet]\nrpc_url = "https://own.example.org/v2/{token}"'
    with (
        StandIn(others={"own.example.org": lambda seen: Reply.of(seen.path)}) as upstream,
        Dialer(policy, environ | upstream.environ()) as program,
    ):
        assert send(program, *READS["chain"]).json() == "/v2/[redacted]"
        assert upstream.seen[0].path == f"/v2/{token}"
        assert program.env["GENSYN_RPC_URL"] == TESTNET.rpc_url
