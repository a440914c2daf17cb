"""The real, confined worker keeps just what a shape lists, fits it in its room, and never dies.

A padded case is long enough for the worker's own scanner. Replies are kept as Latin-1 text.
"""

import json
import os
import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any
from unittest import mock

from ... import node as scripts
from ...policy import reads
from ...policy.reads import Query
from ...sandbox import reader
from ...sandbox.confine import Unavailable
from ...sandbox.confine.worker import WorkerFailed
from ...sandbox.fault import UpstreamFault, Violation
from ...sandbox.pool import Pool
from ..generate import documents
from ..generate.attacks import Attack
from ..target import Broken, CannotRun, Case, Choices, Data, Target, forbid
from . import scripted_worker
from .scripted_worker import compact

_SHAPES = {"markets": reads.MARKETS, "market": reads.MARKET, "trades": Query.TRADES.shape}
_PADDING = b" " * 2**20
_CASES_FOR_A_WORKER = 25  # well inside its limit on processor time


def _is_part(got: Any, whole: Any) -> bool:
    """Whether `got` is `whole`, but for values that were dropped."""
    if isinstance(got, dict) and isinstance(whole, dict) and got.keys() == whole.keys():
        return all(_is_part(got[key], whole[key]) for key in got)
    if isinstance(got, list) and isinstance(whole, list) and len(got) == len(whole):
        return all(map(_is_part, got, whole))
    return got in ({}, whole)


class Parser(Target):
    name = "parser"
    share = 8
    watches = ("sandbox/reader",)
    needs = ("shape reply padded room",)
    shrinks = ("reply",)

    def prepare(self) -> None:
        self._pool, self._uses = Pool("auto", os.environ, scripts.WORKER), 0
        self.stack.callback(self._pool.close)
        self._held = self.stack.enter_context(ExitStack())
        try:
            self._pool.ensure()
        except Unavailable as refusal:
            raise CannotRun(str(refusal)) from None

    def generate(self, choices: Choices) -> Case:
        shape = choices.pick(list(_SHAPES))
        text = documents.near(choices, _SHAPES[shape], Attack(choices, self.corpus).text)
        reply = text.encode("utf-8", "backslashreplace")
        if damaged := choices.one_in(5):
            reply = documents.damaged(choices, reply)
        padded = choices.one_in(3)
        room = choices.between(20, 900) if choices.one_in(4) else reads.MAX_FRAME_BYTES
        data = {"shape": shape, "reply": reply.decode("latin-1"), "padded": padded, "room": room}
        return Case(["damaged" if damaged else "odd-values", "padded" if padded else "short"], data)

    def _parse(self, reply: bytes, shape: reads.Fields, room: int) -> Data | None:
        deadline = time.monotonic() + 60
        if self._uses % _CASES_FOR_A_WORKER == 0:
            self._held.close()
            self._worker = self._held.enter_context(self._pool.worker(deadline))
        self._uses += 1
        try:
            with mock.patch.object(reader, "MAX_FRAME_BYTES", room):
                return reader.parse_reply(self._worker, reply, shape, deadline)
        except UpstreamFault:
            return None
        except (WorkerFailed, Violation) as stopped:
            self._uses = 0
            raise Broken("honest worker stopped", stopped.reason) from None

    def check(self, data: Data) -> Iterable[str]:
        reply, shape = data["reply"].encode("latin-1"), _SHAPES[data["shape"]]
        got = self._parse(reply + _PADDING * data["padded"], shape, data["room"])
        try:
            # `int` refuses NaN and Infinity, and `float` reads an integer as Node does.
            document = json.loads(reply.decode(), parse_int=float, parse_constant=int)
        except RecursionError:
            return ["too deep to compare"]
        except ValueError:
            document = None
        if not isinstance(document, dict):
            # The scanner does not check the syntax of what it steps over.
            forbid("malformed reply accepted", got is not None and not data["padded"] and [got])
            return ["malformed"]
        wanted = scripted_worker.kept(document, shape)
        fits = len(compact(wanted)) <= data["room"]
        right = got == wanted if fits else _is_part(got, wanted)
        forbid("reply misread", not right and f"{got!a}, not {wanted!a}")
        return ["whole" if fits else "cut to fit"]
