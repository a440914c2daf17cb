"""A bridge under bubblewrap: a root that holds only its view, a network that holds only us."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from .. import seccomp
from ..backend import Launch
from ..bubblewrap import Bwrap
from ..node import library_path
from . import limits, syscalls
from .backend import Handover, Join, receive
from .route import Exchange
from .view import DEVICES, SCRATCH, View

_HELPER = Path(__file__).with_name("namespace_helper.py")
_CERTIFICATE = "/broker.pem"
# The helper mounts the scratch folder over this one, since bubblewrap cannot limit the files in it.
_UNMOUNTED = f"{SCRATCH}/unmounted"
_SCRATCH = (
    _UNMOUNTED,
    f"size={limits.SCRATCH_BYTES},nr_inodes={limits.SCRATCH_FILES},mode=0700",
    *map(str, DEVICES),
)


class Namespaces(Bwrap):
    name: ClassVar[str] = "bubblewrap"
    gaps: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        self._machine = seccomp.native_machine()
        self._filter = syscalls.program(self.name, self._machine)
        self._helper_environment = library_path(environ)

    def launch(self, view: View, certificate: bytes, handover: Handover) -> tuple[Launch, Join]:
        # bubblewrap tells the helper which process it made, and then waits for our word.
        tells, hears = handover.pair()
        go, waits = handover.pair()
        ours, helpers = handover.pair()
        rules = syscalls.program_with_scratch(self._machine) if view.scratch else self._filter
        options = [
            *_mounts([*view.executables, *view.readable]),
            *("--file", str(handover.give_file(certificate)), _CERTIFICATE),
            *(("--dir", _UNMOUNTED) if view.scratch else ()),
            *("--remount-ro", "/", "--chdir", str(view.folder)),
            *("--seccomp", str(handover.give_file(rules))),
            *("--info-fd", str(handover.give(tells.fileno()))),
            *("--block-fd", str(handover.give(waits.fileno()))),
        ]
        for name, value in view.environment(_CERTIFICATE).items():
            options += ["--setenv", name, value]
        tells.close()
        # In a file, because any user of the machine can read a command line.
        hidden = handover.give_file(b"".join(os.fsencode(option) + b"\0" for option in options))
        argv = [*self.isolation(), "--args", str(hidden), "--"]
        argv += view.interpreter.argv(view.arguments)

        helper = subprocess.Popen(  # nosec B603
            [sys.executable, "-I", "-S", "-B", str(_HELPER), *(_SCRATCH if view.scratch else ())],
            stdin=hears.fileno(),
            stdout=helpers.fileno(),
            stderr=helpers.fileno(),
            env=self._helper_environment,
            cwd="/",
            start_new_session=True,
        )
        handover.cleanup.callback(helper.wait)
        handover.cleanup.callback(helper.kill)
        helpers.close()

        def join(exchange: Exchange) -> None:
            door, names = (socket.socket(fileno=number) for number in receive(ours, 2))
            door.setblocking(False)
            exchange.watch(door, lambda: _admit(door, exchange))
            exchange.resolve(names)
            go.send(b".", socket.MSG_NOSIGNAL)

        return Launch(argv, descriptors=handover.given(), supervised=True), join


def _admit(door: socket.socket, exchange: Exchange) -> None:
    connection, _ = door.accept()
    if exchange.has_room():
        exchange.connect(connection)
    else:
        connection.close()


def _mounts(paths: Iterable[Path]) -> Iterator[str]:
    """Each path under its own name, with the symbolic links that lead to it."""
    links: dict[str, str] = {}
    real = {_follow(str(path), links) for path in paths}
    folders = tuple(f"{path}/" for path in real)
    for path in sorted(real):
        if not path.startswith(folders):
            yield from ("--dev-bind" if path.startswith("/dev/") else "--ro-bind", path, path)
    for link, target in links.items():
        if not link.startswith(folders):
            yield from ("--symlink", target, link)


def _follow(path: str, links: dict[str, str]) -> str:
    """The real path. The links on the way are added to `links`."""
    real, ahead = "", path.split("/")
    for _ in range(4096):  # a loop of links ends here, and bubblewrap then refuses the path
        if not ahead:
            break
        step = ahead.pop(0)
        if step == "..":
            real = real.rpartition("/")[0]
        elif step not in ("", "."):
            try:
                target = links[f"{real}/{step}"] = os.readlink(f"{real}/{step}")  # noqa: PTH115
            except OSError:
                real = f"{real}/{step}"
            else:
                real = "" if target.startswith("/") else real
                ahead[:0] = target.split("/")
    return path if ahead else real
