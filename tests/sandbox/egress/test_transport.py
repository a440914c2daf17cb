"""Proxy settings and addresses as operators really write them."""

import base64
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import httpcore
import pytest
import trustme
from hermes_gensyn_delphi.policy.proxies import proxy_for
from hermes_gensyn_delphi.sandbox.egress import transport
from hermes_gensyn_delphi.sandbox.egress.messages import Request
from hermes_gensyn_delphi.sandbox.egress.sockets import DEADLINE
from hermes_gensyn_delphi.sandbox.egress.transport import Transport
from hermes_gensyn_delphi.sandbox.fault import UpstreamFault

PROXY = "http://proxy.invalid:3128"


def send(transport, request):
    try:
        return transport.send(request, time.monotonic() + 30)
    finally:
        transport.close()


def answer_once(listener, reply, tls=None):
    """The head of the one request that arrives."""
    listener.settimeout(30)
    peer, _ = listener.accept()
    with tls.wrap_socket(peer, server_side=True) if tls else peer as peer:
        head = peer.recv(65536)
        peer.sendall(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % reply)
    return head


@pytest.mark.parametrize(
    ("exempt", "host", "direct"),
    [
        ("a.test, .Example.org", "rpc.example.org", True),
        ("a.test example.org", "example.org", True),
        ("*.example.org:443", "rpc.example.org", True),
        ("node.test:8545", "node.test", True),
        ("[::1]:8545", "::1", True),
        ("::1", "::1", True),
        ("localhost,10.0.0.0/8", "10.1.2.3", True),
        ("a.test,*", "example.org", True),
        ("ample.org,,.", "example.org", False),
        ("10.0.0.0/8,2.3", "11.1.2.3", False),
        ("10.0.0.0/8", "example.org", False),
    ],
)
def test_no_proxy_is_read_in_its_usual_forms(exempt, host, direct):
    chosen = proxy_for({"HTTPS_PROXY": PROXY, "NO_PROXY": exempt}, host)
    assert chosen == (None if direct else PROXY)


@pytest.mark.parametrize(
    ("environ", "chosen"),
    [
        ({"ALL_PROXY": PROXY}, PROXY),
        ({"all_proxy": "proxy.invalid:3128", "HTTPS_PROXY": " "}, PROXY),
        ({"ALL_PROXY": "http://other.invalid", "HTTPS_PROXY": PROXY}, PROXY),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "example.org"}, None),
        ({"ALL_PROXY": "socks5://proxy.invalid"}, None),
    ],
)
def test_all_proxy_is_the_fallback_if_it_speaks_http(environ, chosen):
    assert proxy_for(environ, "example.org") == chosen


def exchange(reply, **options):
    """Sends one request to a server that answers with these bytes after `HTTP/1.1 `."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        threads.submit(answer_once, listener, reply)
        port = listener.getsockname()[1]
        request = Request("GET", "127.0.0.1", port, scheme="http", private=True, **options)
        return send(Transport({}), request)


@pytest.mark.parametrize(("read_errors", "body"), [(False, b""), (True, b"no")])
def test_the_body_of_an_error_is_read_only_on_request(read_errors, body):
    reply = exchange(b"404 No\r\nX-A: 1\r\nContent-Length: 2\r\n\r\nno", read_errors=read_errors)
    assert reply == (404, [("x-a", "1"), ("content-length", "2")], body)


def test_a_reply_in_countless_tiny_chunks_is_refused(monkeypatch):
    monkeypatch.setattr(transport, "_MAX_CHUNKS", 50)
    with pytest.raises(UpstreamFault, match="too_large"):
        exchange(
            b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 99 + b"0\r\n\r\n"
        )


def test_the_deadline_also_stops_work_on_bytes_that_have_arrived():
    def chunks():
        yield b"in time"
        DEADLINE.set(0)
        yield b"late"

    context = copy_context()
    context.run(DEADLINE.set, time.monotonic() + 30)
    with pytest.raises(httpcore.TimeoutException):
        context.run(transport._read, chunks(), "", 100)


def test_a_blank_proxy_does_not_switch_off_the_address_check():
    with socket.socket() as unused, pytest.raises(UpstreamFault) as caught:
        unused.bind(("127.0.0.1", 0))
        request = Request("GET", "rpc.invalid", port=unused.getsockname()[1])
        send(Transport({"HTTPS_PROXY": " "}, lambda *_: ["127.0.0.1"]), request)
    assert caught.value.cause == "private_address"


def test_a_proxy_gets_its_login_and_an_ipv6_target_and_its_refusal_is_a_setup_error():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        head = threads.submit(answer_once, listener, b"407 Login")
        environ = {"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{listener.getsockname()[1]}"}
        with pytest.raises(UpstreamFault) as caught:
            send(Transport(environ), Request("GET", "::1", port=8545))
    assert base64.b64encode(b"me:p@ss") in head.result()
    assert head.result().startswith(b"CONNECT [::1]:8545 ")
    assert caught.value.cause == "proxy_setting"


def test_an_rpc_on_an_ipv6_address_is_verified_and_named_in_brackets(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("::1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    environ, resolved = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}, {"::1": ["127.0.0.1"]}
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        head, port = (
            threads.submit(answer_once, listener, b"200 OK", tls),
            listener.getsockname()[1],
        )
        request = Request("GET", "::1", port=port, private=True)
        assert send(Transport(environ, lambda host, _: resolved[host]), request).status == 200
    assert b"Host: [::1]:%d\r\n" % port in head.result()
