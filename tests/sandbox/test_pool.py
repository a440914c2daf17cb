import contextlib
import errno
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import confined
import psutil
import pytest
from confined import soon
from hermes_gensyn_delphi.gate.explain import as_failure
from hermes_gensyn_delphi.sandbox import pool as pools
from hermes_gensyn_delphi.sandbox.confine import Unavailable
from hermes_gensyn_delphi.sandbox.confine import process as limits
from hermes_gensyn_delphi.sandbox.confine.worker import WorkerFailed, WorkerTimeout
from waiting import wait_until

each_backend = pytest.mark.parametrize("backend", confined.BACKENDS)


@pytest.fixture
def make(tmp_path):
    with contextlib.ExitStack() as stack:

        def made(body=confined.ECHO, backend="bubblewrap", environ=confined.ENVIRON):
            confined.confinement(backend)
            pool = pools.Pool(backend, environ, confined.script(tmp_path, body))
            stack.callback(pool.close)
            return pool

        yield made


def call(pool, data=b"hello"):
    with pool.worker(soon()) as worker:
        worker.send(data, soon())
        return worker.receive(100, soon())


def footprint():
    """Children (zombies too), threads and descriptors."""
    own = psutil.Process()
    return {*own.children(recursive=True), *threading.enumerate(), *os.listdir("/dev/fd")}  # noqa: PTH208


def settled_spares(pool):
    wait_until(lambda: (stats := pool.stats()).idle == pools.IDLE_WORKERS and not stats.ending)
    return [wait_until(process.node) for process in pool._spares]


def test_nothing_starts_before_the_first_call(make):
    before = footprint()
    pool = make()
    assert footprint() <= before
    assert pool.stats() == pools.Stats()


@each_backend
def test_a_worker_serves_one_call_and_is_then_killed(make, backend):
    pool = make('let n = 0; send("ready"); for (;;) { receive(); send(`${++n}`); }', backend)
    with pool.worker(soon()) as worker:
        node = worker.process.node()
    wait_until(lambda: not node.is_running())
    assert [call(pool) for _ in range(3)] == [b"1"] * 3


def test_a_lone_call_starts_one_worker_and_the_next_call_finds_a_spare(make, monkeypatch):
    monkeypatch.setattr(pools, "WATCH_SECONDS", 60)
    pool = make()
    with pool.worker(soon()):
        assert pool.stats().started == 1
        monkeypatch.undo()
    spares = settled_spares(pool)
    with pool.worker(soon()) as worker:
        assert worker.process.node() in spares


@each_backend
def test_nothing_is_left_after_the_idle_time_and_the_pool_then_works_again(
    make, monkeypatch, backend
):
    monkeypatch.setattr(pools, "IDLE_SECONDS", 0.1)
    before = footprint()
    pool = make(backend=backend)
    for _ in range(2):
        assert call(pool) == b"hello"
        wait_until(lambda: footprint() <= before)


def test_a_call_may_outlast_the_idle_time(make, monkeypatch):
    monkeypatch.setattr(pools, "IDLE_SECONDS", 0)
    assert call(make('send("ready"); setTimeout(() => send(receive()), 300)')) == b"hello"


def test_close_leaves_nothing_and_refuses_later_calls(make):
    before = footprint()
    pool = make()
    call(pool)
    settled_spares(pool)
    pool.close()
    assert footprint() <= before
    with pytest.raises(WorkerFailed, match="shut down"):
        call(pool)


def test_close_ends_a_call_in_flight(make):
    pool = make('send("ready"); sleep()')
    with ThreadPoolExecutor(1) as threads:
        pending = threads.submit(call, pool)
        wait_until(lambda: pool.stats().busy)
        pool.close()
        assert isinstance(pending.exception(10), WorkerFailed)


@each_backend
def test_a_spare_that_is_killed_just_before_a_call_does_not_fail_it(make, backend):
    pool = make(backend=backend)
    call(pool)
    for node in settled_spares(pool):
        node.kill()
    assert call(pool) == b"hello"
    assert pool.stats().last_exit == "died while idle"


def test_a_spare_that_dies_after_it_was_taken_but_before_it_read_is_replaced(make):
    pool = make()
    call(pool)
    settled_spares(pool)
    with pool.worker(soon()) as worker:
        node = worker.process.node()
        node.kill()
        wait_until(lambda: not confined.running(node))
        worker.send(b"again", soon())
        assert worker.receive(9, soon()) == b"again"


