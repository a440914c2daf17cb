"""The real `Reader`, `Broker` and grants, between a scripted worker and a wire that only records.

What an honest worker says, and what may be sent, is worked out here from the case, not by the
product.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import parse_qsl, quote, urljoin, urlsplit

from ...policy.contracts import ContractCall, Event, Function
from ...policy.grants import Grant
from ...policy.networks import MULTICALL, NETWORKS, Route
from ...policy.reads import (
    BlockRead,
    ChainRead,
    Fields,
    GraphRead,
    Listed,
    LogRead,
    Query,
    Read,
    RestRead,
    Shape,
)
from ...sandbox.confine.process import Process
from ...sandbox.confine.worker import Worker, WorkerFailed
from ...sandbox.egress.broker import Broker
from ...sandbox.egress.messages import Reply, Request
from ...sandbox.egress.transport import Transport
from ...sandbox.fault import UpstreamFault, Violation
from ...sandbox.reader import Reader
from ...tools.catalog import TOOLS
from ..generate import documents
from ..target import Data, forbid
from .results import holds_key

# The real `Worker`, on real descriptors, with recorded bytes in the place of a process.


def framed(payload: bytes) -> bytes:
    return len(payload).to_bytes(4, "big") + payload


def unframed(stream: bytes) -> tuple[list[bytes], bytes]:
    """The whole frames, and what is left."""
    frames = []
    while len(stream) >= (end := 4 + int.from_bytes(stream[:4], "big")):
        frames.append(stream[4:end])
        stream = stream[end:]
    return frames, stream


@contextmanager
def scripted(
    stdout: bytes, stderr: bytes = b"", *, stalls: bool = False
) -> Iterator[tuple[Worker, int]]:
    """A worker that has written all this, and a descriptor to read what it is sent.

    Then it ends, unless it `stalls`. Files stand for pipes where nothing has to wait, since a pipe
    holds only so much.
    """
    with tempfile.TemporaryFile() as inbox, tempfile.TemporaryFile() as outbox:
        quiet, held = os.pipe()
        errors, printed = os.pipe()
        try:
            os.set_blocking(errors, False)
            os.write(printed, stderr[:4096])
            if stalls:
                os.write(held, stdout[:4096])
            else:
                os.pwrite(outbox.fileno(), stdout, 0)
            process = SimpleNamespace(
                stdin=inbox.fileno(),
                stdout=quiet if stalls else outbox.fileno(),
                stderr=errors,
                unread=quiet,
                exceeded=None,
            )
            yield Worker(cast(Process, process)), inbox.fileno()
        finally:
            for descriptor in (quiet, held, errors, printed):
                os.close(descriptor)


# What a shape keeps of a JSON document, worked out apart from the worker and the frame reader.


def kept(value: Any, shape: Shape) -> Any:
    if isinstance(shape, Listed):
        if not isinstance(value, list):
            return kept(value, shape.item)
        return [kept(item, shape.item) for item in value[: shape.most]]
    match value:
        case str():
            return value[: shape if isinstance(shape, int) else 0]
        case None | bool():
            return value
        case int() | float() if abs(value) < 2**53 and value == int(value):
            return int(value)
        case dict() if not isinstance(shape, int):
            return {key: kept(item, shape[key]) for key, item in value.items() if key in shape}
    return {}


def answer(frame: bytes, shape: Fields) -> dict[str, Any] | None:
    """The frame's value, if it is an object in which a worker would find nothing to drop."""
    try:
        value = json.loads(frame.decode())
        as_written = json.loads(frame.decode(), object_pairs_hook=tuple)
        cleaned = json.loads(json.dumps(kept(value, shape)), object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and repr(as_written) == repr(cleaned) else None


KEY = "fuzz-8c41d07be92f3a65"
GRANTS = {
    f"{tool.name} {form}": grant
    for tool in TOOLS.values()
    for form, grant in tool.grants.items()
    if grant.routes
}
REST = ("markets", "market", "positions")
_ID = 5150
_ECHO = json.dumps({"error": f"the key {KEY}"}).encode()


class _Wire(list[Request]):
    def send(self, request: Request, deadline: float) -> Reply:
        self.append(request)
        return Reply(200, (), _ECHO)


def compact(value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text.encode("utf-8", "backslashreplace")


def read_of(spec: Data) -> Read:
    if spec["route"] in REST:
        return RestRead(Route(spec["route"]), spec["params"])
    if "logs" in spec:
        network, number, first, last = spec["logs"]
        return LogRead(NETWORKS[network].deployments[number], first, last, _ID)
    if "block" in spec:
        return BlockRead(spec["block"], _ID)
    if spec["route"] == "rpc":
        calls = [ContractCall(to, Function[f], tuple(a)) for to, f, a in spec["calls"]]
        return ChainRead(calls, _ID)
    return GraphRead(Route(spec["route"]), Query[spec["query"]], spec["variables"])


def _log_request(spec: Data) -> Data:
    if "block" in spec:
        block = "latest" if spec["block"] is None else hex(spec["block"])
        return {"method": "eth_getBlockByNumber", "params": [block, False]}
    network, number, first, last = spec["logs"]
    venue = NETWORKS[network].deployments[number]
    topics = [Event[f"{venue.pricing.upper()}_{side}"].topic for side in ("BUY", "SELL")]
    blocks = {"fromBlock": hex(first), "toBlock": hex(last)}
    return {
        "method": "eth_getLogs",
        "params": [{"address": venue.gateway, "topics": [topics], **blocks}],
    }


def _body(spec: Data) -> Any:
    if spec["route"] in REST:
        return None
    if spec["route"] != "rpc":
        return {"query": Query[spec["query"]].document, "variables": spec["variables"]}
    if "calls" not in spec:
        return {"jsonrpc": "2.0", "id": _ID, **_log_request(spec)}
    calls = [(to, Function[name].selector, arguments) for to, name, arguments in spec["calls"]]
    params = [{"to": MULTICALL, "data": documents.request(calls)}, "latest"]
    return {"jsonrpc": "2.0", "id": _ID, "method": "eth_call", "params": params}


def honest(spec: Data) -> bytes:
    """A frame that an honest worker might answer this read with."""
    result = "0x" if "calls" in spec else None
    return compact({"id": _ID, "result": result} if spec["route"] == "rpc" else {"error": ""})


def owners(network: str, function: Function) -> list[str]:
    listed = NETWORKS[network]
    single = {"collateral": listed.collateral, "multicall": MULTICALL}
    if function.owner in single:
        return [single[function.owner]]
    return [getattr(deployment, function.owner) for deployment in listed.deployments]


def _subgraph(network: str, route: str) -> str | None:
    subgraphs = NETWORKS[network].subgraphs
    legacy = route == "legacy_subgraph"
    return next((each.path for each in subgraphs if (each.schema == "legacy") == legacy), None)


def _is_granted(grant: Grant, network: str, spec: Data) -> bool:
    if spec["route"] not in grant.routes:
        return False
    if "logs" in spec:
        its_network, _, first, last = spec["logs"]
        blocks = last - first + 1
        in_range = first >= 0 and 1 <= blocks <= NETWORKS[network].log_blocks
        return grant.logs and its_network == network and in_range
    if "block" in spec:
        return grant.logs
    if spec["route"] == "rpc":
        named = [(to, Function[name]) for to, name, _ in spec["calls"]]
        return all(f in grant.functions and to in owners(network, f) for to, f in named)
    return spec["route"] in REST or bool(
        Query[spec["query"]] in grant.queries and _subgraph(network, spec["route"])
    )


def _check_request(sent: Request, network: str, spec: Data) -> None:
    listed, route = NETWORKS[network], spec["route"]
    path, _, query = sent.target.partition("?")
    wanted: tuple[str, str, Data]
    wanted = ("POST", f"https://api.goldsky.com{_subgraph(network, route)}", {})
    if route == "rpc":
        wanted = ("POST", urljoin(listed.rpc_url, urlsplit(listed.rpc_url).path or "/"), {})
    elif route == "market":
        address = quote(spec["params"]["address"], safe="")
        wanted = ("GET", f"https://{listed.api_host}/markets/{address}", {})
    elif route in REST:
        wanted = ("GET", f"https://{listed.api_host}/{route}", spec["params"])
    params = dict(parse_qsl(query, keep_blank_values=True))
    got = (sent.method, f"https://{sent.host}{path}", params)
    plain = all("!" <= char <= "~" and char != "#" for char in sent.target)
    same = got == wanted and plain and sent.port == 443
    forbid("wrong request sent", not same and f"{got!a}")
    forbid("wrong request sent", compact(json.loads(sent.body or "null")) != compact(_body(spec)))
    keyed = holds_key(repr(sent), KEY)
    forbid("key sent to the wrong host", keyed != (route in REST) and sent.host)


def converse(grant_name: str, network: str, specs: Sequence[Data], stream: bytes) -> str:
    """Makes the reads while the worker says `stream`, and returns how that ended."""
    grant, wire, broker = GRANTS[grant_name], _Wire(), Broker({})
    broker._transport = cast(Transport, wire)
    frames, _ = unframed(stream)
    ending = "answered"
    with scripted(stream) as (worker, inbox):
        deadline = time.monotonic() + 60
        reader = Reader(worker, broker, NETWORKS[network], grant, deadline, KEY, {KEY}, [])
        for turn, spec in enumerate(specs):
            read, got = read_of(spec), None
            may_send = turn < grant.requests and _is_granted(grant, network, spec)
            said = answer(frames[turn], read.shape) if turn < len(frames) else None
            if spec["route"] == "rpc" and said is not None:
                said = said if (said.get("id"), said.get("error")) == (_ID, None) else None
            try:
                got = reader.read(read)
            except (Violation, WorkerFailed) as stopped:
                ending = stopped.reason
            except UpstreamFault as fault:
                ending = fault.cause
            forbid("sent outside the grant", len(wire) > turn + may_send and f"read {turn}")
            for sent in wire[turn:]:
                _check_request(sent, network, spec)
            if got is None:
                forbid("honest worker stopped", may_send and said is not None and ending)
                break
            forbid("false answer accepted", got != said and f"read {turn}")
        told = os.pread(inbox, 1 << 22, 0).decode("latin-1")
    forbid("key given to the worker", holds_key(told, KEY) and "in a frame")
    return ending
