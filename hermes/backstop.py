"""Hermes's agent makes no model request for a non-owner of a guarded platform.

The doors and Hermes's own allowlist come first. This stops what neither of them sees: a turn that
Hermes resumes after a crash, a scheduled job, and a message that both let through.

Hermes sends the request if a middleware raises, so this one refuses by answering for the model.
"""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from . import fallback, host
from .identity import CRON, UNKNOWN, Callers, Identity, job_of, named

if TYPE_CHECKING:
    from ..gate.access import EffectivePolicy
    from .profiles import Profile

log = logging.getLogger(__name__)

JOBS_FILE = "cron/jobs.json"

# What Hermes gives as the platform of a turn that is in no chat.
_NO_CHAT = ("", "cli", "tui", "desktop", "acp", "curator", "subagent")
# The senders that Hermes makes up when the owner's terminal or job continues in a chat.
_HERMES_ITSELF = ("system:handoff", "system:cron")

_TURN_STOPPED = (
    "Hermes began a turn for someone who is not an owner, and it was stopped."
    " To see what let them in, run: hermes gensyn doctor"
)
_JOB_STOPPED = (
    "A scheduled job was stopped, since it is not known to be an owner's."
    " To list such jobs, run: hermes gensyn doctor"
)


class ScheduledJob(NamedTuple):
    """`id` and `name` may be a stranger's text."""

    id: str
    name: str
    creator: str | None  # a caller; None if Hermes did not record one
    stopped: bool  # whether its model requests are refused
    script: bool  # it runs a script, which no hook of Hermes's can stop


def doubtful_jobs(effective: EffectivePolicy) -> list[ScheduledJob]:
    """The jobs of the policy's home whose creator is unknown, or a non-owner of a guarded platform.

    One with no origin at all is not stopped, since that is how the command line makes them.
    Raises OSError or ValueError if the file of jobs cannot be read.
    """
    found = []
    for job in _jobs(effective.home):
        creator = _creator(job)
        stopped = creator is not None and effective.is_outsider(creator)
        if stopped or creator is None:
            known = creator if _origin(job).get("user_id") else None
            script = bool(job.get("script") or job.get("monitor_script"))
            found.append(
                ScheduledJob(str(job.get("id")), str(job.get("name")), known, stopped, script)
            )
    return found


def job_names(home: Path, job_id: str) -> list[str]:
    """The id and the name of a job, by either of which the policy may know it."""
    return [job_id, *(str(job.get("name")) for job in _jobs(home) if job.get("id") == job_id)]


def owner_of_job(effective: EffectivePolicy, job_id: str) -> str | None:
    """The job's creator, if Hermes recorded one and they are an owner now."""
    for job in _jobs(effective.home):
        creator = _creator(job) if job.get("id") == job_id and _origin(job).get("user_id") else None
        if creator and effective.person(creator).is_owner:
            return creator
    return None


def register(ctx: Any, callers: Callers, calling_profile: Callable[[], Profile]) -> None:
    ctx.register_middleware("llm_execution", partial(_ask_model, callers, calling_profile))


def _ask_model(
    callers: Callers,
    calling_profile: Callable[[], Profile],
    request: Any,
    next_call: Callable[[Any], Any],
    **hook: Any,
) -> Any:
    context, people = copy_context(), _anyone_on(hook.get("platform"))
    try:
        who = callers.of_tool(hook.get("task_id"), hook.get("session_id"))
        if who.context:  # A subagent's parent alone says whose profile this is.
            context = who.context.copy()
        people = context.run(_people, who, hook)
        alert = _JOB_STOPPED if who.caller == CRON else _TURN_STOPPED
        stop = bool(people) and _refuses(context.run(calling_profile), people, alert)
    except Exception as error:
        # The type alone: an exception's text may hold a user's words.
        log.error("The backstop failed with %s. Run: hermes gensyn doctor", type(error).__name__)
        stop = not all(context.run(_was_let_in, each) for each in people)
    return canned_response("[SILENT]") if stop else next_call(request)


