"""The package as a user gets it: installed in a new environment, far from the checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import confined
import pytest
import required_parts

ROOT = Path(__file__).parent.parent
PACKAGE = "hermes_gensyn_delphi"
SEVEN = (
    *("delphi_list_markets", "delphi_get_market", "delphi_get_positions", "delphi_query_subgraph"),
    *("delphi_compute_edge", "delphi_quote_buy", "delphi_quote_sell"),
)


def run(*command, cwd):
    # Most of the environment stays, since pip finds its registry in it.
    dropped = ("PYTHON", "GIT_", "PIP_NO_CACHE")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    # An npm that fails comes first on PATH: neither installing nor running may need one.
    with tempfile.TemporaryDirectory() as stubs:
        confined.stub(Path(stubs), "npm", "exit 1")
        environ["PATH"] = f"{stubs}:{environ['PATH']}"
        done = subprocess.run(
            command, cwd=cwd, env=environ, capture_output=True, text=True, timeout=600
        )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the checkout's tracked files as they are now, with nothing built in it."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        required_parts.missing("git and a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "init", "-q", cwd=copy)
    run(*git, "add", ".", cwd=copy)
    run(*git, "commit", "-q", "--no-verify", "--no-gpg-sign", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from-git")
    commit = run("git", "rev-parse", "HEAD", cwd=repository).strip()
    install(folder, "--cache-dir", folder / "cache", f"git+{repository.as_uri()}@{commit}")
    return folder


@pytest.fixture(scope="module")
def wheel(from_git):
    """The wheel that pip built for that install, and kept. Building is most of the time here."""
    (built,) = (from_git / "cache").rglob(f"{PACKAGE}-*.whl")
    return built


def install(folder, *arguments):
    # Our own pip fills the new environment, which saves it the seconds of getting one.
    run(sys.executable, "-m", "venv", "--without-pip", "new", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "new" / "bin" / "python")
    run(*pip, "install", "-q", "--no-compile", *arguments, cwd=folder)


def check_demo(folder):
    python = folder / "new" / "bin" / "python"
    found = run(python, "-c", f"import {PACKAGE}; print({PACKAGE}.__file__)", cwd=folder)
    assert Path(found.strip()).is_relative_to(folder)
    installed = {path.name for path in folder.glob("new/lib/*/site-packages/*")}
    assert "pydantic" in installed and not installed & {"limits", "hypothesis"}
    shown = run(python.with_name("hermes-gensyn"), "demo", cwd=folder)
    assert [tool for tool in SEVEN if tool not in shown] == []
    assert "Will the Fed cut rates" in shown


def test_install_from_git_runs_the_demo(from_git):
    check_demo(from_git)


def test_wheel_runs_the_demo(wheel, tmp_path):
    install(tmp_path, wheel)
    check_demo(tmp_path)


def test_wheel_holds_every_shipped_file_and_nothing_of_the_workshop(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    # Hermes owns top-level names such as `tools`, so ours all stay under the package.
    assert all(name.startswith(f"{PACKAGE}/") for name in names)
    packed = {name.removeprefix(f"{PACKAGE}/") for name in names}
    shipped = {m.parent.name for m in ROOT.glob("*/__init__.py")} - {"bench", "scripts"}
    tracked = run("git", "ls-files", "plugin.yaml", *shipped, cwd=repository).split()
    assert {*tracked, "node/worker.cjs"} - packed == set()
    workshop = {"tests", "bench", "docs", "scripts", "build", "setup.py"}
    assert not workshop & {name.partition("/")[0] for name in packed}
