"""The stores that outlast a restart count as the memory store does."""

import pytest
from hermes_gensyn_delphi.gate.budgets import DAY, Counter
from hermes_gensyn_delphi.gate.quota import shared
from hermes_gensyn_delphi.gate.quota.file import FileStore
from valkey_server import ValkeyServer

MINE, POOL = Counter("caller_tokens", "a:1", DAY, 100), Counter("pool_tokens", "guest", DAY, 150)


@pytest.fixture(params=["file", "valkey"])
def store(request, tmp_path, monkeypatch):
    if request.param == "file":
        yield (opened := FileStore(tmp_path))
        opened.close()
        return
    monkeypatch.setattr(shared, "TIMEOUT", 30)
    with ValkeyServer(tmp_path) as server:
        yield shared.SharedStore(server.url)


def test_all_counters_are_charged_or_none(store):
    assert store.reserve([POOL], 100) is None
    full = store.reserve([MINE, POOL], 60)
    assert full.counter == POOL and DAY - 600 < full.wait <= DAY
    assert store.reserve([MINE, POOL], 50, charge=False) is None
    assert store.used([MINE, POOL]) == [0, 100]


def test_what_is_settled_may_pass_a_limit_and_never_goes_below_nothing(store):
    store.add([MINE], 10**12)
    assert store.reserve([MINE], 1) and store.used([MINE]) == [10**12]
    store.add([MINE], 7 - 10**12)
    assert [slot.amount for slot in store.slots(MINE) if slot.amount] == [7]
    store.add([MINE, POOL], -50)
    assert store.used([MINE, POOL]) == [0, 0]


def test_file_gives_room_back_as_the_window_moves_and_after_a_step_of_the_clock(tmp_path):
    now = [1e9]
    store = FileStore(tmp_path, lambda: now[0])
    store.reserve([MINE], 70)
    now[0] += 1000
    store.reserve([MINE], 30)
    assert store.reserve([MINE], 70).wait == DAY - 1000
    now[0] += DAY - 1000
    assert store.used([MINE]) == [30]
    now[0] -= 400 * DAY
    assert store.reserve([MINE], 71).wait == DAY
    now[0] += DAY
    assert store.used([MINE]) == [0]
    store.close()
