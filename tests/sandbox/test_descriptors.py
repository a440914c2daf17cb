"""A process that has run out of descriptors says so, wherever in a call that happens."""

import json
import subprocess
import sys
from pathlib import Path

import confined
import pytest
from valkey_server import ValkeyServer

SQUEEZE = """
import json, os, resource, sys, time
from hermes_gensyn_delphi import Delphi
from hermes_gensyn_delphi.sandbox import pool
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
def call():
    result = delphi.call("delphi_list_markets", {"limit": 1}, "telegram:1")
    return "ok" if result["ok"] else f"{result.get('reason')} {result['retryable']}"
outcomes, backends = [], set()
for free in range(int(sys.argv[2])):
    with Delphi.from_env() as delphi:
        if sys.argv[1] == "warm":
            call()
            while (stats := pool.live_stats()[0]).idle < 2 or stats.ending:
                time.sleep(0.005)
            delphi._runtimes.upstream().broker.close()
        if sys.argv[1] == "store":
            time.sleep(0.1), delphi.whoami(), delphi.close()  # all is loaded, and nothing is open
        held = []
        try:
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            [os.close(held.pop()) for _ in range(free)]
        squeezed = call()
        [os.close(descriptor) for descriptor in held]
        outcomes.append([squeezed, call()])
        backends.update(stats.backend for stats in pool.live_stats())
print(json.dumps([outcomes, list(backends)]))
"""


@pytest.mark.parametrize(("state", "steps"), [("new", 12), ("warm", 2)])
def test_a_shortage_is_named_retryable_and_forgotten(environ, tmp_path, state, steps):
    (tmp_path / "policy.toml").write_text(
        "[roles.guest]\nper_minute = 50\n[cache]\nmarket_seconds = 0\nprice_seconds = 0"
    )
    environ["DELPHI_POLICY"] = str(tmp_path / "policy.toml")
    outcomes, backends = confined.run_python(SQUEEZE, state, steps, env=environ)
    assert {squeezed for squeezed, _ in outcomes} - {"ok"} == {"no_descriptors True"}
    assert ({after for _, after in outcomes}, backends) == ({"ok"}, ["bubblewrap"])


def test_a_shortage_is_not_blamed_on_the_quota_store(environ, tmp_path):
    environ["DELPHI_POLICY"] = str(policy := tmp_path / "policy.toml")
    with ValkeyServer(tmp_path) as valkey:
        policy.write_text(f'[limits]\nstore = "{valkey.url}"')
        outcomes, _ = confined.run_python(SQUEEZE, "store", 1, env=environ)
    assert outcomes == [["no_descriptors True", "ok"]]


def test_a_low_hard_limit_is_not_blamed_on_node(environ):
    def run(*arguments):
        command = Path(sys.executable).with_name("hermes-gensyn")
        limited = ["sh", "-c", 'ulimit -n 16 && exec "$@"', "sh", command, *arguments]
        return json.loads(subprocess.run(limited, env=environ, capture_output=True).stdout)

    result = run("call", "delphi_list_markets", "{}")
    assert (result["reason"], result["retryable"]) == ("no_descriptors", True)
    (check,) = (c for c in run("doctor", "--json")["checks"] if c["id"] == "sandbox.backend")
    assert (check["status"], "ulimit -n" in check["fix"]) == ("fail", True)
