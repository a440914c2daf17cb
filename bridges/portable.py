"""A pinned schema, rewritten in the part of JSON Schema that every model's provider takes.

A provider refuses a whole request, with every other tool in it, for one schema that it dislikes.
So a model is shown only what OpenAI, Anthropic and Gemini have in common:

- The top is a plain object, with no choice among schemas.
- There is no reference. Each schema has one `type`, or is an `anyOf` of schemas that do.
- An array has one schema as its `items`. An `enum` holds strings. `required` names properties.
- A property's name is letters, digits and `_`, and does not begin with a digit.

What cannot be said that way is said in the description. The program still checks its arguments.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..policy.untrusted import Untrusted
from .client import Json

MAX_SCHEMA = 32_000  # characters of JSON
MAX_NESTING = 24  # Gemini allows 32, and a value of any type takes a few more.
_MAX_STEPS = 5000  # References can multiply a short schema without end.
_NOTE_LIMIT = 1000

_KEYWORDS = {
    "string": ("enum", "minLength", "maxLength", "pattern", "format"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_WORTH_A_NOTE = (
    *("enum", "pattern", "format", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "uniqueItems",
)
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_IMPLIED = {
    **dict.fromkeys(("properties", "additionalProperties", "required"), "object"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    **dict.fromkeys(("pattern", "format", "minLength", "maxLength"), "string"),
}
_ANY_ITEM: list[Json] = [{"type": kind} for kind in ("string", "number", "boolean", "object")]
_ANY: list[Json] = [*_ANY_ITEM, {"type": "array", "items": {"anyOf": _ANY_ITEM}}]
_NAME = re.compile(r"[A-Za-z_]\w{0,63}", re.ASCII)
# Look-arounds, back-references, Unicode classes and set operations differ between engines.
_UNUSUAL_PATTERN = re.compile(r"\(\?[^:]|\\[1-9pPk]|\[\[|--|&&|~~|\|\|")


class Unfit(Exception):
    """The tool cannot be offered. The message is ours, and ends a sentence."""


@dataclass(frozen=True)
class Portable:
    schema: Json
    renamed: Mapping[str, str]  # from the name that a model is shown to the program's own

    def restored(self, sent: object) -> object:
        """A model's arguments, under the program's own names. Those names may be used too."""
        return self._restored(sent, [self.schema]) if self.renamed else sent

    def _restored(self, value: object, schemas: list[Json]) -> object:
        schemas = [option for schema in schemas for option in schema.get("anyOf", [schema])]
        if isinstance(value, list) and (items := _each(schemas, "items")):
            return [self._restored(item, items) for item in value]
        if not (isinstance(value, Mapping) and schemas):
            return value
        restored = {}
        for name, inner in value.items():
            # The keys of a free-form object are data, and stay as they are.
            declared = _each(_each(schemas, "properties"), name)
            own = self.renamed.get(name, name) if declared else name
            below = declared or _each(schemas, "additionalProperties")
            restored[name if own in value else own] = self._restored(inner, below)
        return restored


def _each(schemas: Iterable[Json], key: str) -> list[Json]:
    return [schema[key] for schema in schemas if isinstance(schema.get(key), dict)]


def portable(pinned: Json) -> Portable:
    """Of a schema that `schemas.to_pin` has sanitized. Raises `Unfit`."""
    return _portable(json.dumps(pinned))


@lru_cache(maxsize=256)  # Every turn asks for each tool's.
def _portable(text: str) -> Portable:
    root = json.loads(text)
    rewriter = _Rewriter(root)
    schema = {"properties": {}, **rewriter.schema({**root, "type": "object"}, ("#",), 0)}
    schema = {"type": "object", **schema}
    if len(json.dumps(schema)) > MAX_SCHEMA:
        raise Unfit(f"with its references written out, it passes {MAX_SCHEMA:,} characters")
    return Portable(schema, {shown: own for own, shown in rewriter.names.items()})


Trail = tuple[str, ...]  # the references that are being written out


class _Rewriter:
    def __init__(self, root: Json) -> None:
        self._root, self._steps = root, 0
        inside = list(_subschemas(root))
        self._schemas = set(map(id, inside))
        self._taken = {name for schema in inside for name in schema.get("properties", ())}
        self.names: dict[str, str] = {}  # those that had to change, by the program's own

    def schema(self, given: Json, trail: Trail, depth: int) -> Json:
        node, trail = self._whole(given, trail, depth)
        options = _options(node)
        if options and (depth == 0 or "properties" in node):
            node, options = self._flattened(node, options, trail, depth), []
        words = {key: node.pop(key) for key in ("description", "default") if key in node}
        if options:
            found = [self.schema({"allOf": [node, each]}, trail, depth + 1) for each in options]
        else:
            found = [self._typed(node, kind, trail, depth) for kind in _types(node)] or _ANY
        shown = _one_of(found)
        said = filter(None, (words.get("description"), shown.get("description")))
        description = " ".join(dict.fromkeys(said))
        if words.get("default") is not None:
            shown["default"] = words["default"]
        return shown | ({"description": description} if description else {})

    def _whole(self, given: Json, trail: Trail, depth: int) -> tuple[Json, Trail]:
        """With its reference written out, and its `allOf` merged in."""
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise Unfit("with its references written out, its schema is too large")
        if depth > MAX_NESTING:
            raise Unfit(f"its schema is nested more than {MAX_NESTING} deep")
        node = dict(given)
        parts, below = list(node.pop("allOf", ())), trail
        if reference := node.pop("$ref", None):
            target = self._target(reference)
            # Where a schema holds itself, only its type is repeated.
            again = {"type": target["type"]} if "type" in target else {}
            parts.insert(0, again if reference in trail else target)
            below = trail = (*trail, reference)
        merged: Json = {}
        for part in parts:
            whole, followed = self._whole(part, trail, depth + 1)
            merged, below = _merged(merged, whole), (*below, *followed[len(trail) :])
        return _merged(merged, node), below

    def _target(self, reference: str) -> Json:
        found: Any = self._root
        for step in reference.split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(step) if isinstance(found, dict) else None
        # A pointer may also end at a table of properties, whose names are not keywords.
        return found if id(found) in self._schemas else {}

    def _flattened(self, node: Json, options: list[Json], trail: Trail, depth: int) -> Json:
        """One object with the properties of every option, required if every option says so."""
        fields: dict[str, list[Json]] = {}
        needs = []
        for option in options:
            whole, below = self._whole(option, trail, depth + 1)
            if inner := _options(whole):
                whole = self._flattened(whole, inner, below, depth + 1)
            for name, field in whole.get("properties", {}).items():
                fields.setdefault(name, []).append(field)
            needs.append(whole.get("required", []))
        either = {name: {"anyOf": each} for name, each in fields.items()}
        always = [name for name in needs[0] if all(name in need for need in needs)]
        return _merged({"type": "object", "properties": either, "required": always}, node)

    def _typed(self, node: Json, kind: str, trail: Trail, depth: int) -> Json:
        shown: Json = {"type": kind}
        if kind == "null":
            return shown
        if values := [x for x in _values(node) if x is not None and _is_of(x, kind)]:
            node = {**node, "enum": values}
        for key in _KEYWORDS.get(kind, ()):
            if key in node and _is_usual(key, node[key]):
                shown[key] = node[key]
        left = [key for key in _WORTH_A_NOTE if key in node and key not in shown]
        notes = [f"{key}: {json.dumps(node[key], ensure_ascii=False)}" for key in left]
        if kind == "object":
            shown |= self._object(node, trail, depth + 1)
        elif kind == "array":
            shown["items"], order = self._items(node, trail, depth + 1)
            notes += order
        if notes:
            shown["description"] = Untrusted.from_bridge(f"({'; '.join(notes)})", _NOTE_LIMIT).text
        return shown

    def _object(self, node: Json, trail: Trail, depth: int) -> Json:
        fields, shown = node.get("properties", {}), {}
        if fields:
            shown["properties"] = {
                self._name(name): self.schema(field, trail, depth) for name, field in fields.items()
            }
        required = [name for name in dict.fromkeys(node.get("required", ())) if name in fields]
        extra: Json = {"required": list(map(self._name, required))} if required else {}
        if isinstance(others := node.get("additionalProperties"), dict):
            others = self.schema(others, trail, depth) if others else None
        return shown | extra | ({} if others is None else {"additionalProperties": others})

    def _items(self, node: Json, trail: Trail, depth: int) -> tuple[Json, list[str]]:
        """A tuple becomes a list of any of its members, with a note of their order."""
        rest = node.get("items")
        first = rest if isinstance(rest, list) else node.get("prefixItems", [])
        members = [self.schema(member, trail, depth) for member in first]
        order = ", ".join(member.get("type", "any") for member in members)
        if rest and isinstance(rest, dict):
            members.append(self.schema(rest, trail, depth))
        return _one_of(members or _ANY_ITEM), [f"in this order: {order}"] if order else []

    def _name(self, own: str) -> str:
        if _NAME.fullmatch(own):
            return own
        if own not in self.names:
            plain = re.sub(r"\W+", "_", own, flags=re.ASCII).strip("_")[:56]
            plain = plain if _NAME.fullmatch(plain) else f"_{plain}"
            tries = (plain, *(f"{plain}_{n}" for n in range(2, len(self._taken) + 3)))
            self.names[own] = next(name for name in tries if name not in self._taken)
            self._taken.add(self.names[own])
        return self.names[own]


def _subschemas(schema: Json) -> Iterator[Json]:
    """The schema itself, and each one inside it."""
    yield schema
    for key, value in schema.items():
        named = key in ("properties", "$defs", "definitions")
        for inner in value.values() if named else value if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                yield from _subschemas(inner)


def _options(node: Json) -> list[Json]:
    """Takes them out of `node`."""
    return [*node.pop("anyOf", ()), *node.pop("oneOf", ())]


def _merged(first: Json, second: Json) -> Json:
    """Both hold. Where they speak of the same thing, the second one's word is shown."""
    merged = first | second
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        both = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        merged["properties"] = ours | theirs | both
    if "required" in merged:
        merged["required"] = [*first.get("required", ()), *second.get("required", ())]
    return merged


