"""Runs cases against one target, counts them, and turns a failure into a shrunk finding."""

import json
import signal
import threading
import time
import traceback
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import NoReturn

from .target import Broken, Case, Choices, Data, Target, shrink

VERSION = 1  # of a reproducer, and of the report that holds it
CPU_SECONDS = 30  # for one case; processor time, so that a busy machine makes no finding
SHRINK_SECONDS = 10


@dataclass
class Finding:
    promise: str
    detail: str
    techniques: list[str]
    reproducer: Data


@dataclass
class Tally:
    cases: int = 0
    failed: int = 0
    techniques: Counter[str] = field(default_factory=Counter)
    failed_techniques: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)  # one for each broken promise
    edges: int | None = None  # as atheris counts them
    not_run: str | None = None

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.failed += other.failed
        self.techniques.update(other.techniques)
        self.failed_techniques.update(other.failed_techniques)
        self.outcomes.update(other.outcomes)
        known = {finding.promise for finding in self.findings}
        self.findings += [finding for finding in other.findings if finding.promise not in known]
        self.edges, self.not_run = other.edges, other.not_run


class _Hung(BaseException):
    """Not an `Exception`, which the product would catch."""


def _give_up(*_: object) -> NoReturn:
    raise _Hung


@contextmanager
def _watchdog() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def attempt(target: Target, data: Data) -> list[str] | Broken:
    try:
        with _watchdog():
            return list(target.check(data))
    except Broken as broken:
        return broken
    except _Hung:
        return Broken("hang", f"no result after {CPU_SECONDS} s of processor time")
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}, {frame.name}"
        return Broken(f"{type(error).__name__} in {where}", f"line {frame.lineno}: {error}")


class Trial:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.tally = Tally()

    def run(self, case: Case) -> list[str]:
        """Returns what the product did with the case."""
        outcome = self.judge(case)
        return [] if isinstance(outcome, Broken) else outcome

    def judge(self, case: Case) -> list[str] | Broken:
        tally, techniques = self.tally, sorted(set(case.techniques))
        # As a reproducer would bring it back: JSON joins two surrogates that stand side by side.
        data = json.loads(json.dumps(case.data))
        outcome = attempt(self.target, data)
        tally.cases += 1
        tally.techniques.update(techniques)
        if not isinstance(outcome, Broken):
            tally.outcomes.update(outcome)
            return outcome
        tally.failed += 1
        tally.failed_techniques.update(techniques)
        if all(finding.promise != outcome.promise for finding in tally.findings):
            tally.findings.append(self._shrunk(data, outcome, techniques))
        return outcome

    def _shrunk(self, data: Data, broken: Broken, techniques: list[str]) -> Finding:
        def fails(candidate: Data) -> bool:
            nonlocal broken
            outcome = attempt(self.target, json.loads(json.dumps(candidate)))
            if isinstance(outcome, Broken) and outcome.promise == broken.promise:
                broken = outcome
            return outcome is broken

        least = shrink(data, self.target.smaller, fails, SHRINK_SECONDS)
        reproducer = {"version": VERSION, "target": self.target.name, "case": least}
        return Finding(broken.promise, broken.detail[:500], techniques, reproducer)


# The engine that needs nothing installed: case number N of a seed is always the same case.

FEWEST_CASES = 5  # however short the run


def run_plain(target: Target, seed: int, seconds: float) -> Generator[Tally, None, None]:
    """Yields the one running tally after each case."""
    with target:
        trial, deadline = Trial(target), time.monotonic() + seconds
        fixed = list(target.examples())
        generated = (target.generate(Choices.seeded(f"{seed} {number}")) for number in count())
        for case in chain(fixed, generated):
            trial.run(case)
            yield trial.tally
            if time.monotonic() > deadline and trial.tally.cases >= len(fixed) + FEWEST_CASES:
                return
