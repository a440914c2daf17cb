"""A bridge's `Traffic` on a loopback listener, with the test itself as the program."""

import http.client
import json
import math
import socket
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from hermes_gensyn_delphi.bridges.traffic import Traffic
from hermes_gensyn_delphi.gate.runtime import Runtime
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import parse
from hermes_gensyn_delphi.sandbox.egress.broker import Broker


class Got(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def reason(self):
        return self.headers.get("x-broker-reason")

    def json(self):
        return json.loads(self.body)


class Dialer(ExitStack):
    """Inside a call of `caller` to the bridge `x`, until `end_call`."""

    def __init__(self, policy, environ, caller="local", quotas=None):
        super().__init__()
        self.settings = Settings(environ)
        home = Path(environ["HERMES_HOME"])
        self.policy = parse(f'{policy}\n[audit]\nfile = "audit.jsonl"'.encode(), home)
        runtime = Runtime(self.settings)
        runtime.quotas = self.quotas = quotas or runtime.quotas
        self.broker = self.enter_context(closing(Broker(environ)))
        self.traffic = Traffic(self.policy.bridges["x"], self.policy, runtime, self.broker)
        self.env = self.traffic.env
        self.tls = ssl.create_default_context(cadata=self.traffic.route.certificate.decode())
        self.tls.verify_flags |= ssl.VERIFY_X509_STRICT
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()
        self.allow = decide(self.policy, caller)
        call = self.enter_context(ExitStack())
        self.tally = call.enter_context(self.traffic.call(self.policy, self.allow, math.inf))
        self.end_call = call.close

    def _accept(self):
        with suppress(OSError):
            while connection := self.listener.accept()[0]:
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.traffic.route.serve(connection)

    def plain(self):
        return self.enter_context(socket.create_connection(self.listener.getsockname(), 30))

    def dial(self, host):
        return self.enter_context(self.tls.wrap_socket(self.plain(), server_hostname=host))

    def connect(self, host):
        connection = http.client.HTTPConnection(host)
        connection.sock = self.dial(host)
        return connection

    def ask(self, method, url, headers=None, body=None):
        """`url` has no scheme. A body that is not bytes is sent as JSON."""
        host, slash, target = url.partition("/")
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(self.connect(host)) as connection:
            connection.request(method, slash + target, data, headers or {})
            return got(connection.getresponse())

    def raw(self, host, data):
        with self.dial(host) as connection:
            connection.sendall(data)
            reply = http.client.HTTPResponse(connection)
            reply.begin()
            return got(reply)

    def events(self):
        file = self.policy.audit.file
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def got(reply):
    headers = {name.lower(): value for name, value in reply.getheaders()}
    return Got(reply.status, headers, reply.read())