def test_a_worker_that_read_its_order_is_not_given_a_second_try(make):
    pool = make('send("ready"); if (`${receive()}` === "die") process.exit(1); send("fine")')
    call(pool)
    settled_spares(pool)
    with pytest.raises(WorkerFailed):
        call(pool, b"die")
    assert (pool.stats().calls, pool.stats().last_exit) == (2, "died")


def test_a_death_is_retryable_and_a_flood_is_not():
    results = [as_failure(WorkerFailed(reason)).result("tool") for reason in ("died", "flood")]
    assert [result["retryable"] for result in results] == [True, False]


def test_a_script_that_cannot_start_is_not_started_for_ever(make):
    pool = make("process.exit(1)")
    with pytest.raises(WorkerFailed):
        call(pool)
    wait_until(lambda: pool._keeper is None)
    assert pool.stats().started <= 2 * (1 + pools.IDLE_WORKERS)


def test_the_number_of_workers_is_bounded(make, monkeypatch):
    monkeypatch.setattr(pools, "MOST_WORKERS", 2)
    pool = make()
    with pool.worker(soon()), pool.worker(soon()):
        with pytest.raises(WorkerTimeout, match="became free"), pool.worker(soon(0.3)):
            pass
        assert pool.stats().started == 2
    assert call(pool) == b"hello"


def test_concurrent_calls_get_their_own_answers_while_workers_are_killed(make, monkeypatch):
    monkeypatch.setattr(pools, "MOST_WORKERS", 6)
    before, chance = footprint(), random.Random(1)
    pool = make()
    pool.ensure()

    def attempt(number):
        if number % 4 == 0:
            with contextlib.suppress(psutil.Error, IndexError):
                chance.choice(list(pool._spares) + list(pool._busy))._child.kill()
        with contextlib.suppress(WorkerFailed):
            return call(pool, b"%d" % number)

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(attempt, range(32)))
    assert all(answer in (None, b"%d" % number) for number, answer in enumerate(answers))
    assert answers.count(None) <= 8
    pool.close()
    assert footprint() <= before


def test_a_system_that_cannot_start_a_process_fails_the_call_and_leaks_nothing(make, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, "no more processes")

    before = footprint()
    pool = make()
    pool.ensure()
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", refuse)
        with pytest.raises(WorkerFailed, match="could not start"):
            call(pool)
        wait_until(lambda: footprint() <= before)
    assert call(pool) == b"hello"


@each_backend
@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [
        ("MEMORY", 150 * limits.MIB, "memory"),
        ("CPU_SECONDS", 0.3, "cpu"),
        ("THREADS", 1, "threads"),
    ],
)
def test_the_watch_stops_a_worker_that_uses_too_much(
    make, monkeypatch, backend, limit, value, reason
):
    pool = make(
        'send("ready"); receive(); globalThis.a = Buffer.alloc(16e7, 1); for (;;);', backend
    )
    monkeypatch.setattr(limits, f"WATCHED_{limit}", value)
    if limit != "CPU_SECONDS":
        monkeypatch.setattr(limits, "WATCHED_CPU_SECONDS", 99)
    with pytest.raises(WorkerFailed) as caught:
        call(pool)
    assert caught.value.reason == reason


def test_a_failed_self_check_is_remembered_and_later_retried(make, tmp_path, monkeypatch):
    environ = confined.refusing_bwrap(tmp_path, "setting up uid map: Permission denied")
    pool = make(environ=environ)
    with pytest.raises(Unavailable, match="AppArmor"):
        call(pool)
    (tmp_path / "bwrap").unlink()
    with pytest.raises(Unavailable, match="AppArmor"):
        call(pool)
    monkeypatch.setattr(pools, "RETRY_SECONDS", 0)
    assert call(pool) == b"hello"


def test_a_back_end_that_stops_working_is_chosen_again_and_the_fallback_is_logged(tmp_path, caplog):
    confined.confinement("landlock")
    environ = confined.stub(tmp_path, "bwrap", f'exec {confined.program("bwrap")} "$@"')
    pool = pools.Pool("auto", environ, confined.script(tmp_path, confined.ECHO))
    assert pool.ensure().backend.name == "bubblewrap"
    assert not caplog.messages
    confined.refusing_bwrap(tmp_path, "setting up uid map: Permission denied")
    with pytest.raises(WorkerFailed):
        call(pool)
    assert (call(pool), pool.stats().backend) == (b"hello", "landlock")
    assert caplog.text.count("landlock sandbox for a worker, in place of bubblewrap. AppArmor") == 1
    pool.close()
