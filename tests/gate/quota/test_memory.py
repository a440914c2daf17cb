import subprocess
import sys

from hermes_gensyn_delphi.gate.budgets import DAY, MINUTE, Counter
from hermes_gensyn_delphi.gate.quota import memory
from hermes_gensyn_delphi.gate.quota.memory import MemoryStore
from hypothesis import given, settings
from hypothesis import strategies as st


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def own(name, limit=2):
    return [Counter("caller", name, DAY, limit)]


def windows(store):
    return sum(len(table._own) + len(table._overflow) for table in store._callers.values())


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([0, 1, 7, 30, 59, 60]), st.integers(1, 4)), max_size=40))
def test_the_window_agrees_with_a_plain_log_of_requests(steps):
    clock, log = Clock(), []
    store = MemoryStore(clock)
    for pause, amount in steps:
        clock.now += pause
        log = [sent for sent in log if sent > clock.now - MINUTE]
        full = store.reserve([Counter("caller", "a", MINUTE, 7)], amount)
        if len(log) + amount <= 7:
            assert full is None
            log += [clock.now] * amount
        else:
            assert full.wait == log[len(log) + amount - 8] + MINUTE - clock.now


def test_requests_that_share_a_slot_never_expire_early():
    clock = Clock()
    store = MemoryStore(clock)
    store.reserve(own("a"), 1)
    clock.now += 5
    store.reserve(own("a"), 1)
    clock.now += DAY - 1
    assert store.reserve(own("a"), 2).wait == 1


def test_a_window_stays_small_however_much_is_spent():
    clock, total = Clock(), Counter("total", "", DAY, 10**9)
    store = MemoryStore(clock)
    for _ in range(20_000):
        clock.now += 10
        assert store.reserve([total], 1) is None
    assert len(store._pools[total[:3]].ends) <= 1001


def test_100_000_refused_callers_leave_nothing_behind():
    store, pool = MemoryStore(), Counter("pool", "guest", DAY, 20)
    for n in range(100_000):
        store.reserve([*own(str(n)), pool], 1)
    assert windows(store) == 20


def test_100_000_admitted_callers_fill_a_fixed_table_and_reset_nobody():
    store = MemoryStore()
    store.reserve(own("early"), 2)
    for n in range(100_000):
        assert store.reserve(own(str(n), limit=300), 1) is None
    assert windows(store) <= memory.MAX_CALLERS + memory.OVERFLOW
    assert store.used(own("early")) == [2]
    assert all(store.used(own(str(n)))[0] >= 1 for n in range(0, 100_000, 97))


def test_an_overflowed_caller_is_not_reset_when_the_table_has_room_again(monkeypatch):
    monkeypatch.setattr(memory, "MAX_CALLERS", 1)
    clock = Clock()
    store = MemoryStore(clock)
    store.reserve(own("first"), 1)
    clock.now += DAY - 1
    store.reserve(own("late"), 1)
    clock.now += 2
    assert store.reserve(own("late"), 1) is None
    assert store.reserve(own("late"), 1) is not None


def test_callers_of_past_days_are_forgotten():
    clock = Clock()
    store = MemoryStore(clock)
    for day in range(5):
        clock.now += DAY + 1
        for n in range(100):
            store.reserve(own(f"{day}:{n}"), 1)
    assert windows(store) == 100


def test_the_memory_store_imports_no_store_library():
    script = """
import sys
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import DEFAULT
from hermes_gensyn_delphi.gate.quota import Quotas
assert Quotas().reserve(DEFAULT, decide(DEFAULT, "local"), 1) is None
assert not {"valkey", "sqlite3"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
