"""What a caller is told when an upstream fails: by host, by operation and by status."""

import gzip
import itertools
import threading
import time
from email.utils import formatdate

import pytest
from hermes_gensyn_delphi.demo import Reply
from hermes_gensyn_delphi.gate import call as gate_call
from tool_rig import API_HOST, BUY, LIST, READS, RPC_HOST, SUBGRAPH_HOST, TRADE

ONE_OF_EACH_HOST = [("get", API_HOST), ("buy", RPC_HOST), ("meta", SUBGRAPH_HOST)]
BY_STATUS = [
    *((form, API_HOST, 401, "auth", False) for form in ("list", "get", "positions", "edge")),
    ("list", API_HOST, 403, "auth", False),
    # No key went to these hosts, so none was rejected.
    *((form, RPC_HOST, 401, "upstream", False) for form in ("buy", "edge")),
    ("trades", RPC_HOST, 403, "upstream", False),
    ("meta", SUBGRAPH_HOST, 403, "upstream", False),
    # A 404 says something about a market only where one was asked about.
    *((form, API_HOST, 404, "not_found", False) for form in ("get", "edge")),
    *((form, API_HOST, 404, "upstream", False) for form in ("list", "positions")),
    *((form, RPC_HOST, 404, "upstream", False) for form in ("sell", "edge", "trades")),
    *((form, SUBGRAPH_HOST, 404, "unsupported_market", False) for form in ("trades", "settlement")),
    ("meta", SUBGRAPH_HOST, 404, "upstream", False),
    *((form, host, 429, "rate_limited", True) for form, host in ONE_OF_EACH_HOST),
    *((form, host, 400, "upstream", False) for form, host in ONE_OF_EACH_HOST),
    *((form, host, 503, "upstream", True) for form, host in ONE_OF_EACH_HOST),
    *((form, host, 307, "upstream", False) for form, host in ONE_OF_EACH_HOST),
    ("list", API_HOST, 301, "upstream", False),
    ("list", API_HOST, 408, "upstream", True),
    ("edge", RPC_HOST, 500, "upstream", True),
]


@pytest.mark.parametrize(("form", "host", "status", "error_type", "retryable"), BY_STATUS)
def test_a_status_is_classified_by_host_and_never_retried_or_followed(
    rig, form, host, status, error_type, retryable
):
    tool, arguments, hosts = READS[form]
    elsewhere = {"Location": f"https://{SUBGRAPH_HOST}/CANARY"}
    rig.reply(Reply(status, elsewhere, b'{"error":"CANARY"}'), host)
    result = rig.fails(error_type, tool, arguments)
    assert (result["retryable"], result["http_status"]) == (retryable, status)
    assert result["message"].endswith(f" ({status})")
    assert "CANARY" not in rig.text
    assert rig.hosts == hosts[: hosts.index(host) + 1]


@pytest.mark.parametrize(("form", "host"), ONE_OF_EACH_HOST)
def test_a_body_that_is_not_json_gets_one_fixed_sentence(rig, form, host):
    messages = set()
    for body in (b"<html>CANARY", b"", b'{"id":"\xff"}', b'{"id":NaN}'):
        rig.reply(Reply(body=body), host)
        result = rig.fails("invalid_response", *READS[form][:2])
        messages.add((result["message"], result["retryable"]))
    assert messages == {("The reply was malformed.", False)}


@pytest.mark.parametrize(
    "reply",
    [
        Reply(body=itertools.repeat(b" " * 65536)),
        Reply(200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 2**24, 1)),
    ],
    ids=["endless", "compressed"],
)
def test_a_huge_reply_is_refused(rig, reply):
    rig.reply(reply)
    result = rig.fails("invalid_response", LIST)
    assert (result["reason"], result["retryable"]) == ("too_large", False)


@pytest.mark.parametrize(("form", "host"), ONE_OF_EACH_HOST)
def test_a_connection_that_drops_may_be_retried(rig, form, host):
    def hang_up(seen):
        raise ConnectionError

    rig.upstream.intercept = hang_up
    result = rig.fails("upstream", *READS[form][:2])
    assert (result["retryable"], "http_status" in result) == (True, False)
    assert rig.hosts == [host]


