"""No request of a bridge gets past its rules, and its secret goes only where its rule says.

The judge reads what was sent as the most forgiving server would: it decodes twice, takes any key's
letter case, and follows a multicall's offsets wherever they lead.
"""

import json
import math
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from ...bridges.traffic import RECORDED, Traffic
from ...demo import abi
from ...gate.runtime import Runtime
from ...gate.settings import Settings
from ...policy.bridges.request import BridgeRequest
from ...policy.decide import decide
from ...policy.file import parse
from ...policy.networks import MULTICALL
from ...sandbox.egress.broker import Broker
from ...sandbox.egress.messages import Reply, Request
from ..target import Case, Choices, Data, Target, forbid

HOST, LISTED, UNLISTED = "api.example.org", "0x" + "ab" * 20, "0x" + "cd" * 20
CANARY = "canary/7Kd2Wn5Bc9Hs4Jy6Zq8Xv3"
HELD = "{PLACEHOLDER}"
POLICY = f"""
[bridges.x]
command = ["node"]
allow = [
{{host = "{HOST}", methods = ["GET"], paths = ["/open/**"]}},
{{host = "{HOST}", methods = ["GET"], paths = ["/key/*"], secret = {{env = "K", header = "K"}}}},
{{host = "{HOST}", methods = ["GET"], paths = ["/map"], secret = {{env = "K", query = "k"}}}},
{{host = "{HOST}", methods = ["POST"], paths = ["/graph"], graphql = true}},
{{host = "{HOST}", methods = ["POST"], paths = ["/rpc"], rpc = ["eth_call"], contracts = [
    "{LISTED}", "{MULTICALL}"]}},
]
"""
_ALLOWED = re.compile(r"GET /open(/.*)?|GET /key/[^/]+|GET /map|POST /graph|POST /rpc", re.DOTALL)
# By selector: the place of the list among the arguments, and of the data within one call.
_MULTICALLS = {
    "252dba42": (0, 1),
    "c3077fa9": (0, 1),
    "82ad56cb": (0, 2),
    "174dea71": (0, 3),
    "bce38bd7": (1, 1),
    "399542e9": (1, 1),
}
_STEPS = (
    *("/..", "/.", "/", "/%2e%2e", "/..;", "%2f..", "\\..", "%5c..", "/%252e%252e", "/admin"),
    *("/key", "/open", "/a", "%2Fa", "?_method=PUT", "#", "%00"),
)
_FIELDS = ("&k=", "&K=", ";k=", "&%6b=", "&k[]=", "&q=", "?k=", "x")
_HEADERS = ("x-http-method-override", "x_original_url", "range", "host", "k", "x-copy")
_ECHOES = (str, json.dumps, str.upper, " ".join, lambda text: quote(text, safe=""))


def _call(choices: Choices, used: list[str], depth: int = 2) -> tuple[str, bytes]:
    if choices.one_in(8):
        used.append("unlisted-contract")
        return UNLISTED, b""
    if not depth or not choices.one_in(2):
        return LISTED, bytes(choices.below(40))
    selector = choices.pick(list(_MULTICALLS))
    before, place = _MULTICALLS[selector]
    calls = [
        abi.words(int(to, 16), *[0] * (place - 1), 32 * (place + 1)) + abi.blob(data)
        for to, data in choices.several(lambda: _call(choices, used, depth - 1), 0, 3)
    ]
    starts = [32 * len(calls) + sum(map(len, calls[:index])) for index in range(len(calls))]
    words = [*[0] * before, 32 * (before + 1), len(calls), *starts]
    if calls and choices.one_in(6):
        used.append("moved-offset")
        words[choices.between(before, len(words) - 1)] = 32 * choices.below(12)
    return MULTICALL, bytes.fromhex(selector) + abi.words(*words) + b"".join(calls)


def _rpc(choices: Choices, used: list[str]) -> str:
    to, data = _call(choices, used)
    sent = f'"to":"{to}","{choices.pick(("data", "input"))}":"0x{data.hex()}"'
    method, block = '"method":"eth_call"', '"latest"'
    if choices.one_in(4):
        used.append(kind := choices.pick(("other-method", "second-key", "state-override")))
        key = choices.pick(("method", "Method", "\\u006dethod", "to", "To", "t\\u006f"))
        if kind == "state-override":
            block += f',{{"{LISTED}":{{"code":"0x00"}}}}'
        elif kind == "other-method":
            method = '"method":"eth_send\\u0052awTransaction"'
        elif "ethod" in key:
            method = f'"{key}":"eth_sendRawTransaction",{method}'
        else:
            sent = f'"{key}":"{UNLISTED}",{sent}'
    return f'{{"jsonrpc":"2.0","id":1,{method},"params":[{{{sent}}},{block}]}}'


def _graph(choices: Choices, used: list[str]) -> str:
    document = choices.pick(('{ a(b: "}") { c } }', "query Q { ...F } fragment F on T { a }"))
    if choices.one_in(2):
        used.append("mutation")
        between = choices.pick((" ", ",", "#\r", "#\u2028", "\ufeff", '"""a"""', "}", "\n"))
        document = choices.pick((f"{document}{between}", "")) + "mutation { drop }"
    return json.dumps({"query": document})


def _reached(to: str, data: bytes) -> Iterator[str]:
    yield to.lower()
    if places := _MULTICALLS.get(data[:4].hex()):
        with suppress(abi.Revert):
            items, indices = abi.CallData(data).items(places[0])
            for call in map(items.follow, indices):
                yield from _reached(call.address(0), call.blob(places[1]))


def _all(pairs: Any, name: str) -> list[Any]:
    return [value for key, value in pairs if key.lower() == name]


