"""The outbox, on an event loop whose clock jumps, so that nothing here waits or is timed."""

import asyncio
import selectors
from itertools import pairwise

import pytest
from hermes_gensyn_delphi.hermes.doors import outbox
from hermes_gensyn_delphi.hermes.doors.outbox import ChatClosed, Kind, Outbox, Pace, SlowDown
from hermes_gensyn_delphi.hermes.doors.telegram import TelegramDoor
from hermes_gensyn_delphi.lobby.message import Delivery


class Clock(selectors.DefaultSelector):
    now = 1000.0

    def monotonic(self):
        return self.now

    def select(self, timeout=None):
        self.now += timeout + 1e-6
        return super().select(0)


class Rig:
    def __init__(self, clock, pace):
        self.clock, self.outbox, self.sent = clock, Outbox(pace), []
        self.loop = asyncio.SelectorEventLoop(clock)
        self.loop.time = clock.monotonic

    def put(self, kind, chat, text="", *, errors=(), takes=0, **more):
        errors = list(errors)

        async def send():
            await asyncio.sleep(takes)
            if errors:
                raise errors.pop(0)
            self.sent.append((self.clock.now - Clock.now, chat, text or kind))

        self.loop.call_soon(
            lambda: self.outbox.put(kind, chat, send, direct=chat[0] != "-", **more)
        )

    def run(self, seconds=3600):
        self.loop.run_until_complete(asyncio.sleep(seconds))
        return [text for *_, text in self.sent]

    def most_within(self, seconds):
        times = [when for when, *_ in self.sent]
        return max(sum(start <= when < start + seconds for when in times) for start in times)


@pytest.fixture
def rig(monkeypatch, request):
    clock = Clock()
    monkeypatch.setattr(outbox, "time", clock)
    rig = Rig(clock, getattr(request, "param", TelegramDoor.pace))
    yield rig
    rig.run()
    rig.loop.close()


def test_crowd_leaves_hermes_a_third_of_telegrams_thirty_messages_a_second(rig):
    for guest in range(300):
        rig.put(Kind.ANSWER, str(guest))
    assert len(rig.run()) == 300
    assert rig.most_within(1) == 20


def test_group_leaves_hermes_a_quarter_of_telegrams_twenty_messages_a_minute(rig):
    for number in range(1, 31):
        rig.put(Kind.ANSWER, "-1", number)
    assert rig.run() == list(range(1, 31))
    assert 12 <= rig.most_within(60) <= 15


def test_answers_go_before_commands_and_those_before_refusals(rig):
    for number, kind in enumerate([Kind.REFUSAL, Kind.COMMAND, Kind.ANSWER] * 5):
        rig.put(kind, str(number))
    assert rig.run() == [Kind.ANSWER] * 5 + [Kind.COMMAND] * 5 + [Kind.REFUSAL] * 5


def test_owner_waits_for_no_crowd_even_in_its_group_or_behind_stuck_requests(rig):
    for guest in range(2000):
        rig.put(Kind.ANSWER, "-1" if guest % 2 else str(guest), takes=25)
    rig.run(5)
    rig.put(Kind.OWNER, "-1")
    assert rig.run(0.01) == [Kind.OWNER]


def test_flood_is_bounded_and_one_chat_cannot_fill_it(rig):
    for number in range(20_000):
        rig.put(Kind.ANSWER, "-1")
        rig.put(Kind.REFUSAL, str(number))
    rig.put(Kind.ANSWER, "7", "another's")
    assert "another's" in rig.run(0.2)
    assert len(rig.outbox) < 250
    rig.run()
    assert len(rig.outbox) == 0 and rig.outbox.dropped == 20_000 - outbox.FOR_ONE_CHAT


def test_chat_that_is_told_to_slow_down_waits_and_keeps_its_order(rig):
    rig.put(Kind.ANSWER, "1", "first", errors=[SlowDown(40)])
    rig.put(Kind.ANSWER, "1", "second")
    rig.put(Kind.ANSWER, "2", "another's")
    assert rig.run() == ["another's", "first", "second"]
    assert [round(when) for when, *_ in rig.sent] == [outbox.LONGEST_PAUSE, 40, 40]


def test_failure_loses_one_message_and_no_more(rig):
    rig.put(Kind.ANSWER, "1", "lost", errors=[OSError()])
    rig.put(Kind.ANSWER, "1", "refused", errors=[SlowDown(1)] * outbox.TRIES)
    rig.put(Kind.ANSWER, "1", "hung", takes=3000)
    rig.put(Kind.ANSWER, "1", "sent")
    assert (rig.run(), rig.outbox.dropped) == (["sent"], 3)


@pytest.mark.parametrize("rig", [Pace(overall=1)], indirect=True)
def test_stale_typing_and_refusals_are_not_sent(rig):
    for guest in range(40):
        rig.put(Kind.ANSWER, str(guest))
    rig.put(Kind.TYPING, "a")
    rig.put(Kind.REFUSAL, "b")
    assert rig.run() == [Kind.ANSWER] * 40
    assert all(later[0] - earlier[0] > 0.99 for earlier, later in pairwise(rig.sent))


def test_notices_yield_to_answers_keep_the_pace_and_each_is_reported_once(rig):
    reports = []
    for number in range(250):
        rig.put(Kind.NOTICE, str(number), report=reports.append)
    rig.put(Kind.ANSWER, "asker")
    assert rig.run()[0] is Kind.ANSWER and rig.most_within(1) <= 20
    assert reports == [Delivery.LATER] * 50 + [Delivery.SENT] * 200


@pytest.mark.parametrize(
    ("errors", "delivery"),
    [
        ([ChatClosed()], Delivery.CLOSED),
        ([ConnectionError()], Delivery.LATER),
        ([SlowDown(1)], Delivery.SENT),
        ([SlowDown(1)] * 3, Delivery.LATER),
        ([SlowDown(600)], Delivery.LATER),
    ],
)
def test_closed_chat_is_told_from_a_passing_failure(rig, errors, delivery):
    reports = []
    rig.put(Kind.NOTICE, "1", errors=errors, report=reports.append)
    rig.run()
    assert reports == [delivery]
