import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import confined
import confined_program as program
import pytest
from hermes_gensyn_delphi.sandbox.confine import Unavailable
from hermes_gensyn_delphi.sandbox.confine.bridge import BridgeSandbox, Program

each_backend = pytest.mark.parametrize("backend", confined.BACKENDS)


@pytest.fixture
def top(tmp_path):
    for name in ("user/.hermes/skills", "user/mcp", "vault", "app", "data"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "vault/keys").write_text("canary")
    (tmp_path / "user/.hermes/.env").symlink_to(tmp_path / "vault/keys")
    (tmp_path / "alias").symlink_to(tmp_path / "user/.hermes")
    return tmp_path


def declared(top, command=("node",), read=(), backend="auto"):
    private = (top / "user/.hermes", top / "data/not/yet/audit.jsonl")
    declaration = Program([*map(str, command)], [top / name for name in read], private)
    return BridgeSandbox(declaration, backend, {**confined.ENVIRON, "HOME": str(top / "user")})


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    "read",
    [
        *("/", ".", "user", "user/.hermes", "user/.hermes/skills", "user/.hermes/.env"),
        *("alias", "alias/skills", "app/../user/.hermes/", "vault", "vault/keys", "data"),
        *("/proc", "/proc/sys", "/sys", "/dev"),
    ],
)
def test_a_read_that_would_expose_private_files_is_refused(top, read, started):
    with pytest.raises(Unavailable, match="`read` would expose") as refusal:
        declared(top, read=["app", read]).start(program.ECHO)
    assert str(top) not in str(refusal.value)
    assert "exposes" in refusal.value.evidence
    assert all("--list" in arguments for arguments, _ in started)  # the loader, and nothing else


def test_the_home_folder_is_refused_wherever_hermes_lives(top):
    profile = BridgeSandbox(
        Program(["node"], [top / "user"], ()), "auto", {"HOME": str(top / "user")}
    )
    with pytest.raises(Unavailable, match="the home folder"):
        profile.check()


def test_folders_beside_the_private_ones_are_accepted(top):
    (top / "user/.hermes-mcp").mkdir()
    declared(top, read=["app", "user/mcp", "user/.hermes-mcp"]).check()


def test_a_second_mount_of_hermess_home_is_refused(top):
    confined.confinement("bubblewrap")
    code = f"""
import json, os, pathlib
from hermes_gensyn_delphi.sandbox.confine import Unavailable, bridge
program = bridge.Program(["node"], ["{top}/app"], [pathlib.Path("{top}/user/.hermes")])
try:
    print(json.dumps(bridge.BridgeSandbox(program, "auto", os.environ).check()))
except Unavailable as refusal:
    print(json.dumps(refusal.cause))
"""
    mounted = ["bwrap", "--dev-bind", "/", "/", "--bind", top / "user", top / "app"]
    assert "would expose" in confined.run_python(code, prefix=mounted)


def test_a_link_that_moves_after_the_first_start_is_checked_again(top):
    (link := top / "link").symlink_to(top / "app")
    profile = declared(top, ["node", "-p", "1"], ["link"])
    assert program.output(profile.start(program.ECHO)) == "1"
    link.unlink()
    link.symlink_to(top / "user")
    with pytest.raises(Unavailable, match="would expose"):
        profile.start(program.ECHO)


@pytest.mark.parametrize(
    ("command", "read", "words"),
    [
        (["npx", "-y", "server"], [], "npx starts other processes"),
        (["/opt/bin/uvx", "server"], [], "pip install"),
        (["sh", "-c", "true"], [], "not a Node or Python program"),
        (["{top}/app/shell"], ["app"], "not a Node or Python program"),
        (["{top}/app/python3"], ["app"], "a script or a shim"),
        (["{top}/app/elsewhere"], ["app"], "neither beside it nor on PATH"),
        (["no-such-program"], [], "was not found"),
        (["app/server.js"], ["app"], "absolute path"),
        (["node", "{top}/app/server.js"], [], "outside its `read`"),
        (["node", "{top}/app/leads-out.js"], ["app"], "outside its `read`"),
        (["node", "{top}/user/.hermes/.env"], ["app"], "outside its `read`"),
        (["node"], ["missing"], "`read` was not found"),
        (["node", "a\0b"], [], "zero byte"),
    ],
)
def test_a_command_that_cannot_run_is_refused_with_the_remedy(top, command, read, words):
    for name in ("shell", "python3"):
        script(top / "app" / name, "#!/bin/sh\n")
    script(top / "app/server.js", "")
    script(top / "app/elsewhere", f"#!{top}/vault/python3\n")
    (top / "app/leads-out.js").symlink_to(top / "vault/keys")
    with pytest.raises(Unavailable, match=words):
        declared(top, [word.format(top=top) for word in command], read).check()


