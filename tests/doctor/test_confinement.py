import tempfile
from weakref import WeakSet

import confined
import pytest
from hermes_gensyn_delphi import node as scripts
from hermes_gensyn_delphi.base.forks import PerProcess
from hermes_gensyn_delphi.doctor import confinement
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.file import DEFAULT, parse
from hermes_gensyn_delphi.sandbox.confine import probes
from hermes_gensyn_delphi.sandbox.confine.worker import WorkerFailed
from hermes_gensyn_delphi.sandbox.pool import Pool
from waiting import wait_until


@pytest.fixture(autouse=True)
def _alone(monkeypatch):
    for backend in confined.BACKENDS:
        confined.confinement(backend)
    # Pools that other tests have left open would be counted.
    monkeypatch.setattr(confinement.pool, "_pools", PerProcess(WeakSet))


def examine(environ=confined.ENVIRON, policy=DEFAULT):
    checks = {check.id: check for check in confinement.checks(Settings(environ), policy)}
    assert all(check.detail and check.fix for check in checks.values())
    return checks


def not_passed(checks):
    return {name: check.status for name, check in checks.items() if check.status != "pass"}


def test_a_healthy_machine_passes_one_check_for_each_probe():
    checks = examine()
    assert not_passed(checks) == {}
    assert {f"probe.{name}" for name in probes.PROBES} < checks.keys()
    version = ".".join(map(str, confined.confinement("bubblewrap").node_version))
    assert f"Node.js {version} " in checks["sandbox.node"].detail
    assert checks["sandbox.bubblewrap"].detail.startswith("bubblewrap 0.")


@pytest.mark.parametrize(
    ("message", "cause", "fix"),
    [
        (
            "loopback: Failed RTM_NEWADDR",
            "AppArmor stops bubblewrap",
            "extra-profiles/bwrap-userns",
        ),
        ("no new namespace, likely because of a sysctl", "container forbids namespaces", "a host"),
    ],
)
def test_the_weaker_tier_is_explained_and_its_limits_named(tmp_path, message, cause, fix):
    checks = examine(confined.refusing_bwrap(tmp_path, message))
    warned = ["sandbox.backend", "probe.stat_file", "probe.see_host_process", "probe.hostname"]
    assert not_passed(checks) == dict.fromkeys(warned, "warn")
    backend = checks["sandbox.backend"]
    assert cause in backend.detail
    assert "file metadata is visible" in backend.detail
    assert fix in backend.fix
    assert "privileged" not in str(checks)
    assert "sysctl" not in str(checks)


def test_an_old_bubblewrap_needs_nothing_done(tmp_path):
    edit = "if '--' not in argv: sys.exit(print('bubblewrap 0.6.1'))"
    check = examine(confined.edited_bwrap(tmp_path, edit))["sandbox.bubblewrap"]
    assert check.detail.startswith("bubblewrap 0.6.1 has no --disable-userns. The seccomp filter")
    assert (check.status, check.fix) == ("pass", "Nothing to do.")


def test_a_hole_that_the_self_check_misses_fails_its_probe(tmp_path):
    edit = "if '--' in argv: argv[argv.index('--hostname') + 1] = os.uname().nodename"
    assert not_passed(examine(confined.edited_bwrap(tmp_path, edit))) == {"probe.hostname": "fail"}


def test_no_back_end_fails_with_what_was_printed_made_safe(tmp_path):
    environ = confined.refusing_bwrap(tmp_path, "odd \x1b[2J failure")
    (check,) = examine(environ, parse(b'[sandbox]\nbackend = "bubblewrap"')).values()
    assert check.status == "fail"
    assert "[2J failure" in check.detail
    assert "\x1b" not in check.detail


def test_probes_that_could_not_run_do_not_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    checks = examine()
    assert not_passed(checks) == {"sandbox.probes": "warn"}
    assert "probe.read_file" not in checks


def test_a_worker_that_does_not_start_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(scripts, "WORKER", confined.script(tmp_path, "process.exit(3)"))
    assert not_passed(examine()) == {"sandbox.workers": "fail"}


def test_deaths_of_workers_in_this_process_are_counted(tmp_path):
    script = confined.script(tmp_path, 'send("ready"); receive(); send("too long"); sleep()')
    pool = Pool("auto", confined.ENVIRON, script)
    with pytest.raises(WorkerFailed), pool.worker(confined.soon()) as worker:
        worker.send(b"", confined.soon())
        worker.receive(1, confined.soon())
    wait_until(lambda: pool.stats().idle == 2)
    check = examine()["sandbox.workers"]
    pool.close()
    assert check.status == "warn"
    assert "2 idle workers, 1 unexpected deaths, last exit reason: flood" in check.detail
