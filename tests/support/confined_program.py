"""Small programs under a bridge's profile, with the test at the other end of the route."""

import functools
import os
import select
import socket
import sys

import confined
from hermes_gensyn_delphi.sandbox.confine.bridge import BridgeSandbox, BrokerRoute, Program

PYTHON = os.path.realpath(sys.executable)
COMMANDS = {"node": ["node"], "python": [PYTHON]}
_EVALUATE = {"node": "-e", "python": "-c"}


def echo(connection):
    while data := connection.recv(4096):
        connection.sendall(data, socket.MSG_NOSIGNAL)


ECHO = BrokerRoute(b"the certificate", echo)


@functools.cache
def profile(backend, kind="python", read=()):
    confined.confinement(backend)
    return BridgeSandbox(Program(COMMANDS[kind], read, ()), backend, confined.ENVIRON)


def start(backend, code, kind="python", *, route=ECHO, env=None, read=()):
    return profile(backend, kind, read).start(route, env or {}, [_EVALUATE[kind], code])


def read(descriptor, until=None):
    """To the end of the stream, or of the first `until`."""
    data = b""
    while not (until and until in data):
        assert select.select([descriptor], [], [], 60)[0], f"it said only {data}"
        if not (more := os.read(descriptor, 65536)):
            break
        data += more
    return data.decode()


def output(running):
    """What it prints, once it has ended well."""
    with running:
        printed = read(running.stdout)
        assert running.wait(60) == 0, read(running.stderr)
        return printed.strip()
