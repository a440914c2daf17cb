"""Bursts, slow upstreams and a short soak. Requests are held at gates, so nothing here is timed."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from hermes_gensyn_delphi.bench import soak
from hermes_gensyn_delphi.bench.oracle import Oracle
from hermes_gensyn_delphi.bench.rig import LIFTED, MARKET, QUOTE, Rig, wait_for
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.gate import admission
from hermes_gensyn_delphi.gate import call as gate_call
from hermes_gensyn_delphi.policy.networks import NETWORKS, SUBGRAPH_HOST
from hermes_gensyn_delphi.sandbox import pool

PATIENCE = 40  # seconds; only a failing test waits this long
CALLS = {
    NETWORKS["testnet"].api_host: MARKET,
    urlsplit(NETWORKS["testnet"].rpc_url).hostname: QUOTE,
    SUBGRAPH_HOST: ("delphi_query_subgraph", {"mode": "meta"}),
}


class Gate:
    """Holds the requests that `picks` chooses, until the `with` block ends."""

    def __init__(self, upstream, picks):
        self.held, self._picks, self._open = [], picks, threading.Event()
        upstream.intercept = self._hold

    def _hold(self, seen):
        if self._picks(seen):
            self.held.append(seen)
            self._open.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.set()


@pytest.fixture
def lifted(delphi, environ, tmp_path, monkeypatch):
    """A client whose quotas are out of reach, and whose deadline waits out a loaded machine."""
    policy = tmp_path / "policy.toml"
    policy.write_text(LIFTED)
    environ["DELPHI_POLICY"] = str(policy)
    monkeypatch.setattr(gate_call, "DEADLINE_SECONDS", 3 * PATIENCE)
    assert delphi.call(*QUOTE)["ok"]
    return delphi


def test_burst_of_guests_is_bounded_and_leaves_room_for_the_owner(lifted, upstream, monkeypatch):
    monkeypatch.setattr(admission, "GUEST_WAIT_SECONDS", 3 * PATIENCE)
    oracle = Oracle(upstream.world, random.Random(0))
    cases = [oracle.quote() for _ in range(200)]
    owners = (QUOTE[0], {**QUOTE[1], "market_id": samples.EMOJI})
    room = admission.GUEST_WIDTH + admission.QUEUE_LENGTH

    with ThreadPoolExecutor(len(cases)) as threads:
        with Gate(upstream, lambda seen: samples.EMOJI[2:].encode() not in seen.body) as gate:
            calls = [
                threads.submit(lifted.call, *case.call, caller=f"telegram:{number}")
                for number, case in enumerate(cases)
            ]
            # Those past the queue hear at once, while no answer at all can have come.
            assert wait_for(lambda: sum(call.done() for call in calls) >= 200 - room, PATIENCE)
            assert wait_for(lambda: len(gate.held) >= admission.GUEST_WIDTH, PATIENCE)
            assert lifted.call(*owners)["ok"]
            assert sum(not call.done() for call in calls) == room < 100
            assert len(gate.held) == admission.GUEST_WIDTH
            assert sum(stats.busy for stats in pool.live_stats()) == admission.GUEST_WIDTH
        results = [call.result() for call in calls]

    assert all(case.holds(r) for case, r in zip(cases, results, strict=True) if r["ok"])
    assert all(result["retryable"] for result in results if not result["ok"])
    assert sum(result["ok"] for result in results) == room


def test_guests_behind_a_stalled_upstream_soon_leave_and_pay_nothing(lifted, upstream):
    def left(caller):
        return lifted.whoami(caller)["remaining"]["per_day"]

    guests = [f"telegram:{number}" for number in range(10)]
    before = left(guests[0])
    with ThreadPoolExecutor(len(guests)) as threads, Gate(upstream, lambda seen: True) as gate:
        # Quotes are always live, so no guest waits for another's read.
        calls = [threads.submit(lifted.call, *QUOTE, caller=guest) for guest in guests]
        waiting = len(guests) - admission.GUEST_WIDTH
        assert wait_for(lambda: sum(call.done() for call in calls) == waiting, PATIENCE)
        assert {call.result()["limit"] for call in calls if call.done()} == {"busy"}
        assert wait_for(lambda: len(gate.held) == admission.GUEST_WIDTH, PATIENCE)
        assert sum(before - left(guest) for guest in guests) == admission.GUEST_WIDTH


@pytest.mark.parametrize("slow", CALLS)
def test_slow_upstream_does_not_hold_up_calls_to_the_others(lifted, upstream, slow):
    waiting = pool.MOST_WORKERS + 2  # enough to take every worker, if they were let
    with ThreadPoolExecutor(waiting) as threads:
        with Gate(upstream, lambda seen: seen.host == slow) as gate:
            stuck = [threads.submit(lifted.call, *CALLS[slow]) for _ in range(waiting)]
            assert wait_for(lambda: len(gate.held) >= admission.LANE_WIDTH, PATIENCE)
            for host in CALLS.keys() - {slow}:
                assert lifted.call(*CALLS[host], caller="telegram:1")["ok"]
            assert not any(call.done() for call in stuck)
        assert all(call.result()["ok"] for call in stuck)


def test_short_soak_gives_no_wrong_answer_and_leaves_nothing_behind():
    with Rig(seed=7) as rig:
        report = soak.Soak(rig).run(200)
    assert report.kills > 0
    assert report.faults > 0
    assert report.outcomes.total() == 200
    assert report.outcomes["wrong"] == 0
    assert 0 < report.failures.total() <= report.kills + report.faults, report
    assert report.leftovers == 0
    assert report.growth.descriptors <= 0
    assert report.growth.threads <= 0
    assert report.holdings[-1].connections <= soak.MOST_CONNECTIONS
