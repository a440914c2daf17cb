"""A bridged tool's schema: what of it a model is shown, and how arguments are held against it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..base.strict_json import is_small
from ..gate.arguments import Arguments, Problem
from ..gate.results import now
from ..policy.denials import Failure
from ..policy.untrusted import Untrusted
from .client import AMBIGUOUS, Json
from .pins import Pin, digest
from .portable import MAX_SCHEMA, Unfit, portable

# What a program says of a tool, cut down to what is safe to show. `portable` then gives
# it the form that a model gets.
#
# A schema is rebuilt from known keywords. Prose is sanitized. A value that must be exact, such as a
# choice of an `enum`, is kept only if the sanitizer would leave it alone. Otherwise its keyword is
# dropped, and the program is left to check that argument itself.

DESCRIPTION_LIMIT = 2000  # characters
_VALUE_LIMIT = 200

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_NAMED = ("properties", "$defs", "definitions")
_NESTED = ("items", "additionalProperties", "not")
_CHOICES = ("anyOf", "oneOf", "allOf", "prefixItems", "items")  # The last two make a tuple.
_BOUNDS = re.compile(r"(min|max)(imum|Length|Items|Properties)|exclusiveM(in|ax)imum|multipleOf")
_NAME = re.compile(r"[\w$@.\[\]-]{1,64}", re.ASCII)
_REFERENCE = re.compile(r"#(/[\w$.-]{1,64}){0,16}", re.ASCII)  # within the schema, never a URL


def to_pin(tool: Json) -> Pin:
    """Raises `Unfit`."""
    if tool == AMBIGUOUS:
        raise Unfit("the program lists two different tools under that name")
    schema = tool.get("inputSchema")
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise Unfit("its arguments are not described as a JSON object")
    if len(json.dumps(schema)) > MAX_SCHEMA:
        raise Unfit(f"its schema is longer than {MAX_SCHEMA:,} characters")
    parameters = {"type": "object", "properties": {}, **_schema(schema)}
    portable(parameters)
    return Pin(digest(tool), _prose(tool.get("description")), parameters, now())


def _prose(text: object) -> str:
    written = text.strip() if isinstance(text, str) else ""
    return written and Untrusted.from_bridge(written, DESCRIPTION_LIMIT).text


def _schema(schema: object) -> Json:
    if not isinstance(schema, dict):
        return {}
    kept = {}
    for keyword, value in schema.items():
        if (shown := _subschemas(keyword, value)) is not None:
            kept[keyword] = shown
        elif keyword == "description":
            kept[keyword] = _prose(value)
        elif _is_sound(keyword, value):
            kept[keyword] = value
    return kept


def _subschemas(keyword: str, value: object) -> Any:
    if keyword in _NAMED and isinstance(value, dict):
        if not all(map(_is_name, value)):
            raise Unfit("one of its arguments has a name that cannot be shown as it is")
        return {name: _schema(inner) for name, inner in value.items()}
    if keyword in _NESTED and isinstance(value, dict):
        return _schema(value)
    if keyword in _CHOICES and isinstance(value, list) and value:
        return [_schema(inner) for inner in value]
    return None


def _is_sound(keyword: str, value: Any) -> bool:
    several = value if isinstance(value, list) else []
    match keyword:
        case "type":
            return all(name in _TYPES for name in several or [value])
        case "required":
            return bool(several) and all(map(_is_name, several))
        case "enum":
            return bool(several) and all(map(_is_plain, several))
        case "const" | "default":
            return all(map(_is_plain, several)) if several else _is_plain(value)
        case "pattern" | "format":
            return isinstance(value, str) and _is_plain(value)
        case "$ref":
            return isinstance(value, str) and bool(_REFERENCE.fullmatch(value)) and _is_plain(value)
        case "additionalProperties" | "uniqueItems":
            return isinstance(value, bool)
    return bool(_BOUNDS.fullmatch(keyword)) and type(value) in (int, float)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name)) and _is_plain(name)


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return not value or Untrusted.from_bridge(value, _VALUE_LIMIT).text == value
    return not isinstance(value, dict | list)


# A bridged call's arguments: plain JSON of a bounded size, with the fields that were pinned.
#
# Only the top level is held against the schema. The rest is for the program to check, inside its
# sandbox: a schema is its text too, and a `pattern` could stall this process.

MAX_CHARACTERS = 256_000
MAX_DEPTH = 16

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "number": (int, float),
    "integer": (int, float),  # to JSON Schema, 2.0 is one
    "boolean": (bool,),
    "null": (type(None),),
}


def parse_arguments(sent: object, schema: Mapping[str, Any]) -> Json:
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
    return any(type(value) in _PYTHON_TYPES.get(kind, ()) for kind in _kinds(schema))


def _kinds(schema: Mapping[str, Any]) -> list[str]:
    wanted = schema.get("type", list(_PYTHON_TYPES))
    return [wanted] if isinstance(wanted, str) else list(wanted)
