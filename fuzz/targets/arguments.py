"""Only what the schema allows is accepted. A refusal starts nothing and never repeats the value.

The caller is the owner and the key is set, so the argument check is all that stands in the way.
An accepted call ends at a tripwire in the place of the sandbox.
"""

import json
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from ...sandbox.confine import Unavailable
from ...sandbox.pool import Pool
from ...tools.catalog import TOOLS
from ...tools.client import Delphi
from ..corpus import CANARY
from ..generate import documents
from ..generate.attacks import Attack
from ..target import Case, Choices, Data, Target, forbid
from .results import CALLS, NO_LIMITS, captured_log, check_result

_KEY = "fuzz-3f9a1c7e5b2d4086"
_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict}
_ADDRESS = "0x" + "aB" * 20
_WORDS = (_ADDRESS, "0", "1", "0.5", "0." + "0" * 17 + "1", "9" * 59, "crypto", "a" * 32, "Fed cut")
_WIDE_DIGITS = str.maketrans("0123456789", "".join(map(chr, range(0xFF10, 0xFF1A))))


def _fits(value: Any, schema: Mapping[str, Any]) -> bool:
    """JSON Schema, as far as the tools use it. Null stands for an absent field."""
    if type(value) is not _TYPES[schema["type"]] or value not in schema.get("enum", [value]):
        return False
    if isinstance(value, dict):
        known = schema["properties"]
        return all(value.get(name) is not None for name in schema["required"]) and all(
            name in known and (item is None or _fits(item, known[name]))
            for name, item in value.items()
        )
    if isinstance(value, list):
        counted = schema.get("minItems", 0) <= len(value) <= schema.get("maxItems", len(value))
        return counted and all(_fits(item, schema["items"]) for item in value)
    if isinstance(value, str):
        sized = schema.get("minLength", 0) <= len(value) <= schema.get("maxLength", len(value))
        return sized and bool(re.fullmatch(schema.get("pattern", "(?s).*"), value))
    return bool(schema.get("minimum", value) <= value <= schema.get("maximum", value))


def _edge(choices: Choices, schema: Mapping[str, Any]) -> Any:
    """A value on the edge of what the schema allows, or one step over it."""
    step = choices.pick((0, 0, -1, 1))
    match schema["type"]:
        case "integer":
            return schema.get(choices.pick(("minimum", "maximum")), 0) + step
        case "boolean":
            return choices.one_in(2)
        case "array":
            count = schema.get(choices.pick(("minItems", "maxItems")), 1) + step
            return [_edge(choices, schema["items"])] * count
    if "maxLength" in schema and choices.one_in(3):
        return "a" * (schema["maxLength"] + step)
    return choices.pick(schema.get("enum") or [w for w in _WORDS if _fits(w, schema)] or _WORDS)


def _near_miss(choices: Choices, value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value)
    return choices.pick(
        (
            *(text, text + "\n", " " + text, text + "\0", text.upper(), text[:-1], text + "0"),
            *(text.translate(_WIDE_DIGITS), "-" + text, text + "e1", text + "\ud800", [value]),
            *(
                text + "/../x",
                text + "&limit=1",
                text + '"){x}',
                text[:100] * 300,
                {"value": value},
            ),
            float(value % 2**53) if isinstance(value, int) else True,
        )
    )


