"""Open the broker's two ports inside a new sandbox's network, send them to the host, and exit.

Standard input is bubblewrap's --info-fd, and standard output a socket to the host. A program of
its own, because a process with threads cannot join a user namespace. Nothing of it stays inside.

With arguments, it first mounts a scratch folder. They are a marker inside that folder, the options
of the mount, and the devices that the sandbox has.
"""

import _socket
import ctypes
import os
import sys
import time

_NS_GET_USERNS = 0xB701
_IP_FREEBIND = 15  # bubblewrap may not have brought the loopback interface up yet
_PORTS = ((_socket.SOCK_STREAM, 443), (_socket.SOCK_DGRAM, 53))
_READ_ONLY, _REMOUNT, _BIND = 0x1, 0x20, 0x1000
_INERT = 0x2 | 0x4 | 0x8  # MS_NOSUID, MS_NODEV and MS_NOEXEC, which statvfs reports alike
_PATIENCE = 10.0


def _call(function: str, *arguments: object) -> int:
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)
    if result < 0:
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _sandbox_facts() -> dict[bytes, int]:
    info = b""
    while b"}" not in info:
        if not (more := os.read(0, 4096)):
            raise OSError("bubblewrap made no sandbox")
        info += more
    # A flat object of numbers. Importing json would double the time that this takes.
    words = info.translate(None, b'{}":,').split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def _namespace(facts: dict[bytes, int], kind: str) -> int:
    namespace = os.open(f"/proc/{facts[b'child-pid']}/ns/{kind}", os.O_RDONLY)
    # The process table that we can read may be that of another namespace.
    if os.fstat(namespace).st_ino != facts.get(f"{kind}-namespace".encode()):
        raise OSError(f"the sandbox has no {'network' if kind == 'net' else 'mounts'} of its own")
    return namespace


def _mount_scratch(mounts: int, marker: str, options: str, *devices: str) -> None:
    until = time.monotonic() + _PATIENCE
    # Joining takes us to the root as it is now, and bubblewrap may still be building the new one.
    while _call("setns", mounts, 0) or not os.access(marker, os.F_OK):
        if time.monotonic() > until:
            raise OSError("bubblewrap did not finish the sandbox")
        time.sleep(0.002)
    # Where the host is root, the program owns these, and could change their modes for everyone.
    for device in devices:
        flags = _REMOUNT | _BIND | _READ_ONLY | os.statvfs(device).f_flag & _INERT
        _call("mount", None, device.encode(), None, ctypes.c_ulong(flags), None)
    folder = marker.rpartition("/")[0].encode()
    _call("mount", b"tmpfs", folder, b"tmpfs", ctypes.c_ulong(_INERT), options.encode())


def main(scratch: list[str]) -> None:
    facts = _sandbox_facts()
    network = _namespace(facts, "net")
    mounts = _namespace(facts, "mnt") if scratch else None
    _call("setns", _call("ioctl", network, _NS_GET_USERNS), 0)
    _call("setns", network, 0)
    if mounts is not None:
        try:
            _mount_scratch(mounts, *scratch)
        except OSError as error:
            raise OSError(f"scratch: {error}") from None
    ports = [_socket.socket(_socket.AF_INET, kind) for kind, _ in _PORTS]
    for port, (_, number) in zip(ports, _PORTS, strict=True):
        port.setsockopt(_socket.IPPROTO_IP, _IP_FREEBIND, 1)
        port.bind(("127.0.0.1", number))
    ports[0].listen(64)
    numbers = b"".join(port.fileno().to_bytes(4, sys.byteorder) for port in ports)
    _socket.socket(fileno=1).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except OSError as error:
        os.write(2, f"helper: {error}".encode())
