"""Has a worker parse a reply, and reads its answer strictly.

The worker has read hostile bytes, so it may be hostile too. Its frame is measured before it is
parsed, and then held to the shape that was asked for.
"""

import json
from typing import Any

from ..base.strict_json import is_small, without_repeats
from ..policy.shapes import MAX_FRAME_BYTES, Fields, Listed, Shape
from .confine.worker import Worker
from .fault import UpstreamFault, Violation


def parse(worker: Worker, reply: bytes, shape: Fields, deadline: float) -> dict[str, Any]:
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
