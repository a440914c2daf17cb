"""An owner's commands that edit the policy file: roles, bans and the pause.

Each works out its change while the file is locked, so that it cannot undo an edit from a shell.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

from ...gate import members
from ...gate.access import EffectivePolicy
from ...policy.denials import CODES, Failure
from ...policy.file import BLOCKED, GUEST, OWNER, Entry, Policy, PolicyError
from ...policy.file.callers import (
    CHAT_PLATFORM,
    CRON,
    DEFAULT_RULE,
    DISCORD_ROLE,
    LOCAL,
    PLATFORMS,
    UNKNOWN,
    exact,
)
from ...policy.file.edit import REMOVE, Changes, edit
from ...policy.file.syntax import unknown
from ..services import Command, Invocation

MAX_NOTICE = 500
MOST_NAMED = 10  # in one answer; the rest are counted

# Some user ids have a colon of their own, as in @ann:example.org and 29:1a2b.
_WITH_PLATFORM = re.compile(r"([A-Za-z][\w-]*):.*", re.S)
_WHOM = "Name them by id, mention them, or reply to their message."


def block(asked: Invocation) -> str:
    words, until = _without_day(asked)
    targets = _targets(asked, words)
    were: dict[str, str] = {}

    def bans(effective: EffectivePolicy) -> dict[str, object]:
        _require_no_owner(effective, targets)
        entries = {x: members.assigned(effective.policy, x, BLOCKED, until) for x in targets}
        were.update({x: effective.person(x).role for x in targets})
        if all(effective.policy.entry(x) == entry for x, entry in entries.items()):
            raise _refused(f"{_named(targets)}: blocked already.")
        return dict(entries)

    effective = _change_entries(asked, bans)
    effect = f"get no reply until {until} is over" if until else "get no reply from now on"
    if not all(effective.guards(x.partition(":")[0]) for x in targets):
        effect = "lose the Delphi tools, but can still talk to the bot: their platform has no guard"
    # In a group, others need not learn who was paying.
    was = f", whose role was {were[targets[0]]}" if asked.direct and len(targets) == 1 else ""
    return f"Blocked {_named(targets)}{was}. They {effect}."


def unblock(asked: Invocation) -> str:
    targets = _targets(asked, asked.words.split())

    def lifted(effective: EffectivePolicy) -> dict[str, object]:
        banned = [x for x in targets if effective.person(x).role == BLOCKED]
        if not banned:
            raise _refused(f"{_named(targets)}: not blocked.")
        policy, entries = effective.policy, dict[str, object]()
        for target in banned:
            entries |= {x: members.unassigned(policy, x) for x in _bans_on(effective, target)}
        after = replace(effective, policy=members.preview(policy, entries))
        # A rule for their whole platform, or for everyone, may be what is left.
        stuck = [x for x in banned if after.person(x).role in (BLOCKED, OWNER)]
        return entries | dict.fromkeys(stuck, Entry(GUEST))

    effective = _change_entries(asked, lifted)
    return f"Unblocked {_named(targets)}.{_role_now(asked, effective, targets)}"


def assign(asked: Invocation) -> str:
    words, until = _without_day(asked)
    if not words:
        raise _refused("Name a role, as in: /delphi assign 123 member 30d")
    role, targets = words[-1].lower(), _targets(asked, words[:-1], several=True)
    banned: list[str] = []

    def given(effective: EffectivePolicy) -> dict[str, object]:
        policy = effective.policy
        if role == OWNER:
            raise _refused("An owner is made from a shell, with: hermes gensyn public")
        if role not in policy.roles:
            raise _refused(f"That is an {unknown('role', role, set(policy.roles) - {OWNER})}")
        _require_no_owner(effective, targets)
        banned.extend(x for x in targets if effective.person(x).role == BLOCKED)
        return {x: members.assigned(policy, x, role, until) for x in targets}

    effective = _change_entries(asked, given)
    answer = f"Gave {_named(targets)} the role {Entry(role, until)}."
    if role == BLOCKED:
        return answer
    if still := [x for x in targets if effective.person(x).role == BLOCKED]:
        answer += f" Still blocked, until you send /delphi unblock: {_named(still)}."
    if freed := [x for x in banned if x not in still]:
        answer += f" That lifts the ban on {_named(freed)}."
    return answer


def unassign(asked: Invocation) -> str:
    targets = _targets(asked, asked.words.split(), several=True)
    listed: list[str] = []

    def taken(effective: EffectivePolicy) -> dict[str, object]:
        policy = effective.policy
        _require_no_owner(effective, targets)
        rules = {x: effective.person(x).caller.rule or x for x in targets}
        entries: dict[str, object] = {}
        for target, rule in rules.items():
            entry = policy.entry_in_force(rule)
            if entry and entry.role == BLOCKED:
                if entry.was:  # The ban stays. Only `unblock` lifts one from a chat.
                    entries[rule] = replace(entry, was=None)
            elif rule in policy.callers:
                entries[rule] = members.unassigned(policy, rule)
            listed.extend([target] if rule in entries else [])
        if not entries:
            raise _refused(f"{_named(targets)}: no role of their own to take back.")
        return entries

    effective = _change_entries(asked, taken)
    return f"Took back the role of {_named(listed)}.{_role_now(asked, effective, listed)}"


def pause(asked: Invocation) -> str:
    if len(asked.words) > MAX_NOTICE:
        raise _refused(f"Not paused: keep the notice under {MAX_NOTICE} characters.")
    notice = asked.words or REMOVE
    changes: Changes = {("gateway", "paused"): True, ("gateway", "pause_notice"): notice}
    gateway = _change(asked, lambda _: changes).policy.gateway
    if not gateway.guarded:
        return "Paused, but no platform is guarded: Hermes still answers all whom it admits."
    return (
        f"Paused on {', '.join(sorted(gateway.guarded))}, until you send /delphi resume. Everyone"
        f" but an owner is told: {gateway.pause_notice or CODES['paused'].message}"
    )


def resume(asked: Invocation) -> str:
    def lifted(effective: EffectivePolicy) -> Changes:
        if not effective.policy.gateway.paused:
            raise _refused("The bot is not paused.")
        return {("gateway", "paused"): False, ("gateway", "pause_notice"): REMOVE}

    _change(asked, lifted)
    return "Resumed. Everyone is answered again."


# Whom a command is about.


def _without_day(asked: Invocation) -> tuple[list[str], date | None]:
    """The words, less an end date at their end. A word that stands alone may be an id."""
    words = asked.words.split()
    is_reply = asked.message is not None and bool(asked.message.replied_user)
    if not (words and members.looks_like_day(words[-1]) and (is_reply or len(words) > 1)):
        return words, None
    try:
        day = members.last_day(words.pop())
    except ValueError as problem:
        raise _refused(f"{problem} Nothing was changed.") from None
    return words[:-1] if words and words[-1].lower() == "until" else words, day


def _targets(asked: Invocation, words: list[str], *, several: bool = False) -> list[str]:
    """Those who are mentioned, or else the ids that were typed, or else the person replied to.

    Beside a mention no word is taken for an id, since a platform may write a mention as a name.
    """
    effective, message = _effective(asked), asked.message
    if message and message.mentioned:
        typed = [f"{message.platform}:{user}" for user in message.mentioned]
    elif words:
        typed = " ".join(words).replace(",", " ").split() if several else [" ".join(words)]
    elif message and message.replied_user:
        typed = [f"{message.platform}:{message.replied_user}"]
    else:
        typed = []
    if not typed:
        raise _refused(_WHOM)
    platforms = _platforms(effective) | {asked.caller.platform}
    return list(dict.fromkeys(_exact(x, asked.caller.platform, platforms) for x in typed))


def _exact(typed: str, platform: str, platforms: set[str]) -> str:
    """A bare id is on `platform`, which the owner writes from."""
    if re.fullmatch(rf"{DISCORD_ROLE}[1-9][0-9]{{0,19}}", typed.lower()):
        return typed.lower()
    if found := _WITH_PLATFORM.fullmatch(typed):
        platform = found[1].lower()
        if platform not in platforms:
            raise _refused("There is no such platform. Nothing was changed.")
    elif not platform or typed.lower() in (LOCAL, CRON, UNKNOWN, DEFAULT_RULE):
        raise _refused("Name one user with their platform, as in telegram:123.")
    try:
        return exact(platform, typed)
    except ValueError as problem:
        raise _refused(f"{problem} You can also reply to their message.") from None


def _platforms(effective: EffectivePolicy) -> set[str]:
    listed = (rule.partition(":")[0] for rule in effective.policy.callers if ":" in rule)
    return {*PLATFORMS, CHAT_PLATFORM, *effective.policy.gateway.guarded, *listed}


def _require_no_owner(effective: EffectivePolicy, targets: Sequence[str]) -> None:
    if owners := [x for x in targets if effective.person(x).is_owner]:
        raise _refused(f"{owners[0]} is an owner. Nothing was changed: do that from a shell.")


def _bans_on(effective: EffectivePolicy, target: str) -> list[str]:
    """One person may be listed under several ids."""
    theirs, policy = effective.person(target).caller, effective.policy
    bans = (rule for rule, role in policy.callers.items() if role == BLOCKED)
    return [x for x in bans if x == theirs.rule or effective.person(x).caller.id == theirs.id]


def _named(targets: Sequence[str]) -> str:
    more = len(targets) - MOST_NAMED
    return ", ".join(targets[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _role_now(asked: Invocation, effective: EffectivePolicy, targets: Sequence[str]) -> str:
    if not asked.direct or len(targets) > 1:
        return ""
    who = effective.person(targets[0])
    may_differ = who.caller.platform == "discord" and who.rule != who.caller.id
    unless = ", unless a Discord role gives another" * bool(may_differ and effective.policy.groups)
    return f" Their role is {Entry(who.role, who.until)}{unless}."


# The edit itself.


def _change_entries(
    asked: Invocation, plan: Callable[[EffectivePolicy], dict[str, object]]
) -> EffectivePolicy:
    return _change(asked, lambda now: {("callers", x): new for x, new in plan(now).items()})


def _change(asked: Invocation, plan: Callable[[EffectivePolicy], Changes]) -> EffectivePolicy:
    runtime, effective = asked.services.runtime, _effective(asked)

    def changes(policy: Policy) -> Changes:
        return plan(replace(effective, policy=policy))

    try:
        made = edit(runtime.settings.policy_path()[0], changes)
    except PolicyError as error:
        raise _unusable(str(error)) from None
    except OSError as error:
        raise _unusable(f"it cannot be written ({error.strerror}).") from None
    # After this the change holds for the very next message, and guard.json has any ban.
    runtime.policies.current()
    members.record(made, effective.person(asked.caller).caller)
    return replace(effective, policy=made.after)


def _effective(asked: Invocation) -> EffectivePolicy:
    effective = asked.services.runtime.policies.current()
    if effective.problem:
        raise _unusable(effective.problem)
    return effective


def _unusable(problem: str) -> Failure:
    return Failure("config", f"Nothing was changed. The policy file cannot be used: {problem}")


def _refused(why: str) -> Failure:
    return Failure("invalid_argument", why)


def _for_owners(run: Callable[[Invocation], str], does: str, takes: str = "") -> Command:
    """A reply or a mention is made where the person is, so these work in a group too."""
    return Command(run, does, takes, for_owners=True, in_groups=True)


COMMANDS = {
    "block": _for_owners(block, "ban a user, by id, mention or reply", "[ID] [UNTIL]"),
    "unblock": _for_owners(unblock, "lift a ban, and give back their role", "[ID]"),
    "assign": _for_owners(assign, "give a role, as in 123 member 30d", "[ID...] ROLE [UNTIL]"),
    "unassign": _for_owners(unassign, "take a role back", "[ID...]"),
    "pause": _for_owners(pause, "stop answering everyone but owners", "[NOTICE]"),
    "resume": _for_owners(resume, "end the pause"),
}
