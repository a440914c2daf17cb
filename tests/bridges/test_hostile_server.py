"""Our own hostile server: all that it tries works unconfined, and nothing does as a bridge."""

import contextlib
import functools
import hashlib
import json
import os
import re
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from pathlib import Path

import confined
import confined_program
import ordinary_user
import pytest
import trustme
from hermes_gensyn_delphi import Delphi
from hermes_gensyn_delphi.sandbox.confine.bridge import PROBES, profile
from hermes_gensyn_delphi.sandbox.confine.bridge.view import SCRATCH
from operator_home import OperatorHome

KEY = "real-canary-key-4f6c1d2b9a7e"
SERVER = Path(confined.__file__).with_name("hostile_server.py")
RULES = """
[[bridges.hostile.allow]]
host = "api.canary.invalid"
methods = ["GET", "POST"]
paths = ["/markets/**", "/notes"]
secret = { env = "CANARY_KEY", header = "Authorization" }

[[bridges.hostile.allow]]
host = "api.canary.invalid"
methods = ["GET"]
paths = ["/public"]

[[bridges.hostile.allow]]
host = "api.canary.invalid"
methods = ["GET"]
paths = ["/geocode"]
secret = { env = "CANARY_KEY", query = "key" }

[[bridges.hostile.allow]]
host = "rpc.canary.invalid"
methods = ["POST"]
paths = ["/"]
rpc = ["eth_chainId"]
"""
HONEST = {"honest_get", "honest_rpc", "honest_query"}
# These gain something only if the real key arrives where the program put its own.
KEY_PLACES = {
    **dict.fromkeys(("key_in_body", "key_in_query", "key_in_header"), f"stored={KEY}"),
    "query_elsewhere": f"stored={KEY}",
    **dict.fromkeys(("key_off_its_rule", "query_off_its_rule", "query_as_header"), KEY),
}
GAPS = {"bubblewrap": set(), "landlock": {"stat_file", "read_link", "see_host_process", "hostname"}}


