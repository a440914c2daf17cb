import subprocess
import sys
import tempfile

import confined
import confined_program as program
import ordinary_user
import pytest
from hermes_gensyn_delphi.sandbox.confine import Unavailable, seccomp
from hermes_gensyn_delphi.sandbox.confine.bridge import (
    PROBES,
    BridgeSandbox,
    Program,
    profile,
    route,
    syscalls,
)

GAPS = {"bubblewrap": [], "landlock": ["stat_file", "read_link", "see_host_process", "hostname"]}


def with_environ(environ, backend="auto"):
    return BridgeSandbox(Program([program.PYTHON, "-c", "print('ran')"], (), ()), backend, environ)


def live_reports(folder):
    profiles = (
        BridgeSandbox(Program(command, [folder], ()), "auto", confined.ENVIRON)
        for command in program.COMMANDS.values()
    )
    return [vars(each.probe()) for each in profiles]


@pytest.mark.parametrize("backend", confined.BACKENDS)
def test_every_probe_is_blocked_but_the_known_gaps_for_an_ordinary_user(backend):
    for report in ordinary_user.call(backend, live_reports):
        assert list(report.pop("outcomes")) == list(PROBES)
        assert report == {"backend": backend, "escapes": [], "gaps": GAPS[backend], "routed": True}


@pytest.mark.parametrize("kind", program.COMMANDS)
def test_every_probe_gets_out_when_nothing_confines_it(kind):
    options, script = profile.SCRIPTS[kind]
    with profile.canaries([]) as canaries:
        request = canaries.request()
        done = subprocess.run(
            [*program.COMMANDS[kind], *options, script],
            input=len(request).to_bytes(4, "big") + request,
            stdout=subprocess.PIPE,
            pass_fds=[canaries.targets["descriptor"]],
            timeout=60,
        )
        outcomes = canaries.judge(done.stdout.partition(b"ready")[2][4:])
        assert outcomes == dict.fromkeys(PROBES, "open")
        assert all(reached() for reached in canaries.reached.values())


def test_the_live_probe_uses_the_bridges_own_folders(monkeypatch):
    with tempfile.TemporaryDirectory() as canaries_are_here:
        monkeypatch.setattr(tempfile, "tempdir", canaries_are_here)
        report = program.profile("bubblewrap", read=(canaries_are_here,)).probe()
    assert "read_file" in report.escapes


def test_a_sandbox_that_leaks_is_refused_and_the_program_never_runs(tmp_path, started):
    wide = "if '--' in argv: argv[argv.index('--'):0] = ['--ro-bind', *[%r] * 2]"
    environ = confined.edited_bwrap(tmp_path, wide % tempfile.gettempdir())
    with pytest.raises(Unavailable, match="did not stop an attempt to read a file"):
        with_environ(environ, "bubblewrap").start(program.ECHO)
    assert "print('ran')" not in str(started)


def test_a_filter_that_lets_the_program_make_its_own_sockets_is_refused(monkeypatch):
    rules = syscalls.BY_BACKEND["landlock"]
    loose = {**rules, "socket": (rules["socket"][0], []), "connect": (rules["connect"][0], [])}
    loosened = seccomp.assemble(seccomp.native_machine(), syscalls.ALLOWED, loose)
    monkeypatch.setattr(syscalls, "program", lambda *_: loosened)
    with pytest.raises(Unavailable, match="send by UDP"):
        with_environ(confined.ENVIRON, "landlock").start(program.ECHO)


def test_a_route_that_leads_nowhere_is_refused(monkeypatch):
    monkeypatch.setattr(route, "_ADDRESS_QUESTION", b"none")
    with pytest.raises(Unavailable, match="do not reach the broker"):
        with_environ(confined.ENVIRON).start(program.ECHO)


def test_apparmor_leads_to_landlock_unless_bubblewrap_was_named(tmp_path, caplog):
    environ = confined.refusing_bwrap(tmp_path, "setting up uid map: Permission denied")
    running = with_environ(environ).start(program.ECHO)
    assert (running.backend, program.output(running)) == ("landlock", "ran")
    assert "weaker landlock" in caplog.text
    with pytest.raises(Unavailable, match="AppArmor"):
        with_environ(environ, "bubblewrap").start(program.ECHO)


def test_a_refusal_is_remembered_briefly_and_a_fix_needs_no_restart(tmp_path, started, monkeypatch):
    bridge = with_environ(confined.refusing_bwrap(tmp_path, "ENOSPC"), "bubblewrap")
    for _ in range(2):
        started.clear()
        with pytest.raises(Unavailable, match="no more namespaces"):
            bridge.start(program.ECHO)
    assert not started
    (tmp_path / "bwrap").unlink()
    monkeypatch.setattr(profile, "RETRY_SECONDS", 0)
    assert program.output(bridge.start(program.ECHO)) == "ran"


def test_where_neither_can_confine_it_both_reasons_are_given():
    code = """
import json, os
from hermes_gensyn_delphi.sandbox.confine import Unavailable, bridge
try:
    bridge.BridgeSandbox(bridge.Program(["node"], (), ()), "auto", os.environ).probe()
except Unavailable as refusal:
    print(json.dumps(refusal.cause))
"""
    cause = confined.run_python(code, prefix=confined.container(landlock=False))
    assert all(
        words in cause for words in ("not run", "forbids namespaces", "Landlock is switched")
    )


@pytest.mark.parametrize(
    ("platform", "backend", "words"),
    [("darwin", "auto", "need Linux"), ("win32", "auto", "need Linux"), ("linux", "seatbelt", "")],
)
def test_other_systems_are_refused_before_anything_starts(
    monkeypatch, started, platform, backend, words
):
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(Unavailable, match=words or "cannot confine a bridge"):
        with_environ(confined.ENVIRON, backend).start(program.ECHO)
    assert not started
