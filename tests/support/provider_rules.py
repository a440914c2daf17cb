"""What OpenAI, Anthropic or Gemini would refuse in a tool, written apart from the product's code.

Anthropic: the schema is JSON Schema 2020-12, with no reference, and no choice at its top.
OpenAI: the top is an object with properties, and each array has `items`.
Gemini: only the fields of its `Schema`, one type, an `enum` of strings, and plain names.
"""

import re

import jsonschema

FIELDS = {
    *("type", "description", "default", "enum", "format", "pattern", "anyOf", "items"),
    *("properties", "required", "additionalProperties", "minimum", "maximum", "minItems"),
    *("maxItems", "minLength", "maxLength", "minProperties", "maxProperties"),
}
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


def problems(tool):
    top = tool["parameters"]
    checker = jsonschema.Draft202012Validator(jsonschema.Draft202012Validator.META_SCHEMA)
    found = [error.message for error in checker.iter_errors(top)]
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", tool["name"]):
        found.append("the tool's name")
    if top.get("type") != "object" or "properties" not in top or top.keys() & {"anyOf", "enum"}:
        found.append("the top is no plain object")
    return found + list(_inside(top, 1))


def _inside(schema, depth):
    fields, others = schema.get("properties", {}), schema.get("additionalProperties")
    faults = {
        "an unknown field": schema.keys() - FIELDS,
        "no single type": not isinstance(schema.get("type"), str) and "anyOf" not in schema,
        "no items": schema.get("type") == "array" and not isinstance(schema.get("items"), dict),
        "an odd enum": any(not (isinstance(x, str) and x) for x in schema.get("enum", ())),
        "an odd name": not all(map(NAME.fullmatch, fields)),
        "requires what it lacks": set(schema.get("required", ())) - set(fields),
        "too deep": depth > 32,
    }
    yield from (f"{fault}: {schema}" for fault, found in faults.items() if found)
    for inner in (*fields.values(), *schema.get("anyOf", ()), schema.get("items"), others):
        if isinstance(inner, dict):
            yield from _inside(inner, depth + 1)
