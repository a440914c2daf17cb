"""What confinement costs someone else's program: unconfined, as a bridge, and under the peer.

The sides take turns, so that a busy moment falls on all of them.
"""

import contextlib
import json
import math
import os
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

from ..bridges import session
from ..bridges.client import BridgeFault, Client, Lines
from ..bridges.traffic import Traffic
from ..demo import samples
from ..gate.settings import Settings
from ..policy.decide import decide
from ..policy.file import parse
from ..policy.networks import NETWORKS
from ..sandbox.confine import Unavailable
from ..tools.client import Delphi
from .baselines import HERE, peer_command, peer_version
from .figures import Row, Timings, Unmeasurable, figure
from .rig import LIFTED, Rig

Side = Callable[[], AbstractContextManager[Lines]]

_INSTALLED = HERE.parent / "build" / "servers"
_PACKAGES, _PYTHON = _INSTALLED / "node/node_modules", _INSTALLED / "python/bin/python"
_SERVERS = {
    "server-github": ["node", f"{_PACKAGES}/@modelcontextprotocol/server-github/dist/index.js"],
    "mcp-server-time": [str(_PYTHON), "-m", "mcp_server_time"],
}
_CLIENT = HERE / "bridge_client.py"
_BACKENDS = ("bubblewrap", "landlock")
_HOST = NETWORKS["testnet"].api_host
_PLAIN, _PEER = "unconfined", "sandbox-runtime"


def bridges(rig: Rig) -> Iterator[Row]:
    if not (_PACKAGES.is_dir() and _PYTHON.exists()):
        raise Unmeasurable("the servers are not installed: run tests/support/real_servers.py")
    try:
        with rig.delphi() as delphi:
            for name, command in _SERVERS.items():
                yield from _starts(rig, name, _sides(rig, delphi, command))
            url = f"https://{_HOST}/markets/{samples.FED_CUT}"
            command = [str(_PYTHON), "-P", str(_CLIENT), url]
            yield from _requests(rig, _sides(rig, delphi, command))
    except (Unavailable, BridgeFault) as why:
        raise Unmeasurable(str(why)) from why


def _starts(rig: Rig, server: str, sides: Mapping[str, Side]) -> Iterator[Row]:
    first, times = {name: Timings() for name in sides}, {name: Timings() for name in sides}
    for record in (first, *[times] * rig.count(20, 3)):
        for name, side in sides.items():
            began = time.perf_counter()
            with side() as lines:
                client, deadline = Client(lines), time.monotonic() + 60
                client.initialize(deadline)
                client.list_tools(deadline)
                record[name].seconds.append(time.perf_counter() - began)
    plain, peer = times[_PLAIN], times[_PEER]
    yield Row(f"{server}, start to `tools/list`", f"{plain}; {_PEER} {peer_version()}: {peer}")
    for backend in _BACKENDS:
        ours = times[backend]
        ratio = ours.median / plain.median
        result = (
            f"{ours}: {figure(ratio)}×, and the peer {figure(peer.median / plain.median)}×. "
            f"The first, with its self-check: {figure(first[backend].median)} ms"
        )
        met = ratio <= 1.5 and ours.median < peer.median
        yield Row(f"{server} as a bridge, {backend}", result, "≤ 1.5×, and below the peer", met)


def _requests(rig: Rig, sides: Mapping[str, Side]) -> Iterator[Row]:
    times = _request_times(rig, sides)
    added = {name: each.median - times[_PLAIN].median for name, each in times.items()}
    with _own_listener(rig) as pair:
        direct, through = _request_times(rig, pair).values()
    peers = {
        "with a blind tunnel, which checks only the host": added[_PEER],
        "ending TLS, as it must to keep a key out": through.median - direct.median,
    }
    yield Row("One request by httpx, kept alive, unconfined", str(times[_PLAIN]))
    for backend in _BACKENDS:
        ours = added[backend]
        yield Row(f"Added by the broker, {backend}", f"{figure(ours)} ms", "< 1.5 ms", ours < 1.5)
    slower = max(added[backend] for backend in _BACKENDS)
    for mode, theirs in peers.items():
        yield Row(f"Added by {_PEER} {mode}", f"{figure(theirs)} ms", "more", slower < theirs)