@each_backend
def test_an_npm_script_runs_through_its_links_in_its_first_read_folder(top, backend):
    real = top / "app/a b,é"
    (real / ".bin").mkdir(parents=True)
    script(real / "main.js", "#!/usr/bin/env node\nconsole.log(process.cwd(), process.argv[2])")
    (real / ".bin/server").symlink_to("../main.js")
    (top / "current").symlink_to(real)
    profile = declared(top, [top / "current/.bin/server"], ["current"], backend)
    assert program.output(profile.start(program.ECHO, {}, ["$HOME; x"])) == f"{real} $HOME; x"


@each_backend
@pytest.mark.parametrize("how", ["--symlinks", "--copies"])
def test_a_virtual_environment_is_its_interpreter_and_never_runs_outside(top, backend, how):
    # Inside Hermes's home, as Hermes's own is: the packages are seen, and what lies beside is not.
    home = top / "user/.hermes/venv"
    subprocess.run([program.PYTHON, "-m", "venv", "--without-pip", how, home], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "package.py").write_text("word = 'imported'")
    (packages / "evil.pth").write_text(f"import os; os.system('touch {top}/ran')")
    (home / "beside").write_text("canary")
    code = f"import os, package, ssl, sqlite3\ntry: open('{home}/beside')\nexcept OSError: "
    server = script(home / "bin/server", f"#!{home}/bin/python\n{code}print(package.word)")
    running = declared(top, [server], backend=backend).start(program.ECHO)
    assert program.output(running) == "imported"
    assert not (top / "ran").exists()
    subprocess.run([home / "bin/python", "-c", ""], check=True)
    assert (top / "ran").exists()


@each_backend
def test_an_interpreter_that_came_with_the_packages_runs_but_is_never_inspected(
    top, backend, started
):
    bundled = shutil.copy(shutil.which("node"), top / "app/node")
    profile = declared(top, [bundled, "-p", "'ran'"], ["app"], backend)
    profile.check()
    assert started
    assert str(top) not in str(started)
    assert program.output(profile.start(program.ECHO)) == "ran"


def test_files_planted_in_a_virtual_environment_are_neither_inspected_nor_followed(top, started):
    home = top / "app/venv"
    subprocess.run([program.PYTHON, "-m", "venv", "--without-pip", "--copies", home], check=True)
    (library,) = home.glob("lib/python*")
    (library / "lib-dynload").mkdir()
    (library / "lib-dynload/planted.so").touch()
    (home / "lib64").unlink(missing_ok=True)
    (home / "lib64").mkdir()
    (home / "lib64" / library.name).symlink_to(top / "user/.hermes/skills")
    started.clear()
    profile = declared(top, [home / "bin/python", "-c", "import os, sys; os.listdir(sys.argv[1])"])
    profile.check()
    assert started
    assert str(top) not in str(started)
    with profile.start(program.ECHO, {}, [str(top / "user/.hermes/skills")]) as running:
        assert "FileNotFoundError" in program.read(running.stderr)


@each_backend
def test_it_gets_the_given_variables_and_none_of_the_hosts(backend, monkeypatch, started):
    monkeypatch.setenv("CANARY", "inherited")
    given = {"GIVEN": "a=b\n--bind / /", "SSL_CERT_FILE": "/theirs", "LD_PRELOAD": ""}
    code = "import certifi, json, os; print(json.dumps([dict(os.environ), certifi.contents()]))"
    variables, trusted = json.loads(program.output(program.start(backend, code, env=given)))
    assert (variables["GIVEN"], trusted) == (given["GIVEN"], "the certificate")
    assert "CANARY" not in variables
    assert not Path(variables["HOME"]).exists()
    # What builds the sandbox is not yet confined, and anyone may read its command line.
    assert not [each for each in started if "GIVEN" in str(each) or "CANARY" in str(each)]


@each_backend
def test_other_programs_and_libraries_are_out_of_sight(backend):
    others = [shutil.which("sh"), os.path.realpath(shutil.which("node")), __file__, sys.argv[0]]
    code = f"""
for path in {others}:
    try: open(path, "rb"); print(path)
    except OSError: pass
"""
    assert program.output(program.start(backend, code)) == ""
