import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from chat_server import PATIENCE, Served, new_token
from hermes_gensyn_delphi.chat import routes, server
from hermes_gensyn_delphi.chat.contract import STATUS

EMOJI = "\U0001f600"


def refusal(response):
    assert response.json()["message"]
    return response.status_code, response.json()["error"]


def post(served, token, content):
    headers = {"Authorization": f"Bearer {token}"}
    return served.http.post("/api/chat/send", content=content, headers=headers)


def raw(served, data):
    """All that the server says before it hangs up."""
    with socket.create_connection(("127.0.0.1", served.port), PATIENCE) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def head(token, length):
    lines = ["POST /api/chat/send HTTP/1.1", "Host: x", f"Authorization: Bearer {token}"]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def test_conversation_has_the_contracts_shapes(served, token):
    assert served.poll(token).json() == {"awaiting": False, "messages": [], "cursor": 0}
    assert served.inbox.totals().threads == 0
    sent = served.send(token, " May I\r\n\x00deploy? ").json()
    assert sent == {"sent": True, "id": sent["id"], "epoch": sent["epoch"]}
    assert abs(sent["epoch"] / 1000 - time.time()) < PATIENCE
    mine = {
        "id": sent["id"],
        "role": "user",
        "text": " May I\r\n\x00deploy? ",
        "epoch": sent["epoch"],
    }
    assert served.poll(token).json() == {
        "awaiting": True,
        "messages": [mine],
        "cursor": sent["epoch"],
    }

    reply = served.reply("Yes")
    theirs = {"id": reply.id, "role": "hermes", "text": "Yes", "epoch": reply.epoch}
    page = served.poll(token, since=sent["epoch"]).json()
    assert page == {"awaiting": False, "messages": [theirs], "cursor": reply.epoch}
    for since in (reply.epoch, reply.epoch + 5):
        assert served.poll(token, since=since).json() == {**page, "messages": [], "cursor": since}
    assert served.poll(new_token()).json()["messages"] == []


def test_poll_gives_the_senders_client_ids_only_when_asked(served, token):
    served.send(token, "with", client_id="mine")
    served.send(token, "without")
    served.reply("answer")
    for query, expected in [({}, None), ({"client_ids": 1}, "mine")]:
        messages = served.poll(token, **query).json()["messages"]
        assert [message.get("client_id") for message in messages] == [expected, None, None]


def test_repeated_client_id_is_stored_once_even_at_the_same_moment(served, token):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: served.send(token, client_id="a").json(), range(24)))
    assert all(reply == replies[0] and reply["sent"] for reply in replies)
    assert served.send(new_token(), "other", client_id="a").json()["id"] != replies[0]["id"]
    assert served.stored() == ["hello", "other"]


def test_400_bad_request(served, token):
    bodies = [
        *(b"", b"hello", b"[]", b"null", b"{}", b'{"text": 5}', b'{"text": null}', b"[" * 30_000),
        *(b'{"text": ""}', b'{"text": " \\n\\t"}', b'{"text": "\\u200b\\u00a0"}'),
        *(b'{"text": "\\u3164"}', b'{"text": "\\ufe0f\\u2800"}'),
        *(b'{"text": "\\ud800"}', b'{"text": "\xff"}', '{"text": "a"}'.encode("utf-16")),
        *(b'{"text": "a", "client_id": %s}' % bad for bad in (b"5", b'""', b"[]", b'"\\ud800"')),
        json.dumps({"text": "a", "client_id": "x" * 129}).encode(),
    ]
    for body in bodies:
        assert refusal(post(served, token, body)) == (400, "bad_request"), body[:40]
    for since in ("", "x", "-1", "1.5", "1e3", " 1", "1\n", "\u0661", 2**53, "9" * 5000, [1, 2]):
        assert refusal(served.poll(token, since=since)) == (400, "bad_request"), since
    assert served.inbox.totals().threads == 0


def test_body_with_a_byte_order_mark_reads_as_the_clean_one(served, token):
    assert post(served, token, b'\xef\xbb\xbf{"text": "a"}\r\n').status_code == 200


def test_401_bad_token(served, token):
    wrong = ["Bearer", "Bearer " + "a" * 31, "Bearer " + "a" * 129, f"Bearer {token}!", token]
    cases = [[], *([value] for value in wrong), [f"Basic {token}"], [f"Bearer {token}"] * 2]
    for values in cases:
        headers = [("Authorization", value) for value in values]
        sending = served.http.post("/api/chat/send", json={"text": "a"}, headers=headers)
        polling = served.http.get("/api/chat/poll", headers=headers)
        assert refusal(sending) == refusal(polling) == (401, "bad_token"), values
    assert served.stored() == []
    assert [served.send("a" * size).status_code for size in (32, 128)] == [200, 200]


def test_404_not_found_and_405_bad_method(served):
    for path in ("/api/chat/poll/", "/_docs/index.html", "/terminal.js"):
        assert refusal(served.http.get(path)) == (404, "not_found")
    assert refusal(served.http.get("/api/chat/send")) == (405, "bad_method")


