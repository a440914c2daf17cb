"""Scripts, stub programs and restricted hosts, for tests of the real sandbox."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import time

import psutil
import required_parts
from hermes_gensyn_delphi.sandbox.confine import Unavailable
from hermes_gensyn_delphi.sandbox.confine.choose import choose

ENVIRON = {"PATH": os.environ["PATH"]}
BACKENDS = ["bubblewrap", "landlock"]

FRAMES = """
const fs = require("node:fs");
const { readSync, writeSync } = fs;
function write(fd, data) {
  data = Buffer.from(data);
  for (let at = 0; at < data.length; ) at += writeSync(fd, data, at);
}
function send(data) {
  const header = Buffer.alloc(4);
  header.writeUInt32BE(Buffer.byteLength(data));
  write(1, Buffer.concat([header, Buffer.from(data)]));
}
function read(size) {
  const data = Buffer.alloc(size);
  for (let at = 0, count; at < size; at += count) {
    if (!(count = readSync(0, data, at, size - at, null))) process.exit(0);
  }
  return data;
}
const receive = () => read(read(4).readUInt32BE());
const sleep = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
"""
ECHO = 'send("ready"); for (;;) send(receive());'

# What a container's default profile does, as far as a sandbox can tell.
_CONTAINER = """
import errno, os, sys, pyseccomp as s
rules, NEWUSER = s.SyscallFilter(s.ALLOW), 0x10000000
for call in ("clone", "unshare"):
    rules.add_rule(s.ERRNO(errno.EPERM), call, s.Arg(0, s.MASKED_EQ, NEWUSER, NEWUSER))
rules.add_rule(s.ERRNO(errno.ENOSYS), "clone3")
if sys.argv[1] == "False":
    rules.add_rule(s.ERRNO(errno.EPERM), 444)  # landlock_create_ruleset
rules.load()
if uid := int(sys.argv[2]):
    os.setgroups([]), os.setgid(uid), os.setuid(uid)
os.execv(sys.argv[3], sys.argv[3:])
"""


def container(*, landlock=True, uid=0):
    """A command prefix under which user namespaces are refused, and perhaps Landlock too."""
    return [sys.executable, "-I", "-c", _CONTAINER, str(landlock), str(uid)]


@functools.cache
def confinement(backend):
    try:
        return choose(backend, ENVIRON)
    except Unavailable as refusal:
        return required_parts.missing(f"a working {backend} ({refusal} {refusal.evidence})")


def program(name):
    return shutil.which(name) or required_parts.missing(name)


def script(folder, body):
    path = folder / "worker.cjs"
    path.write_text(FRAMES + body)
    return path


def stub(folder, name, body):
    """Put a shell script first on PATH, and return that environment."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{ENVIRON['PATH']}"}


def refusing_bwrap(folder, message):
    return stub(folder, "bwrap", f"echo 'bwrap: {message}' >&2; exit 1")


def edited_bwrap(folder, edit):
    """The real bubblewrap, after the Python statements `edit` have changed its `argv`."""
    (folder / "edit.py").write_text(
        f"import os, sys\nreal, argv = {program('bwrap')!r}, sys.argv[1:]\n"
        f"{edit}\nos.execve(real, [real, *argv], {{}})\n"
    )
    return stub(folder, "bwrap", f'exec "{sys.executable}" -I -S "{folder}/edit.py" "$@"')


def run_python(code, *arguments, prefix=(), **options):
    """Run `code` in a host process of its own, and return the JSON that it prints."""
    command = [*prefix, sys.executable, "-P", "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def soon(seconds=30):
    return time.monotonic() + seconds


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
