"""The tools of one turn: those of a role's scopes, watches, bridges and toolsets, and no other."""

import json
import logging
import time
from typing import Any

from ..bridges import schemas
from ..gate import audit
from ..gate.arguments import Arguments
from ..gate.results import to_text
from ..policy.decide import Allow
from ..policy.denials import Denial, Failure
from ..policy.file import GUEST, Policy
from ..policy.grants import Scope
from ..policy.untrusted import Untrusted
from ..tools.catalog import TOOLS
from . import brief, watch_tool
from .message import Message
from .model import Json, ToolCall
from .services import Services

log = logging.getLogger(__name__)

MAX_ARGUMENT_CHARACTERS = 16_000
MAX_RESULT_CHARACTERS = 8_000  # of a toolset's tool; ours and the bridges' have limits of their own
# With no `wallet`, these are for the one that the person has saved.
_FOR_A_WALLET = ("delphi_get_portfolio", "delphi_get_positions")


class Toolbox:
    def __init__(self, policy: Policy, who: Allow, services: Services, message: Message) -> None:
        self._policy, self._who, self._services, self._message = policy, who, services, message
        delphi, toolsets = services.delphi, services.toolsets
        # An owner is here only in a public group, where strangers read the answer.
        role = policy.roles[GUEST if who.is_owner else who.role]
        bridged = delphi.bridges.offered_to(policy, role) if role.bridges and policy.bridges else ()
        ours = [*brief.schemas_for(who.scopes), *bridged]
        self._ours = {schema["name"]: schema for schema in ours}
        self._watches = {x["name"]: x for x in watch_tool.schemas(policy, who)}
        others = toolsets.schemas(role.toolsets) if toolsets and role.toolsets else ()
        taken = {*TOOLS, *self._ours, *self._watches}
        self._others = {x["name"]: x for x in others if x["name"] not in taken}

    @property
    def schemas(self) -> list[Json]:
        return [*self._ours.values(), *self._watches.values(), *self._others.values()]

    def call(self, call: ToolCall) -> str:
        """The result, as the model is given it. A failure is a result too."""
        sent = _parsed(call.arguments)
        # For one of Delphi's tools that the role lacks, the gate's refusal says more than ours.
        if call.name in TOOLS:
            return brief.as_text(self._call_delphi(call.name, sent))
        if call.name in self._ours:
            return self._services.delphi.call_json(call.name, sent, self._who.caller)
        is_offered = call.name in self._watches or call.name in self._others
        name, started = call.name if is_offered else "unknown", time.monotonic()
        failure = None
        try:
            if call.name in self._watches:
                result = watch_tool.call(self._services, self._message, name, sent)
            else:
                result = {"ok": True, "tool": name, "content": self._run(call.name, sent).as_dict()}
        except Failure as error:
            failure, result = error, error.result(name)
            if isinstance(error, Denial) and error.alert:
                self._services.runtime.alert(error.code, f"The tool {name} fails: {error.alert}")
        decision = "refused" if failure and failure.error_type != "upstream" else "allowed"
        took = (time.monotonic() - started) * 1000
        audit.note(self._policy, self._who, name, failure, decision=decision, duration_ms=took)
        return to_text(result)

    def _call_delphi(self, name: str, sent: object) -> Json:
        delphi, caller = self._services.delphi, self._who.caller
        # In a group, the answer would tell everyone whose wallet it is.
        may_be_theirs = name in _FOR_A_WALLET and self._message.direct
        if may_be_theirs and isinstance(sent, dict) and sent.get("wallet") is None:
            sent = {**sent, "wallet": self._services.history.wallet(caller.id)}
        result = delphi.call(name, sent, caller)
        if result.get("scope") == Scope.OWN_WALLET:
            result["message"] += (
                " The user can save theirs with /delphi wallet ADDRESS, in private."
            )
        return result

    def _run(self, name: str, sent: object) -> Untrusted:
        toolsets = self._services.toolsets
        if toolsets is None or name not in self._others:
            raise Denial("tool")
        given = _checked(sent, self._others[name].get("parameters") or {})
        try:
            text = toolsets.call(name, given)
        except Exception as error:
            # The type alone, since the text could hold a key or a path.
            log.warning("The tool %s failed with %s", name, type(error).__name__)
            raise Failure("upstream", "The tool failed.", reason="tool_error") from None
        return Untrusted.from_bridge(text, MAX_RESULT_CHARACTERS, "tool")


def _parsed(text: str) -> object:
    """What is not JSON is passed on as a string, which every tool refuses with a clear error."""
    try:
        sent = json.loads(text or "{}") if len(text) <= MAX_ARGUMENT_CHARACTERS else ""
    except (ValueError, RecursionError):
        return ""
    return sent


def _checked(sent: object, schema: Json) -> Json:
    """Hermes's registry checks nothing, and a handler may act on a field that its schema omits."""
    fields = schema.get("properties") or {}
    given = schemas.parse_arguments(
        sent, {**schema, "properties": fields, "additionalProperties": False}
    )
    for name, value in given.items():
        if not _fits(value, fields[name]):
            raise Arguments.refuse(name, "out_of_range", "as the tool's schema says", fields)
    return given


def _fits(value: Any, schema: Json) -> bool:
    """A `pattern` is not tried: someone else wrote it, and it could stall this process."""
    options = schema.get("anyOf") or schema.get("oneOf")
    if options and not any(_fits(value, option) for option in options):
        return False
    if not schemas.has_type(value, schema) or value not in schema.get("enum", [value]):
        return False
    match value:
        case bool() | None:
            return True
        case int() | float():
            return bool(schema.get("minimum", value) <= value <= schema.get("maximum", value))
        case str():
            return bool(len(value) <= schema.get("maxLength", len(value)))
        case list():
            items = schema["items"] if isinstance(schema.get("items"), dict) else {}
            is_short = len(value) <= schema.get("maxItems", len(value))
            return is_short and all(_fits(item, items) for item in value)
    fields = schema.get("properties")
    return not fields or all(x in fields and _fits(value[x], fields[x]) for x in value)
