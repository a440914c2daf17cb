"""Writes what derives from the tools' declarations. A test fails when a file is stale."""

import argparse
import json
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ..frontends import cli
from ..gate.budgets import BUDGETS, PERIODS
from ..gate.declaration import Tool
from ..lobby.commands import COMMANDS as CHAT_COMMANDS
from ..policy.denials import CODES
from ..tools.catalog import TOOLS

ROOT = Path(__file__).resolve().parents[1]

_DENIALS_HEAD = """\
A refusal has one of these codes. It is a result's `reason` or `limit`, the audit trail's `reason`,
and the header `X-Broker-Reason` that a bridge gets. `make docs` writes this page."""
_COMMANDS_HEAD = """\
Run each as `hermes gensyn COMMAND`. `hermes-gensyn COMMAND` is the same program without Hermes,
and takes its settings from its own environment. The exit status is 0 for success, 1 for a failed
call or check, and 2 for wrong usage. `make docs` writes this page."""
_SHARED_BY = {
    "caller": "each caller",
    "role": "a whole role",
    "chat": "all threads of the operator chat",
    "non_owners": "all but the owner",
    "watches": "a role's watches",
    "all": "everyone",
    "bridge": "all of a bridge's callers but the owner",
}
_HEAD = """\
# Tool reference

Generated from the tools' declarations by `make docs`. [Results](results.md) explains the envelope,
the value types, the errors and how each figure is worked out.

A key marked `?` is left out when it has no value. A `box` holds a creator's text.
"""


def _argument_type(schema: Mapping[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "maximum" in schema:
        return f"integer, {schema['minimum']} to {schema['maximum']}"
    if "items" in schema:
        return f"{schema['minItems']} to {schema['maxItems']} strings"
    return str(schema["type"])


def _result_type(schema: Mapping[str, Any], *, nullable: bool = True) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        options = [s for s in schema["anyOf"] if nullable or s.get("type") != "null"]
        return " or ".join(map(_result_type, options))
    if schema.get("title") == "Untrusted" or "untrusted_text" in schema.get("properties", ()):
        return "box"
    if "items" in schema:
        return f"list of {_result_type(schema['items'])}"
    values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    if values and all(len(str(value)) < 40 for value in values):
        return " or ".join(f"`{json.dumps(value)}`" for value in values)
    return str(schema["type"])


def _keys(name: str, schema: Mapping[str, Any]) -> Iterator[str]:
    yield from (f"\n| {name} | Type |", "| --- | --- |")
    for key, value in schema["properties"].items():
        absent = key not in schema.get("required", ()) and "anyOf" in value
        yield f"| `{key}`{'?' * absent} | {_result_type(value, nullable=not absent)} |"


def _section(tool: Tool[Any], described: set[str]) -> Iterator[str]:
    yield f"\n## {tool.name}\n\n{tool.description}\n\nToolset `{tool.toolset}`."
    yield from ("\n| Form | Scopes | Routes | Requests | Key |", "| --- " * 5 + "|")
    for form, grant in tool.grants.items():
        most = f" to {grant.requests + grant.extra_requests}" if grant.extra_requests else ""
        yield (
            f"| {form} | {', '.join(grant.scopes)} | {', '.join(grant.routes) or 'none'} "
            f"| {grant.requests}{most} | {'yes' if grant.needs_key else 'no'} |"
        )
    parameters = tool.arguments.parameters()
    yield from ("\n| Argument | Type | Default | Meaning |", "| --- " * 4 + "|")
    for name, schema in parameters["properties"].items():
        default = "required" if name in parameters["required"] else schema.get("default", "")
        yield f"| `{name}` | {_argument_type(schema)} | {default} | {schema['description']} |"
    for result in tool.results:
        schema = result.model_json_schema(mode="serialization")
        tables = {f"Result: {result.__name__}": schema, **schema.get("$defs", {})}
        for name, table in tables.items():
            if name.startswith("Result") or name not in described:
                described.add(name)
                yield from _keys(name, table)


def _denials() -> Iterator[str]:
    yield from ("# Why something was refused", "", _DENIALS_HEAD, "")
    yield from ("| Code | `error_type` | Means |", "| --- | --- | --- |")
    for code, row in CODES.items():
        if code != "budget":
            yield f"| `{code}` | `{row.error_type}` | {row.meaning} |"
    yield from ("", "## Budgets", "", "Each of these has the `error_type` `rate_limited`.", "")
    yield from ("| Code | Counts | In a | For | Set by |", "| --- " * 5 + "|")
    for x in BUDGETS:
        setting = x.setting.format(role="NAME", bridge="NAME").replace(" under ", "` under `")
        shared_by = _SHARED_BY[x.shared_by]
        yield f"| `{x.code}` | {x.unit.value} | {PERIODS[x.span]} | {shared_by} | `{setting}` |"


def _commands() -> Iterator[str]:
    yield from ("# Commands", "", _COMMANDS_HEAD, "", "## In a chat", "")
    yield from ("| Command | Does | For |", "| --- | --- | --- |")
    for name, command in CHAT_COMMANDS.items():
        typed = f"/delphi {name} {command.takes}".strip().replace("|", "\\|")
        yield f"| `{typed}` | {command.does} | {'owners' if command.for_owners else 'everyone'} |"
    yield from ("", "The lobby also has `/help`, `/start`, `/new` and `/stop`.")
    for name, summary in cli.COMMANDS.items():
        parser = argparse.ArgumentParser()
        import_module(f"{cli.__name__}.{name}").configure(parser)
        yield from ("", f"## {name}", "", f"{summary[0].upper()}{summary[1:]}.", "")
        yield from ("| Words | Meaning |", "| --- | --- |", *_words(name, parser))


def _words(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                yield f"| `{command} {choice.dest}` | {choice.help} |"
                yield from _words(f"{command} {choice.dest}", action.choices[choice.dest])
        elif action.dest != "help":
            value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
            typed = " ".join(
                [command, *[x for x in action.option_strings if x.startswith("--")][:1], value]
            ).strip()
            meaning = (action.help or "") % {"default": action.default}
            yield f"| `{typed}` | {meaning} |".replace("<", "&lt;")


def files() -> dict[Path, str]:
    described: set[str] = set()
    sections = [line for tool in TOOLS.values() for line in _section(tool, described)]
    schemas = [tool.schema() for tool in TOOLS.values()]
    return {
        ROOT / "docs/tools.md": _HEAD + "\n".join(sections) + "\n",
        ROOT / "docs/denials.md": "\n".join([*_denials(), ""]),
        ROOT / "docs/commands.md": "\n".join([*_commands(), ""]),
        # Hermes reads this at every start, which is quicker than importing the declarations.
        ROOT / "hermes/tools.json": json.dumps(schemas, indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