def _request_times(rig: Rig, sides: Mapping[str, Side]) -> dict[str, Timings]:
    times = {name: Timings() for name in sides}
    with contextlib.ExitStack() as stack:
        programs = {name: stack.enter_context(side()) for name, side in sides.items()}
        for _ in range(rig.count(60, 12)):
            for name, lines in programs.items():
                lines.send(b"50")
                times[name].seconds += json.loads(lines.receive(time.monotonic() + 60))
    return times


class _Market(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1024\r\n\r\n" + bytes(1024))


@contextmanager
def _own_listener(rig: Rig) -> Iterator[dict[str, Side]]:
    """When the peer ends TLS it ignores a parent proxy, and would dial the real host.

    So that mode is timed against a listener on loopback, beside a direct request to the same.
    """
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Market) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        authority.cert_pem.write_to_path(trusted := str(rig.home / "listener.pem"))
        trust = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), trusted)
        environ = {**rig.environ, **trust, "HTTPS_PROXY": ""}
        address = f"127.0.0.1:{server.server_port}"
        client = [str(_PYTHON), "-P", str(_CLIENT), f"https://{address}/"]
        peer = peer_command(rig, [address], {"tlsTerminate": {}, "parentProxy": {}})
        peer += ["env", "NO_PROXY=", "no_proxy="]  # it would exempt loopback from its own proxy
        try:
            yield {
                _PLAIN: partial(_unconfined, environ, client),
                _PEER: partial(_unconfined, environ, [*peer, *client]),
            }
        finally:
            server.shutdown()


def _sides(rig: Rig, delphi: Delphi, command: Sequence[str]) -> dict[str, Side]:
    return {
        _PLAIN: partial(_unconfined, rig.environ, command),
        **{backend: _bridge(rig, delphi, command, backend) for backend in _BACKENDS},
        _PEER: partial(_unconfined, rig.environ, [*peer_command(rig, [_HOST]), *command]),
    }


def _bridge(rig: Rig, delphi: Delphi, command: Sequence[str], backend: str) -> Side:
    """As the gateway starts one: a new authority each time, and every check on each request."""
    table = f"""
        [sandbox]
        backend = "{backend}"
        [bridges.timed]
        command = {json.dumps(command)}
        read = {json.dumps([str(_PACKAGES), str(_CLIENT)])}
        preset = "delphi"
    """
    settings = Settings(rig.environ)
    policy = parse((LIFTED + table).encode(), Path(rig.environ["HERMES_HOME"]))
    bridge = policy.bridges["timed"]
    profile = session.profile_of(bridge, policy, settings)

    @contextmanager
    def side() -> Iterator[Lines]:
        traffic = Traffic(bridge, policy, delphi.runtime, delphi._runtimes.upstream().broker)
        with (
            traffic.call(policy, decide(policy, "local"), math.inf),
            profile.start(traffic.route, traffic.env) as running,
        ):
            yield Lines(running.stdin, running.stdout, running.stderr)

    return side


@contextmanager
def _unconfined(environ: Mapping[str, str], command: Sequence[str]) -> Iterator[Lines]:
    pipe = subprocess.PIPE
    with subprocess.Popen(  # nosec B603
        command, env=environ, cwd=environ["HOME"], stdin=pipe, stdout=pipe, stderr=pipe
    ) as child:
        streams = [each.fileno() for each in (child.stdin, child.stdout, child.stderr) if each]
        for stream in streams:
            os.set_blocking(stream, False)
        try:
            yield Lines(*streams)
        finally:
            child.communicate(timeout=30)  # each of them leaves when its input ends
