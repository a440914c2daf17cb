import time
from contextlib import ExitStack

import pytest
from hermes_gensyn_delphi.gate.admission import (
    GUEST_PLACES,
    GUEST_WIDTH,
    LANE_WIDTH,
    QUEUE_LENGTH,
    Admission,
)
from hermes_gensyn_delphi.policy.denials import Denial


@pytest.fixture
def enter():
    admission = Admission()
    with ExitStack() as outer:

        def enter(lane="api", *, owner=False, **role):
            stack = outer.enter_context(ExitStack())
            ticket = stack.enter_context(admission.queue(lane, owner=owner, **role))
            ticket.leave = stack.close
            return ticket

        yield enter


def running(tickets):
    return [ticket.admitted.is_set() for ticket in tickets]


def test_guests_cannot_take_the_owners_place(enter):
    guests = [enter() for _ in range(LANE_WIDTH)]
    assert running(guests).count(True) == GUEST_WIDTH
    assert running([enter(owner=True)]) == [True]


def test_a_waiting_owner_goes_first_and_guests_go_in_order(enter):
    guests = [enter() for _ in range(GUEST_WIDTH + 2)]
    owners = [enter(owner=True) for _ in range(2)]
    guests[0].leave()
    assert running(owners + guests[-2:]) == [True, True, False, False]
    owners[0].leave()
    assert running(guests[-2:]) == [True, False]


def test_a_full_queue_refuses_at_once_but_only_its_own_kind_in_its_own_lane(enter):
    guests = [enter() for _ in range(GUEST_WIDTH + QUEUE_LENGTH)]
    with pytest.raises(Denial):
        enter()
    assert running([enter("rpc"), enter(owner=True)]) == [True, True]
    guests[-1].leave()
    assert running([enter()]) == [False]


def test_guests_in_many_lanes_hold_few_threads_and_shut_no_lane(enter):
    stalled = [enter(lane) for lane in ("api", "api+rpc", "all") for _ in range(GUEST_WIDTH)]
    assert running(stalled).count(True) == GUEST_PLACES + 1
    assert running([enter("rpc"), enter("all", owner=True)]) == [True, True]


def test_stalled_guests_leave_a_member_a_place_and_a_queue(enter):
    guest, member = ({"role": x, "tiers": frozenset({"member"})} for x in ("guest", "member"))
    guests = [enter(lane, **guest) for lane in ("rpc", "api") for _ in range(2 + QUEUE_LENGTH)]
    assert running(guests).count(True) == GUEST_PLACES
    first, second = enter(**member), enter(**member)
    assert running([first, second, enter(owner=True)]) == [True, False, True]
    first.leave()
    assert running([second]) == [True]


def test_an_owner_waits_until_the_deadline(enter):
    *_, waiting = [enter(owner=True) for _ in range(LANE_WIDTH + 1)]
    with pytest.raises(TimeoutError):
        waiting.wait(time.monotonic() - 1)


def test_a_guest_waits_for_two_seconds_at_most(enter):
    *_, waiting = [enter() for _ in range(GUEST_WIDTH + 1)]
    waits = []
    waiting.admitted.wait = waits.append
    with pytest.raises(Denial):
        waiting.wait(time.monotonic() + 25)
    assert waits == [2]
