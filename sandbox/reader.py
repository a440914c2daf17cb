"""One call's reads. The grant allows each, the broker fetches it, and the worker parses it."""

import json
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ..base.strict_json import is_small, without_repeats
from ..policy.grants import Grant
from ..policy.networks import Endpoint, Network, endpoints
from ..policy.reads import MAX_FRAME_BYTES, Fields, Listed, Read, RpcRead, Shape
from .confine.worker import Worker
from .egress.broker import Broker
from .fault import UpstreamFault, Violation

# Has a worker parse a reply, and reads its answer strictly.
#
# The worker has read hostile bytes, so it may be hostile too. Its frame is measured before it is
# parsed, and then held to the shape that was asked for.


def parse_reply(worker: Worker, reply: bytes, shape: Fields, deadline: float) -> dict[str, Any]:
    order = json.dumps({"shape": shape, "room": MAX_FRAME_BYTES}).encode()
    worker.send(order + b"\n" + reply, deadline)
    return read_frame(worker.receive(MAX_FRAME_BYTES, deadline), shape)


def read_frame(frame: bytes, shape: Fields) -> dict[str, Any]:
    if frame == b"null":
        raise UpstreamFault("malformed")
    try:
        kept = _DECODER.decode(frame.decode()) if is_small(frame) else None
    except ValueError:
        kept = None
    if not (isinstance(kept, dict) and _has_shape(kept, shape)):
        raise Violation("bad_frame")
    return kept


_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats)


def _has_shape(value: object, shape: Shape) -> bool:
    if isinstance(shape, Listed):
        items = value if isinstance(value, list) else [value]
        return len(items) <= shape.most and all(_has_shape(item, shape.item) for item in items)
    if isinstance(value, str):
        return len(value) <= (shape if isinstance(shape, int) else 0)
    if isinstance(value, dict):
        listed = {} if isinstance(shape, int) else shape
        return all(key in listed and _has_shape(item, listed[key]) for key, item in value.items())
    return value is None or (isinstance(value, int) and abs(value) < 2**53)


_log = logging.getLogger(__name__)
_RPC_THROTTLED = (429, -32005, -32017)  # the last is Conduit's


@dataclass
class Reader:
    worker: Worker
    broker: Broker
    network: Network
    grant: Grant
    deadline: float
    key: str | None = field(repr=False)
    secrets: Collection[str] = field(repr=False)
    sent: list[Endpoint]
    extra: int = 0  # requests beyond the grant's own that the quota has been charged for
    owner: bool = False

    def read(self, read: Read, reply_by: float | None = None) -> dict[str, Any]:
        try:
            reply = self._fetch(read, min(reply_by or self.deadline, self.deadline))
            kept = parse_reply(self.worker, reply, read.shape, self.deadline)
        except Violation as violation:
            _log.warning("A call was stopped: %s", violation.reason)
            raise
        if isinstance(read, RpcRead):
            self._check_rpc(read, kept)
        return kept

    def _check_rpc(self, read: RpcRead, reply: dict[str, Any]) -> None:
        # An error needs no id: a server that turns a request away unread cannot give one.
        if (error := reply.get("error")) is not None:
            if not (isinstance(error, dict) and error.get("code") in _RPC_THROTTLED):
                raise UpstreamFault("rpc_error")
            wait_ms = self.broker.pause(self.sent[-1], owner=self.owner)
            raise UpstreamFault("throttled", retry_after_ms=wait_ms)
        if reply.get("id") != read.id:
            raise UpstreamFault("malformed")

    def _fetch(self, read: Read, deadline: float) -> bytes:
        if len(self.sent) >= self.grant.requests + self.extra:
            raise Violation("too_many_requests")
        if refusal := self.grant.refusal(self.network, read):
            raise Violation(refusal)
        endpoint = endpoints(self.network)[read.route]
        self.broker.check_pause(
            endpoint, owner=self.owner
        )  # a paused request is not counted as sent
        self.sent.append(endpoint)
        return self.broker.fetch(
            endpoint,
            read.target(endpoint.path),
            read.body,
            key=self.key,
            secrets=self.secrets,
            deadline=deadline,
            owner=self.owner,
        )
