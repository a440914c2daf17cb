"""A bridged call's arguments: plain JSON of a bounded size, with the fields that were pinned.

Only the top level is held against the schema. The rest is for the program to check, inside its
sandbox: a schema is its text too, and a `pattern` could stall this process.
"""

import json
from collections.abc import Mapping
from typing import Any

from ..base.strict_json import is_small
from ..gate.arguments import Arguments, Problem
from ..policy.failure import Failure
from .client import Json

MAX_CHARACTERS = 256_000
MAX_DEPTH = 16

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "number": (int, float),
    "integer": (int, float),  # to JSON Schema, 2.0 is one
    "boolean": (bool,),
    "null": (type(None),),
}


def parse(sent: object, schema: Mapping[str, Any]) -> Json:
    fields, required = schema["properties"], schema.get("required", ())

    def refuse(field: str, problem: Problem, expected: str) -> Failure:
        return Arguments.refuse(field, problem, expected, fields)

    try:
        text = json.dumps(dict(sent), allow_nan=False) if isinstance(sent, Mapping) else None
    except (TypeError, ValueError, RecursionError):
        text = None
    if text is None:
        raise refuse("input", "wrong_type", "a JSON object")
    if len(text) > MAX_CHARACTERS or not is_small(text.encode(), MAX_DEPTH):
        expected = f"at most {MAX_CHARACTERS:,} characters of JSON, {MAX_DEPTH} levels deep"
        raise refuse("input", "out_of_range", expected)
    given: Json = json.loads(text)
    if schema.get("additionalProperties") is False and given.keys() - fields.keys():
        raise refuse("input", "unknown_field", "only the allowed fields")
    for name in required:
        if name not in given:
            raise refuse(name, "missing", "given")
    for name in [name for name in fields if name in given]:
        if has_type(given[name], fields[name]):
            continue
        if given[name] is not None or name in required:
            raise refuse(name, "wrong_type", f"of the type {' or '.join(_kinds(fields[name]))}")
        del given[name]  # models write null for "not given", as our own tools allow
    return given


def has_type(value: object, schema: Mapping[str, Any]) -> bool:
    return any(type(value) in _TYPES.get(kind, ()) for kind in _kinds(schema))


def _kinds(schema: Mapping[str, Any]) -> list[str]:
    wanted = schema.get("type", list(_TYPES))
    return [wanted] if isinstance(wanted, str) else list(wanted)
