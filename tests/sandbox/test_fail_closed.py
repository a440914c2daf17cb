"""The installed command on restricted hosts, with strace as the witness of what was executed."""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import confined
import psutil
import pytest
from waiting import wait_until

COMMAND = Path(sys.executable).with_name("hermes-gensyn")
CALL = ("call", "delphi_list_markets", '{"limit": 1}')


@pytest.fixture
def traced(environ, tmp_path):
    """Gives the status, the JSON, and for each execution of Node whether it had the filter."""
    for backend in confined.BACKENDS:
        confined.confinement(backend)

    def run(arguments, host=()):
        log = tmp_path / "trace"
        strace = [confined.program("strace"), "-f", "-e", "trace=execve,prctl", "-o", log]
        command = [*host, *strace, "--seccomp-bpf", COMMAND, *arguments]
        done = subprocess.run(command, env=environ, capture_output=True, timeout=120)
        filtered, nodes = set(), []
        for pid, call in re.findall(r"(?m)^(\d+) +(.*)", log.read_text()):
            if call.startswith("prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER"):
                filtered.add(pid)
            elif re.match(r'execve\("[^"]*/node(js)?"', call):
                nodes.append(pid)
        # strace's own filter is in the first process, which is not one that becomes Node.
        return done.returncode, json.loads(done.stdout), [pid in filtered for pid in nodes]

    return run


@pytest.mark.parametrize("host", [(), confined.container()], ids=["host", "container"])
def test_a_call_works_and_node_is_only_ever_executed_confined(traced, host):
    status, result, nodes = traced(CALL, host)
    assert (status, result["ok"]) == (0, True)
    assert len(nodes) >= 2
    assert all(nodes)


def test_doctor_never_executes_node_unconfined_either(traced):
    _, report, nodes = traced(("doctor", "--json"))
    assert "sandbox.node" in {check["id"] for check in report["checks"]}
    assert nodes
    assert all(nodes)


def test_with_no_back_end_a_call_fails_with_config_and_node_is_never_started(traced, upstream):
    status, result, nodes = traced(CALL, confined.container(landlock=False))
    assert (status, result["error_type"], nodes, upstream.seen) == (1, "config", [], [])
    assert "container forbids namespaces" in result["message"]
    assert "Linux 5.13" in result["message"]


def test_with_no_back_end_doctor_exits_1_with_the_remedy(traced):
    status, report, nodes = traced(("doctor", "--json"), confined.container(landlock=False))
    (check,) = (check for check in report["checks"] if check["id"] == "sandbox.backend")
    assert (status, check["status"], nodes) == (1, "fail", [])
    assert "Linux 5.13" in check["fix"]
    assert "privileged" not in check["fix"]


def test_killing_the_command_while_upstream_stalls_leaves_no_worker(environ, upstream):
    confined.confinement("bubblewrap")
    release = threading.Event()
    upstream.intercept = lambda _: release.wait(60) and None
    with subprocess.Popen([COMMAND, *CALL], env=environ) as host:
        wait_until(lambda: upstream.seen)
        workers = psutil.Process(host.pid).children(recursive=True)
        host.kill()
    release.set()
    assert workers
    wait_until(lambda: not any(map(confined.running, workers)), seconds=1)
