"""Many mixed calls, while workers are killed at random and upstream replies are spoiled.

The seed fixes the calls and the order of the faults. Which call each one hits depends on timing.
"""

import contextlib
import ctypes
import gc
import random
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from ..tools.client import Delphi
from .figures import MB, Row, figure
from .oracle import Oracle
from .rig import QUOTE, Rig, answered

CALLERS = 6
FAULT_RATE = 0.08
CALLS_PER_KILL = 15
# What the allocator's free lists may add by themselves, once warm.
MEMORY_SLACK = 2 * MB
# A connection kept alive for each caller, to the API, the chain and the subgraphs.
MOST_CONNECTIONS = 3 * CALLERS


class Holdings(NamedTuple):
    """What this process holds when no worker is left."""

    descriptors: int  # other than connections, which come and go
    connections: int
    threads: int
    memory: int  # resident
    # What is really in use, which tells a leak from pages that an allocator keeps.
    python_blocks: int
    c_heap: int


@dataclass
class SoakReport:
    outcomes: Counter[str] = field(default_factory=Counter)  # "right", "wrong", or an error type
    kills: int = 0
    faults: int = 0
    leftovers: int = 0  # processes, zombies among them
    holdings: list[Holdings] = field(default_factory=list)  # after each round

    @property
    def failures(self) -> Counter[str]:
        return Counter({k: n for k, n in self.outcomes.items() if k not in ("right", "wrong")})

    @property
    def growth(self) -> Holdings:
        *_, warm, last = self.holdings
        return Holdings(*(after - before for before, after in zip(warm, last, strict=True)))


class Soak:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._oracle = Oracle(rig.upstream.world, random.Random(rig.seed))  # nosec B311
        self._dice = random.Random(rig.seed)  # nosec B311
        self._lock = threading.Lock()
        self._killed: list[psutil.Process] = []
        self._report = SoakReport()

    def run(self, calls: int) -> SoakReport:
        """The first fifth fills caches and free lists; growth is counted over the rest."""
        # In three rounds, since the allocator settles only once threads have come and gone.
        warm_up = [calls // 15] * 3
        rig, report = self._rig, self._report
        with rig.delphi() as delphi:
            answered(delphi, QUOTE)
            for part, count in enumerate([*warm_up, calls - sum(warm_up)]):
                rig.upstream.misbehave(fault_rate=FAULT_RATE, seed=rig.seed + part)
                numbers = iter(range(count))
                with ThreadPoolExecutor(CALLERS) as threads:
                    list(threads.map(self._caller, [delphi] * CALLERS, [numbers] * CALLERS))
                report.faults += rig.upstream.faults()
                rig.upstream.misbehave()
                answered(delphi, QUOTE)  # it has to recover by itself
                rig.rest()
                # An orphan is no longer below us, so those killed are looked up as well.
                killed = {process for process in self._killed if process.is_running()}
                report.leftovers += len(killed | set(rig.processes()))
                self._killed.clear()
                report.holdings.append(_holdings())
        return report

    def _caller(self, delphi: Delphi, numbers: Iterator[int]) -> None:
        for number in numbers:
            with self._lock:
                case = self._oracle.any()
            # From the side, since the worker to be killed may be this very call's.
            killer = threading.Timer(self._dice.uniform(0, 0.05), self._kill_one)
            if doomed := number % CALLS_PER_KILL == 0:
                killer.start()
            result = delphi.call(
                *case.call, caller=f"soak:{number % 50}" if number % 4 else "local"
            )
            if doomed:
                killer.join()
            outcome = result.get("error_type") or ("right" if case.holds(result) else "wrong")
            with self._lock:
                self._report.outcomes[outcome] += 1

    def _kill_one(self) -> None:
        if workers := self._rig.workers():
            victim = self._dice.choice(workers)
            with contextlib.suppress(psutil.Error):
                victim.kill()
                with self._lock:
                    self._killed.append(victim)
                    self._report.kills += 1


def _holdings() -> Holdings:
    gc.collect()
    # glibc keeps freed pages for each thread's arena, which would read as growth.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    us = psutil.Process()
    connections = len(us.net_connections("tcp"))
    return Holdings(
        us.num_fds() - connections,
        connections,
        us.num_threads(),
        us.memory_info().rss,
        sys.getallocatedblocks(),
        _c_heap(),
    )


def _c_heap() -> int:
    """Bytes that malloc has handed out and not got back. 0 without glibc 2.33."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo is None:
        return 0
    mallinfo.restype = type(
        "Info", (ctypes.Structure,), {"_fields_": [("n", ctypes.c_size_t * 10)]}
    )
    figures = mallinfo().n
    return int(figures[4] + figures[7])  # hblkhd and uordblks


def soak(rig: Rig) -> Iterator[Row]:
    calls = rig.count(10_000, 400)
    report = Soak(rig).run(calls)
    failures = ", ".join(f"{n:,} {kind}" for kind, n in report.failures.most_common())
    outcomes, growth = report.outcomes, report.growth
    yield Row(
        f"Soak of {calls:,} calls, with {report.kills:,} kills and {report.faults:,} faults",
        f"{outcomes['right']:,} right, {outcomes['wrong']} wrong; failed: {failures or 'none'}",
        "no wrong answer",
        not outcomes["wrong"],
    )
    harm = report.kills + report.faults
    yield Row(
        "Soak: calls that failed",
        f"{report.failures.total():,}",
        f"at most one for each kill or fault ({harm:,})",
        report.failures.total() <= harm,
    )
    yield Row(
        "Soak: processes or zombies left", str(report.leftovers), "none", not report.leftovers
    )
    connections = report.holdings[-1].connections
    yield Row(
        "Soak: growth after the first fifth",
        f"{growth.descriptors:+} descriptors, {growth.threads:+} threads, "
        f"{figure(growth.memory / MB)} MB; {connections} connections kept alive",
        f"none (memory under {MEMORY_SLACK // MB} MB)",
        max(growth.descriptors, growth.threads) <= 0
        and growth.memory < MEMORY_SLACK
        and connections <= MOST_CONNECTIONS,
    )
    yield Row(
        "Soak: of that, still allocated",
        f"{growth.python_blocks:+} Python blocks, {growth.c_heap // 1024:+} KB of C heap",
    )
