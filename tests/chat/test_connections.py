"""The real command, with a low limit on descriptors and more connections than it has room for."""

import resource
import socket
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest
from chat_server import NO_TLS, PATIENCE, Served, ServerProcess, new_token, program
from hermes_gensyn_delphi.chat import server as connections
from waiting import wait_until

HALF_A_SEND = (
    f"POST /api/chat/send HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {new_token()}\r\n"
    'Content-Length: 100\r\n\r\n{"text'
).encode()


@contextmanager
def crowd(port, count, opening=b""):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 2048), before[1]))
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, before)
        held = []
        for _ in range(count):
            held.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
            )
            held[-1].sendall(opening)
        yield held


def send(server):
    # Far sooner than an idle connection times out, so only making room can explain an answer.
    options = {"timeout": 8, "trust_env": False, "verify": NO_TLS}
    headers = {"Authorization": f"Bearer {new_token()}"}
    return httpx.post(f"{server.url}/api/chat/send", json={"text": "a"}, headers=headers, **options)


@pytest.mark.parametrize(
    ("limit", "count", "opening"),
    [(1024, 1100, b""), (64, 200, b"GET / HT"), (64, 200, HALF_A_SEND)],
    ids=["silent", "half-a-head", "half-a-body"],
)
def test_idle_connections_shut_nobody_out_and_the_log_stays_short(tmp_path, limit, count, opening):
    command = ["sh", "-c", f'ulimit -n {limit}; exec "$@"', "sh", program("hermes-gensyn")]
    with (
        (tmp_path / "log").open("w") as log,
        ServerProcess(tmp_path / "chat.db", command=command, log=log) as server,
        crowd(server.port, count, opening) as held,
    ):
        assert send(server).json()["sent"] is True
        assert held[0].recv(100).startswith(b"HTTP/1.1 503")
        assert psutil.Process(server.pid).num_fds() < min(limit, 920)
    (line,) = (tmp_path / "log").read_text().splitlines()
    assert "connections are in use" in line


def test_limit_that_is_lowered_while_it_runs_is_followed(tmp_path):
    with ServerProcess(tmp_path / "chat.db") as server, crowd(server.port, 100):
        assert send(server).status_code == 200
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (50, 50))
        assert send(server).status_code == 200


def test_send_that_is_being_stored_is_not_cut_and_the_newcomer_gets_a_503(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 1)
    whole = HALF_A_SEND + b'": "kept"}'.ljust(94)
    with Served(tmp_path / "chat.db") as served, ExitStack() as stack:
        with served.database.transaction(write=True):  # the send waits for this lock
            (first,) = stack.enter_context(crowd(served.port, 1, whole))
            wait_until(lambda: served._server.server_state.tasks)
            refused = served.http.get("/")
        assert (refused.status_code, refused.json()["error"]) == (503, "unavailable")
        assert first.recv(100).startswith(b"HTTP/1.1 200")
        assert served.stored() == ["kept"]
