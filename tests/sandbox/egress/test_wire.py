import pytest
from hermes_gensyn_delphi.policy.denials import Denial
from hermes_gensyn_delphi.sandbox.egress import inbound
from hermes_gensyn_delphi.sandbox.egress.messages import Reply

POST = b"POST / HTTP/1.1\r\nHost: a.example\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


def opened(data, size):
    pieces, sent = (data[at : at + size] for at in range(0, len(data), size)), []
    return inbound.RequestReader("a.example", lambda: next(pieces, b""), sent.append), sent


@pytest.mark.parametrize("size", [1, 7, 65536])
def test_requests_read_the_same_however_they_arrive(size):
    data = POST + b"Content-Length: 2\r\n\r\nab" + CHUNKED + b"1\r\nc\r\n1;x=y\r\nd\r\n0\r\n\r\n"
    connection, _ = opened(data.replace(b"a.example", b"A.example:443"), size)
    for body in (b"ab", b"cd"):
        assert connection.read().body == body
        assert connection.write(Reply(200, [], b""))
    assert connection.read() is None


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "bad_http"),
        (POST + b"Content-Length: 2\r\ncontent-length: 2\r\n\r\nab", "bad_http"),
        (POST + b"Content-Length: 2, 2\r\n\r\nab", "bad_http"),
        (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "bad_http"),
        (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "bad_http"),
        (POST + b"Content-Length: 9\r\n\r\nshort", "bad_http"),
        (POST + b"A: b\r\n c\r\n\r\n", "bad_http"),
        (POST + b"A: b\nC: d\r\n\r\n", "bad_http"),
        (POST + b"A: \xe9\r\n\r\n", "bad_http"),
        (POST + b"A: \x01\r\n\r\n", "bad_http"),
        (POST + b"A : b\r\n\r\n", "bad_http"),
        (POST + b"Host: a.example\r\n\r\n", "bad_http"),
        (CHUNKED + b"0\r\nAuthorization: x\r\n\r\n", "bad_http"),
        (CHUNKED + b"0\r\n\n", "bad_http"),
        (CHUNKED + (b"1;" + b"x" * 9000 + b"\r\na\r\n") * 300, "request_too_large"),
        (b"GET / HTTP/1.0\r\n\r\n", "bad_http"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "bad_http"),
        (POST.replace(b"a.", b"b.") + b"\r\n", "host_mismatch"),
        (POST.replace(b"example", b"example:8443") + b"\r\n", "host_mismatch"),
        (POST + b"Content-Length: %d\r\n\r\n" % (inbound.MAX_BODY_BYTES + 1), "request_too_large"),
        (CHUNKED + b"200000\r\n" + bytes(2 << 20), "request_too_large"),
        (CHUNKED + b"1\r\na\r\n" * 5000, "request_too_large"),
        (POST + b"A: b\r\n" * inbound.MAX_HEADERS + b"\r\n", "request_too_large"),
        (POST + b"A: " + b"b" * inbound.MAX_HEAD_BYTES + b"\r\n\r\n", "request_too_large"),
        (POST + b"A: " + b"b" * 200_000, "request_too_large"),
    ],
    ids=lambda value: str(value[34:90]),
)
def test_framing_with_two_readings_or_past_a_limit_ends_the_connection(data, reason):
    connection, sent = opened(data, 65536)
    with pytest.raises(Denial) as caught:
        connection.read()
    assert caught.value.code == reason
    assert not connection.write(Reply(403, [], b"why"), last=True)
    assert sent[-1].startswith(b"HTTP/1.1 403 ")


def test_a_client_that_waits_for_leave_to_send_its_body_gets_it():
    connection, sent = opened(POST + b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\na", 1)
    assert (connection.read().body, sent[0][:12]) == (b"a", b"HTTP/1.1 100")


@pytest.mark.parametrize(
    ("status", "header"), [(200, ("[redacted]", "a")), (200, ("a", "b\r\nc: d")), (101, ("a", "b"))]
)
def test_a_reply_that_cannot_be_written_ends_the_connection(status, header):
    connection, sent = opened(POST + b"\r\n", 99)
    connection.read()
    assert (connection.write(Reply(status, [header], b"")), sent) == (False, [])


@pytest.mark.parametrize(
    ("request_head", "status", "rest"),
    [
        (POST, 200, b"200 OK\r\na: b\r\ncontent-length: 2\r\n\r\nhi"),
        (POST, 304, b"304 Not Modified\r\na: b\r\n\r\n"),
        (POST.replace(b"POST", b"HEAD"), 599, b"599 \r\na: b\r\n\r\n"),
        (
            POST + b"Connection: close\r\n",
            204,
            b"204 No Content\r\na: b\r\nconnection: close\r\n\r\n",
        ),
    ],
)
def test_a_reply_is_framed_as_its_request_and_status_ask(request_head, status, rest):
    connection, sent = opened(request_head + b"\r\n", 99)
    connection.read()
    assert connection.write(Reply(status, [("a", "b")], b"hi")) == (b"close" not in rest)
    assert sent == [b"HTTP/1.1 " + rest]