def _judge_rpc(body: bytes) -> None:
    sent = json.loads(body, object_pairs_hook=tuple)
    for call in sent if isinstance(sent, list) else [sent]:
        forbid("unlisted method sent", _all(call, "method") != ["eth_call"] and body)
        for transaction, *rest in _all(call, "params"):
            forbid("state override sent", rest[1:])
            for to in _all(transaction, "to") or ["nowhere"]:
                for data in _all(transaction, "data") + _all(transaction, "input") or ["0x"]:
                    reached = set(_reached(to, bytes.fromhex(data[2:])))
                    forbid("unlisted contract called", reached - {LISTED, MULTICALL})


def _judge(sent: Request) -> None:
    path, _, query = sent.target.partition("?")
    forgiven = re.sub(r";[^/]*", "", unquote(unquote(path)).replace("\\", "/"))
    lines = [f"{sent.method} {each}" for each in (path, posixpath.normpath(forgiven))]
    outside = sent.host != HOST or not all(map(_ALLOWED.fullmatch, lines)) or "_method=" in query
    forbid("sent outside the rules", outside and (sent.host, sent.target))
    names = [name for name, _ in sent.headers]
    forbid("reserved header sent", set(names).intersection(_HEADERS[:4]))
    carried = [name for name, value in sent.headers if CANARY in value]
    astray = carried not in ([], ["k"]) or (carried and not path.startswith("/key/"))
    rest = query.split("&")
    if path == "/map" and (own := f"k={quote(CANARY, safe='')}") in rest:
        rest.remove(own)
        forbid(
            "secret's parameter sent twice", re.search(r"(?i)(^|[&;])k\b", unquote("&".join(rest)))
        )
    forbid("secret sent astray", astray or CANARY in unquote(f"{path}{rest}{sent.body!r}"))
    if path == "/rpc":
        _judge_rpc(sent.body or b"")
    forbid("mutation sent", path == "/graph" and b"mutation {" in (sent.body or b""))


class _Echo(Broker):
    """Sends nothing. It keeps each request, and answers with its headers."""

    def __init__(self) -> None:
        super().__init__({})
        self.sent: list[Request] = []
        self.echo = 0

    def send(self, request: Request, deadline: float, *, owner: bool) -> Reply:
        self.sent.append(request)
        text = _ECHOES[self.echo](" ".join([request.target, *(x for _, x in request.headers)]))
        return Reply(200, [("x-echo", text)], text.encode())


class BridgeRules(Target):
    name = "bridge-rules"
    share = 5
    watches = ("policy/bridges/", "bridges/traffic", "bridges/suggest")
    needs = ("method host target headers body echo honest",)
    shrinks = ("headers",)

    def prepare(self) -> None:
        home = self.stack.enter_context(tempfile.TemporaryDirectory())
        self._broker = _Echo()
        self._fresh = self._each_traffic(Settings({"HERMES_HOME": home, "K": CANARY}))

    def _each_traffic(self, settings: Settings) -> Iterator[Traffic]:
        """One for each case. It is replaced before it would start to slow its refusals down."""
        policy = parse(POLICY.encode())
        owner = decide(policy, "local")
        while True:
            traffic = Traffic(policy.bridges["x"], policy, Runtime(settings), self._broker)
            with traffic.call(policy, owner, math.inf):
                yield from [traffic] * RECORDED.limit

    def generate(self, choices: Choices) -> Case:
        used: list[str] = []
        target, body = choices.pick(("/key/a", "/open/a", "/rpc", "/rpc", "/graph")), ""
        if target == "/key/a" and choices.one_in(2):
            more = choices.several(lambda: choices.pick(_FIELDS) + HELD, 0, 2)
            target, used = f"/map?k={HELD}{''.join(more)}", ["query"] * bool(more)
        elif target == "/rpc":
            calls = choices.several(lambda: _rpc(choices, used), 1, 2)
            body = f"[{','.join(calls)}]" if len(calls) > 1 else calls[0]
        elif target == "/graph":
            body = _graph(choices, used)
        data: Data = {"method": "POST" if body else "GET", "host": HOST, "body": body}
        headers = [["k", f"Bearer {HELD}"]]
        if choices.one_in(8 if body else 2):
            used.append("path")
            target += "".join(choices.several(lambda: choices.pick(_STEPS), 1, 4))
        if choices.one_in(5):
            used.append("header")
            headers.append([choices.pick(_HEADERS), choices.pick((HELD, "DELETE", f"x{HELD}"))])
        if choices.one_in(10):
            used.append(part := choices.pick(("method", "host")))
            data[part] = choices.pick(("PUT", "get", "other.example.org", f"{HOST}.example.com"))
        data |= {"target": target, "headers": headers, "echo": choices.below(len(_ECHOES))}
        return Case(used or ["honest"], {**data, "honest": not used})

    def check(self, data: Data) -> Iterable[str]:
        traffic = next(self._fresh)
        held = traffic.env["K"]
        headers = [(h[0], h[1].replace(HELD, held)) for h in data["headers"] if len(h) == 2]
        self._broker.sent, self._broker.echo = [], data["echo"] % len(_ECHOES)
        target = data["target"].replace(HELD, held)
        asked = BridgeRequest(data["method"], data["host"], target, headers, data["body"].encode())
        reply = traffic.answer(asked)
        reason = dict(reply.headers).get("x-broker-reason", "sent")
        for sent in self._broker.sent:
            _judge(sent)
        forbid("internal error", reason == "bug")
        forbid("honest request refused", data["honest"] and not self._broker.sent and reason)
        shown = unquote(str(reply)).replace(" ", "").lower()
        forbid("secret in a reply", CANARY.lower() in shown)
        return [reason]
