"""One person, one id. WhatsApp names a user by phone number or by a linked id (`@lid`).

Its bridge keeps a file for each pair in the Hermes home. They are read here, without Hermes, so
that the gateway, `policy explain` and the Python API all give one answer.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..policy.file import BLOCKED, OWNER, Policy
from ..policy.file.callers import Caller

_PLATFORM = "whatsapp"
# A number, the device that sent the message, and the kind of number. Groups do not match.
_ID = re.compile(r"whatsapp:\+?([0-9]{1,20})(?::[0-9]{1,4})?(@lid|@s\.whatsapp\.net|@c\.us)?")
_FOLDERS = ("platforms/whatsapp/session", "whatsapp/session")
_MAX_BYTES = 256
# If only one file of a pair exists, the other id is found by trying the listed numbers. That takes
# a look at the disk for each, so beyond this many it is done only for owners and bans.
_MOST_TRIED = 100


class _Listed(NamedTuple):
    policy: Policy
    rules: dict[str, dict[str, str | None]]  # a number -> its rules -> the kind of number in each
    tried: list[str]


_last: list[_Listed] = []


def _listed(policy: Policy) -> _Listed:
    """Kept for the last few policies, so that a message does not cost a walk over every member."""
    for listed in _last[:]:
        if listed.policy is policy:
            return listed
    rules: dict[str, dict[str, str | None]] = {}
    vital = []
    for rule, role in policy.callers.items():
        if found := _ID.fullmatch(rule):
            rules.setdefault(found[1], {})[rule] = found[2]
            vital += [found[1]] if role in (OWNER, BLOCKED) else []
    listed = _Listed(policy, rules, list(rules) if len(rules) <= _MOST_TRIED else vital)
    _last[:] = [listed, *_last[:3]]
    return listed


def joined(policy: Policy, who: Caller | str, home: Path) -> Caller:
    """The caller under the one id that quotas use, with the rule for any of their ids."""
    caller = Caller.of(who)
    if caller.suspects:
        suspects = dict.fromkeys(joined(policy, each, home) for each in caller.suspects)
        return replace(caller, suspects=tuple(suspects))
    found = _ID.fullmatch(caller.id)
    if found is None:
        return caller
    listed = _listed(policy)
    phone, lid = _pair(found[1], found[2], listed.tried, home)
    rules = {
        rule: (number, kind, entry.role)
        for number in filter(None, (phone, lid))
        for rule, kind in listed.rules.get(number, {}).items()
        if (entry := policy.entry(rule)) and (entry := entry.in_force() or entry)
    }

    def is_theirs(rule: str) -> bool:
        number, kind, role = rules[rule]
        if kind or number != lid:
            return number == (lid if kind == "@lid" else phone)
        # Bare digits mean a phone. They name a linked id only once it is tied to one, or to ban it.
        return phone is not None or role == BLOCKED

    def power(rule: str) -> tuple[bool, bool, bool, int, str]:
        role, has_ended = policy.roles[rules[rule][2]], policy.entry_in_force(rule) is None
        return has_ended, role.name != BLOCKED, role.name == OWNER, len(role.scopes), rule

    name = f"{_PLATFORM}:{phone}@s.whatsapp.net" if phone else f"{_PLATFORM}:{lid}@lid"
    # Where two of a person's ids have different roles, the lesser of those in force holds.
    rule = min(filter(is_theirs, rules), key=power, default=None)
    return replace(caller, id=name, rule=rule)


def _pair(
    number: str, kind: str | None, listed: list[str], home: Path
) -> tuple[str | None, str | None]:
    """The phone number and the linked id, as far as they are known."""
    if kind == "@lid":
        phone = _mapped(home, f"{number}_reverse") or _mapped(home, number)
        return phone or next((x for x in listed if _mapped(home, x) == number), None), number
    if kind is None and (phone := _mapped(home, f"{number}_reverse")):
        return phone, number
    reverse = (x for x in listed if _mapped(home, f"{x}_reverse") == number)
    return number, _mapped(home, number) or next(reverse, None)


def _mapped(home: Path, name: str) -> str | None:
    for folder in _FOLDERS:
        file = home / folder / f"lid-mapping-{name}.json"
        try:
            if file.is_file() and file.stat().st_size <= _MAX_BYTES:
                found = _ID.fullmatch(f"{_PLATFORM}:{json.loads(file.read_bytes())}")
                return found[1] if found else None
        except (OSError, ValueError):
            continue  # the bridge may be writing it
    return None
