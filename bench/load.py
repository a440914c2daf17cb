"""Many calls at once: the sustained rate, a burst, a slow upstream, and idle workers."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from ..policy.networks import NETWORKS
from ..sandbox import pool
from .baselines import Baselines
from .figures import MB, WARM_GAP, Row, Timings, Unmeasurable, figure
from .oracle import Oracle
from .rig import MARKET, QUOTE, Rig, answered, wait_for

CALLERS = 4
BURST = 200


def sustained(rig: Rig) -> Iterator[Row]:
    seconds = rig.count(20, 3)
    with rig.delphi() as delphi, closing(Baselines(rig, delphi, QUOTE)) as others:
        ours = _rate(partial(answered, delphi, QUOTE), seconds)
        rig.rest()
        old = _rate(others.old_design, seconds)
    yield Row(
        f"Quotes a second, {CALLERS} callers for {seconds} s",
        f"{figure(ours)} against {figure(old)} in the 0.2 design: {figure(ours / old)} times",
        "at least 6 times",
        ours >= 6 * old,
    )


def _rate(work: Callable[[], object], seconds: float) -> float:
    def repeat(_: int) -> int:
        done = 0
        while time.monotonic() < began + seconds:
            work()
            done += 1
        return done

    began = time.monotonic()
    with ThreadPoolExecutor(CALLERS) as threads:
        return sum(threads.map(repeat, range(CALLERS))) / (time.monotonic() - began)


def burst(rig: Rig) -> Iterator[Row]:
    """Each of 200 guests asks for a different quote at the same moment. Then the owner asks."""
    oracle = Oracle(rig.upstream.world, random.Random(rig.seed))  # nosec B311
    gate = threading.Barrier(BURST + 1)
    served, turned_away, owner = Timings(), Timings(), Timings()

    def guest(number: int) -> bool:
        case = cases[number]
        gate.wait()
        began = time.perf_counter()
        result = delphi.call(*case.call, caller=f"bench:{number}")
        (served if result["ok"] else turned_away).seconds.append(time.perf_counter() - began)
        return case.holds(result) if result["ok"] else bool(result["retryable"])

    cases = [oracle.quote() for _ in range(BURST)]
    with rig.delphi() as delphi, ThreadPoolExecutor(BURST) as threads:
        answered(delphi, QUOTE)
        calls = [threads.submit(guest, number) for number in range(BURST)]
        gate.wait()
        time.sleep(WARM_GAP)
        asking = threads.submit(owner.time, partial(answered, delphi, QUOTE))
        peak = 0
        while not all(call.done() for call in calls):
            peak = max(peak, len(rig.workers()))
            time.sleep(0.05)
        asking.result()
    bad = sum(not call.result() for call in calls)
    yield Row(
        f"A burst of {BURST} guests",
        f"{len(served.seconds)} answered, {len(turned_away.seconds)} refused, {bad} wrong or final",
        "each answered, or told to retry",
        not bad,
    )
    for name, timings in (("an answer", served), ("a refusal", turned_away)):
        if timings.seconds:
            yield Row(f"Burst: time to {name}", str(timings))
    most = pool.MOST_WORKERS
    yield Row("Burst: most workers seen at once", str(peak), f"at most {most}", peak <= most)
    yield Row(
        "Burst: the owner's quote in the middle of it",
        f"{figure(owner.median)} ms",
        "ahead of the queue: under the guests' median",
        owner.median < served.median,
    )


def slow_upstream(rig: Rig) -> Iterator[Row]:
    """Quotes go to the chain, while thirty calls wait on an API that takes two seconds a reply."""
    stop = threading.Event()

    def quotes() -> Timings:
        timings = Timings()
        for _ in range(rig.count(100, 10)):
            timings.after_a_pause(partial(answered, delphi, QUOTE))
        return timings

    def pester() -> None:
        while not stop.wait(0.1):
            delphi.call(*MARKET)

    with rig.delphi() as delphi, ThreadPoolExecutor(30) as threads:
        answered(delphi, QUOTE)
        calm = quotes()
        rig.upstream.misbehave(delays={NETWORKS["testnet"].api_host: 2})
        try:
            for _ in range(30):
                threads.submit(pester)
            time.sleep(1)
            troubled = quotes()
        finally:
            stop.set()
            rig.upstream.misbehave()
    yield Row(
        "Quote while the API takes 2 s a reply",
        f"{troubled}; otherwise {calm}",
        "not delayed: median within 5 ms",
        troubled.median <= calm.median + 5,
    )


def memory(rig: Rig) -> Iterator[Row]:
    with rig.delphi() as delphi:
        answered(delphi, QUOTE)
        time.sleep(2)
        idle = len(rig.workers())
        if not idle:
            raise Unmeasurable("no idle worker was started after a call")
        # Resident size counts the pages that workers share once for each, so this is the most.
        each = sum(process.memory_info().rss for process in rig.processes()) / idle / MB
        yield Row(
            "Resident memory of an idle worker, with its supervisor",
            f"{figure(each)} MB each, {idle} idle workers",
            "under 60 MB",
            each < 60,
        )
        if not rig.quick:
            wait_for(lambda: not rig.processes(), pool.IDLE_SECONDS + 3)
            left = len(rig.processes())
            yield Row(
                f"Processes after {pool.IDLE_SECONDS:.0f} s idle", str(left), "none", not left
            )
