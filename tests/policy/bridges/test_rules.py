import json

import pytest
from hermes_gensyn_delphi.policy.abi import encode_multicall
from hermes_gensyn_delphi.policy.bridges import bodies, request
from hermes_gensyn_delphi.policy.bridges.decide import ParsedRequest, match_rule
from hermes_gensyn_delphi.policy.bridges.model import Rule
from hermes_gensyn_delphi.policy.bridges.request import BridgeRequest
from hermes_gensyn_delphi.policy.contracts import ContractCall, Function
from hermes_gensyn_delphi.policy.denials import Denial
from hermes_gensyn_delphi.policy.networks import MULTICALL

HOST, LISTED, UNLISTED = "a.example", "0x" + "ab" * 20, "0x" + "cd" * 20
METHODS = ("eth_call", "eth_estimateGas", "eth_chainId")
RULES = [
    Rule(HOST, ("GET",), ("/markets/**",)),
    Rule(HOST, ("POST",), ("/rpc",), rpc=METHODS, contracts=(LISTED, MULTICALL)),
    Rule(HOST, ("POST",), ("/graph",), graphql=True),
]


def verdict(target, body=None, headers=(), method=None):
    data = (
        body if isinstance(body, bytes) else json.dumps(body).encode() if body is not None else b""
    )
    asked = BridgeRequest(
        method or ("GET" if body is None else "POST"), HOST, target, headers, data
    )
    try:
        match_rule(RULES, ParsedRequest(asked))
    except Denial as refusal:
        return refusal.code
    return "passed"


def call(*params, method="eth_call"):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def word(number):
    return f"{number:064x}"


