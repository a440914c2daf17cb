"""Servers that misbehave, met through the whole pipeline over real TLS."""

import gzip
import json
import logging
import socket
import time
import tracemalloc

import httpcore
from hermes_gensyn_delphi import Delphi
from hermes_gensyn_delphi.demo import StandIn, proxy, samples
from hermes_gensyn_delphi.demo.proxy import Reply
from hermes_gensyn_delphi.gate import call as gate_call
from hermes_gensyn_delphi.policy.networks import SUBGRAPH_HOST
from hermes_gensyn_delphi.sandbox.egress.messages import MAX_REPLY_BYTES

GET = ("delphi_get_market", {"market_id": samples.FED_CUT})
MIB = 1024 * 1024


def failure(delphi):
    result = delphi.call(*GET)
    assert not result["ok"]
    return result["error_type"], result.get("reason") or result["http_status"]


def assert_recovers(delphi, upstream):
    upstream.intercept = None
    assert delphi.call(*GET)["ok"]


def test_a_redirect_is_never_followed(delphi, upstream):
    for status in (301, 302, 303, 307, 308):
        for location in (f"https://{SUBGRAPH_HOST}/", "/markets"):
            upstream.seen.clear()
            upstream.intercept = lambda _, reply=Reply(status, {"Location": location}): reply  # noqa: B008
            assert failure(delphi) == ("upstream", status)
            assert len(upstream.seen) == 1
    assert SUBGRAPH_HOST not in upstream.tunnels
    assert_recovers(delphi, upstream)


def test_the_key_is_not_sent_to_a_server_from_another_authority(
    delphi, upstream, environ, tmp_path
):
    proxy.issue(upstream.hosts, tmp_path / "other.pem")
    environ["SSL_CERT_FILE"] = str(tmp_path / "other.pem")
    assert failure(delphi) == ("upstream", "certificate")
    assert upstream.tunnels
    assert upstream.seen == []
    environ.update(upstream.environ())
    assert_recovers(delphi, upstream)


def test_failed_handshakes_do_not_pile_up(delphi, upstream, environ, tmp_path):
    proxy.issue(upstream.hosts, tmp_path / "other.pem")
    environ["SSL_CERT_FILE"] = str(tmp_path / "other.pem")
    for _ in range(8):
        assert failure(delphi) == ("upstream", "certificate")
    (pool,) = delphi._runtimes.upstream().broker._transport._pools().values()
    assert (pool._lent, pool._idle) == (set(), [])


def test_the_key_is_not_sent_to_a_server_with_another_name(environ, monkeypatch):
    issue = proxy.issue
    monkeypatch.setattr(proxy, "issue", lambda _, file: issue(["example.invalid"], file))
    with StandIn() as impostor, Delphi.from_env(environ | impostor.environ()) as delphi:
        assert failure(delphi) == ("upstream", "certificate")
        assert impostor.tunnels
        assert impostor.seen == []


def test_a_compression_bomb_is_never_inflated(delphi, upstream):
    assert delphi.call(*GET)["ok"]
    bomb = gzip.compress(b" " * (16 * MAX_REPLY_BYTES), compresslevel=1)
    upstream.intercept = lambda _: Reply(200, {"Content-Encoding": "gzip"}, bomb)
    tracemalloc.start()
    try:
        assert failure(delphi) == ("invalid_response", "too_large")
        assert tracemalloc.get_traced_memory()[1] < len(bomb) + 8 * MAX_REPLY_BYTES
    finally:
        tracemalloc.stop()
    assert_recovers(delphi, upstream)


def test_an_honest_compressed_reply_is_read_and_a_twice_compressed_one_is_not(delphi, upstream):
    def compress(times):
        def intercept(seen):
            body = upstream.answer(seen).body
            for _ in range(times):
                body = gzip.compress(body)
            return Reply(200, {"Content-Encoding": ", ".join(["gzip"] * times)}, body)

        return intercept

    upstream.intercept = compress(2)
    assert failure(delphi) == ("invalid_response", "malformed")
    upstream.intercept = compress(1)
    assert delphi.call(*GET)["ok"]


