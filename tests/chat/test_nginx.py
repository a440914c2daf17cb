"""The nginx configuration of docs/chat.md, in real nginx, in front of the real server."""

import pytest
from chat_nginx import in_front_of
from chat_server import Served, new_token
from hermes_gensyn_delphi.chat import ChatClient, ChatError
from hermes_gensyn_delphi.chat.routes import Throttle
from waiting import wait_until


@pytest.fixture
def front(tmp_path):
    with (
        Served(tmp_path / "chat.db", ["127.0.0.1"]) as served,
        in_front_of(served, tmp_path) as made,
    ):
        yield made


def test_throttled_client_backs_off_and_its_message_is_stored_once(front):
    waits, sent = [], []
    chat = ChatClient(
        front.url, front.folder, environ=front.environ, on_wait=lambda *wait: waits.append(wait)
    )
    with front.http() as http:
        # nginx frees a slot twice a second, so on a slow machine a send may slip through.
        while not waits:
            assert len(sent) < 15, "nginx never throttled the client"
            page = wait_until(lambda: (got := http.get("/")).status_code == 503 and got, "a 503")
            assert page.headers["Content-Type"] == "text/html"
            sent.append(f"message {len(sent)}")
            chat.send(sent[-1])
    cause, pause = waits[0]
    assert (cause.code, pause >= 0.5) == ("throttled", True)
    assert "not your mistake" in cause.message
    assert '"POST /api/chat/send HTTP/1.1" 503' in (front.folder / "access.log").read_text()
    assert front.served.stored() == sent


def test_server_counts_the_clients_real_address_and_not_a_claimed_one(front, monkeypatch):
    addresses = []
    monkeypatch.setattr(Throttle, "admit", lambda _, address, thread: addresses.append(address))
    headers = {"Authorization": f"Bearer {new_token()}", "X-Forwarded-For": "192.0.2.1"}
    with front.http("127.0.0.7") as http:
        longest = http.post("/api/chat/send", json={"text": "\U0001f600" * 4000}, headers=headers)
        too_large = http.post("/api/chat/send", content=b" " * 33_000, headers=headers)
    assert (longest.status_code, too_large.json()["error"]) == (200, "too_large")
    assert addresses == ["127.0.0.7"]


def test_token_is_not_sent_to_a_server_with_an_untrusted_certificate(front):
    with pytest.raises(ChatError, match="certificate is not trusted"):
        ChatClient(front.url, front.folder, environ={}).send("hello")
    assert front.served.stored() == []
