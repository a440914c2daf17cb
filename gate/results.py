"""The base of every result, and a result as text. A string in one is a strict type or a box."""

import json
import time
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

# The base of every result. A string in one is a strict type or an `Untrusted` box.

_T = TypeVar("_T")
# A key that is left out, rather than null, when it has no value.
Sometimes = Annotated[_T | None, Field(exclude_if=lambda value: value is None)]


def now() -> str:
    return timestamp(time.time())


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


class Result(BaseModel):
    model_config = ConfigDict(
        strict=True,
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
    )


# A result as text: compact ASCII JSON with sorted keys, and the creator notice first.

MAX_LIST_CHARACTERS = 32_000
# What the rows of a list may take. The rest is for the envelope and the padding below.
ROW_BUDGET = MAX_LIST_CHARACTERS - 1_000
# A creator can make one code point take twelve characters, so text gives way before rows do.
TEXT_LIMITS = (240, 120, 60, 30)

# Hermes takes a result for a failure if one of these is among its first 500 characters.
_FAILURE_WORDS = ('"error"', '"failed"')
_HERMES_READS = 500
_RANK = {"creator_notice": "", "error": "~error", "failed": "~failed"}
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: ordered(value[key]) for key in sorted(value, key=lambda k: _RANK.get(k, k))}
    if isinstance(value, list):
        return [ordered(item) for item in value]
    return value


def size(part: Result) -> int:
    """The characters that this takes in a list, with its comma."""
    return len(_ENCODER.encode(part.model_dump())) + 1


def to_text(result: dict[str, Any]) -> str:
    text = _ENCODER.encode(result)
    head = text[:_HERMES_READS].lower()
    found = [head.index(word) for word in _FAILURE_WORDS if word in head]
    if not found or not result["ok"]:
        return text
    # Sorting those keys last was not enough, so white space after the first member moves them on.
    name = next(iter(result))
    after = len(_ENCODER.encode({name: result[name]}))
    return text[:after] + " " * (_HERMES_READS - min(found)) + text[after:]
