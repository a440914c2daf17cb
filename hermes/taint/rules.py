"""What a tainted conversation may call, and what the owner and the model are told. No I/O."""

from __future__ import annotations

import html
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

# An approval prompt must fit in one message, with Hermes's own words around it. Three of Hermes's
# adapters cut it shorter, and would cut off our notice of what is not shown.
LONGEST_PROMPT = 1500
_PROMPTS = {"discord": 300, "slack": 500, "telegram": 500}
_LEAST_SHOWN = 40  # characters of each argument
_MOST_ARGUMENTS = 16
_LONGEST_NAME = 64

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
    platform: str = "",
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
    question = f"{cause}, which may be behind this call of {outgoing.shown(tool, _LONGEST_NAME)}."
    return Verdict("ask", _prompt(question, arguments, _PROMPTS.get(platform, LONGEST_PROMPT)))


def _prompt(question: str, arguments: Mapping[str, object], longest: int) -> str:
    """One line for each argument, shortest first, so that a long one cannot hide another."""
    written = sorted((f"{_json(name)[1:-1]}: {_json(x)}" for name, x in arguments.items()), key=len)
    count, each = min(len(written), _MOST_ARGUMENTS), longest
    while True:
        lines = [question, *(outgoing.shown(line, each) for line in written[:count])]
        if count < len(written):
            lines.append(f"({len(written) - count} more arguments are NOT SHOWN)")
        prompt = "\n".join(lines)
        # Telegram's limit counts the text once it is escaped.
        if len(html.escape(prompt)) <= longest or not count:
            return prompt
        if each > _LEAST_SHOWN:
            each = each * 7 // 8
        else:
            count -= 1


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
