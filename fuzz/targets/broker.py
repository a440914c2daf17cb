"""Nothing but the granted request is ever sent, and the key goes to the API alone.

Both sides misbehave: a tool asks for reads outside its grant, and the worker asks for some too.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from ...policy.contracts import Function
from ...policy.networks import NETWORKS
from ...policy.reads import Query
from ..generate.attacks import Attack
from ..target import Case, Choices, Data, Target, shorter
from .results import captured_log
from .scripted_worker import GRANTS, REST, compact, converse, framed, honest, owners

_ADDRESS = "0x" + "5a" * 20
_SMUGGLED = (
    "../positions",
    "a?b=c&d#e",
    "a\r\nHost: canary.invalid",
    "//canary.invalid",
    "{0}",
    "",
)


def granted_read(choices: Choices, grant_name: str, network: str) -> Data:
    grant = GRANTS[grant_name]
    route = choices.pick(grant.routes).value
    if route in REST:
        return {"route": route, "params": {"address" if route == "market" else "wallet": _ADDRESS}}
    if route != "rpc":
        variables = {"market": _ADDRESS, "first": 1 + choices.below(20)}
        return {"route": route, "query": choices.pick(grant.queries).name, "variables": variables}

    if grant.logs and choices.one_in(2):
        if choices.one_in(3):
            return {"route": route, "block": choices.pick((None, 0, 2**40))}
        listed, first = NETWORKS[network], choices.pick((0, 1, 2**40))
        last = first + choices.pick((0, 1, listed.log_blocks - 1))
        return {
            "route": route,
            "logs": [network, choices.below(len(listed.deployments)), first, last],
        }

    def call() -> list[Any]:
        function = choices.pick(grant.functions)
        words = choices.several(lambda: choices.pick((0, 1, 2**256 - 1)), 0, 2)
        return [choices.pick(owners(network, function)), function.name, words]

    return {"route": route, "calls": choices.several(call, 1, 3)}


def _stray(choices: Choices, read: Data, attack: Attack) -> tuple[str, Data]:
    """The read as a faulty tool might make it."""
    if choices.one_in(3):
        grant, network = choices.pick(list(GRANTS)), choices.pick(list(NETWORKS))
        return "another-grant", granted_read(choices, grant, network)
    if "logs" in read:
        network, number, first, last = read["logs"]
        ends = (first - 1, last + 1, first + NETWORKS[network].log_blocks, 2**53)
        return "other-range", {**read, "logs": [network, number, first, choices.pick(ends)]}
    if "block" in read:
        return "other-logs", {"route": "rpc", "logs": [choices.pick(list(NETWORKS)), 0, 0, 0]}
    if "calls" in read:
        function, network = choices.pick(list(Function)), choices.pick(list(NETWORKS))
        to = choices.pick([*owners(network, choices.pick(list(Function))), _ADDRESS])
        return "extra-call", {**read, "calls": [*read["calls"], [to, function.name, []]]}
    if "query" in read and choices.one_in(2):
        return "other-query", {**read, "query": choices.pick(list(Query)).name}
    # A lone surrogate is no argument's value: the `arguments` target holds the tools to that.
    text = attack.text().encode("utf-8", "replace").decode()
    value = choices.pick((text, *_SMUGGLED))
    part = "params" if "params" in read else "variables"
    return "smuggled-value", {**read, part: {**read[part], next(iter(read[part])): value}}


class Requests(Target):
    name = "broker"
    share = 8
    watches = (
        "policy/grants",
        "policy/reads",
        "policy/abi",
        "sandbox/reader",
        "sandbox/egress/broker",
    )
    needs = ("grant network turns",)
    shrinks = ()

    def prepare(self) -> None:
        self._log = self.stack.enter_context(captured_log())

    def generate(self, choices: Choices) -> Case:
        grant, network = choices.pick(list(GRANTS)), choices.pick(list(NETWORKS))
        turns, used = [], []
        for _ in range(choices.between(1, min(GRANTS[grant].requests, 4) + 1)):
            turn: Data = {"read": granted_read(choices, grant, network)}
            if choices.one_in(3):
                kind, turn["read"] = _stray(choices, turn["read"], Attack(choices, self.corpus))
                used.append(kind)
            if choices.one_in(6):
                turn["request"] = compact(
                    {"request": granted_read(choices, grant, network)}
                ).decode()
                used.append("worker-asks")
            turns.append(turn)
        if len(turns) > GRANTS[grant].requests:
            used.append("one-too-many")
        return Case(used or ["honest"], {"grant": grant, "network": network, "turns": turns})

    def check(self, data: Data) -> Iterable[str]:
        self._log.clear()
        said = (t.get("request", "").encode("latin-1") or honest(t["read"]) for t in data["turns"])
        stream = b"".join(map(framed, said))
        reads = [turn["read"] for turn in data["turns"]]
        return [converse(data["grant"], data["network"], reads, stream)]

    def smaller(self, data: Data) -> Iterator[Data]:
        return ({**data, "turns": fewer} for fewer in shorter(data["turns"]))
