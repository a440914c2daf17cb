"""Every budget, in one table. To add one, add a row here and its key to the policy file.

A budget limits one unit, such as requests or tokens, in a window that moves. `Quotas` charges an
amount of a unit to all of the rows that apply to a caller, or to none.
"""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import Literal, NamedTuple

from ..policy.bridges.model import Bridge
from ..policy.decide import Allow
from ..policy.file import BLOCKED, OWNER, Policy, Role
from ..policy.file.callers import CHAT_PLATFORM
from . import money

MINUTE = 60
DAY = 86_400
PERIODS = {MINUTE: "minute", DAY: "day"}

# A person may send the lobby this many messages a minute more than their turns: commands, mostly.
EXTRA_MESSAGES = 20
# A person gets at most this many alerts a day for each watch that their role allows.
ALERTS_PER_WATCH = 4
# The caller that reads the markets which a role's people watch. It has no person's limits, and
# gets at most half of that role's pool.
WATCHER = "watches"


class Unit(Enum):
    REQUESTS = "requests"  # to Delphi, whether a tool or a bridge sends them
    COPIES = "answers from shared copies"
    MESSAGES = "messages"
    TURNS = "turns"
    TOKENS = "tokens"
    MONEY = "money"  # what tokens cost, in millionths
    ALERTS = "alerts"  # from a person's watches
    BRIDGE_REQUESTS = "requests through a bridge"
    BRIDGE_CALLS = "calls to a bridge"  # those that sent no request, but still cost a process


# These are counted in a file. The rest are counted in memory, unless a shared store has them all.
OUTLAST_A_RESTART = (Unit.TURNS, Unit.TOKENS, Unit.MONEY, Unit.ALERTS)


class Subject(NamedTuple):
    """Where a limit is looked up."""

    policy: Policy
    role: Role
    bridge: Bridge | None


class Counter(NamedTuple):
    """One caller's or one pool's count. It is stored without its limit, so an edit resets none."""

    level: str  # one that starts with "caller" has a counter for each caller
    name: str
    span: int  # seconds
    limit: int

    @property
    def budget(self) -> "Budget":
        return _BY_LEVEL[self.level, self.span]


class Budget(NamedTuple):
    code: str  # a result's `limit`, and the audit trail's `reason`
    unit: Unit
    span: int
    level: str  # its name in the store
    shared_by: Literal["caller", "role", "chat", "non_owners", "all", "bridge", "watches"]
    setting: str  # where the policy file sets it
    limit: Callable[[Subject], int | None]  # None is no limit


def _of_bridge(limit: Callable[[Bridge], int]) -> Callable[[Subject], int | None]:
    return lambda x: limit(x.bridge) if x.bridge and x.role.name != OWNER else None


def _messages(x: Subject) -> int | None:
    turns = x.role.turns_per_minute
    return None if turns is None else turns + EXTRA_MESSAGES


def _half_pool(period: str) -> Callable[[Subject], int | None]:
    return lambda x: None if (pool := x.policy.pool(x.role.name, period)) is None else pool // 2


def _spend(x: Subject) -> int | None:
    limit = x.role.pool_spend_per_day
    return None if limit is None else money.millionths(limit)


def _alerts(x: Subject) -> int | None:
    return None if x.role.watches is None else ALERTS_PER_WATCH * x.role.watches


_ROLE, _BRIDGE = "under [roles.{role}]", "under [bridges.{bridge}]"
_PER_MINUTE, _PER_DAY = _of_bridge(lambda x: x.per_minute), _of_bridge(lambda x: x.pool_per_day)

