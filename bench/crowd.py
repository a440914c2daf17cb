"""Shared copies at work: a crowd on the default policy, and searches of a warm catalogue."""

import gc
import random
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import cycle
from typing import Any

from ..demo import World
from ..tools.client import Delphi
from .figures import MB, Row, Timings, Unmeasurable, figure
from .rig import Call, Rig, answered
from .upstream import StandInProcess

SEARCH = "delphi_search_markets"
_THREADS = 10  # as in Hermes
_FAVOURITES, _FAVOURED = 8, 0.75  # how many markets most people ask about, and the share who do


def _asks(world: World, count: int, dice: random.Random) -> Iterator[Call]:
    markets = list(world.markets.values())
    favourites = dice.sample(markets, _FAVOURITES)
    for number in range(count):
        market = dice.choice(favourites if dice.random() < _FAVOURED else markets)
        if number % 2 == 0:
            yield SEARCH, {"query": " ".join(market.question.split()[1:4])}
        elif number % 4 == 1:
            yield "delphi_get_prices", {"market_ids": [market.id]}
        else:
            yield "delphi_get_market", {"market_id": market.id}


def _has_odds(result: dict[str, Any]) -> bool:
    rows = result.get("markets", ())
    return bool(rows) and all("no_probabilities" not in row for row in rows)


def crowd(rig: Rig) -> Iterator[Row]:
    """From a cold start. The owner searches every 20 seconds."""
    strangers, seconds = rig.count(200, 20), rig.count(120, 12)
    dice = random.Random(rig.seed)  # nosec B311
    with closing(StandInProcess(300)) as upstream:
        upstream.misbehave(least_delay=0.08, most_delay=0.3, seed=rig.seed)
        moments = sorted(dice.uniform(0, seconds) for _ in range(strangers))
        calls = _asks(upstream.world, strangers, dice)
        plan = [(at, next(calls), f"telegram:{n}") for n, at in enumerate(moments)]
        plan += [(at, (SEARCH, {"query": "above"}), "local") for at in range(1, seconds, 20)]
        plan.sort(key=lambda step: step[0])
        environ = {**rig.environ, **upstream.environ, "DELPHI_POLICY": ""}
        results: list[dict[str, Any]] = []

        def play() -> None:
            with Delphi.from_env(environ) as delphi, ThreadPoolExecutor(_THREADS) as threads:
                began, pending = time.monotonic(), []
                for at, call, caller in plan:
                    time.sleep(max(began + at - time.monotonic(), 0))
                    pending.append(threads.submit(delphi.call, *call, caller))
                results.extend(each.result() for each in pending)

        requests = upstream.requests_of(play)
    owners = [r for r, step in zip(results, plan, strict=True) if step[2] == "local"]
    guests = [r for r, step in zip(results, plan, strict=True) if step[2] != "local"]
    served = sum(_has_odds(result) or "market" in result for result in guests)
    ages = [result.get("age_seconds", 0) for result in guests if _has_odds(result)] or [0]
    whole = sum(result.get("complete", False) and _has_odds(result) for result in owners)
    yield Row(
        f"{strangers} strangers in {seconds} s, 300 markets, default policy: answered",
        f"{served}, for {len(requests)} requests",
        f"at least {strangers * 39 // 40}",
        served >= strangers * 39 // 40,
    )
    yield Row(
        "The age of their odds, median / worst",
        f"{statistics.median(ages):.0f} / {max(ages)} s",
        "median under 30 s",
        statistics.median(ages) < 30,
    )
    yield Row(
        "The owner's searches that were complete",
        f"{whole} of {len(owners)}",
        "all",
        whole == len(owners),
    )


def _fill(delphi: Delphi, markets: int) -> None:
    for _ in range(20):
        result = answered(delphi, (SEARCH, {"query": "above"}))
        if result["complete"] and result["searched"] == markets:
            return
    raise Unmeasurable("The catalogue did not fill.")


def _warm(rig: Rig, markets: int) -> tuple[Timings, float]:
    """The time of a search, and the megabytes that the copies hold."""
    policy = rig.home / "lasting.toml"
    lasting = "[cache]\nmarket_seconds = 600\nprice_seconds = 600\n"
    policy.write_text((rig.home / "policy.toml").read_text() + lasting)
    policy.chmod(0o600)
    with closing(StandInProcess(markets)) as upstream:
        environ = {**rig.environ, **upstream.environ, "DELPHI_POLICY": str(policy)}
        dice = random.Random(rig.seed)  # nosec B311
        searches = [call for call in _asks(upstream.world, 40, dice) if call[0] == SEARCH]
        searches += [(SEARCH, {"query": query}) for query in ("btc", "bitcion price", "who wins")]
        with Delphi.from_env(environ) as delphi:
            _fill(delphi, markets)
            for call in searches:
                answered(delphi, call)
            timings, turns = Timings(), cycle(searches)

            def search() -> None:
                for number in range(rig.count(500, 50)):
                    timings.time(partial(answered, delphi, next(turns), f"bench:{number}"))

            if upstream.requests_of(search):
                raise Unmeasurable("A warm search sent a request.")
            # Filled again, now that every module is loaded, since tracing is slow.
            delphi.close()
            tracemalloc.start()
            try:
                _fill(delphi, markets)
                gc.collect()
                return timings, tracemalloc.get_traced_memory()[0] / MB
            finally:
                tracemalloc.stop()


def warm_search(rig: Rig) -> Iterator[Row]:
    small, _ = _warm(rig, 500)
    many = rig.count(5_000, 1_000)
    large, megabytes = _warm(rig, many)
    times = large.median / small.median
    yield Row("A warm search among 500 markets", str(small), "under 5 ms", small.median < 5)
    yield Row(
        f"A warm search among {many:,} markets",
        f"{large}: {figure(times)} times",
        "at most 10 times",
        times <= 10,
    )
    yield Row(
        f"Python's heap for {many:,} markets",
        f"{figure(megabytes)} MB",
        "under 50 MB",
        megabytes < 50,
    )
