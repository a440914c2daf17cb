"""The coverage-guided engine. atheris never returns, so each target gets a process of its own.

That process (`guided_child.py`) works in a temporary folder, and prints its tally as JSON lines.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path

from .target import CannotRun, Choices, Target
from .trial import VERSION, Finding, Tally

INPUT_BYTES = 512
_FIRST_INPUTS = 32
_STUCK_SECONDS = 120


def is_available() -> bool:
    return find_spec("atheris") is not None


def _tally(line: str) -> Tally:
    fields = json.loads(line)
    counters = {key: Counter(value) for key, value in fields.items() if isinstance(value, dict)}
    findings = [Finding(**finding) for finding in fields["findings"]]
    return Tally(**{**fields, **counters, "findings": findings})


def _unwatched(target: Target) -> list[str]:
    """atheris takes a whole package or leaves out modules by name, and each costs it time."""
    root, package = Path(__file__).parents[1], str(__package__).rpartition(".")[0]
    files = [file for mark in root.glob("*/__init__.py") for file in mark.parent.rglob("*.py")]
    paths = [file.relative_to(root).with_suffix("").as_posix() for file in files]
    others = [path for path in paths if not path.startswith(target.watches)]
    return [f"{package}/{path}".removesuffix("/__init__").replace("/", ".") for path in others]


def _prepare(folder: Path, target: Target, seed: int, seconds: float) -> list[str]:
    job = {
        "target": target.name,
        "seconds": seconds,
        "corpus": target.corpus,
        "unwatched": _unwatched(target),
    }
    (folder / "job.json").write_text(json.dumps(job))
    (folder / "inputs").mkdir()
    noise = random.Random(seed)  # nosec B311
    for number in range(_FIRST_INPUTS):
        (folder / "inputs" / str(number)).write_bytes(noise.randbytes(INPUT_BYTES - number))
    return [
        *(sys.executable, "-P", "-m", f"{__package__}.guided_child", "inputs"),
        f"-seed={seed % (2**31 - 1) + 1}",  # to libFuzzer, 0 means any
        f"-max_len={INPUT_BYTES}",
        f"-timeout={_STUCK_SECONDS}",
        *("-len_control=0", "-reduce_inputs=0", "-reload=0", "-exact_artifact_path=fatal"),
    ]


def _fatal(target: Target, data: bytes, last_words: str) -> Finding:
    """The case that took the process with it. It is not run here, and so not shrunk."""
    with target:
        case = target.generate(Choices.from_bytes(data))
    reproducer = {"version": VERSION, "target": target.name, "case": case.data}
    return Finding("process died or stuck", last_words, sorted(set(case.techniques)), reproducer)


def run(target: Target, seed: int, seconds: float) -> Generator[Tally, None, None]:
    """Yields the tally so far, a few times a second."""
    tally = Tally()
    with tempfile.TemporaryDirectory(prefix="hermes-gensyn-fuzz-") as name:
        folder = Path(name)
        command = _prepare(folder, target, seed, seconds)
        environ = {**os.environ, "TMPDIR": name, "PYTHONHASHSEED": "0"}
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(  # nosec B603
                command, cwd=folder, env=environ, stdout=subprocess.PIPE, stderr=log, text=True
            ) as child,
        ):
            try:
                for line in child.stdout or ():
                    if line.endswith("}\n"):
                        tally = _tally(line)
                        yield tally
                child.wait()
            finally:
                child.kill()
        printed = (folder / "log").read_text(errors="replace")
        if child.returncode and (folder / "fatal").exists():
            summary = re.findall(r"(?m)^(?:SUMMARY|\w+Error): .*", printed) or ["no last words"]
            tally.findings.append(_fatal(target, (folder / "fatal").read_bytes(), summary[0]))
            tally.failed += 1
        elif child.returncode:
            last = printed.strip().rpartition("\n")[2]
            raise CannotRun(f"atheris ended with status {child.returncode}: {last}")
    tally.edges = max(map(int, re.findall(r" cov: (\d+)", printed)), default=None)
    yield tally
