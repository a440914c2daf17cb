"""Whatever a worker writes, it is read as the frames that it is, or refused in our own words.

One kind of case holds `Worker` to a model of the framing. The other forges or damages the answer
to a read, which is accepted only if it has the shape that was asked for. Bytes are Latin-1 text.
"""

import time
from collections.abc import Iterable
from unittest import mock

from ...policy.networks import NETWORKS
from ...sandbox.confine import worker as worker_module
from ...sandbox.confine.worker import WorkerFailed, WorkerTimeout
from ..corpus import CANARY
from ..generate import documents
from ..target import Case, Choices, Data, Target, forbid
from .broker import granted_read
from .results import captured_log
from .scripted_worker import GRANTS, converse, framed, honest, read_of, scripted, unframed

_GREETING = framed(b"v22.1.0") + framed(b"ready")
_GREETING_LIMIT = 64
_STALL_SECONDS = 0.002


def _model(stream: bytes, limit: int) -> tuple[list[bytes], str]:
    """The frames that follow the greeting, and why there are no more."""
    frames: list[bytes] = []
    while len(stream) >= 4:
        if int.from_bytes(stream[:4], "big") > (limit if len(frames) >= 2 else _GREETING_LIMIT):
            return frames[2:], "flood"
        if not (whole := unframed(stream)[0]):
            break
        frames.append(whole[0])
        stream = stream[4 + len(whole[0]) :]
        if len(frames) == 2 and frames[1] != b"ready":
            return [], "protocol"
    return frames[2:], "ended"


def _check_framing(data: Data) -> str:
    stream, limit, stalls = data["stream"].encode("latin-1"), data["limit"], data["stalls"]
    got: list[bytes] = []
    with (
        mock.patch.object(worker_module, "_CHUNK", data["chunk"]),
        scripted(stream, data["stderr"].encode("latin-1"), stalls=stalls) as (worker, _),
    ):
        deadline = time.monotonic() + (_STALL_SECONDS if stalls else 60)
        try:
            worker.await_ready(deadline)
            while len(got) <= len(stream):
                got.append(worker.receive(limit, deadline))
            ending, message = "endless", ""
        except WorkerFailed as failure:
            ending, message = failure.reason, str(failure)
        except WorkerTimeout as timeout:
            ending, message = "timeout", str(timeout)
    forbid("worker's words repeated", CANARY in message + ending and message)
    frames, why = _model(stream, limit)
    if stalls and ending == "timeout":  # on a busy machine that can come at any point
        frames, why = frames[: len(got)], ending
    forbid("frames misread", got != frames and f"{got!a}, not {frames!a}")
    same = ending == why or (why == "ended" and ending in ("died", "memory"))
    forbid("wrong ending", not same and f"{ending}, not {why}")
    return ending


def _framing(choices: Choices) -> Case:
    limit = choices.pick((16, 0, 1, 255, 256, 700))
    used = []

    def part() -> bytes:
        used.append(choices.pick(("whole-frames", "at-the-limit", "false-length", "noise")))
        match used[-1]:
            case "whole-frames":
                return framed(choices.pick((CANARY.encode(), choices.raw(12))))
            case "at-the-limit":
                return framed(b"x" * (limit + choices.below(2)))
            case "false-length":
                return choices.pick((2**32 - 1, 2**31, 2**24, limit, 3)).to_bytes(4, "big")
        return choices.raw(8)

    greeting = _GREETING
    if choices.one_in(4):
        used.append("false-greeting")
        false = framed(choices.raw(70)) + framed(choices.pick((b"ready", CANARY.encode())))
        greeting = choices.pick((false, documents.damaged(choices, greeting)))
    stream = greeting + b"".join(choices.several(part, 1, 4))
    stalls = choices.one_in(20)
    data = {
        "stream": stream.decode("latin-1"),
        "stderr": choices.pick(("", CANARY, f"out of memory {CANARY}", "\xff\x1b[2J")),
        "limit": limit,
        "chunk": choices.pick((65536, 1, 3, 7)),
        "stalls": stalls,
    }
    return Case([*used, "stall"] if stalls else used, data)


def _conversation(choices: Choices) -> Case:
    grant, network = choices.pick(list(GRANTS)), choices.pick(list(NETWORKS))
    read = granted_read(choices, grant, network)
    frames = [honest(read)]
    kind = choices.pick(("damaged-stream", "damaged-frame", "out-of-turn", "false-answer"))
    if kind == "damaged-frame":
        frames = [documents.damaged(choices, frames[0])]
    elif kind == "out-of-turn":
        frames = choices.several(lambda: choices.pick([*frames, b"", b"null", b"ready"]), 0, 4)
    elif kind == "false-answer":
        frames = [documents.near(choices, read_of(read).shape, lambda: CANARY).encode()]
    stream = b"".join(map(framed, frames))
    if kind == "damaged-stream":
        stream = documents.damaged(choices, stream)
    data = {"grant": grant, "network": network, "read": read, "stream": stream.decode("latin-1")}
    return Case([kind], data)


class Frames(Target):
    name = "frames"
    share = 7
    watches = ("sandbox/confine/worker", "sandbox/reader")
    needs = ("stream stderr limit chunk stalls", "grant network read stream")
    shrinks = ("stream", "stderr")

    def prepare(self) -> None:
        self._log = self.stack.enter_context(captured_log())

    def generate(self, choices: Choices) -> Case:
        return _conversation(choices) if choices.one_in(2) else _framing(choices)

    def check(self, data: Data) -> Iterable[str]:
        self._log.clear()
        if "read" not in data:
            return [_check_framing(data)]
        stream = data["stream"].encode("latin-1")
        ending = converse(data["grant"], data["network"], [data["read"]], stream)
        forbid(
            "worker's words repeated", any(CANARY in line for line in self._log) and "in the log"
        )
        return [ending]
