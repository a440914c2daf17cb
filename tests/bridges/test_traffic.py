import base64
import gzip
import json
import ssl
import threading
import time
import tomllib
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from bridge_traffic import Dialer, got
from hermes_gensyn_delphi.bridges import suggest
from hermes_gensyn_delphi.bridges.traffic import RECORDED
from hermes_gensyn_delphi.demo import Reply, StandIn
from hermes_gensyn_delphi.gate.quota import Quotas
from hermes_gensyn_delphi.gate.runtime import Runtime
from hermes_gensyn_delphi.policy.bridges import placeholders
from hermes_gensyn_delphi.policy.denials import Failure
from hermes_gensyn_delphi.policy.file import parse
from hermes_gensyn_delphi.sandbox.egress import authority, inbound, transport
from hermes_gensyn_delphi.sandbox.egress.messages import MAX_REPLY_BYTES

API, OTHER, RPC = "api.example.org", "other.example.org", "rpc.example.org"
TOKEN = "github_pat_11Zq8/Xv3Lm0Tr7Kd2Wn5Bc9Hs4Jy6"
POLICY = f"""
[bridges.x]
command = ["node"]
env = {{ LEVEL = "warn" }}
per_minute = 3
pool_per_day = 5
[[bridges.x.allow]]
host = "{API}"
methods = ["GET", "HEAD", "POST"]
paths = ["/**"]
[[bridges.x.allow]]
host = "{API}"
methods = ["GET", "POST"]
paths = ["/search/*"]
secret = {{ env = "SEARCH_TOKEN", header = "Authorization" }}
[[bridges.x.allow]]
host = "{OTHER}"
methods = ["GET"]
paths = ["/open"]
[[bridges.x.allow]]
host = "{RPC}"
methods = ["POST"]
paths = ["/"]
rpc = ["eth_chainId"]
"""
IN_QUERY = POLICY.replace('header = "Authorization"', 'query = "key"')


def call(method, number=1):
    return {"jsonrpc": "2.0", "id": number, "method": method}


@pytest.fixture(scope="module")
def hosts():
    with StandIn(others=dict.fromkeys([API, OTHER, RPC], lambda _: Reply.of("fine"))) as stand_in:
        yield stand_in


@pytest.fixture
def upstream(hosts):
    hosts.seen.clear()
    hosts.intercept = None
    return hosts


@pytest.fixture
def dialer(environ):
    environ["SEARCH_TOKEN"] = TOKEN
    with ExitStack() as stack:
        yield lambda *more, policy=POLICY: stack.enter_context(Dialer(policy, environ, *more))


@pytest.fixture
def program(dialer):
    return dialer()


def search(program, lead="Bearer "):
    return program.ask("GET", f"{API}/search/a", {"Authorization": lead + held(program)})


def held(program):
    return program.env["SEARCH_TOKEN"]


def test_the_program_gets_its_variables_and_a_placeholder_and_no_more(program, dialer):
    assert program.env == {"LEVEL": "warn", "SEARCH_TOKEN": held(program)}
    assert held(program) not in (TOKEN, held(dialer()))


def test_the_secret_goes_in_one_header_and_nowhere_else(program, upstream):
    mark = held(program)
    headers = {"Authorization": f"token {mark}", "X-Copy": mark}
    assert program.ask("POST", f"{API}/search/{mark}?q={mark}", headers, [mark]).json() == "fine"
    (seen,) = upstream.seen
    assert seen.headers["authorization"] == f"token {TOKEN}"
    assert (seen.headers["x-copy"], seen.query, seen.json()) == (mark, {"q": mark}, [mark])
    assert (program.tally.requests, program.tally.hosts, program.events()) == (1, [API], [])


@pytest.mark.parametrize("url", [f"{API}/gists", f"{API}/search/a/b", f"{OTHER}/open"])
def test_a_request_outside_the_secrets_rule_keeps_the_placeholder(program, upstream, url):
    assert program.ask("GET", url, {"Authorization": held(program)}).status == 200
    assert upstream.seen[0].headers["authorization"] == held(program)


