"""A JSON body, parsed once. What is sent on is written afresh from the value that was checked."""

import json
import math
from typing import Any

from ...base.strict_json import MAX_VALUES, is_small, without_repeats
from ..denials import Denial

MAX_DEPTH = 32


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("not a number that JSON has")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=without_repeats, parse_float=_finite, parse_constant=_finite
)


def read(body: bytes) -> Any:
    try:
        if is_small(body, MAX_DEPTH):
            return _DECODER.decode(body.decode())
    except ValueError:
        pass
    raise Denial(
        "bad_body",
        "The body must be JSON in UTF-8 with no repeated key,"
        f" at most {MAX_DEPTH} levels deep and of at most {MAX_VALUES:,} values.",
    )


def write(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