def test_408_too_slow(served, token, monkeypatch):
    monkeypatch.setattr(routes, "BODY_SECONDS", 0.05)
    monkeypatch.setattr(routes, "_LINGER_SECONDS", 0.05)
    answer = raw(served, head(token, 100) + b'{"text": "a"}')
    assert answer.startswith(b"HTTP/1.1 408")
    assert b'"too_slow"' in answer
    assert served.stored() == []


@pytest.mark.parametrize("earlier", [b"", b"GET /x HTTP/1.1\r\nHost: x\r\n\r\n"])
def test_connection_that_never_finishes_its_headers_is_dropped(served, monkeypatch, earlier):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.2)
    connection = socket.create_connection(("127.0.0.1", served.port), PATIENCE)
    with connection, suppress(ConnectionError):
        if earlier:
            connection.sendall(earlier)
            connection.recv(1)
        connection.sendall(b"GET / HT")
        assert b"200 OK" not in connection.makefile("rb").read()  # times out if it is left open


def test_413_too_long_at_4001_emoji(served, token):
    assert served.send(token, EMOJI * 4000).status_code == 200
    assert refusal(served.send(token, EMOJI * 4001)) == (413, "too_long")
    assert [message["text"] for message in served.poll(token).json()["messages"]] == [EMOJI * 4000]


def test_413_too_large_with_and_without_a_content_length(served, token):
    fits = b'{"text": "a"}'.ljust(32 * 1024)
    for body in (fits + b" ", fits * 200, json.dumps({"text": EMOJI * 4000}).encode()):
        assert refusal(post(served, token, body)) == (413, "too_large")
        chunked = post(served, token, iter([body[:9], body[9:]]))
        assert "content-length" not in chunked.request.headers
        assert refusal(chunked) == (413, "too_large")
    assert served.stored() == []
    assert post(served, token, fits).status_code == 200


def test_huge_declared_body_is_refused_before_it_is_sent(served, token, monkeypatch):
    monkeypatch.setattr(routes, "_LINGER_SECONDS", 0.05)
    assert raw(served, head(token, 10**12)).startswith(b"HTTP/1.1 413")


def test_client_that_writes_all_before_it_reads_still_gets_its_413(served, token):
    assert raw(served, head(token, 8_000_000) + b" " * 8_000_000).startswith(b"HTTP/1.1 413")


def test_429_after_20_sends_of_a_thread_and_only_real_sends_count(served, token):
    for number in range(20):
        assert served.send(token, " ").status_code == 400
        assert served.poll(token).status_code == 200
        assert served.send(token, client_id=str(number)).status_code == 200
    refused = served.send(token)
    assert refusal(refused) == (429, "rate_limited")
    assert 500_000 < refused.json()["retry_after_ms"] <= 600_000
    assert 500 < int(refused.headers["Retry-After"]) <= 600
    assert served.send(token, client_id="3").status_code == 200
    assert served.poll(token).status_code == 200
    assert len(served.stored()) == 20
    assert served.send(new_token()).status_code == 200


@pytest.mark.parametrize(("proxies", "status"), [((), 429), (("127.0.0.1/32",), 200)])
def test_429_after_40_sends_of_an_address_which_only_a_listed_proxy_may_name(
    tmp_path, proxies, status
):
    with Served(tmp_path / "chat.db", proxies) as served:
        for number in range(40):
            forged = f"198.51.100.{number}, 192.0.2.1"
            assert served.send(new_token(), address=forged).status_code == 200
        assert refusal(served.send(new_token(), address="192.0.2.1")) == (429, "rate_limited")
        assert served.inbox.totals().threads == 40
        assert served.send(new_token(), address="192.0.2.2").status_code == status


def test_503_unavailable_stores_nothing_and_shows_no_detail(served, token):
    with served.database.transaction(write=True) as sql:
        sql.execute(
            "CREATE TRIGGER broken BEFORE INSERT ON inbox BEGIN SELECT RAISE(FAIL, 'detail'); END"
        )
    response = served.send(token)
    assert refusal(response) == (503, "unavailable")
    assert "detail" not in response.text
    assert served.stored() == []


def test_507_thread_limit_spares_the_threads_that_exist(tmp_path, token):
    with Served(tmp_path / "chat.db", max_threads=1) as served:
        assert served.send(token, "one").status_code == 200
        assert refusal(served.send(new_token())) == (507, "thread_limit")
        assert served.send(token, "two").status_code == 200
        assert served.stored() == ["one", "two"]


def test_507_thread_full_leaves_the_thread_readable(served, token):
    served.send(token)
    for _ in range(17):
        served.reply(EMOJI * 16_000)
    assert refusal(served.send(token)) == (507, "thread_full")
    assert served.poll(token).json()["more"] is True
    assert served.send(new_token()).status_code == 200


def test_served_contract_lists_every_error_of_the_server(served):
    response = served.http.get("/_docs/chat-contract.md")
    assert response.headers["Content-Type"] == "text/markdown; charset=utf-8"
    rows = re.findall(r"^\| (\d{3}) \| `(\w+)` \|", response.text, re.MULTILINE)
    assert {code: int(status) for status, code in rows} == STATUS


def test_no_answer_may_be_cached_sniffed_framed_or_run_unpinned_script(served, token):
    for response in (served.http.get("/"), served.poll(token), served.poll("bad")):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["Cache-Control"] == "no-store"
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert "access-control-allow-origin" not in response.headers
