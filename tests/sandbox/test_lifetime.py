"""A worker lives no longer than its host, and no shorter than its call."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import confined
import psutil
import pytest
from confined import soon
from hermes_gensyn_delphi.sandbox.confine.process import KERNEL, Process
from hermes_gensyn_delphi.sandbox.pool import Pool
from waiting import wait_until

pytestmark = pytest.mark.parametrize("backend", confined.BACKENDS)

HOST = """
import ctypes, json, os, pathlib, sys, time, psutil
from hermes_gensyn_delphi.sandbox.pool import Pool
pool = Pool(sys.argv[1], os.environ, pathlib.Path(sys.argv[2]))
def call(data):
    with pool.worker(time.monotonic() + 60) as worker:
        worker.send(data, time.monotonic() + 60)
        return worker.receive(99, time.monotonic() + 60).decode()
def settle():
    while pool.stats().idle < 2 or pool.stats().ending or not all(p.node() for p in pool._spares):
        time.sleep(0.005)
"""


@pytest.fixture(autouse=True)
def _works(backend):
    confined.confinement(backend)


def test_a_worker_outlives_the_thread_that_asked_for_it(tmp_path, backend):
    pool = Pool(backend, confined.ENVIRON, confined.script(tmp_path, confined.ECHO))
    with contextlib.closing(pool), contextlib.ExitStack() as stack:
        taken = []
        asker = threading.Thread(
            target=lambda: taken.append(stack.enter_context(pool.worker(soon())))
        )
        asker.start()
        asker.join()
        wait_until(lambda: asker.native_id not in {each.id for each in psutil.Process().threads()})
        taken[0].send(b"still here", soon())
        assert taken[0].receive(99, soon()) == b"still here"
        assert pool.stats().unexpected_deaths == 0


CANCEL = """
from hermes_gensyn_delphi.sandbox.confine.process import Process
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # orphans come to us, as to a container's first process
chosen = pool.ensure()
for step in range(30):
    process = Process(chosen.backend, pathlib.Path(sys.argv[2]))
    time.sleep(step / 3000)
    process.end()
call(b""), settle(), pool.close()
print(json.dumps([child.status() for child in psutil.Process().children(recursive=True)]))
"""


def test_workers_cancelled_as_they_start_leave_no_survivor_and_no_orphan(tmp_path, backend):
    script = confined.script(tmp_path, 'send("ready"); send(""); sleep()')
    assert confined.run_python(HOST + CANCEL, backend, script) == []


@pytest.mark.parametrize(
    "refusal", ["for (;;);", "fs.closeSync(0); sleep()"], ids=["spins", "sleeps"]
)
def test_no_worker_is_left_a_second_after_the_host_is_killed_in_mid_call(
    tmp_path, backend, refusal
):
    # Spares ignore their input too, so that only the kernel can be what ends them.
    script = confined.script(tmp_path, f'send("ready"); {refusal}')
    code = HOST + "with pool.worker(time.monotonic() + 60): settle(); print(flush=True); input()"
    command = [sys.executable, "-P", "-c", code, backend, script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        host.stdout.readline()
        workers = psutil.Process(host.pid).children(recursive=True)
        host.kill()
    try:
        assert len(workers) >= 3
        wait_until(lambda: not any(map(confined.running, workers)), seconds=1)
    finally:
        for worker in filter(confined.running, workers):
            worker.kill()


def test_the_script_never_runs_if_the_host_died_before_the_death_signal_was_armed(
    tmp_path, backend
):
    script = confined.script(tmp_path, 'write(2, "the script ran")')
    launch = confined.confinement(backend).backend.launch(script, None)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        launch.argv, stdout=writer, stderr=subprocess.PIPE, pass_fds=launch.descriptors, timeout=60
    )
    for descriptor in (writer, *launch.descriptors):
        os.close(descriptor)
    assert b"EPIPE" in done.stderr
    assert b"the script ran" not in done.stderr


def test_the_kernel_ends_a_spinning_worker_that_nobody_watches(tmp_path, backend, monkeypatch):
    monkeypatch.setitem(KERNEL, psutil.RLIMIT_CPU, ("-t", 1, 1))
    process = Process(confined.confinement(backend).backend, confined.script(tmp_path, "for (;;);"))
    try:
        assert wait_until(process.status) in (-9, 137)
        assert time.monotonic() - process.started > 0.9
    finally:
        process.end()


def test_a_host_that_just_exits_collects_its_workers_first(tmp_path, backend):
    code = "call(b''); settle(); print([c.pid for c in psutil.Process().children(recursive=True)])"
    pids = confined.run_python(HOST + code, backend, confined.script(tmp_path, confined.ECHO))
    assert pids
    assert not any(map(psutil.pid_exists, pids))
