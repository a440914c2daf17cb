"""`bridge run`: a program that is no MCP server, confined, with its streams copied to ours."""

import codecs
import math
import os
import select
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..gate.call import Call
from ..policy.decide import require_bridge
from ..policy.denials import Failure
from ..policy.text import reveal
from ..sandbox.confine.bridge import Running
from . import session
from .pins import declared
from .traffic import Traffic

_CHUNK = 1 << 16


@dataclass(frozen=True)
class Script:
    """Its arguments are the words to add to the bridge's command."""

    bridge: str

    @property
    def name(self) -> str:
        return f"bridge run {self.bridge}"

    def parse(self, words: object) -> object:
        return words

    def scopes(self, words: Sequence[str]) -> tuple[()]:
        return ()

    def answer(self, call: Call, words: Sequence[str]) -> dict[str, Any]:
        policy, trace = call.policy, call.trace
        bridge = declared(policy, self.bridge)
        require_bridge(policy, call.allow, bridge.name)
        profile = session.profile_of(bridge, policy, call.settings)
        traffic = Traffic(bridge, policy, call.runtime, call.upstream.broker)
        with (
            traffic.call(policy, call.allow, math.inf) as tally,
            profile.start(traffic.route, traffic.env, words) as running,
        ):
            trace.allowed = True
            try:
                _copy(running)
            except BrokenPipeError:
                running.kill()  # The reader has left, as `head` does.
            except OSError as error:
                message = f"The output could not be written: {error.strerror}."
                raise Failure("config", message) from None
            finally:
                trace.requests, trace.hosts = tally.requests, list(tally.hosts)
            status = running.wait()
        refused = tally.refusal.message if tally.refusal else None
        return {"status": status, "exceeded": running.exceeded, "refused": refused}


def _copy(running: Running) -> None:
    """Until the program has closed both of its outputs."""
    outputs = {running.stdout: _writer(1), running.stderr: _writer(2)}
    unsent, typing = b"", True
    while outputs:
        poll = select.poll()
        for descriptor in outputs:
            poll.register(descriptor, select.POLLIN)
        if unsent:
            poll.register(running.stdin, select.POLLOUT)
        elif typing:
            poll.register(0, select.POLLIN)
        for descriptor, _ in poll.poll():
            if descriptor in outputs:
                outputs[descriptor](chunk := os.read(descriptor, _CHUNK))
                if not chunk:
                    del outputs[descriptor]
            elif unsent:
                unsent = unsent[os.write(running.stdin, unsent) :]
            elif not (unsent := _typed()):
                typing = False
                running.close_stdin()


def _typed() -> bytes:
    try:
        return os.read(0, _CHUNK)
    except OSError:  # closed before we started, which is no input
        return b""


def _writer(descriptor: int) -> Callable[[bytes], None]:
    """A file or a pipe gets the bytes as they are. A terminal would obey escapes among them."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace") if os.isatty(descriptor) else None

    def write(chunk: bytes) -> None:
        if decoder:
            text = decoder.decode(chunk, final=not chunk).replace("\r\n", "\n").expandtabs()
            chunk = "\n".join(map(reveal, text.split("\n"))).encode()
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]

    return write
