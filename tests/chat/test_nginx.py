"""The nginx configuration of docs/chat.md, in real nginx, in front of the real server."""

import os
import re
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import parts
import pytest
import trustme
from chat_server import PATIENCE, Served, new_token, reserved_port, until
from hermes_gensyn_delphi.chat import ChatClient, ChatError
from hermes_gensyn_delphi.chat.throttle import Throttle

DOCS = Path(__file__).parents[2] / "docs" / "chat.md"
MAIN = """
daemon off; master_process off; pid nginx.pid; error_log error.log; events {}
http {
    access_log access.log;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    include chat.conf;
}
"""


class Front:
    def __init__(self, folder, served, port):
        self.folder, self.served, self.port = folder, served, port
        self.url = f"https://127.0.0.1:{port}"
        self.environ = {"SSL_CERT_FILE": str(folder / "ca.pem")}
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate = authority.issue_cert("127.0.0.1")
        (folder / "chat").mkdir()
        certificate.cert_chain_pems[0].write_to_path(folder / "chat" / "fullchain.pem")
        certificate.private_key_pem.write_to_path(folder / "chat" / "privkey.pem")
        (site,) = re.findall(r"```nginx\n(.*?)```", DOCS.read_text(), re.DOTALL)
        for shown, used in [
            ("listen 443", f"listen 127.0.0.1:{port}"),
            (":8787", f":{served.port}"),
        ]:
            assert site.count(shown) == 1
            site = site.replace(shown, used)
        (folder / "chat.conf").write_text(site)
        (folder / "nginx.conf").write_text(MAIN)

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def http(self, address="127.0.0.1"):
        trust = ssl.create_default_context(cafile=self.folder / "ca.pem")
        transport = httpx.HTTPTransport(verify=trust, local_address=address)
        return httpx.Client(base_url=self.url, transport=transport, timeout=PATIENCE)


@pytest.fixture
def front(tmp_path):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or parts.missing("nginx")
    with Served(tmp_path / "chat.db", ["127.0.0.1"]) as served, reserved_port() as port:
        made = Front(tmp_path, served, port)
        command = [nginx, "-p", tmp_path, "-c", tmp_path / "nginx.conf"]
        with subprocess.Popen(command) as process:
            try:
                until(lambda: process.poll() is not None or made.is_up(), "nginx")
                assert process.poll() is None
                yield made
            finally:
                process.kill()


def test_throttled_client_backs_off_and_its_message_is_stored_once(front):
    waits, sent = [], []
    chat = ChatClient(
        front.url, front.folder, environ=front.environ, on_wait=lambda *wait: waits.append(wait)
    )
    with front.http() as http:
        # nginx frees a slot twice a second, so on a slow machine a send may slip through.
        while not waits:
            assert len(sent) < 15, "nginx never throttled the client"
            page = until(lambda: (got := http.get("/")).status_code == 503 and got, "a 503")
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