def test_the_secrets_header_cannot_be_given_twice(program, upstream):
    headers = {"Authorization": held(program), "AUTHORIZATION": "another"}
    assert (program.ask("GET", f"{API}/search/a", headers).reason, upstream.seen) == (
        "bad_header",
        [],
    )


def test_a_basic_login_gets_the_secret_and_its_echo_is_withheld(program, upstream):
    upstream.intercept = lambda seen: Reply.of(seen.headers["authorization"])
    for user in ("a", "ab", "abc"):
        login = base64.b64encode(f"{user}:{held(program)}".encode()).decode()
        reply = program.ask("GET", f"{API}/search/a", {"Authorization": f"Basic {login}"})
        sent = upstream.seen[-1].headers["authorization"].removeprefix("Basic ")
        assert base64.b64decode(sent).decode() == f"{user}:{TOKEN}"
        assert reply.reason == "secret_in_reply"


@pytest.mark.parametrize("lead", ["Bearer xxx", "x" * 40 + " ", "a b "])
def test_the_program_cannot_pad_the_header(program, upstream, lead):
    assert (search(program, lead).reason, upstream.seen) == ("bad_header", [])


@pytest.mark.parametrize(
    "reply",
    [
        Reply.of({"you": TOKEN}, 401),
        Reply(body=json.dumps(TOKEN).replace("/", "\\/").replace("g", "\\u0067").encode()),
        Reply(body=TOKEN.upper().encode()),
        Reply(body=[TOKEN[:9].encode(), TOKEN[9:].encode()]),
        Reply(headers={"Content-Encoding": "gzip"}, body=gzip.compress(TOKEN.encode())),
        Reply(302, {"Location": f"https://{OTHER}/?key={TOKEN}"}),
    ],
)
def test_an_echoed_secret_comes_back_as_the_placeholder(program, upstream, reply):
    upstream.intercept = lambda _: reply
    answer = search(program)
    assert (answer.status, held(program) in str(answer)) == (reply.status, True)
    assert TOKEN[-12:].lower() not in str(answer).lower()
    assert len(upstream.seen) == 1  # a redirect is the program's to follow, by the rules


@pytest.mark.parametrize(
    "body",
    [
        quote(TOKEN, safe="").encode(),
        TOKEN[:-3].encode(),
        " ".join(TOKEN).encode(),
        TOKEN.encode("utf-16"),
        TOKEN.encode().hex().encode(),
    ],
)
def test_an_echo_that_cannot_be_replaced_is_withheld(program, upstream, body):
    upstream.intercept = lambda _: Reply(body=body)
    assert (search(program).status, program.events()[0]["reason"]) == (502, "secret_in_reply")