def through(to, data="0x"):
    """An aggregate3 of one call."""
    inner = data[2:]
    words = (32, 1, 32, int(to, 16), 1, 96, len(inner) // 2)
    return "0x82ad56cb" + "".join(map(word, words)) + inner + "0" * (-len(inner) % 64)


def nested(to, depth):
    return through(to) if depth == 1 else through(MULTICALL, nested(to, depth - 1))


@pytest.mark.parametrize(
    ("pattern", "fitting", "others"),
    [
        ("/a/*", "/a/b /a/%62 /%61/b.c", "/a /a/ /a/b/ /a/b/c /A/b /a/b%2Fc /ab/c"),
        ("/a/**", "/a /a/ /a/b/c /a/b%2Fc", "/ab /b/a /a%2Fb"),
        ("/**/x/*.json", "/x/a.json /a/x/x/.json", "/x/a.jsonl /x/a/b.json"),
        ("/a*a", "/aa /aba", "/a /ab"),
        ("/é", "/%C3%A9 /%c3%a9", "/e"),
    ],
)
def test_a_star_is_one_segment_and_two_are_any_number(pattern, fitting, others):
    tried = [*fitting.split(), *others.split()]
    found = [
        p
        for p in tried
        if request.path_matches(request.path_pattern(pattern), request.path_segments(p))
    ]
    assert found == fitting.split()


@pytest.mark.parametrize(
    "target",
    [
        *(f"/markets/{up}/admin" for up in ("..", ".", "%2e%2E", ".%2e", "..;", "..%20", "")),
        *(f"/markets/..{slash}admin" for slash in ("%2f", "%5c", "\\", "%252f", "%c0%af", "%00")),
        "/markets/%EF%BC%8E%EF%BC%8E/admin",
        "/markets/a#b",
        "/markets?a#b",
        "/markets/%zz",
        "/markets?_method=DELETE",
        "/markets?a=1&%5Fmethod=DELETE",
        "/markets" + "/a" * request.MAX_SEGMENTS,
        "https://b.example/markets",
        "*",
    ],
)
def test_a_target_with_two_readings_is_refused(target):
    assert (verdict(target), verdict("/markets/a.b?q=../x&method=y")) == ("bad_path", "passed")


@pytest.mark.parametrize(
    "name",
    [
        "x-http-method-override",
        "x_http_method_override",
        "x-http-method",
        "x-original-url",
        "x-rewrite-url",
        "x-forwarded-host",
        "forwarded",
        "upgrade",
        "content-encoding",
    ],
)
def test_no_header_can_change_what_was_checked(name):
    assert verdict("/markets", headers=[(name, "x")]) == "bad_header"


def test_a_method_is_matched_exactly_and_a_get_has_no_body():
    assert verdict("/markets", method="get") == "method_not_allowed"
    assert verdict("/markets", {"a": 1}, method="GET") == "bad_body"


@pytest.mark.parametrize(
    "body",
    [
        call({"to": LISTED}),
        call({"to": "0x" + "AB" * 20, "from": UNLISTED, "data": "0x12", "input": "0x12"}, "latest"),
        call({"to": MULTICALL, "data": nested(LISTED, bodies.MAX_NESTING)}),
        call(
            {"to": MULTICALL, "data": encode_multicall([ContractCall(LISTED, Function.STATE)] * 9)}
        ),
        call({"to": MULTICALL, "data": "0x42cbb15c"}),
        [call(method="eth_chainId")] * bodies.MAX_BATCH,
    ],
)
def test_listed_calls_pass(body):
    assert (verdict("/rpc", body), verdict("/rpc?method=x", body)) == ("passed", "bad_path")


@pytest.mark.parametrize(
    "body",
    [
        call(method="eth_sendRawTransaction"),
        call(method="ETH_CALL"),
        [call(method="eth_chainId"), {"method": "eth_sendRawTransaction"}],
        b'{"\\u006dethod":"eth_send\\u0052awTransaction"}',
    ],
)
def test_an_unlisted_method_is_refused_however_it_is_sent(body):
    assert verdict("/rpc", body) == "rpc_not_allowed"


@pytest.mark.parametrize(
    "body",
    [
        call({"to": UNLISTED}),
        call({"to": UNLISTED}, method="eth_estimateGas"),
        [call({"to": LISTED}), call({"to": UNLISTED})],
        call({"to": MULTICALL, "data": through(UNLISTED)}),
        call({"to": MULTICALL, "input": through(UNLISTED).upper().replace("X", "x")}),
        call({"to": LISTED, "data": through(UNLISTED)}),
        [call({"to": MULTICALL, "data": nested(UNLISTED, 3)})],
    ],
)
def test_an_unlisted_contract_is_refused_wherever_it_is_named(body):
    assert verdict("/rpc", body) == "contract_not_allowed"


@pytest.mark.parametrize(
    "body",
    [
        b'{"method":"eth_sendRawTransaction","method":"eth_chainId"}',
        b'{"method":"eth_chainId","Method":"eth_sendRawTransaction"}',
        b'{"method":"eth_chainId"}{"method":"eth_sendRawTransaction"}',
        b'{"method":"eth_chainId","id":NaN}',
        b'{"method":"eth_chainId","id":1e999}',
        b'{"method":"eth_chainId","params":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
        '{"method":"eth_chainId"}'.encode("utf-16"),
        b"",
        [],
        [[call(method="eth_chainId")]],
        [call(method="eth_chainId")] * (bodies.MAX_BATCH + 1),
        {"method": ["eth_chainId"]},
        {"method": "eth_call", "params": {"to": LISTED}},
        call({"to": LISTED, "To": UNLISTED}),
        call({"data": "0x6000"}),
        call({"to": LISTED, "authorizationList": []}),
        call({"to": LISTED}, "latest", {LISTED: {"code": "0x00"}}),
        call({"to": MULTICALL, "data": through(LISTED), "input": through(UNLISTED)}),
        call({"to": MULTICALL, "data": through(UNLISTED)[2:]}),
        call({"to": MULTICALL, "data": through(LISTED) + "00"}),
        call({"to": MULTICALL, "data": through(LISTED).replace(word(96), word(32))}),
        call({"to": MULTICALL, "data": through(LISTED).replace(word(1), word(2**255), 1)}),
        call({"to": MULTICALL, "data": through("0x01" + LISTED[2:])}),
        call({"to": MULTICALL, "data": nested(LISTED, bodies.MAX_NESTING + 1)}),
    ],
    ids=lambda body: str(body)[:60],
)
def test_a_body_with_two_readings_is_refused(body):
    assert verdict("/rpc", body) == "bad_body"


@pytest.mark.parametrize(
    ("document", "reads"),
    [
        ('{ buys(where: { market: "0x}\\"", n_gt: -1.5e3 }) { id mutation } }', True),
        (
            'query Q($b: In = {c: ""}) { ...F } # note\nfragment F on T { id }',
            True,
        ),
        ("mutation { drop }", False),
        ("{ a } ,mutation M { drop }", False),
        ("subscription { a }", False),
        ("{ a } # \rmutation { drop }", False),
        ("{ a } # \u2028mutation { drop }", False),
        ('{ a(b: """ " """) } mutation { drop(c: " ") }', False),
        ("query mutation { drop }", False),
        ("{ a ) mutation { drop }", False),
        ("{ a", False),
        ("", False),
    ],
)
def test_graphql_passes_only_as_a_query(document, reads):
    assert verdict("/graph", {"query": document}) == ("passed" if reads else "graphql_not_a_query")
    assert verdict("/graph", {"query": document, "extensions": {}}) == "bad_body"
