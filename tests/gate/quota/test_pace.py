"""The default pool of tokens under a raid, on a clock that the test moves."""

import pytest
from hermes_gensyn_delphi.gate.budgets import Unit
from hermes_gensyn_delphi.gate.quota import Quotas
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import DEFAULT

POOL = DEFAULT.roles["guest"].pool_tokens_per_day
HOUR = 3600


class Day:
    def __init__(self, folder):
        self.now, self.spent = 1e9, []
        self.quotas = Quotas(folder=folder, clock=lambda: self.now)

    def ask(self, user, tokens):
        who = decide(DEFAULT, f"chat:{user}")
        denial = self.quotas.reserve(DEFAULT, who, tokens, Unit.TOKENS)
        self.spent += [] if denial else [(self.now, tokens)]
        return denial

    def raid(self):
        """A hundred accounts take all that they can get."""
        while [n for n in range(100) if not self.ask(f"raider{n}", 10_000)]:
            pass

    def answers(self, user):
        """An ordinary question takes two requests."""
        return not self.ask(user, 4000) and not self.ask(user, 6000)


@pytest.fixture
def day(tmp_path):
    made = Day(tmp_path)
    yield made
    made.quotas.close()


def test_guests_are_answered_again_within_an_hour_of_a_raid(day):
    for _ in range(8):
        assert day.answers("regular")
    day.raid()
    denial = day.ask("regular", 4000)
    assert denial.code == "pool_tokens_pace" and denial.extras["retry_after_ms"] < HOUR * 1000
    day.now += HOUR
    assert day.answers("regular") and day.answers("newcomer")


def test_raid_that_never_ends_passes_no_ceiling_and_shuts_out_no_newcomer(day):
    for hour in range(30):
        day.raid()
        day.now += 60
        assert hour == 0 or day.answers(f"newcomer{hour}")
        day.now += HOUR - 60
        assert sum(tokens for at, tokens in day.spent if at > day.now - 24 * HOUR) <= POOL


def test_honest_busy_hour_can_use_a_quarter_of_the_pool(day):
    assert all(day.answers(f"guest{n % 30}") for n in range(POOL // 4 // 10_000))
