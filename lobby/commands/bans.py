"""`/delphi block ID` and `/delphi unblock ID`. Each edits [callers] in the policy file."""

import logging
import re
from dataclasses import replace

from ...gate.access import EffectivePolicy
from ...policy.denials import Failure
from ...policy.file import BLOCKED, GUEST, OWNER, PolicyError
from ...policy.file.callers import (
    CHAT_PLATFORM,
    CRON,
    DEFAULT_RULE,
    LOCAL,
    PLATFORMS,
    UNKNOWN,
    exact,
)
from ...policy.file.edit import REMOVE, Changes, edit
from ..services import Command, Invocation

log = logging.getLogger(__name__)

# Some user ids have a colon of their own, as in @ann:example.org and 29:1a2b.
_WITH_PLATFORM = re.compile(r"([A-Za-z][\w-]*):.*", re.S)


def block(asked: Invocation) -> str:
    effective, target = _target(asked)
    person = effective.person(target)
    if person.is_owner:
        return f"{target} is an owner, and was not blocked. Change that in the policy file."
    if person.role == BLOCKED:
        return f"{target} is blocked already."
    _write(asked, {("callers", target): BLOCKED})
    log.info("%r blocked %r.", asked.caller.id, target)
    effect = "get no reply from now on"
    if not effective.guards(person.caller.platform):
        effect = "lose the Delphi tools, but can still talk to the bot: their platform has no guard"
    return f"Blocked {target}, whose role was {person.role}. They {effect}."


def unblock(asked: Invocation) -> str:
    effective, target = _target(asked)
    person, rules = effective.person(target), effective.policy.callers
    if person.role != BLOCKED:
        return f"{target} is not blocked. Their role is {person.role}."
    # One person may be listed under several ids.
    bans = [rule for rule in rules if rules[rule] == BLOCKED and _same(effective, rule, target)]
    changes: dict[tuple[str, ...], object] = {("callers", rule): REMOVE for rule in bans}
    rest = replace(effective.policy, callers={x: rules[x] for x in rules if x not in bans})
    role = replace(effective, policy=rest).person(target).role
    if role in (BLOCKED, OWNER):  # by a rule for their whole platform, or for everyone
        role = changes["callers", target] = GUEST
    _write(asked, changes)
    log.info("%r unblocked %r.", asked.caller.id, target)
    return f"Unblocked {target}. Their role is {role}."


def _same(effective: EffectivePolicy, rule: str, target: str) -> bool:
    theirs = effective.person(target).caller
    return theirs.rule == rule or effective.person(rule).caller.id == theirs.id


def _target(asked: Invocation) -> tuple[EffectivePolicy, str]:
    """A bare id is on the platform that the owner writes from."""
    effective = asked.services.runtime.policies.current()
    if effective.problem:
        raise _unchanged(effective.problem)
    platform = asked.caller.platform
    if typed := _WITH_PLATFORM.fullmatch(asked.words):
        platform = typed[1].lower()
        if platform not in {*_platforms(effective), asked.caller.platform}:
            raise Failure("invalid_argument", "There is no such platform. Nothing was changed.")
    elif not platform or asked.words.lower() in (LOCAL, CRON, UNKNOWN, DEFAULT_RULE):
        raise Failure("invalid_argument", "Name one user with their platform, as in telegram:123.")
    try:
        return effective, exact(platform, asked.words)
    except ValueError as problem:
        raise Failure("invalid_argument", str(problem)) from None


def _platforms(effective: EffectivePolicy) -> set[str]:
    listed = (rule.partition(":")[0] for rule in effective.policy.callers if ":" in rule)
    return {*PLATFORMS, CHAT_PLATFORM, *effective.policy.gateway.guarded, *listed}


def _write(asked: Invocation, changes: Changes) -> None:
    try:
        edit(asked.services.runtime.settings.policy_path()[0], changes)
    except PolicyError as error:
        raise _unchanged(str(error)) from None
    except OSError as error:
        raise _unchanged(f"it cannot be written ({error.strerror}).") from None
    # Reading it records the ban, in case the file is broken at the next start.
    asked.services.runtime.policies.current()


def _unchanged(problem: str) -> Failure:
    return Failure("config", f"Nothing was changed. The policy file cannot be used: {problem}")


COMMANDS = {
    "block": Command(block, "shut one user out", "ID", for_owners=True),
    "unblock": Command(unblock, "let them back in", "ID", for_owners=True),
}
