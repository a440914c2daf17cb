import os
import signal
import subprocess
import sys
import threading
import time

import bpf
import confined
import confined_program as program
import psutil
import pytest
from hermes_gensyn_delphi.sandbox.confine.bridge import BrokerRoute, limits
from waiting import wait_until

pytestmark = pytest.mark.parametrize("backend", confined.BACKENDS)
WAIT = "print('ready'); import time; time.sleep(600)"
DIAL = "import socket\ndial = lambda: socket.create_connection(('any.invalid', 443), 60)\n"


@pytest.mark.parametrize(
    ("limit", "value", "code", "reason"),
    [
        ("MEMORY", 64 << 20, "hog = b'x' * (128 << 20)", "memory"),
        ("CPU_SECONDS", 0.3, "while True: pass", "cpu"),
        ("THREADS", 3, "for _ in 'abcd': threading.Timer(600, int).start()", "threads"),
        ("LIFE_SECONDS", 0.3, "pass", "time"),
    ],
)
def test_it_is_killed_at_each_limit_and_the_limit_is_named(
    backend, monkeypatch, limit, value, code, reason
):
    program.output(program.start(backend, ""))  # the self-check, under the usual limits
    monkeypatch.setattr(limits, limit, value)
    with program.start(backend, f"import threading\n{code}\n{WAIT}") as running:
        assert (running.wait(60), running.exceeded) == (128 + signal.SIGKILL, reason)


def test_it_cannot_hide_from_the_watch_by_ending_its_first_thread(backend):
    leave = f"ctypes.CDLL(None).syscall({bpf.number(os.uname().machine, 'exit')}, 0)"
    code = f"import ctypes, threading; threading.Timer(600, int).start(); {leave}"
    with program.start(backend, code) as running:
        assert running.wait(20) == 128 + signal.SIGKILL


def test_it_runs_under_a_python_that_was_built_for_old_systems(backend, monkeypatch):
    for name in ("memfd_create", "pidfd_open"):
        monkeypatch.delattr(os, name, raising=False)
    assert program.output(program.start(backend, "print('ran')")) == "ran"


def test_the_kernel_holds_the_limits_too(backend):
    code = f"import resource; print([resource.getrlimit(kind) for kind in {list(limits.KERNEL)}])"
    expected = [(most, most) for _, _, most in limits.KERNEL.values()]
    assert program.output(program.start(backend, code)) == str(expected)


def test_it_holds_nothing_of_the_start_but_its_streams_and_its_certificate(backend):
    code = """
import os
for number in range(3, 4096):
    try: os.fstat(number)
    except OSError: continue
    print(os.read(number, 99))
    try: os.write(number, b"changed"); print("changed")
    except OSError: pass
"""
    held = {"bubblewrap": "", "landlock": "b'the certificate'"}
    assert program.output(program.start(backend, code)) == held[backend]


def test_input_ends_when_it_is_closed_and_the_status_comes_back(backend):
    with program.start(backend, "import sys; print(sys.stdin.read()); sys.exit(7)") as running:
        os.write(running.stdin, b"typed")
        assert running.status() is None
        running.close_stdin()
        assert (program.read(running.stdout), running.wait(60)) == ("typed\n", 7)


def test_it_outlives_the_thread_that_asked_for_it(backend):
    made = []

    def ask():
        made.append(program.start(backend, "print('ready'); print(input())"))
        program.read(made[0].stdout, b"ready\n")

    (thread := threading.Thread(target=ask)).start()
    thread.join()
    os.write(made[0].stdin, b"alive\n")
    assert program.output(made[0]) == "alive"


def test_ending_it_leaves_no_process_thread_or_descriptor(backend):
    host = psutil.Process()

    def holdings():
        return {*os.listdir("/dev/fd"), *host.children(), *threading.enumerate()}  # noqa: PTH208

    program.output(program.start(backend, ""))
    before = holdings()
    program.start(backend, WAIT).end()  # while it is still starting
    with program.start(backend, f"{DIAL}held = dial(), socket.socket(type=2)\n{WAIT}") as running:
        program.read(running.stdout, b"ready")
    wait_until(lambda: holdings() <= before)


def test_it_dies_with_a_host_that_is_killed(backend):
    code = f"""
import sys
sys.path.insert(0, {os.path.dirname(program.__file__)!r})
import confined_program as program
running = program.start({backend!r}, {WAIT!r})
print(program.read(running.stdout, b"ready"), flush=True)
input()
"""  # noqa: PTH120
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", code], **pipes) as host:
        assert host.stdout.readline() == b"ready\n"
        children = psutil.Process(host.pid).children(recursive=True)
        assert children
        host.kill()
    wait_until(lambda: not any(map(confined.running, children)))


def test_a_forked_host_leaves_its_parents_program_alone(backend):
    code = f"{DIAL}held = dial(); print('ready'); held.send(input().encode()); print(held.recv(9))"
    running = program.start(backend, code)
    program.read(running.stdout, b"ready\n")
    if not (child := os.fork()):
        try:
            running.end()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.write(running.stdin, b"alive\n")
    assert program.output(running) == "b'alive'"


def test_connections_are_bounded_and_a_closed_one_makes_room(backend):
    code = f"""{DIAL}
def served():
    try:
        connection = socket.socket()
        connection.connect(("127.0.0.1", 443))
        connection.send(b".")
        return connection.recv(1) and connection
    except OSError:
        return None
held = list(filter(None, [served() for _ in range({limits.CONNECTIONS + 8})]))
print(len(held))
held.pop().close()
while not served(): pass
"""
    assert program.output(program.start(backend, code)) == str(limits.CONNECTIONS)


def test_a_program_that_has_no_descriptor_left_is_told_so(backend):
    code = """
import os, socket
try:
    while True: os.dup(0)
except OSError: pass
try: socket.socket()
except OSError as error: print(error.strerror)
"""
    assert program.output(program.start(backend, code)) == "Too many open files"


def test_a_flood_of_look_ups_is_made_to_wait(backend, monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_PER_SECOND", 200)
    code = f"""
import socket
asker = socket.socket(type=socket.SOCK_DGRAM)
asker.connect(("127.0.0.1", 53))
for _ in range(300): asker.send({bytes([0, 0, 0, 0, 0, 1, *bytes(11)])}); asker.recv(512)
"""
    program.output(program.start(backend, ""))
    began = time.monotonic()
    program.output(program.start(backend, code))
    assert time.monotonic() - began > 0.45


def test_a_fault_in_the_broker_costs_one_connection(backend, caplog):
    answers = iter([None, b"served"])
    route = BrokerRoute(b"", lambda connection: connection.send(next(answers)))
    code = f"{DIAL}print(dial().recv(9), dial().recv(9))"
    assert program.output(program.start(backend, code, route=route)) == "b'' b'served'"
    assert "could not be served" in caplog.text