def _one_of(schemas: list[Json]) -> Json:
    flat = [x for each in schemas for x in (each["anyOf"] if list(each) == ["anyOf"] else [each])]
    distinct = list({json.dumps(each, sort_keys=True): each for each in flat}.values())
    return dict(distinct[0]) if len(distinct) == 1 else {"anyOf": distinct}


def _values(node: Json) -> list[Any]:
    """Its choices, each once. A `const` may be a list, which no `enum` here holds."""
    values = [node["const"]] if "const" in node else node.get("enum", [])
    return list({repr(x): x for x in values if type(x) in _TYPE_NAMES}.values())


def _is_of(value: object, kind: str) -> bool:
    return _TYPE_NAMES[type(value)] == kind or (kind == "number" and type(value) is int)


def _types(node: Json) -> list[str]:
    """Those that it names, or else those that its other keywords imply. None means any."""
    named = node.get("type") or [_TYPE_NAMES[type(value)] for value in _values(node)]
    named = named or [kind for key, kind in _IMPLIED.items() if key in node]
    return [named] if isinstance(named, str) else list(dict.fromkeys(named))


def _is_usual(keyword: str, value: Any) -> bool:
    match keyword:
        case "enum":
            return all(isinstance(each, str) and each for each in value)
        case "format":
            return bool(value == "date-time")  # Gemini's own API has refused any other.
        case "pattern":
            try:
                return not _UNUSUAL_PATTERN.search(value) and bool(re.compile(value))
            except (re.error, OverflowError):
                return False
        case "minimum" | "maximum":
            return bool(abs(value) < 1e308)
    return type(value) is int and 0 <= value < 2**63
