"""Spreads a role's pool of tokens over the day, so that a raid cannot spend it all at once.

Think of a bucket that holds a third of the pool, and that the other two thirds refill evenly in 24
hours. A request waits while the bucket is empty. So a busy hour can use a third of the pool, and
there is always more to come, whatever was spent before.

The last half hour's worth in the bucket is kept for those who have used little today. Accounts that
flood the bot therefore stop first, and a newcomer is answered while they go on.
"""

from collections.abc import Sequence

from ..budgets import DAY
from .file import Slot

SMALLEST_BUCKET = 100_000  # tokens; a third of a smaller pool would hold too few turns
KEPT_SECONDS = 1800
KEPT_FOR_EACH_TOKEN_USED = 4


def seconds_to_wait(limit: int, slots: Sequence[Slot], used_by_caller: int) -> float:
    """`slots` are the pool's, oldest first."""
    bucket = max(limit / 3, SMALLEST_BUCKET)
    if bucket >= limit:
        return 0.0
    refill = (limit - bucket) / DAY  # tokens a second
    spent, missing = 0, 0.0
    for slot in reversed(slots):
        spent += slot.amount
        missing = max(missing, spent - refill * slot.age)
    kept = min(KEPT_FOR_EACH_TOKEN_USED * used_by_caller, refill * KEPT_SECONDS)
    return max(0.0, (missing + kept - bucket) / refill)