def _refuses(profile: Profile, people: list[str], alert: str) -> bool:
    effective = profile.policies.current()
    outsider = next(filter(effective.is_outsider, people), None)
    if outsider is not None:
        _audit(effective, outsider)
        profile.alert(alert, alert, math.inf)
    return outsider is not None


def _was_let_in(caller: str) -> bool:
    """By the record of the last good policy, without the code that has just failed."""
    try:
        return fallback.lets_in([host.current_home()], caller, "", direct=True)
    except Exception:
        return False


def _people(who: Identity, hook: Mapping[str, Any]) -> list[str]:
    """Everyone on a platform whom a turn may be for."""
    if who.caller == CRON:
        return _job_creators(hook)
    if who.caller == UNKNOWN and not who.suspects:
        return _anyone_on(hook.get("platform"))
    people = who.suspects or (who.caller,)
    return [each for each in people if each.partition(":")[2] not in ("", *_HERMES_ITSELF)]


def _anyone_on(platform: object) -> list[str]:
    # A subagent needs a parent that has had a model's answer, so a lost one is no stranger's.
    return [] if platform in _NO_CHAT else [named(str(platform), "")]


def _job_creators(hook: Mapping[str, Any]) -> list[str]:
    if hook.get("platform") != CRON:
        return []  # a subagent of a job that was allowed
    jobs = _jobs(host.current_home())
    running = job_of(hook.get("session_id"))
    found = [job for job in jobs if running and job.get("id") == running]
    # A compression renames the session, but only of a job whose first request was allowed.
    # Any other job that cannot be found may be any of them.
    if not found and hook.get("api_call_count", 1) <= 1:
        found = jobs
    return [creator for creator in map(_creator, found) if creator]


def _jobs(home: Path) -> list[dict[str, Any]]:
    """Reads every form of the file that Hermes does."""
    try:
        stored = json.loads((home / JOBS_FILE).read_bytes(), strict=False)
    except FileNotFoundError:
        return []
    jobs = stored.get("jobs", []) if isinstance(stored, dict) else stored
    if isinstance(jobs, dict):
        jobs = [{"id": key, **job} for key, job in jobs.items() if isinstance(job, dict)]
    if not isinstance(jobs, list):
        raise ValueError(f"{JOBS_FILE} holds no list of jobs")
    return [job for job in jobs if isinstance(job, dict)]


def _origin(job: Mapping[str, Any]) -> Mapping[str, Any]:
    origin = job.get("origin")
    return origin if isinstance(origin, dict) else {}


def _creator(job: Mapping[str, Any]) -> str | None:
    origin = _origin(job)
    # An old job names only its chat. On Telegram, a direct chat has the id of its user.
    user = str(origin.get("user_id") or origin.get("chat_id") or "")
    if not origin.get("platform") or user in _HERMES_ITSELF:
        return None
    return named(str(origin["platform"]), user)


def _audit(effective: EffectivePolicy, outsider: str) -> None:
    from ..gate import audit
    from ..policy.denials import Denial

    who = effective.person(outsider)
    audit.note(effective.policy, who, audit.TURN, Denial("backstop"), steps=0, tokens=0)


def canned_response(text: str) -> SimpleNamespace:
    """A finished response in place of the model's, readable in each of Hermes's wire formats."""
    message = SimpleNamespace(role="assistant", content=text, tool_calls=None)
    item = SimpleNamespace(
        type="message",
        role="assistant",
        status="completed",
        content=[SimpleNamespace(type="output_text", text=text)],
    )
    return SimpleNamespace(
        model=None,
        usage=None,
        choices=[SimpleNamespace(index=0, message=message, finish_reason="stop")],
        content=[SimpleNamespace(type="text", text=text)],
        stop_reason="end_turn",
        output=[item],
        status="completed",
    )
