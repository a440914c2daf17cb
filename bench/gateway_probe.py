"""One run of the real gateway as a public Telegram bot, with a crowd. It prints JSON.

The gateway's namespace, the scripted model and the mock of Telegram are those of the tests, so
`tests/support` must be on the path.
"""

import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import psutil
from hermes_run import Hermes  # type: ignore[import-not-found]
from hermes_telegram import OWNER, Telegram  # type: ignore[import-not-found]

MODEL_SECONDS = 2.0
REST_SECONDS = 5.0
SAMPLES_IN_A_WAVE = 4
ANSWER = "The odds are 62%."

# With budgets out of reach, only the lobby's threads and its queue hold the crowd back.
POLICY = f"""
[gateway]
public = ["telegram"]
[callers]
"telegram:{OWNER}" = "owner"
[roles.guest]
pool_tokens_per_day = 10_000_000_000
"""


class Bot:
    def __init__(self, hermes: Any) -> None:
        self.model, self.chat = hermes.model, Telegram(hermes)
        hermes.write_policy(POLICY)
        hermes.set_variables(TELEGRAM_HOME_CHANNEL=OWNER)
        self.model.default = self._answer_guest
        self.delay, self.guests_served = 0.0, 0
        self._guests = map(str, itertools.count(1000))
        hermes.start_gateway()
        self.process = psutil.Process(hermes.gateway.pid)

    def _answer_guest(self, _: object) -> str:
        time.sleep(self.delay)
        self.guests_served += 1
        return ANSWER

    def guest_writes(self) -> Any:
        return self.chat.post(next(self._guests), "What are the odds of a rate cut?")

    def guest_turn(self) -> None:
        self.guest_writes().reply(ANSWER)

    def crowd_writes(self, guests: int) -> None:
        with self.chat.together():
            for _ in range(guests):
                self.guest_writes()

    def owner_turn(self) -> float:
        """The seconds from the owner's message to its request at the model."""
        reached = []

        def step(_: object) -> str:
            reached.append(time.perf_counter())
            time.sleep(self.delay)
            return ANSWER

        prompt, began = self.model.script(step).prompt, time.perf_counter()
        self.chat.ask(OWNER, prompt)
        return reached[0] - began

    def finish_crowd(self) -> None:
        """Lets the model answer at once, and waits until the bot has nothing more to send."""
        self.delay, sent = 0.0, -1
        while sent != len(self.chat.messages):
            sent = len(self.chat.messages)
            time.sleep(MODEL_SECONDS)

    def cpu(self, work: Callable[[], object], count: int, resting: float = 0.0) -> float:
        """The gateway's CPU seconds for one `work`, less what it uses in that time at rest."""
        before, began = sum(self.process.cpu_times()[:2]), time.perf_counter()
        for _ in range(count):
            work()
        used = sum(self.process.cpu_times()[:2]) - before
        return (used - resting * (time.perf_counter() - began)) / count


def measure(bot: Bot, guests: int, waves: int, turns: int) -> dict[str, Any]:
    for _ in range(3):  # The first turns import much.
        bot.guest_turn()
        bot.owner_turn()
    time.sleep(REST_SECONDS)
    resting = bot.cpu(lambda: time.sleep(REST_SECONDS), 1) / REST_SECONDS
    run: dict[str, Any] = {
        "guest_cpu": bot.cpu(bot.guest_turn, 5 * turns, resting),
        "agent_cpu": bot.cpu(bot.owner_turn, turns, resting),
    }
    run |= {"idle": [], "behind": [], "during": [], "memory": [bot.process.memory_info().rss]}
    for _ in range(waves):
        # Idle and crowded samples take turns, so that a change in the machine's load, or the
        # owner's growing history, weighs on both alike.
        bot.finish_crowd()
        bot.delay = MODEL_SECONDS
        run["idle"] += [bot.owner_turn() for _ in range(SAMPLES_IN_A_WAVE)]
        bot.crowd_writes(guests)
        run["behind"].append(bot.owner_turn())
        for _ in range(SAMPLES_IN_A_WAVE):
            served = bot.guests_served
            run["during"].append(bot.owner_turn())
            if bot.guests_served == served:
                sys.exit("no guest was being answered while the owner was timed")
        run["memory"].append(bot.process.memory_info().rss)
    # The quotas count up to 20,000 callers one by one, so only more crowds show a bound on memory.
    for _ in range(3 * waves):
        bot.crowd_writes(guests)
        bot.chat.post(OWNER, "/delphi whoami").reply("owner")  # It is read after the whole crowd.
        run["memory"].append(bot.process.memory_info().rss)
    return run


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="delphi-bench-") as folder, Hermes(folder) as hermes:
        print(json.dumps(measure(Bot(hermes), *map(int, sys.argv[1:]))))
