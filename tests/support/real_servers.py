"""Other people's servers, installed by name and pinned version from tests/servers into build/.

Run as a program, it installs those of `make test`, or the group that it is given.
"""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

PINS = Path(__file__).parents[1] / "servers"
INSTALLED = Path(__file__).parents[2] / "build" / "servers"


def node_modules(group=""):
    """`group` is a folder of tests/servers."""
    files = ("package.json", "package-lock.json", ".npmrc")
    return _installed(group, "node", files, [["npm", "ci", "--prefer-offline"]]) / "node_modules"


def python_env(group=""):
    """A virtual environment of its own: the server needs a newer `mcp` than Hermes allows."""
    pip = [sys.executable, "-m", "pip", "--python", "bin/python", "install", "--quiet"]
    steps = [
        [sys.executable, "-m", "venv", "--without-pip", "."],
        [*pip, "--only-binary=:all:", "-r", "requirements.txt"],
    ]
    return _installed(group, "python", ("requirements.txt",), steps)


def node_server(name):
    """The script of @modelcontextprotocol/server-<name>."""
    return node_modules() / f"@modelcontextprotocol/server-{name}/dist/index.js"


def _installed(group, kind, files, steps):
    name, pins = f"{group}-{kind}".lstrip("-"), PINS / group
    folder = INSTALLED / name
    stamp = folder / "installed"
    wanted = "\n".join([str(folder), *((pins / file).read_text() for file in files)])
    INSTALLED.mkdir(parents=True, exist_ok=True)
    with (INSTALLED / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        if not (stamp.exists() and stamp.read_text() == wanted):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for file in files:
                shutil.copy(pins / file, folder)
            for step in steps:
                done = subprocess.run(step, cwd=folder, capture_output=True, text=True, umask=0o22)
                assert done.returncode == 0, f"{name} servers were not installed: {done.stderr}"
            stamp.write_text(wanted)
    return folder


if __name__ == "__main__":
    print(node_modules(*sys.argv[1:]), python_env(*sys.argv[1:]), sep="\n")