def test_an_endless_reply_is_cut_off(delphi, upstream):
    upstream.intercept = lambda _: Reply(body=iter(lambda: b" " * MIB, None))
    assert failure(delphi) == ("invalid_response", "too_large")
    assert_recovers(delphi, upstream)


def test_a_slow_drip_ends_at_the_calls_deadline(delphi, upstream, monkeypatch):
    finished = []

    def drip(seen):  # lasts ten seconds, if each byte buys more time
        for _ in range(500):
            time.sleep(0.02)
            yield b" "
        finished.append(seen)
        yield upstream.answer(seen).body

    assert delphi.call(*GET)["ok"]
    upstream.intercept = lambda seen: Reply(body=drip(seen))
    with monkeypatch.context() as patch:
        patch.setattr(gate_call, "DEADLINE_SECONDS", 0.7)
        assert failure(delphi) == ("timeout", "deadline")
    assert not finished
    assert_recovers(delphi, upstream)


def in_question(upstream, seen, text):
    market = upstream.answer(seen).json()
    market["metadata"]["question"] = "ECHO"
    return Reply(body=json.dumps(market).replace("ECHO", text).encode())


ECHOES = {
    "in a question": lambda up, seen, key: in_question(up, seen, key),
    "in capitals": lambda up, seen, key: in_question(up, seen, key.upper()),
    "as JSON escapes": lambda up, seen, key: in_question(
        up, seen, "".join(f"\\u{ord(char):04x}" for char in key)
    ),
    "between hidden characters": lambda up, seen, key: in_question(up, seen, "\\u200b".join(key)),
    "in part": lambda up, seen, key: in_question(up, seen, key[1:]),
    "in an error": lambda up, seen, key: Reply.of({"error": f"bad key {key}"}, 401),
    "in broken JSON": lambda up, seen, key: Reply(body=f'{{"{key}'.encode()),
    "in a header": lambda up, seen, key: Reply(503, {"Retry-After": key, "X-Echo": key}),
    "in a broken header": lambda up, seen, key: Reply(200, {f"{key} x": "1"}),
}


def test_an_echoed_key_reaches_neither_the_caller_nor_the_log(delphi, upstream, environ, caplog):
    key = environ["DELPHI_API_ACCESS_KEY"]
    caplog.set_level(logging.DEBUG)
    for how, echo in ECHOES.items():
        upstream.intercept = lambda seen, echo=echo: echo(upstream, seen, seen.headers["x-api-key"])
        shown = delphi.call_json(*GET)
        assert '"bug"' not in shown
        assert key[1:].lower() not in (shown + caplog.text).lower(), how
    assert len(upstream.seen) == len(ECHOES)
    assert_recovers(delphi, upstream)


def test_a_host_that_resolves_to_a_private_address_is_never_dialled(delphi, environ, monkeypatch):
    dialled = []

    def dial(self, host, *_, **__):  # nothing is ever connected, even if the guard fails
        dialled.append(host)
        raise httpcore.ConnectError

    def resolves_to(*addresses):
        found = [(0, socket.SOCK_STREAM, 0, "", (address, 443)) for address in addresses]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
        return failure(delphi)

    del environ["HTTPS_PROXY"]
    monkeypatch.setattr(httpcore.SyncBackend, "connect_tcp", dial)
    public = "1.2.3.4"
    for address in (
        *("10.0.0.1", "192.168.0.1", "127.0.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0"),
        *("::1", "fd00::1", "fe80::1", "::ffff:127.0.0.1", "64:ff9b::a00:1"),
    ):
        assert resolves_to(address) == ("upstream", "private_address")
    assert resolves_to(public, "10.0.0.1") == ("upstream", "private_address")
    assert dialled == []
    assert resolves_to(public) == ("upstream", "connection")
    assert dialled == [public]
