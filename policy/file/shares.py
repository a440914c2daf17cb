"""Divides the requests upstream between the owner and the roles, so that each keeps its pool.

Where `[limits]` leaves a figure out, it grows to hold every role's pool and the owner's share.
Where it gives one, that is a ceiling. If the pools do not fit under it, the roles that anyone can
have give way to those whose people are listed.
"""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from . import callers
from .model import OWNER, Limits, Rate, Role
from .schema import LimitsTable


class _Period(NamedTuple):
    name: str  # its key, under [limits] and under a role
    least: int  # for all callers, where [limits] does not say
    for_owner: int  # of those


_MINUTE, _DAY = _Period("per_minute", 30, 10), _Period("per_day", 20_000, 5_000)
_PERIODS = {period.name: period for period in (_MINUTE, _DAY)}
_OPEN_FLOOR = 4  # Open roles keep a quarter of the room, so that a ceiling never closes the bot.


class Shares(NamedTuple):
    limits: Limits
    non_owners: Rate
    cut_pools: Mapping[tuple[str, str], int]  # by role and period


def divide(written: LimitsTable, roles: Mapping[str, Role], rules: Mapping[str, str]) -> Shares:
    """`rules` is [callers]. The totals do not depend on who has which role, so a lock holds."""
    totals, others = [], []
    cut: dict[tuple[str, str], int] = {}
    held = set(rules.values())
    for period in (_MINUTE, _DAY):
        pools = _pools(roles, period)
        total = getattr(written, period.name)
        total = room_for_all(roles, period.name) if total is None else total
        together = max(
            total * (period.least - period.for_owner) // period.least,
            min(sum(pools.values()), total - period.for_owner),
            # If the operator set one pool above that, they meant it: keep their number.
            *(pool for name, pool in pools.items() if name in held),
        )
        if sum(pools.values()) > (room := min(together, total)):
            for name, pool in _cut(roles, rules, period, room).items():
                cut[name, period.name] = pool
        totals.append(total)
        others.append(together)
    limits = Limits(totals[0], totals[1], written.store)
    return Shares(limits, Rate(*others), MappingProxyType(cut))


def room_for_all(roles: Mapping[str, Role], period: str) -> int:
    """The figure under [limits] that holds every role's pool, and the owner's share."""
    given = _PERIODS[period]
    return max(given.least, sum(_pools(roles, given).values()) + given.for_owner)


def demands(roles: Mapping[str, Role], rules: Mapping[str, str], period: str) -> dict[str, int]:
    """The most that each role's people can ask for together. Two members fill no large pool."""
    people = Counter(rules.values())
    crowds = {role for rule, role in rules.items() if _is_crowd(rule)}
    people.subtract(rules[rule] for rule in (callers.LOCAL, callers.CRON))  # They are no people.
    return {
        name: pool if name in crowds else min(pool, people[name] * getattr(roles[name], period))
        for name, pool in _pools(roles, _PERIODS[period]).items()
        if people[name]
    }


def _pools(roles: Mapping[str, Role], period: _Period) -> dict[str, int]:
    return {
        name: getattr(role, f"pool_{period.name}")
        for name, role in roles.items()
        if name != OWNER and role.scopes
    }


def _cut(
    roles: Mapping[str, Role], rules: Mapping[str, str], period: _Period, room: int
) -> dict[str, int]:
    """What is left for each open role, where that is less than its pool."""
    wanted = demands(roles, rules, period.name)
    opened = {role for rule, role in rules.items() if _is_open(rule) and wanted.get(role)}
    open_total = sum(wanted[name] for name in opened)
    left = max(room - (sum(wanted.values()) - open_total), room // _OPEN_FLOOR)
    if len(wanted) < 2 or left >= open_total:
        return {}
    return {name: left * wanted[name] // open_total for name in opened}


def _is_crowd(rule: str) -> bool:
    return _is_open(rule) or rule.startswith(callers.DISCORD_ROLE)


def _is_open(rule: str) -> bool:
    return rule in (callers.DEFAULT_RULE, callers.UNKNOWN) or rule.endswith(":*")
