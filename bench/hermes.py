"""Loading the plugin into the real Hermes, its first call there, and a crowd in its gateway.

Hermes runs only in a network namespace with nothing but loopback. This module starts itself again
in one, with a stand-in of its own, and there starts `hermes_probe` once for each sample.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from .baselines import HERE, Baselines
from .figures import MB, Row, Timings, Unmeasurable, figure
from .latency import faster
from .rig import QUOTE, Rig

_PYTHON = (sys.executable, "-P", "-m")
_CONFIG = {
    "plugins": {"enabled": ["hermes-gensyn-delphi"]},
    "security": {"tirith_enabled": False, "allow_lazy_installs": False},
}


def _namespace() -> list[str]:
    if importlib.util.find_spec("hermes_cli") is None:
        raise Unmeasurable("Hermes Agent is not installed")
    if not shutil.which("bwrap"):
        raise Unmeasurable("bwrap is needed, to keep Hermes off the network")
    return ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]


def lobby(rig: Rig) -> Iterator[Row]:
    guests, waves, turns = rig.count(2000, 400), rig.count(5, 2), rig.count(20, 4)
    environ = {
        **os.environ,
        "HOME": str(rig.home),
        "PYTHONPATH": str(HERE.parent / "tests/support"),
    }
    probe = [sys.executable, "-P", str(HERE / "gateway_probe.py")]
    run = _last_line([*probe, str(guests), str(waves), str(turns)], environ)
    idle = Timings(run["idle"])
    yield Row("The owner's message reaches the model, in an idle gateway", str(idle))
    for name, when in {
        "during": f"while a crowd of {guests:,} guests is answered",
        "behind": f"when it is sent right behind their {guests:,} messages",
    }.items():
        times = Timings(run[name])
        ratio = times.median / idle.median
        yield Row(f"The same {when}", f"{times}, {figure(ratio)}x idle", "at most 2x", ratio <= 2)
    memory, crowds = run["memory"], len(run["memory"]) - 1
    before, first, late, last = (memory[count] / MB for count in (0, 1, crowds - waves, crowds))
    yield Row(
        f"The gateway's memory: idle, and after 1, {crowds - waves} and {crowds} such crowds",
        f"{figure(before)}, {figure(first)}, {figure(late)} and {figure(last)} MB",
        f"under 2% more over the last {waves}",
        last < 1.02 * late,
    )
    guest, agent = run["guest_cpu"], run["agent_cpu"]
    yield Row(
        "The gateway's CPU for a new guest's turn, against a turn in Hermes's agent",
        f"{figure(1000 * guest)} against {figure(1000 * agent)} ms, {guest / agent:.0%}",
        "at most 20%",
        guest <= agent / 5,
    )


def inside(rig: Rig) -> Iterator[Row]:
    runs = _last_line([*_namespace(), *_PYTHON, __name__, str(rig.count(20, 2))], rig.environ)
    names = ("load", "commands", "first", "turn", "old")
    load, commands, first, turn, old = (Timings(run[name] for run in runs) for name in names)
    started = sum(run["processes"] for run in runs)
    yield Row(
        "Loading the plugin into Hermes",
        f"{load}, {started or 'no'} process",
        "under 30 ms, no process",
        load.median < 30 and not started,
    )
    yield Row("Not counted there: Hermes importing its own slash commands", str(commands))
    yield Row("First quote inside Hermes, with imports and the self-check", str(first))
    yield faster("First quote inside Hermes, against the 0.2 design", first, old, 1)
    yield faster("The same once Hermes has made its model's client, as in a turn", turn, old, 1)


def _sample(count: int) -> list[dict[str, float]]:
    with Rig() as rig:
        with rig.delphi() as delphi:
            others = Baselines(rig, delphi, QUOTE)
        (rig.home / "config.yaml").write_text(json.dumps(_CONFIG))
        # The probe is run by path: `-m` would import our package before Hermes does.
        probe = [sys.executable, "-P", str(HERE / "hermes_probe.py"), json.dumps(QUOTE)]
        runs = []
        with closing(others):
            for _ in range(count + 1):
                run, old = _last_line(probe, rig.environ), Timings()
                old.time(others.old_design)
                turn = _last_line([*probe, "--in-a-turn"], rig.environ)["first"]
                runs.append({**run, "turn": turn, "old": old.seconds[0]})
    return runs[1:]  # the first one filled the caches of bytecode and of the disk


def _last_line(command: list[str], environ: Mapping[str, str]) -> Any:
    done = subprocess.run(  # nosec B603
        command, env=environ, cwd=environ["HOME"], capture_output=True, text=True, timeout=1800
    )
    if done.returncode:
        raise Unmeasurable((done.stderr.strip().splitlines() or ["Hermes failed"])[-1])
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    print(json.dumps(_sample(int(sys.argv[1]))))
