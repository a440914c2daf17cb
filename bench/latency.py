"""How long one call takes: warm, cold, refused, and as its page grows."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

from ..demo import samples
from ..policy.networks import NETWORKS
from .baselines import Baselines, peer_version
from .figures import Row, Timings, Unmeasurable, figure
from .rig import MARKET, QUOTE, Call, Rig, answered
from .upstream import BIG_WALLET


def warm(rig: Rig) -> Iterator[Row]:
    """Both sides keep their connection, and neither starts a process while it is timed."""
    for name, call, most in (("Quote", QUOTE, 1.5), ("Market", MARKET, 5)):
        with rig.delphi() as delphi, closing(Baselines(rig, delphi, call)) as others:
            ours, floor = Timings(), Timings()
            others.floor()
            # In turns, so that a busy moment on the machine falls on both alike.
            for _ in range(rig.count(200, 15)):
                ours.after_a_pause(partial(answered, delphi, call))
                floor.after_a_pause(others.floor)
        added, tail = ours.median - floor.median, ours.p99 - floor.median
        yield Row(f"{name}, warm", f"{ours}; the floor: {floor}")
        yield Row(
            f"{name}, added to the floor's median",
            f"{figure(added)} / {figure(tail)} ms",
            f"at most {most} / 25 ms",
            added <= most and tail <= 25,
        )


def cold(rig: Rig) -> Iterator[Row]:
    """Every side starts Node and opens a connection while it is timed."""
    ours, old, peer = Timings(), Timings(), Timings()
    with rig.delphi() as delphi, closing(Baselines(rig, delphi, QUOTE)) as others:
        for _ in range(rig.count(40, 4)):
            rig.rest()
            old.after_a_pause(others.old_design)
            delphi._runtimes.upstream().broker.close()
            ours.after_a_pause(partial(answered, delphi, QUOTE))
        yield Row("Quote, cold: no idle worker and no connection", f"{ours}; the 0.2 design: {old}")
        yield faster("Quote, cold, against the 0.2 design", ours, old, 4)
        try:
            for _ in range(rig.count(20, 2)):
                peer.after_a_pause(others.peer)
            yield Row(f"The 0.2 design under sandbox-runtime {peer_version()}", str(peer))
        except Unmeasurable as why:
            yield Row("The 0.2 design under sandbox-runtime", f"not measured: {why}")


def round_trips(rig: Rig) -> Iterator[Row]:
    chain = urlsplit(NETWORKS["testnet"].rpc_url).hostname
    belief = {"market_id": samples.FED_CUT, "outcome_idx": 0, "your_probability": "0.8"}
    calls: dict[str, Call] = {
        "a quote": QUOTE,
        "a live edge": ("delphi_compute_edge", belief),
        "two markets' prices": (
            "delphi_get_prices",
            {"market_ids": [samples.FED_CUT, samples.LEGACY]},
        ),
    }
    for name, call in calls.items():
        with rig.delphi() as delphi:  # a new one, so that nothing can have been remembered
            sent = rig.upstream.requests_of(partial(answered, delphi, call))
        trips = sum(request["host"] == chain for request in sent)
        yield Row(f"Round trips to the chain for {name}", str(trips), "1", trips == 1)


_REFUSED_CALLERS = """
[roles.thrifty]
scopes = ["chain"]
per_minute = 1
per_day = 1

[callers]
"bench:thrifty" = "thrifty"
"bench:blocked" = "blocked"
"""


def refused(rig: Rig) -> Iterator[Row]:
    cases: dict[str, tuple[Call, str, str]] = {
        "argument": ((QUOTE[0], {**QUOTE[1], "shares": "many"}), "local", "invalid_argument"),
        "scope": (QUOTE, "bench:blocked", "forbidden"),
        "quota": (QUOTE, "bench:thrifty", "rate_limited"),
    }
    with rig.delphi(_REFUSED_CALLERS) as delphi:
        answered(delphi, QUOTE, "bench:thrifty")  # all that this caller may spend
        rig.rest()
        for name, (call, caller, error_type) in cases.items():
            attempt = partial(delphi.call, *call, caller=caller)
            if attempt().get("error_type") != error_type:
                raise Unmeasurable(f"a call with a bad {name} was not refused as {error_type}")
            timings, before = Timings(), _children_seconds()
            for _ in range(rig.count(5000, 500)):
                timings.time(attempt)
            # A process is either still here, or has been charged to us.
            started = bool(rig.processes()) or _children_seconds() != before
            yield Row(
                f"Call refused for its {name}",
                f"{timings}, {'a process' if started else 'no process'}",
                "under 0.2 ms, no process",
                timings.median < 0.2 and not started,
            )


def pages(rig: Rig) -> Iterator[Row]:
    # Ten times two markets still fit in one result; ten times three would be cut short.
    kinds = (
        ("markets", "delphi_list_markets", {"category": "ferries"}, 2),
        ("positions", "delphi_get_positions", {"wallet": BIG_WALLET}, 5),
    )
    with rig.delphi() as delphi:
        for name, tool, arguments, rows in kinds:
            calls = {size: (tool, {**arguments, "limit": size}) for size in (rows, 10 * rows)}
            timings = {size: Timings() for size in calls}
            if any(answered(delphi, call)["count"] != size for size, call in calls.items()):
                raise Unmeasurable(f"a page of {name} was not full")
            for _ in range(rig.count(40, 5)):
                for size, call in calls.items():
                    timings[size].after_a_pause(partial(answered, delphi, call))
            ratio = timings[10 * rows].median / timings[rows].median
            yield Row(
                f"A page of {10 * rows} {name} against {rows}",
                f"{figure(ratio)} times: {timings[10 * rows]} against {timings[rows]}",
                "at most 11 times",
                ratio <= 11,
            )


def faster(measure: str, ours: Timings, old: Timings, target: int) -> Row:
    ratio = old.median / ours.median
    return Row(
        measure,
        f"{figure(ratio)} times as fast ({figure(ours.median)} against {figure(old.median)} ms)",
        f"at least {target} times" if target > 1 else "no slower",
        ratio >= target,
    )


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
