"""A bridge's scratch folder: private, bounded, gone with its process, and no way out."""

import os
from pathlib import Path

import bpf
import confined
import confined_program as program
import ordinary_user
import pytest
from hermes_gensyn_delphi.sandbox.confine import Unavailable
from hermes_gensyn_delphi.sandbox.confine.bridge import BridgeSandbox, Program, limits, syscalls


def sandbox(backend="bubblewrap", read=()):
    return BridgeSandbox(Program([program.PYTHON], read, (), True), backend, confined.ENVIRON)


@pytest.fixture(scope="module")
def run():
    confined.confinement("bubblewrap")
    shared = sandbox()
    return lambda code: program.output(shared.start(program.ECHO, {}, ["-c", code]))


def test_it_is_the_home_and_the_temporary_folder_and_each_process_gets_an_empty_one(run):
    code = """
import os, pathlib, shutil, sqlite3, tempfile
home = pathlib.Path.home()
print(os.listdir(home), tempfile.gettempdir() == str(home))
(home / "cache").mkdir(mode=0o700)
(home / "cache/a").write_text("kept")
shutil.copy2((home / "cache/a").replace(home / "b"), home / "c")
with sqlite3.connect(home / "db") as db:
    db.executescript("pragma journal_mode = wal; create table t (a); insert into t values (7)")
    print((home / "c").read_text(), *db.execute("select a from t"))
"""
    assert [run(code), run(code)] == ["[] True\nkept (7,)"] * 2


def test_its_bytes_and_its_files_are_bounded(run):
    code = """
import errno, os
os.chdir(os.environ["HOME"])
for size in (1 << 20, 0):
    try:
        for count in range(200 if size else 10_000):
            with open(str(count), "wb") as file:
                file.write(bytes(size))
    except OSError as error:
        print(errno.errorcode[error.errno], count)
    for name in os.listdir():
        os.unlink(name)
"""
    full = [f"ENOSPC {limits.SCRATCH_BYTES >> 20}", f"ENOSPC {limits.SCRATCH_FILES - 1}"]
    assert run(code).splitlines() == full


def test_every_other_mount_is_read_only_the_devices_included(tmp_path):
    confined.confinement("bubblewrap")
    with sandbox(read=[tmp_path]).start(program.ECHO, {}, ["-c", "input('.')"]) as running:
        program.read(running.stdout, b".")
        table = Path(f"/proc/{running.process.node().pid}/mountinfo").read_text()
    options = {row[4]: row[5].split(",") for row in map(str.split, table.splitlines())}
    assert {"/dev/null", str(tmp_path)} <= options.keys()
    assert [place for place, flags in options.items() if "ro" not in flags] == ["/bridge-home"]


def test_a_named_pipe_in_sight_refuses_it(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    os.mkfifo(tmp_path / "a/b/pipe")
    with pytest.raises(Unavailable, match="named pipe") as refusal:
        sandbox(read=[tmp_path]).start(program.ECHO)
    assert refusal.value.evidence == str(tmp_path / "a/b/pipe")


def refusals(_):
    said = []
    for backend in ("auto", "landlock"):
        with pytest.raises(Unavailable) as refusal:
            sandbox(backend).start(program.ECHO, {}, ["-c", ""])
        said.append(str(refusal.value))
    return said


def test_where_it_cannot_be_bounded_the_bridge_is_refused():
    for said in ordinary_user.call("landlock", refusals):
        assert "scratch folder cannot be bounded" in said


@pytest.mark.parametrize("machine", bpf.ARCHITECTURES)
def test_its_filter_adds_only_calls_on_files(machine):
    column = list(bpf.ARCHITECTURES).index(machine)
    rules = {name: rule[0] for name, rule in syscalls.WITH_SCRATCH.items()}
    every = {**syscalls.ALLOWED, **syscalls.WRITING, **rules}
    ours = {name: numbers[column] for name, numbers in every.items()}
    assert ours == {x: n if (n := bpf.number(machine, x)) >= 0 else None for x in ours}

    def verdict(*call):
        return bpf.verdict(syscalls.program_with_scratch(machine), machine, *call)

    assert {verdict(call) for call in set(range(600)) - set(ours.values())} == {bpf.EPERM}
    assert {verdict(x) for x in ("mknodat", "mount", "bind", "setxattr", "fchownat")} == {bpf.EPERM}
    nothing = 0x50000  # The call succeeds, and takes no lock.
    assert [verdict("flock"), verdict("fcntl", 3, 6), verdict("fcntl", 3, 37)] == [nothing] * 3
    assert [verdict("fcntl", 3, 1024), verdict("openat", 0, 0, os.O_PATH)] == [bpf.EPERM] * 2