# Within a unit, the narrowest comes first.
# fmt: off
BUDGETS = (
    Budget("caller_per_minute", Unit.REQUESTS, MINUTE, "caller", "caller",
           f"per_minute {_ROLE}", lambda x: x.role.per_minute),
    Budget("caller_per_day", Unit.REQUESTS, DAY, "caller", "caller",
           f"per_day {_ROLE}", lambda x: x.role.per_day),
    Budget("chat_per_minute", Unit.REQUESTS, MINUTE, "chat", "chat",
           "pool_per_minute under [chat]", lambda x: x.policy.chat.pool_per_minute),
    Budget("chat_per_day", Unit.REQUESTS, DAY, "chat", "chat",
           "pool_per_day under [chat]", lambda x: x.policy.chat.pool_per_day),
    Budget("watches_per_minute", Unit.REQUESTS, MINUTE, "watches", "watches",
           f"pool_per_minute {_ROLE}", _half_pool("per_minute")),
    Budget("watches_per_day", Unit.REQUESTS, DAY, "watches", "watches",
           f"pool_per_day {_ROLE}", _half_pool("per_day")),
    Budget("pool_per_minute", Unit.REQUESTS, MINUTE, "pool", "role",
           f"pool_per_minute {_ROLE}", lambda x: x.policy.pool(x.role.name, "per_minute")),
    Budget("pool_per_day", Unit.REQUESTS, DAY, "pool", "role",
           f"pool_per_day {_ROLE}", lambda x: x.policy.pool(x.role.name, "per_day")),
    Budget("non_owners_per_minute", Unit.REQUESTS, MINUTE, "non_owners", "non_owners",
           "per_minute under [limits]", lambda x: x.policy.non_owners.per_minute),
    Budget("non_owners_per_day", Unit.REQUESTS, DAY, "non_owners", "non_owners",
           "per_day under [limits]", lambda x: x.policy.non_owners.per_day),
    Budget("total_per_minute", Unit.REQUESTS, MINUTE, "total", "all",
           "per_minute under [limits]", lambda x: x.policy.limits.per_minute),
    Budget("total_per_day", Unit.REQUESTS, DAY, "total", "all",
           "per_day under [limits]", lambda x: x.policy.limits.per_day),
    # With 0 the role is given no copies and reads for itself, so there is nothing to count.
    Budget("copies_per_minute", Unit.COPIES, MINUTE, "caller_copies", "caller",
           f"copies_per_minute {_ROLE}", lambda x: x.role.copies_per_minute or None),
    Budget("messages_per_minute", Unit.MESSAGES, MINUTE, "caller_messages", "caller",
           f"turns_per_minute {_ROLE}", _messages),
    Budget("turns_per_minute", Unit.TURNS, MINUTE, "caller_turns", "caller",
           f"turns_per_minute {_ROLE}", lambda x: x.role.turns_per_minute),
    Budget("turns_per_day", Unit.TURNS, DAY, "caller_turns", "caller",
           f"turns_per_day {_ROLE}", lambda x: x.role.turns_per_day),
    Budget("tokens_per_day", Unit.TOKENS, DAY, "caller_tokens", "caller",
           f"tokens_per_day {_ROLE}", lambda x: x.role.tokens_per_day),
    Budget("pool_tokens_per_day", Unit.TOKENS, DAY, "pool_tokens", "role",
           f"pool_tokens_per_day {_ROLE}", lambda x: x.role.pool_tokens_per_day),
    Budget("pool_spend_per_day", Unit.MONEY, DAY, "pool_money", "role",
           f"pool_spend_per_day {_ROLE}", _spend),
    Budget("alerts_per_day", Unit.ALERTS, DAY, "caller_alerts", "caller",
           f"watches {_ROLE}", _alerts),
    Budget("bridge_per_minute", Unit.BRIDGE_REQUESTS, MINUTE, "caller_bridge_requests", "caller",
           f"per_minute {_BRIDGE}", _PER_MINUTE),
    Budget("bridge_pool_per_day", Unit.BRIDGE_REQUESTS, DAY, "bridge_pool_requests", "bridge",
           f"pool_per_day {_BRIDGE}", _PER_DAY),
    Budget("bridge_per_minute", Unit.BRIDGE_CALLS, MINUTE, "caller_bridge_calls", "caller",
           f"per_minute {_BRIDGE}", _PER_MINUTE),
    Budget("bridge_pool_per_day", Unit.BRIDGE_CALLS, DAY, "bridge_pool_calls", "bridge",
           f"pool_per_day {_BRIDGE}", _PER_DAY),
)
# fmt: on

_BY_LEVEL = {(budget.level, budget.span): budget for budget in BUDGETS}
_BY_UNIT = {unit: [budget for budget in BUDGETS if budget.unit is unit] for unit in Unit}


def counters(
    policy: Policy, allow: Allow, unit: Unit = Unit.REQUESTS, bridge: Bridge | None = None
) -> list[Counter]:
    """Every counter that this caller's spending goes to, narrowest first."""
    found = (
        counter
        for each in (allow, *allow.also)
        for counter in _of(each.caller.id, Subject(policy, policy.roles[each.role], bridge), unit)
    )
    return list(dict.fromkeys(found))  # Two people who may be the speaker can share a pool.


def daily_pools(policy: Policy) -> list[Counter]:
    """Every counter of a day that several callers draw on."""
    found = (
        counter
        for unit in Unit
        for role in policy.roles.values()
        if role.name != BLOCKED
        for bridge in (None, *policy.bridges.values())
        for counter in _of(f"{CHAT_PLATFORM}:", Subject(policy, role, bridge), unit)
    )
    return list(dict.fromkeys(filter(is_daily_pool, found)))


def is_daily_pool(counter: Counter) -> bool:
    return counter.span == DAY and counter.budget.shared_by != "caller" and counter.limit > 0


def _of(caller: str, subject: Subject, unit: Unit) -> Iterator[Counter]:
    role, bridge = subject.role.name, subject.bridge
    names = {"caller": caller, "role": role, "all": ""}
    if caller == WATCHER:
        names = {"watches": role, "role": role, "all": ""}
    if role != OWNER:
        names["non_owners"] = ""
        if caller.startswith(f"{CHAT_PLATFORM}:"):
            names["chat"] = ""
    if bridge:
        names |= {"caller": f"{bridge.name}:{caller}", "bridge": bridge.name}
    for budget in _BY_UNIT[unit]:
        if budget.shared_by in names and (limit := budget.limit(subject)) is not None:
            yield Counter(budget.level, names[budget.shared_by], budget.span, limit)
