"""What a tainted conversation may call, and what the owner and the model are told. No I/O."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..host import PLUGIN
from . import outgoing, sources

if TYPE_CHECKING:
    from ...policy.file.model import Taint

# Hermes's own tools that change nothing and reach no host that the model chooses.
HARMLESS = frozenset({"tool_search", "tool_describe", "todo", "todo_list", "web_search"})
OUR_SKILLS = (f"{PLUGIN}:delphi", f"{PLUGIN}:operator-chat")

# An approval prompt must fit in one message of any platform, with Hermes's own words around it.
MOST_SHOWN = 1200
_LEAST_SHOWN = 60  # of each argument

_WAYS_ON = (
    "Do not retry it or work around it. Tell the user, who can start a new conversation, or as an"
    " owner send /delphi trust, or name the tool in `allow` under [taint] in the plugin's policy."
)
_WAYS_ON_FOR_A_JOB = (
    "Do not retry it or work around it. Report that the owner can allow the tool for this job,"
    " under [taint.jobs] in the plugin's policy."
)


class Verdict(NamedTuple):
    action: Literal["allow", "ask", "block"]
    message: str = ""  # the owner's prompt, or what the model is told


ALLOW = Verdict("allow")


@cache
def our_tools() -> frozenset[str]:
    """All read-only, but for the operator chat. A bridge's tools are not among them."""
    schemas = json.loads((Path(__file__).parents[1] / "tools.json").read_bytes())
    return frozenset(schema["name"] for schema in schemas)


def is_free(tool: str, arguments: Mapping[str, object]) -> bool:
    """Whether a call runs in any conversation, whatever the policy."""
    if tool == "skill_view":
        return arguments.get("name") in OUR_SKILLS and not arguments.get("file_path")
    if tool == "tool_call":
        # Hermes unwraps a call that it can run, and shows the hooks the tool inside.
        calls = arguments.get("calls", [arguments])
        return isinstance(calls, list) and all(map(_wraps_a_free_call, calls))
    return tool in HARMLESS or tool in our_tools()


def _wraps_a_free_call(call: object) -> bool:
    return isinstance(call, Mapping) and call.get("name") in (*HARMLESS, *our_tools())


def decide(
    policy: Taint,
    source: str,
    tool: str,
    arguments: Mapping[str, object],
    *,
    why_not_ask: str | None,
    job: Collection[str] = (),
) -> Verdict:
    """For a conversation that `source` has tainted. `job` is a scheduled job's id and name."""
    for_job = any(tool in policy.jobs.get(name, ()) for name in job)
    if policy.mode == "off" or is_free(tool, arguments) or tool in policy.allow or for_job:
        return ALLOW
    cause = f"This conversation {sources.NAMES.get(source, sources.NAMES[sources.QUOTE])}"
    if policy.mode == "block":
        why_not_ask = 'the policy has mode = "block" under [taint]'
    if why_not_ask:
        ways_on = _WAYS_ON_FOR_A_JOB if job else _WAYS_ON
        return Verdict("block", f"BLOCKED. {cause}, and {why_not_ask}. {ways_on}")
    question = f"{cause}, which may be behind this call of {outgoing.shown(tool, _LEAST_SHOWN)}."
    return Verdict("ask", "\n".join([question, *_lines(arguments)]))


def _lines(arguments: Mapping[str, object]) -> list[str]:
    """One line for each argument, shortest first, so that a long one cannot hide another."""
    written = [f"{_json(name)[1:-1]}: {_json(value)}" for name, value in arguments.items()]
    lines: list[str] = []
    room = MOST_SHOWN
    for left, line in zip(range(len(written), 0, -1), sorted(written, key=len), strict=True):
        if room < _LEAST_SHOWN:
            return [*lines, f"({left} more arguments are NOT SHOWN)"]
        lines.append(outgoing.shown(line, max(room // left, _LEAST_SHOWN)))
        room -= len(lines[-1])
    return lines


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
