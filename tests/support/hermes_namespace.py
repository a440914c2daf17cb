"""A network namespace with nothing in it but loopback, for running the real Hermes.

A socket belongs to the namespace that made it, whoever holds it. So a small process in there makes
sockets and hands them out, and the servers that a test starts stay ordinary objects in the test.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading

# Brings loopback up, then answers each byte with a new socket until the test goes away.
KEEPER = """
import fcntl, socket, struct
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
control = socket.socket(fileno=0)
control.send(b"!")
while control.recv(1):
    with socket.socket() as made:
        socket.send_fds(control, [b"!"], [made.fileno()])
"""


class NoNamespace(Exception):
    """This machine cannot make one."""


class Namespace:
    def __init__(self):
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            raise NoNamespace("unshare and nsenter")
        self._lock = threading.Lock()
        self._listeners = []
        as_root = (["--net"], ["--net"])
        as_user = (["--net", "--map-root-user"], ["--net", "--user", "--preserve-credentials"])
        for make, enter in (as_root, as_user):
            if self._start(make):
                self.prefix = [shutil.which("nsenter"), f"--target={self._keeper.pid}", *enter]
                return
        raise NoNamespace("the right to make a network namespace")

    def _start(self, flags):
        self._control, theirs = socket.socketpair()
        with theirs:
            command = ["unshare", *flags, sys.executable, "-I", "-S", "-c", KEEPER]
            self._keeper = subprocess.Popen(command, stdin=theirs, stderr=subprocess.DEVNULL)
        if self._control.recv(1):
            return True
        self.close()
        return False

    def socket(self):
        """A new TCP socket inside the namespace."""
        with self._lock:
            self._control.send(b"?")
            _, (descriptor,), _, _ = socket.recv_fds(self._control, 1, 1)
        os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptor)

    def listen(self, port=0):
        listener = self.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(64)
        self._listeners.append(listener)
        return listener

    def expose(self, port):
        """Make the test's own listener on this loopback port answer inside, on the same port."""
        listener = self.listen(port)

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    spawn(_relay, listener.accept()[0], port)

        spawn(accept)

    def close(self):
        for listener in self._listeners:
            with contextlib.suppress(OSError), listener:
                listener.shutdown(socket.SHUT_RDWR)
        self._control.close()
        self._keeper.wait(30)


def spawn(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def _relay(inside, port):
    with contextlib.suppress(OSError), inside:
        outside = socket.create_connection(("127.0.0.1", port))
        with outside:
            replies = spawn(_copy, outside, inside)
            _copy(inside, outside)
            replies.join()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
