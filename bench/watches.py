"""1,000 watches on the default policy: what they cost upstream, and what they leave to a crowd."""

import json
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..demo import World
from ..demo.market import wad
from ..gate import audit
from ..gate.budgets import WATCHER
from ..gate.settings import Settings
from ..lobby.lobby import Lobby
from ..lobby.message import Delivery, Recipient
from ..lobby.model import Answer, Json
from ..lobby.watches.rules import WatchState
from ..lobby.watches.store import Setter, Store, WatchedMarket
from ..lobby.watches.watcher import ROUND_SECONDS
from ..policy.file.callers import Caller
from ..tools.client import Delphi
from .crowd import _THREADS, _asks, _has_odds
from .figures import Row, Unmeasurable
from .rig import Rig, wait_for
from .upstream import StandInProcess

WATCHES, MARKETS, EACH = 1000, 100, 5
_POLICY = 'gateway.public = ["telegram"]\naudit.file = "audit.jsonl"\n'


class _Platform:
    """Takes every alert at once. It is also the model, which no alert may need."""

    def __init__(self) -> None:
        self.told: list[str] = []

    def send(self, to: Recipient, text: str, *, for_owner: bool = False) -> Future[Delivery]:
        self.told.append(f"{to.user} {text.partition('Watch')[2].partition(':')[0]}")
        done: Future[Delivery] = Future()
        done.set_result(Delivery.SENT)
        return done

    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        raise Unmeasurable("A watch asked the model.")


def _fill(folder: Path, world: World, dice: random.Random) -> None:
    """As a restart would find them. Each is 15 points behind its market, so each must fire."""
    markets = dice.sample(list(world.markets.values()), MARKETS)
    with closing(Store(folder)) as store, store.open() as rows:
        for number in range(WATCHES):
            market, user = markets[number % MARKETS], f"watcher{number // EACH}"
            count = len(market.outcomes)
            odds = [Decimal(market.probability(x)) / wad(1) for x in range(count)]
            odds[0] += Decimal("0.15") if odds[0] < Decimal("0.5") else Decimal("-0.15")
            rows.add_watch(
                Setter(Caller(f"telegram:{user}"), Recipient("telegram", user=user)),
                WatchedMarket(
                    "testnet", market.id, market.url, market.question, list(market.outcomes)
                ),
                WatchState(None, None, tuple(odds)),
            )


def watches(rig: Rig) -> Iterator[Row]:
    """From a cold start, with the watcher's own threads and clock."""
    strangers, seconds = rig.count(200, 20), rig.count(125, 12)
    dice, platform = random.Random(rig.seed), _Platform()  # nosec B311
    home = rig.home / "watches"
    home.mkdir()
    (policy := home / "policy.toml").write_text(_POLICY)
    policy.chmod(0o600)
    results: list[dict[str, Any]] = []
    with closing(StandInProcess(300)) as upstream:
        upstream.misbehave(least_delay=0.08, most_delay=0.3, seed=rig.seed)
        ours = {"HERMES_HOME": str(home), "DELPHI_POLICY": str(policy)}
        settings = Settings({**rig.environ, **upstream.environ, **ours})
        _fill(settings.data_dir(), upstream.world, dice)
        moments = sorted(dice.uniform(0, seconds) for _ in range(strangers))
        plan = zip(moments, _asks(upstream.world, strangers, dice), strict=True)

        def play() -> None:
            with (
                Delphi(settings) as delphi,
                closing(Lobby(delphi.runtime, delphi, platform, post=platform)) as lobby,
                ThreadPoolExecutor(_THREADS) as threads,
            ):
                lobby.watches.start()
                began, pending = time.monotonic(), []
                for number, (at, call) in enumerate(plan):
                    time.sleep(max(began + at - time.monotonic(), 0))
                    pending.append(threads.submit(delphi.call, *call, f"telegram:{number}"))
                results.extend(each.result() for each in pending)
                time.sleep(max(began + seconds - time.monotonic(), 0))
                wait_for(lambda: len(platform.told) >= WATCHES, 30)

        requests = upstream.requests_of(play)
    audit.flush()
    events = [json.loads(line) for line in (home / "audit.jsonl").read_text().splitlines()]
    if sum(event.get("requests") or 0 for event in events) < len(requests):
        raise Unmeasurable("The audit trail does not account for every request.")
    reads = [event for event in events if event["caller"] == WATCHER and event.get("requests")]
    if not reads:
        raise Unmeasurable("The watcher read nothing.")
    # A round begins each minute, so its calls are counted from the first one's start.
    times = [datetime.fromisoformat(event["time"]).timestamp() for event in reads]
    rounds = Counter[int]()
    for at, event in zip(times, reads, strict=True):
        rounds[int((at - times[0] + 5) // ROUND_SECONDS)] += event["requests"]
    minutes = range(int(seconds // ROUND_SECONDS) + 1)
    yield Row(
        f"{WATCHES:,} watches on {MARKETS} markets, default policy: requests in each minute",
        ", ".join(str(rounds[minute]) for minute in minutes),
        "1 to 4",
        all(1 <= rounds[minute] <= 4 for minute in minutes),
    )
    once = len(platform.told) == len(set(platform.told)) == WATCHES
    yield Row("Their alerts, when all fire at once", f"{len(platform.told):,}", "one each", once)
    served = sum(_has_odds(result) or "market" in result for result in results)
    yield Row(
        f"{strangers} strangers in {seconds} s beside them: answered",
        f"{served}, for {len(requests)} requests in all",
        f"at least {strangers * 39 // 40}",
        served >= strangers * 39 // 40,
    )
