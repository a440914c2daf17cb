"""Strict tool arguments: their schema, and the one refusal that a wrong call gets."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ..policy.denials import Failure

Problem = Literal[
    "missing", "unknown_field", "wrong_type", "out_of_range", "bad_format", "conflict"
]

_JSON_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list}
_QUOTED = {
    "integer": re.compile(r"\s*[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?\s*"),
    "boolean": re.compile(r"\s*(true|false)\s*", re.IGNORECASE),
    "array": re.compile(r"\s*\[.*", re.DOTALL),
}
_RANGE_ERRORS = {"greater_than_equal", "less_than_equal", "too_short", "too_long"}


class Arguments(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)
    synonyms: ClassVar[tuple[str, ...]] = ()  # names of one field, of which a call may use one

    @property
    def form(self) -> str:
        """Which of the tool's grants these arguments need."""
        return "default"

    @classmethod
    def parse(cls, sent: object) -> Self:
        if not isinstance(sent, Mapping):
            raise cls.refuse("input", "wrong_type", "a JSON object")
        names = cls.model_fields
        given = {name: sent[name] for name in names if sent.get(name) is not None}
        if len(both := [name for name in cls.synonyms if name in given]) > 1:
            raise cls.refuse("input", "conflict", f"{' or '.join(both)}, not both")
        if any(name not in names for name in sent):
            allowed = cls.allowed(given)
            raise cls.refuse("input", "unknown_field", "only the allowed fields", allowed)
        cls.check_form(given)
        try:
            arguments = cls.model_validate(given)
        except ValidationError as error:
            raise cls._explain(error, given) from None
        arguments.check_values()
        return arguments

    @classmethod
    def allowed(cls, given: Mapping[str, Any]) -> Sequence[str]:
        return list(cls.model_fields)

    @classmethod
    def check_form(cls, given: Mapping[str, Any]) -> None:
        """Rules about which fields go together, checked before their values."""

    def check_values(self) -> None:
        """Rules across fields, checked after each is valid."""

    @classmethod
    def refuse(
        cls,
        field: str,
        problem: Problem,
        expected: str | None = None,
        allowed: Collection[str] | None = None,
        hint: str | None = None,
    ) -> Failure:
        expected = expected or _rule(_properties(cls)[field])
        message = f"The arguments are not acceptable: {field} must be {expected}."
        return Failure(
            "invalid_argument",
            f"{message} {hint}" if hint else message,
            field=field,
            problem=problem,
            expected=expected,
            allowed_fields=list(allowed or cls.model_fields),
        )

    @classmethod
    def _explain(cls, error: ValidationError, given: Mapping[str, Any]) -> Failure:
        first = error.errors(include_url=False, include_context=False)[0]
        field = str(first["loc"][0])
        schema = _properties(cls)[field]
        wanted = schema["items"] if len(first["loc"]) > 1 else schema
        problem: Problem = "bad_format"
        if first["type"] == "missing":
            problem = "missing"
        elif type(first["input"]) is not _JSON_TYPES[wanted["type"]]:
            problem = "wrong_type"
        elif first["type"] in _RANGE_ERRORS:
            problem = "out_of_range"
        hint = _quoting(first["input"], wanted["type"])
        return cls.refuse(field, problem, allowed=cls.allowed(given), hint=hint)

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """The JSON schema that a model is shown."""
        return {
            "type": "object",
            "properties": {name: _shown(schema) for name, schema in _properties(cls).items()},
            "required": [name for name, field in cls.model_fields.items() if field.is_required()],
            "additionalProperties": False,
        }


@cache
def _properties(model: type[Arguments]) -> dict[str, dict[str, Any]]:
    """Each field's schema, without the null that stands for "absent"."""
    properties = {}
    for name, schema in model.model_json_schema()["properties"].items():
        flat = {**schema, **schema.get("anyOf", [{}])[0]}
        properties[name] = {k: v for k, v in flat.items() if k != "anyOf" and v is not None}
    return properties


def _rule(schema: Mapping[str, Any]) -> str:
    if "enum" in schema:
        return f"one of {', '.join(schema['enum'])}"
    match schema["type"]:
        case "integer":
            return f"a whole number from {schema['minimum']} to {schema['maximum']}"
        case "boolean":
            return "true or false"
        case "array":
            count = f"{schema['minItems']} to {schema['maxItems']}"
            return f"a list of {count}, each {_rule(schema['items'])}"
    if "pattern" in schema:
        return str(schema["title"])
    return (
        f"a string of {schema.get('minLength', 0)} to {schema.get('maxLength', 'any')} characters"
    )


def _shown(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {k: _shown(v) if k == "items" else v for k, v in schema.items() if k != "title"}


def _quoting(sent: object, wanted: str) -> str | None:
    """Some clients put every value in quotes, and the rule alone would not show the mistake."""
    if isinstance(sent, str) and wanted in _QUOTED and _QUOTED[wanted].fullmatch(sent):
        return "It came in quotes: drop the quotes."
    if wanted == "string" and type(sent) in (int, float):
        return "Put it in quotes."
    return None
