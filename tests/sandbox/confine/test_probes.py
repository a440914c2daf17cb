import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import confined
import psutil
import pytest
import required_parts
from hermes_gensyn_delphi import node as scripts
from hermes_gensyn_delphi.sandbox.confine import probes, process
from hermes_gensyn_delphi.sandbox.confine.landlock import Landlock
from hermes_gensyn_delphi.sandbox.pool import Pool

NOBODY = 65534
GAPS = {"bubblewrap": set(), "landlock": {"stat_file", "see_host_process", "hostname"}}


def unconfined(canaries):
    request = canaries.request()
    done = subprocess.run(
        [confined.program("node"), scripts.PROBES],
        input=len(request).to_bytes(4, "big") + request,
        capture_output=True,
        close_fds=False,
        timeout=60,
    )
    return done.stdout.removeprefix(b"\0\0\0\5ready")[4:]


def unblocked(outcomes):
    assert outcomes.keys() == probes.PROBES.keys()
    return {name for name, outcome in outcomes.items() if not probes.blocked(outcome)}


def test_every_probe_gets_out_when_nothing_confines_it():
    with probes.full_canaries() as canaries:
        assert json.loads(unconfined(canaries)) == dict.fromkeys(probes.PROBES, "open")


def test_every_probe_of_the_self_check_can_fail():
    canaries = probes.quick_canaries()
    assert canaries.judge(unconfined(canaries)) == dict.fromkeys(probes.QUICK, "open")


def test_what_reached_a_canary_counts_whatever_the_worker_says():
    lie = json.dumps(dict.fromkeys(probes.PROBES, "EPERM")).encode()
    with probes.full_canaries() as canaries:
        assert unblocked(canaries.judge(lie)) == set()
        unconfined(canaries)
        assert unblocked(canaries.judge(lie)) == {
            *("create_file", "change_mode", "change_times"),
            *("tcp", "udp", "unix_socket", "abstract_socket"),
        }


def test_silence_or_a_strange_error_is_not_a_blocked_probe():
    outcomes = probes.quick_canaries().judge(b'{"listen": "EADDRNOTAVAIL"}')
    assert not any(map(probes.blocked, outcomes.values()))


def test_canaries_are_removed():
    with probes.full_canaries() as canaries:
        folder = Path(canaries.targets["folder"])
        assert folder.is_dir()
    assert not folder.exists()


@pytest.mark.parametrize("backend", confined.BACKENDS)
def test_every_probe_is_blocked_but_for_the_named_limits(backend):
    chosen = confined.confinement(backend).backend
    with probes.full_canaries() as canaries:
        assert unblocked(probes.run(chosen, canaries).outcomes) == GAPS[backend] == chosen.gaps


@pytest.fixture(scope="module")
def public_copy():
    """The sandbox and an interpreter for a user who cannot enter root's home."""
    if os.geteuid():
        yield sys.executable, ""
        return
    python = shutil.which("python3", path=os.defpath) or required_parts.missing("a system python3")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("base", "node", "sandbox"):
            shutil.copytree(
                scripts.WORKER.parents[1] / part, folder / "hermes_gensyn_delphi" / part
            )
        (folder / "hermes_gensyn_delphi/__init__.py").touch()
        shutil.copytree(Path(psutil.__file__).parent, folder / "psutil")
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755)
        yield python, name


AUDIT = """
import json, os, time
from hermes_gensyn_delphi import node as scripts
from hermes_gensyn_delphi.sandbox.confine import probes
from hermes_gensyn_delphi.sandbox.pool import Pool
pool = Pool("auto", os.environ, scripts.WORKER)
with pool.worker(time.monotonic() + 60), probes.full_canaries() as canaries:
    backend = pool.ensure().backend
    print(json.dumps([os.getuid(), backend.name, probes.run(backend, canaries).outcomes]))
"""


@pytest.mark.parametrize(
    ("uid", "namespaces", "backend"),
    [(NOBODY, True, "bubblewrap"), (NOBODY, False, "landlock"), (0, False, "landlock")],
)
def test_the_same_holds_for_an_ordinary_user_and_in_a_container(
    public_copy, uid, namespaces, backend
):
    confined.confinement(backend)
    python, library = public_copy
    uid = 0 if os.geteuid() else uid  # 0: stay who we are
    become = {"user": uid, "group": uid, "extra_groups": []} if uid and namespaces else {}
    done = subprocess.run(
        [*([] if namespaces else confined.container(uid=uid)), python, "-c", AUDIT],
        env={**confined.ENVIRON, "PYTHONPATH": library},
        cwd="/",
        capture_output=True,
        timeout=120,
        **become,
    )
    assert done.returncode == 0, done.stderr.decode()
    seen_uid, chosen, outcomes = json.loads(done.stdout)
    assert (seen_uid, chosen, unblocked(outcomes)) == (uid or os.getuid(), backend, GAPS[backend])


@pytest.mark.parametrize("backend", confined.BACKENDS)
def test_the_kernel_reports_limits_a_filter_and_no_capabilities(backend, monkeypatch):
    confined.confinement(backend)
    monkeypatch.setenv("DELPHI_API_ACCESS_KEY", "canary-key")
    pool = Pool(backend, os.environ, scripts.WORKER)
    with pool.worker(confined.soon()) as worker:
        node = worker.process.node()
        lines = Path(f"/proc/{node.pid}/status").read_text().splitlines()
        status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0
        for kind, (_, _, limit) in process.KERNEL.items():
            assert resource.prlimit(node.pid, kind) == (limit, limit)
        assert node.environ().keys() <= {"PWD", "LD_LIBRARY_PATH"}
        assert node.open_files() == []
        assert node.terminal() is None
    pool.close()


def test_bubblewrap_shows_only_node_and_its_libraries_read_only():
    binary = confined.confinement("bubblewrap").binary
    pool = Pool("bubblewrap", confined.ENVIRON, scripts.WORKER)
    with pool.worker(confined.soon()) as worker:
        inside = Path(f"/proc/{worker.process.node().pid}")
        mounts = [line.split() for line in (inside / "mountinfo").read_text().splitlines()]
        assert all("ro" in mount[5].split(",") for mount in mounts)
        others = {mount[4] for mount in mounts if ".so" not in mount[4]}
        assert {name for name in others if not name.startswith("/usr/share/nodejs/")} == {
            *("/", "/node", "/worker.cjs")
        }
        assert str(binary) not in (inside / "cmdline").read_text()
        for kind in ("net", "mnt", "pid", "ipc", "uts", "user"):
            assert (inside / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
    pool.close()


def test_landlock_does_not_start_node_for_a_host_that_has_gone():
    backend = confined.confinement("landlock").backend
    assert isinstance(backend, Landlock)
    argv = [*backend.launch(scripts.PROBES, None).argv]
    argv[argv.index(str(os.getpid()))] = "0"
    done = subprocess.run(argv, input=b"", capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", b"launcher: the host has gone\n")
