"""Timings, and the Markdown table that they end up in."""

import math
import platform
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

MB = 1024 * 1024
WARM_GAP = 0.2  # seconds between timed calls: enough for a new idle worker to get ready


class Unmeasurable(Exception):
    """The message says exactly what is lacking, or what went wrong."""


class Timings:
    """Takes seconds, and gives milliseconds."""

    def __init__(self, seconds: Iterable[float] = ()) -> None:
        self.seconds = list(seconds)

    def time(self, work: Callable[[], object]) -> None:
        began = time.perf_counter()
        work()
        self.seconds.append(time.perf_counter() - began)

    def after_a_pause(self, work: Callable[[], object]) -> None:
        time.sleep(WARM_GAP)
        self.time(work)

    @property
    def median(self) -> float:
        return 1000 * statistics.median(self.seconds)

    @property
    def p99(self) -> float:
        """By nearest rank, so with 99 samples or fewer it is the slowest."""
        return 1000 * sorted(self.seconds)[math.ceil(0.99 * len(self.seconds)) - 1]

    def __str__(self) -> str:
        return f"{figure(self.median)} / {figure(self.p99)} ms (n={len(self.seconds)})"


@dataclass(frozen=True)
class Row:
    measure: str
    result: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        cells = (self.measure, self.result, self.target, verdict)
        return "| " + " | ".join(" ".join(c.replace("|", "\\|").split()) for c in cells) + " |"


HEADER = "| Measure | Result | Target | |\n| --- | --- | --- | --- |"


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def hardware() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"{next(names, platform.machine())}, {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 1024 / MB:.0f} GB, "
        f"{platform.system()} {platform.release().partition('-')[0]}, "
        f"Python {platform.python_version()}"
    )