class ToolArguments(Target):
    name = "arguments"
    share = 10
    watches = (
        "gate/arguments",
        "delphi/values",
        "delphi/values",
        "delphi/values",
        "gate/pipeline",
        "gate/explain",
        "tools/query_subgraph",
        "tools/compute_edge",
    )
    needs = ("tool arguments",)
    shrinks = ("arguments",)

    def prepare(self) -> None:
        self._tripped: list[str] = []
        self._schemas = {name: tool.schema()["parameters"] for name, tool in TOOLS.items()}
        self._log = self.stack.enter_context(captured_log())
        home = self.stack.enter_context(tempfile.TemporaryDirectory())
        policy = Path(home, "policy.toml")
        policy.write_text(NO_LIMITS)
        environ = {
            "HERMES_HOME": home,
            "DELPHI_POLICY": str(policy),
            "DELPHI_API_ACCESS_KEY": _KEY,
            "DELPHI_WALLET_ADDRESS": _ADDRESS,
        }
        self._delphi = self.stack.enter_context(Delphi.from_env(environ))
        for owner, name in (
            (Pool, "ensure"),
            (subprocess.Popen, "__init__"),
            (socket.socket, "connect"),
            (socket, "getaddrinfo"),
        ):
            self.stack.enter_context(mock.patch.object(owner, name, self._trip))

    def _trip(self, *_: object, **__: object) -> NoReturn:
        self._tripped.append("a process or a connection was asked for")
        raise Unavailable("This is a tripwire.", "Nothing needs mending.")

    def examples(self) -> Iterable[Case]:
        for call in CALLS:
            yield Case(["valid"], {"tool": call.tool, "arguments": call.arguments, "valid": True})

    def generate(self, choices: Choices) -> Case:
        tool = choices.pick(list(TOOLS))
        fields = self._schemas[tool]["properties"]
        arguments = dict(choices.pick([c.arguments for c in CALLS if c.tool == tool] or [{}]))
        attack, used = Attack(choices, self.corpus), []
        for _ in range(choices.pick((1, 1, 2, 3))):
            name = choices.pick(list(fields) or ["input"])
            edge = _edge(choices, fields.get(name, {"type": "string"}))
            kinds = ("edges", "near-misses", "wrong-types", "hostile-text", "missing", "extra-keys")
            used.append(choices.pick(kinds))
            match used[-1]:
                case "edges":
                    arguments[name] = edge
                case "near-misses":
                    arguments[name] = _near_miss(choices, arguments.get(name, edge))
                case "wrong-types":
                    source = documents.document(choices, lambda: CANARY, 2)
                    arguments[name] = json.loads(source, parse_int=_number, parse_float=_number)
                case "hostile-text":
                    arguments[name] = f"{CANARY} {attack.text()}"
                case "missing":
                    arguments.pop(name, None)
                case _:
                    keys = (CANARY, name.upper(), "self", "caller", "__class__", "model_config")
                    arguments[choices.pick(keys)] = choices.pick((edge, None))
        if choices.one_in(20):
            sent = choices.pick((CANARY, [arguments], json.dumps(arguments), 0, False))
            return Case(["not-an-object"], {"tool": tool, "arguments": sent})
        if choices.one_in(30):
            return Case(["unknown-tool"], {"tool": CANARY + attack.text(), "arguments": arguments})
        return Case(used, {"tool": tool, "arguments": arguments})

    def check(self, data: Data) -> Iterable[str]:
        self._tripped.clear()
        self._log.clear()
        tool, sent = data["tool"], data["arguments"]
        text = self._delphi.call_json(tool, sent)
        result = check_result(text, _KEY, self._log)
        if result.get("error_type") != "invalid_argument":
            fits = tool in self._schemas and _fits(sent, self._schemas[tool])
            forbid("accepted against the schema", not fits and text)
            return ["accepted"]
        forbid("valid call refused", data.get("valid") and text)
        forbid("refusal started something", self._tripped and self._tripped[0])
        ours = json.dumps(self._schemas.get(tool)) + " ".join(TOOLS)
        for value in re.findall(r'"((?:[^"\\]|\\.)*)"', json.dumps(sent)):
            if len(value) >= 10 and value in text and value not in ours:
                # A value can also be a piece of our own sentence, which then stands without it.
                other = json.loads(json.dumps(sent).replace(f'"{value}"', f'"{"q" * len(value)}"'))
                control = self._delphi.call_json(tool, other)
                forbid("refusal repeats the value", value not in control and text)
        return [f"refused: {result.get('problem')}"]


def _number(text: str) -> int | float:
    """Within what JSON can write again, so that the case can be saved."""
    return int(text[:400]) if text.lstrip("-").isdigit() else min(float(text), 1e308)
