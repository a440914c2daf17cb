"""Breeds the text that costs a search most, and times whole searches against plain text."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from math import inf

from ..delphi.cache.entries import read_entry
from ..demo import StandIn, World, samples
from ..fuzz.corpus import built_in
from ..fuzz.generate.attacks import Attack
from ..fuzz.target import Choices
from ..policy.networks import NETWORKS
from ..policy.untrusted import text_allowance
from ..tools.client import Delphi
from .rig import Rig, answered

PLAIN = "Will the price of Bitcoin close above $100,000 on Coinbase at noon UTC on Friday 25 June? "
# The length of the question, the number of outcomes, and the length of each.
LAYOUTS = ((240, 0, 0), (240, 20, 40), (480, 20, 480), (4000, 3, 480))
# Costly texts that are known, for the breeding to start from.
KNOWN = (
    *("&amp;amp;x %2541 \\x5cx41 &#37;41 \xe9", "\\1", "\ufdfa", "\u33af", "1 2k ", "a\u200d"),
    *("\U0001f469\u200d\U0001f680", "x\u0316\u0317\u0318\u0319", "e\u0301 ", "\u0915\u094d\u200d"),
)
Layout = tuple[int, int, int]


def fill(unit: str, length: int) -> str:
    return (unit * (length // len(unit) + 1))[:length]


def _texts(unit: str, layout: Layout, market: int) -> tuple[str, list[str]]:
    """Every text is numbered, since a repeated one costs nothing."""
    question, outcomes, length = layout
    labels = [f"{market}x{n} {fill(unit, length)}"[:length] for n in range(outcomes)]
    return f"Ferry {market} {fill(unit, question)}"[:question], labels or ["Yes", "No"]


def _cost(layout: Layout, unit: str) -> float:
    """The time to list one market once the allowance is spent, as it is for most of a page."""
    question, outcomes = _texts(unit, layout, 0)
    row, times = (
        {"id": samples.FED_CUT, "metadata": {"question": question, "outcomes": outcomes}},
        [],
    )
    for _ in range(2):
        with text_allowance() as allowance:
            allowance.left, began = 0, time.thread_time()
            read_entry(row, NETWORKS["testnet"])
            times.append(time.thread_time() - began)
    return min(times)


def breed(layout: Layout, seed: int, tries: int) -> list[str]:
    """Splices the fuzzer's texts into the costliest so far. Returns those, worst first."""
    choices = Choices.seeded(f"{seed} {layout}")
    attack, cost = Attack(choices, built_in()), partial(_cost, layout)
    best = [(cost(unit), unit) for unit in KNOWN]
    for _ in range(tries):
        unit = choices.pick(best)[1]
        other = choices.pick((attack.text(), choices.pick(best)[1], choices.pick(KNOWN)))
        at, start = choices.below(len(unit) + 1), choices.below(len(other) + 1)
        piece = other[start : start + choices.pick((0, 1, 3, 12, 60))]
        unit = (unit[:at] + piece + unit[at + choices.pick((0, 1, 3, 240)) :])[:240]
        if unit and all(unit != known for _, known in best):
            best = sorted([*best, (cost(unit), unit)], reverse=True)[:12]
    return [unit for _, unit in best]


def search_seconds(rig: Rig, units: list[str], layout: Layout) -> list[float]:
    """For each unit, the host's CPU time for a first search, in which all of 100 markets match."""
    worlds, best = [World() for _ in units], [inf] * len(units)
    for kind, market in product(range(len(units)), range(100)):
        worlds[kind].add_market(*_texts(units[kind], layout, market))
    with StandIn() as stand_in, Delphi.from_env(rig.environ | stand_in.environ()) as delphi:
        # In turns, so that a busy moment slows all alike.
        for _, kind in product(range(rig.count(6, 2)), range(len(units))):
            stand_in.world = worlds[kind]
            delphi.close()  # which drops the catalogue
            began = time.thread_time()
            answered(delphi, ("delphi_search_markets", {"query": "ferry"}))
            best[kind] = min(best[kind], time.thread_time() - began)
    return best


def searches(rig: Rig) -> Iterator[list[str]]:
    for layout in LAYOUTS[: rig.count(len(LAYOUTS), 1)]:
        units = [*breed(layout, rig.seed, rig.count(1500, 50))[:3], KNOWN[0]]
        plain, *costly = search_seconds(rig, [PLAIN, *units], layout)
        ratio = f"{max(costly) / plain:.1f}" + " **missed**" * (max(costly) > 5 * plain)
        fields = "{} and {} of {}".format(*layout)
        yield [fields, f"{plain * 1e3:.0f}", f"{max(costly) * 1e3:.0f}", ratio]
