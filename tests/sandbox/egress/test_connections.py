"""Which connection a request gets, as the stand-in's proxy sees it."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hermes_gensyn_delphi.demo import Reply, StandIn
from hermes_gensyn_delphi.sandbox.egress import transport as connections
from hermes_gensyn_delphi.sandbox.egress.messages import Request
from hermes_gensyn_delphi.sandbox.egress.transport import Transport
from waiting import wait_until

A, B = "a.example", "b.example"


@pytest.fixture
def upstream():
    with StandIn(others=dict.fromkeys([A, B], lambda seen: Reply.of(seen.host))) as stand_in:
        yield stand_in


@pytest.fixture
def transport(upstream):
    with closing(Transport(upstream.environ())) as opened:
        yield opened


def get(transport, host):
    return transport.send(Request("GET", host), time.monotonic() + 30).body.decode().strip('"')


def test_each_host_keeps_a_connection_of_its_own_until_the_transport_closes(transport, upstream):
    assert [get(transport, host) for host in (A, B, A, B)] == [A, B, A, B]
    assert upstream.tunnels == [A, B]
    transport.close()
    wait_until(lambda: not upstream._proxy.open)


def test_requests_in_flight_share_no_connection(transport, upstream):
    get(transport, A)
    both = threading.Barrier(2, timeout=30)
    upstream.intercept = lambda _: (both.wait(), None)[1]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(get, [transport] * 2, [A, A])) == [A, A]
    assert upstream.tunnels == [A, A]


def test_a_connection_that_the_server_has_dropped_costs_no_request(transport, upstream):
    get(transport, A)
    (theirs,) = upstream._proxy.open
    theirs.shutdown(socket.SHUT_RDWR)
    assert (get(transport, A), upstream.tunnels) == (A, [A, A])


def test_a_reply_that_was_left_unread_never_answers_the_next_request(transport, upstream):
    upstream.intercept = lambda _: Reply(500, body=b"unread")
    assert get(transport, A) == ""
    upstream.intercept = None
    assert (get(transport, A), upstream.tunnels) == (A, [A, A])


def test_an_old_connection_is_closed_whichever_host_is_asked_next(transport, upstream, monkeypatch):
    get(transport, A)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
    get(transport, B)
    wait_until(lambda: len(upstream._proxy.open) == 1)
