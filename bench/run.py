"""Measures every speed and load target in one run, and prints Markdown.

Exit status 1: a section could not be measured or, with --strict, a target was missed.
"""

import argparse
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

from ..sandbox.pool import live_stats
from . import (
    big_rows,
    bridges,
    crowd,
    hermes,
    latency,
    load,
    members,
    questions,
    soak,
    taint,
    watches,
)
from .figures import HEADER, WARM_GAP, Row, Unmeasurable, hardware
from .rig import QUOTE, Rig, answered

SECTIONS: dict[str, Callable[[Rig], Iterator[Row]]] = {
    "warm": latency.warm,
    "cold": latency.cold,
    "hermes": hermes.inside,
    "lobby": hermes.lobby,
    "taint": taint.taint,
    "questions": questions.questions,
    "round-trips": latency.round_trips,
    "sustained": load.sustained,
    "refused": latency.refused,
    "memory": load.memory,
    "pages": latency.pages,
    "big-rows": big_rows.big_rows,
    "bridges": bridges.bridges,
    "burst": load.burst,
    "slow-upstream": load.slow_upstream,
    "search": crowd.warm_search,
    "crowd": crowd.crowd,
    "members": members.members,
    "watches": watches.watches,
    "soak": soak.soak,
}
# Programs beside this one that print tables of their own.
PROGRAMS = {"text": "The sanitizer", "chat": "The operator chat"}


def main(argv: Sequence[str] | None = None) -> int:
    names = [*SECTIONS, *PROGRAMS]
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=names, help="run this section alone; may be repeated"
    )
    parser.add_argument("--quick", action="store_true", help="few samples: a check, not a figure")
    parser.add_argument(
        "--seed", type=int, default=0, help="for the burst and the soak (default: 0)"
    )
    parser.add_argument("--strict", action="store_true", help="fail if a target is missed")
    args = parser.parse_args(argv)
    chosen = args.only or names
    # The soak's kills are logged as warnings, which would land in the middle of the table.
    logging.basicConfig(level=logging.ERROR)

    complete, missed = True, 0
    with Rig(args.quick, args.seed) as rig:
        try:
            print(_method(rig), end="\n\n")
        except Unmeasurable as why:
            parser.exit(1, f"Nothing can be measured. {why}\n")
        if ours := [name for name in SECTIONS if name in chosen]:
            print(HEADER)
        for name in ours:
            try:
                for row in SECTIONS[name](rig):
                    missed += row.met is False
                    print(row, flush=True)
            except Unmeasurable as why:
                complete = False
                print(Row(name, f"**not measured:** {why}"), flush=True)
    for name, title in PROGRAMS.items():
        if name in chosen:
            print(f"\n## {title}\n", flush=True)
            command = [sys.executable, "-P", "-m", f"{__package__}.{name}"]
            done = subprocess.run(command + ["--quick"] * args.quick)  # nosec B603
            complete &= done.returncode == 0
    return int(not complete or (args.strict and missed > 0))


def _method(rig: Rig) -> str:
    busy = os.getloadavg()[0]
    with rig.delphi() as delphi:
        answered(delphi, QUOTE)
        backend = next(stats.backend for stats in live_stats() if stats.backend)
    node = subprocess.run(["node", "--version"], capture_output=True, text=True)  # nosec B603 B607
    return (
        f"{hardware()}, Node {node.stdout.strip().removeprefix('v')}, {backend}. "
        f"Load average at the start: {busy:.1f}.\n"
        "The stand-in runs in its own process, over TLS on loopback, and quotas are out of reach. "
        f"Times are median / 99th percentile. Warm calls are {WARM_GAP * 1000:.0f} ms apart."
        + "\nThis is a quick run, with too few samples to quote."
        * rig.quick
    )


if __name__ == "__main__":
    sys.exit(main())
