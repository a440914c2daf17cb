"""How full a daily pool is, in the owner's words."""

from typing import NamedTuple

from ...policy.file import Policy
from ..budgets import Counter

WARN_PERCENT = 80

_WHOSE = {
    "role": "the role {}",
    "chat": "the operator chat",
    "non_owners": "all callers but the owner",
    "all": "all callers",
    "bridge": "the bridge {}",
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
        return f"The daily pool of {self.whose} is {share}: {figures}."

    def warning(self) -> str:
        more = f"To allow more, raise {self.setting}."
        return f"{self} Send /delphi stats to see who spent it. {more}"


def chat_turns(policy: Policy, used: int) -> Level:
    """These are counted in the chat's database, not in the quota store."""
    limit = policy.chat.turns_per_day
    return Level(_WHOSE["chat"], "model turns", "turns_per_day under [chat]", limit, used)
