"""One target under atheris. `guided.py` starts this, in a folder that holds `job.json`."""

import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

_REPORT_SECONDS = 0.25
_SIGNALS = 256


def _signal() -> Callable[[], None]:
    return lambda: None


def main() -> None:
    import atheris

    job = json.loads(Path("job.json").read_text())
    # Never left, because the product imports much of itself on first use.
    watched = [str(__package__).partition(".")[0]]
    atheris.instrument_imports(include=watched, exclude=job["unwatched"]).__enter__()

    from .corpus import Sample
    from .target import CannotRun, Choices
    from .targets import TARGETS
    from .trial import FEWEST_CASES, Trial

    trial = Trial(TARGETS[job["target"]]([Sample(*entry) for entry in job["corpus"]]))

    def report() -> None:
        print(json.dumps(trial.tally, default=vars), flush=True)

    def finish() -> NoReturn:
        trial.target.__exit__()
        report()
        os._exit(0)

    try:
        trial.target.__enter__()
    except CannotRun as reason:
        trial.tally.not_run = str(reason)
        finish()
    # Much of the product is tables of patterns, whose branches atheris cannot see. So each outcome,
    # and each pair of them, is given a branch of its own.
    signals = [atheris.instrument_func(_signal()) for _ in range(_SIGNALS)]
    deadline, next_report = time.monotonic() + job["seconds"], 0.0
    for case in trial.target.examples():
        trial.run(case)
    fewest = trial.tally.cases + FEWEST_CASES

    def try_one(data: bytes) -> None:
        nonlocal next_report
        outcomes = trial.run(trial.target.generate(Choices.from_bytes(data)))
        for pair in zip(outcomes, [*outcomes[1:], ""], strict=False):
            signals[zlib.crc32(repr(pair).encode()) % _SIGNALS]()
        now = time.monotonic()
        if now > deadline and trial.tally.cases >= fewest:
            finish()
        if now > next_report:
            report()
            next_report = now + _REPORT_SECONDS

    atheris.Setup(sys.argv, try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