def test_a_server_that_cannot_be_verified_is_sent_nothing(rig):
    del rig.environ["SSL_CERT_FILE"]
    result = rig.fails("upstream", LIST)
    assert (result["reason"], result["retryable"]) == ("certificate", False)
    assert rig.upstream.seen == []


@pytest.mark.parametrize(
    ("body", "error_type", "retryable"),
    [
        ({"error": {"code": 429, "message": "CANARY"}}, "rate_limited", True),
        ({"error": {"code": -32603, "message": "CANARY"}}, "upstream", True),
        # The multicall itself cannot revert because of a market.
        ({"error": {"code": 3, "data": "0xc02d38cc"}}, "upstream", True),
        ({"result": "0x"}, "upstream", False),
        ({"result": "0x" + "ff" * 96}, "invalid_response", False),
        ({"result": "CANARY"}, "invalid_response", False),
    ],
)
def test_a_json_rpc_failure_is_not_blamed_on_the_market(rig, body, error_type, retryable):
    rig.spoil(RPC_HOST, lambda reply: reply.update({"result": None, **body}))
    assert rig.fails(error_type, BUY, TRADE)["retryable"] is retryable
    assert "CANARY" not in rig.text


def test_retry_after_is_passed_on_and_that_host_is_left_alone_meanwhile(new_rig):
    new_rig.reply(Reply(429, {"Retry-After": "50"}), API_HOST)
    first = new_rig.fails("rate_limited", LIST)
    assert (first["limit"], first["retry_after_ms"]) == ("upstream", 50_000)

    new_rig.upstream.intercept = None
    left = new_rig.delphi.whoami()["remaining"]
    second = new_rig.fails("rate_limited", *READS["get"][:2])
    assert second["limit"] == "upstream"
    assert 0 < second["retry_after_ms"] <= 50_000
    assert new_rig.delphi.whoami()["remaining"] == left
    new_rig.ok(BUY, TRADE)
    assert new_rig.hosts == [API_HOST, RPC_HOST]


def test_calls_go_on_once_retry_after_has_passed(rig):
    rig.reply(Reply(429, {"Retry-After": formatdate(0, usegmt=True)}))
    assert rig.fails("rate_limited", LIST)["retry_after_ms"] == 0
    rig.upstream.intercept = None
    rig.ok(LIST)


def test_retry_after_may_be_a_date(rig):
    rig.reply(Reply(503, {"Retry-After": formatdate(time.time() + 55, usegmt=True)}))
    assert 20_000 < rig.fails("upstream", LIST)["retry_after_ms"] <= 55_000


@pytest.mark.parametrize("header", ["soon", "-5"])
def test_a_rate_limit_without_a_usable_time_still_suggests_one(rig, header):
    rig.reply(Reply(429, {"Retry-After": header}))
    assert rig.fails("rate_limited", LIST)["retry_after_ms"] > 0


def test_a_failure_that_will_not_pass_names_no_time_to_retry(rig):
    rig.reply(Reply(401, {"Retry-After": "5"}))
    assert "retry_after_ms" not in rig.fails("auth", LIST)


@pytest.mark.parametrize("manner", ["silent", "dripping", "slow twice"])
def test_one_deadline_covers_the_whole_call(rig, monkeypatch, manner):
    assert gate_call.DEADLINE_SECONDS == 25
    over = threading.Event()

    def drip():
        while not over.wait(0.02):
            yield b" "

    def intercept(seen):
        if manner == "dripping":
            return Reply(body=drip())
        over.wait(20 if manner == "silent" else 0.4)  # the live edge makes two requests
        return None

    rig.ok(LIST)  # the sandbox's first check is not what is to be slow
    rig.upstream.intercept = intercept
    with monkeypatch.context() as patch:
        patch.setattr(gate_call, "DEADLINE_SECONDS", 0.7)
        result = rig.call(*READS["edge"][:2])
    over.set()
    assert (result.get("error_type"), result.get("retryable")) == ("timeout", True)
    rig.upstream.intercept = None
    rig.ok(*READS["edge"][:2])
