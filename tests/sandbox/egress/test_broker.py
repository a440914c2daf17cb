"""Who is held back, and for how long, once a host asks for fewer requests."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hermes_gensyn_delphi.demo import Reply
from hermes_gensyn_delphi.policy.networks import NETWORKS, Route, endpoints
from hermes_gensyn_delphi.sandbox.egress import broker as module
from hermes_gensyn_delphi.sandbox.fault import UpstreamFault
from tool_rig import API_HOST, BUY, LIST, READS, RPC_HOST, TRADE

ROUTES = endpoints(NETWORKS["testnet"])
GUEST, OWNER = False, True


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, time=time.time)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def broker(rig, clock):
    made = module.Broker(rig.environ)
    yield made
    made.close()


def fetch(rig, broker, owner, reply, key="first-key"):
    """Whether the request was sent."""
    rig.reply(reply)
    before, deadline = len(rig.hosts), time.monotonic() + 30
    try:
        broker.fetch(
            ROUTES[Route.MARKETS], "/", None, key=key, secrets=(), deadline=deadline, owner=owner
        )
    except UpstreamFault as fault:
        assert fault.cause in ("throttled", "status")
    return len(rig.hosts) > before


def wait(broker, owner, route=Route.POSITIONS):
    try:
        broker.check_pause(ROUTES[route], owner=owner)
    except UpstreamFault as fault:
        return fault.retry_after_ms / 1000
    return 0


@pytest.mark.parametrize(
    ("earner", "status", "header", "guests", "owner"),
    [
        (GUEST, 429, "86400", 60, 0),
        (OWNER, 429, "3600", 60, 60),
        (OWNER, 429, "1.5", 1.5, 1.5),
        (GUEST, 429, "9" * 400, 60, 0),
        *((GUEST, 429, header, 5, 0) for header in (None, "", "soon", "-5", "nan", "1e9")),
        (OWNER, 429, None, 5, 5),
        (OWNER, 503, "45", 45, 0),
        (OWNER, 503, "86400", 60, 0),
        (GUEST, 503, None, 0, 0),
        (GUEST, 500, "90", 0, 0),
    ],
    ids=lambda value: str(value)[:8],
)
def test_who_waits_and_how_long(rig, broker, earner, status, header, guests, owner):
    fetch(rig, broker, earner, Reply(status, {} if header is None else {"Retry-After": header}))
    assert (wait(broker, GUEST), wait(broker, OWNER)) == (guests, owner)
    assert wait(broker, GUEST, Route.RPC) == 0


def test_only_time_ends_a_pause_whatever_the_key(rig, broker, clock):
    assert fetch(rig, broker, GUEST, Reply(429, {"Retry-After": "50"}))
    assert fetch(rig, broker, OWNER, Reply())
    assert fetch(rig, broker, OWNER, Reply(429, {"Retry-After": "1"}))
    clock.now += 49
    assert not fetch(rig, broker, GUEST, Reply(), key="second-key")
    clock.now += 1
    assert fetch(rig, broker, GUEST, Reply())


def test_one_reply_shuts_guests_out_for_a_minute_and_only_more_of_them_for_longer(
    rig, broker, clock
):
    day, waits = Reply(429, {"Retry-After": "86400"}), []
    for _ in range(6):
        assert fetch(rig, broker, GUEST, day)
        assert fetch(rig, broker, OWNER, Reply())
        broker.pause(ROUTES[Route.MARKETS], 86400, owner=False)  # as a reply in flight would
        waits.append(wait(broker, GUEST))
        clock.now += waits[-1]
    assert waits == [60, 120, 240, 480, 600, 600]
    assert fetch(rig, broker, GUEST, Reply())
    assert fetch(rig, broker, GUEST, day)
    assert wait(broker, GUEST) == 60


def test_a_guest_is_told_the_wait_that_holds(new_rig):
    new_rig.reply(Reply(429, {"Retry-After": "86400"}))
    assert new_rig.call(LIST, {}, "telegram:7")["retry_after_ms"] == 60_000


@pytest.mark.parametrize("code", [-32005, -32017])
def test_a_rate_limit_in_an_rpc_body_pauses_too(rig, code):
    def limit(body):
        del body["result"]
        body["error"] = {"code": code, "message": "slow down"}

    rig.spoil(RPC_HOST, limit)
    for _ in range(2):
        rig.fails("rate_limited", BUY, TRADE)
    assert rig.hosts == [RPC_HOST]


def test_a_pause_stops_the_later_requests_of_a_running_call(rig):
    def meanwhile(seen):
        rig.delphi._runtimes.upstream().broker.pause(ROUTES[Route.RPC], 60, owner=True)

    rig.upstream.intercept = meanwhile
    rig.fails("rate_limited", *READS["edge"][:2])
    assert rig.hosts == [API_HOST]


def test_a_pause_stops_the_calls_that_were_queued(rig, monkeypatch):
    calls, broker = 8, rig.delphi._runtimes.upstream().broker
    past_first_check = threading.Barrier(calls, timeout=30)
    monkeypatch.setattr(broker, "prepare", lambda endpoint: past_first_check.wait())
    rig.reply(Reply(429, {"Retry-After": "60"}))
    with ThreadPoolExecutor(calls) as threads:
        results = list(threads.map(lambda _: rig.delphi.call(LIST, {}), range(calls)))
    assert {result["limit"] for result in results} == {"upstream"}
    assert len(rig.hosts) < calls
