"""Real forks of a host that has made calls, or is in the middle of them."""

import threading
from pathlib import Path

import confined
import pytest
from hermes_gensyn_delphi.demo import samples
from valkey_server import ValkeyServer

HOST = f"""
import contextlib, faulthandler, json, os, sys, threading, time, traceback, psutil
from hermes_gensyn_delphi import Delphi
from hermes_gensyn_delphi.base import forks
from hermes_gensyn_delphi.sandbox import pool
delphi = Delphi.from_env()
def quote(shares, caller="local"):
    arguments = dict(market_id={samples.FED_CUT!r}, outcome_idx=0, shares=str(shares))
    result = delphi.call("delphi_quote_buy", arguments, caller)
    return {{key: value for key, value in result.items() if key != "as_of"}}
def fork(work):
    'Gives a function that waits for what `work` returned in the child.'
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(30, exit=True)
        try:
            os.write(writer, json.dumps(work()).encode())
            delphi.close()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    return lambda: (json.loads(os.read(reader, 65536)), os.waitpid(child, 0), os.close(reader))[0]
def opened():
    'Sockets and pipes, by inode.'
    links = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            links.add(os.readlink("/proc/self/fd/" + name))
    return {{link for link in links if link.startswith(("socket:", "pipe:"))}}
def start(work, count):
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    [thread.start() for thread in threads]
    return threads
def until(condition):
    while not condition():
        time.sleep(0.005)
"""


@pytest.fixture
def host(environ, tmp_path):
    def run(code, limits=""):
        policy = tmp_path / "policy.toml"
        policy.write_text(f"[limits]\nper_minute = 100000\nper_day = 100000\n{limits}")
        return confined.run_python(HOST + code, env={**environ, "DELPHI_POLICY": str(policy)})

    return run


def test_a_child_holds_nothing_of_its_parents_and_closes_nothing_of_it(host, tmp_path):
    code = """
before = opened()
quote(1)
until(lambda: (stats := pool.live_stats()[0]).idle == 2 and not stats.ending)
ours = opened() - before
child = fork(lambda: [sorted(opened() & ours), quote(2)["ok"]])()
kept, sockets = ours <= opened(), {link for link in ours if "socket" in link}
works = quote(3)["ok"] and sockets <= opened()
print(json.dumps([len(sockets), child, kept, works, pool.live_stats()[0].unexpected_deaths]))
"""
    with ValkeyServer(tmp_path) as valkey:
        assert host(code, f'store = "{valkey.url}"') == [2, [[], True], True, True, 0]


def test_children_forked_while_threads_are_in_calls_each_get_their_own_answers(host):
    code = """
stop, wrong = threading.Event(), []
def busy():
    while not stop.is_set():
        result = quote(7)
        wrong.extend([result] * (not result["ok"] or result != quote(7)))
threads, children = start(busy, 4), []
for n in range(6):  # the first ones meet the self-check and the first handshake
    children.append(fork(lambda: [quote(10 * n + step) for step in (1, 2)]))
    time.sleep(0.03 * n)
theirs = [child() for child in children]
stop.set(), [thread.join() for thread in threads]
print(json.dumps([wrong, theirs, [[quote(10 * n + step) for step in (1, 2)] for n in range(6)]]))
"""
    wrong, theirs, expected = host(code)
    assert (wrong, theirs) == ([], expected)
    assert all(result["ok"] for pair in expected for result in pair)


def test_a_child_inherits_spent_quota_but_not_the_places_of_calls_in_flight(
    host, upstream, environ
):
    code = """
spent = quote(1, "telegram:1")["ok"]
start(lambda: quote(2), 4)
until(lambda: os.path.exists(os.environ["HERMES_HOME"] + "/full"))
print(json.dumps([spent, fork(lambda: [quote(1, "telegram:1").get("limit"), quote(3)["ok"]])()]))
sys.stdout.flush(), os._exit(0)
"""
    release, count = threading.Event(), iter(range(99))

    def stall(_):
        if 1 <= (number := next(count)) <= 4:
            if number == 4:
                Path(environ["HERMES_HOME"], "full").touch()
            release.wait(90)

    upstream.intercept = stall
    try:
        assert host(code, "[roles.guest]\nper_day = 1") == [True, ["caller_per_day", True]]
    finally:
        release.set()


def test_a_fork_waits_until_no_thread_is_inside_openssl(host):
    code = """
import ssl
inside, entered, handshake = [], threading.Event(), ssl.SSLObject.do_handshake
def slow(self):
    inside.append(1), entered.set(), time.sleep(0.2), inside.pop()
    handshake(self)
ssl.SSLObject.do_handshake = slow
start(lambda: quote(1), 1)
print(json.dumps([entered.wait(60), fork(lambda: inside)()]))
"""
    assert host(code) == [True, []]


def test_a_fork_waits_for_a_lazy_import_in_another_thread(host):
    code = """
entered = threading.Event()
class Slow:
    def find_spec(self, name, *_):
        if name == "stringprep" and not entered.is_set():  # loaded by the first look-up of a host
            spec = importlib.machinery.PathFinder.find_spec(name)
            load = spec.loader.exec_module
            def slowly(module):
                entered.set(), time.sleep(0.3)
                logging.getLogger(name)  # Many modules do, and a fork takes logging's lock.
                load(module)
            spec.loader.exec_module = slowly
            return spec
import importlib.machinery, logging
sys.meta_path.insert(0, Slow())
start(lambda: quote(1), 1)
print(json.dumps([entered.wait(60), fork(lambda: quote(2)["ok"])()]))
"""
    assert host(code) == [True, True]


def test_a_fork_waits_for_locks_in_whatever_order_their_users_take_them(host):
    code = """
locks, state = [forks.Lock() for _ in range(2)], [0, 0]
def change():
    for turn in range(10**9):
        with locks[-(turn % 2)]:
            state[0] += 1
            time.sleep(0.002)
            with locks[turn % 2 - 1]:
                state[1] += 1
        time.sleep(0.002)
def look():
    with locks[0], locks[-1]:
        return state[0] == state[1]
start(change, 1)
print(json.dumps([fork(look)() for _ in range(20)]))
"""
    assert host(code) == [True] * 20


def test_a_child_does_not_keep_the_chat_clients_file_locked(host):
    code = """
import fcntl, pathlib
from hermes_gensyn_delphi.chat.client_state import locked
folder, (wait, go) = pathlib.Path(os.environ["HERMES_HOME"]), os.pipe()
with locked(folder):
    child = fork(lambda: len(os.read(wait, 1)))
try:
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
finally:
    os.write(go, b"1")
print(child())
"""
    assert host(code) == 1