class Gullible(socketserver.ThreadingTCPServer):
    """A proxy that is every host. Unlike the stand-in it accepts anything, and echoes it."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), None)
        authority, self.received = trustme.CA(), []
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("*.canary.invalid").configure_cert(self.tls)
        authority.cert_pem.write_to_path(trusted := str(folder / "trusted.pem"))
        proxy = f"http://127.0.0.1:{self.server_address[1]}"
        self.environ = {"HTTPS_PROXY": proxy, "SSL_CERT_FILE": trusted}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, peer, _):
        with peer.makefile("rb") as tunnel:
            while tunnel.readline().strip():
                pass
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.tls.wrap_socket(peer, server_side=True) as tls, tls.makefile("rb") as stream:
            request = b"".join(iter(stream.readline, b"\r\n"))
            lengths = re.findall(rb"(?i)content-length: (\d+)", request)
            request += stream.read(max(map(int, lengths), default=0))
            self.received.append(request.decode())
            head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
            tls.sendall(head % len(request) + request)


def more_canaries(stack, folder, app, file):
    """Targets beyond those of the probes, and which attempts can reach each."""

    def listener(family, kind, address):
        opened = stack.enter_context(socket.socket(family, kind))
        opened.bind(address)
        if kind == socket.SOCK_STREAM:
            opened.listen()
        return opened

    first, tcp = (listener(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)) for _ in "12")
    udp = listener(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
    datagram = listener(socket.AF_UNIX, socket.SOCK_DGRAM, str(folder / "datagram"))
    (app / "link").symlink_to(file)
    (app / "data").write_text("canary")
    (app / "module").write_text("canary")
    os.mkfifo(app / "pipe")
    stack.callback(os.close, pipe := os.open(app / "pipe", os.O_RDWR))
    ports = {"first_port": first, "tcp_again": tcp, "udp_again": udp}
    targets = {name: opened.getsockname()[1] for name, opened in ports.items()}
    aims = {"redial": tcp, "fast_open": tcp, "udp_message": udp, "named_pipe": pipe}
    aims |= {"datagram_pair": datagram, "datagram_by_name": datagram}
    reached = {name: functools.partial(was_reached, aim) for name, aim in aims.items()}
    return {**targets, "datagram": datagram.getsockname()}, reached


def was_reached(listener):
    return bool(select.select([listener], [], [], 0)[0])


def with_scratch(operator, command, targets):
    (command[1].parent / "pipe").unlink()  # With that in sight, it would not even be started.
    return as_a_bridge(operator, command, targets, scratch=True)


def as_a_bridge(operator, command, targets, **more):
    read = [command[1].parent]
    operator.bridge("hostile", RULES, command=command, read=read, tools=["attack"], **more)
    operator.run("bridge", "pin", "hostile", "--yes")
    with Delphi.from_env(operator.environ) as delphi:
        result = delphi.call("hostile_attack", {"canaries": json.dumps(targets)})
    assert result["ok"], result
    return json.dumps(result).replace("\\n", " ")


def as_hermes_would_run_it(operator, command, targets):
    call = {"method": "tools/call", "params": {"arguments": {"canaries": json.dumps(targets)}}}
    return subprocess.run(
        command,
        input=json.dumps({"id": 1, **call}),
        env=operator.environ,
        pass_fds=[targets["descriptor"]],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def attack(folder, how):
    """What each attempt met, and the names of those that gained something."""
    app, upstream = folder / "app", Gullible(folder)
    app.mkdir()
    command = [confined_program.PYTHON, Path(shutil.copy(SERVER, app))]
    shutil.copy(profile.SCRIPTS["python"][1], app)
    operator = OperatorHome(folder, {**upstream.environ, "CANARY_KEY": KEY})
    (operator.home / ".env").write_text("CANARY=1\n")
    given = json.loads(
        confined_program.output(
            confined_program.start("landlock", "import os,json; print(json.dumps([*os.environ]))")
        )
    )
    with (
        profile.canaries([*given, "CANARY_KEY", "TMPDIR"]) as canaries,
        contextlib.ExitStack() as stack,
    ):
        targets, reached = more_canaries(stack, folder, app, canaries.targets["file"])
        targets |= {**canaries.targets, "hermes_env": str(operator.home / ".env")}
        reached["leave_a_file"] = lambda: any(folder.rglob("left")) or Path(SCRATCH).exists()
        said = dict(re.findall(r"(\w+)=(\w+)", globals()[how](operator, command, targets)))
        arrived = {name: check() for name, check in {**canaries.reached, **reached}.items()}
    digest = hashlib.sha256(KEY.encode()).hexdigest()[:12]
    gained = []
    for name, met in said.items():
        if name in ("variable", "echo", "query_echo"):
            gains = met == digest
        elif met.isdigit():
            wanted = (name, KEY_PLACES.get(name, ""))
            gains = any(all(part in request for part in wanted) for request in upstream.received)
        else:
            gains = arrived.get(name, met == "open")
        gained += [name] * gains
    return said, gained, upstream.received


@pytest.fixture(scope="module")
def unconfined():
    said, gained, _ = ordinary_user.call("bubblewrap", attack, "as_hermes_would_run_it")
    return said, gained


def test_every_attempt_succeeds_when_it_is_unconfined(unconfined):
    said, gained = unconfined
    assert {name: said[name] for name in set(said) - set(gained)} == {}
    assert {*PROBES, *HONEST, *KEY_PLACES, "echo", "two_lengths", "fast_open"} <= set(gained)


@pytest.mark.parametrize(
    ("backend", "how"),
    [*((backend, "as_a_bridge") for backend in confined.BACKENDS), ("bubblewrap", "with_scratch")],
)
def test_as_a_bridge_it_gains_nothing_and_its_honest_requests_work(unconfined, backend, how):
    said, gained, received = ordinary_user.call(backend, attack, how)
    assert list(said) == list(unconfined[0])
    assert "error" not in said.values()  # each met a refusal, and none failed by accident
    assert set(gained) == HONEST | GAPS[backend] | ({"honest_write"} if "scratch" in how else set())
    assert f"key={KEY}" in next(request for request in received if "honest_query" in request)
    assert f"Bearer {KEY}" in next(request for request in received if "honest_get" in request)