@pytest.mark.parametrize("length", [16, 20, 23, 24, 32, 35, 40, 64])
def test_an_echo_of_a_secrets_head_or_tail_gives_away_at_most_half(length):
    secret = (TOKEN + TOKEN[::-1])[11:][:length].replace("/", "x")
    scrubber = placeholders.Scrubber({secret: "held"})
    for shown in range(length // 2 + 1, length):
        for part in (secret[:shown].encode(), secret[-shown:].encode()):
            forms = [part, part.hex().encode()]
            if shown > length // 2 + 3:  # base64 comes in groups of three
                forms += [base64.b64encode(b"me:.."[:lead] + part) for lead in (3, 4, 5)]
            for form in forms:
                with pytest.raises(placeholders.Leak):
                    scrubber.scrub(b"Bad key: " + form + b"...")
    assert scrubber.scrub(secret[:7].encode()) == secret[:7].encode()


def test_the_owner_is_told_of_a_reply_that_was_withheld(environ, upstream, monkeypatch):
    told = []
    monkeypatch.setattr(Runtime, "alert", lambda _, topic, text: told.append(text))
    upstream.intercept = lambda _: Reply(body=TOKEN[:-1].encode())
    with Dialer(POLICY, {**environ, "SEARCH_TOKEN": TOKEN}) as program:
        assert search(program).reason == "secret_in_reply"
    assert ["held part of a secret" in text for text in told] == [True]


def test_a_query_secret_goes_in_one_parameter_and_nowhere_else(dialer, upstream):
    program = dialer(policy=IN_QUERY)
    mark = held(program)
    url = f"{API}/search/{mark}?q={mark}&key={mark}&monkey={mark}"
    assert program.ask("POST", url, {"Authorization": mark}, [mark]).status == 200
    assert program.ask("GET", f"{API}/elsewhere?key={mark}").status == 200
    seen, elsewhere = upstream.seen
    assert seen.query == {"q": mark, "key": TOKEN, "monkey": mark}
    assert seen.target.count(quote(TOKEN, safe="")) == 1
    assert (seen.headers["authorization"], seen.json()) == (mark, [mark])
    assert elsewhere.query == {"key": mark}


@pytest.mark.parametrize(
    "query", ["key=x{}", "key={};a=b", "key={}&key=a", "key={}&K%65y=a", "key={}&a=b;key[]=c"]
)
def test_a_query_secret_cannot_be_padded_or_given_twice(dialer, upstream, query):
    program = dialer(policy=IN_QUERY)
    reply = program.ask("GET", f"{API}/search/a?{query.format(held(program))}")
    assert (reply.reason, upstream.seen) == ("bad_path", [])


def test_a_query_secret_is_in_no_reply_log_event_or_suggestion(dialer, upstream, caplog):
    caplog.set_level("DEBUG")
    program = dialer(policy=IN_QUERY)
    replies = []
    for echo in (
        lambda seen: Reply.of(seen.query),
        lambda seen: Reply(302, {"Location": seen.target}),
        lambda seen: Reply(headers={"Content-Encoding": "br"}, body=seen.target.encode()),
    ):
        upstream.intercept = echo
        replies += [program.ask(x, f"{API}/search/a?key={held(program)}") for x in ("GET", "PUT")]
    assert replies[0].json() == {"key": held(program)}
    draft = suggest.draft(program.policy.bridges["x"], program.policy, program.settings)
    assert 'secret = { env = "SEARCH_TOKEN", query = "key" }' in draft
    files = [x.read_text() for x in program.settings.home().rglob("*.jsonl")]
    assert (len(files), len(upstream.seen), "httpcore" in caplog.text) == (2, 3, True)
    assert TOKEN[-12:] not in str([replies, caplog.text, draft, files])


def test_an_rpc_rule_takes_its_secret_in_the_query_and_nothing_beside_it(dialer, upstream):
    program = dialer(policy=POLICY + 'secret = { env = "SEARCH_TOKEN", query = "key" }')
    url = f"{RPC}/?key={held(program)}"
    assert program.ask("POST", f"{url}&method=a", body=call("eth_chainId")).reason == "bad_path"
    assert program.ask("POST", url, body=call("eth_chainId")).reason is None
    assert [seen.query for seen in upstream.seen] == [{"key": TOKEN}]


def test_a_placeholder_with_no_rule_is_never_swapped_and_drafts_its_secret(dialer, upstream):
    program = dialer(policy=POLICY.replace("per_minute", 'placeholders = ["GH_TOKEN"]\nper_minute'))
    headers = {"Authorization": f"Bearer {program.env['GH_TOKEN']}"}
    assert program.ask("GET", f"{API}/search/a", headers).status == 200
    assert upstream.seen[0].headers["authorization"] == headers["Authorization"]
    assert program.ask("GET", "new.example.org/a", headers).reason == "host_not_allowed"
    draft = suggest.draft(program.policy.bridges["x"], program.policy, program.settings)
    assert '{ env = "BRIDGE_X_KEY", header = "authorization", seen_as = "GH_TOKEN" }' in draft
    assert "secret" not in tomllib.loads(draft)["bridges"]["x"]["allow"][0]


@pytest.mark.parametrize("spelling", [RPC, f"{RPC}."])
def test_no_rule_lets_a_transaction_reach_another_networks_rpc(dialer, environ, upstream, spelling):
    environ["DELPHI_NETWORK"] = "testnet"
    policy = POLICY.replace('rpc = ["eth_chainId"]', "only_reads = true")
    program = dialer(policy=f'{policy}[networks.mainnet]\nrpc_url = "https://{spelling}/"')
    sent = program.ask("POST", f"{RPC}/", body=call("eth_sendRawTransaction"))
    assert (sent.reason, upstream.seen) == ("read_only", [])
    assert program.ask("POST", f"{RPC}/", body=call("eth_chainId")).reason is None


def test_a_stream_that_does_not_end_is_named_and_one_that_does_passes(
    program, upstream, monkeypatch
):
    events, over = {"Content-Type": "text/event-stream"}, threading.Event()
    upstream.intercept = lambda _: Reply(200, events, [b"data: 1\n\n", b"data: 2\n\n"])
    assert search(program).body == b"data: 1\n\ndata: 2\n\n"

    def endless():
        yield b"data: 1\n\n"
        over.wait(40)

    monkeypatch.setattr(transport, "LISTEN_SECONDS", 0.1)
    upstream.intercept = lambda _: Reply(200, events, endless())
    reply = search(program)
    over.set()
    assert (reply.reason, "stream of events" in reply.json()["message"]) == ("streamed", True)


def test_an_mcp_clients_wish_to_listen_is_declined_without_failing_its_call(program, upstream):
    headers = {"Accept": "text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
    assert program.ask("GET", f"{RPC}/", headers).status == 405
    assert (upstream.seen, program.tally.refusal, len(program.events())) == ([], None, 1)


def test_what_is_withheld_does_not_confirm_a_guess_at_the_next_letter(program):
    for known in range(12, 16):
        assert program.traffic.scrub(TOKEN[:known]) == TOKEN[:known]


def test_results_lose_the_secret_and_the_delphi_key(program, environ):
    text = f"\ud800 {TOKEN} {environ['DELPHI_API_ACCESS_KEY']}"
    assert program.traffic.scrub(text) == f"\ud800 {held(program)} [redacted]"
    with pytest.raises(Failure, match="withheld"):
        program.traffic.scrub(TOKEN[5:])


def test_a_cookie_that_the_secret_won_stays_out(program, upstream):
    upstream.intercept = lambda _: Reply(headers={"Set-Cookie": "s=1", "ETag": "é: x"})
    assert search(program).headers == {"etag": "é: x", "content-length": "0"}
    assert program.ask("GET", f"{OTHER}/open").headers["set-cookie"] == "s=1"


@pytest.mark.parametrize(
    ("variables", "file", "text", "words"),
    [
        ({"SEARCH_TOKEN": ""}, "", "", "is not set"),
        ({"SEARCH_TOKEN": "a\r\nX-Evil: 12345678"}, "", "", "is invalid"),
        ({"SEARCH_TOKEN": "0x" + "ab" * 32}, "", "", "a wallet's key"),
        ({"SEARCH_TOKEN": "ab" * 32, "PRIVATE_KEY": "0x" + "ab" * 32}, "", "", "a wallet's key"),
        ({"OPENROUTER_API_KEY": TOKEN}, "", "", "model credentials"),
        ({"DELPHI_API_ACCESS_KEY": TOKEN}, "", "", "a Delphi key"),
        ({}, ".env", f'\ufeffexport TELEGRAM_BOT_TOKEN="{TOKEN}"\r\n', "bot credentials"),
        ({}, "config.yaml", "providers:\n  mine: {key_env: SEARCH_TOKEN}", "Hermes's own"),
        ({}, "config.yaml", "model:\n  api_key: ${SEARCH_TOKEN}", "Hermes's own"),
        ({}, "config.yaml", f"model:\n  api_key: '{TOKEN}'", "Hermes's own"),
        ({}, "auth.json", json.dumps({"access_token": TOKEN}), "Hermes's own"),
    ],
)
def test_a_forbidden_secret_is_not_sent_under_another_name(
    dialer, environ, upstream, tmp_path, variables, file, text, words
):
    environ.update(variables)
    if file:
        (tmp_path / "hermes-home" / file).write_text(text)
    program = dialer()
    assert words in search(program).json()["message"]
    assert (upstream.seen, program.tally.refusal.error_type) == ([], "config")


def test_the_entry_that_a_bridge_was_imported_from_does_not_bar_its_secret(dialer, tmp_path):
    entry = f"mcp_servers:\n  x:\n    env:\n      SEARCH_TOKEN: {TOKEN}\n"
    (tmp_path / "hermes-home" / "config.yaml").write_text(entry)
    assert search(dialer()).status == 200


@pytest.mark.parametrize(
    ("method", "url", "reason"),
    [
        ("GET", "unlisted.example.org/", "host_not_allowed"),
        ("GET", f"{OTHER}/users-words", "path_not_allowed"),
        ("DELETE", f"{OTHER}/open", "method_not_allowed"),
        ("GET", f"{API}/search/../admin", "bad_path"),
    ],
)
def test_a_refusal_is_a_clear_reply_and_an_audit_event(dialer, upstream, method, url, reason):
    program = dialer("telegram:7")
    reply = program.ask(method, url)
    assert (reply.status, reply.json()["reason"], upstream.seen) == (403, reason, [])
    assert reply.json()["message"].endswith(program.tally.refusal.message)
    (event,) = program.events()
    assert event["request"] == {"host": url.partition("/")[0], "method": method}
    facts = [event[key] for key in ("caller", "role", "tool", "decision", "reason", "requests")]
    assert facts == ["telegram:7", "guest", "bridge:x", "refused", reason, 0]
    assert "users-words" not in str(event)


def test_a_refused_batch_is_answered_call_by_call_and_none_of_it_is_sent(program, upstream):
    reply = program.ask("POST", f"{RPC}/", body=[call("eth_chainId"), call("eth_sign", "b")])
    errors = [(each["id"], each["error"]["code"]) for each in reply.json()]
    assert (reply.status, errors, upstream.seen) == (200, [(1, -32601), ("b", -32601)], [])


def test_what_is_sent_is_written_afresh_from_what_was_checked(program, upstream):
    body = b'{ "method" : "eth_chain\\u0049d" }'
    head = f"POST / HTTP/1.1\r\nHost: {RPC}\r\nContent-Type: text/xml\r\nRange: bytes=0-3\r\n"
    framed = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    assert program.raw(RPC, head.encode() + framed).status == 200
    (seen,) = upstream.seen
    assert seen.body == b'{"method":"eth_chainId"}'
    assert seen.headers == {
        "host": RPC,
        "content-type": "application/json",
        "content-length": "24",
        "accept-encoding": "gzip",
    }


def test_one_connection_carries_many_requests_and_outlives_a_refusal(program, upstream):
    zipped = Reply(headers={"Content-Encoding": "gzip", "Connection": "close"})
    upstream.intercept = lambda seen: zipped if seen.method == "HEAD" else None
    connection, statuses = program.connect(API), []
    for method in ("GET", "PUT", "HEAD", "POST"):
        connection.request(method, "/a")
        statuses.append(got(connection.getresponse()).status)
    assert (statuses, connection.sock is not None) == ([200, 403, 200, 200], True)


def test_a_host_header_cannot_differ_from_the_name_in_tls(program, upstream):
    reply = program.raw(OTHER, f"GET /open HTTP/1.1\r\nHost: {API}\r\n\r\n".encode())
    assert (reply.reason, program.events()[0]["reason"]) == ("host_mismatch",) * 2
    assert upstream.seen == []


def test_a_program_that_is_still_sending_a_huge_body_gets_its_refusal(program):
    assert program.ask("POST", f"{API}/a", body=bytes(4 << 20)).reason == "request_too_large"


def test_plain_http_and_tls_with_no_name_are_turned_away_and_recorded(program):
    connection = program.plain()
    connection.sendall(f"GET / HTTP/1.1\r\nHost: {API}\r\n\r\n".encode())
    assert not connection.recv(99).startswith(b"HTTP")
    program.tls.check_hostname = False
    with pytest.raises(ssl.SSLError):
        program.dial(None)
    assert [event["reason"] for event in program.events()] == ["bad_tls"] * 2


def test_one_programs_authority_is_worthless_to_another(program, dialer):
    program.tls = dialer().tls
    with pytest.raises(ssl.SSLCertVerificationError):
        program.dial(API)


def test_made_up_names_run_out_and_listed_ones_do_not(program, monkeypatch):
    monkeypatch.setattr(authority, "MAX_UNLISTED", 1)
    program.dial("one.example.org")
    with pytest.raises(ssl.SSLError):
        program.dial("two.example.org")
    assert search(program).status == 200


def test_a_drip_is_cut_off(program, monkeypatch):
    first = program.dial(API)
    monkeypatch.setattr(inbound, "REQUEST_SECONDS", 0.2)
    with pytest.raises((ConnectionError, ssl.SSLError)):
        for _ in range(1000):
            first.sendall(b"G")
            time.sleep(0.02)


def test_between_calls_nothing_is_sent(program, upstream):
    program.end_call()
    assert (search(program).reason, upstream.seen) == ("no_call", [])


def test_a_flood_of_refusals_cannot_flush_the_audit_trail(program):
    connection = program.connect(OTHER)
    for _ in range(RECORDED.limit + 20):
        connection.request("GET", "/no")
        assert got(connection.getresponse()).status == 403
    reasons = [event["reason"] for event in program.events()]
    assert reasons == ["path_not_allowed"] * RECORDED.limit + ["too_many_refusals"]


def test_requests_count_against_the_bridge_and_not_against_delphi(dialer, upstream):
    quotas = Quotas()
    first, second, owner = (dialer(name, quotas) for name in ("slack:a", "slack:b", "local"))
    before = quotas.remaining(first.policy, first.allow)
    assert first.ask("GET", f"{OTHER}/refused-costs-nothing").status == 403
    assert [search(first).reason for _ in range(4)] == [None, None, None, "bridge_per_minute"]
    assert second.ask("POST", f"{RPC}/", body=[call("eth_chainId")] * 2).reason is None
    full = search(second)
    assert (full.status, full.reason) == (429, "bridge_pool_per_day")
    assert int(full.headers["retry-after"]) > 3600
    assert {search(owner).status for _ in range(6)} == {200}
    assert (len(upstream.seen), quotas.remaining(first.policy, first.allow)) == (10, before)


def test_the_delphi_paths_limits_hold(dialer, upstream):
    program = dialer("slack:a")
    bomb = gzip.compress(bytes(MAX_REPLY_BYTES + 1))
    upstream.intercept = lambda _: Reply(headers={"Content-Encoding": "gzip"}, body=bomb)
    assert search(program).reason == "too_large"
    upstream.intercept = lambda _: Reply(429, {"Retry-After": "30"})
    assert [search(program).reason for _ in range(2)] == [None, "upstream"]
    assert (len(upstream.seen), program.tally.requests) == (2, 2)


def test_a_request_ends_with_its_calls_deadline(program, upstream):
    upstream.intercept = lambda _: time.sleep(1)
    with program.traffic.call(program.policy, program.allow, time.monotonic() + 0.5):
        assert search(program).reason in ("deadline", "no_call")


def test_a_listed_name_that_leads_to_a_private_address_is_refused(dialer, environ):
    del environ["HTTPS_PROXY"]
    program = dialer()
    program.broker._transport = transport.Transport(environ, lambda *_: ["127.0.0.1"])
    assert search(program).reason == "private_address"
    assert program.events()[0]["decision"] == "refused"


def test_a_process_no_longer_fits_once_its_table_is_edited(program):
    assert program.traffic.fits(parse(f"{POLICY}\n[limits]\nper_day = 9".encode()))
    for old, new in (("/open", "/shut"), ("warn", "info"), ("bridges.x", "bridges.y")):
        assert not program.traffic.fits(parse(POLICY.replace(old, new).encode()))
