"""No upstream reply gives an internal error, hidden text, the key, a float or an oversized list.

The whole path is real: TLS to the stand-in on loopback, the broker, a confined Node, the tool.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from ...demo import Reply, Seen, StandIn, samples
from ...policy.networks import NETWORKS
from ...sandbox.egress import broker
from ...tools.catalog import TOOLS
from ...tools.client import Delphi
from ..generate import edits
from ..generate.attacks import Attack
from ..target import CannotRun, Case, Choices, Data, Target, forbid, shorter, smaller
from .results import CALLS, NO_LIMITS, Honest, captured_log, check_result, holds_key

_ONLINE = [call for call in CALLS if "implied_probability" not in call.arguments]
_INHERITED = ("PATH", "HOME", "TMPDIR")


class UpstreamReplies(Target):
    name = "replies"
    share = 27
    watches = (
        "tools/",
        "delphi/",
        "gate/",
        "policy/abi",
        "policy/leaks",
        "sandbox/reader",
        "sandbox/reader",
        "sandbox/egress/broker",
        "sandbox/egress/transport",
    )
    needs = ("tool arguments network edits",)
    shrinks = ()

    def prepare(self) -> None:
        self._log = self.stack.enter_context(captured_log())
        self._upstream = self.stack.enter_context(StandIn())
        self._honest: dict[int, list[Any]] = {}
        home = self.stack.enter_context(tempfile.TemporaryDirectory())
        policy = Path(home, "policy.toml")
        policy.write_text(NO_LIMITS)
        self._environ = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            "HERMES_HOME": home,
            "DELPHI_POLICY": str(policy),
            "DELPHI_WALLET_ADDRESS": samples.WALLET,
            **self._upstream.environ(),
        }
        # One reply's Retry-After would otherwise decide the cases after it.
        self.stack.enter_context(
            mock.patch.object(broker.Broker, "check_pause", lambda *_, **__: None)
        )
        self._delphi = self.stack.enter_context(Delphi.from_env(self._environ))
        first = self._delphi.call(_ONLINE[0].tool, _ONLINE[0].arguments)
        if first.get("error_type") == "config":
            raise CannotRun(first["message"])

    def _call(self, call: Honest, changes: Sequence[Data]) -> str:
        upstream = self._upstream
        self._environ.update(upstream.environ(call.network))
        if call.network == "mainnet":  # Its logs are read once, so no later case would see them.
            self._delphi.runtime.caches().clear()

        def intercept(seen: Seen) -> Reply:
            mine = [each for each in changes if each["reply"] == len(upstream.seen) - 1]
            reply = upstream.answer(seen)
            if not mine or reply.status != 200:
                return reply
            return edits.apply(reply, mine, upstream.world.keys[call.network])

        for record in (upstream.seen, upstream.refused, self._log):
            record.clear()
        upstream.intercept = intercept
        return self._delphi.call_json(call.tool, call.arguments)

    def _replies_to(self, index: int) -> list[Any]:
        if index not in self._honest:
            self._call(_ONLINE[index], ())
            self._honest[index] = [self._upstream.answer(s).json() for s in self._upstream.seen]
        return self._honest[index]

    def generate(self, choices: Choices) -> Case:
        index = choices.below(len(_ONLINE))
        replies, attack = self._replies_to(index), Attack(choices, self.corpus)
        used, changes = [], []
        # Several at once, because a case costs a process.
        for _ in range(choices.pick((1, 2, 3, 5)) if replies else 0):
            number = choices.below(len(replies))
            kind, change = edits.edit(choices, attack, replies[number])
            used.append(kind)
            changes.append({"reply": number, **change})
        return Case(used or ["honest"], {**_ONLINE[index]._asdict(), "edits": changes})

    def check(self, data: Data) -> Iterable[str]:
        call = Honest(data["tool"], data["arguments"], data["network"])
        key, seen = self._upstream.world.keys[call.network], self._upstream.seen
        text = self._call(call, data["edits"])
        result = check_result(text, key, self._log)
        forbid("honest reply refused", not data["edits"] and not result["ok"] and text)
        withheld = result.get("reason") == "secret_in_result"
        forbid("withheld for no secret", withheld and "{KEY" not in str(data["edits"]) and text)

        forbid("unlisted host", self._upstream.refused and self._upstream.refused[0])
        for request in seen:
            strayed = request.host != NETWORKS[call.network].api_host
            forbid("key sent to the wrong host", strayed and holds_key(repr(request), key))
        most = max(g.requests + g.extra_requests for g in TOOLS[call.tool].grants.values())
        forbid("too many requests", len(seen) > most and f"{len(seen)} of {most}")
        return [f"{call.tool}: {'withheld' if withheld else result.get('error_type', 'ok')}"]

    def smaller(self, data: Data) -> Iterator[Data]:
        changes = data["edits"]
        yield from ({**data, "edits": fewer} for fewer in shorter(changes))
        for at, change in enumerate(changes):
            key = "source" if "source" in change else "value"
            for less in smaller(change.get(key)) if "at" in change else ():
                yield {**data, "edits": [*changes[:at], {**change, key: less}, *changes[at + 1 :]]}
