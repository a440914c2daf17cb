import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest
from hermes_gensyn_delphi.demo import Reply, StandIn

HOST = "delphi-api.gensyn.ai"
HEALTH = f"https://{HOST}/health"


def dial(upstream):
    return socket.create_connection(("127.0.0.1", urlsplit(upstream.proxy_url).port), timeout=60)


def tunnel(upstream, trust=None):
    trust = trust or ssl.create_default_context(cafile=upstream.ca_file)
    with dial(upstream) as plain:
        plain.sendall(f"CONNECT {HOST}:443 HTTP/1.1\r\n\r\n".encode())
        assert plain.recv(1024).startswith(b"HTTP/1.1 200")
        return trust.wrap_socket(plain, server_hostname=HOST)


def test_every_host_passes_strict_verification_and_keeps_its_connection(upstream, client):
    for host in sorted(upstream.hosts) * 2:
        assert client.get(f"https://{host}/nothing").status_code in (401, 404)
    assert upstream.tunnels == sorted(upstream.hosts)
    assert len(upstream.hosts) == 5


def test_one_stand_in_does_not_vouch_for_another(upstream):
    with StandIn() as other, pytest.raises(ssl.SSLCertVerificationError):
        tunnel(upstream, ssl.create_default_context(cafile=other.ca_file))


def test_no_private_key_stays_on_disk(upstream):
    assert list(upstream.ca_file.parent.iterdir()) == [upstream.ca_file]
    assert b"PRIVATE" not in upstream.ca_file.read_bytes()


@pytest.mark.parametrize("line", ["CONNECT {}", "GET http://{}/"])
def test_proxy_never_connects_out(upstream, line):
    with socket.create_server(("127.0.0.1", 0)) as listener, dial(upstream) as plain:
        request = line.format(f"127.0.0.1:{listener.getsockname()[1]}")
        plain.sendall(f"{request} HTTP/1.1\r\n\r\n".encode())
        assert plain.recv(1024).startswith(b"HTTP/1.1 403")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert upstream.refused == [request.split()[1]]


@pytest.mark.parametrize("url", ["https://unlisted.invalid/", f"https://{HOST}:8443/health"])
def test_unlisted_host_or_port_is_refused(client, url):
    with pytest.raises(httpx.ProxyError):
        client.get(url)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ("nonsense\r\n", 400),
        ("GET /health HTTP/1.1\r\nHost: other.invalid\r\n\r\n", 421),
        (f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 999999999\r\n\r\n", 413),
        (f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: -1\r\n\r\n", 411),
    ],
)
def test_malformed_request_is_refused(upstream, sent, status):
    with tunnel(upstream) as secure:
        secure.sendall(sent.encode())
        assert secure.recv(1024).startswith(f"HTTP/1.1 {status}".encode())
    assert upstream.seen == []


def test_two_hundred_requests_can_be_in_hand_at_once(upstream):
    all_here = threading.Barrier(200, timeout=60)
    upstream.intercept = lambda seen: Reply.of(all_here.wait())
    trust = ssl.create_default_context(cafile=upstream.ca_file)

    def ask(_):
        with tunnel(upstream, trust) as secure:
            secure.sendall(f"GET /health HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
            # One read is enough, since a reply is one write.
            return int(secure.recv(4096).partition(b"\r\n\r\n")[2])

    with ThreadPoolExecutor(200) as threads:
        assert sorted(threads.map(ask, range(200))) == list(range(200))


def test_intercept_can_stream_hang_up_or_stand_aside(upstream, client):
    upstream.intercept = lambda seen: Reply(503, {"Retry-After": "7"}, iter([b"a", b"", b"b"]))
    reply = client.get(HEALTH)
    assert (reply.status_code, reply.headers["retry-after"], reply.text) == (503, "7", "ab")

    def hang_up(seen):
        raise ConnectionError

    upstream.intercept = hang_up
    with pytest.raises(httpx.TransportError):
        client.get(HEALTH)

    upstream.intercept = lambda seen: None
    assert client.get(HEALTH, params={"a": "b c"}).json() == {"status": "ok"}
    assert (upstream.seen[-1].path, upstream.seen[-1].query) == ("/health", {"a": "b c"})


def test_mistake_in_an_intercept_is_not_swallowed():
    with pytest.raises(ZeroDivisionError), StandIn() as upstream, tunnel(upstream) as secure:
        upstream.intercept = lambda seen: 1 / 0
        secure.sendall(f"GET /health HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        secure.recv(1024)


def test_stopping_hangs_up_and_removes_its_files():
    with StandIn() as upstream:
        secure = tunnel(upstream)
        secure.sendall(f"GET /health HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        secure.recv(4096)
    with secure:
        assert secure.recv(1) == b""
    assert not upstream.ca_file.parent.exists()
