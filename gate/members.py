"""Giving a role, taking it back, bans and the pause: the same from a chat as from a shell.

Each is an edit of the policy file. This module says what to write there, and records it in the
audit trail.
"""

import os
import pwd
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta

from ..policy.decide import decide
from ..policy.file import BLOCKED, GUEST, OWNER, Entry, Policy, model
from ..policy.file.callers import LOCAL, Caller
from ..policy.file.edit import REMOVE, Edit, rule_of
from . import audit
from .audit.event import CHANGE

_LENGTH = re.compile(r"([0-9]{1,4})([dw])", re.IGNORECASE)
_DAY = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}")


def looks_like_day(word: str) -> bool:
    return bool(_LENGTH.fullmatch(word) or _DAY.fullmatch(word))


def last_day(typed: str) -> date:
    """A day, or a number of days or weeks from today. Raises ValueError."""
    typed, day = typed.strip(), None
    if found := _LENGTH.fullmatch(typed):
        day = model.today() + timedelta(days=int(found[1]) * (7 if found[2] in "wW" else 1))
    elif _DAY.fullmatch(typed):
        with suppress(ValueError):
            day = date(*map(int, typed.split("-")))
    if day is None:
        raise ValueError("Give the last day as in 2027-02-01, or a length as in 30d or 4w.")
    if day < model.today():
        raise ValueError(f"{day} has passed: in UTC it is {model.today()}.")
    return day


def assigned(policy: Policy, rule: str, role: str, until: date | None) -> Entry:
    """The entry that gives a role.

    A ban keeps the role beneath it. A role with an end date goes beneath a ban, so that renewing a
    list of members lets nobody back in.
    """
    old = policy.entry_in_force(rule)
    is_banned = old is not None and old.role == BLOCKED
    if role == BLOCKED:
        was = old.was if old and is_banned else old
        # An owner is made on purpose, never by the end of a ban.
        return Entry(role, until, was if was and was.role != OWNER and ":" in rule else None)
    if old and is_banned and until:
        return replace(old, was=Entry(role, until))
    return Entry(role, until)


def unassigned(policy: Policy, rule: str) -> object:
    """What takes an entry's place when its role is taken back: an `Entry`, or `REMOVE`."""
    old = policy.entry_in_force(rule)
    if old and old.was:
        return old.was
    platform, _, user = rule.partition(":")
    if user not in ("", "*") and policy.callers.get(f"{platform}:*") == OWNER:
        return Entry(GUEST)  # Without an entry they would be an owner.
    return REMOVE


def preview(policy: Policy, entries: Mapping[str, object]) -> Policy:
    """The policy with these entries changed, to ask what role someone would then have."""
    given = {rule: entry for rule, entry in entries.items() if isinstance(entry, Entry)}
    kept = {rule: role for rule, role in policy.callers.items() if rule not in entries}
    callers = kept | {rule: entry.role for rule, entry in given.items()}
    return replace(policy, callers=callers, terms={**policy.terms, **given})


def record(made: Edit, by: Caller, user: str | None = None) -> None:
    """One audit event for each person, and one for a pause. `user` is an account on the machine."""
    who = decide(made.before or made.after, by)
    for change in _changes(made):
        fields = dict.fromkeys(("action", "target", "role", "until", "was"), None)
        audit.note(made.after, who, CHANGE, change={**fields, **change, "user": user})


def record_from_shell(made: Edit) -> None:
    try:
        account = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        account = str(os.getuid())
    record(made, Caller(LOCAL), account)


def _changes(made: Edit) -> Iterator[dict[str, str | None]]:
    before, after = made.before, made.after
    if after.gateway.paused != bool(before and before.gateway.paused):
        yield {"action": "pause" if after.gateway.paused else "resume"}
    rules = dict.fromkeys(filter(None, map(rule_of, made.changes)))
    if before and not rules:  # `policy set` can replace the whole table.
        rules = dict.fromkeys([*before.callers, *after.callers])
    for rule in rules:
        if before and before.entry(rule) == after.entry(rule):
            continue
        old, new = before.entry_in_force(rule) if before else None, after.entry(rule)
        action = "assign" if new else "unassign"
        if new and old and new.role == old.role == BLOCKED and new.was and new.was != old.was:
            new = new.was  # The ban stands, and the role beneath it has changed.
        elif old and old.was and new == replace(old, was=None):
            action, old, new = "unassign", old.was, None
        elif new and new.role == BLOCKED:
            action = "block"
        elif old and old.role == BLOCKED:
            action = "unblock"
        yield {
            "action": action,
            "target": rule,
            "role": new.role if new else None,
            "until": new.until.isoformat() if new and new.until else None,
            "was": old.role if old else None,
        }
