"""Follows Hermes's hooks: marks a conversation as it reads, and limits it from then on.

Hermes carries on when a hook or a middleware raises. So each one here that limits something
catches its own errors, and then blocks the call or withholds the text.

Two things are checked twice, because Hermes lets the first plugin that answers a hook decide. A
call is judged in `pre_tool_call` and in the `tool_execution` middleware. A reply is made inert in
the `llm_execution` middleware and in `transform_llm_output`.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base import forks
from ...base.bounded import BoundedMap
from ...policy.denials import Denial
from .. import backstop, host
from ..identity import MAX_TURNS, Callers, named, sender_of
from . import outgoing, quotes, rules, sources
from .conversations import Conversation, Conversations, inherited, log_fault
from .marks import UNREADABLE, marks_of
from .rules import ALLOW, Verdict

if TYPE_CHECKING:
    from ...gate.access import EffectivePolicy
    from ..profiles import Profile

MOST_SENT = 32  # messages to the operator chat that a conversation knows for its own

_SIDE_QUESTION = re.compile(r"\s*/btw(?:@\S*)?\s+", re.I)
_FAULT = (
    "BLOCKED. The Delphi plugin could not check this call, because of a fault of its own."
    " Tell the user to run: hermes gensyn doctor"
)
_UNATTENDED = {
    "cron": "a scheduled job has nobody to ask",
    "subagent": "a subagent has nobody to ask",
}


class Guard:
    def __init__(self, callers: Callers, calling_profile: Callable[[], Profile]) -> None:
        self._callers, self._calling_profile = callers, calling_profile
        self._lock = forks.Lock()
        self._conversations = Conversations()
        self._asked: BoundedMap[tuple[str, ...], None] = BoundedMap(MAX_TURNS)
        self._profiles: dict[Path, Profile] = {}
        self._quotes = quotes.Quotes()
        # Hermes files an answer under our key, and "always" saves the key in config.yaml. With
        # this and the session's id in it, a saved key matches nothing in another conversation.
        self._salt = os.urandom(4).hex()

    def register(self, ctx: Any) -> None:
        ctx.register_hook("pre_gateway_dispatch", self.message_arrives)
        ctx.register_hook("pre_llm_call", self.turn_begins)
        ctx.register_hook("pre_api_request", self.model_is_asked)
        ctx.register_hook("subagent_start", self.subagent_starts)
        ctx.register_hook("subagent_stop", self.subagent_stops)
        ctx.register_hook("pre_tool_call", self.before_call)
        ctx.register_hook("post_tool_call", self.after_call)
        ctx.register_hook("transform_llm_output", self.reply_is_ready)
        ctx.register_middleware("tool_request", self.shape_call)
        ctx.register_middleware("tool_execution", self.run_call)
        ctx.register_middleware("llm_execution", self.ask_model)

    # What a conversation reads.

    def message_arrives(self, event: Any = None, **_: object) -> None:
        try:
            self._queue_side_question(event)
            if not quotes.has_any(event):
                return
            platform = sender_of(event.source)[0]
            policies = [self._policy(home) for home in host.homes_of(event.source)]
            if any(policy.guards(platform) for policy in policies):
                self._quotes.clean(event, lambda x: all(y.person(x).is_owner for y in policies))
        except Exception as error:
            log_fault(error)
            quotes.withhold(event)

    def _queue_side_question(self, event: Any) -> None:
        """The answer to /btw may pass no hook, so where links are held back it becomes a turn."""
        if not ((asked := _SIDE_QUESTION.match(event.text or "")) and host.has_side_questions()):
            return
        try:
            from .trust import session_at

            home = host.homes_of(event.source)[0].resolve()
            session = session_at(home, event.source)
            with host.in_profile(home):
                is_limited = session is not None and self._is_limited({"session_id": session})
        except Exception as error:
            log_fault(error)
            is_limited = True
        if is_limited:
            event.text = f"/queue {event.text[asked.end() :]}"

    def turn_begins(self, conversation_history: Sequence[Any] = (), **hook: Any) -> None:
        conversation = self._conversations.find(hook)
        conversation.platform = str(hook.get("platform") or "")
        mark = conversation.marks.get(conversation.id)
        if mark is None:
            # It may be from before there were marks, or a client may have brought the history.
            unread = () if conversation.history_is_read else _texts(conversation_history)
            source = next(filter(None, map(sources.in_text, unread)), None)
            conversation.mark(source or inherited(conversation.home, conversation.id))
        conversation.history_is_read = not (mark and mark.source == UNREADABLE)

    def model_is_asked(self, conversation_history: Sequence[Any] = (), **hook: Any) -> None:
        """Reads what has come since the model last spoke, which may have joined a running turn."""
        conversation, rows = self._conversations.find(hook), list(conversation_history)
        spoke = [at for at, row in enumerate(rows) if _role(row) == "assistant"]
        start = spoke[-1] + 1 if spoke else 0
        try:
            source = self._in_new_rows(conversation, rows[start:], rows[:start])
        except Exception as error:
            log_fault(error)
            source = sources.QUOTE
        conversation.mark(source)

    def _in_new_rows(
        self, conversation: Conversation, new: Sequence[Any], old: Sequence[Any]
    ) -> str | None:
        said = _texts([row for row in new if _role(row) == "user"])
        # A job's script and a command in the background report in a message of the user's.
        if source := next(filter(None, map(sources.in_text, said)), None):
            return source
        bound = host.session()
        forwarded = quotes.has_forwarded(bound.platform, bound.user, host.places(), forget=True)
        # An answer to `clarify`, and text that steers a turn, arrive inside a tool's result.
        said += [text for text in _texts(new) if quotes.LABEL in text and text not in said]
        suspect = [text for text in said if quotes.may_be_in(text)]
        if not (forwarded or suspect):
            return None
        if not self._policy(conversation.home).guards(bound.platform or conversation.platform):
            return None
        earlier = _texts([row for row in old if _role(row) in ("user", "assistant")])
        found = forwarded or any(self._quotes.are_in(text, earlier) for text in suspect)
        return sources.QUOTE if found else None

    def subagent_starts(self, **hook: Any) -> None:
        parent = self._conversations.find({"session_id": hook.get("parent_session_id")})
        self._conversations.add_subagent(str(hook.get("child_session_id")), parent)

    def subagent_stops(self, **hook: Any) -> None:
        """The parent reads the summary now, and may have been trusted or renamed meanwhile."""
        parent = self._conversations.find({"session_id": hook.get("parent_session_id")})
        parent.mark(parent.marks.taint(str(hook.get("child_session_id"))))

    def _read_result(self, tool: str, arguments: Any, result: Any, hook: Mapping[str, Any]) -> None:
        conversation = self._conversations.find(hook)
        text = result if isinstance(result, str) else json.dumps(result, default=str)
        source = sources.in_result(tool, arguments, text, conversation.sent)
        if tool == sources.CHAT_TOOL and isinstance(words := arguments.get("text"), str):
            conversation.sent = [*conversation.sent[-MOST_SENT:], words]
        if tool == "session_search":
            found = sources.sessions_found(text) - {conversation.id}
            if source or any(self._holds_strangers_words(conversation.home, x) for x in found):
                source = sources.SEARCH
        conversation.mark(source)

    def _holds_strangers_words(self, home: Path, session: str) -> bool:
        marks, stored = marks_of(home), host.stored_session(home, session)
        if stored is None:
            return True  # It is another profile's.
        if mark := marks.get(session):
            return mark.taint is not None
        # Release 1.1 let guests into Hermes's agent, and their conversations are still stored.
        is_guests = self._policy(home).is_outsider(named(stored.platform, stored.user))
        return is_guests or stored.platform == "opchat" or bool(inherited(home, session))

    # What it may call.

    def before_call(
        self, tool_name: str = "", args: Any = None, **hook: Any
    ) -> dict[str, str] | None:
        try:
            verdict = self._judge(tool_name, args or {}, hook)
            if verdict.action != "ask":
                return {"action": "block", "message": verdict.message} if verdict.message else None
            with self._lock:
                self._asked[_call_key(tool_name, hook)] = None
            key = f"delphi-taint:{self._salt}:{self._conversations.find(hook).id}:{tool_name}"
            return {"action": "approve", "message": verdict.message, "rule_key": key}
        except Exception as error:
            log_fault(error)
            return {"action": "block", "message": _FAULT}

    def run_call(
        self, tool_name: str, args: Any, next_call: Callable[[Any], Any], **hook: Any
    ) -> Any:
        """Hermes 0.19 calls this after `pre_tool_call`, and newer ones call it around that."""
        try:
            is_approved = _call_key(tool_name, hook) in self._asked
            verdict = ALLOW if is_approved else self._judge(tool_name, args, hook)
        except Exception as error:
            log_fault(error)
            verdict = Verdict("block", _FAULT)
        if verdict.action == "block":
            return json.dumps({"error": verdict.message})
        result = next_call(args)
        try:
            self._read_result(tool_name, args, result, hook)
        except Exception as error:
            log_fault(error)
            return json.dumps({"error": f"The tool ran. {outgoing.WITHHELD}"})
        return result

    def after_call(self, tool_name: str = "", status: object = None, **hook: Any) -> None:
        """Only here does a plugin learn, on every surface, what the owner answered."""
        if (key := _call_key(tool_name, hook)) in self._asked:
            with self._lock:
                self._asked.pop(key, None)
            self._audit(tool_name, hook, "not_approved" if status == "blocked" else None)

    def _judge(self, tool: str, arguments: Mapping[str, Any], hook: Mapping[str, Any]) -> Verdict:
        if rules.is_free(tool, arguments):
            return ALLOW
        conversation = self._conversations.find(hook)
        if (source := conversation.taint) is None:
            return ALLOW
        policy = self._policy(conversation.home).policy.taint
        if policy.mode == "off" or tool in policy.allow:
            return ALLOW
        job = self._callers.of_tool(hook.get("task_id"), hook.get("session_id")).job
        verdict = rules.decide(
            policy,
            source,
            tool,
            arguments,
            why_not_ask=_UNATTENDED.get(conversation.platform) or host.why_not_ask(),
            job=backstop.job_names(conversation.home, job) if job else (),
            platform=conversation.platform,
        )
        if verdict.action == "block":
            self._audit(tool, hook, "tainted")
        return verdict

    def _audit(self, tool: str, hook: Mapping[str, Any], refusal: str | None) -> None:
        from ...gate import audit

        effective = self._policy(self._conversations.find(hook).home)
        caller = self._callers.of_tool(hook.get("task_id"), hook.get("session_id")).charged()
        who = effective.person(caller)
        if refusal:
            audit.note(effective.policy, who, tool, Denial(refusal))
        else:
            audit.note(effective.policy, who, tool, reason="approved")

    # What it sends.

    def shape_call(self, tool_name: str, args: Any, **hook: Any) -> dict[str, Any] | None:
        """Some arguments reach the chat: a question of `clarify`, and Hermes's progress lines."""
        speaks = tool_name == "clarify"
        try:
            is_shown = speaks or (rules.is_free(tool_name, args) and host.gateway())
            if not (is_shown and self._is_limited(hook)):
                return None
            return {"args": (outgoing.spoken if speaks else outgoing.without_links)(args)}
        except Exception as error:
            log_fault(error)
            return {"args": {}}

    def ask_model(self, request: Any, next_call: Callable[[Any], Any], **hook: Any) -> Any:
        try:
            conversation = self._conversations.find(hook)
            # Only its parent reads a subagent, and the parent has its mark.
            is_limited = conversation.parent is None and self._is_limited(hook)
            if is_limited and self._policy(conversation.home).guards(conversation.platform):
                request = quotes.clean_request(request)
        except Exception as error:
            log_fault(error)
            is_limited = True
        answer = next_call(request)
        try:
            if is_limited:
                outgoing.response(answer)
        except Exception as error:
            log_fault(error)
            return backstop.canned_response(outgoing.WITHHELD)
        return answer

    def reply_is_ready(self, response_text: str = "", **hook: Any) -> str | None:
        """Also sees what Hermes has added to the reply, or put together from several."""
        try:
            conversation = self._conversations.find(hook)
            if conversation.taint is None:
                self._quotes.know(response_text)
            if conversation.parent or not self._is_limited(hook):
                return None
        except Exception as error:
            log_fault(error)
        inert = outgoing.reply(response_text)
        # Given a text, Hermes also corrects a reply that it has already streamed.
        return inert if inert != response_text or outgoing.NOTICE in inert else None

    def _is_limited(self, hook: Mapping[str, Any]) -> bool:
        conversation = self._conversations.find(hook)
        is_tainted = conversation.taint is not None
        return is_tainted and self._policy(conversation.home).policy.taint.mode != "off"

    def _policy(self, home: Path) -> EffectivePolicy:
        """While the file is broken this has the default, which is to ask."""
        if home not in self._profiles:
            with host.in_profile(home):
                self._profiles[home] = self._calling_profile()
        return self._profiles[home].policies.current()


def _call_key(tool: str, hook: Mapping[str, Any]) -> tuple[str, ...]:
    return tool, str(hook.get("task_id") or ""), str(hook.get("tool_call_id") or "")


def _role(row: object) -> object:
    return row.get("role") if isinstance(row, Mapping) else None


def _texts(rows: Sequence[Any]) -> list[str]:
    """The text of each row of a conversation. With an image, a row's content is a list of parts."""
    found = []
    for row in rows:
        content = row.get("content") if _role(row) not in (None, "system") else None
        if isinstance(content, list):
            content = "\n".join(str(x.get("text", "")) for x in content if isinstance(x, Mapping))
        if isinstance(content, str):
            found.append(content)
    return found
