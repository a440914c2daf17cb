"""How full a daily pool is, in the owner's words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...policy.file import Policy
from .. import money
from ..budgets import DAY, Counter, Unit

if TYPE_CHECKING:
    from .file import Slot

WARN_PERCENT = 80

_WHOSE = {
    "role": "the role {}",
    "chat": "the operator chat",
    "non_owners": "all callers but the owner",
    "all": "all callers",
    "bridge": "the bridge {}",
    "watches": "the watches of the role {}",
}


class Level(NamedTuple):
    whose: str
    unit: str
    setting: str
    limit: int
    used: int

    @classmethod
    def of(cls, pool: Counter, used: int) -> "Level":
        budget = pool.budget
        whose = _WHOSE[budget.shared_by].format(pool.name)
        setting = budget.setting.format(role=pool.name, bridge=pool.name)
        return cls(whose, budget.unit.value.split()[0], setting, pool.limit, used)

    @property
    def is_high(self) -> bool:
        return 100 * self.used >= WARN_PERCENT * self.limit

    def __str__(self) -> str:
        share = f"{100 * self.used // self.limit}% spent"
        figures = f"{self.used:,} of {self.limit:,} {self.unit}"
        if self.unit == Unit.MONEY.value:
            figures = f"{money.shown(self.used)} of {money.shown(self.limit)} in money"
        return f"The daily pool of {self.whose} is {share}: {figures}."

    def warning(self) -> str:
        more = f"To allow more, raise {self.setting}."
        return f"{self} Send /delphi stats to see who spent it. {more}"


def chat_turns(policy: Policy, used: int) -> Level:
    """These are counted in the chat's database, not in the quota store."""
    limit = policy.chat.turns_per_day
    return Level(_WHOSE["chat"], "model turns", "turns_per_day under [chat]", limit, used)


# Spreads a role's pool of tokens over the day, so that a raid cannot spend it all at once.
#
# Think of a bucket that holds a third of the pool, and that the other two thirds refill evenly in
# 24 hours. A request waits while the bucket is empty. So a busy hour can use a third of the pool,
# and there is always more to come, whatever was spent before.
#
# The last half hour's worth in the bucket is kept for those who have used little today. Accounts
# that flood the bot therefore stop first, and a newcomer is answered while they go on.
#
# A pool of money is spread in the same way, with each figure in tokens turned into its price.

SMALLEST_BUCKET = 100_000  # tokens; a third of a smaller pool would hold too few turns
KEPT_SECONDS = 1800
KEPT_FOR_EACH_TOKEN_USED = 4


def seconds_to_wait(
    limit: int, slots: Sequence["Slot"], used_by_caller: float, smallest: float = SMALLEST_BUCKET
) -> float:
    """`slots` are the pool's, oldest first."""
    bucket = max(limit / 3, smallest)
    if bucket >= limit:
        return 0.0
    refill = (limit - bucket) / DAY  # in a second
    spent, missing = 0, 0.0
    for slot in reversed(slots):
        spent += slot.amount
        missing = max(missing, spent - refill * slot.age)
    kept = min(KEPT_FOR_EACH_TOKEN_USED * used_by_caller, refill * KEPT_SECONDS)
    return max(0.0, (missing + kept - bucket) / refill)
