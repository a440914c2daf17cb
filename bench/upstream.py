"""The stand-in in a process of its own, so that its work does not hold our interpreter lock.

The two ends talk in lines of JSON. The stand-in leaves when its standard input closes.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..demo import Reply, Seen, StandIn, World, address, sample_world, samples

BIG_WALLET = address("wallet with a full page of positions")
# JSON for one market's outcomes. The last fills the worker's frame with Python's widest strings.
BIG_VALUES: dict[str, Callable[[], str]] = {
    "`[],`": lambda: "[" + "[]," * 2_333_333 + "0]",
    "`{},`": lambda: "[" + "{}," * 2_333_333 + "0]",
    "backslashes": lambda: '["' + "\\" * 7_000_000 + '"]',
    "long texts": lambda: "[" + ('"\U0001f600' + "\\n" * 109_000 + '",') * 32 + "0]",
}
_ENDINGS = (
    "close above ${:,} at the end of the year?",
    "win the league final by {} points or more?",
    "win the presidential election with {:,} votes to spare?",
    "hold more than {:,} Bitcoin on 30 June?",
    "release a new model at a price below ${:,}?",
)


def bench_world(now: int | None = None) -> World:
    """The samples, and enough more to fill a page."""
    world = sample_world(now)
    for number in range(50):
        market = world.add_market(f"Sample: will ferry {number} sail on time?", category="ferries")
        market.buy(BIG_WALLET, number % 2, 10 + number)
    return world


def many_markets(count: int, now: int | None = None) -> World:
    """Open markets with a made-up name each, rules of 600 characters, and some recent trades."""
    world, dice = World(now), random.Random(count)  # nosec B311

    def name() -> str:
        return "".join(dice.choice("bdfgklmnprstvz") + dice.choice("aeiou") for _ in range(3))

    for number in range(count):
        ending = dice.choice(_ENDINGS).format(dice.randrange(1, 200) * 500)
        rules = " ".join(name() for _ in range(86))
        market = world.add_market(
            f"Will {name().title()} {ending}",
            ("Yes", "No") if number % 10 else [name().title() for _ in range(5)],
            liquidity=dice.randrange(10, 5000),
            days_left=dice.randrange(2, 90),
            metadata={"model": {"model_identifier": "sample/judge-1", "prompt_context": rules}},
        )
        if number < 150:
            market.buy(BIG_WALLET, 0, dice.randrange(1, 50), at=world.now)
    return world


class StandInProcess:
    def __init__(self, markets: int = 0) -> None:
        """With `markets`, it serves that many in place of the samples."""
        command = [sys.executable, "-P", "-m", __name__, str(markets)]
        self._child = subprocess.Popen(  # nosec B603
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        hello = self._ask({})
        self.environ: dict[str, str] = hello["environ"]
        # Our own copy of its world, to hold answers against.
        self.world = many_markets(markets, hello["now"]) if markets else bench_world(hello["now"])

    def misbehave(self, delays: Mapping[str, float] | None = None, **mood: float | str) -> None:
        """Delay each reply of the named hosts, and spoil some as `_Mood` says."""
        self._ask({"mood": {"delays": delays or {}, **mood}})

    def faults(self) -> int:
        """How many replies have been spoiled since `misbehave`."""
        return int(self._ask({})["faults"])

    def requests_of(self, work: Callable[[], object]) -> list[dict[str, Any]]:
        """The requests that arrive while `work` runs."""
        self._ask({"record": True})
        work()
        return list(self._ask({"record": False})["requests"])

    def close(self) -> None:
        self._child.communicate(timeout=30)

    def _ask(self, order: dict[str, Any]) -> Any:
        print(json.dumps(order), file=self._child.stdin, flush=True)
        line = self._child.stdout.readline() if self._child.stdout else ""
        if not line:
            raise RuntimeError("the stand-in's process has ended")
        return json.loads(line)


@dataclass
class _Mood:
    delays: Mapping[str, float] = field(default_factory=dict)
    least_delay: float = 0  # for every reply, up to `most_delay`
    most_delay: float = 0
    fault_rate: float = 0
    seed: int = 0
    big_value: str = ""  # put into the first market of the first page

    def __post_init__(self) -> None:
        self.dice = random.Random(self.seed)  # nosec B311
        self.faults: list[str] = []

    def spoil(self, stand_in: StandIn, request: Seen) -> Reply | None:
        if request.host in self.delays:
            time.sleep(self.delays[request.host])
        if self.most_delay:
            time.sleep(self.dice.uniform(self.least_delay, self.most_delay))
        if self.big_value and "skip=0" in request.target:
            page = stand_in.answer(request).json()
            page["markets"][0]["metadata"]["outcomes"] = "BIG"
            return Reply(
                body=json.dumps(page).replace('"BIG"', BIG_VALUES[self.big_value]()).encode()
            )
        if not self.fault_rate or self.dice.random() >= self.fault_rate:
            return None
        kinds = ["503", "429", "redirect", "html", "half", "cut", "hang-up", "slow"]
        kind = self.dice.choice(kinds + ["another"] * 4 * request.path.startswith("/markets/"))
        self.faults.append(kind)
        whole = json.dumps(stand_in.answer(request).json()).encode()
        if kind == "hang-up":
            raise ConnectionError
        if kind == "slow":
            time.sleep(0.2)
        return {
            "503": Reply(503, body=b"try later"),
            "429": Reply(429, {"Retry-After": "0"}),
            "redirect": Reply(302, {"Location": "https://elsewhere.invalid/"}),
            "html": Reply(body=b"<html>maintenance</html>"),
            "half": Reply(body=whole[: len(whole) // 2]),
            "cut": Reply(
                200, {"Content-Length": str(len(whole)), "Connection": "close"}, whole[:9]
            ),
            "slow": Reply(body=whole),
            "another": stand_in.answer(replace(request, path=f"/markets/{samples.EMOJI}")),
        }[kind]


def _serve(markets: int) -> None:
    mood, recording = _Mood(), False
    requests: list[dict[str, Any]] = []

    def intercept(request: Seen) -> Reply | None:
        if recording:
            where = {"host": request.host, "method": request.method, "path": request.target}
            requests.append({**where, "headers": request.headers, "body": request.body.decode()})
        return mood.spoil(stand_in, request)

    with StandIn(many_markets(markets) if markets else bench_world(), record=False) as stand_in:
        stand_in.intercept = intercept
        for order in map(json.loads, sys.stdin):
            mood = _Mood(**order["mood"]) if "mood" in order else mood
            recording = order.get("record", recording)
            state = {"environ": stand_in.environ(), "now": stand_in.world.now}
            print(
                json.dumps({**state, "requests": requests, "faults": len(mood.faults)}), flush=True
            )
            requests.clear()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
